"""Roads as the file describes them: sections of lanes, laid out beside a reference line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.elements import LARGEST, integer, number, text
from hairpin.maps.readers.limits import Limit, check_magnitude
from hairpin.maps.readers.opendrive.reference_line import ReferenceLine

WIDEST_ROAD = 200.0  # m from the reference line
SHORTEST_SECTION = 0.01  # m; exporters leave shorter ones behind by rounding

DRIVING_TYPES = frozenset(
    {"driving", "entry", "exit", "onRamp", "offRamp", "connectingRamp", "slipLane"}
    | {"mwyEntry", "mwyExit"}
)

_RECORDS = {
    Limit.ROADS: ("road",),
    Limit.SECTIONS: ("laneSection",),
    Limit.LANES: ("lane",),
    Limit.GEOMETRIES: ("geometry",),
    Limit.SIGNALS: ("signal", "signalReference"),
}
_LONGEST_STEP = 0.98  # m between cross-sections, on any border
_SHARPEST_STEP = 0.1  # rad between cross-sections
_INSET = 1e-5  # m, to keep clear of the records of the next section despite rounding


class Cubics:
    """A function of s whose records each hold until the next: a + b ds + c ds^2 + d ds^3.

    It is zero where no record applies.
    """

    def __init__(self, records: Iterable[Element], start: str) -> None:
        rows = [[number(r, start), *(number(r, name, 0.0) for name in "abcd")] for r in records]
        rows.sort(key=lambda row: row[0])
        self._rows = np.array([[-LARGEST, 0.0, 0.0, 0.0, 0.0], *rows])

    def __call__(self, s: Floats) -> Floats:
        start, a, b, c, d = self._rows[np.searchsorted(self._rows[:, 0], s, side="right") - 1].T
        ds = s - start
        values: Floats = a + ds * (b + ds * (c + ds * d))
        return values


@dataclass(frozen=True)
class RoadLane:
    """One lane of one section. Lanes count up from 1 on the left and down from -1 on the right."""

    id: int
    element: Element
    forward: bool  # traffic moves towards greater s
    inner: Floats  # [n] t of the border nearer to the centre lane
    outer: Floats  # [n]

    @property
    def type(self) -> str:
        return self.element.get("type", "none")

    @property
    def width(self) -> Floats:
        return np.abs(self.outer - self.inner)


@dataclass(frozen=True)
class Section:
    element: Element
    s: Floats  # [n] cross-sections
    elevation: Floats  # [n]
    offset: Floats  # [n] t of the centre lane, which has no width
    lanes: dict[int, RoadLane]  # from right to left, without the centre lane

    @property
    def is_negligible(self) -> bool:
        return bool(self.s[-1] - self.s[0] < SHORTEST_SECTION)


class Road:
    def __init__(self, element: Element) -> None:
        self.element = element
        self.id = text(element, "id")
        junction = element.get("junction", "-1")
        self.junction = None if junction in ("-1", "") else junction
        self.line = ReferenceLine(element)
        self._offset = Cubics(element.iterfind("lanes/laneOffset"), "s")
        self._elevation = Cubics(element.iterfind("elevationProfile/elevation"), "s")

        length = number(element, "length")
        sections = sorted(element.iterfind("lanes/laneSection"), key=lambda e: number(e, "s"))
        if not sections:
            raise InputError("it has no <laneSection>")
        bounds = np.clip([*(number(section, "s") for section in sections), length], 0, length)
        self.sections = list(map(self._section, sections, bounds[:-1], bounds[1:]))

    def section_at(self, s: float) -> int:
        """The index of the section that holds `s`, or of the nearest that has some length."""
        distances = [
            np.inf if section.is_negligible else max(section.s[0] - s, s - section.s[-1])
            for section in self.sections
        ]
        return int(np.argmin(distances))

    def _section(self, element: Element, start: float, end: float) -> Section:
        """Lays the section out twice: evenly, and then more densely where it bends."""
        s = np.linspace(start, end, int(2 * (end - start)) + 2)
        draft = self._lay_out(element, s)
        t = np.array([draft.offset, *(lane.outer for lane in draft.lanes.values())])
        steps = np.linalg.norm(np.diff(self.line.position(s, t), axis=1), axis=2).max(axis=0)
        turns = np.abs(np.diff(self.line.heading(s)))
        needed = np.maximum(steps / _LONGEST_STEP, turns / _SHARPEST_STEP).clip(1e-9, 8.0)
        progress = np.concatenate([[0.0], np.cumsum(needed)])
        even = np.linspace(0.0, progress[-1], int(progress[-1]) + 2)
        return self._lay_out(element, np.interp(even, progress, s))

    def _lay_out(self, element: Element, s: Floats) -> Section:
        inside = np.maximum(np.minimum(s, s[-1] - _INSET), s[0] + _INSET)
        offset, elevation = self._offset(inside), self._elevation(inside)
        keeps_left = self.element.get("rule") == "LHT"
        by_id = {integer(lane, "id"): lane for lane in element.iterfind("*/lane")}
        lanes = {}
        for side in (-1, 1):
            inner = offset
            for lane_id in sorted((i for i in by_id if i * side > 0), key=abs):
                lane = by_id[lane_id]
                outer = inner + side * _width(lane, inside - s[0], np.abs(inner - offset))
                if np.abs(outer).max() > WIDEST_ROAD:
                    raise InputError(f"lane {lane_id} lies over {WIDEST_ROAD:.0f} m to the side")
                forward = ((side > 0) == keeps_left) != (lane.get("direction") == "reversed")
                lanes[lane_id] = RoadLane(lane_id, lane, forward, inner, outer)
                inner = outer
        check_magnitude(elevation, "its elevation")
        return Section(element, s, elevation, offset, dict(sorted(lanes.items())))


def _width(lane: Element, ds: Floats, inner_distance: Floats) -> Floats:
    if widths := lane.findall("width"):
        return np.maximum(Cubics(widths, "sOffset")(ds), 0.0)
    # Exporters disagree on whether borders on the right are negative.
    outer_distance = np.abs(Cubics(lane.iterfind("border"), "sOffset")(ds))
    return np.maximum(outer_distance - inner_distance, 0.0)


def read_roads(root: Element) -> dict[str, Road]:
    """All roads by their ids."""
    _refuse_oversized(root)
    roads = {}
    for element in root.iterfind("road"):
        with blaming(element):
            road = Road(element)
            if road.id in roads:
                raise InputError("another road has the same id")
            roads[road.id] = road
    return roads


@contextmanager
def blaming(road: Element) -> Iterator[None]:
    """Says in which road bad input was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"road {road.get('id', 'without an id')}: {error}") from error


def _refuse_oversized(root: Element) -> None:
    """Bounds the work to come, before any memory is spent on it."""
    for limit, tags in _RECORDS.items():
        limit.check(sum(1 for tag in tags for _ in root.iter(tag)))
    metres = 0.0
    for road in root.iterfind("road"):
        with blaming(road):
            if (length := number(road, "length")) < 0:
                raise InputError(f"its length is negative ({length})")
            drawn = sum(abs(number(g, "length")) for g in road.iterfind("planView/geometry"))
        lanes = [len(section.findall("*/lane")) for section in road.iterfind("lanes/laneSection")]
        metres += max(length, drawn) * max([1, *lanes])
    Limit.LANE_KM.check(metres / 1000)
