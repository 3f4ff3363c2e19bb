"""From Waymo's map features to the lanes, edges, paint and traffic controls of a scene."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.limits import Limit, check_joints, check_magnitude
from hairpin.maps.readers.validation import validate_scene
from hairpin.maps.readers.waymo.controls import LoggedLight, place_signals, place_stop_sign
from hairpin.maps.readers.waymo.edges import orient_edges
from hairpin.maps.scene import Crosswalk, Edge, Lane, LaneKind, Log, Marking, MarkingKind, Scene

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


class FeatureKind(Enum):
    LANE = auto()
    ROAD_LINE = auto()
    ROAD_EDGE = auto()
    STOP_SIGN = auto()
    CROSSWALK = auto()


@dataclass(frozen=True, eq=False)
class Feature:
    """One map feature. Ids refer to other features; not every format has the links."""

    kind: FeatureKind
    points: Floats  # [n, 3]
    id: int | None = None
    subtype: int = 0  # Waymo's lane type or road line type; 0 is unknown
    speed_limit: float | None = None  # m/s
    exits: tuple[int, ...] | None = None  # None where the format has no links
    neighbours: tuple[int, ...] = ()
    controls: tuple[int, ...] | None = None  # the lanes that a stop sign applies to, likewise


def waymo_scene(
    name: str,
    format: str,
    features: Sequence[Feature],
    log: Log | None,
    lights: Sequence[LoggedLight] = (),
    notices: Sequence[str] = (),
) -> Scene:
    def usable(kind: FeatureKind, fewest_points: int) -> list[Feature]:
        cleaned = (_without_repeats(feature) for feature in features if feature.kind == kind)
        return [feature for feature in cleaned if len(feature.points) >= fewest_points]

    centres = usable(FeatureKind.LANE, 2)
    if not centres:
        raise InputError("the scene has no lanes")
    index = {feature.id: i for i, feature in enumerate(centres) if feature.id is not None}
    lanes = tuple(_lanes(centres, index))
    signals, flashing = place_signals(lights, lanes, index)
    signs = {sign.lane: sign for sign in flashing}
    posts = usable(FeatureKind.STOP_SIGN, 1)
    Limit.STOP_SIGNS.check(len(posts))
    for feature in posts:
        named = None if feature.controls is None else _indices(feature.controls, index)
        signs |= {sign.lane: sign for sign in place_stop_sign(feature.points[0], named, lanes)}
    scene = Scene(
        name,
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
    # Waymo's own records stay as they are, so that realism is that of the challenge.
    return (
        validate_scene(scene) if format == "waymo-tfrecord" else orient_edges(validate_scene(scene))
    )


def _without_repeats(feature: Feature) -> Feature:
    points = feature.points
    check_magnitude(points, "a road point")
    moves = np.ones(len(points), dtype=bool)
    moves[1:] = np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1) > _SAME_POINT
    return feature if moves.all() else dataclasses.replace(feature, points=points[moves])


def _lanes(centres: list[Feature], index: dict[int, int]) -> Iterator[Lane]:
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
