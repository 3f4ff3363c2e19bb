"""What a plain planner is given, and what it returns.

All of it is in metres, seconds and radians, in the map file's own frame.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.maps.scene import Scene
from hairpin.sim.world_view import Goal

SignalState = Literal["unknown", "green", "yellow", "red", "stop_sign"]


@dataclass(frozen=True)
class Trajectory:
    """A trajectory says where the car's centre is to be. The car follows it as far as it can."""

    positions: ArrayLike
    """These are [n, 2] positions on the map. The first is `interval` from now."""
    interval: float = 0.1
    """So many seconds lie between one position and the next."""


@dataclass(frozen=True, kw_only=True)
class Controls:
    """Controls are those of a kinematic bicycle. Hairpin makes up for drag and understeer."""

    acceleration: float
    """It is in m/s². Braking stops the car, and never reverses it."""
    steering_angle: float
    """It is positive to the left, and asks for a curvature of `tan(steering_angle) / wheelbase`."""


@dataclass(frozen=True, eq=False)
class Ego:
    """This is the car that the planner drives."""

    position: Floats
    """Its centre is at [2] x and y."""
    heading: float
    """It is counter-clockwise from +x."""
    kind: str
    """It is `vehicle`, unless the setup also has the policy drive pedestrians and cyclists."""
    elevation: float
    speed: float
    acceleration: float
    steering_angle: float
    length: float
    width: float
    wheelbase: float

    def to_local(self, points: ArrayLike) -> Floats:
        """Convert positions [..., 2] on the map to metres ahead of the centre and to its left."""
        return np.asarray((np.asarray(points) - self.position) @ self._axes().T)

    def to_map(self, points: ArrayLike) -> Floats:
        """Convert metres ahead and to the left [..., 2] to positions on the map."""
        return np.asarray(self.position + np.asarray(points) @ self._axes())

    def _axes(self) -> Floats:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return np.array([(cos, sin), (-sin, cos)])


@dataclass(frozen=True)
class Limits:
    """The car can do no more than this, whatever it is asked."""

    acceleration: float
    """The engine gives this many m/s² at low speed."""
    grip: float
    """The tyres give this many m/s² in any direction."""
    braking: float
    steering_angle: float
    top_speed: float


@dataclass(frozen=True, eq=False)
class Others:
    """These are the n other road users that are there now, the nearest first."""

    ids: Ints
    """Each keeps its id throughout the episode."""
    kinds: Array
    """Each is `vehicle`, `pedestrian` or `cyclist`."""
    positions: Floats
    """Their centres are at [n, 2]."""
    sizes: Floats
    """These are [n, 2] lengths and widths."""
    elevations: Floats
    """Road users that are over 3 m apart in height cannot touch."""
    headings: Floats
    speeds: Floats
    past_times: Floats
    """These [steps] times are those of the last 2 seconds: negative, and the oldest first."""
    past_positions: Floats
    """They were at [n, steps, 2] at those times."""
    past_valid: Bools
    """It is false [n, steps] before the episode began, or the road user came into it."""
    past_headings: Floats
    past_speeds: Floats

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False)
class Signals:
    """These are the n stop lines of all the map's traffic lights and stop signs."""

    ends: Floats
    """Each line has [n, 2, 2] a left end and a right one."""
    states: Array
    """Each now shows `green`, `yellow`, `red`, `unknown` or `stop_sign`."""


class SignalAhead(NamedTuple):
    id: int  # its index in `Signals`
    distance: float
    state: SignalState


@dataclass(frozen=True, eq=False)
class RouteAhead:
    """The route begins abreast of the car's centre, and runs straight on beyond its end.

    It has 201 points, a metre apart, or closer in proportion for a model car. In a race it is the
    centre line. An agent that has only a goal gets the way there along the lanes, which owes
    nothing to the path that a logged human took.
    """

    points: Floats
    """These [201, 2] positions are in the middle of the lane."""
    distances: Floats
    """Each point is so far along the route."""
    curvatures: Floats
    """They are in 1/m, and positive to the left."""
    speed_limits: Floats
    """They are infinite where there is none."""
    signals: tuple[SignalAhead, ...]
    """Each stop line on it has a `distance`, a `state`, and an `id` that indexes `view.signals`."""
    headings: Floats
    half_widths: Floats

    def at(self, distances: ArrayLike) -> Floats:
        """Return the positions [..., 2] at some distances along the route."""
        wanted = np.asarray(distances, float)
        return np.stack([np.interp(wanted, self.distances, x) for x in self.points.T], axis=-1)

    def project(self, points: ArrayLike) -> tuple[Floats, Floats]:
        """Return how far along the route positions [..., 2] are, and how far to its left."""
        places, line = np.asarray(points, float) @ (1, 1j), self.points @ (1, 1j)
        gaps = places[..., None] - line
        nearest = (gaps.real**2 + gaps.imag**2).argmin(axis=-1)
        offsets = (places - line[nearest]) * np.exp(-1j * self.headings[nearest])
        return self.distances[nearest] + offsets.real, offsets.imag


@dataclass(frozen=True, eq=False)
class PlannerView:
    """A view is all that a planner knows at one step, in metres, seconds and radians.

    It is a copy, which may be kept. It holds nothing of the simulator, nor of a log's future.
    """

    time: float
    """So many seconds of the episode have passed."""
    seconds_left: float
    """The episode ends after this many more, at the latest."""
    step_seconds: float
    """The planner is asked again after this many."""
    goal: Goal | None
    """It has a `position`, a `radius` and a `distance` along the route. A race has none."""
    scene: Scene
    """The map has `lanes`, `edges`, `markings`, `crosswalks` and `cones`, and no log."""
    ego: Ego
    limits: Limits
    others: Others
    route: RouteAhead
    signals: Signals


class Planner(Protocol):
    def plan(self, view: PlannerView) -> Trajectory | Controls: ...
