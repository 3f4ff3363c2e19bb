"""Rollouts that need no simulator, to read a policy's realism against."""

from collections.abc import Callable

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.evaluation.wosac.rollouts import (
    CURRENT_STEP,
    FUTURE,
    FUTURE_STEPS,
    INTERVAL,
    ROLLOUT_COUNT,
    STEPS,
    Rollouts,
    history,
    logged_poses,
    scenario_id,
    simulated_agents,
)
from hairpin.evaluation.wosac.scoring import check_scene
from hairpin.maps.geometry import interpolate
from hairpin.maps.scene import Scene


def log_rollouts(scene: Scene) -> Rollouts:
    """What really happened, which is scored with the log's own gaps.

    The poses bridge those gaps all the same, since a submission file cannot leave an agent out.
    """
    check_scene(scene)
    log, agents = history(scene), simulated_agents(scene)
    poses, valid = logged_poses(log, agents), log.valid[agents, :STEPS]
    steps = np.arange(STEPS, dtype=np.float64)
    for track, seen in zip(poses, valid, strict=True):
        known = np.column_stack([track[seen, :3], np.unwrap(track[seen, 3])])
        track[~seen] = interpolate(steps[~seen], steps[seen], known)
    return _repeated(scene, poses[:, FUTURE], valid[:, FUTURE])


def stationary_rollouts(scene: Scene) -> Rollouts:
    """Everyone stays where the history ends."""
    return _repeated(scene, _frozen(scene))


def constant_velocity_rollouts(scene: Scene) -> Rollouts:
    """Everyone keeps their last logged velocity, heading and elevation."""
    poses = _frozen(scene)
    velocities = history(scene).velocities[simulated_agents(scene), CURRENT_STEP, None]
    poses[..., :2] += velocities * INTERVAL * np.arange(1, FUTURE_STEPS + 1)[:, None]
    return _repeated(scene, poses)


BASELINES: dict[str, Callable[[Scene], Rollouts]] = {
    "log": log_rollouts,
    "stationary": stationary_rollouts,
    "constant-velocity": constant_velocity_rollouts,
}


def _frozen(scene: Scene) -> Floats:
    now = logged_poses(history(scene), simulated_agents(scene))[:, CURRENT_STEP, None]
    return np.repeat(now, FUTURE_STEPS, axis=1)


def _repeated(scene: Scene, poses: Floats, logged: Bools | None = None) -> Rollouts:
    ids = history(scene).ids[simulated_agents(scene)]
    copies = np.broadcast_to(poses, (ROLLOUT_COUNT, *poses.shape))
    return Rollouts(scenario_id(scene), ids, copies, logged)
