"""Realism is how likely the features of the log are under those of the rollouts."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.evaluation.statistics import Estimate, mean_estimate
from hairpin.evaluation.wosac import features
from hairpin.evaluation.wosac.rollouts import (
    FUTURE,
    STEPS,
    Rollouts,
    check_scene,
    evaluated_agents,
    history,
    logged_poses,
    named_agents,
    simulated_agents,
)
from hairpin.maps.scene import AgentKind, Scene

_BIN_PRIOR, _EVENT_PRIOR = 0.1, 0.001  # added to every count


class Feature(NamedTuple):
    group: str
    weight: float  # in 2025
    bins: tuple[float, float, int] | None = None  # low, high and number; None for an event


FEATURES = {
    "linear_speed": Feature("kinematic", 0.05, (0, 25, 10)),
    "linear_acceleration": Feature("kinematic", 0.05, (-12, 12, 11)),
    "angular_speed": Feature("kinematic", 0.05, (-0.628, 0.628, 11)),
    "angular_acceleration": Feature("kinematic", 0.05, (-3.14, 3.14, 11)),
    "object_distance": Feature("interactive", 0.10, (-5, 40, 10)),
    "time_to_collision": Feature("interactive", 0.10, (0, 5, 10)),
    "collision": Feature("interactive", 0.25),
    "edge_distance": Feature("map", 0.05, (-20, 40, 10)),
    "offroad": Feature("map", 0.25),
    "red_light": Feature("map", 0.05),
}
EVENTS = [name for name, feature in FEATURES.items() if feature.bins is None]
WEIGHTS = {2025: {name: feature.weight for name, feature in FEATURES.items()}}
WEIGHTS[2024] = WEIGHTS[2025] | {"edge_distance": 0.10, "red_light": 0.0}


def histogram_likelihood(
    simulated: Floats, logged: Floats, mask: Bools, bins: tuple[float, float, int]
) -> float:
    """Return the geometric mean, over `mask`, of the mass in each logged value's bin.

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
    """Return the geometric mean of the share of [rollouts, agents] that agree with the log."""
    agreeing = (simulated == logged).sum(axis=0)
    chances = (agreeing + _EVENT_PRIOR) / (len(simulated) + 2 * _EVENT_PRIOR)
    return float(np.exp(np.log(chances).mean()))


def weighted_scores(
    likelihoods: Mapping[str, float], weights: Mapping[str, float]
) -> dict[str, float]:
    """Return realism and its groups, each a weighted mean of those features that are given."""
    members = {"realism": list(likelihoods)}
    for name in likelihoods:
        members.setdefault(f"{FEATURES[name].group}_realism", []).append(name)
    return {
        score: sum(weights[n] * likelihoods[n] for n in names) / sum(weights[n] for n in names)
        for score, names in members.items()
    }


@dataclass(frozen=True)
class SceneScore:
    scene: str
    metrics: dict[str, float]
    """A feature is absent if the log has no step to measure it at, or no lights."""
    notes: Sequence[str] = ()
    """These say why the scores cannot be compared with published ones."""


@dataclass(frozen=True)
class Summary:
    """Means and standard deviations are over scenes. A deviation needs at least two."""

    metrics: dict[str, Estimate]
    deviations: dict[str, float]
    notes: tuple[str, ...]


def score_scene(scene: Scene, rollouts: Rollouts, weights: int = 2025) -> SceneScore:
    """Score any number of rollouts, with the `weights` of that year's challenge."""
    if weights not in WEIGHTS:
        years = " and ".join(map(str, WEIGHTS))
        raise InputError(f"Realism has the weights of {years}, not of {weights!r}.")
    check_scene(scene)
    log, agents = history(scene), simulated_agents(scene)
    evaluated = np.searchsorted(agents, evaluated_agents(scene))
    true_poses = logged_poses(log, agents)[None].astype(np.float64)
    true_valid, sizes = log.valid[agents, :STEPS], log.sizes[agents]

    # Each rollout continues the logged history.
    order = rollouts.order(scene)
    poses, valid = np.repeat(true_poses, len(rollouts.poses), axis=0), true_valid.copy()
    poses[:, :, FUTURE] = rollouts.poses[:, order]
    valid[:, FUTURE] = True if rollouts.logged is None else rollouts.logged[order]
    poses[:, ~valid] = 0

    simulated = _features(scene, poses, valid, sizes, evaluated)
    logged = _features(scene, true_poses, true_valid, sizes, evaluated)
    seen = true_valid[evaluated, FUTURE]
    likelihoods = _likelihoods(simulated, logged, seen, log.kinds[agents[evaluated]])
    # As in the reference, the history counts among the steps, although it has no error.
    errors = np.linalg.norm((poses - true_poses)[:, evaluated, :, :3], axis=-1)
    by_rollout = errors.mean(axis=-1, where=true_valid[evaluated]).mean(axis=1)
    metrics = {
        **weighted_scores(likelihoods, WEIGHTS[weights]),
        **{f"{name}_likelihood": value for name, value in likelihoods.items()},
        "ade": float(by_rollout.mean()),
        "min_ade": float(by_rollout.min()),
        **{name: float((simulated[name] & seen).any(axis=-1).mean()) for name in EVENTS},
    }
    if not any(signal.states is not None for signal in scene.signals):
        # Realism still counts them as obeyed, as the challenge does.
        del metrics["red_light"], metrics["red_light_likelihood"]
    notes = []
    if not named_agents(log):
        notes.append("The file names no agents to score, so those that travel furthest were.")
    if missing := [name for name in FEATURES if name not in likelihoods]:
        notes.append(f"The log cannot give {', '.join(missing)}; other features share the weight.")
    return SceneScore(scene.name, metrics, tuple(notes))


def summarise(scores: Sequence[SceneScore]) -> Summary:
    """Average the scores. Every scene counts once, however many agents it has."""
    metrics, deviations = {}, {}
    for name in dict.fromkeys(name for score in scores for name in score.metrics):
        values = [score.metrics[name] for score in scores if name in score.metrics]
        most = math.inf if name in ("ade", "min_ade") else 1.0
        metrics[name] = mean_estimate(values, range(len(values)), bounds=(0.0, most))
        if len(values) > 1:
            deviations[name] = float(np.std(values, ddof=1))
    counts = Counter(note for score in scores for note in score.notes)
    notes = (f"{count} of {len(scores)} scene(s): {note}" for note, count in counts.items())
    return Summary(metrics, deviations, tuple(notes))


def _features(
    scene: Scene, poses: Floats, valid: Bools, sizes: Floats, evaluated: Ints
) -> dict[str, Array]:
    """Compute each of `FEATURES` as [rollouts, evaluated, FUTURE_STEPS]."""
    own, future, present = poses[:, evaluated], poses[:, :, FUTURE], valid[:, FUTURE]
    speeds = features.speeds(poses[..., :2])[..., FUTURE]
    to_objects = features.object_distances(future, sizes, present, evaluated)
    to_edges = features.box_edge_distances(future[:, evaluated], sizes[evaluated], scene.edges)
    to_edges[:, ~present[evaluated]] = -features.FAR
    return {
        **{name: values[..., FUTURE] for name, values in features.kinematics(own).items()},
        "object_distance": to_objects,
        "time_to_collision": features.times_to_collision(future, speeds, sizes, present, evaluated),
        "collision": to_objects < 0,
        "edge_distance": to_edges,
        "offroad": to_edges > 0,
        "red_light": features.red_light_violations(own[..., :2], scene)[..., FUTURE],
    }


def _likelihoods(
    simulated: dict[str, Array], logged: dict[str, Array], seen: Bools, kinds: Ints
) -> dict[str, float]:
    """`seen` [evaluated, FUTURE_STEPS] is the log's validity, which masks the rollouts too."""
    speed, vehicle = features.central_mask(seen), seen & (kinds == AgentKind.VEHICLE)[:, None]
    masks = {
        **dict.fromkeys(("linear_speed", "angular_speed"), speed),
        **dict.fromkeys(
            ("linear_acceleration", "angular_acceleration"), features.central_mask(speed)
        ),
        **dict.fromkeys(("time_to_collision", "red_light"), vehicle),
    }
    likelihoods = {}
    for name, feature in FEATURES.items():
        ours, theirs, mask = simulated[name], logged[name][0], masks.get(name, seen)
        if feature.bins is None:
            likelihoods[name] = event_likelihood((ours & mask).any(-1), (theirs & mask).any(-1))
        elif mask.any():
            likelihoods[name] = histogram_likelihood(ours, theirs, mask, feature.bins)
    return likelihoods
