"""Roads as the file describes them: sections of lanes, laid out beside a reference line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.geometry import stations
from hairpin.maps.readers.elements import LARGEST, integer, number, text
from hairpin.maps.readers.limits import Limit, check_magnitude
from hairpin.maps.readers.opendrive.reference_line import ReferenceLine

WIDEST_ROAD = 200.0  # m from the reference line
SHORTEST_SECTION = 0.01  # m; exporters leave shorter ones behind by rounding

DRIVING_TYPES = frozenset(
    {"driving", "entry", "exit", "onRamp", "offRamp", "connectingRamp", "slipLane"}
    | {"mwyEntry", "mwyExit"}
)
WALKING_TYPES = frozenset({"sidewalk", "walking"})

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
_TIGHTEST_KERB = 3.0  # m of radius that is left inside a corner once it is rounded
_SHARPEST_KINK = 0.5  # rad between two steps of a lane, beyond which it has a corner
_ALIGNED = 0.7  # the cosine of the angle between a cut across a loop and the road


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

    @property
    def middle(self) -> Floats:
        """[n] t of the lane's centre."""
        return (self.inner + self.outer) / 2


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
        driven = [
            (section, lane)
            for section in self.sections
            for lane in section.lanes.values()
            if lane.type in DRIVING_TYPES and not section.is_negligible
        ]
        # Some exporters draw a bend as straight pieces, inside whose corners lanes double back.
        if any(self._has_corner(*each) for each in driven):
            side = max(np.abs([lane.inner, lane.outer]).max() for _, lane in driven)
            self.line.round_corners(side + _TIGHTEST_KERB)
            self.sections = list(map(self._section, sections, bounds[:-1], bounds[1:]))

    def centre(self, section: Section, lane: RoadLane) -> tuple[Floats, Ints]:
        """The [k, 2] points of a lane's centre towards greater s, and their k cross-sections.

        Inside a bend that is tighter than the road is wide, the centre would make a loop. That is
        cut out of any lane but a sidewalk, where one can turn on the spot.
        """
        points = self.line.position(section.s, lane.middle)
        rows = np.flatnonzero(np.diff(stations(points), prepend=-1.0) > 1e-4)
        if lane.type not in WALKING_TYPES:
            ahead = np.exp(1j * self.line.heading(section.s[rows]))
            rows = rows[_progressing(points[rows] @ [1, 1j], ahead)]
        return points[rows], rows

    def section_at(self, s: float) -> int:
        """The index of the section that holds `s`, or of the nearest that has some length."""
        distances = [
            np.inf if section.is_negligible else max(section.s[0] - s, s - section.s[-1])
            for section in self.sections
        ]
        return int(np.argmin(distances))

    def _has_corner(self, section: Section, lane: RoadLane) -> bool:
        steps = np.diff(self.line.position(section.s, lane.middle) @ [1, 1j])
        steps = steps[np.abs(steps) > 1e-4]
        return bool((np.abs(np.angle(steps[1:] / steps[:-1])) > _SHARPEST_KINK).any())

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


def _progressing(places: Array, ahead: Array) -> Bools:
    """Which of a line's [n] complex points to keep, so that each step goes the way `ahead`."""

    def alignment(start: int | Ints, end: int | Ints) -> Floats:
        step = places[end] - places[start]
        cosines: Floats = np.minimum((step / ahead[start]).real, (step / ahead[end]).real)
        length: Floats = np.maximum(np.abs(step), 1e-12)
        return cosines / length

    kept, last, end = np.ones(len(places), bool), len(places) - 1, 0
    for start in np.flatnonzero(alignment(np.arange(last), np.arange(last) + 1) < 0).tolist():
        if start < end:
            continue
        earliest, end = end, start + 1
        while end < last and alignment(end, end + 1) < 0:
            end += 1
        # The cut widens until it leads from one side of the loop to the other.
        while start > earliest or end < last:
            if alignment(start, end) > _ALIGNED * np.cos(np.angle(ahead[end] / ahead[start]) / 2):
                break
            start, end = max(start - 1, earliest), min(end + 1, last)
        kept[start + 1 : end] = False
    return kept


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
