"""From a scene and its rollouts to realism, and from many scenes to means with their spread."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.evaluation.statistics import Estimate, mean_estimate
from hairpin.evaluation.wosac.interaction import FAR, object_distances, times_to_collision
from hairpin.evaluation.wosac.kinematics import central_mask, kinematics, speeds
from hairpin.evaluation.wosac.likelihood import (
    FEATURES,
    WEIGHTS,
    event_likelihood,
    histogram_likelihood,
    weighted_scores,
)
from hairpin.evaluation.wosac.road import box_edge_distances, red_light_violations
from hairpin.evaluation.wosac.rollouts import (
    FUTURE,
    STEPS,
    Rollouts,
    evaluated_agents,
    history,
    logged_poses,
    named_agents,
    simulated_agents,
)
from hairpin.maps.scene import AgentKind, Scene


@dataclass(frozen=True)
class SceneScore:
    scene: str
    metrics: dict[str, float]
    """A feature is absent if the log has no step to measure it at, or no lights."""
    notes: tuple[str, ...] = ()
    """Why the figures cannot be compared with published ones."""


@dataclass(frozen=True)
class Summary:
    metrics: dict[str, Estimate]
    """Means over scenes."""
    deviations: dict[str, float]
    """Standard deviations between scenes, where there are at least two."""
    notes: tuple[str, ...]


def check_scene(scene: Scene) -> None:
    """Raise InputError now for a scene that could not be scored after its rollouts are made."""
    valid = history(scene).valid
    if valid.shape[1] < STEPS or not valid[evaluated_agents(scene), FUTURE].any():
        raise InputError(
            f"{scene.name} has no logged future to score against. Realism needs all {STEPS} "
            "steps, which Waymo's test set withholds."
        )
    if not scene.edges:
        raise InputError(f"{scene.name} has no road edges, which realism needs.")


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
    poses, valid = _after_history(rollouts, rollouts.order(scene), true_poses, true_valid)
    simulated = _features(scene, poses, valid, sizes, evaluated)
    logged = _features(scene, true_poses, true_valid, sizes, evaluated)
    seen = true_valid[evaluated, FUTURE]
    likelihoods = _likelihoods(simulated, logged, seen, log.kinds[agents[evaluated]])
    events = [name for name, feature in FEATURES.items() if feature.bins is None]
    metrics = {
        **weighted_scores(likelihoods, WEIGHTS[weights]),
        **{f"{name}_likelihood": value for name, value in likelihoods.items()},
        **_displacements(poses[:, evaluated], true_poses[:, evaluated], true_valid[evaluated]),
        **{name: float((simulated[name] & seen).any(axis=-1).mean()) for name in events},
    }
    if not any(signal.states is not None for signal in scene.signals):
        # Realism still counts them as kept, as the challenge does.
        del metrics["red_light"], metrics["red_light_likelihood"]
    notes = []
    if not named_agents(log):
        notes.append("The file names no agents to score, so those that travel furthest were.")
    if missing := [name for name in FEATURES if name not in likelihoods]:
        notes.append(f"The log cannot give {', '.join(missing)}; other features share the weight.")
    return SceneScore(scene.name, metrics, tuple(notes))


def summarise(scores: Sequence[SceneScore]) -> Summary:
    """Every scene counts once, however many agents it has."""
    metrics, deviations = {}, {}
    for name in dict.fromkeys(name for score in scores for name in score.metrics):
        values = [score.metrics[name] for score in scores if name in score.metrics]
        found = mean_estimate(values, range(len(values)))
        most = math.inf if name in ("ade", "min_ade") else 1.0
        metrics[name] = Estimate(found.mean, max(found.low, 0.0), min(found.high, most))
        if len(values) > 1:
            deviations[name] = float(np.std(values, ddof=1))
    counts = Counter(note for score in scores for note in score.notes)
    notes = (f"{count} of {len(scores)} scene(s): {note}" for note, count in counts.items())
    return Summary(metrics, deviations, tuple(notes))


def _after_history(
    rollouts: Rollouts, order: Ints, true_poses: Floats, true_valid: Bools
) -> tuple[Floats, Bools]:
    """Poses [rollouts, agents, STEPS, 4] and validity [agents, STEPS], starting with the log's."""
    poses, valid = np.repeat(true_poses, len(rollouts.poses), axis=0), true_valid.copy()
    poses[:, :, FUTURE] = rollouts.poses[:, order]
    valid[:, FUTURE] = True if rollouts.logged is None else rollouts.logged[order]
    poses[:, ~valid] = 0
    return poses, valid


def _features(
    scene: Scene, poses: Floats, valid: Bools, sizes: Floats, evaluated: Ints
) -> dict[str, Array]:
    """Each of `FEATURES` as [rollouts, evaluated, FUTURE_STEPS]."""
    own, future, present = poses[:, evaluated], poses[:, :, FUTURE], valid[:, FUTURE]
    ground_speeds = speeds(poses[..., :2])[..., FUTURE]
    to_objects = object_distances(future, sizes, present, evaluated)
    to_edges = box_edge_distances(future[:, evaluated], sizes[evaluated], scene.edges)
    to_edges[:, ~present[evaluated]] = -FAR
    return {
        **{name: values[..., FUTURE] for name, values in kinematics(own)._asdict().items()},
        "object_distance": to_objects,
        "time_to_collision": times_to_collision(future, ground_speeds, sizes, present, evaluated),
        "collision": to_objects < 0,
        "edge_distance": to_edges,
        "offroad": to_edges > 0,
        "red_light": red_light_violations(own[..., :2], scene)[..., FUTURE],
    }


def _likelihoods(
    simulated: dict[str, Array], logged: dict[str, Array], seen: Bools, kinds: Ints
) -> dict[str, float]:
    """`seen` [evaluated, FUTURE_STEPS] is the log's validity, which masks the rollouts too."""
    speed, vehicle = central_mask(seen), seen & (kinds == AgentKind.VEHICLE)[:, None]
    masks = {
        **dict.fromkeys(("linear_speed", "angular_speed"), speed),
        **dict.fromkeys(("linear_acceleration", "angular_acceleration"), central_mask(speed)),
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


def _displacements(poses: Floats, true_poses: Floats, valid: Bools) -> dict[str, float]:
    """As in the reference, the history counts among the steps, although it has no error."""
    errors = np.linalg.norm((poses - true_poses)[..., :3], axis=-1)
    by_rollout = errors.mean(axis=-1, where=valid).mean(axis=1)
    return {"ade": float(by_rollout.mean()), "min_ade": float(by_rollout.min())}
