"""The nearest road users and pieces of road, each as a row of its own."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.sensors import PointsSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.maps.polylines import find_corners, owners_of
from hairpin.maps.scene import Scene
from hairpin.sim.active_agents import INDEX, X, Y, Z, allocate_columns, fill_columns
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.map_tables import Layer, cell_at, members_of, origin_of, split_segments
from hairpin.sim.prefetching import prefetch, prefetch_around
from hairpin.sim.sensors.base import Sensor, Shapes
from hairpin.sim.simd import SIMD_WIDTH, bits_at_most, count_bits, load
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation
from hairpin.sim.task import Task

# `kind` is -1 for a lane's centre, 0 for paint and 1 for an edge or a cone.
# `length` is a share of the longest.
_PIECE = record_type(x="f4", y="f4", z="f4", cos="f4", sin="f4", length="f4", kind="f4")
ROW_SIZE, BOUND = 7, 8.0
_LONGEST, _CELL = 10.0, 10.0  # metres
_f: Any = np.float32  # a bare constant would make the arithmetic double precision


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
        self.pieces = task.map_tables.layer(_build_pieces, _PIECE, cell=_CELL, reach=0)
        rings = math.ceil(settings.range / _CELL)
        offsets = np.mgrid[-rings : rings + 1, -rings : rings + 1].reshape(2, -1).T
        self.spiral = offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")]

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        most = self.task.bodies.shape[1] + SIMD_WIDTH
        scratch = allocate_columns(most), np.empty((2, most), np.float32), np.empty(most, np.int64)
        roads = self.pieces, self.spiral, _f(self.range)
        state = self.task.worlds[span], self.task.bodies[span], self.task.count_bodies(span)
        _observe(*state, wanted, *roads, *scratch, out["agents"], out["roads"])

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


@kernel
def _observe(
    worlds: Records,
    all_bodies: Records,
    counts: Ints,
    wanted: Bools,
    pieces: Layer,
    spiral: Ints,
    reach: float,
    columns: Floats,
    distances: Floats,
    chosen: Ints,
    agents: Floats,
    roads: Floats,
) -> None:
    for w in range(len(worlds)):
        prefetch_around(pieces, worlds, all_bodies, counts, wanted, w, 2 * _CELL)
        bodies, present = all_bodies[w, : counts[w]], -1
        for slot in range(min(wanted.shape[1], len(bodies))):
            if wanted[w, slot]:
                if present < 0:
                    following = min(w + 1, len(worlds) - 1)
                    prefetch(all_bodies[following], 0, counts[following])
                    present = fill_columns(bodies, columns)
                body, rows = bodies[slot], agents[w, slot]
                near = _sort_nearest(body, slot, columns, present, reach, distances, chosen)
                found = min(near, len(rows))
                for place in range(found):
                    _write_agent(body, bodies[np.uint64(chosen[place])], reach, rows[place])
                _clear(rows[found:].reshape(-1))
                found = _write_roads(body, pieces, worlds[w].scene, spiral, reach, roads[w, slot])
                _clear(roads[w, slot, found:].reshape(-1))


@inlined
def _clear(values: Floats) -> None:
    for index in range(len(values)):
        values[index] = 0


@inlined
def _sort_nearest(
    body: Record,
    index: int,
    columns: Floats,
    present: int,
    reach: float,
    distances: Floats,
    chosen: Ints,
) -> int:
    """Put the others that are within reach into `chosen`, nearest first, and count them."""
    squared, others, found = distances[0], distances[1], np.uint64(0)
    for each in range(np.uint64(present)):
        squared[found] = (columns[X, each] - body.x) ** 2 + (columns[Y, each] - body.y) ** 2
        others[found], chosen[found] = columns[INDEX, each], -1
        level = abs(columns[Z, each] - body.z) <= _f(LEVEL_GAP)
        found += np.uint64((squared[found] <= reach * reach) & level & (others[found] != index))
    count = np.int64(found)
    for spare in range(count, count + SIMD_WIDTH):
        squared[spare] = -1
    # Sorted by counting those that are further, which needs no unpredictable branch.
    for each in range(count):
        place = count
        for first in range(0, count, SIMD_WIDTH):
            place -= count_bits(bits_at_most(squared[each], load(squared, first)))
        while chosen[place] >= 0:  # a tie
            place += 1
        chosen[place] = others[each]
    return int(count)


@inlined
def _write_agent(body: Record, other: Record, reach: float, row: Floats) -> None:
    x, y = to_body_frame(body, other.x, other.y)
    row[0], row[1] = x * (_f(1) / reach), y * (_f(1) / reach)
    row[2] = other.cos * body.cos + other.sin * body.sin
    row[3] = other.sin * body.cos - other.cos * body.sin
    row[4], row[5] = min(other.length * _f(0.1), _f(BOUND)), min(other.width * _f(0.2), _f(BOUND))
    row[6] = min(max(other.speed * _f(0.05), _f(-BOUND)), _f(BOUND))


@inlined
def _write_roads(
    body: Record, pieces: Layer, scene: int, spiral: Ints, reach: float, rows: Floats
) -> int:
    grid, found, scale = pieces.grids[scene], np.uint64(0), _f(1) / reach
    middle_column, middle_row = cell_at(grid, body.x, body.y)
    # Copies, which the compiler knows that writing a row cannot change.
    x, y, z, cos, sin = body.x, body.y, body.z, body.cos, body.sin
    for step in range(len(spiral)):
        column, row = middle_column + spiral[step, 0], middle_row + spiral[step, 1]
        if not (0 <= column < grid.columns and 0 <= row < grid.rows):
            continue
        start, end = members_of(pieces, grid, column, row)
        for member in range(np.uint64(start), np.uint64(end)):
            piece, out = pieces.rows[np.uint32(pieces.members[member])], rows[found]
            dx, dy = (piece.x - x) * scale, (piece.y - y) * scale
            out[0], out[1] = dx * cos + dy * sin, dy * cos - dx * sin
            out[2], out[3] = piece.cos * cos + piece.sin * sin, piece.sin * cos - piece.cos * sin
            out[4], out[5], out[6] = piece.length, max(-piece.kind, _f(0)), max(piece.kind, _f(0))
            found += np.uint64((dx * dx + dy * dy <= _f(1)) & (abs(piece.z - z) <= _f(LEVEL_GAP)))
            if found == np.uint64(len(rows)):
                return len(rows)
    return int(np.int64(found))
