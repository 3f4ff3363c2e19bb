"""Operations on polylines, which are arrays of [n, 2] points."""

import numpy as np

from hairpin.arrays import Floats, Ints


def stations(points: Floats) -> Floats:
    """[n] distance along the line to each point."""
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def interpolate(at: Floats, along: Floats, values: Floats) -> Floats:
    """Rows of `values` [n, k], given at distances `along` [n], at the distances `at`."""
    return np.column_stack([np.interp(at, along, column) for column in values.T])


def tangents(points: Floats, closed: bool = False) -> Floats:
    """[n, 2] unit vectors along the line."""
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
    """[n] inverse radius of the circle through each point and its neighbours; left is positive."""
    before = points - np.roll(points, 1, axis=0)
    after = np.roll(points, -1, axis=0) - points
    cross = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    sides = np.prod(np.linalg.norm([before, after, before + after], axis=2), axis=0)
    curvature: Floats = 2 * cross / np.maximum(sides, 1e-12)
    if not closed:
        curvature[[0, -1]] = 0.0
    return curvature


def turns(points: Floats) -> Floats:
    """[n - 2] angle by which the line turns at each inner point, from 0 to pi."""
    steps = np.diff(points[:, 0] + 1j * points[:, 1])
    angles: Floats = np.abs(np.angle(steps[1:] * steps[:-1].conj()))
    return angles


def simplify(points: Floats, tolerance: float) -> Ints:
    """Indices of the points to keep so that no other lies over `tolerance` from the result.

    Douglas-Peucker, splitting all stretches of one depth at once. Points may have any dimension.
    """
    keep = np.zeros(len(points), dtype=bool)
    keep[[0, -1]] = True
    while True:
        kept = np.flatnonzero(keep)
        stretch = np.minimum(np.cumsum(keep) - 1, len(kept) - 2)
        start = points[kept[stretch]]
        chord, offset = points[kept[stretch + 1]] - start, points - start
        share = (offset * chord).sum(axis=1) / np.maximum((chord * chord).sum(axis=1), 1e-12)
        error = np.linalg.norm(offset - share.clip(0, 1)[:, None] * chord, axis=1)
        worst = np.maximum.reduceat(error, kept[:-1])[stretch]
        split = (error == worst) & (error > tolerance) & ~keep
        if not split.any():
            return kept
        keep |= split
