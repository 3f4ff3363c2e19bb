"""Operations on polylines, which are arrays of [n, 2] points."""

import numpy as np

from hairpin.arrays import Array, Floats, Ints
from hairpin.maps.polylines import find_corners


def stations(points: Floats) -> Floats:
    """Return the [n] distances along the line to each point."""
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def interpolate(at: Floats, along: Floats, values: Floats) -> Floats:
    """Interpolate `values` [n, k], given at the distances `along` [n], at the distances `at`."""
    return np.column_stack([np.interp(at, along, column) for column in values.T])


def cross(a: Array, b: Array) -> Floats:
    """Return the cross product of [..., 2] vectors, which is positive if `b` is left of `a`."""
    product: Floats = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    return product


def tangents(points: Floats, closed: bool = False) -> Floats:
    """Return [n, 2] unit vectors along the line."""
    if closed:
        steps = np.roll(points, -1, axis=0) - np.roll(points, 1, axis=0)
    else:
        steps = np.asarray(np.gradient(points, axis=0))
    lengths: Floats = np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-12)
    return steps / lengths


def left_normals(points: Floats, closed: bool = False) -> Floats:
    along = tangents(points, closed)
    return np.column_stack([-along[:, 1], along[:, 0]])


def curvatures(points: Floats, closed: bool = False) -> Floats:
    """Return [n] inverse radii of the circles through three points in a row. Left is positive."""
    before = points - np.roll(points, 1, axis=0)
    after = np.roll(points, -1, axis=0) - points
    sides = np.prod(np.linalg.norm([before, after, before + after], axis=2), axis=0)
    curvature: Floats = 2 * cross(before, after) / np.maximum(sides, 1e-12)
    if not closed:
        curvature[[0, -1]] = 0.0
    return curvature


def turns(points: Floats) -> Floats:
    """Return the [n - 2] angles, from 0 to pi, by which the line turns at its inner points."""
    steps = np.diff(points[:, 0] + 1j * points[:, 1])
    angles: Floats = np.abs(np.angle(steps[1:] * steps[:-1].conj()))
    return angles


def project_on_line(point: Floats, line: Floats) -> tuple[float, float]:
    """Return the station of the line's nearest point, and the distance to it."""
    chords, offsets = np.diff(line, axis=0), point - line[:-1]
    shares = ((offsets * chords).sum(axis=1) / (chords * chords).sum(axis=1)).clip(0, 1)
    distances = np.linalg.norm(offsets - shares[:, None] * chords, axis=1)
    nearest, along = distances.argmin(), stations(line)
    station = along[nearest] + shares[nearest] * (along[nearest + 1] - along[nearest])
    return float(station), float(distances[nearest])


def simplify(points: Floats, tolerance: float) -> Ints:
    """Return the indices of points to keep so that no other is over `tolerance` from the result."""
    return np.flatnonzero(find_corners(points, np.array([len(points)]), tolerance))
