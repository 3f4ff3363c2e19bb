"""A Gymnasium environment as its own model, and the test that it can be one."""

import logging
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from numpy.typing import DTypeLike

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.env import EnvSettings
from hairpin.envs.contract import SINGLE_KEY, random_action
from hairpin.envs.copies import DeepCopies, copier_for, core_of, time_limit_of
from hairpin.envs.gym_batch import GymBatch, make_gym_env
from hairpin.envs.model import Transition
from hairpin.errors import InputError
from hairpin.sim.step import Step

Result = tuple[Floats, Floats, Floats, Bools]
"""The next states, their observations, the rewards, and which have terminated."""


def _pendulum(env: Any, states: Floats, actions: Array) -> Result:
    (angle, rate), torque = states.T, actions[:, 0].clip(-env.max_torque, env.max_torque)
    from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
    cost = from_upright**2 + 0.1 * rate**2 + 0.001 * torque**2
    acceleration = 1.5 * env.g / env.l * np.sin(angle) + 3 / (env.m * env.l**2) * torque
    rate = (rate + acceleration * env.dt).clip(-env.max_speed, env.max_speed)
    angle = angle + rate * env.dt
    obs = np.column_stack([np.cos(angle), np.sin(angle), rate])
    return np.column_stack([angle, rate]), obs, -cost, np.zeros(len(states), bool)


def _cart_pole(env: Any, states: Floats, actions: Array) -> Result:
    _, speed, angle, rate = states.T
    cos, sin, force = np.cos(angle), np.sin(angle), (2 * actions - 1) * env.force_mag
    push = (force + env.polemass_length * rate**2 * sin) / env.total_mass
    inertia = env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
    angular = (env.gravity * sin - cos * push) / inertia
    linear = push - env.polemass_length * angular * cos / env.total_mass
    if env.kinematics_integrator != "euler":
        speed, rate = speed + env.tau * linear, rate + env.tau * angular
    states = states + env.tau * np.column_stack([speed, linear, rate, angular])
    limits = env.x_threshold, env.theta_threshold_radians
    fallen = (np.abs(states[:, ::2]) > limits).any(axis=1)
    return states, states, -1.0 * fallen if env._sutton_barto_reward else np.ones(len(cos)), fallen


DYNAMICS: dict[type, tuple[int, Callable[[Any, Floats, Array], Result]]] = {
    PendulumEnv: (2, _pendulum),
    CartPoleEnv: (4, _cart_pole),
}
"""The size of each task's state, and its step."""


logger = logging.getLogger("hairpin")

_STEPS_A_ROUND, _MOST_ROUNDS, _MOST_SECONDS = 40, 50, 3.0
_SLOW_COPY_SECONDS = 2e-3
_STATE_REMEDY = (
    "get_state() and set_state(state), which copy out and put back all that step() changes"
)


class _Model(ABC):
    """A state is a record of the environment's own, and the steps that it has left."""

    def __init__(self, real: GymBatch, repeat: int, own_type: DTypeLike) -> None:
        self.state_type = np.dtype([("own", own_type), ("left", np.int64)])
        self.real, self.repeat, self.limit = real, repeat, time_limit_of(real.envs[0])
        self.cores: list[Any] = [core_of(env) for env in real.envs]

    def snapshot(self) -> Array:
        states = np.empty(len(self.cores), self.state_type)
        states["left"] = self.limit - self.moments()[1]
        for world, core in enumerate(self.cores):
            states["own"][world] = self._own_state(core)
        return states

    def moments(self) -> tuple[Array, Ints]:
        return self.real.moments()

    def active(self) -> Bools:
        return np.ones(len(self.cores), bool)

    @abstractmethod
    def _own_state(self, core: Any) -> Any: ...


class CopyingModel(_Model):
    """Steps a copy of the environment for each state."""

    def __init__(self, real: GymBatch, repeat: int) -> None:
        super().__init__(real, repeat, object)
        spare = make_gym_env(real.settings)
        weakref.finalize(self, spare.close)
        spare.reset(seed=0)
        self.copier = copier_for(core_of(spare))
        self.obs = real.observer.buffers(real.num_worlds)

    def advance(self, states: Array, actions: Array, seeds: Array) -> Transition:
        after, rewards = states.copy(), np.zeros(len(states))
        own, left = after["own"], after["left"].tolist()
        terminated, truncated = np.zeros((2, len(states)), bool)
        for row, seed in enumerate(seeds.tolist()):
            env = self.copier.restore(own[row], seed)
            for _ in range(self.repeat):
                obs, reward, is_over, is_cut, info = env.step(actions[row].copy())
                rewards[row] += float(reward)
                left[row] -= 1
                if is_over or is_cut or not left[row]:
                    terminated[row], truncated[row] = is_over, not is_over
                    break
            self.real.observer.store(self.obs, row, env, obs, info)
            own[row] = self.copier.keep(env)
        after["left"] = left
        seen = {key: values[: len(states)] for key, values in self.obs.items()}
        return Transition(after, seen, rewards, terminated, truncated, ~(terminated | truncated))

    def _own_state(self, core: Any) -> Any:
        return self.copier.snapshot(core)


class BatchedModel(_Model):
    """Steps all states at once, by the equations of a classic-control task."""

    def __init__(self, real: GymBatch, repeat: int) -> None:
        size, self.dynamics = DYNAMICS[type(core_of(real.envs[0]))]
        super().__init__(real, repeat, (np.float64, size))

    def advance(self, states: Array, actions: Array, seeds: Array) -> Transition:
        after = states.copy()
        after["own"], obs, rewards, terminated = self.dynamics(self.cores[0], after["own"], actions)
        after["left"] -= 1
        for _ in range(1, self.repeat):
            going = np.flatnonzero(~terminated & (after["left"] > 0))
            result = self.dynamics(self.cores[0], after["own"][going], actions[going])
            after["own"][going], obs[going], reward, terminated[going] = result
            rewards[going] += reward
            after["left"][going] -= 1
        truncated = ~terminated & (after["left"] == 0)
        seen = {SINGLE_KEY: obs.astype(np.float32)}
        return Transition(after, seen, rewards, terminated, truncated, ~(terminated | truncated))

    def _own_state(self, core: Any) -> Any:
        return core.state


GymModel = CopyingModel | BatchedModel


class _Trial(NamedTuple):
    state: Array
    action: Array
    seed: Array
    expected: Transition


def gym_model(real: GymBatch, repeat: int = 1) -> GymModel:
    is_built_in = type(core_of(real.envs[0])) in DYNAMICS
    return BatchedModel(real, repeat) if is_built_in else CopyingModel(real, repeat)


def check_copies(settings: EnvSettings) -> None:
    """Raise InputError, with the remedy, unless copies step as the environment itself does.

    Steps are tried from their snapshots only afterwards, last first. That also finds snapshots
    that leave something out, or that share it with the environment. What is left out may show
    only when it ends the episode, so rounds of steps go on until one has ended.
    """
    _check_once(settings.model_dump_json())


@cache
def _check_once(described: str) -> None:
    settings = EnvSettings.model_validate_json(described)
    with closing(GymBatch(settings, 1)) as real:
        model, step = gym_model(real), real.reset(0)
        real.action_space.seed(0)
        deadline = time.thread_time() + _MOST_SECONDS
        for first in range(0, _MOST_ROUNDS * _STEPS_A_ROUND, _STEPS_A_ROUND):
            trials = []
            for seed in range(first, first + _STEPS_A_ROUND):
                trial, step = _trial_step(real, model, step, seed)
                trials.append(trial)
            seconds = _repeat(2 * trials[::-1], model)
            if not all(x.expected.active[0] for x in trials) or time.thread_time() > deadline:
                break
    if seconds > _SLOW_COPY_SECONDS and isinstance(getattr(model, "copier", None), DeepCopies):
        message = "Copying and stepping %s takes %.0f ms. Search may be faster if you give it %s."
        logger.warning(message, settings.id, 1000 * seconds, _STATE_REMEDY)


def _repeat(trials: list[_Trial], model: GymModel) -> float:
    """Returns the seconds that each took."""
    settings, began = model.real.settings, time.thread_time()
    for state, action, seed, expected in trials:
        with _copying(settings):
            found = model.advance(state, action, seed)
        if part := _difference(found, expected):
            raise InputError(
                f"A copy of {settings.id} steps differently from the original: its {part} "
                f"differs. Search needs {_STATE_REMEDY}, and random numbers must come from "
                "self.np_random."
            )
    return (time.thread_time() - began) / len(trials)


@contextmanager
def _copying(settings: EnvSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # users' objects refuse to be copied in many ways
        raise InputError(
            f"{settings.id} cannot be copied ({type(error).__name__}: {error}). Search needs "
            f"{_STATE_REMEDY}."
        ) from error


def _trial_step(real: GymBatch, model: GymModel, last: Step, seed: int) -> tuple[_Trial, Step]:
    """A random legal action in the real environment."""
    action = np.array([random_action(real.action_space, last.obs, 0)])
    with _copying(real.settings):
        state = model.snapshot()
        if isinstance(model, CopyingModel):
            model.copier.reseed(model.cores[0], seed)
    step = real.step(action)
    obs = {k: x.copy() for k, x in (step.final_obs if step.ended[0] else step.obs).items()}
    result = Transition(state, obs, step.reward, step.terminated, step.truncated, ~step.ended)
    return _Trial(state, action, np.array([seed], np.uint64), result), step


def _difference(found: Transition, expected: Transition) -> str | None:
    pairs = {
        "observation": [(found.obs[key], values) for key, values in expected.obs.items()],
        "reward": [(found.reward, expected.reward)],
        "ending": [(found.terminated, expected.terminated), (found.truncated, expected.truncated)],
    }
    for name, arrays in pairs.items():
        if not all(np.allclose(a, b, atol=1e-6, equal_nan=True) for a, b in arrays):
            return name
    return None
