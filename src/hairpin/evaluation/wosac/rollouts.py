"""The challenge's protocol: which steps and agents count, what rollouts hold, and its baselines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.errors import InputError, list_some
from hairpin.maps.geometry import interpolate
from hairpin.maps.scene import Log, Scene

INTERVAL = 0.1  # seconds between steps
CURRENT_STEP = 10  # the last step of the history
FUTURE_STEPS = 80
ROLLOUT_COUNT = 32
STEPS = CURRENT_STEP + 1 + FUTURE_STEPS
FUTURE = slice(CURRENT_STEP + 1, STEPS)

_MOST_EVALUATED = 9  # Waymo names up to eight agents, and adds the recording car
_MAX_MAGNITUDE = 1e8


@dataclass(frozen=True, eq=False)
class Rollouts:
    """Rollouts are joint futures of one scene after `CURRENT_STEP`, in the map file's frame.

    Poses are held as float32, so that writing them to a submission file changes no score.
    """

    scenario: str  # see `scenario_id`
    agent_ids: Ints  # [agents], from Log.ids, in any order
    poses: Floats  # [rollouts, agents, FUTURE_STEPS, 4]: x, y, z of the box's centre, and heading
    logged: Bools | None = None
    """Only the log baseline has gaps, which this [agents, FUTURE_STEPS] mask marks."""

    def __post_init__(self) -> None:
        ids, poses = np.asarray(self.agent_ids), np.asarray(self.poses)
        if poses.shape[1:] != (len(ids), FUTURE_STEPS, 4) or not poses.size:
            raise InputError(
                f"The rollouts of scenario {self.scenario} have shape {list(poses.shape)}, "
                f"not [rollouts, {len(ids)} agents, {FUTURE_STEPS} steps, 4]."
            )
        if repeated := _duplicates(ids):
            raise InputError(f"Scenario {self.scenario} has agent {list_some(repeated)} twice.")
        if not (is_sane := np.abs(poses) < _MAX_MAGNITUDE).all():
            rollout, agent, step, _ = np.argwhere(~is_sane)[0]
            raise InputError(
                f"In rollout {rollout + 1} of scenario {self.scenario}, the pose of agent "
                f"{ids[agent]} at step {FUTURE.start + step} is NaN, infinite or absurdly large."
            )
        object.__setattr__(self, "agent_ids", ids)
        object.__setattr__(self, "poses", poses.astype(np.float32, copy=False))

    def order(self, scene: Scene) -> Ints:
        """Find where each of `simulated_agents` is here. They must all be, and no others."""
        if self.scenario != scenario_id(scene):
            raise InputError(f"Rollouts of scenario {self.scenario} do not fit {scene.name}.")
        ids, wanted = self.agent_ids.tolist(), simulated_ids(scene)
        if missing := sorted(set(wanted) - set(ids)):
            raise InputError(
                f"The rollouts of scenario {self.scenario} lack agent {list_some(missing)}. "
                f"Every agent that is valid at step {CURRENT_STEP} must be simulated."
            )
        check_agents_exist(scene, ids)
        return np.array([ids.index(id) for id in wanted])


def check_agents_exist(scene: Scene, ids: Iterable[int]) -> None:
    if extra := sorted(set(ids) - set(simulated_ids(scene))):
        raise InputError(
            f"The rollouts of scenario {scenario_id(scene)} have agent {list_some(extra)}, "
            f"which the scene does not have at step {CURRENT_STEP}."
        )


def scenario_id(scene: Scene) -> str:
    """Return what a submission calls the scene: Waymo's id, or else the scene's name."""
    return history(scene).scenario_id or scene.name


def history(scene: Scene) -> Log:
    """Return the scene's log, if rollouts can start from it. It need not have a future."""
    log = scene.log
    if log is None:
        raise InputError(f"{scene.name} has no logged traffic. Realism needs Waymo scenes.")
    if log.interval != INTERVAL:
        raise InputError(f"{scene.name} is logged every {log.interval} s, not {INTERVAL} s.")
    if not log.valid[:, CURRENT_STEP : CURRENT_STEP + 1].any():
        raise InputError(f"{scene.name} has no agent at step {CURRENT_STEP}.")
    if repeated := _duplicates(log.ids[log.valid[:, CURRENT_STEP]]):
        raise InputError(f"{scene.name} has several agents with id {list_some(repeated)}.")
    return log


def simulated_agents(scene: Scene) -> Ints:
    """Return the log's indices of all agents that are valid at `CURRENT_STEP`, of any kind."""
    return np.flatnonzero(history(scene).valid[:, CURRENT_STEP])


def simulated_ids(scene: Scene) -> list[int]:
    return list(history(scene).ids[simulated_agents(scene)].tolist())


def named_agents(log: Log) -> list[int]:
    """List the recording car and the tracks to predict, as far as the file has them."""
    named = {index for index in (log.recorder, *log.to_predict) if index is not None}
    return sorted(index for index in named if log.valid[index, CURRENT_STEP])


def evaluated_agents(scene: Scene) -> Ints:
    """Return the log's indices of the agents to score: those named, or those that go furthest."""
    log = history(scene)
    if named := named_agents(log):
        return np.array(named)
    agents = simulated_agents(scene)
    onward = slice(CURRENT_STEP, STEPS)
    offsets = log.positions[agents, onward] - log.positions[agents, CURRENT_STEP, None]
    reach = (np.linalg.norm(offsets, axis=-1) * log.valid[agents, onward]).max(axis=1)
    return np.sort(agents[np.argsort(-reach, kind="stable")[:_MOST_EVALUATED]])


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


def logged_poses(log: Log, agents: Ints) -> Floats:
    """Return poses [agents, steps, 4] as the reference reads them: float32, and not wrapped."""
    headings = log.headings if log.unwrapped_headings is None else log.unwrapped_headings
    return np.dstack([log.positions, headings])[agents, :STEPS].astype(np.float32)


def _duplicates(ids: Ints) -> list[int]:
    values, counts = np.unique(ids, return_counts=True)
    return [int(value) for value in values[counts > 1]]


def log_rollouts(scene: Scene) -> Rollouts:
    """Repeat what really happened, which is scored with the log's own gaps.

    The poses bridge those gaps all the same, since a submission file cannot leave an agent out.
    """
    check_scene(scene)
    log, agents = history(scene), simulated_agents(scene)
    poses, valid = logged_poses(log, agents), log.valid[agents, :STEPS]
    steps = np.arange(STEPS, dtype=np.float64)
    for track, seen in zip(poses, valid, strict=True):
        known = np.column_stack([track[seen, :3], np.unwrap(track[seen, 3])])
        track[~seen] = interpolate(steps[~seen], steps[seen], known)
    return _repeat(scene, poses[:, FUTURE], valid[:, FUTURE])


def extrapolated_rollouts(scene: Scene, speed_factor: float) -> Rollouts:
    """Let everyone keep their last heading and elevation, and this share of their velocity."""
    log, agents = history(scene), simulated_agents(scene)
    poses = np.repeat(logged_poses(log, agents)[:, CURRENT_STEP, None], FUTURE_STEPS, axis=1)
    velocities = speed_factor * log.velocities[agents, CURRENT_STEP, None]
    poses[..., :2] += velocities * INTERVAL * np.arange(1, FUTURE_STEPS + 1)[:, None]
    return _repeat(scene, poses)


BASELINES: dict[str, Callable[[Scene], Rollouts]] = {
    "log": log_rollouts,
    "stationary": lambda scene: extrapolated_rollouts(scene, 0),
    "constant-velocity": lambda scene: extrapolated_rollouts(scene, 1),
}


def _repeat(scene: Scene, poses: Floats, logged: Bools | None = None) -> Rollouts:
    copies = np.broadcast_to(poses, (ROLLOUT_COUNT, *poses.shape))
    return Rollouts(scenario_id(scene), np.array(simulated_ids(scene)), copies, logged)
