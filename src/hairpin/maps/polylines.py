"""Operations on many polylines at once, whose points are laid end to end in one array.

A real scene has hundreds of short lines, and NumPy would spend its time on being called. `counts`
gives the number of points in each line, and `owners` the line that each point belongs to.
"""

from collections.abc import Sequence

import numpy as np

from hairpin.arrays import Bools, Floats, Ints


def owners_of(counts: Ints) -> Ints:
    return np.repeat(np.arange(len(counts)), counts)


def count_within(counts: Ints) -> Ints:
    """Count from 0 in each line, so that [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts))


def measure_stations(points: Floats, counts: Ints) -> Floats:
    """Return the distances along its own line to each of `points` [n, 2]."""
    along = np.zeros(len(points))
    along[1:] = np.sqrt(np.diff(points[:, 0]) ** 2 + np.diff(points[:, 1]) ** 2)
    ends = counts.cumsum()
    along[ends - counts] = 0
    for first, end in zip((ends - counts).tolist(), ends.tolist(), strict=True):
        np.add.accumulate(along[first:end], out=along[first:end])
    return along


def interpolate_lines(
    at: Floats, lines: Ints, along: Floats, counts: Ints, values: Floats
) -> Floats:
    """Do as `np.interp` does with `values` [n, k], for each distance `at` on its own line."""
    lasts = counts.cumsum()[lines] - 1
    at = at.clip(along[lasts - counts[lines] + 1], along[lasts])
    # Complex numbers sort by their real part first.
    before = np.searchsorted(owners_of(counts) + 1j * along, lines + 1j * at, "right") - 1
    after = np.minimum(before + 1, lasts)
    gaps = np.where(after > before, along[after] - along[before], 1)
    slopes = (values[after] - values[before]) / gaps[:, None]
    return np.asarray(slopes * (at - along[before])[:, None] + values[before])


def find_corners(points: Floats, counts: Ints, tolerance: float) -> Bools:
    """Mark the points to keep so that no other is over `tolerance` from the result.

    This is Douglas-Peucker, which here splits all stretches of one depth at once. Points may have
    any dimension.
    """
    columns, keep = np.ascontiguousarray(points.T), np.zeros(len(points), bool)
    firsts, lasts = counts.cumsum() - counts, counts.cumsum() - 1
    keep[firsts] = keep[lasts] = True
    while (is_long := lasts - firsts > 1).any():
        firsts, lasts = firsts[is_long], lasts[is_long]
        sizes = lasts - firsts - 1
        inner = (firsts + 1).repeat(sizes) + count_within(sizes)
        start = columns.take(firsts, axis=1)
        chord = columns.take(lasts, axis=1) - start
        squared = np.maximum((chord * chord).sum(axis=0), 1e-12).repeat(sizes)
        offset = columns.take(inner, axis=1) - start.repeat(sizes, axis=1)
        chord = chord.repeat(sizes, axis=1)
        offset -= ((offset * chord).sum(axis=0) / squared).clip(0, 1) * chord
        error = np.sqrt((offset * offset).sum(axis=0))
        worst = np.maximum.reduceat(error, sizes.cumsum() - sizes)
        split = inner[(error == worst.repeat(sizes)) & (error > tolerance)]
        keep[split] = True
        firsts = np.sort(np.concatenate([firsts[worst > tolerance], split]))
        lasts = np.sort(np.concatenate([lasts[worst > tolerance], split]))
    return keep


def simplify_lines(lines: Sequence[Floats], tolerance: float) -> list[Ints]:
    """Return the indices of each line's corners."""
    if not lines:
        return []
    counts = np.array([len(line) for line in lines])
    keep = find_corners(np.concatenate(lines), counts, tolerance)
    return [part.nonzero()[0] for part in np.split(keep, counts.cumsum()[:-1])]
