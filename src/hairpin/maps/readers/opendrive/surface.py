"""The road's surface: its edges, its lines and its crosswalks.

OpenDRIVE has no road edges, so they follow from the types of lanes.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.arrays import Floats
from hairpin.maps.geometry import left_normals, tangents
from hairpin.maps.outline import Strip, outline
from hairpin.maps.readers.elements import number
from hairpin.maps.readers.opendrive.network import Network
from hairpin.maps.readers.opendrive.roads import DRIVING_TYPES, Road, Section
from hairpin.maps.scene import Crosswalk, Edge, LaneKind, Marking, MarkingKind

_RUN_OFF = 3.0  # m of pavement beyond a lane's loose end, so that a car fits on all of the lane

_CARRIAGEWAY_TYPES = DRIVING_TYPES | {"bidirectional", "bus", "taxi", "hov"}
_PAVED_TYPES = _CARRIAGEWAY_TYPES | {"biking", "parking", "restricted", "shoulder", "stop"}
_RAISED_TYPES = frozenset({"curb", "median", "sidewalk", "walking"})

_MARKING_KINDS = {
    ("solid", False): MarkingKind.SOLID_WHITE,
    ("broken", False): MarkingKind.BROKEN_WHITE,
    ("solid", True): MarkingKind.SOLID_YELLOW,
    ("broken", True): MarkingKind.BROKEN_YELLOW,
}
_USUAL_WIDTH = 0.15  # m
_SHORTEST_LINE = 0.1  # m


def read_edges(network: Network) -> tuple[Edge, ...]:
    strips = [*_run_offs(network), *_joints(network)]
    islands: list[Floats] = []
    for road in network.roads.values():
        for section in road.sections:
            if not section.is_negligible:
                strips.extend(_paved_strips(road, section))
                islands.extend(_raised_points(road, section))
    return outline(strips, islands)


def _paved_strips(road: Road, section: Section) -> Iterator[Strip]:
    """Yield the lanes for traffic, together with the paved lanes that adjoin them."""
    lanes = [lane for lane in section.lanes.values() if lane.width.max() > 0.01]
    for is_paved, group in groupby(lanes, key=lambda lane: lane.type in _PAVED_TYPES):
        run = list(group)
        has_traffic = any(lane.type in _CARRIAGEWAY_TYPES for lane in run)
        # CARLA lays the shoulder round a junction's corner as a road of its own.
        if has_traffic or (is_paved and road.junction is not None):
            left = np.maximum(run[-1].inner, run[-1].outer)
            right = np.minimum(run[0].inner, run[0].outer)
            borders = road.line.position(section.s, np.array([left, right]))
            yield Strip(borders[0], borders[1], section.elevation)


def _raised_points(road: Road, section: Section) -> Iterator[Floats]:
    """Yield a point [2] in the middle of each lane that stands above the road."""
    for lane in section.lanes.values():
        if lane.type in _RAISED_TYPES:
            yield road.line.position(section.s, lane.middle)[len(section.s) // 2]


def _joints(network: Network) -> Iterator[Strip]:
    """Pave the gaps that a file leaves between linked lanes."""
    for lane, onward in network.gaps:
        centre = np.array([lane.centre[-1], onward.centre[0]])
        normals = np.array([left_normals(lane.centre)[-1], left_normals(onward.centre)[0]])
        side = normals * [[lane.left_width[-1]], [onward.left_width[0]]]
        elevation = np.array([lane.elevation[-1], onward.elevation[0]])
        yield Strip(centre + side, centre - side, elevation)


def _run_offs(network: Network) -> Iterator[Strip]:
    for lane, predecessors in zip(network.lanes, network.predecessors, strict=True):
        for end, linked, reach in ((0, predecessors, -_RUN_OFF), (-1, lane.successors, _RUN_OFF)):
            if lane.kind == LaneKind.DRIVING and not linked:
                centre = lane.centre[end] + np.outer(sorted([0, reach]), tangents(lane.centre)[end])
                side = lane.left_width[end] * left_normals(lane.centre)[end]
                yield Strip(centre + side, centre - side, lane.elevation[[end, end]])


class _Style(NamedTuple):
    strokes: tuple[str, ...]  # two for a double line
    is_yellow: bool
    width: float


def read_markings(road: Road) -> Iterator[Marking]:
    for section in road.sections:
        # A double line is listed from the inside outwards, and on the centre lane from the left.
        borders = [(lane, section.offset, -1) for lane in section.element.iterfind("center/lane")]
        borders += [(lane.element, lane.outer, np.sign(lane.id)) for lane in section.lanes.values()]
        for lane, border, outwards in borders:
            for start, end, style in _stretches(lane, section):
                s = np.concatenate([[start], section.s[(section.s > start) & (section.s < end)]])
                s = np.append(s[s < end - _SHORTEST_LINE / 2], end)
                t = np.interp(s, section.s, border)
                elevation = np.interp(s, section.s, section.elevation)
                for place, stroke in enumerate(style.strokes):
                    shift = outwards * style.width * (2 * place - len(style.strokes) + 1)
                    kind = _MARKING_KINDS[stroke, style.is_yellow]
                    yield Marking(road.line.position(s, t + shift), elevation, kind, style.width)


def _stretches(lane: Element, section: Section) -> Iterator[tuple[float, float, _Style]]:
    """Yield from which s to which each style of line runs. CARLA repeats one style many times."""
    records = sorted(lane.iterfind("roadMark"), key=lambda record: number(record, "sOffset", 0.0))
    runs = [(style, number(next(run), "sOffset", 0.0)) for style, run in groupby(records, _style)]
    first, last = section.s[[0, -1]]
    bounds = np.clip([*(first + offset for _, offset in runs), last], first, last)
    for (style, _), start, end in zip(runs, bounds[:-1], bounds[1:], strict=True):
        if style.strokes and end - start > _SHORTEST_LINE:
            yield start, end, style


def _style(record: Element) -> _Style:
    words = record.get("type", "none").split()[:2]
    return _Style(
        strokes=tuple(word for word in words if word in ("solid", "broken")),
        is_yellow=record.get("color") == "yellow",
        width=min(abs(number(record, "width", 0.0)), 1.0) or _USUAL_WIDTH,
    )


def read_crosswalks(road: Road) -> Iterator[Crosswalk]:
    for element in road.element.iterfind("objects/object[@type='crosswalk']"):
        corners = _corners(element, road)
        corners = corners[np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1) > 1e-3]
        if len(corners) >= 3:
            yield Crosswalk(corners)


def _corners(element: Element, road: Road) -> Floats:
    """Return the [n, 2] outline of an object, given on the road, in its own frame or by size."""
    if on_road := element.findall(".//cornerRoad"):
        s, t = np.array([[number(corner, "s"), number(corner, "t")] for corner in on_road]).T
        return road.line.position(s, t)
    if local := element.findall(".//cornerLocal"):
        corners = np.array([[number(corner, "u"), number(corner, "v")] for corner in local])
    else:
        size = [number(element, "length", 0.0), number(element, "width", 0.0)]
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size / 2
    s, t = np.array([[number(element, "s")], [number(element, "t")]])
    heading = road.line.heading(s)[0] + number(element, "hdg", 0.0)
    cos, sin = np.cos(heading), np.sin(heading)
    placed: Floats = road.line.position(s, t) + corners @ [[cos, sin], [-sin, cos]]
    return placed
