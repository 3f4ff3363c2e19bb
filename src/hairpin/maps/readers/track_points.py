"""What all track formats share: checking the points, closing the lap and fitting it to the car."""

from dataclasses import dataclass, replace

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.geometry import curvatures, interpolate, stations
from hairpin.maps.readers import recorded_laps
from hairpin.maps.readers.limits import LARGEST_NUMBER, Limit
from hairpin.maps.readers.validation import validate_scene
from hairpin.maps.scene import Lane, Scene
from hairpin.maps.track import track_scene

MIN_POINTS = 4
Y_IS_HEIGHT = "y hardly varies, so it was read as height, and x and z as the ground."
_MIN_LENGTH, _MAX_LENGTH, _MAX_WIDTH = 1.0, 200_000.0, 200.0  # metres
_LENGTH_IN_WIDTHS = (3, 30_000)
_SAME_POINT = 1e-6  # as a share of the length

_WIDEST_MODEL = 3.0  # metres; a 1.9 m car cannot race on less
_WIDEST_MODEL_OF_CONES = 2.5  # metres; Formula Student's 3 m measure a little less
_LONGEST_MODEL, _SHORTEST_FULL_SIZE = 600.0, 100.0  # metres; F1TENTH laps reach 554 m
_MODEL_BEND_RADIUS = 10.0  # metres
_F1TENTH_WIDTH = 2.2  # metres
_SHORTEST_ENLARGED_LAP = 25  # road widths


@dataclass(frozen=True, eq=False)
class TrackPoints:
    """A track as its file gives it, in the file's own scale."""

    format: str
    centre: Floats  # [n, 2]
    widths: Floats | None = None  # [n, 2]: from the centre to the left and the right border
    elevation: Floats | None = None  # [n]
    is_race_line: bool = False
    notices: tuple[str, ...] = ()


def build_track_scene(name: str, track_points: TrackPoints, settings: ReaderSettings) -> Scene:
    _check_values(track_points)
    if track_points.format not in (
        "donkey",
        "cones",
    ):  # a simulator counts its nodes; cones are sorted
        track_points = _without_faults_of_recording(track_points)
    kept, closed = _lap(track_points.centre)
    notices = list(track_points.notices)
    scale = settings.scale or _scale_to_car(track_points, settings.width)
    if settings.scale is None and scale != 1:
        notices.append(
            f"Model-scale track, enlarged {scale:.3g} times to fit the car (maps.scale)."
        )
    if track_points.widths is None:
        widths = np.full((len(kept), 2), settings.width / 2)
        notices.append(
            f"No widths in the file: the road is {settings.width:g} m wide (maps.width)."
        )
    else:
        widths = track_points.widths[kept] * scale
    if not closed:
        notices.append("The ends do not meet, so this is an open road and not a lap.")
    elevation = (
        np.zeros(len(kept))
        if track_points.elevation is None
        else track_points.elevation[kept] * scale
    )
    lane = Lane(track_points.centre[kept] * scale, widths[:, 0], widths[:, 1], elevation, closed)
    _check_proportions(lane)
    scene = track_scene(
        name, track_points.format, lane, verge=settings.verge, notices=tuple(notices)
    )
    return validate_scene(scene)


def check_points(rows: Floats) -> None:
    """Refuse [points, values] that no arithmetic can be trusted with."""
    usable = (np.abs(rows) < LARGEST_NUMBER).all(axis=1)
    if not usable.all():
        raise InputError(f"point {usable.argmin() + 1} has a NaN, infinite or absurdly large value")


def border_widths(centre: Floats, one: Floats, other: Floats) -> Floats:
    """[n, 2] left and right widths, from [n, 2] points of two borders that are on either side."""
    widths: Floats = np.linalg.norm([one - centre, other - centre], axis=2).T
    ahead, aside = np.diff(centre, axis=0), (one - centre)[:-1]
    leftwards = ahead[:, 0] * aside[:, 1] - ahead[:, 1] * aside[:, 0]
    return widths if leftwards.sum() > 0 else widths[:, ::-1]


def _without_faults_of_recording(track_points: TrackPoints) -> TrackPoints:
    """Reduce a line that was driven to one lap without stops. A clean one is returned as it is."""
    parts = [
        part
        for part in (track_points.centre, track_points.widths, track_points.elevation)
        if part is not None
    ]
    given = np.column_stack(parts)[_distinct(track_points.centre)]
    _check_count(len(given))
    size, notices = recorded_laps.road_size(track_points.centre), []
    rows = recorded_laps.drop_reversals(given, size)
    if len(rows) < len(given):
        notices.append("Points at which the car stood still or backed up were left out.")
    kept, closed = _lap(rows[:, :2])
    is_closed = closed and recorded_laps.joins_smoothly(rows[kept, :2])
    if (lap := recorded_laps.single_lap(rows, size, is_closed=is_closed)) is not None:
        laps = stations(rows[:, :2])[-1] / stations(lap[:, :2])[-1]
        excess = f"covers {laps:.1f} laps" if laps > 1.1 else "runs on past its start"
        notices.append(f"The line {excess}, so one lap was cut from it.")
        rows = lap
    elif not closed and recorded_laps.stops_short(rows[:, :2], size):
        gap = np.linalg.norm(rows[-1, :2] - rows[0, :2])
        notices.append(f"The line ends {gap:.3g} m before its start, and was closed into a lap.")
        rows = np.vstack([rows, rows[:1]])
    if not notices:
        return track_points
    return replace(
        track_points,
        centre=rows[:, :2],
        widths=None if track_points.widths is None else rows[:, 2:4],
        elevation=None if track_points.elevation is None else rows[:, -1],
        notices=(*track_points.notices, *notices),
    )


def _check_values(track_points: TrackPoints) -> None:
    _check_count(len(track_points.centre))
    given = [
        part
        for part in (track_points.centre, track_points.widths, track_points.elevation)
        if part is not None
    ]
    check_points(np.column_stack(given))
    if track_points.widths is not None:
        wrong = (track_points.widths < 0).any(axis=1) | (track_points.widths.sum(axis=1) == 0)
        if wrong.any():
            raise InputError(f"point {wrong.argmax() + 1} has a negative or zero width")
    length = stations(track_points.centre)[-1]
    if length < _MIN_LENGTH:
        raise InputError(
            f"the track is only {length:.2g} m long; coordinates must be in metres, "
            "or in degrees under the header longitude,latitude"
        )


def _check_count(count: int) -> None:
    Limit.POINTS.check(count)
    if count < MIN_POINTS:
        raise InputError(f"a track needs at least {MIN_POINTS} distinct points, not {count}")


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


def _distinct(centre: Floats) -> Ints:
    """Indices of the points that do not repeat the one before."""
    along = stations(centre)
    return np.flatnonzero(np.append(True, np.diff(along) > _SAME_POINT * along[-1]))


def _lap(centre: Floats) -> tuple[Ints, bool]:
    """Indices of the points without repeats, and whether the last leads back to the first."""
    along = stations(centre)
    steps, length = np.diff(along), along[-1]
    kept = _distinct(centre)
    gap = np.linalg.norm(centre[-1] - centre[0])
    closed = bool(gap <= min(max(1.5 * steps.max(), length / 100), length / 2))
    # A file may repeat its first point, or run on for a few points past it.
    while closed and len(kept) >= MIN_POINTS and _reaches_start(centre, kept, length):
        kept = kept[:-1]
    _check_count(len(kept))
    return kept, closed


def _reaches_start(centre: Floats, kept: Ints, length: float) -> bool:
    first, second, last = centre[kept[[0, 1, -1]]]
    onward, beyond = second - first, last - first
    distance = np.linalg.norm(beyond)
    is_ahead = onward @ beyond > 0.95 * np.linalg.norm(onward) * distance
    return bool(distance <= _SAME_POINT * length or (is_ahead and distance < length / 50))


def _scale_to_car(track_points: TrackPoints, width: float) -> float:
    """The factor that gives a model-scale track a road `width` metres wide; 1 for other tracks."""
    if track_points.format == "donkey":  # it is for a Donkey car
        return 1.0
    if track_points.widths is not None:
        given = float(np.median(track_points.widths.sum(axis=1)))
        widest = _WIDEST_MODEL_OF_CONES if track_points.format == "cones" else _WIDEST_MODEL
        return width / given if given < widest else 1.0
    length = float(stations(track_points.centre)[-1])
    is_model = length < _SHORTEST_FULL_SIZE or (
        length < _LONGEST_MODEL
        and (track_points.is_race_line or _has_tiny_bends(track_points.centre))
    )
    # Assuming F1TENTH's width gives its race lines the same factor as its centre lines.
    return width * max(1 / _F1TENTH_WIDTH, _SHORTEST_ENLARGED_LAP / length) if is_model else 1.0


def _has_tiny_bends(centre: Floats) -> bool:
    """Whether a twentieth of the line is tighter than a full-size circuit's hairpins."""
    along = stations(centre)
    # Even spacing keeps jitter between dense points from counting as bends.
    even = interpolate(np.linspace(0, along[-1], min(len(centre), 200)), along, centre)
    return bool(np.quantile(np.abs(curvatures(even)), 0.95) > 1 / _MODEL_BEND_RADIUS)
