"""The challenge's protocol: which steps and agents count, and what a set of rollouts holds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.scene import Log, Scene

INTERVAL = 0.1  # seconds between steps
CURRENT_STEP = 10  # the last step of the history
FUTURE_STEPS = 80
ROLLOUT_COUNT = 32
STEPS = CURRENT_STEP + 1 + FUTURE_STEPS
FUTURE = slice(CURRENT_STEP + 1, STEPS)

_MOST_EVALUATED = 9  # Waymo names up to eight agents, and adds the recording car
_MAX_MAGNITUDE = 1e8
_NAMES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Rollouts:
    """Joint futures of one scene, from the step after `CURRENT_STEP`, in the map file's frame.

    Poses are kept as float32, so that writing them to a submission file changes no score.
    """

    scenario: str  # see `scenario_id`
    agent_ids: Ints  # [agents], from Log.ids, in any order
    poses: Floats  # [rollouts, agents, FUTURE_STEPS, 4]: x, y, z of the box's centre, and heading
    logged: Bools | None = None
    """[agents, FUTURE_STEPS], for the log baseline alone: simulated agents may never vanish."""

    def __post_init__(self) -> None:
        ids, poses = np.asarray(self.agent_ids), np.asarray(self.poses)
        if poses.shape[1:] != (len(ids), FUTURE_STEPS, 4) or not poses.size:
            raise InputError(
                f"The rollouts of scenario {self.scenario} have shape {list(poses.shape)}, "
                f"not [rollouts, {len(ids)} agents, {FUTURE_STEPS} steps, 4]."
            )
        if repeated := _repeated(ids):
            raise InputError(f"Scenario {self.scenario} has agent {listed(repeated)} twice.")
        validate_scene = np.abs(poses) < _MAX_MAGNITUDE
        if not validate_scene.all():
            rollout, agent, step, _ = np.argwhere(~validate_scene)[0]
            raise InputError(
                f"In rollout {rollout + 1} of scenario {self.scenario}, the pose of agent "
                f"{ids[agent]} at step {FUTURE.start + step} is NaN, infinite or absurdly large."
            )
        object.__setattr__(self, "agent_ids", ids)
        object.__setattr__(self, "poses", poses.astype(np.float32, copy=False))

    def order(self, scene: Scene) -> Ints:
        """[agents] where each of `simulated_agents` is here. They must all be, and no others."""
        if self.scenario != scenario_id(scene):
            raise InputError(f"Rollouts of scenario {self.scenario} do not fit {scene.name}.")
        wanted = history(scene).ids[simulated_agents(scene)].tolist()
        places = {id: place for place, id in enumerate(self.agent_ids.tolist())}
        if missing := set(wanted) - set(places):
            raise InputError(
                f"The rollouts of scenario {self.scenario} lack agent {listed(missing)}. "
                f"Every agent that is valid at step {CURRENT_STEP} must be simulated."
            )
        if extra := set(places) - set(wanted):
            raise InputError(
                f"The rollouts of scenario {self.scenario} have agent {listed(extra)}, "
                f"which the scene does not have at step {CURRENT_STEP}."
            )
        return np.array([places[id] for id in wanted])


def scenario_id(scene: Scene) -> str:
    """What a submission calls the scene: Waymo's id, or its name where the file has none."""
    return history(scene).scenario_id or scene.name


def history(scene: Scene) -> Log:
    """The scene's log, if rollouts can start from it. It need not have a future."""
    log = scene.log
    if log is None:
        raise InputError(f"{scene.name} has no logged traffic. Realism needs Waymo scenes.")
    if log.interval != INTERVAL:
        raise InputError(f"{scene.name} is logged every {log.interval} s, not {INTERVAL} s.")
    if not log.valid[:, CURRENT_STEP : CURRENT_STEP + 1].any():
        raise InputError(f"{scene.name} has no agent at step {CURRENT_STEP}.")
    if repeated := _repeated(log.ids[log.valid[:, CURRENT_STEP]]):
        raise InputError(f"{scene.name} has several agents with id {listed(repeated)}.")
    return log


def simulated_agents(scene: Scene) -> Ints:
    """Indices into the log of every agent that is valid at `CURRENT_STEP`, of whatever kind."""
    return np.flatnonzero(history(scene).valid[:, CURRENT_STEP])


def named_agents(log: Log) -> list[int]:
    """The recording car and the tracks to predict, as far as the file has them."""
    named = {index for index in (log.recorder, *log.to_predict) if index is not None}
    return sorted(index for index in named if log.valid[index, CURRENT_STEP])


def evaluated_agents(scene: Scene) -> Ints:
    """Indices into the log of the agents scored: those named, or else those that go furthest."""
    log = history(scene)
    if named := named_agents(log):
        return np.array(named)
    agents = simulated_agents(scene)
    onward = slice(CURRENT_STEP, STEPS)
    offsets = log.positions[agents, onward] - log.positions[agents, CURRENT_STEP, None]
    reach = (np.linalg.norm(offsets, axis=-1) * log.valid[agents, onward]).max(axis=1)
    return np.sort(agents[np.argsort(-reach, kind="stable")[:_MOST_EVALUATED]])


def logged_poses(log: Log, agents: Ints) -> Floats:
    """[agents, steps, 4], as the reference reads them: in float32, with headings not wrapped."""
    headings = log.headings if log.unwrapped_headings is None else log.unwrapped_headings
    return np.dstack([log.positions, headings])[agents, :STEPS].astype(np.float32)


def listed(names: Iterable[int] | Iterable[str]) -> str:
    """The first few, for a message."""
    texts = [str(name) for name in sorted(names)]
    rest = len(texts) - _NAMES_SHOWN
    return ", ".join(texts[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _repeated(ids: Ints) -> list[int]:
    values, counts = np.unique(ids, return_counts=True)
    return [int(value) for value in values[counts > 1]]
