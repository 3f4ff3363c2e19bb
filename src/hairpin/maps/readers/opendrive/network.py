"""Turns the lanes of roads into the Scene's graph of lanes in their direction of travel."""

from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.errors import InputError
from hairpin.maps.geometry import stations
from hairpin.maps.outline import END_MARGIN
from hairpin.maps.readers.elements import number
from hairpin.maps.readers.opendrive.links import LaneKey
from hairpin.maps.readers.opendrive.roads import DRIVING_TYPES, Road, RoadLane, Section, blaming
from hairpin.maps.scene import Lane, LaneKind

WIDEST_JOINT = 2 * END_MARGIN  # m between linked ends: as much as the outline bridges

_KINDS = dict.fromkeys(DRIVING_TYPES, LaneKind.DRIVING) | {
    "biking": LaneKind.BIKE,
    "sidewalk": LaneKind.SIDEWALK,
    "walking": LaneKind.SIDEWALK,
}
_SPEED_UNITS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}


class Network:
    """The Scene's lanes, and where in the file each came from."""

    def __init__(self, roads: dict[str, Road], links: dict[LaneKey, set[LaneKey]]) -> None:
        self.roads = roads
        self.keys: list[LaneKey] = []
        self.lanes: list[Lane] = []
        self.broken_links = 0  # between driving lanes whose ends do not meet
        junctions: dict[str, int] = {}
        for road in roads.values():
            junction = None
            if road.junction is not None:
                junction = junctions.setdefault(road.junction, len(junctions))
            with blaming(road.element):
                for key, lane in _lanes(road, junction):
                    self.keys.append(key)
                    self.lanes.append(lane)
        self.indices = {key: index for index, key in enumerate(self.keys)}
        self.predecessors: list[list[int]] = [[] for _ in self.lanes]
        self._connect(links)
        self._carry_limits_into_junctions()

    def station(self, index: int, s: float) -> float:
        """Metres along a lane to the place beside `s` on its road."""
        key = self.keys[index]
        road = self.roads[key.road]
        section = road.sections[key.section]
        lane = section.lanes[key.lane]
        along = stations(road.line.position(section.s, (lane.inner + lane.outer) / 2))
        share = float(np.interp(s, section.s, along) / along[-1])
        return self.lanes[index].length * (share if lane.forward else 1 - share)

    def _connect(self, links: dict[LaneKey, set[LaneKey]]) -> None:
        for index, (key, lane) in enumerate(zip(self.keys, self.lanes, strict=True)):
            linked = [i for i in self._linked(key, links) if self.lanes[i].kind == lane.kind]
            successors = tuple(i for i in linked if _meet(lane, self.lanes[i]))
            if lane.kind == LaneKind.DRIVING:
                self.broken_links += len(linked) - len(successors)
            for successor in successors:
                self.predecessors[successor].append(index)
            self.lanes[index] = replace(lane, successors=successors, neighbours=self._beside(key))

    def _linked(self, start: LaneKey, links: dict[LaneKey, set[LaneKey]]) -> list[int]:
        """The lanes that follow `start`, looking through sections too short to be kept."""
        reached: set[LaneKey] = set()
        frontier = [start]
        while frontier:
            new = links.get(frontier.pop(), set()) - reached
            reached |= new
            frontier += [k for k in new if self.roads[k.road].sections[k.section].is_negligible]
        return sorted(self.indices[key] for key in reached if key in self.indices)

    def _beside(self, key: LaneKey) -> tuple[int, ...]:
        lanes = self.roads[key.road].sections[key.section].lanes
        own = lanes[key.lane]
        return tuple(
            self.indices[other]
            for other in (key._replace(lane=key.lane - 1), key._replace(lane=key.lane + 1))
            if other in self.indices
            and lanes[other.lane].forward == own.forward
            and _KINDS[lanes[other.lane].type] == _KINDS[own.type]
        )

    def _carry_limits_into_junctions(self) -> None:
        """Connecting roads seldom state a limit, so the one on the approach still holds."""
        frontier = [lane for lane in self.lanes if lane.speed_limit is not None]
        while frontier:
            lane = frontier.pop()
            for index in lane.successors:
                onward = self.lanes[index]
                if onward.junction is not None and onward.speed_limit is None:
                    self.lanes[index] = replace(onward, speed_limit=lane.speed_limit)
                    frontier.append(self.lanes[index])


def _meet(lane: Lane, onward: Lane) -> bool:
    return bool(np.linalg.norm(lane.centre[-1] - onward.centre[0]) <= WIDEST_JOINT)


def _lanes(road: Road, junction: int | None) -> Iterator[tuple[LaneKey, Lane]]:
    for index, section in enumerate(road.sections):
        for lane in section.lanes.values():
            if section.is_negligible or lane.type not in _KINDS or lane.width.max() < 0.1:
                continue
            centre = road.line.position(section.s, (lane.inner + lane.outer) / 2)
            distinct = np.flatnonzero(np.diff(stations(centre), prepend=-1.0) > 1e-4)
            if len(distinct) < 2:
                continue
            order = distinct if lane.forward else distinct[::-1]
            half_width = lane.width[order] / 2
            built = Lane(
                centre[order],
                left_width=half_width,
                right_width=half_width,
                elevation=section.elevation[order],
                kind=_KINDS[lane.type],
                speed_limit=_speed_limit(road, section, lane),
                junction=junction,
            )
            yield LaneKey(road.id, index, lane.id), built


def _speed_limit(road: Road, section: Section, lane: RoadLane) -> float | None:
    """The limit halfway along the lane: its own if it has one, or else the road's."""
    if _KINDS[lane.type] == LaneKind.SIDEWALK:
        return None
    half = (section.s[-1] - section.s[0]) / 2
    record = _in_force(lane.element.findall("speed"), "sOffset", half)
    if record is None:
        road_type = _in_force(road.element.findall("type"), "s", section.s[0] + half)
        record = None if road_type is None else road_type.find("speed")
    if record is None or record.get("max") in ("no limit", "undefined"):
        return None
    unit = record.get("unit", "m/s")
    if unit not in _SPEED_UNITS:
        raise InputError(f"the speed unit {unit[:40]!r} is none of {', '.join(_SPEED_UNITS)}")
    limit = number(record, "max") * _SPEED_UNITS[unit]
    return limit if limit > 0 else None


def _in_force(records: list[Element], start: str, s: float) -> Element | None:
    begun = [record for record in records if number(record, start, 0.0) <= s]
    return max(reversed(begun), key=lambda record: number(record, start, 0.0), default=None)
