"""What all track formats share: checking the points, cutting one lap and fitting it to the car.

A line may be given as it was driven, with stops, reversing, overrun and further laps. It is then
handled as rows of x, y and any further values. A line without these faults stays as it is.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.geometry import cross, curvatures, interpolate, stations, turns
from hairpin.maps.readers.validation import LARGEST_NUMBER, Limit, validate_scene
from hairpin.maps.scene import Lane, Scene
from hairpin.maps.track import build_track

_MIN_POINTS = 4
_MIN_LENGTH, _MAX_LENGTH, _MAX_WIDTH = 1.0, 200_000.0, 200.0  # metres
_LENGTH_IN_WIDTHS = (3, 30_000)
_SAME_POINT = 1e-6  # as a share of the length

_WIDEST_MODEL = 3.0  # metres; a 1.9 m car cannot race on less
# Formula Student's 3 m measure a little less, and small robots map whole corridors.
_WIDEST_MODEL_OF = {"cones": 2.5, "occupancy-grid": 5.0}
_LONGEST_MODEL, _SHORTEST_FULL_SIZE = 600.0, 100.0  # metres; F1TENTH laps reach 554 m
_MODEL_BEND_RADIUS = 10.0  # metres
_F1TENTH_WIDTH = 2.2  # metres
_SHORTEST_ENLARGED_LAP = 25  # road widths

_CUSP, _SPIKE = np.radians(100), np.radians(165)
_KINK = np.radians(45)
_LEAST_COVERED = 0.7  # the share of a recording that lies along its lap; the rest is the pits
_ANCHORS, _MOST_SAMPLES = 60, 20_000


@dataclass(frozen=True, eq=False)
class TrackPoints:
    """These are a track's points as its file gives them, in the file's own scale."""

    format: str
    centre: Floats  # [n, 2]
    widths: Floats | None = None  # [n, 2]: from the centre to the left and the right border
    elevation: Floats | None = None  # [n]
    is_race_line: bool = False
    notices: tuple[str, ...] = ()

    @property
    def rows(self) -> Floats:
        """Return [n, k] x and y, then any widths, then any elevation."""
        parts = self.centre, self.widths, self.elevation
        return np.column_stack([part for part in parts if part is not None])


def build_track_scene(name: str, track: TrackPoints, settings: ReaderSettings) -> Scene:
    _check_values(track)
    # A simulator counts its nodes, and a line between cones or walls is already clean.
    if track.format not in ("donkey", "cones", "occupancy-grid", "plan"):
        track = _clean_recording(track)
    kept, closed = _close_lap(track.centre)
    notices = list(track.notices)
    scale = settings.scale or _scale_to_car(track, settings.width)
    if settings.scale is None and scale != 1:
        notices.append(
            f"Model-scale track, enlarged {scale:.3g} times to fit the car (maps.scale)."
        )
    if track.widths is None:
        widths = np.full((len(kept), 2), settings.width / 2)
        notices.append(
            f"No widths in the file: the road is {settings.width:g} m wide (maps.width)."
        )
    else:
        widths = track.widths[kept] * scale
    if not closed:
        notices.append("The ends do not meet, so this is an open road and not a lap.")
    elevation = np.zeros(len(kept)) if track.elevation is None else track.elevation[kept] * scale
    lane = Lane(track.centre[kept] * scale, widths[:, 0], widths[:, 1], elevation, closed)
    _check_proportions(lane)
    scene = build_track(name, track.format, lane, verge=settings.verge)
    return validate_scene(scene.replace(notices=tuple(notices)))


def check_points(rows: Floats) -> None:
    """Refuse [points, values] that no arithmetic can be trusted with."""
    usable = (np.abs(rows) < LARGEST_NUMBER).all(axis=1)
    if not usable.all():
        raise InputError(f"point {usable.argmin() + 1} has a NaN, infinite or absurdly large value")


def border_widths(centre: Floats, one: Floats, other: Floats) -> Floats:
    """Return [n, 2] left and right widths, from [n, 2] points of the borders in either order."""
    widths: Floats = np.linalg.norm([one - centre, other - centre], axis=2).T
    leftwards = cross(np.diff(centre, axis=0), (one - centre)[:-1])
    return widths if leftwards.sum() > 0 else widths[:, ::-1]


def _clean_recording(track: TrackPoints) -> TrackPoints:
    """Reduce a line that was driven to one lap without stops. A clean one is returned as it is."""
    given = track.rows[_distinct_indices(track.centre)]
    _check_count(len(given))
    size, notices = _guess_road_size(track.centre), []
    rows = _drop_reversals(given, size)
    if len(rows) < len(given):
        notices.append("Points at which the car stood still or backed up were left out.")
    kept, closed = _close_lap(rows[:, :2])
    is_closed = closed and _joins_smoothly(rows[kept, :2])
    if (lap := _find_single_lap(rows, size, is_closed=is_closed)) is not None:
        laps = stations(rows[:, :2])[-1] / stations(lap[:, :2])[-1]
        excess = f"covers {laps:.1f} laps" if laps > 1.1 else "runs on past its start"
        notices.append(f"The line {excess}, so one lap was cut from it.")
        rows = lap
    elif not closed and _stops_short(rows[:, :2], size):
        gap = np.linalg.norm(rows[-1, :2] - rows[0, :2])
        notices.append(f"The line ends {gap:.3g} m before its start, and was closed into a lap.")
        rows = np.vstack([rows, rows[:1]])
    if not notices:
        return track
    return replace(
        track,
        centre=rows[:, :2],
        widths=None if track.widths is None else rows[:, 2:4],
        elevation=None if track.elevation is None else rows[:, -1],
        notices=(*track.notices, *notices),
    )


def _check_values(track: TrackPoints) -> None:
    _check_count(len(track.centre))
    check_points(track.rows)
    if track.widths is not None:
        wrong = (track.widths < 0).any(axis=1) | (track.widths.sum(axis=1) == 0)
        if wrong.any():
            raise InputError(f"point {wrong.argmax() + 1} has a negative or zero width")
    length = stations(track.centre)[-1]
    if length < _MIN_LENGTH:
        raise InputError(
            f"the track is only {length:.2g} m long; coordinates must be in metres, "
            "or in degrees under the header longitude,latitude"
        )


def _check_count(count: int) -> None:
    Limit.POINTS.check(count)
    if count < _MIN_POINTS:
        raise InputError(f"a track needs at least {_MIN_POINTS} distinct points, not {count}")


def _check_proportions(lane: Lane) -> None:
    widths = lane.left_width + lane.right_width
    fits = _MIN_LENGTH <= lane.length <= _MAX_LENGTH and widths.max() <= _MAX_WIDTH
    fewest, most = _LENGTH_IN_WIDTHS
    in_proportion = fewest <= lane.length / np.median(widths) <= most
    if not (in_proportion and fits):
        raise InputError(
            f"a track {lane.length:,.0f} m long and up to {widths.max():.3g} m wide is not "
            "plausible; check its values and their unit, maps.scale and maps.width"
        )


def _distinct_indices(centre: Floats) -> Ints:
    """Return the indices of the points that do not repeat the one before."""
    along = stations(centre)
    return np.flatnonzero(np.append(True, np.diff(along) > _SAME_POINT * along[-1]))


def _close_lap(centre: Floats) -> tuple[Ints, bool]:
    """Return the indices of the points without repeats, and whether they make a lap."""
    along = stations(centre)
    steps, length = np.diff(along), along[-1]
    kept = _distinct_indices(centre)
    gap = np.linalg.norm(centre[-1] - centre[0])
    closed = bool(gap <= min(max(1.5 * steps.max(), length / 100), length / 2))
    # A file may repeat its first point, or run on for a few points past it.
    while closed and len(kept) >= _MIN_POINTS and _reaches_start(centre, kept, length):
        kept = kept[:-1]
    _check_count(len(kept))
    return kept, closed


def _reaches_start(centre: Floats, kept: Ints, length: float) -> bool:
    first, second, last = centre[kept[[0, 1, -1]]]
    onward, beyond = second - first, last - first
    distance = np.linalg.norm(beyond)
    is_ahead = onward @ beyond > 0.95 * np.linalg.norm(onward) * distance
    return bool(distance <= _SAME_POINT * length or (is_ahead and distance < length / 50))


def _scale_to_car(track: TrackPoints, width: float) -> float:
    """Return the factor that makes a model track's road `width` metres wide, or 1 for others."""
    if track.format == "donkey":  # it is for a Donkey car
        return 1.0
    if track.widths is not None:
        given = float(np.median(track.widths.sum(axis=1)))
        widest = _WIDEST_MODEL_OF.get(track.format, _WIDEST_MODEL)
        return width / given if given < widest else 1.0
    length = float(stations(track.centre)[-1])
    is_model = length < _SHORTEST_FULL_SIZE or (
        length < _LONGEST_MODEL and (track.is_race_line or _has_tiny_bends(track.centre))
    )
    # Assuming F1TENTH's width gives its race lines the same factor as its centre lines.
    return width * max(1 / _F1TENTH_WIDTH, _SHORTEST_ENLARGED_LAP / length) if is_model else 1.0


def _has_tiny_bends(centre: Floats) -> bool:
    """Tell whether a twentieth of the line is tighter than a full-size circuit's hairpins."""
    along = stations(centre)
    # Even spacing keeps jitter between dense points from counting as bends.
    even = interpolate(np.linspace(0, along[-1], min(len(centre), 200)), along, centre)
    return bool(np.quantile(np.abs(curvatures(even)), 0.95) > 1 / _MODEL_BEND_RADIUS)


class _Lap(NamedTuple):
    first: int  # the row at which it begins
    end: float  # the distance along the line at which it passes that row again
    length: float
    gap: float  # by which it misses the row


def _guess_road_size(points: Floats) -> float:
    """Guess the road's width in the file's scale: 12 m for a circuit, 2.2 m for F1TENTH."""
    extent = float(np.hypot(*np.ptp(points, axis=0)))
    return min(extent / 20, max(2.2, extent / 50), 12.0)


def _drop_reversals(rows: Floats, size: float) -> Floats:
    """Leave out where the car stood still while its position wandered, and where it backed up."""
    points = rows[:, :2]
    marks = _spaced_indices(points, size / 2)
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
    if len(line) < 2 or _covered_share(points[marks], points[line], size) < _LEAST_COVERED:
        raise InputError(
            "the line runs back along itself, so it is neither a lap nor one road; "
            "keep the points of one direction, in driving order"
        )
    rest = points[line][_spaced_indices(points[line], 2 * size)]
    if size < 1 and np.count_nonzero(turns(rest) > _CUSP) >= 4:
        raise InputError("the points wander on the spot, as those of a receiver that stands still")
    return rows[line]


def _find_single_lap(rows: Floats, size: float, *, is_closed: bool) -> Floats | None:
    """Cut one lap, which ends on its first row, from a line that covers some of its way twice.

    `is_closed` says that the line's own ends join smoothly, so that only whole laps can be extra.
    """
    if (lap := _find_shortest_lap(rows, size, _LEAST_COVERED, is_closed)) is not None:
        return lap
    # Laps may lie farther apart than `size`, but so do two borders listed one after the other.
    lap = _find_shortest_lap(rows, 2.5 * size, 0.97, True)
    if lap is not None and stations(rows[:, :2])[-1] < 2.4 * stations(lap[:, :2])[-1]:
        raise InputError(
            "the line goes round twice, side by side; if these are borders or cones, add a column "
            "tag that says left or right, and otherwise keep one lap"
        )
    return lap


def _find_shortest_lap(
    rows: Floats, size: float, least_covered: float, is_closed: bool
) -> Floats | None:
    """The shortest loop that accounts for the recording is its lap; a longer one holds several."""
    points, along = rows[:, :2], stations(rows[:, :2])
    longest = along[-1] / 1.6 if is_closed else along[-1]
    laps = [lap for lap in _find_laps(points, along, size) if lap.length <= longest]
    samples = points[_spaced_indices(points, size / 2)] if laps else points
    covered = {
        lap: _covered_share(samples, _cut_lap(points, along, lap, size), size) for lap in laps
    }
    if not (laps := [lap for lap in laps if covered[lap] >= least_covered]):
        return None
    shortest = min(lap.length for lap in laps)
    laps = [lap for lap in laps if lap.length < 1.25 * shortest]
    # A lap through the pits covers less. Of the others, the first whose ends meet well is taken.
    most = max(covered[lap] for lap in laps)
    laps = [lap for lap in laps if covered[lap] > most - 0.01]
    return _cut_lap(rows, along, min(laps, key=lambda x: (round(20 * x.gap / size), x.first)), size)


def _joins_smoothly(points: Floats) -> bool:
    """Tell whether a lap bends no more sharply from its last point to its first than elsewhere."""
    seam = turns(points[[-2, -1, 0, 1]]).max()
    return bool(seam <= max(_KINK, min(turns(points).max(), _CUSP)) + 1e-6)


def _stops_short(points: Floats, size: float) -> bool:
    """Tell whether the line ends a few road widths before its start, and heads straight for it."""
    marks = points[_spaced_indices(points, size / 2)[:-1]]
    gap = np.linalg.norm(points[-1] - points[0])
    if len(marks) < 4 or gap > min(4 * size, stations(marks)[-1] / 10):
        return False
    return bool(turns(marks[[-2, -1, 0, 1]]).max() < _KINK)


def _spaced_indices(points: Floats, distance: float) -> list[int]:
    """Choose the first and last points, and each that is `distance` from the one chosen before."""
    places, chosen = points.tolist(), [0]
    for index, place in enumerate(places[1:-1], start=1):
        if math.dist(place, places[chosen[-1]]) >= distance:
            chosen.append(index)
    return [*chosen, len(places) - 1]


def _cusps(points: Floats, size: float) -> Bools:
    """Mark where the line turns back. Between long straights, a sharp corner is intended."""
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


def _find_laps(points: Floats, along: Floats, size: float) -> list[_Lap]:
    """Find the stretches between one passing of a place and the next, in the same direction."""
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


def _cut_lap(rows: Floats, along: Floats, lap: _Lap, size: float) -> Floats:
    """Return the lap's rows, with its last stretch eased sideways to meet the first row."""
    inside = slice(lap.first, np.searchsorted(along, lap.end - min(size / 100, lap.length / 1e4)))
    miss = rows[lap.first, :2] - interpolate(np.array([lap.end]), along, rows[:, :2])[0]
    share = (1 - (lap.end - along[inside]) / (8 * size)).clip(0, 1)
    eased = rows[inside].copy()
    eased[:, :2] += (share**2 * (3 - 2 * share))[:, None] * miss
    return np.vstack([eased, rows[lap.first]])


def _covered_share(samples: Floats, line: Floats, size: float) -> float:
    """Return the share of `samples` that lie on or beside the road along `line`."""
    along = stations(line)
    count = min(int(2 * along[-1] / size) + 2, _MOST_SAMPLES)
    tree = KDTree(interpolate(np.linspace(0, along[-1], count), along, line))
    some = samples[:: len(samples) // 2000 + 1]
    return float(np.isfinite(tree.query(some, distance_upper_bound=1.5 * size)[0]).mean())
