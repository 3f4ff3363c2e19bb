"""What a map may hold, and what the simulator relies on, since its kernels check nothing.

The limits bound the time and memory that one file can cost.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, TypeVar

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.scene import Lane, Log, Scene, Signal, StopSign

LARGEST_NUMBER = 1e9  # beyond which no arithmetic on coordinates can be trusted

_Meaning = TypeVar("_Meaning")


class Limit(Enum):
    """Each limit says the most that is allowed, and of what. docs/maps.md lists them all."""

    VALUES = 10_000_000, "values"
    XML_TAGS = 2_000_000, "XML tags"

    LINES = 200_000, "lines in a table"
    LINE_LENGTH = 10_000, "characters in a line"
    TITLE_LINES = 1_000, "lines of text above the first point"
    POINTS = 200_000, "points on a track"
    CELLS = 40_000_000, "cells in an image"

    OBJECTS = 10_000, "logged objects"
    STEPS = 10_000, "time steps"
    FEATURES = 10_000, "map features"
    LIGHTS = 500, "logged traffic lights"
    STOP_SIGNS = 500, "stop signs"

    ROADS = 20_000, "<road> records"
    SECTIONS = 50_000, "<laneSection> records"
    LANES = 200_000, "<lane> records"
    GEOMETRIES = 200_000, "<geometry> records"
    SIGNALS = 20_000, "<signal> and <signalReference> records"
    LANE_KM = 2_000, "km of lanes"

    ROUTES = 10_000, "routes"
    WAYPOINTS = 2_000, "waypoints in a route"

    SCENARIO_MB = 16, "MB in an OpenSCENARIO file"
    SCENARIO_ELEMENTS = 200_000, "elements in a scenario, with its catalog entries"
    CATALOGS = 200, "files in a catalog folder"
    VARIATIONS = 1_000, "variations in a parameter distribution"
    ALTERNATIVES = 1_000, "alternatives in a condition group"

    JOINTS = 1_000_000, "pairs of lanes that meet"
    EXTENT_KM = 200, "km from one side to the other"
    LINE_KM = 4_000, "km of lanes, edges, paint or logged paths"
    OBJECT_SIZE = 200, "m for the size of an object"
    SPEED = 10_000, "m/s for a speed or speed limit"

    def check(self, amount: float) -> None:
        most, what = self.value
        if amount > most:
            raise InputError(f"it is over the limit of {most:,} {what}")


def check_magnitude(values: Floats, what: str) -> None:
    if not (np.abs(values) < LARGEST_NUMBER).all():
        raise InputError(f"{what} is NaN, infinite or absurdly large")


def look_up(meanings: Mapping[Any, _Meaning], written: object, what: str) -> _Meaning:
    """Return the meaning of a file's number, or of its word in any case, or else refuse it."""
    key = written if isinstance(written, int) else str(written).strip().lower()
    if key not in meanings:
        raise InputError(f"{what} {repr(written)[:40]} is none of {', '.join(map(str, meanings))}")
    return meanings[key]


def check_joints(ends: KDTree, starts: KDTree, radius: float) -> None:
    """Count joints before they are listed: where lanes are piled up, each meets every other."""
    Limit.JOINTS.check(ends.count_neighbors(starts, radius))


def validate_scene(scene: Scene) -> Scene:
    """Return `scene`, unless a line is empty, an index out of range, or a number implausible."""
    lines = {
        "a lane": [np.column_stack([lane.centre, lane.elevation]) for lane in scene.lanes],
        "an edge": [np.column_stack([x.points, x.elevation]) for x in scene.edges],
        "a painted line": [np.column_stack([x.points, x.elevation]) for x in scene.markings],
        "a crosswalk": [crosswalk.outline for crosswalk in scene.crosswalks],
    }
    places = [_check_lines(alike, what) for what, alike in lines.items() if alike]
    _check_lanes(scene.lanes)
    stops: list[Signal | StopSign] = [*scene.signals, *scene.stop_signs]
    if not all(0 <= stop.lane < len(scene.lanes) and np.isfinite(stop.station) for stop in stops):
        raise InputError("a stop line lies on no lane")
    if scene.log is not None:
        places += _check_log(scene.log)
    # Kernels work in float32, which at this distance from a scene's origin still tells 2 cm.
    for axes in (slice(0, 2), slice(2, 3)):
        values = np.vstack([points[:, axes] for points in places if points.shape[1] >= axes.stop])
        Limit.EXTENT_KM.check(np.ptp(values, axis=0).max() / 1000)
    return scene


def _check_lines(lines: Sequence[Floats], what: str) -> Floats:
    """Check lines that the simulator will cut into metre-long pieces, and return their points."""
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
        same = lane.centre[1:] == lane.centre[:-1]
        if np.count_nonzero(same[:, 0] & same[:, 1]):
            raise InputError(f"lane {index} repeats a point")
        if not all(0 <= other < len(lanes) for other in lane.successors + lane.neighbours):
            raise InputError(f"lane {index} is linked to a lane that does not exist")
        Limit.SPEED.check(lane.speed_limit or 0)
    widths = [side for lane in lanes for side in (lane.left_width, lane.right_width)]
    check_magnitude(np.concatenate(widths), "a lane's width")


def _check_log(log: Log) -> list[Floats]:
    """Check a log, and return the [n, 3] places that objects visit and their [n, 2] goals."""
    check_magnitude(log.goals, "an object's goal")
    Limit.OBJECT_SIZE.check(log.sizes.max())
    Limit.SPEED.check(np.abs(log.velocities).max())
    paths = [places[valid] for places, valid in zip(log.positions, log.valid, strict=True)]
    if moving := [path for path in paths if len(path) > 1]:
        _check_lines(moving, "a logged path")
    return [np.vstack(paths), log.goals[log.valid.any(axis=1)]]
