"""The graph of lanes in their direction of travel, from the links of lanes, roads and junctions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, TypeAlias
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.maps.geometry import stations
from hairpin.maps.outline import END_MARGIN, HEADROOM
from hairpin.maps.readers.elements import integer, number
from hairpin.maps.readers.opendrive.roads import (
    DRIVING_TYPES,
    WALKING_TYPES,
    Road,
    RoadLane,
    Section,
    in_road,
    read_roads,
)
from hairpin.maps.readers.validation import check_joints, look_up
from hairpin.maps.scene import Lane, LaneKind

_WIDEST_GAP = 5.0  # m between the ends of linked lanes, where a file is drawn carelessly

_WIDEST_JOINT = 2 * END_MARGIN  # m between linked ends: as much as the outline bridges

_NARROWEST_ENTRY = 2.0  # m; a lane that opens from less is reached by changing lanes
_SHARPEST_JOINT = np.pi / 4  # rad between lanes that the file does not link

_KINDS = {
    **dict.fromkeys(DRIVING_TYPES, LaneKind.DRIVING),
    **dict.fromkeys(WALKING_TYPES, LaneKind.SIDEWALK),
    "biking": LaneKind.BIKE,
}
_SPEED_UNITS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}


class LaneKey(NamedTuple):
    road: str
    section: int
    lane: int


class _Face(NamedTuple):
    """A face is one of the two ends of a section."""

    road: Road
    section: int
    at_end: bool  # the one of greater s


_Contact: TypeAlias = tuple[_Face, int, _Face, int]  # two lanes that touch, with their ids
_LINK_TAGS = {False: "predecessor", True: "successor"}


class _End(NamedTuple):
    lane: LaneKey
    is_exit: bool
    place: Floats  # [2]


def _read_links(root: Element, roads: dict[str, Road]) -> dict[LaneKey, set[LaneKey]]:
    """Return the lanes that traffic may enter from each lane.

    The file only says which ends touch, often from one side alone. The direction follows from
    which of the two lanes is left there.
    """
    contacts = list(_junction_contacts(root, roads))
    for road in roads.values():
        with in_road(road.element):
            contacts.extend(_lane_contacts(road, roads))

    following = defaultdict(set)
    for contact in dict.fromkeys(contacts):
        if link := _link(*contact):
            following[link[0].lane].add(link[1].lane)
    return dict(following)


def _link(face: _Face, lane: int, other: _Face, other_lane: int) -> tuple[_End, _End] | None:
    """Return the exit and the entry that a contact joins.

    Exporters often name the wrong end of a road, so the other ends count if only they meet.
    """
    pairs = [(face, other)]
    if face.road is not other.road:
        pairs += [
            (face, _far_face(other)),
            (_far_face(face), other),
            (_far_face(face), _far_face(other)),
        ]
    named = None
    for first, second in pairs:
        one, two = _lane_end(first, lane), _lane_end(second, other_lane)
        if one and two and one.is_exit != two.is_exit:
            link = (one, two) if one.is_exit else (two, one)
            if math.dist(one.place, two.place) <= _WIDEST_GAP:
                return link
            named = link if (first, second) == pairs[0] else named
    return named


def _far_face(face: _Face) -> _Face:
    return _road_face(face.road, not face.at_end)


def _lane_end(face: _Face, lane_id: int) -> _End | None:
    section = face.road.sections[face.section]
    if not (lane := section.lanes.get(lane_id)):
        return None
    row = [-1 if face.at_end else 0]
    place = face.road.line.position(section.s[row], lane.middle[row])[0]
    return _End(LaneKey(face.road.id, face.section, lane_id), lane.forward == face.at_end, place)


def _lane_contacts(road: Road, roads: dict[str, Road]) -> Iterator[_Contact]:
    for index, section in enumerate(road.sections):
        for at_end, tag in _LINK_TAGS.items():
            face = _Face(road, index, at_end)
            if opposite := _opposite_face(face, roads):
                for lane in section.lanes.values():
                    for link in lane.element.iterfind(f"link/{tag}"):
                        yield face, lane.id, opposite, integer(link, "id")


def _opposite_face(face: _Face, roads: dict[str, Road]) -> _Face | None:
    """Return the face of the next section or road, unless a junction or nothing comes next."""
    section = face.section + (1 if face.at_end else -1)
    if 0 <= section < len(face.road.sections):
        return _Face(face.road, section, not face.at_end)
    link = face.road.element.find(f"link/{_LINK_TAGS[face.at_end]}")
    if link is None or link.get("elementType") == "junction":
        return None
    road = roads.get(link.get("elementId", ""))
    at_end = link.get("contactPoint", "start" if face.at_end else "end") == "end"
    return _road_face(road, at_end) if road else None


def _junction_contacts(root: Element, roads: dict[str, Road]) -> Iterator[_Contact]:
    for junction in root.iterfind("junction"):
        for connection in junction.iterfind("connection"):
            incoming = roads.get(connection.get("incomingRoad", ""))
            # A direct junction has no roads of its own, and names the road beyond it instead.
            onward = roads.get(connection.get("connectingRoad") or connection.get("linkedRoad", ""))
            if not incoming or not onward:
                continue
            opposite = _road_face(onward, connection.get("contactPoint") == "end")
            for face in _faces_towards(incoming, junction):
                for link in connection.iterfind("laneLink"):
                    yield face, integer(link, "from"), opposite, integer(link, "to")


def _faces_towards(road: Road, junction: Element) -> Iterator[_Face]:
    for at_end, tag in _LINK_TAGS.items():
        link = road.element.find(f"link/{tag}[@elementType='junction']")
        if link is not None and link.get("elementId") == junction.get("id"):
            yield _road_face(road, at_end)


def _road_face(road: Road, at_end: bool) -> _Face:
    return _Face(road, len(road.sections) - 1 if at_end else 0, at_end)


class Network:
    """A network holds the scene's lanes, and where in the file each came from."""

    def __init__(self, root: Element) -> None:
        self.roads = roads = read_roads(root)
        links = _read_links(root, roads)
        self.keys: list[LaneKey] = []
        self.lanes: list[Lane] = []
        self.broken_links = 0  # between driving lanes whose ends do not meet
        self.added_links = 0  # between driving lanes that meet, where the file has none
        self.gaps: list[tuple[Lane, Lane]] = []  # linked lanes whose ends do not quite touch
        junctions: dict[str, int] = {}
        for road in roads.values():
            junction = None
            if road.junction is not None:
                junction = junctions.setdefault(road.junction, len(junctions))
            with in_road(road.element):
                for key, lane in _build_lanes(road, junction):
                    self.keys.append(key)
                    self.lanes.append(lane)
        self.indices = {key: index for index, key in enumerate(self.keys)}
        self.predecessors: list[list[int]] = [[] for _ in self.lanes]
        self._connect(links)
        self._connect_loose_ends()
        self._carry_limits_into_junctions()

    def station(self, index: int, s: float) -> float:
        """Return the metres along a lane to the place beside `s` on its road."""
        key = self.keys[index]
        road = self.roads[key.road]
        section = road.sections[key.section]
        lane = section.lanes[key.lane]
        centre, rows = road.centre(section, lane)
        along = stations(centre)
        share = float(np.interp(s, section.s[rows], along) / along[-1])
        return self.lanes[index].length * (share if lane.forward else 1 - share)

    def _connect(self, links: dict[LaneKey, set[LaneKey]]) -> None:
        for index, (key, lane) in enumerate(zip(self.keys, self.lanes, strict=True)):
            linked = [i for i in self._linked_lanes(key, links) if self.lanes[i].kind == lane.kind]
            successors = tuple(i for i in linked if _meet(lane, self.lanes[i]))
            if lane.kind == LaneKind.DRIVING:
                apart = [i for i in linked if i not in successors and _leads(lane, self.lanes[i])]
                self.gaps += [(lane, self.lanes[i]) for i in apart]
                successors = tuple(sorted([*successors, *apart]))
                self.broken_links += len(linked) - len(successors)
            for successor in successors:
                self.predecessors[successor].append(index)
            self.lanes[index] = replace(lane, successors=successors, neighbours=self._beside(key))

    def _connect_loose_ends(self) -> None:
        """Link a dead end to the lane that goes on from it, and likewise a lane with no way in."""
        driving = [i for i, lane in enumerate(self.lanes) if lane.kind == LaneKind.DRIVING]
        starts, ends = (KDTree(_ends(self.lanes, driving, end)[:, :2]) for end in (0, -1))
        check_joints(ends, starts, _WIDEST_JOINT)
        unreached = {index for index in driving if not self.predecessors[index]}
        for index, near in zip(driving, ends.query_ball_tree(starts, _WIDEST_JOINT), strict=True):
            lane = self.lanes[index]
            added = [
                onward
                for onward in (driving[found] for found in near)
                if (onward in unreached or not lane.successors)
                and _continues(lane, self.lanes[onward])
            ]
            for onward in added:
                self.predecessors[onward].append(index)
            self.added_links += len(added)
            if added:
                successors = tuple(sorted([*lane.successors, *added]))
                self.lanes[index] = replace(lane, successors=successors)

    def _linked_lanes(self, start: LaneKey, links: dict[LaneKey, set[LaneKey]]) -> list[int]:
        """Return the lanes that follow `start`, looking through sections too short to keep."""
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
    return bool(np.linalg.norm(lane.centre[-1] - onward.centre[0]) <= _WIDEST_JOINT)


def _leads(lane: Lane, onward: Lane) -> bool:
    """Tell whether a car can cross the gap or overlap between two lanes, or merge as one tapers."""
    gap, turn = _joint(lane, onward)
    own, other = lane.left_width[-1], onward.left_width[0]
    is_in_line = abs(gap) <= _WIDEST_GAP and abs(gap.imag) <= max(own, other) + END_MARGIN
    return is_in_line and turn < np.pi / 2 and bool(other >= min(own, _NARROWEST_ENTRY / 2))


def _continues(lane: Lane, onward: Lane) -> bool:
    """Tell whether a lane that starts near the end of another goes on from it, on its level."""
    gap, turn = _joint(lane, onward)
    is_level = abs(lane.elevation[-1] - onward.elevation[0]) < HEADROOM
    # Among very short lanes, earlier and later ones also start nearby.
    is_next = abs(gap) < min(lane.length, onward.length) / 2
    return bool(is_level and is_next and turn < _SHARPEST_JOINT)


def _joint(lane: Lane, onward: Lane) -> tuple[complex, float]:
    """Return the gap from one lane to the next, as metres ahead + i left, and the turn in rad."""
    before, end, start, after = np.vstack([lane.centre[-2:], onward.centre[:2]]) @ [1, 1j]
    ahead = (end - before) / abs(end - before)
    return complex((start - end) / ahead), float(abs(np.angle((after - start) / ahead)))


def _build_lanes(road: Road, junction: int | None) -> Iterator[tuple[LaneKey, Lane]]:
    for index, section in enumerate(road.sections):
        for lane in section.lanes.values():
            if section.is_negligible or lane.type not in _KINDS or lane.width.max() < 0.1:
                continue
            centre, order = road.centre(section, lane)
            if len(order) < 2:
                continue
            if not lane.forward:
                centre, order = centre[::-1].copy(), order[::-1]
            half_width = lane.width[order] / 2
            built = Lane(
                centre,
                left_width=half_width,
                right_width=half_width,
                elevation=section.elevation[order],
                kind=_KINDS[lane.type],
                speed_limit=_speed_limit(road, section, lane),
                junction=junction,
            )
            yield LaneKey(road.id, index, lane.id), built


def _speed_limit(road: Road, section: Section, lane: RoadLane) -> float | None:
    """Return the limit halfway along the lane: its own if it has one, or else the road's."""
    if _KINDS[lane.type] == LaneKind.SIDEWALK:
        return None
    half = (section.s[-1] - section.s[0]) / 2
    record = _record_at(lane.element.findall("speed"), "sOffset", half)
    if record is None:
        road_type = _record_at(road.element.findall("type"), "s", section.s[0] + half)
        record = None if road_type is None else road_type.find("speed")
    if record is None or record.get("max") in ("no limit", "undefined"):
        return None
    unit = look_up(_SPEED_UNITS, record.get("unit", "m/s"), "the speed unit")
    limit = number(record, "max") * unit
    return limit if limit > 0 else None


def _record_at(records: list[Element], start: str, s: float) -> Element | None:
    begun = [record for record in records if number(record, start, 0.0) <= s]
    return max(reversed(begun), key=lambda record: number(record, start, 0.0), default=None)


def join_sidewalks(lanes: Sequence[Lane]) -> tuple[Lane, ...]:
    """Join sidewalks into walks round each block, by their geometry, as files seldom link them.

    Sidewalks run with the traffic beside them. Those at junctions are turned to fit.
    """
    joined = list(lanes)
    walks = [index for index, lane in enumerate(lanes) if lane.kind == LaneKind.SIDEWALK]
    tips = KDTree(np.vstack([_ends(lanes, walks, 0), _ends(lanes, walks, -1)]))
    check_joints(tips, tips, _WIDEST_JOINT)
    along_roads = [index for index in walks if lanes[index].junction is None]
    at_junctions = [index for index in walks if lanes[index].junction is not None]
    for end in (0, -1):
        like_ends = KDTree(_ends(lanes, along_roads, end))
        clashes = like_ends.query_ball_point(_ends(lanes, at_junctions, end), _WIDEST_JOINT)
        for index in compress(at_junctions, clashes):
            joined[index] = lanes[index].reversed()

    starts = KDTree(_ends(joined, walks, 0))
    following = starts.query_ball_point(_ends(joined, walks, -1), _WIDEST_JOINT)
    for index, near in zip(walks, following, strict=True):
        onward = {walks[found] for found in near} - {index}
        successors = onward or set(lanes[index].successors) & {index}  # a ring follows itself
        joined[index] = replace(joined[index], successors=tuple(sorted(successors)))
    return tuple(joined)


def _ends(lanes: Sequence[Lane], indices: Sequence[int], end: int) -> Floats:
    """Return the [n, 3] first or last points of some of the lanes."""
    return np.reshape([(*lanes[i].centre[end], lanes[i].elevation[end]) for i in indices], (-1, 3))
