"""The pieces of road around each agent of the points sensor, listed from the nearest cell out."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hairpin.arrays import Floats, Ints
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.prefetching import prefetch
from hairpin.sim.simd import SIMD_WIDTH, copy_in_frame

ROW_SIZE = 7
STORED = ROW_SIZE + 1  # a row in the map's frame, and its height
HEAD = record_type(
    cell="i8",
    step="i4",  # of the spiral, after the list's last piece
    count="i4",
    sure="i4",  # how many first pieces are in range from anywhere around this point:
    x="f4",
    y="f4",
    z="f4",
)
_AROUND, _ABOVE = 6.0, 0.5  # metres from that point
SPARE = 4  # pieces tried beyond those that are missing, since some will be out of range
_BATCH = 60  # pieces tried at a time, each with a bit of an integer
_RINGS_AHEAD = 5  # of cells, which are asked for before the spiral reaches them
Frame = tuple[float, ...]  # as `copy_in_frame` takes it
_f: Any = np.float32


class Roads(NamedTuple):
    pieces: Floats  # [pieces, STORED] cell by cell
    grids: Records
    cell_starts: Ints
    spiral: Ints  # [cells, 2] columns and rows from an agent's own cell, nearest first


class Lists(NamedTuple):
    """The pieces around an agent are listed again only when it enters another cell.

    A list follows from its cell alone, so this is no part of a world's state.
    """

    heads: Records  # [worlds, slots] of HEAD
    pieces: Ints  # [worlds, slots, room] where each begins in the flat `Roads.pieces`


@kernel
def list_pieces(
    roads: Roads, grid: Record, home: tuple[int, int], step: int, wanted: int, listed: Ints
) -> tuple[int, int]:
    """Go on along the spiral from `step` until at least `wanted` pieces are listed, or it ends.

    Return the next step, and their number. Most cells have a few pieces or none, so each is given
    a block of the list, which the next one overwrites from where it should have ended.
    """
    columns, rows, count = np.uint64(grid.columns), np.uint64(grid.rows), 0
    for row in range(home[1] - _RINGS_AHEAD, home[1] + _RINGS_AHEAD + 1):
        first = grid.first_cell + row * grid.columns + home[0]
        prefetch(roads.cell_starts, first - _RINGS_AHEAD, 1)
        prefetch(roads.cell_starts, first + _RINGS_AHEAD + 1, 1)
    while step < len(roads.spiral) and count < wanted:
        offset = roads.spiral[np.uint64(step)]
        across, up = home[0] + offset[0], home[1] + offset[1]
        inside = (np.uint64(across) < columns) & (np.uint64(up) < rows)
        cell = np.uint64(grid.first_cell + (up * np.int64(columns) + across) * inside)
        start, done = roads.cell_starts[cell], 0
        size = (roads.cell_starts[cell + np.uint64(1)] - start) * inside
        while True:
            for lane in range(SIMD_WIDTH):
                listed[np.uint64(count + done + lane)] = (start + done + lane) * STORED
            done += SIMD_WIDTH
            if done >= size:
                break
        step, count = step + 1, count + size
    return step, count


@inlined
def is_around(head: Record, body: Record) -> bool:
    squared = (body.x - head.x) ** 2 + (body.y - head.y) ** 2
    return bool(squared < (0.98 * _AROUND) ** 2 and abs(body.z - head.z) < 0.98 * _ABOVE)


@inlined
def count_sure(
    head: Record, body: Record, pieces: Floats, listed: Ints, reach: float, unused: Floats
) -> None:
    """Choose a point ahead of a body, and count the first pieces that are well in range of it."""
    ahead, sure = 0.8 * _AROUND, 0
    head.x, head.y, head.z = body.x + ahead * body.cos, body.y + ahead * body.sin, body.z
    if reach > _AROUND:
        scale, height = _f(1 / (reach - _AROUND)), _f(LEVEL_GAP - _ABOVE)
        frame = head.x, head.y, head.z, _f(1), _f(0), scale, height
        most = min(head.count, len(listed))
        while sure < most and copy_in_frame(pieces, listed[np.uint64(sure)], unused, 0, frame):
            sure += 1
    head.sure = sure


@inlined
def add_pieces(
    frame: Frame, pieces: Floats, listed: Ints, rows: Floats, found: int, wanted: int
) -> int:
    """Add `listed` pieces that are in range to those `found`, until enough are. Count them.

    A batch is written as if all were in range, and again from the first that was not. If each row's
    place hung on the test of the row before, the processor could not work on several at once.
    """
    tried = 0
    while found < wanted and tried < len(listed):
        batch, kept = listed[tried : tried + min(wanted - found + SPARE, _BATCH)], 0
        for place in range(len(batch)):
            at = (found + place) * ROW_SIZE
            kept |= int(copy_in_frame(pieces, batch[place], rows, at, frame)) << place
        in_place = trailing_zeros(~kept)
        found, tried, kept = found + in_place, tried + len(batch), kept >> in_place << in_place
        while kept:
            piece, kept = batch[np.uint64(trailing_zeros(kept))], kept & (kept - 1)
            copy_in_frame(pieces, piece, rows, found * ROW_SIZE, frame)
            found += 1
    return found
