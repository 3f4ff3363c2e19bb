"""The reward terms of racing, as functions of the report."""

from functools import partial

import numpy as np

from hairpin.arrays import Array
from hairpin.config.sim.race import RaceRewards, RaceSettings
from hairpin.config.sim.terms import Measure
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.sim.jit import Records
from hairpin.sim.own_rewards import own_measure

# Penalties grow with the ground gained, so that stopping, which ends the episode, never pays.
_GAINED = "step_reference_seconds"
_DAWDLING_PACE = 0.6
_GYM_MAX_CTE = 8.0


def weighted_terms(settings: RaceSettings) -> list[tuple[str, np.float32, Measure]]:
    """The name, weight and measure of each term that counts."""
    weights = settings.rewards
    terms = [(name, getattr(weights, name), each) for name, each in _measures(weights).items()]
    if weights.gym_donkeycar:
        measure = partial(_gym_donkeycar, max_cte=settings.max_cte or _GYM_MAX_CTE)
        terms = [("gym_donkeycar", 1.0, measure)]
    for reference, weight in weights.custom.items():
        name = reference.rpartition(":")[2]
        is_taken = any(name == term[0] for term in terms)
        terms.append((reference if is_taken else name, weight, own_measure(reference)))
    return [(name, np.float32(weight), measure) for name, weight, measure in terms if weight]


def _gym_donkeycar(report: Records, max_cte: float) -> Array:
    """As there, only the last tick of a step counts."""
    speed, centred = report["speed"], 1 - np.abs(report["offset"]) * UNITS_PER_METRE / max_cte
    cases = [report["terminated"] | (centred < 0), report["collision"], speed > 0]
    return np.select(cases, [-1, -2, centred * speed], speed).astype(np.float32)


def _measures(weights: RaceRewards) -> dict[str, Measure]:
    def pace(report: Records) -> Array:
        seconds = report["step_seconds"]
        share = report["step_reference_seconds"] / np.maximum(seconds * weights.target_pace, 1e-9)
        return np.asarray(seconds * (1 - (1 - np.minimum(share, 1)) ** 2))

    def overspeed(report: Records) -> Array:
        excess = report["step_reference_seconds"] - report["step_seconds"] * weights.target_pace
        return np.asarray(np.maximum(excess, 0))

    def dawdling(report: Records) -> Array:
        # At a standstill all braking has the same effect, so nothing else shows the way out.
        slack = report["step_seconds"] - report["step_reference_seconds"] / _DAWDLING_PACE
        return np.asarray(np.maximum(slack, 0) * (1 - report["throttle"]) / 2)

    return {
        "progress": lambda report: report["step_progress"],
        "pace": pace,
        "overspeed": overspeed,
        "dawdling": dawdling,
        "failure": lambda report: report["terminated"] | report["offroad"] | report["collision"],
        "off_centre": lambda report: report[_GAINED] * report["off_centre"] ** 2,
        "steering_change": lambda report: report["steering_change"] ** 2,
    }
