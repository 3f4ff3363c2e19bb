"""Where a road user is likely to go, from the map and its present state alone."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.maps.geometry import interpolate, stations, tangents
from hairpin.maps.scene import Lane, LaneKind

_SPACING = 1.0  # m between the points of a lane
_LANE_REACH = 2.5  # m from a lane's centre within which one follows it
_ALIGNED = np.cos(np.radians(35))
_HEADING_COST = 30.0  # m² of distance that count as much as a right angle
_LOOK_AHEAD = 20  # points into a lane at which its direction is judged
_SETTLING = 40.0  # m over which one drifts to the lane's centre
_MOST_LANES = 200  # on one way, since lanes of no length may form a loop


class LaneFollower:
    """Follows a scene's lanes, and takes the straightest way at each fork."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes = lanes
        self._lines = {
            index: _resampled(lane)
            for index, lane in enumerate(lanes)
            if lane.kind != LaneKind.SIDEWALK
        }
        lines = self._lines.values()
        self._places = [(i, row) for i, line in self._lines.items() for row in range(len(line))]
        self._directions = np.vstack([np.empty((0, 2)), *(tangents(x[:, :2]) for x in lines)])
        self._tree = KDTree(np.vstack([np.empty((0, 3)), *lines]))

    def places(self, ground: Floats, direction: Floats, metres: Floats) -> Floats:
        """[n, 2] points at `metres` [n] from `ground` [3], setting off along `direction` [2].

        The way runs straight on where no lane goes that way, and beyond the end of the last lane.
        """
        way = ground[None, :2]
        if (found := self._place_on_lane(ground, direction)) is not None:
            way = self._lanes_from(*found, metres.max())
            drift = np.maximum(1 - stations(way) / _SETTLING, 0)
            way = way + drift[:, None] * (ground[:2] - way[0])
            direction = tangents(way)[-1] if len(way) > 1 else direction
        way = np.vstack([way, way[-1] + direction * (metres.max() + 1)])
        return interpolate(metres, stations(way), way)

    def _place_on_lane(self, ground: Floats, direction: Floats) -> tuple[int, int] | None:
        """The lane, and the point of it, that lies nearest and goes the same way."""
        near = np.array(self._tree.query_ball_point(ground, _LANE_REACH, return_sorted=True), int)
        near = near[self._directions[near] @ direction > _ALIGNED]
        if not len(near):
            return None
        costs = np.square(self._tree.data[near] - ground).sum(axis=1)
        # Lanes that have just forked still overlap, so where they lead counts too.
        onward = np.array([self._direction_ahead(*self._places[index]) for index in near])
        costs += _HEADING_COST * (1 - self._directions[near] @ direction) + 1 - onward @ direction
        return self._places[int(near[costs.argmin()])]

    def _lanes_from(self, lane: int, row: int, metres: float) -> Floats:
        parts = [self._lines[lane][row:, :2]]
        covered = stations(parts[0])[-1]
        while covered < metres and len(parts) < _MOST_LANES:
            heading = tangents(self._lines[lane][:, :2])[-1]
            onward = [index for index in self._lanes[lane].successors if index in self._lines]
            if not onward:
                break
            lane = onward[np.argmax([self._direction_ahead(i, 0) @ heading for i in onward])]
            parts.append(self._lines[lane][1:, :2])
            covered += self._lanes[lane].length
        return np.vstack(parts)

    def _direction_ahead(self, lane: int, row: int) -> Floats:
        line = self._lines[lane][:, :2]
        end = min(row + _LOOK_AHEAD, len(line) - 1)
        direction: Floats = tangents(line[end - 1 : end + 1])[0]
        return direction


def _resampled(lane: Lane) -> Floats:
    """[n, 3] evenly spaced points, since some formats thin their lines."""
    along = stations(lane.centre)
    even = np.linspace(0, along[-1], int(along[-1] / _SPACING) + 2)
    return interpolate(even, along, np.column_stack([lane.centre, lane.elevation]))
