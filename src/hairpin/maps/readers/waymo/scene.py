"""Building a scene from Waymo's object tracks, map features and traffic lights.

Each format's reader only decodes, so that all formats have the same meaning.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.geometry import cross, project_on_line
from hairpin.maps.polylines import owners_of
from hairpin.maps.readers.validation import Limit, check_joints, check_magnitude, validate_scene
from hairpin.maps.scene import (
    AgentKind,
    Crosswalk,
    Edge,
    Lane,
    LaneKind,
    Light,
    Log,
    Marking,
    MarkingKind,
    Scene,
    Signal,
    StopSign,
)

# Waymo gives no lane widths. These are usual ones on the roads that it drives, in metres.
_LANE_WIDTHS = {LaneKind.DRIVING: 3.7, LaneKind.BIKE: 1.5}
_FREEWAY, _BIKE_LANE = 1, 3
_SAME_POINT, _SAME_END = 1e-3, 0.1  # metres
_SINGLE, _DOUBLE = 0.15, 0.4  # metres across the paint
_PAINTS = {
    1: (MarkingKind.BROKEN_WHITE, _SINGLE),
    2: (MarkingKind.SOLID_WHITE, _SINGLE),
    3: (MarkingKind.SOLID_WHITE, _DOUBLE),
    4: (MarkingKind.BROKEN_YELLOW, _SINGLE),
    5: (MarkingKind.BROKEN_YELLOW, _DOUBLE),
    6: (MarkingKind.SOLID_YELLOW, _SINGLE),
    7: (MarkingKind.SOLID_YELLOW, _DOUBLE),
    8: (MarkingKind.SOLID_YELLOW, _DOUBLE),  # one side may pass; the file does not say which
}

# Waymo's names, and its numbers, which PufferDrive keeps.
AGENT_KINDS = {key: kind for kind in AgentKind for key in (kind.name.lower(), kind + 1)}
_UNSPECIFIED_TYPES = ("unset", 0, "other", 4)
_TYPICAL_SIZES = {
    AgentKind.VEHICLE: (4.6, 2.0, 1.7),
    AgentKind.PEDESTRIAN: (0.9, 0.8, 1.7),
    AgentKind.CYCLIST: (1.8, 0.8, 1.8),
}

_ON_LANE = 1.0  # metres from a light's stop point to the lane that it can belong to
_SIGN_REACH = 8.0  # metres from a stop sign to the start of the nearest lane that it governs
_LINE_DEPTH, _LINE_WIDTH = 3.0, 12.0  # metres within which lanes start at the same stop line
_PARALLEL = np.cos(np.radians(30))

_SPACING = 2.0  # m between the places on a line that are compared
_MOST_PLACES = 100_000
_REACH = 8.0  # m from a lane to an edge that bounds it
_MOST_STRAY = 0.15  # the share of lanes beyond an edge; in Waymo's scenes it reaches 0.04


class FeatureKind(Enum):
    LANE = auto()
    ROAD_LINE = auto()
    ROAD_EDGE = auto()
    STOP_SIGN = auto()
    CROSSWALK = auto()


@dataclass(frozen=True, eq=False)
class Feature:
    """A feature's ids refer to other features. Not every format has these links."""

    kind: FeatureKind | None  # None for one that the simulator has no use for
    points: Floats  # [n, 3]
    id: int | None = None
    subtype: int = 0  # Waymo's lane type or road line type; 0 is unknown
    speed_limit: float | None = None  # m/s
    exits: tuple[int, ...] | None = None  # None where the format has no links
    neighbours: tuple[int, ...] = ()
    controls: tuple[int, ...] | None = None  # the lanes that a stop sign applies to, likewise


class SignalState(IntEnum):
    """These are Waymo's numbers. The JSON formats have the names, in lower case."""

    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8


# Flashing lights never turn green. Yellow lets traffic go, and red means the same as a stop sign.
_LIGHTS = {
    Light.RED: (SignalState.STOP, SignalState.ARROW_STOP),
    Light.YELLOW: (SignalState.CAUTION, SignalState.ARROW_CAUTION),
    Light.GREEN: (SignalState.GO, SignalState.ARROW_GO, SignalState.FLASHING_CAUTION),
}


@dataclass(frozen=True, eq=False)
class LoggedLight:
    lane_id: int
    stop_points: Floats  # [steps, 2]; 0 where the light was not seen
    states: Ints  # [steps] of SignalState
    turn: tuple[int, int] | None = None  # its junction and phase, if it is timed and not logged

    @classmethod
    def unseen(cls, lane_id: int, steps: int) -> "LoggedLight":
        return cls(lane_id, np.zeros((steps, 2)), np.full(steps, SignalState.UNKNOWN))


@dataclass(frozen=True, eq=False)
class Track:
    """A track is one object as logged. Formats differ in what they hold where `valid` is false."""

    id: int
    type: int | str  # Waymo's number, or its name in lower case
    size: tuple[float, ...]  # length, width, height; 0 where unknown
    positions: Floats  # [steps, 3]
    headings: Floats  # [steps]
    velocities: Floats  # [steps, 2]
    valid: Bools  # [steps]
    expert: bool = False
    goal: tuple[float, float] | None = None  # by default, the last valid position


def build_scene(
    format: str,
    features: Sequence[Feature],
    log: Log | None,
    lights: Iterable[LoggedLight],
    notices: Sequence[str],
) -> Scene:
    def usable(kind: FeatureKind, fewest_points: int) -> list[Feature]:
        cleaned = _drop_repeats([feature for feature in features if feature.kind == kind])
        return [feature for feature in cleaned if len(feature.points) >= fewest_points]

    centres = usable(FeatureKind.LANE, 2)
    if not centres:
        raise InputError("the scene has no lanes")
    index = {feature.id: i for i, feature in enumerate(centres) if feature.id is not None}
    lanes = tuple(_build_lanes(centres, index))
    signals, flashing = _place_signals(lights, lanes, index)
    signs = {sign.lane: sign for sign in flashing}
    posts = usable(FeatureKind.STOP_SIGN, 1)
    Limit.STOP_SIGNS.check(len(posts))
    for feature in posts:
        signs |= {sign.lane: sign for sign in _place_stop_sign(feature, lanes, index)}
    scene = Scene(
        "",
        format,
        lanes,
        edges=tuple(Edge(*_plan_and_height(edge)) for edge in usable(FeatureKind.ROAD_EDGE, 2)),
        markings=tuple(map(_marking, usable(FeatureKind.ROAD_LINE, 2))),
        signals=signals,
        stop_signs=tuple(signs.values()),
        crosswalks=tuple(map(_crosswalk, usable(FeatureKind.CROSSWALK, 3))),
        log=log,
        notices=tuple(notices),
    )
    validate_scene(scene)
    # Waymo's own records stay as they are, so that realism is that of the challenge.
    return scene if format == "waymo-tfrecord" else _orient_edges(scene)


def _drop_repeats(features: Sequence[Feature]) -> list[Feature]:
    points = np.concatenate([np.empty((0, 3)), *(feature.points for feature in features)])
    check_magnitude(points, "a road point")
    owners = owners_of(np.array([len(feature.points) for feature in features], int))
    moves = np.ones(len(points), dtype=bool)
    moves[1:] = np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1) > _SAME_POINT
    moves[1:] |= np.diff(owners) > 0
    cleaned = list(features)
    for index in np.unique(owners[~moves]):
        own = moves[slice(*np.searchsorted(owners, [index, index + 1]))]
        cleaned[index] = dataclasses.replace(features[index], points=features[index].points[own])
    return cleaned


def _build_lanes(centres: list[Feature], index: dict[int, int]) -> Iterator[Lane]:
    starts = KDTree([feature.points[0] for feature in centres])
    ends = [feature.points[-1] for feature in centres]
    check_joints(KDTree(ends), starts, _SAME_END)
    adjoining = starts.query_ball_point(ends, _SAME_END, return_sorted=True)
    for feature, touching in zip(centres, adjoining, strict=True):
        kind = LaneKind.BIKE if feature.subtype == _BIKE_LANE else LaneKind.DRIVING
        centre, elevation = _plan_and_height(feature)
        half = np.full(len(centre), _LANE_WIDTHS[kind] / 2)
        yield Lane(
            centre,
            half,
            half,
            elevation,
            kind=kind,
            speed_limit=feature.speed_limit,
            successors=tuple(touching) if feature.exits is None else _indices(feature.exits, index),
            neighbours=_indices(feature.neighbours, index),
            freeway=feature.subtype == _FREEWAY,
        )


def _indices(ids: tuple[int, ...], index: dict[int, int]) -> tuple[int, ...]:
    """A scene is cut out of a larger map, so some of the lanes that it refers to are missing."""
    return tuple(sorted({index[id] for id in ids if id in index}))


def _plan_and_height(feature: Feature) -> tuple[Floats, Floats]:
    return feature.points[:, :2], feature.points[:, 2]


def _marking(feature: Feature) -> Marking:
    kind, width = _PAINTS.get(feature.subtype, (MarkingKind.SOLID_WHITE, _SINGLE))
    return Marking(*_plan_and_height(feature), kind, width)


def _crosswalk(feature: Feature) -> Crosswalk:
    outline = feature.points[:, :2]
    repeats_first = len(outline) > 3 and np.array_equal(outline[0], outline[-1])
    return Crosswalk(outline[:-1] if repeats_first else outline)


def build_log(
    tracks: Sequence[Track], recorder: int | None, to_predict: Sequence[int], scenario_id: str
) -> tuple[Log | None, list[str]]:
    """Return the log and its notices. Every track keeps its index, even if it is never valid."""
    if not tracks:
        return None, []
    check_steps(tracks)
    valid = np.array([track.valid for track in tracks])
    kinds = [AGENT_KINDS.get(track.type, AgentKind.VEHICLE) for track in tracks]
    sizes = np.array([track.size for track in tracks], dtype=np.float64)
    positions = _mask_invalid([track.positions for track in tracks], valid, "position")
    headings = _mask_invalid([track.headings for track in tracks], valid, "heading")
    outside = abs(headings) > np.pi
    goals = np.array([_goal(track) for track in tracks], dtype=np.float64)
    check_magnitude(sizes, "an object's size")
    notices = []
    if (valid.any(axis=1) & (sizes[:, :2] <= 0).any(axis=1)).any():
        notices.append("Objects without a length or width were given a typical one.")
    if unknown := {track.type for track in tracks} - AGENT_KINDS.keys():
        names = ", ".join(sorted(map(repr, unknown.difference(_UNSPECIFIED_TYPES))))[:200]
        named = f" ({names})" if names else ""
        notices.append(f"Objects of unknown type{named} are vehicles that only follow their logs.")
    log = Log(
        ids=np.array([track.id for track in tracks], dtype=np.int64),
        kinds=np.array(kinds, dtype=np.int64),
        sizes=np.where(sizes > 0, sizes, [_TYPICAL_SIZES[kind] for kind in kinds]),
        positions=positions,
        headings=np.where(outside, (headings + np.pi) % (2 * np.pi) - np.pi, headings),
        velocities=_mask_invalid([track.velocities for track in tracks], valid, "velocity"),
        valid=valid,
        goals=goals,
        expert=np.array([track.expert or track.type in unknown for track in tracks]),
        # Converters that drop objects write -1, or leave an index that no longer exists.
        recorder=recorder if recorder in range(len(tracks)) else None,
        to_predict=tuple(index for index in to_predict if index in range(len(tracks))),
        unwrapped_headings=headings if outside.any() else None,
        scenario_id=scenario_id,
    )
    return log, notices


def check_light_count(count: int, steps: int) -> None:
    Limit.LIGHTS.check(count)
    Limit.VALUES.check(3 * count * steps)


def check_steps(tracks: Sequence[Track]) -> None:
    for number, track in enumerate(tracks):
        Limit.STEPS.check(steps := len(tracks[0].valid))
        if not steps:
            raise InputError("the objects have no time steps")
        shapes = [a.shape for a in (track.positions, track.headings, track.velocities, track.valid)]
        if shapes != [(steps, 3), (steps,), (steps, 2), (steps,)]:
            raise InputError(f"object {number} does not have {steps} steps of every value")


def _mask_invalid(rows: list[Floats], valid: Bools, what: str) -> Floats:
    values = np.array(rows, dtype=np.float64)
    values[~valid] = 0
    check_magnitude(values, f"an object's {what}")
    return values


def _goal(track: Track) -> tuple[float, float]:
    if not track.valid.any():
        return 0.0, 0.0
    x, y, _ = track.positions[track.valid][-1]
    return track.goal or (x, y)


def _place_signals(
    lights: Iterable[LoggedLight], lanes: Sequence[Lane], index: dict[int, int]
) -> tuple[tuple[Signal, ...], list[StopSign]]:
    """Return the signals, and a stop sign for each flashing red. `index` maps ids to lanes."""
    signals, signs = [], []
    for light in lights:
        check_magnitude(light.stop_points, "a signal's stop point")
        first_seen = light.stop_points[light.stop_points.any(axis=1).argmax()]
        lane = index.get(light.lane_id) if index else _lane_at(first_seen, lanes)
        if lane is None:
            continue
        station, _ = project_on_line(first_seen, lanes[lane].centre)
        if light.turn is not None:
            signals.append(Signal(lane, station, junction=light.turn[0], phase=light.turn[1]))
            continue
        shown = [np.isin(light.states, states) for states in _LIGHTS.values()]
        colours = np.select(shown, list(_LIGHTS), Light.UNKNOWN)
        signals.append(Signal(lane, station, colours, stop_points=light.stop_points))
        # A sign stands for the whole log, so a few steps of flashing make none of a working light.
        if (light.states == SignalState.FLASHING_STOP).sum() > np.count_nonzero(colours):
            signs.append(StopSign(lane, station))
    return tuple(signals), signs


def _place_stop_sign(sign: Feature, lanes: Sequence[Lane], index: dict[int, int]) -> list[StopSign]:
    """Put a stop line on each lane that the sign names, or else that it stands beside."""
    point = sign.points[0, :2]
    if sign.controls is None:
        return [StopSign(lane, 0.0) for lane in _lanes_beside(point, lanes)]
    return [
        StopSign(i, project_on_line(point, lanes[i].centre)[0])
        for i in _indices(sign.controls, index)
    ]


def _lanes_beside(sign: Floats, lanes: Sequence[Lane]) -> list[int]:
    """Waymo starts new lanes at a stop line, and the sign stands to their right."""
    starts = np.array([lane.centre[0] for lane in lanes])
    forward = np.array([lane.centre[1] for lane in lanes]) - starts
    forward /= np.linalg.norm(forward, axis=1, keepdims=True)
    offsets = sign - starts
    on_right = cross(forward, offsets) < 0
    distances = np.linalg.norm(offsets, axis=1)
    driving = np.array([lane.kind == LaneKind.DRIVING for lane in lanes])
    candidates = np.flatnonzero(driving & on_right & (distances < _SIGN_REACH))
    if not len(candidates):
        return []
    nearest = candidates[distances[candidates].argmin()]
    abreast = np.abs((starts - starts[nearest]) @ forward[nearest]) < _LINE_DEPTH
    parallel = forward @ forward[nearest] > _PARALLEL
    return np.flatnonzero(on_right & abreast & parallel & (distances < _LINE_WIDTH)).tolist()


def _lane_at(point: Floats, lanes: Sequence[Lane]) -> int | None:
    """Find the lane that starts at `point`, or else one that passes it, in a map without ids."""
    to_starts = np.linalg.norm([lane.centre[0] - point for lane in lanes], axis=1)
    if to_starts.min() < _ON_LANE:
        return int(to_starts.argmin())
    distances = np.array([project_on_line(point, lane.centre)[1] for lane in lanes])
    return int(distances.argmin()) if distances.min() < _ON_LANE else None


def _orient_edges(scene: Scene) -> Scene:
    """Reverse the edges that have the lanes on their right, unless nearly all edges are right.

    PufferDrive only asks whether a car crosses an edge, so those of its own maps run either way.
    """
    lanes = [(x.centre, x.elevation) for x in scene.lanes if x.kind == LaneKind.DRIVING]
    if not (lanes and scene.edges):
        return scene
    middles, steps, owners = _sample_lines([(x.points, x.elevation) for x in scene.edges])
    on_lanes = _sample_lines(lanes)[0]
    distances, nearest = KDTree(middles).query(on_lanes, distance_upper_bound=_REACH)
    on_lanes, nearest = on_lanes[distances < _REACH], nearest[distances < _REACH]
    on_right = cross(steps[nearest], on_lanes - middles[nearest]) < 0
    if on_right.sum() <= _MOST_STRAY * len(on_right):
        return scene
    votes = np.bincount(owners[nearest], on_right - 0.5, len(scene.edges))
    wrong = np.where(votes == 0, votes.sum(), votes) > 0  # one far from any lane follows the rest
    if not wrong.any():
        return scene
    edges = tuple(
        Edge(edge.points[::-1], edge.elevation[::-1], edge.kind) if turned else edge
        for edge, turned in zip(scene.edges, wrong, strict=True)
    )
    notice = f"Road edges reversed, as they had the road on their right: {wrong.sum()}."
    return scene.replace(edges=edges, notices=(*scene.notices, notice))


def _sample_lines(lines: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats, Ints]:
    """Return evenly spaced [n, 3] points on plans and heights, with their segments and lines."""
    points = np.column_stack([np.concatenate(each) for each in zip(*lines, strict=True)])
    owners = owners_of(np.array([len(plan) for plan, _ in lines]))
    firsts = np.flatnonzero(np.diff(owners) == 0)
    starts, steps, owners = points[firsts], points[firsts + 1] - points[firsts], owners[firsts]
    lengths = np.linalg.norm(steps, axis=1)
    ends = lengths.cumsum()
    count = int(min(ends[-1] / _SPACING, _MOST_PLACES)) + 1
    at = (np.arange(count) + 0.5) * ends[-1] / count
    segments = np.searchsorted(ends, at)
    shares = 1 - (ends[segments] - at) / lengths[segments]
    return starts[segments] + shares[:, None] * steps[segments], steps[segments], owners[segments]
