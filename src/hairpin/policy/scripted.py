"""Built-in drivers, as baselines."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Floats
from hairpin.envs.contract import Environment, random_action, simulator_of
from hairpin.errors import InputError, suggest
from hairpin.policy.base import Decision, Policy
from hairpin.sim.dynamics import HOLDING_BRAKE
from hairpin.sim.race.course import compute_pursuit_actions
from hairpin.sim.race.task import Race
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.idm import compute_idm_actions
from hairpin.sim.traffic.state import FOLLOW_LOG
from hairpin.sim.traffic.task import Traffic

if TYPE_CHECKING:
    from hairpin.sim.scenarios.task import ScenarioTask

_LEAST_BOLDNESS = 0.15  # of a conditioned IDM, since a pupil of the plain one dawdles

_Task = TypeVar("_Task", Race, Traffic)
_PLACES = {Race: "on race tracks", Traffic: "in traffic: use --setup traffic or town"}


class Random(Policy):
    """Draws legal actions from a hash of the observation and the step, so that episodes repeat."""

    state_size, drives_anywhere = 1, True
    _space: spaces.Space[Array] = spaces.Box(-1, 1, (2,))

    def bind(self, env: Environment) -> None:
        super().bind(env)
        self._space = env.action_space

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        actions = []
        for agent, steps in enumerate(state):
            seen = b"".join(rows[agent].tobytes() for rows in obs.values())
            self._space.seed(zlib.crc32(seen + steps.tobytes()))
            actions.append(random_action(self._space, obs, agent))
        return Decision(np.array(actions), state + 1)


class Driver(Policy):
    """Reads the simulator's state instead of observations."""

    _sim: Simulator | None = None

    def bind(self, env: Environment) -> None:
        super().bind(env)
        self._sim = simulator_of(env)
        if self._sim is None:
            raise InputError(f"{self.name} drives only in Hairpin's own simulator.")

    @property
    def sim(self) -> Simulator:
        if self._sim is None:
            raise InputError(f"{self.name} needs to see the world: call policy.bind(sim) first.")
        return self._sim

    def _require(self, kind: type[_Task]) -> _Task:
        if not isinstance(task := self.sim.task, kind):
            raise InputError(f"{self.name} drives only {_PLACES[kind]}.")
        return task

    def _as_actions(self, controls: Floats) -> Array:
        task = self._sim and self._sim.task
        if not (isinstance(task, Traffic) and task.settings.discrete):
            return controls
        # The nearest level may be the full brake, which reverses a car that has stopped.
        stopped = task.bodies["speed"][:, : task.slots].ravel() <= 0
        controls[stopped, 1] = np.maximum(controls[stopped, 1], 0)
        return task.as_actions(controls)


class Stationary(Driver):
    """Holds the brake, though not so hard as to reverse."""

    drives_anywhere = True

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        controls = np.full((len(state), 2), (0, HOLDING_BRAKE), np.float32)
        return Decision(self._as_actions(controls), state)


class ConstantVelocity(Driver):
    """Goes straight on, with just the throttle that makes up for drag."""

    drives_anywhere = True

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        task, car = self.sim.task, self.sim.settings.car
        speeds = task.bodies["speed"][:, : task.slots].ravel()
        engine = np.minimum(car.acceleration, car.power / np.maximum(np.abs(speeds), 1e-3))
        controls = np.zeros((len(speeds), 2), np.float32)
        if not (isinstance(task, Traffic) and task.settings.dynamics == "jerk"):
            controls[:, 1] = car.drag * speeds * np.abs(speeds) / engine
        return Decision(self._as_actions(controls), state)


class Idm(Driver):
    """Follows its route, or in a logged scene the human's path, by the rules of the road."""

    preset, follows_logged_paths = "traffic", True

    def __init__(self, is_erratic: bool = False, is_conditioned: bool = False) -> None:
        """An erratic driver now and then brakes for nothing, swerves or speeds.

        A conditioned one drives the more briskly, the more its agent is paid for progress.
        """
        self.is_erratic, self.is_conditioned = is_erratic, is_conditioned

    def bind(self, env: Environment) -> None:
        super().bind(env)
        self._require(Traffic)

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        traffic = self._require(Traffic)
        controls = np.zeros((*traffic.report.shape, 2), np.float32)
        rules = np.array([traffic.rules])[0]  # a copy
        rules["policy_is_erratic"] = self.is_erratic
        share = traffic.conditioning.boldness(traffic.state.coefficients)
        boldness = (_LEAST_BOLDNESS + (1 - _LEAST_BOLDNESS) * share) * self.is_conditioned
        compute_idm_actions(traffic.state, traffic.map, traffic.car, rules, boldness, controls)
        return Decision(self._as_actions(controls.reshape(-1, 2)), state)


class Careful(Driver):
    """Sees the whole state of a scenario, and brakes or swerves as much as it has to."""

    preset = "town"

    def bind(self, env: Environment) -> None:
        super().bind(env)
        if not hasattr(self.sim.task, "careful_controls"):
            raise InputError(f"{self.name} drives only in scenarios: use --suite scenarios.")

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        controls = cast("ScenarioTask", self.sim.task).careful_controls()
        return Decision(self._as_actions(controls.reshape(-1, 2)), state)


class FollowLog(Driver):
    """Moves exactly as the recorded humans did, whatever the car could do."""

    preset, needs_log = "traffic", True

    def bind(self, env: Environment) -> None:
        super().bind(env)
        if "ade" not in (traffic := self._require(Traffic)).totals:
            raise InputError(f"{self.name} needs logged scenes, and these agents are spawned.")
        if traffic.settings.discrete:
            raise InputError(f"{self.name} cannot act through sim.traffic.discrete actions.")

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        return Decision(np.full((len(state), 2), FOLLOW_LOG, np.float32), state)


class PurePursuit(Driver):
    """Follows a track's centre line at a share of the reference speed."""

    def __init__(self, pace: float = 0.9) -> None:
        self.pace = pace

    def bind(self, env: Environment) -> None:
        super().bind(env)
        self._require(Race)

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        race = self._require(Race)
        actions = np.zeros((*race.bodies.shape, 2), np.float32)
        compute_pursuit_actions(
            race.worlds, race.bodies, race.racers, race.courses, race.car, self.pace, actions
        )
        return Decision(actions.reshape(-1, 2), state)


_BUILTINS: dict[str, Callable[[], Policy]] = {
    "random": Random,
    "stationary": Stationary,
    "constant-velocity": ConstantVelocity,
    "log": FollowLog,
    "careful": Careful,
    "idm": Idm,
    "conditioned-idm": partial(Idm, is_conditioned=True),
    "erratic": partial(Idm, is_erratic=True),
    "pure-pursuit": PurePursuit,
}


def builtin_policy(name: str) -> Policy:
    if name not in _BUILTINS:
        raise InputError(f"There is no policy builtin:{name}. {suggest(name, _BUILTINS)}")
    policy = _BUILTINS[name]()
    policy.name = f"builtin:{name}"
    return policy
