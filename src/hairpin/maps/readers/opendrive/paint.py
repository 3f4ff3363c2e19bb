"""What is painted on a road: lines between lanes, and crosswalks."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.arrays import Floats
from hairpin.maps.readers.elements import number
from hairpin.maps.readers.opendrive.roads import Road, Section
from hairpin.maps.scene import Crosswalk, Marking, MarkingKind

_KINDS = {
    ("solid", False): MarkingKind.SOLID_WHITE,
    ("broken", False): MarkingKind.BROKEN_WHITE,
    ("solid", True): MarkingKind.SOLID_YELLOW,
    ("broken", True): MarkingKind.BROKEN_YELLOW,
}
_USUAL_WIDTH = 0.15  # m
_SHORTEST_LINE = 0.1  # m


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
                    kind = _KINDS[stroke, style.is_yellow]
                    yield Marking(road.line.position(s, t + shift), elevation, kind, style.width)


def _stretches(lane: Element, section: Section) -> Iterator[tuple[float, float, _Style]]:
    """From which s to which each style of line runs. CARLA repeats one style many times."""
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
    """[n, 2] outline of an object, given on the road, in its own frame, or only by its size."""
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
