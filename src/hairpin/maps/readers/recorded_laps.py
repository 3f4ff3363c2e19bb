"""One clean lap from a line as it was driven: with stops, reversing, overrun and further laps.

Lines are rows of x, y and any further values. A line that has none of these faults stays as it is.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats
from hairpin.errors import InputError
from hairpin.maps.geometry import interpolate, stations, turns

_CUSP, _SPIKE = np.radians(100), np.radians(165)
_KINK = np.radians(45)
_LEAST_COVERED = 0.7  # the share of a recording that lies along its lap; the rest is the pits
_ANCHORS, _MOST_SAMPLES = 60, 20_000


class _Lap(NamedTuple):
    first: int  # the row at which it begins
    end: float  # the distance along the line at which it passes that row again
    length: float
    gap: float  # by which it misses the row


def road_size(points: Floats) -> float:
    """A guess at the road's width in the file's scale: 12 m for a circuit, 2.2 m for F1TENTH."""
    extent = float(np.hypot(*np.ptp(points, axis=0)))
    return min(extent / 20, max(2.2, extent / 50), 12.0)


def drop_reversals(rows: Floats, size: float) -> Floats:
    """Leave out where the car stood still while its position wandered, and where it backed up."""
    points = rows[:, :2]
    marks = _spaced(points, size / 2)
    _check_order(points[marks], size)
    along, cusps = stations(points), _cusps(points, size)
    chords = np.linalg.norm(np.diff(points[marks], axis=0), axis=1)
    tangled = np.diff(np.cumsum(cusps)[marks]) > 0
    detours = np.diff(along[marks]) - chords
    if not (
        cusps.any() and (_cusps(points[marks], size).any() or (detours[tangled] > size / 5).any())
    ):
        return rows
    kept = np.ones(len(rows), dtype=bool)
    for first, last in np.column_stack([marks[:-1], marks[1:]])[tangled]:
        kept[first + 1 : last] = False
    # A car that backs up takes the points that it passes off the end of the line again.
    line: list[int] = []
    places = (points @ (1, 1j)).tolist()
    for index in np.flatnonzero(kept).tolist():
        while len(line) > 1 and _turns_back(
            places[line[-2]], places[line[-1]], places[index], size
        ):
            line.pop()
        if not line or places[index] != places[line[-1]]:
            line.append(index)
    if len(line) < 2 or _covered(points[marks], points[line], size) < _LEAST_COVERED:
        raise InputError(
            "the line runs back along itself, so it is neither a lap nor one road; "
            "keep the points of one direction, in driving order"
        )
    rest = points[line][_spaced(points[line], 2 * size)]
    if size < 1 and np.count_nonzero(turns(rest) > _CUSP) >= 4:
        raise InputError("the points wander on the spot, as those of a receiver that stands still")
    return rows[line]


def single_lap(rows: Floats, size: float, *, is_closed: bool) -> Floats | None:
    """One lap, which ends on its first row, of a line that covers some of its way twice.

    `is_closed` says that the line's own ends join smoothly, so that only whole laps can be extra.
    """
    if (lap := _shortest_lap(rows, size, _LEAST_COVERED, is_closed)) is not None:
        return lap
    # Laps may lie farther apart than `size`, but so do two borders listed one after the other.
    lap = _shortest_lap(rows, 2.5 * size, 0.97, True)
    if lap is not None and stations(rows[:, :2])[-1] < 2.4 * stations(lap[:, :2])[-1]:
        raise InputError(
            "the line goes round twice, side by side; if these are borders or cones, add a column "
            "tag that says left or right, and otherwise keep one lap"
        )
    return lap


def _shortest_lap(
    rows: Floats, size: float, least_covered: float, is_closed: bool
) -> Floats | None:
    """The shortest loop that accounts for the recording is its lap; a longer one holds several."""
    points, along = rows[:, :2], stations(rows[:, :2])
    longest = along[-1] / 1.6 if is_closed else along[-1]
    laps = [lap for lap in _laps(points, along, size) if lap.length <= longest]
    samples = points[_spaced(points, size / 2)] if laps else points
    covered = {lap: _covered(samples, _cut(points, along, lap, size), size) for lap in laps}
    if not (laps := [lap for lap in laps if covered[lap] >= least_covered]):
        return None
    shortest = min(lap.length for lap in laps)
    laps = [lap for lap in laps if lap.length < 1.25 * shortest]
    # A lap through the pits covers less. Of the others, the first whose ends meet well is taken.
    most = max(covered[lap] for lap in laps)
    laps = [lap for lap in laps if covered[lap] > most - 0.01]
    return _cut(rows, along, min(laps, key=lambda x: (round(20 * x.gap / size), x.first)), size)


def joins_smoothly(points: Floats) -> bool:
    """Whether a lap bends no more sharply from its last point to its first than elsewhere."""
    seam = turns(points[[-2, -1, 0, 1]]).max()
    return bool(seam <= max(_KINK, min(turns(points).max(), _CUSP)) + 1e-6)


def stops_short(points: Floats, size: float) -> bool:
    """Whether the line ends a few road widths before its start, and heads straight for it."""
    marks = points[_spaced(points, size / 2)[:-1]]
    gap = np.linalg.norm(points[-1] - points[0])
    if len(marks) < 4 or gap > min(4 * size, stations(marks)[-1] / 10):
        return False
    return bool(turns(marks[[-2, -1, 0, 1]]).max() < _KINK)


def _spaced(points: Floats, distance: float) -> list[int]:
    """The first and last points, and each between that is `distance` from the one chosen before."""
    places, chosen = points.tolist(), [0]
    for index, place in enumerate(places[1:-1], start=1):
        if math.dist(place, places[chosen[-1]]) >= distance:
            chosen.append(index)
    return [*chosen, len(places) - 1]


def _cusps(points: Floats, size: float) -> Bools:
    """[n] where the line turns back. Between long straights, a sharp corner is drawn on purpose."""
    steps = np.diff(stations(points))
    is_short = np.minimum(steps[:-1], steps[1:]) < size
    return np.pad(turns(points) > np.where(is_short, _CUSP, _SPIKE), 1)


def _turns_back(before: complex, here: complex, after: complex, size: float) -> bool:
    step, onward = here - before, after - here
    turn = onward * step.conjugate()
    is_short = min(abs(step), abs(onward)) < size
    return bool(abs(math.atan2(turn.imag, turn.real)) > (_CUSP if is_short else _SPIKE))


def _check_order(points: Floats, size: float) -> None:
    """Refuse a line that zigzags nearly everywhere. By places, so that a stop counts once."""
    cells = np.floor(points[1:-1] / (2 * size))
    sharp = len(np.unique(cells[turns(points) > _CUSP], axis=0))
    if sharp >= 8 and sharp > len(np.unique(cells, axis=0)) / 2.5:
        raise InputError(
            "the points jump back and forth, so they are no line in driving order; sort them, or "
            "if they are cones, add a column tag that says blue or yellow"
        )


def _laps(points: Floats, along: Floats, size: float) -> list[_Lap]:
    """The stretches between one passing of a place and the next, in the same direction."""
    steps, lengths = np.diff(points, axis=0), np.diff(along)
    ahead, behind = (interpolate(along + x * size / 2, along, points) for x in (1, -1))
    headings = ahead - behind
    headings /= np.maximum(np.linalg.norm(headings, axis=1, keepdims=True), 1e-12)
    # An overrun may be short, so the beginning is searched closely.
    places = np.append(np.arange(20) * size / 4, np.linspace(0, along[-1], _ANCHORS))
    laps = []
    for first in np.unique(np.searchsorted(along, places).clip(max=len(steps))).tolist():
        later = slice(np.searchsorted(along, along[first] + 10 * size), len(steps))
        offsets = points[first] - points[later]
        shares = (offsets * steps[later]).sum(axis=1) / lengths[later] ** 2
        gaps = np.linalg.norm(offsets - shares.clip(0, 1)[:, None] * steps[later], axis=1)
        passes = np.flatnonzero((gaps < size) & (headings[later] @ headings[first] > 0.7))
        if len(passes):
            passes = passes[along[later][passes] < along[later][passes[0]] + 3 * size]
            best = passes[gaps[passes].argmin()]
            if shares[best] > 1 and later.start + best == len(steps) - 1:
                continue  # the line ends before it gets there
            end = along[later][best] + shares[best].clip(0, 1) * lengths[later][best]
            laps.append(_Lap(first, end, end - along[first], gaps[best]))
    return laps


def _cut(rows: Floats, along: Floats, lap: _Lap, size: float) -> Floats:
    """The lap's rows, with its last stretch eased sideways to meet the first row."""
    inside = slice(lap.first, np.searchsorted(along, lap.end - min(size / 100, lap.length / 1e4)))
    miss = rows[lap.first, :2] - interpolate(np.array([lap.end]), along, rows[:, :2])[0]
    share = (1 - (lap.end - along[inside]) / (8 * size)).clip(0, 1)
    eased = rows[inside].copy()
    eased[:, :2] += (share**2 * (3 - 2 * share))[:, None] * miss
    return np.vstack([eased, rows[lap.first]])


def _covered(samples: Floats, line: Floats, size: float) -> float:
    """The share of `samples` that lie on or beside the road along `line`."""
    along = stations(line)
    count = min(int(2 * along[-1] / size) + 2, _MOST_SAMPLES)
    tree = KDTree(interpolate(np.linspace(0, along[-1], count), along, line))
    some = samples[:: len(samples) // 2000 + 1]
    return float(np.isfinite(tree.query(some, distance_upper_bound=1.5 * size)[0]).mean())
