"""A road's reference line, from which lanes and objects are placed by (s, t).

s runs along the line and t to its left. Points are complex numbers here: x + iy.
"""

from collections.abc import Callable
from typing import TypeAlias
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import polynomial

from hairpin.arrays import Array, Floats
from hairpin.errors import InputError
from hairpin.maps.readers.elements import number
from hairpin.maps.readers.limits import check_magnitude

_STEP = 0.2  # m between tabulated points; a chord strays 1 mm from an arc of radius 5 m
_SLIGHT_GAP = 5.0  # m between the end of one geometry and the start of the next
_SLIGHTEST_CORNER, _SHARPEST_CORNER = 0.01, 2.0  # rad; a sharper one is rounded no wider
_LONGEST_ROUNDING = 50.0  # m on either side of a corner
_CHORD_ROUNDING = 5.0  # m on either side, up to which the chords of a bend merge into one curve

_Curve: TypeAlias = tuple[Array, Floats]  # points and headings in the geometry's own frame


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
        """[..., n, 2] points for `s` [n] and `t` [..., n]."""
        points = np.interp(s, self._s, self._points) + 1j * t * np.exp(1j * self.heading(s))
        return np.stack([points.real, points.imag], axis=-1)


def _tabulate(geometry: Element) -> tuple[Floats, Array, Floats]:
    """s, points and headings along one <geometry>, both ends included."""
    length = number(geometry, "length")
    if length < 0:
        raise InputError(f"a <geometry> has the negative length {length}")
    shape = next((child for child in geometry if child.tag in _SHAPES), None)
    if shape is None:
        raise InputError(f"a <geometry> is none of {', '.join(_SHAPES)}")
    ds = np.linspace(0.0, max(length, 1e-9), int(length / _STEP) + 2)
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
    """Joins short arcs. Unlike Fresnel integrals, this stays exact as curvature becomes even."""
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
