"""The immutable description of a place to drive: a circuit, a logged scene or a town.

Coordinates are float64 metres in the file's own right-handed frame. Angles are radians,
counter-clockwise from +x. Elevation only serves to tell a bridge from the road below it.
"""

import dataclasses
import hashlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.formats import map_fingerprint

if TYPE_CHECKING:
    from hairpin.config.scenario import Scenario


class LaneKind(IntEnum):
    DRIVING = 0
    BIKE = 1
    SIDEWALK = 2


class EdgeKind(IntEnum):
    BOUNDARY = 0
    BARRIER = 1


class MarkingKind(IntEnum):
    SOLID_WHITE = 0
    BROKEN_WHITE = 1
    SOLID_YELLOW = 2
    BROKEN_YELLOW = 3
    KERB = 4
    START_LINE = 5


class Light(IntEnum):
    UNKNOWN = 0
    GREEN = 1
    YELLOW = 2
    RED = 3


class AgentKind(IntEnum):
    VEHICLE = 0
    PEDESTRIAN = 1
    CYCLIST = 2


@dataclass(frozen=True, eq=False)
class _Part:
    """A part makes its arrays read-only, since worlds share them."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Lane(_Part):
    """A lane is a strip of road in its direction of travel. No two points in a row are equal."""

    centre: Floats  # [n, 2]
    left_width: Floats  # [n], from the centre to the left border
    right_width: Floats  # [n]
    elevation: Floats  # [n]
    closed: bool = False  # the last point joins the first
    kind: LaneKind = LaneKind.DRIVING
    speed_limit: float | None = None  # m/s
    successors: tuple[int, ...] = ()  # lanes that start where this one ends
    neighbours: tuple[int, ...] = ()  # lanes alongside, in the same direction
    junction: int | None = None  # shared by the lanes that cross one junction
    freeway: bool = False  # known only where the file tells freeways from streets

    @cached_property
    def length(self) -> float:
        points = np.vstack([self.centre, self.centre[:1]]) if self.closed else self.centre
        return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())

    def reversed(self) -> "Lane":
        """Return the same strip, driven the other way. Its links are the caller's to mend."""
        return dataclasses.replace(
            self,
            centre=self.centre[::-1],
            left_width=self.right_width[::-1],
            right_width=self.left_width[::-1],
            elevation=self.elevation[::-1],
        )


@dataclass(frozen=True, eq=False)
class Edge(_Part):
    """An edge ends the drivable area, which lies on its left. A barrier is a solid wall."""

    points: Floats  # [n, 2], n >= 2; a loop repeats its first point
    elevation: Floats  # [n]
    kind: EdgeKind = EdgeKind.BOUNDARY


@dataclass(frozen=True, eq=False)
class Marking(_Part):
    points: Floats  # [n, 2], n >= 2, along the middle of the paint
    elevation: Floats  # [n]
    kind: MarkingKind = MarkingKind.SOLID_WHITE
    width: float = 0.15


@dataclass(frozen=True, eq=False)
class Signal(_Part):
    """A signal is a traffic light, given as the stop line of one lane.

    A logged signal replays `states`. Otherwise the phases of its junction, numbered from 0,
    take turns at green.
    """

    lane: int
    station: float  # metres along the lane
    states: Ints | None = None  # [steps] of Light
    junction: int = 0
    phase: int = 0
    stop_points: Floats | None = None  # [steps, 2] as logged; 0 where the signal was not seen


@dataclass(frozen=True, eq=False)
class StopSign(_Part):
    lane: int
    station: float  # metres along the lane


@dataclass(frozen=True, eq=False)
class Crosswalk(_Part):
    outline: Floats  # [n, 2], n >= 3, without repeating the first point


@dataclass(frozen=True, eq=False)
class Cone(_Part):
    x: float
    y: float
    radius: float = 0.3


@dataclass(frozen=True, eq=False)
class Log(_Part):
    """A log holds recorded road users. Where `valid` is false, per-step values are 0."""

    ids: Ints  # [agents]
    kinds: Ints  # [agents] of AgentKind
    sizes: Floats  # [agents, 3]: length, width, height
    positions: Floats  # [agents, steps, 3]
    headings: Floats  # [agents, steps], within [-pi, pi]
    velocities: Floats  # [agents, steps, 2]
    valid: Bools  # [agents, steps]
    goals: Floats  # [agents, 2]
    expert: Bools  # [agents]: marked as one that should only follow its log
    recorder: int | None = None  # index of the recording car
    to_predict: tuple[int, ...] = ()  # indices of the agents that Waymo's challenges score
    interval: float = 0.1  # seconds between steps
    unwrapped_headings: Floats | None = None  # the file's own, if any lies outside [-pi, pi]
    scenario_id: str = ""  # Waymo's, where the file has it


@dataclass(frozen=True, eq=False)
class Route(_Part):
    """A route leads one car through a town. It runs on past its goal, to give a view ahead."""

    name: str
    length: float  # metres to the goal
    points: Floats  # [n, 2], none repeated
    elevation: Floats  # [n]
    half_widths: Floats  # [n]
    speed_limits: Floats  # [n] m/s, or 0 where unknown
    in_junction: Bools  # [n]

    def fingerprint_in(self, town: str) -> str:
        return f"{town}+{_digest([self.points])}"


@dataclass(frozen=True, eq=False)
class Scene:
    """A scene is a map: lanes, road edges, signals and any logged road users.

    Coordinates are metres in the file's own frame.
    """

    name: str
    format: str
    lanes: tuple[Lane, ...]
    edges: tuple[Edge, ...] = ()
    markings: tuple[Marking, ...] = ()
    signals: tuple[Signal, ...] = ()
    stop_signs: tuple[StopSign, ...] = ()
    crosswalks: tuple[Crosswalk, ...] = ()
    cones: tuple[Cone, ...] = ()
    log: Log | None = None
    is_track: bool = False  # one lane to race along
    notices: tuple[str, ...] = ()  # what the reader had to assume or change
    route: Route | None = None
    variant: str = ""  # tells it from a map given with it that differs only around its lanes
    scenario: "Scenario | None" = None  # who is on the road, and what they do

    @property
    def length(self) -> float:
        """Return the metres of driving lane, which for a circuit is one lap."""
        return sum(lane.length for lane in self.lanes if lane.kind == LaneKind.DRIVING)

    @cached_property
    def fingerprint(self) -> str:
        """Identify lanes, logged agents and route to the millimetre, whatever their names."""
        arrays = [lane.centre for lane in self.lanes]
        if self.log is not None:
            arrays.append(self.log.positions)
        own = self.scenario.fingerprint_on(_digest(arrays)) if self.scenario else _digest(arrays)
        own += f"~{self.variant}" if self.variant else ""
        return self.route.fingerprint_in(own) if self.route else own

    def replace(self, **changes: Any) -> "Scene":
        return dataclasses.replace(self, **changes)


def base_fingerprint(fingerprint: str) -> str:
    """Return the fingerprint of the lanes' centres and the log, which a map's variants share."""
    return map_fingerprint(fingerprint).partition("~")[0]


def _digest(arrays: list[Floats]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.round(array * 1000).astype("<i8").tobytes())
    return digest.hexdigest()[:16]
