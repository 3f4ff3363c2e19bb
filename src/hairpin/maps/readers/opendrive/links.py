"""Which lane leads into which, from the links of lanes, roads and junctions."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias
from xml.etree.ElementTree import Element

from hairpin.arrays import Floats
from hairpin.maps.readers.elements import integer
from hairpin.maps.readers.opendrive.roads import Road, blaming

WIDEST_GAP = 5.0  # m between the ends of linked lanes, where a file is drawn carelessly


class LaneKey(NamedTuple):
    road: str
    section: int
    lane: int


class _Face(NamedTuple):
    """One of the two ends of a section."""

    road: Road
    section: int
    at_end: bool  # the one of greater s


_Contact: TypeAlias = tuple[_Face, int, _Face, int]  # two lanes that touch, with their ids
_LINK_TAGS = {False: "predecessor", True: "successor"}


class _End(NamedTuple):
    lane: LaneKey
    is_exit: bool
    place: Floats  # [2]


def read_links(root: Element, roads: dict[str, Road]) -> dict[LaneKey, set[LaneKey]]:
    """The lanes that traffic may enter from each lane.

    The file only says which ends touch, often from one side alone. The direction follows from
    which of the two lanes is left there.
    """
    contacts = list(_junction_contacts(root, roads))
    for road in roads.values():
        with blaming(road.element):
            contacts.extend(_lane_contacts(road, roads))

    following = defaultdict(set)
    for contact in dict.fromkeys(contacts):
        if link := _link(*contact):
            following[link[0].lane].add(link[1].lane)
    return dict(following)


def _link(face: _Face, lane: int, other: _Face, other_lane: int) -> tuple[_End, _End] | None:
    """The exit and the entry that a contact joins.

    Exporters often name the wrong end of a road, so the other ends count if only they meet.
    """
    pairs = [(face, other)]
    if face.road is not other.road:
        pairs += [(face, _far(other)), (_far(face), other), (_far(face), _far(other))]
    named = None
    for first, second in pairs:
        one, two = _lane_end(first, lane), _lane_end(second, other_lane)
        if one and two and one.is_exit != two.is_exit:
            link = (one, two) if one.is_exit else (two, one)
            if math.dist(one.place, two.place) <= WIDEST_GAP:
                return link
            named = link if (first, second) == pairs[0] else named
    return named


def _far(face: _Face) -> _Face:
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
            if opposite := _opposite(face, roads):
                for lane in section.lanes.values():
                    for link in lane.element.iterfind(f"link/{tag}"):
                        yield face, lane.id, opposite, integer(link, "id")


def _opposite(face: _Face, roads: dict[str, Road]) -> _Face | None:
    """The face of the next section or road, unless a junction or nothing comes next."""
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
