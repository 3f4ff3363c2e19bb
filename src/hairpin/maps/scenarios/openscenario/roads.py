"""Places in an OpenDRIVE network by road, lane, s and t, and the ways that lead on from them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.geometry import simplify, stations
from hairpin.maps.readers.elements import parse_xml
from hairpin.maps.readers.opendrive.network import LaneKey, Network
from hairpin.maps.readers.opendrive.roads import Road, RoadLane, Section

_FURTHEST, _MOST_LANES = 4000.0, 2000  # that an actor follows from where it is put
_TOLERANCE, _OVERHANG, _TAPERED = 0.01, 0.01, 0.5  # metres


class Spot(NamedTuple):
    """A spot is a pose. Unless it is off the roads, it also has road coordinates."""

    x: float
    y: float
    z: float
    heading: float
    road: str | None = None
    s: float = 0.0
    t: float = 0.0

    @property
    def point(self) -> list[float]:
        return [self.x, self.y, self.z]


class Roads:
    def __init__(self, content: bytes) -> None:
        self._network = Network(parse_xml(content, "OpenDRIVE"))
        roads = self._network.roads.values()
        parts = [(road, section) for road in roads for section in road.sections]
        self._tree = KDTree(np.vstack([road.line.position(x.s, x.offset) for road, x in parts]))
        self._samples = [(road.id, s) for road, section in parts for s in section.s]

    def at(self, road_id: str, s: float, t: float) -> Spot:
        """Return a spot that faces the way that traffic goes there."""
        road, section = self._section(road_id, s)
        x, y = road.line.position(np.array([s]), np.array([t]))[0].tolist()
        lane = self.lane_at(road_id, s, t)
        is_forward = lane.forward if lane else (t < 0) != (road.element.get("rule") == "LHT")
        heading = float(road.line.heading(np.array(s))) + math.pi * (not is_forward)
        return Spot(x, y, float(np.interp(s, section.s, section.elevation)), heading, road_id, s, t)

    def in_lane(self, road_id: str, lane_id: int, s: float, offset: float = 0.0) -> Spot:
        section = self._section(road_id, s)[1]
        if lane_id and lane_id not in section.lanes:
            raise InputError(f"road {road_id} has no lane {lane_id} at s={s:g}")
        middles = section.lanes[lane_id].middle if lane_id else section.offset
        t = float(np.interp(s, section.s, middles))
        return self.at(road_id, s, t + offset)._replace(heading=self.at(road_id, s, t).heading)

    def lane_at(self, road_id: str, s: float, t: float) -> RoadLane | None:
        section = self._section(road_id, s)[1]
        for lane in section.lanes.values():
            inner, outer = (np.interp(s, section.s, x) for x in (lane.inner, lane.outer))
            if min(inner, outer) <= t < max(inner, outer):
                return lane
        return None

    def locate(self, x: float, y: float, heading: float, z: float | None = None) -> Spot:
        """Add road coordinates to a pose. Of roads that overlap, take one that leads its way."""
        nearest: dict[str, float] = {}
        for index in self._tree.query([x, y], min(200, self._tree.n))[1]:
            nearest.setdefault(*self._samples[index])
        spots = []
        for road_id, s in nearest.items():
            line, ends = self._network.roads[road_id].line, self._ends(road_id)
            for _ in range(5):
                origin = complex(*line.position(np.array([s]), np.zeros(1))[0])
                place = (complex(x, y) - origin) / np.exp(1j * line.heading(np.array(s)))
                s = float(np.clip(s + place.real, *ends))
            if abs(place.real) < 0.1 and self.lane_at(road_id, s, place.imag):
                spots.append(self.at(road_id, s, float(place.imag)))

        def misfit(spot: Spot) -> float:
            return abs(spot.z - (z or spot.z)) - math.cos(spot.heading - heading)

        best = min(spots, key=misfit, default=Spot(x, y, z or 0.0, heading))
        return best._replace(x=x, y=y, heading=heading)

    def is_forward(self, spot: Spot) -> bool:
        """Say whether a spot on a road faces towards greater s."""
        line = self._network.roads[spot.road or ""].line
        return math.cos(spot.heading - float(line.heading(np.array(spot.s)))) >= 0

    def follow(self, road_id: str, lane_id: int, s: float, is_forward: bool) -> Floats:
        """Return the [n, 3] centre of a lane from `s` on, and of the straightest ones after it."""
        parts: list[Floats] = []
        metres = 0.0
        start = np.array([self.in_lane(road_id, lane_id, s).point])
        for key, forward in self.lanes_from(road_id, lane_id, s, is_forward):
            road = self._network.roads[key.road]
            section = road.sections[key.section]
            centre, rows = road.centre(section, _kept_wide(section.lanes[key.lane], forward))
            ahead = (section.s[rows] - s) * (1 if forward else -1) > 0.05
            points = np.column_stack([centre, section.elevation[rows]])
            # The first point of a later lane is the last of the one before.
            points = points[ahead] if not parts else points[1:] if forward else points[:-1]
            parts.append(points if forward else points[::-1])
            if (metres := metres + section.s[-1] - section.s[0]) > _FURTHEST + s:
                break
        line = np.vstack([start, *parts])
        if stations(line[:, :2])[-1] < 0.1:  # it is at a dead end
            spot = self.in_lane(road_id, lane_id, s)
            return straight_on(
                spot._replace(
                    heading=spot.heading + math.pi * (self.is_forward(spot) != is_forward)
                )
            )
        return np.asarray(line[simplify(line, _TOLERANCE)])

    def lanes_from(
        self, road_id: str, lane_id: int, s: float, is_forward: bool
    ) -> Iterator[tuple[LaneKey, bool]]:
        """Yield the lanes that an actor passes through, and whether it goes towards greater s."""
        network, road = self._network, self._section(road_id, s)[0]
        key = LaneKey(road_id, road.section_at(s), lane_id)
        for _ in range(_MOST_LANES):
            yield key, is_forward
            if (
                index := network.indices.get(key)
            ) is None:  # such as a shoulder, which has no links
                key = key._replace(section=key.section + (1 if is_forward else -1))
                sections = network.roads[key.road].sections
                if (
                    not 0 <= key.section < len(sections)
                    or key.lane not in sections[key.section].lanes
                ):
                    return
                continue
            with_traffic = self._lane(key).forward == is_forward
            onward = (
                network.lanes[index].successors if with_traffic else network.predecessors[index]
            )
            if not onward:
                return
            key = network.keys[min(onward, key=lambda other: _turn(network.lanes[other].centre))]
            is_forward = self._lane(key).forward == with_traffic

    def section_of(self, key: LaneKey) -> Section:
        return self._network.roads[key.road].sections[key.section]

    def _lane(self, key: LaneKey) -> RoadLane:
        return self.section_of(key).lanes[key.lane]

    def _ends(self, road_id: str) -> tuple[float, float]:
        sections = self._network.roads[road_id].sections
        return float(sections[0].s[0]), float(sections[-1].s[-1])

    def _section(self, road_id: str, s: float) -> tuple[Road, Section]:
        if road_id not in self._network.roads:
            raise InputError(f"there is no road {road_id[:40]}")
        start, end = self._ends(road_id)
        if not start - _OVERHANG <= s <= end + _OVERHANG:
            raise InputError(f"s={s:g} is not on road {road_id}, which is {end:g} m long")
        road = self._network.roads[road_id]
        return road, road.sections[road.section_at(s)]


def straight_on(spot: Spot, metres: float = 1000.0) -> Floats:
    step = metres * np.array([math.cos(spot.heading), math.sin(spot.heading), 0])
    return np.array([spot.point, spot.point + step])


def _kept_wide(lane: RoadLane, is_forward: bool) -> RoadLane:
    """A lane that tapers away pushes its traffic into the next, rather than onto its own edge."""
    if lane.width[-1 if is_forward else 0] > _TAPERED:
        return lane
    return replace(lane, inner=lane.outer - math.copysign(lane.width.max(), lane.id))


def _turn(line: Floats) -> float:
    first, last = (complex(*(line[i + 1] - line[i])) for i in (0, -2))
    return float(abs(np.angle(last / first)))
