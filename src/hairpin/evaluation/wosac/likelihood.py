"""How likely the log's features are under those of the rollouts, and how features are weighted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Bools, Floats

_BIN_PRIOR, _EVENT_PRIOR = 0.1, 0.001  # added to every count


@dataclass(frozen=True)
class Feature:
    group: str
    bins: tuple[float, float, int] | None = None  # low, high and number; None for an event


FEATURES = {
    "linear_speed": Feature("kinematic", (0, 25, 10)),
    "linear_acceleration": Feature("kinematic", (-12, 12, 11)),
    "angular_speed": Feature("kinematic", (-0.628, 0.628, 11)),
    "angular_acceleration": Feature("kinematic", (-3.14, 3.14, 11)),
    "object_distance": Feature("interactive", (-5, 40, 10)),
    "time_to_collision": Feature("interactive", (0, 5, 10)),
    "collision": Feature("interactive"),
    "edge_distance": Feature("map", (-20, 40, 10)),
    "offroad": Feature("map"),
    "red_light": Feature("map"),
}
_EVERY_YEAR = {
    "linear_speed": 0.05,
    "linear_acceleration": 0.05,
    "angular_speed": 0.05,
    "angular_acceleration": 0.05,
    "object_distance": 0.10,
    "time_to_collision": 0.10,
    "collision": 0.25,
    "offroad": 0.25,
}
WEIGHTS = {
    2025: {**_EVERY_YEAR, "edge_distance": 0.05, "red_light": 0.05},
    2024: {**_EVERY_YEAR, "edge_distance": 0.10, "red_light": 0.0},
}


def histogram_likelihood(
    simulated: Floats, logged: Floats, mask: Bools, bins: tuple[float, float, int]
) -> float:
    """The geometric mean, over `mask`, of the mass in each logged value's bin.

    An agent's histogram pools all of `simulated` [rollouts, agents, steps], whatever the mask.
    `logged` and `mask` are [agents, steps].
    """
    low, high, count = bins
    borders = np.linspace(low, high, count + 1)[1:-1]
    # NaN sorts last, so undefined steps count in the last bin, as they do in the reference.
    pooled = np.searchsorted(borders, simulated, side="right").swapaxes(0, 1)
    counts = np.array([np.bincount(own.ravel(), minlength=count) for own in pooled]) + _BIN_PRIOR
    masses = counts / counts.sum(axis=1, keepdims=True)
    chances = np.take_along_axis(masses, np.searchsorted(borders, logged, side="right"), axis=1)
    return float(np.exp(np.log(chances[mask]).mean()))


def event_likelihood(simulated: Bools, logged: Bools) -> float:
    """The geometric mean over agents of the share of [rollouts, agents] that agree with the log."""
    agreeing = (simulated == logged).sum(axis=0)
    chances = (agreeing + _EVENT_PRIOR) / (len(simulated) + 2 * _EVENT_PRIOR)
    return float(np.exp(np.log(chances).mean()))


def weighted_scores(
    likelihoods: Mapping[str, float], weights: Mapping[str, float]
) -> dict[str, float]:
    """Realism and its groups, each a weighted mean of those features that are given."""
    members = {"realism": list(likelihoods)}
    for name in likelihoods:
        members.setdefault(f"{FEATURES[name].group}_realism", []).append(name)
    return {
        score: sum(weights[n] * likelihoods[n] for n in names) / sum(weights[n] for n in names)
        for score, names in members.items()
    }
