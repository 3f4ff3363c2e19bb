"""How much a map may hold. The limits bound the time and memory that one file can cost."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.errors import InputError

LARGEST_NUMBER = 1e9  # beyond which no arithmetic on coordinates can be trusted

_Meaning = TypeVar("_Meaning")


class Limit(Enum):
    """The most that is allowed, and of what. docs/maps.md lists them all."""

    VALUES = 10_000_000, "values"
    XML_TAGS = 2_000_000, "XML tags"

    LINES = 200_000, "lines in a table"
    LINE_LENGTH = 10_000, "characters in a line"
    TITLE_LINES = 1_000, "lines of text above the first point"
    POINTS = 200_000, "points on a track"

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
    """Counted before they are listed: where lanes are piled up, every one meets every other."""
    Limit.JOINTS.check(ends.count_neighbors(starts, radius))
