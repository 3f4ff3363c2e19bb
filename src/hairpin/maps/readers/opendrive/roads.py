"""Roads as the file describes them: sections of lanes, laid out beside a reference line.

Places on a road are (s, t): s runs along the reference line, and t to its left. The line's own
points are complex numbers, x + iy.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeAlias
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import polynomial

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.errors import InputError, prefix_errors
from hairpin.maps.geometry import stations
from hairpin.maps.readers.elements import LARGEST, integer, number, text
from hairpin.maps.readers.validation import Limit, check_magnitude

_WIDEST_ROAD = 200.0  # m from the reference line
_SHORTEST_SECTION = 0.01  # m; exporters leave shorter ones behind by rounding

DRIVING_TYPES = frozenset(
    {"driving", "entry", "exit", "onramp", "offramp", "connectingramp", "sliplane"}
    | {"mwyentry", "mwyexit"}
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

_TABLE_STEP = 0.2  # m between tabulated points; a chord strays 1 mm from an arc of radius 5 m
_SLIGHT_GAP = 5.0  # m between the end of one geometry and the start of the next
_SLIGHTEST_CORNER, _SHARPEST_CORNER = 0.01, 2.0  # rad; a sharper one is rounded no wider
_LONGEST_ROUNDING = 50.0  # m on either side of a corner
_CHORD_ROUNDING = 5.0  # m on either side, up to which the chords of a bend merge into one curve

_Curve: TypeAlias = tuple[Array, Floats]  # points and headings in the geometry's own frame


class Cubics:
    """This function of s is a + b ds + c ds^2 + d ds^3, where each record holds until the next.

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
    """A lane lies in one section. Ids count up from 1 on the left and down from -1 on the right."""

    id: int
    element: Element
    forward: bool  # traffic moves towards greater s
    inner: Floats  # [n] t of the border nearer to the centre lane
    outer: Floats  # [n]

    @property
    def type(self) -> str:
        return self.element.get("type", "none").lower()

    @property
    def width(self) -> Floats:
        return np.abs(self.outer - self.inner)

    @property
    def middle(self) -> Floats:
        """Return the [n] t of the lane's centre."""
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
        return bool(self.s[-1] - self.s[0] < _SHORTEST_SECTION)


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
        self.sections = list(map(self._build_section, sections, bounds[:-1], bounds[1:]))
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
            self.sections = list(map(self._build_section, sections, bounds[:-1], bounds[1:]))

    def centre(self, section: Section, lane: RoadLane) -> tuple[Floats, Ints]:
        """Return the [k, 2] points of a lane's centre towards greater s, and their rows.

        Inside a bend that is tighter than the road is wide, the centre would make a loop. That is
        cut out of any lane but a sidewalk, where one can turn on the spot.
        """
        points = self.line.position(section.s, lane.middle)
        rows = np.flatnonzero(np.diff(stations(points), prepend=-1.0) > 1e-4)
        if lane.type not in WALKING_TYPES:
            ahead = np.exp(1j * self.line.heading(section.s[rows]))
            rows = rows[_cut_loops(points[rows] @ [1, 1j], ahead)]
        return points[rows], rows

    def section_at(self, s: float) -> int:
        """Return the index of the section that holds `s`, or of the nearest with some length."""
        distances = [
            np.inf if section.is_negligible else max(section.s[0] - s, s - section.s[-1])
            for section in self.sections
        ]
        return int(np.argmin(distances))

    def _has_corner(self, section: Section, lane: RoadLane) -> bool:
        steps = np.diff(self.line.position(section.s, lane.middle) @ [1, 1j])
        steps = steps[np.abs(steps) > 1e-4]
        return bool((np.abs(np.angle(steps[1:] / steps[:-1])) > _SHARPEST_KINK).any())

    def _build_section(self, element: Element, start: float, end: float) -> Section:
        """Lay the section out twice: evenly, and then more densely where it bends."""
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
                if np.abs(outer).max() > _WIDEST_ROAD:
                    raise InputError(f"lane {lane_id} lies over {_WIDEST_ROAD:.0f} m to the side")
                forward = ((side > 0) == keeps_left) != (lane.get("direction") == "reversed")
                lanes[lane_id] = RoadLane(lane_id, lane, forward, inner, outer)
                inner = outer
        check_magnitude(elevation, "its elevation")
        return Section(element, s, elevation, offset, dict(sorted(lanes.items())))


def _cut_loops(places: Array, ahead: Array) -> Bools:
    """Mark which of a line's [n] complex points to keep, so that each step goes `ahead`."""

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
    """Return all roads by their ids."""
    _refuse_oversized(root)
    roads = {}
    for element in root.iterfind("road"):
        with in_road(element):
            road = Road(element)
            if road.id in roads:
                raise InputError("another road has the same id")
            roads[road.id] = road
    return roads


def in_road(road: Element) -> AbstractContextManager[None]:
    return prefix_errors(f"road {road.get('id', 'without an id')}")


def _refuse_oversized(root: Element) -> None:
    """Bound the work to come, before any memory is spent on it."""
    for limit, tags in _RECORDS.items():
        limit.check(sum(1 for tag in tags for _ in root.iter(tag)))
    metres = 0.0
    for road in root.iterfind("road"):
        with in_road(road):
            if (length := number(road, "length")) < 0:
                raise InputError(f"its length is negative ({length})")
            drawn = sum(abs(number(g, "length")) for g in road.iterfind("planView/geometry"))
        lanes = [len(section.findall("*/lane")) for section in road.iterfind("lanes/laneSection")]
        metres += max(length, drawn) * max([1, *lanes])
    Limit.LANE_KM.check(metres / 1000)


class ReferenceLine:
    def __init__(self, road: Element) -> None:
        geometries = sorted(road.iterfind("planView/geometry"), key=lambda g: number(g, "s"))
        if not geometries:
            raise InputError("it has no <geometry>")
        pieces = list(map(_tabulate, geometries))
        s, points, headings = map(np.concatenate, zip(*pieces, strict=True))
        check_magnitude(np.concatenate([s, points]), "a point of its <planView>")
        steps = np.abs(np.diff(points))
        self.has_gap = bool(steps.max() > _SLIGHT_GAP)  # which is bridged by a straight line
        if steps[steps > _SLIGHT_GAP].sum() > np.ptp(s):
            raise InputError("its geometries do not join up")
        self._s = np.maximum.accumulate(s)  # rounded lengths overlap the next geometry
        self._points = points
        self._headings = np.unwrap(headings)
        self._joints = np.cumsum([len(piece[0]) for piece in pieces])[:-1]  # their first points

    def round_corners(self, radius: float) -> None:
        """Replace each corner between two geometries by a bend of about `radius` metres.

        The change of direction is spread evenly over a stretch on both sides of the corner, which
        makes a parabola of it. Stretches may overlap, and the line's ends stay where they are.
        """
        s, before, after = self._s, self._joints - 1, self._joints
        directions = np.exp(1j * self._headings)
        turns = np.abs(self._headings[after] - self._headings[before]).clip(max=_SHARPEST_CORNER)
        chords = np.diff([s[0], *s[after], s[-1]])
        reaches = np.maximum(
            radius * np.sin(turns / 2) / np.cos(turns / 2) ** 2,
            np.minimum(np.minimum(chords[:-1], chords[1:]) / 2, _CHORD_ROUNDING),
        )
        reaches = np.min([reaches, s[after] - s[0], s[-1] - s[after]], axis=0)
        reaches = reaches.clip(max=_LONGEST_ROUNDING)
        corners = (turns > _SLIGHTEST_CORNER) & (reaches > 0)
        changes = directions[after] - directions[before]
        gaps = self._points[after] - self._points[before]
        for joint, reach, change, gap in zip(
            after[corners], reaches[corners], changes[corners], gaps[corners], strict=True
        ):
            first, last = np.searchsorted(s, s[joint] + np.array([-reach, reach]))
            depth = reach - np.abs(s[first:last] - s[joint])
            share = np.where(np.arange(first, last) < joint, depth, -depth) / (2 * reach)
            self._points[first:last] += change * depth**2 / (4 * reach) + gap * share
            directions[first:last] += change * share
        self._headings = np.unwrap(np.angle(directions))

    def heading(self, s: Floats) -> Floats:
        headings: Floats = np.interp(s, self._s, self._headings)
        return headings

    def position(self, s: Floats, t: Floats) -> Floats:
        """Return [..., n, 2] points for `s` [n] and `t` [..., n]."""
        points = np.interp(s, self._s, self._points) + 1j * t * np.exp(1j * self.heading(s))
        return np.stack([points.real, points.imag], axis=-1)


def _tabulate(geometry: Element) -> tuple[Floats, Array, Floats]:
    """Return s, points and headings along one <geometry>, both ends included."""
    length = number(geometry, "length")
    if length < 0:
        raise InputError(f"a <geometry> has the negative length {length}")
    shape = next((child for child in geometry if child.tag in _SHAPES), None)
    if shape is None:
        raise InputError(f"a <geometry> is none of {', '.join(_SHAPES)}")
    ds = np.linspace(0.0, max(length, 1e-9), int(length / _TABLE_STEP) + 2)
    points, headings = _SHAPES[shape.tag](shape, ds)
    origin = complex(number(geometry, "x"), number(geometry, "y"))
    heading = number(geometry, "hdg")
    return number(geometry, "s") + ds, origin + points * np.exp(1j * heading), heading + headings


def _line(_: Element, ds: Floats) -> _Curve:
    return ds.astype(complex), np.zeros_like(ds)


def _arc(shape: Element, ds: Floats) -> _Curve:
    return _integrate(number(shape, "curvature") * ds, ds)


def _spiral(shape: Element, ds: Floats) -> _Curve:
    start, end = number(shape, "curvStart"), number(shape, "curvEnd")
    return _integrate(ds * (start + (end - start) * ds / (2 * ds[-1])), ds)


def _integrate(headings: Floats, ds: Floats) -> _Curve:
    """Join short arcs. Unlike Fresnel integrals, this stays exact as curvature becomes even."""
    turns = np.diff(headings)
    chords = np.diff(ds) * np.sinc(turns / (2 * np.pi)) * np.exp(1j * (headings[:-1] + turns / 2))
    return np.concatenate([[0.0], np.cumsum(chords)]), headings


def _poly3(shape: Element, ds: Floats) -> _Curve:
    coefficients = 1j * np.array([number(shape, name) for name in "abcd"])
    coefficients[1] += 1.0  # u is the parameter itself, and never runs ahead of s
    return _cubic(coefficients, np.interp(ds, _arc_lengths(coefficients, ds), ds))


def _param_poly3(shape: Element, ds: Floats) -> _Curve:
    coefficients = np.array(
        [complex(number(shape, f"{name}U"), number(shape, f"{name}V")) for name in "abcd"]
    )
    share = ds / ds[-1]
    p = ds if shape.get("pRange") == "arcLength" else share
    lengths = _arc_lengths(coefficients, p)
    return _cubic(coefficients, np.interp(share * lengths[-1], lengths, p))


def _arc_lengths(coefficients: Array, p: Floats) -> Floats:
    steps = np.abs(np.diff(polynomial.polyval(p, coefficients)))
    return np.concatenate([[0.0], np.cumsum(steps)])


def _cubic(coefficients: Array, p: Floats) -> _Curve:
    velocities = polynomial.polyval(p, polynomial.polyder(coefficients))
    return np.asarray(polynomial.polyval(p, coefficients)), np.angle(velocities)


_SHAPES: dict[str, Callable[[Element, Floats], _Curve]] = {
    "line": _line,
    "arc": _arc,
    "spiral": _spiral,
    "poly3": _poly3,
    "paramPoly3": _param_poly3,
}
