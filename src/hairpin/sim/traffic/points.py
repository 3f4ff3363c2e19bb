"""The nearest road users and pieces of road, each as a row of its own."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from hairpin.arrays import Bools, Floats, Ints
from hairpin.maps.geometry import simplify
from hairpin.maps.scene import Scene
from hairpin.settings import Settings
from hairpin.sim.atlas import Layer, cell_at, members_of, origin_of
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation
from hairpin.sim.task import Task
from hairpin.sim.traffic.observation import BOUND
from hairpin.sim.traffic.task import Traffic

# `kind` is -1 for a lane's centre, 0 for paint and 1 for an edge or a cone.
_PIECE = record_type(x="f4", y="f4", z="f4", cos="f4", sin="f4", length="f4", kind="f4")
ROW_SIZE, _LONGEST, _CELL = 7, 10.0, 10.0
_f: Any = np.float32  # a bare constant would make the arithmetic double precision


class PointsSettings(Settings):
    agents: int = Field(32, ge=1, le=256)
    """The nearest other road users, nearest first."""
    roads: int = Field(128, ge=1, le=4096)
    """Pieces of lane, paint and edge up to 10 m long, taken in squares of 10 m from the nearest."""
    range: float = Field(50.0, gt=0, le=500)
    """Metres. Positions are given as shares of it."""


class Points:
    """Rows that are not needed are zeros."""

    def __init__(self, task: Task, settings: PointsSettings) -> None:
        self.task, self.range = task, settings.range
        self.spaces: Mapping[str, spaces.Box] = {
            "agents": spaces.Box(-BOUND, BOUND, (settings.agents, ROW_SIZE)),
            "roads": spaces.Box(-BOUND, BOUND, (settings.roads, ROW_SIZE)),
        }
        self.pieces = task.atlas.layer(_pieces, _PIECE, cell=_CELL, reach=0)
        rings = math.ceil(settings.range / _CELL)
        offsets = np.mgrid[-rings : rings + 1, -rings : rings + 1].reshape(2, -1).T
        self.spiral = offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")]

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        most = out["agents"].shape[2]
        scratch = np.empty(most, np.float32), np.empty(most, np.int64)
        roads = self.pieces, self.spiral, _f(self.range)
        task, worlds, bodies = self.task, self.task.worlds[span], self.task.bodies[span]
        counts = np.full(len(worlds), task.slots)
        if isinstance(task, Traffic):
            counts[:] = task.crowd.episodes["bodies"][span]
        _observe(worlds, bodies, counts, wanted, *roads, *scratch, out["agents"], out["roads"])


def _pieces(scene: Scene) -> Records:
    lines = [(lane.centre, lane.elevation, -1) for lane in scene.lanes]
    lines += [(marking.points, marking.elevation, 0) for marking in scene.markings]
    lines += [(edge.points, edge.elevation, 1) for edge in scene.edges]
    across = np.array([(-1, 0), (1, 0)])
    lines += [((cone.x, cone.y) + cone.radius * across, np.zeros(2), 1) for cone in scene.cones]
    parts, origin = [np.empty((0, 7))], origin_of(scene)
    for points, elevation, kind in lines:
        corners = np.column_stack([points - origin, elevation])[simplify(points, 0.1)]
        steps = np.diff(corners, axis=0)
        lengths = np.maximum(np.linalg.norm(steps[:, :2], axis=1), 1e-6)
        counts = np.ceil(lengths / _LONGEST).astype(int)
        owners = np.repeat(np.arange(len(steps)), counts)
        shares = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners] + 0.5) / counts[
            owners
        ]
        alike = np.column_stack([steps[:, :2] / lengths[:, None], lengths / counts])[owners]
        middles = corners[owners] + shares[:, None] * steps[owners]
        parts.append(np.column_stack([middles, alike, np.full(len(owners), kind)]))
    table = np.concatenate(parts)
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
    distances: Floats,
    chosen: Ints,
    agents: Floats,
    roads: Floats,
) -> None:
    for w in range(len(worlds)):
        bodies = all_bodies[w, : counts[w]]
        for slot in range(min(wanted.shape[1], len(bodies))):
            if wanted[w, slot]:
                found = _nearest(bodies, slot, reach, distances, chosen)
                for place in range(found):
                    _write_agent(bodies[slot], bodies[chosen[place]], reach, agents[w, slot, place])
                _clear(agents[w, slot, found:].reshape(-1))
                scene = worlds[w].scene
                found = _write_roads(bodies[slot], pieces, scene, spiral, reach, roads[w, slot])
                _clear(roads[w, slot, found:].reshape(-1))


@inlined
def _clear(values: Floats) -> None:
    for index in range(len(values)):
        values[index] = 0


@inlined
def _nearest(bodies: Records, index: int, reach: float, distances: Floats, chosen: Ints) -> int:
    body, found = bodies[index], 0
    for other_index in range(len(bodies)):
        other = bodies[other_index]
        squared = (other.x - body.x) ** 2 + (other.y - body.y) ** 2
        seen = other.present and other_index != index and squared <= reach * reach
        if not seen or abs(other.z - body.z) > LEVEL_GAP:
            continue
        if found == len(chosen) and squared >= distances[found - 1]:
            continue
        found = min(found + 1, len(chosen))
        place = found - 1
        while place > 0 and distances[place - 1] > squared:
            distances[place], chosen[place] = distances[place - 1], chosen[place - 1]
            place -= 1
        distances[place], chosen[place] = squared, other_index
    return found


@inlined
def _write_agent(body: Record, other: Record, reach: float, row: Floats) -> None:
    x, y = to_body_frame(body, other.x, other.y)
    row[0], row[1] = x / reach, y / reach
    row[2] = other.cos * body.cos + other.sin * body.sin
    row[3] = other.sin * body.cos - other.cos * body.sin
    row[4], row[5] = min(other.length * _f(0.1), _f(BOUND)), min(other.width * _f(0.2), _f(BOUND))
    row[6] = min(max(other.speed * _f(0.05), _f(-BOUND)), _f(BOUND))


@inlined
def _write_roads(
    body: Record, pieces: Layer, scene: int, spiral: Ints, reach: float, rows: Floats
) -> int:
    grid, found, scale = pieces.grids[scene], 0, _f(1) / reach
    middle_column, middle_row = cell_at(grid, body.x, body.y)
    for step in range(len(spiral)):
        column, row = middle_column + spiral[step, 0], middle_row + spiral[step, 1]
        if not (0 <= column < grid.columns and 0 <= row < grid.rows):
            continue
        start, end = members_of(pieces, grid, column, row)
        for member in range(start, end):
            piece = pieces.rows[pieces.members[member]]
            x, y = to_body_frame(body, piece.x, piece.y)
            if x * x + y * y > reach * reach or abs(piece.z - body.z) > _f(LEVEL_GAP):
                continue
            rows[found, 0], rows[found, 1] = x * scale, y * scale
            rows[found, 2] = piece.cos * body.cos + piece.sin * body.sin
            rows[found, 3] = piece.sin * body.cos - piece.cos * body.sin
            rows[found, 4] = piece.length * _f(1 / _LONGEST)
            rows[found, 5], rows[found, 6] = piece.kind < 0, piece.kind > 0
            found += 1
            if found == len(rows):
                return found
    return found
