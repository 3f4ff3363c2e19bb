"""The reward terms of racing and of traffic, as NumPy functions of the step's report.

A term is declared here and nowhere else: its setting, its entry in the logs and, in traffic, its
place in the observation all follow from its entry in RACE_TERMS or TERMS. The report's fields
are REPORT in sim/race/rules.py and in sim/traffic/state.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from hairpin.arrays import Array

Pin = float | Literal["low", "high", "middle"]
"""A pin is a value, or a place in whatever range the policy was trained on."""


@dataclass(frozen=True)
class Term:
    """Each step an agent earns its coefficient times `measure` of its row of the step's report."""

    name: str
    meaning: str
    low: float
    high: float
    """The upper end of the coefficient's default range, which starts at `low`. A term with an empty
    range is not observed."""
    measure: Callable[..., Array] | None
    """This maps the report [agents] to one number for each agent. If your own has a parameter
    `views`, it is also given a `WorldView` and the agent's index in it for each row. It is None for
    a built-in coefficient that acts on the simulation instead."""
    safe: Pin = "middle"
    bold: Pin = "middle"


class RaceTerm(NamedTuple):
    """Each step a racer earns a weight times `measure(report, rewards)` [agents].

    `rewards` is the section `sim.race.rewards`.
    """

    name: str
    meaning: str
    weight: float  # the default
    measure: Callable[[Array, Any], Array]


def _pace(step: Array, rewards: Any) -> Array:
    seconds = step["step_seconds"]
    share = step["step_reference_seconds"] / np.maximum(seconds * rewards.target_pace, 1e-9)
    return np.asarray(seconds * (1 - (1 - np.minimum(share, 1)) ** 2))


def _excess_pace(step: Array, rewards: Any) -> Array:
    excess = step["step_reference_seconds"] - step["step_seconds"] * rewards.target_pace
    return np.asarray(np.maximum(excess, 0))


def _dawdling(step: Array, _: Any) -> Array:
    # At a standstill all braking has the same effect, so nothing else shows the way out.
    slack = step["step_seconds"] - step["step_reference_seconds"] / 0.6
    return np.asarray(np.maximum(slack, 0) * (1 - step["throttle"]) / 2)


def _impact(event: str) -> Callable[[Array], Array]:
    return lambda step: step[event] * (1 + np.abs(step["speed"]) / 20)


def _running_red(step: Array) -> Array:
    # Without a margin, a waiting car learns to creep up to the line, and now and then over it.
    # Nor can it see how old a yellow is, so it must be told when it lets the chance to stop go.
    return np.asarray(step["red_light"] + step["step_creep"] / 10 + step["step_late_braking"] / 2)


def _misalignment(step: Array) -> Array:
    return np.asarray(step["step_seconds"] * (1 - step["lane_cos"]))


def _off_centre(step: Array) -> Array:
    # By the metre, so that standing still is no way to avoid it, nor is it punished.
    return np.asarray(np.abs(step["step_distance"]) * np.minimum(step["lane_error"] ** 2, 4))


def _excess_speed(step: Array) -> Array:
    return np.asarray(step["step_seconds"] * step["excess_speed"])


def _moving_along(step: Array) -> Array:
    return np.asarray(step["step_seconds"] * step["lane_cos"] * np.clip(step["speed"] / 5, 0, 1))


# fmt: off
RACE_TERMS = (
    RaceTerm("progress", "Per metre of track not covered before.", 0.0,
             lambda step, _: step["step_progress"]),
    RaceTerm("pace", "Per second at the target pace. Concave, so that the last of the speed is "
             "worth the least.", 2.0, _pace),
    RaceTerm("overspeed", "Per second, times the pace beyond the target. It tells of a missed "
             "braking point at once.", -4.0, _excess_pace),
    RaceTerm("dawdling", "Per second at a standstill, times the throttle not given. It fades out "
             "by a pace of 0.6.", -4.0, _dawdling),
    RaceTerm("failure", "Per step with a failure: off the road, contact, stalling or turning back.",
             -6.0, lambda step, _: step["terminated"] | step["offroad"] | step["collision"]),
    # It grows with the ground gained, so that stopping, which ends the episode, never pays.
    RaceTerm("off_centre", "Per second of pace, times the squared share of the way from the centre "
             "line to the edge.", -3.0,
             lambda step, _: step["step_reference_seconds"] * step["off_centre"] ** 2),
    RaceTerm("steering_change", "Times the squared change of the steering action.", 0.0,
             lambda step, _: step["steering_change"] ** 2),
    RaceTerm("effort", "Per second, times the squared throttle, which keeps that even.", 0.0,
             lambda step, _: step["step_seconds"] * step["throttle"] ** 2),
    RaceTerm("steering", "Per second, times the squared steering, which keeps that gentle.", 0.0,
             lambda step, _: step["step_seconds"] * step["steering"] ** 2),
)

TERMS = (
    Term("goal_radius", "Metres within which a goal is reached.", 2, 6, None, "low", "high"),
    Term("centre_bias", "Preferred metres left of the lane's centre.", -0.4, 0.4, None),
    Term("throttle_gain", "Multiplies the throttle action.", 0.8, 1.25, None, 1.0, 1.0),
    Term("steering_gain", "Multiplies the steering action.", 0.8, 1.25, None, 1.0, 1.0),
    Term("acceleration_gain", "Multiplies what the engine gives.", 0.7, 1.4, None, 1.0, "high"),
    Term("goal", "For each goal reached.", 0.5, 0.5, lambda step: step["goal"]),
    Term("progress", "Per metre gained on the goal.", 0.02, 0.02,
         lambda step: step["step_progress"], "low", "high"),
    Term("collision", "Per step in contact with a road user, doubled at 20 m/s.", -4, -0.2,
         _impact("touching"), "low", "high"),
    Term("offroad", "Per step on or beyond a road edge, doubled at 20 m/s.", -4, -0.5,
         _impact("off_road"), "low", "high"),
    Term("red_light", "For crossing a stop line on red; a tenth of it per metre just short, and "
         "half of it for not braking at a timed yellow that it could stop for.", -4, 0,
         _running_red, "low", "high"),
    Term("stop_sign", "For crossing a stop sign's line without having stopped.", 0, 0,
         lambda step: step["stop_sign"], "low", "high"),
    Term("overspeed", "Per second, times the m/s over the limit.", -0.15, 0,
         _excess_speed, "low", "high"),
    Term("comfort", "Per second, for each of braking, cornering and jerk that is harsh.", -0.03, 0,
         lambda step: step["step_discomfort"], "low", "high"),
    Term("lane_alignment", "Per second, times 1 - cos of the angle to the lane.", -0.5, -0.05,
         _misalignment, "low", "high"),
    Term("lane_centring", "Per metre, times the squared metres off centre, up to 4.", -0.012,
         -0.002, _off_centre, "low", "high"),
    Term("velocity", "Per second of moving along the lane, in full from 5 m/s.", 0, 0.05,
         _moving_along, "middle", "high"),
    Term("reverse", "Per metre backwards.", -0.2, -0.02,
         lambda step: np.maximum(-step["step_distance"], 0), "low", "high"),
    Term("time", "Per second.", -0.02, 0, lambda step: step["step_seconds"], "high", "low"),
    Term("log_distance", "Per second of the human's log, times the metres from them.", 0, 0,
         lambda step: step["step_log_distance"], "low", "high"),
)
# fmt: on

GOAL_RADIUS, CENTRE_BIAS, THROTTLE_GAIN, STEERING_GAIN, ACCELERATION_GAIN = (
    index for index, term in enumerate(TERMS) if term.measure is None
)
