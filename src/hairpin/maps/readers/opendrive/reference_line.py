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
_WIDEST_GAP = 5.0  # m between the end of one geometry and the start of the next

_Curve: TypeAlias = tuple[Array, Floats]  # points and headings in the geometry's own frame


class ReferenceLine:
    def __init__(self, road: Element) -> None:
        geometries = sorted(road.iterfind("planView/geometry"), key=lambda g: number(g, "s"))
        if not geometries:
            raise InputError("it has no <geometry>")
        s, points, headings = map(np.concatenate, zip(*map(_tabulate, geometries), strict=True))
        check_magnitude(np.concatenate([s, points]), "a point of its <planView>")
        if np.abs(np.diff(points)).max() > _WIDEST_GAP:
            raise InputError("its geometries do not join up")
        self._s = np.maximum.accumulate(s)  # rounded lengths overlap the next geometry
        self._points = points
        self._headings = np.unwrap(headings)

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
