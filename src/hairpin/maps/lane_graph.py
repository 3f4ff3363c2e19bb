"""The way along a map's lanes to a goal, for an agent that has been given no route."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from hairpin.arrays import Floats, Ints
from hairpin.maps.geometry import cross, interpolate, stations, tangents
from hairpin.maps.scene import Lane, LaneKind

_SPACING, _JOINT, _START_REACH = 1.0, 2.5, 8.0  # metres
_ALIGNED = np.cos(np.radians(45))
# Costs, as metres between the start and its lane:
_PER_METRE_DRIVEN, _PER_METRE_MISSED, _PER_RIGHT_ANGLE = 0.05, 1.5, 10.0


class Way(NamedTuple):
    points: Floats  # [n, 2], n >= 2
    lanes: Ints  # [n] the index of the lane that each point follows, or -1


class LaneGraph:
    """Lanes are joined where they meet, since not every format lists their successors."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        lines = {i: _resample(x) for i, x in enumerate(lanes) if x.kind != LaneKind.SIDEWALK}
        self._points = points = np.vstack([np.empty((0, 3)), *lines.values()])
        self._lanes = np.repeat(np.array([*lines], int), [len(x) for x in lines.values()])
        along = [tangents(line[:, :2]) for line in lines.values()]
        self._directions = np.vstack([np.empty((0, 2)), *along])
        self._tree = KDTree(points)

        is_end = np.diff(self._lanes, append=-1) != 0
        inner, ends = np.flatnonzero(~is_end), np.flatnonzero(is_end)
        near = KDTree(points[ends]).sparse_distance_matrix(
            self._tree, _JOINT, output_type="ndarray"
        )
        end, other = ends[near["i"]], near["j"]
        step, direction = (points[other] - points[end])[:, :2], self._directions[end]
        joins = ((step * direction).sum(axis=1) > -0.1) & (np.abs(cross(direction, step)) < 1)
        joins &= (direction * self._directions[other]).sum(axis=1) > _ALIGNED
        sources, targets = np.append(inner, end[joins]), np.append(inner + 1, other[joins])
        metres = np.linalg.norm(points[targets] - points[sources], axis=1)
        costs = _PER_METRE_DRIVEN * metres + 1e-6  # a cost of 0 would be no link
        self._links = csr_array((costs, (sources, targets)), (len(points), len(points) + 1))

    def find_way(self, start: Floats, heading: float, goal: Floats, easing: float) -> Way:
        """Return the way from `start` [3] to `goal` [2], which is straight if no lane helps.

        It eases over to its lane, and from there to the goal, within `easing` metres.
        """
        straight = Way(np.array([start[:2], goal]), np.array([-1, -1]))
        near = np.array(self._tree.query_ball_point(start, _START_REACH, return_sorted=True), int)
        alike = self._directions[near] @ (np.cos(heading), np.sin(heading))
        near, alike = near[alike > _ALIGNED], alike[alike > _ALIGNED]
        if not len(near):
            return straight
        costs = np.linalg.norm(self._points[near] - start, axis=1) + _PER_RIGHT_ANGLE * (1 - alike)
        source = len(self._points)
        entries = csr_array((costs + 1e-6, (0 * near, near)), (1, source + 1))
        graph = vstack([self._links, entries], format="csr")
        reached, previous = dijkstra(graph, indices=source, return_predecessors=True)
        missed = np.linalg.norm(self._points[:, :2] - goal, axis=1)
        path = [int((reached[:-1] + _PER_METRE_MISSED * missed).argmin())]
        while previous[path[-1]] != source:
            path.append(previous[path[-1]])
        if len(path) < 4 or missed[path[0]] > np.linalg.norm(goal - start[:2]) / 2:
            return straight

        points = self._points[path[::-1], :2]
        along = stations(points)
        easing = min(easing, along[-1])
        leaving, arriving = _ease(1 - along / easing), _ease(1 - (along[-1] - along) / easing)
        points = points + leaving * (start[:2] - points[0]) + arriving * (goal - points[-1])
        return Way(points, self._lanes[path[::-1]])


def _ease(shares: Floats) -> Floats:
    clipped = shares.clip(0, 1)[:, None]
    return np.asarray(clipped**2 * (3 - 2 * clipped))


def _resample(lane: Lane) -> Floats:
    points = np.column_stack([lane.centre, lane.elevation])
    points = np.vstack([points, points[:1]]) if lane.closed else points
    along = stations(points[:, :2])
    return interpolate(np.linspace(0, along[-1], int(along[-1] / _SPACING) + 2), along, points)
