"""The nearest road users and pieces of road, each as a row of its own."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numba.cpython.unsafe.numbers import trailing_zeros

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.sensors import PointsSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.maps.polylines import find_corners, owners_of
from hairpin.maps.scene import Scene
from hairpin.sim.active_agents import INDEX, X, Y, Z, allocate_columns, column
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Records, inlined, kernel, record_type
from hairpin.sim.map_tables import Layer, cell_at, origin_of, split_segments
from hairpin.sim.prefetching import prefetch
from hairpin.sim.sensors.base import Sensor, Shapes
from hairpin.sim.sensors.road_pieces import (
    HEAD,
    ROW_SIZE,
    SPARE,
    STORED,
    Frame,
    Lists,
    Roads,
    add_pieces,
    count_sure,
    is_around,
    list_pieces,
)
from hairpin.sim.simd import (
    ALIGNMENT,
    SIMD_WIDTH,
    aligned_zeros,
    bits_at_most,
    copy_in_frame,
    larger,
    load,
    smaller,
    store,
    stream,
    zero_where_positive,
)
from hairpin.sim.step import Observation
from hairpin.sim.task import Task

# `kind` is -1 for a lane's centre, 0 for paint and 1 for an edge or a cone.
# `length` is a share of the longest.
_PIECE = record_type(x="f4", y="f4", z="f4", cos="f4", sin="f4", length="f4", kind="f4")
BOUND = 8.0
_PAGE = 4096  # bytes
_LONGEST, _CELL = 10.0, 10.0  # metres
_f: Any = np.float32  # a bare constant would make the arithmetic double precision


class _Scratch(NamedTuple):
    """Each thread works in its own copy of these arrays."""

    columns: Floats
    users: Floats  # [bodies, STORED] the rows of those present, in the map's frame
    distances: Floats  # squared, of one vector of those
    squared: Floats  # the same, of all within reach
    others: Ints  # who these are, as indices into `users`
    places: Floats  # how many are nearer than each
    chosen: Ints  # `others`, nearest first
    further: Ints  # pieces beyond an agent's list
    rows: Floats  # flat


def make_sensor(task: Task, settings: SimSettings, policy_frames: bool) -> Sensor:
    return Points(task, settings.points)


class Points(Sensor):
    """Rows that are not needed are zeros."""

    def __init__(self, task: Task, settings: PointsSettings) -> None:
        self.task, self.range = task, settings.range
        self.spaces = {
            "agents": spaces.Box(-BOUND, BOUND, (settings.agents, ROW_SIZE)),
            "roads": spaces.Box(-BOUND, BOUND, (settings.roads, ROW_SIZE)),
        }
        layer = task.map_tables.layer(_build_pieces, _PIECE, cell=_CELL, reach=0)
        rings = math.ceil(settings.range / _CELL)
        offsets = np.mgrid[-rings : rings + 1, -rings : rings + 1].reshape(2, -1).T
        spiral = offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")]
        self.roads = Roads(_as_rows(layer), layer.grids, layer.cell_starts, spiral)
        # A third of the spiral's square is out of range.
        self.listed = settings.roads * 3 // 2 + 1
        room = self.listed + int(np.diff(layer.cell_starts).max()) + SIMD_WIDTH
        shape = len(task.worlds), task.slots
        self.lists = Lists(np.zeros(shape, HEAD), np.empty((*shape, room), np.uint32))
        self.lists.heads["cell"] = -1
        self.room = (max(settings.agents, settings.roads) + SPARE) * ROW_SIZE + 2 * SIMD_WIDTH
        self._spans: dict[tuple[int | None, int | None], tuple[Lists, _Scratch]] = {}

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        if (key := (span.start, span.stop)) not in self._spans:
            own = Lists(self.lists.heads[span], self.lists.pieces[span])
            self._spans[key] = own, self._allocate_scratch()
        lists, scratch = self._spans[key]
        state = self.task.worlds[span], self.task.bodies[span], self.task.count_bodies(span)
        flat = (out[key].reshape(*wanted.shape, -1) for key in ("agents", "roads"))
        _observe(*state, wanted, self.roads, lists, self.listed, _f(self.range), scratch, *flat)

    def _allocate_scratch(self) -> _Scratch:
        most = self.task.bodies.shape[1] + SIMD_WIDTH
        return _Scratch(
            columns=allocate_columns(most),
            users=aligned_zeros((most, STORED), np.float32),
            distances=aligned_zeros((SIMD_WIDTH,), np.float32),
            squared=aligned_zeros((most,), np.float32),
            others=np.zeros(most, np.int32),
            places=aligned_zeros((most,), np.float32),
            chosen=np.zeros(most, np.int32),
            further=np.zeros(self.lists.pieces.shape[2], np.uint32),
            # A row that is written across two pages of memory holds up the processor.
            rows=aligned_zeros((self.room,), np.float32, _PAGE),
        )

    def picture(self, obs: Observation, length: float, width: float) -> Shapes:
        agents, roads = (obs[key][obs[key].any(axis=1)] for key in ("agents", "roads"))
        middles, halves = roads[:, :2] * self.range, roads[:, 2:4] * roads[:, 4:5] * _LONGEST / 2
        return Shapes(
            others=agents[:, :6] * (self.range, self.range, 1, 1, 10, 5),
            segments=np.stack([middles - halves, middles + halves], axis=1),
            segment_kinds=(roads[:, 5] + 2 * roads[:, 6]).astype(int),
        )


def _build_pieces(scene: Scene) -> Records:
    lines = [(lane.centre, lane.elevation, -1) for lane in scene.lanes]
    lines += [(marking.points, marking.elevation, 0) for marking in scene.markings]
    lines += [(edge.points, edge.elevation, 1) for edge in scene.edges]
    across = np.array([(-1, 0), (1, 0)])
    lines += [((cone.x, cone.y) + cone.radius * across, np.zeros(2), 1) for cone in scene.cones]
    if not lines:
        return np.empty(0, _PIECE)
    plans, heights, kinds = zip(*lines, strict=True)
    points, sizes = np.concatenate(plans), np.array([len(plan) for plan in plans])
    kept = find_corners(points, sizes, 0.1)
    corners = np.column_stack([points - origin_of(scene), np.concatenate(heights)])[kept]
    line = owners_of(sizes)[kept]
    starts = np.flatnonzero(np.diff(line) == 0)
    steps = corners[starts + 1] - corners[starts]
    lengths = np.maximum(np.linalg.norm(steps[:, :2], axis=1), 1e-6)
    counts = np.ceil(lengths / _LONGEST).astype(int)
    middles, owners = split_segments(corners[starts], steps, counts)
    shared = (
        steps[:, :2] / lengths[:, None],
        lengths / counts / _LONGEST,
        np.take(kinds, line[starts]),
    )
    table = np.column_stack([middles, np.column_stack(shared)[owners]])
    by_place = np.lexsort((table[:, :2] // _CELL).T)  # neighbours lie together in memory
    return table[by_place].astype(np.float32).view(_PIECE).ravel()


def _as_rows(layer: Layer) -> Floats:
    """Return the pieces [n, STORED] as rows in the map's frame, each followed by its height."""
    x, y, z, cos, sin, length, kind = (
        layer.rows[name][layer.members] for name in _PIECE.names or ()
    )
    return np.column_stack([x, y, cos, sin, length, kind < 0, kind > 0, z])


@kernel
def _observe(
    worlds: Records,
    all_bodies: Records,
    counts: Ints,
    wanted: Bools,
    roads: Roads,
    lists: Lists,
    listed: int,
    reach: float,
    scratch: _Scratch,
    out_agents: Floats,
    out_roads: Floats,
) -> None:
    most_agents, most_roads = out_agents.shape[2] // ROW_SIZE, out_roads.shape[2] // ROW_SIZE
    for w in range(len(worlds)):
        bodies, present = all_bodies[w, : counts[w]], -1
        grid, following = roads.grids[worlds[w].scene], min(w + 1, len(worlds) - 1)
        for slot in range(wanted.shape[1]):
            if wanted[following, slot]:
                prefetch(lists.heads[following], slot, 1)
                prefetch(lists.pieces[following, slot], 0, most_roads)
        for slot in range(min(wanted.shape[1], len(bodies))):
            if not wanted[w, slot]:
                continue
            body, head, own = bodies[slot], lists.heads[w, slot], lists.pieces[w, slot]
            home = cell_at(grid, body.x, body.y)
            cell = grid.first_cell + home[1] * grid.columns + home[0]
            is_new = head.cell != cell
            if is_new:
                head.cell = cell
                head.step, head.count = list_pieces(roads, grid, home, 0, listed, own)
            for place in range(0, min(head.count, most_roads), 2):  # two share a line of the cache
                prefetch(roads.pieces, own[np.uint64(place)], 1)

            if present < 0:
                prefetch(all_bodies[following], 0, counts[following])
                present = _list_bodies(bodies, scratch.columns, scratch.users)
            frame = body.x, body.y, body.z, body.cos, body.sin, _f(1) / reach, _f(LEVEL_GAP)
            found = min(_sort_nearest(frame, slot, present, reach, scratch), most_agents)
            for place in range(found):
                source = scratch.chosen[place] * STORED
                copy_in_frame(scratch.users, source, scratch.rows, place * ROW_SIZE, frame)
            _send(scratch.rows, found, out_agents[w, slot])

            if is_new or not is_around(head, body):
                count_sure(head, body, roads.pieces, own[:most_roads], reach, scratch.rows)
            found, step = int(np.int64(head.sure)), int(np.int64(head.step))
            for place in range(found):  # which is twice as quick without the test
                copy_in_frame(roads.pieces, own[place], scratch.rows, place * ROW_SIZE, frame)
            rest = own[found : head.count]
            while True:
                found = add_pieces(frame, roads.pieces, rest, scratch.rows, found, most_roads)
                if found >= most_roads or step == len(roads.spiral):
                    break
                step, count = list_pieces(roads, grid, home, step, listed, scratch.further)
                rest = scratch.further[:count]
            _send(scratch.rows, found, out_roads[w, slot])


@inlined
def _send(rows: Floats, found: int, out: Floats) -> None:
    """Copy the rows that were `found` to `out`, and zeros after them.

    A batch's observations are so large that writing them in the usual way would wait on memory, and
    drive the maps out of the cache.
    """
    size = min(found * ROW_SIZE, len(out))
    if len(out) % SIMD_WIDTH or out.ctypes.data % ALIGNMENT:
        for index in range(len(out)):
            out[index] = rows[index] if index < size else 0
        return
    zeros = smaller(0, 0)
    store(rows, size, zeros)
    for first in range(0, len(out), SIMD_WIDTH):
        stream(out, first, load(rows, min(first, size)))


@inlined
def _list_bodies(bodies: Records, columns: Floats, users: Floats) -> int:
    """Fill in the places of those present, and their rows in the map's frame. Count them."""
    count = np.uint64(0)
    for index in range(len(bodies)):
        body, row = bodies[index], users[count]
        columns[INDEX, count], columns[X, count], columns[Y, count] = index, body.x, body.y
        columns[Z, count] = body.z
        row[0], row[1], row[2], row[3] = body.x, body.y, body.cos, body.sin
        row[4], row[5] = min(body.length * _f(0.1), _f(BOUND)), min(body.width * _f(0.2), _f(BOUND))
        row[6] = min(max(body.speed * _f(0.05), _f(-BOUND)), _f(BOUND))
        row[7] = body.z
        count += np.uint64(body.present)
    return int(np.int64(count))


@inlined
def _sort_nearest(frame: Frame, index: int, present: int, reach: float, scratch: _Scratch) -> int:
    """Put the others that are within reach into `chosen`, nearest first, and count them."""
    columns, squared, others, chosen = (
        scratch.columns,
        scratch.squared,
        scratch.others,
        scratch.chosen,
    )
    found = np.uint64(0)
    for first in range(0, present, SIMD_WIDTH):
        dx, dy = column(columns, X, first) - frame[0], column(columns, Y, first) - frame[1]
        dz, distances = column(columns, Z, first) - frame[2], dx * dx + dy * dy
        near = bits_at_most(distances, reach * reach) & bits_at_most(larger(dz, 0 - dz), LEVEL_GAP)
        who = column(columns, INDEX, first)
        near &= ~(bits_at_most(who, index) & bits_at_most(index, who))
        near &= (1 << min(present - first, SIMD_WIDTH)) - 1
        store(scratch.distances, 0, distances)
        while near:
            lane, near = np.uint64(trailing_zeros(near)), near & (near - 1)
            squared[found], chosen[found] = scratch.distances[lane], -1
            others[found] = np.uint64(first) + lane
            found += np.uint64(1)
    count = np.int64(found)
    # Sorted by counting those that are no nearer, which needs no unpredictable branch.
    for first in range(0, count, SIMD_WIDTH):
        own, places = load(squared, first), smaller(count, count)
        for each in range(count):
            places = places - zero_where_positive(1, own - squared[each])
        store(scratch.places, first, places)
    for each in range(count):
        place = np.uint64(np.int32(scratch.places[each]))
        while chosen[place] >= 0:  # a tie
            place += np.uint64(1)
        chosen[place] = others[each]
    return int(count)
