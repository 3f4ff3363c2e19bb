"""The last step of every reader: what the simulator relies on, since its kernels check nothing."""

from collections.abc import Iterable, Sequence

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.limits import Limit, check_magnitude
from hairpin.maps.scene import Edge, Lane, Log, Marking, Scene, Signal, StopSign


def validate_scene(scene: Scene) -> Scene:
    """`scene`, unless a line is empty, an index out of range, or a number beyond belief."""
    lines = {
        "a lane": [np.column_stack([lane.centre, lane.elevation]) for lane in scene.lanes],
        "an edge": _with_elevation(scene.edges),
        "a painted line": _with_elevation(scene.markings),
        "a crosswalk": [crosswalk.outline for crosswalk in scene.crosswalks],
    }
    places = [_checked_points(alike, what) for what, alike in lines.items() if alike]
    _check_lanes(scene.lanes)
    _check_stop_lines([*scene.signals, *scene.stop_signs], scene.lanes)
    if scene.log is not None:
        places += _checked_log(scene.log)
    # Kernels work in float32, which at this distance from a scene's origin still tells 2 cm.
    for axes in (slice(0, 2), slice(2, 3)):
        values = np.vstack([points[:, axes] for points in places if points.shape[1] >= axes.stop])
        Limit.EXTENT_KM.check(np.ptp(values, axis=0).max() / 1000)
    return scene


def _with_elevation(lines: Iterable[Edge | Marking]) -> list[Floats]:
    return [np.column_stack([line.points, line.elevation]) for line in lines]


def _checked_points(lines: Sequence[Floats], what: str) -> Floats:
    """The points of all `lines`, which the simulator will cut into pieces of about a metre."""
    counts = np.array([len(line) for line in lines])
    if counts.min() < 2:
        raise InputError(f"{what} has fewer than two points")
    points = np.vstack(lines)
    check_magnitude(points, f"a point of {what}")
    steps = np.delete(np.diff(points, axis=0), counts.cumsum()[:-1] - 1, axis=0)
    Limit.LINE_KM.check(np.linalg.norm(steps, axis=1).sum() / 1000)
    return points


def _check_lanes(lanes: Sequence[Lane]) -> None:
    for index, lane in enumerate(lanes):
        if not np.diff(lane.centre, axis=0).any(axis=1).all():
            raise InputError(f"lane {index} repeats a point")
        if not all(0 <= other < len(lanes) for other in lane.successors + lane.neighbours):
            raise InputError(f"lane {index} is linked to a lane that does not exist")
        Limit.SPEED.check(lane.speed_limit or 0)
    widths = [side for lane in lanes for side in (lane.left_width, lane.right_width)]
    check_magnitude(np.concatenate(widths), "a lane's width")


def _check_stop_lines(lines: Sequence[Signal | StopSign], lanes: Sequence[Lane]) -> None:
    if not all(0 <= line.lane < len(lanes) and np.isfinite(line.station) for line in lines):
        raise InputError("a stop line lies on no lane")


def _checked_log(log: Log) -> list[Floats]:
    """The places that objects visit [n, 3], and their goals [n, 2]."""
    check_magnitude(log.goals, "an object's goal")
    Limit.OBJECT_SIZE.check(log.sizes.max())
    Limit.SPEED.check(np.abs(log.velocities).max())
    paths = [places[valid] for places, valid in zip(log.positions, log.valid, strict=True)]
    if moving := [path for path in paths if len(path) > 1]:
        _checked_points(moving, "a logged path")
    return [np.vstack(paths), log.goals[log.valid.any(axis=1)]]
