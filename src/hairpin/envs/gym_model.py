"""A Gymnasium environment as its own model, and the test that it can be one."""

import copy
import logging
import random
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial, reduce
from itertools import count, islice
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

from hairpin.arrays import Array, Bools, Floats
from hairpin.config.env import EnvSettings
from hairpin.envs.contract import SINGLE_KEY, random_action
from hairpin.envs.gym_batch import Env, GymBatch, make_gym_env
from hairpin.envs.model import Transition
from hairpin.errors import InputError

logger = logging.getLogger("hairpin")

_Maker = Callable[[np.random.Generator], Any]
_STEPS_A_ROUND, _MOST_ROUNDS, _MOST_SECONDS = 40, 50, 3.0
_SLOW_COPY_SECONDS = 2e-3
_STATE_REMEDY = (
    "get_state() and set_state(state), which copy out and put back all that step() changes"
)

_BOOKKEEPING = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# These replace their attributes at each step, and never change one in place.
_SHALLOW = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.cliffwalking",
    "gymnasium.envs.toy_text.frozen_lake",
    "gymnasium.envs.toy_text.taxi",
)
_NOT_PARTS = spaces.Space, ModuleType, type
_GENERATORS: dict[type, _Maker] = {
    np.random.Generator: lambda generator: generator,
    np.random.RandomState: lambda generator: np.random.RandomState(generator.bit_generator),
    random.Random: lambda generator: random.Random(generator.random()),
}


def unwrap(env: Env) -> tuple[Env, int]:
    """Take off the outer wrappers that only count steps and check calls.

    Return the core that is left, and their tightest time limit. A limit further in is part of the
    core's own state.
    """
    limit = np.iinfo(np.int64).max
    while isinstance(env, _BOOKKEEPING):
        if isinstance(env, wrappers.TimeLimit):
            limit = min(limit, env._max_episode_steps)
        env = env.env
    return env, limit


class OwnState:
    """Copies by `get_state` and `set_state`, into one spare core whose generators it replaces."""

    def __init__(self, spare: Any) -> None:
        spare.np_random = np.random.default_rng(0)  # in case its reset makes none
        self.spare, self.places = spare, list(_find_generators(spare))
        self.generator = np.random.default_rng(0)
        self.state: Any = self.generator.bit_generator.state

    def snapshot(self, core: Any) -> Any:
        """Return a state that no later step changes."""
        return core.get_state()

    def restore(self, state: Any, seed: int) -> Any:
        """Return a core in that state but for its random numbers, to be used until the next."""
        self._load(state)
        self.reseed(self.spare, seed)
        return self.spare

    def keep(self, restored: Env) -> Any:
        """Take a snapshot of a core that will not be stepped again."""
        return self.snapshot(restored)

    def reseed(self, core: Env, seed: int) -> None:
        """Give a core the random numbers that a copy gets from this seed.

        That holds until the next call: for speed, all cores get one and the same generator.
        """
        self.state["state"]["state"] = seed
        self.generator.bit_generator.state = self.state
        for (*owners, name), make in self.places:
            setattr(reduce(getattr, owners, core), name, make(self.generator))

    def _load(self, state: Any) -> None:
        self.spare.set_state(state)


class Attributes(OwnState):
    """Takes a core's attributes for its state."""

    def snapshot(self, core: Env) -> Any:
        return vars(core) | {"render_mode": None}

    def _load(self, state: Any) -> None:
        vars(self.spare).update(state)


class DeepCopies:
    """Copying meets every generator, even one in a list of objects, and so all are reseeded."""

    def snapshot(self, core: Env) -> Env:
        return _deep_copy(core, {})

    def restore(self, state: Env, seed: int) -> Env:
        memo: dict[int, Any] = {}
        restored = _deep_copy(state, memo)
        _seed_generators(restored, memo.values(), seed)
        return restored

    def keep(self, restored: Env) -> Env:
        return restored

    def reseed(self, core: Env, seed: int) -> None:
        memo: dict[int, Any] = {}
        _deep_copy(core, memo)
        _seed_generators(core, memo[id(memo)], seed)  # where `deepcopy` keeps the originals


def make_copier(spare: Env) -> OwnState | DeepCopies:
    """Choose the quickest that suits a core like `spare`, which it may use for its own purposes."""
    if hasattr(spare, "get_state") and hasattr(spare, "set_state"):
        return OwnState(spare)
    return Attributes(spare) if type(spare).__module__.startswith(_SHALLOW) else DeepCopies()


def _deep_copy(core: Env, memo: dict[int, Any]) -> Env:
    core.np_random  # noqa: B018 (made on first use, if `reset` has not seeded it)
    # Never changed, and often the larger part of an environment.
    fixed = core.observation_space, core.action_space, core.unwrapped.spec
    memo |= {id(each): each for each in fixed}
    return copy.deepcopy(core, memo)


def _seed_generators(env: Env, parts: Iterable[Any], seed: int) -> None:
    kinds = tuple(_GENERATORS)
    found: list[Any] = [each for each in parts if isinstance(each, kinds)]
    if env.np_random not in found:  # its own `__deepcopy__` passed it by, and may have shared it
        env.np_random = np.random.default_rng(seed)
    for index, each in enumerate(found):
        entropy = [index, *divmod(seed, 2**32)]
        if isinstance(each, np.random.Generator):
            each.bit_generator.state = type(each.bit_generator)(entropy).state
        else:
            each.seed(str(entropy) if isinstance(each, random.Random) else entropy)


def _find_generators(core: Env) -> Iterator[tuple[tuple[str, ...], _Maker]]:
    """Yield the attribute names that lead to each, and how to make another of its kind."""
    waiting: deque[tuple[Any, tuple[str, ...]]] = deque([(core, ())])
    seen = {id(core)}
    while waiting:
        owner, path = waiting.popleft()
        for name, value in vars(owner).items():
            if makers := [make for kind, make in _GENERATORS.items() if isinstance(value, kind)]:
                yield (*path, name), makers[0]
            elif (
                hasattr(value, "__dict__")
                and not isinstance(value, _NOT_PARTS)
                and id(value) not in seen
            ):
                seen.add(id(value))
                waiting.append((value, (*path, name)))


class _Model:
    """A state is a record of the environment's own, and the steps that it has left."""

    def __init__(self, real: GymBatch, repeat: int, read: Callable[[Any], Any], dtype: Any) -> None:
        """`read` gives a core's own state, of that `dtype`."""
        self.real, self.repeat, self._read = real, repeat, read
        self.state_type = np.dtype([("own", dtype), ("left", np.int64)])
        self.cores, self.limits = zip(*map(unwrap, real.envs), strict=True)
        self.seeds_and_steps = real.seeds_and_steps

    def snapshot(self) -> Array:
        states = np.empty(len(self.cores), self.state_type)
        states["left"] = self.limits - self.seeds_and_steps()[1]
        for world, core in enumerate(self.cores):
            states["own"][world] = self._read(core)
        return states

    def active(self) -> Bools:
        return np.ones(len(self.cores), bool)


class CopyingModel(_Model):
    """Steps a copy of the environment for each state."""

    def __init__(self, real: GymBatch, repeat: int) -> None:
        spare = make_gym_env(real.settings)
        weakref.finalize(self, spare.close)
        spare.reset(seed=0)
        self.copier, self.obs = make_copier(unwrap(spare)[0]), real.make_buffers()
        super().__init__(real, repeat, self.copier.snapshot, object)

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
            self.real.store(self.obs, row, env, obs, info)
            own[row] = self.copier.keep(env)
        after["left"] = left
        seen = {key: values[: len(states)] for key, values in self.obs.items()}
        return Transition(after, seen, rewards, terminated, truncated, ~(terminated | truncated))


class BatchedModel(_Model):
    """Steps all states at once, by the equations of Gymnasium's Pendulum or CartPole.

    The constants come from a real environment, in which the episodes themselves always run.
    """

    def __init__(self, real: GymBatch, repeat: int) -> None:
        core: Any = real.envs[0].unwrapped
        self.dynamics = partial(_DYNAMICS[type(core)], core)
        super().__init__(real, repeat, attrgetter("state"), (np.float64, len(core.state)))

    def advance(self, states: Array, actions: Array, seeds: Array) -> Transition:
        after = states.copy()
        after["own"], obs, rewards, terminated = self.dynamics(after["own"], actions)
        after["left"] -= 1
        for _ in range(1, self.repeat):
            going = np.flatnonzero(~terminated & (after["left"] > 0))
            result = self.dynamics(after["own"][going], actions[going])
            after["own"][going], obs[going], reward, terminated[going] = result
            rewards[going] += reward
            after["left"][going] -= 1
        truncated = ~terminated & (after["left"] == 0)
        seen = {SINGLE_KEY: obs.astype(np.float32)}
        return Transition(after, seen, rewards, terminated, truncated, ~(terminated | truncated))


_Stepped = tuple[Floats, Floats, Floats, Bools]  # states, observations, rewards, terminated


def _step_pendulum(env: Any, states: Floats, actions: Array) -> _Stepped:
    (angle, rate), torque = states.T, actions[:, 0].clip(-env.max_torque, env.max_torque)
    from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
    cost = from_upright**2 + 0.1 * rate**2 + 0.001 * torque**2
    acceleration = 1.5 * env.g / env.l * np.sin(angle) + 3 / (env.m * env.l**2) * torque
    rate = (rate + acceleration * env.dt).clip(-env.max_speed, env.max_speed)
    angle = angle + rate * env.dt
    obs = np.column_stack([np.cos(angle), np.sin(angle), rate])
    return np.column_stack([angle, rate]), obs, -cost, np.zeros(len(states), bool)


def _step_cart_pole(env: Any, states: Floats, actions: Array) -> _Stepped:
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


_DYNAMICS = {PendulumEnv: _step_pendulum, CartPoleEnv: _step_cart_pole}


def make_gym_model(real: GymBatch, repeat: int = 1) -> CopyingModel | BatchedModel:
    is_built_in = type(unwrap(real.envs[0])[0]) in _DYNAMICS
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
        model = make_gym_model(real)
        recorded = _record_steps(real, model)
        deadline = time.thread_time() + _MOST_SECONDS
        for _ in range(_MOST_ROUNDS):
            steps, began = list(islice(recorded, _STEPS_A_ROUND)), time.thread_time()
            for action, seed, expected in 2 * steps[::-1]:
                with _explaining_failure(settings):
                    found = model.advance(expected.states, action, seed)
                _check_alike(found, expected, settings)
            seconds = (time.thread_time() - began) / (2 * len(steps))
            if not all(each.active[0] for *_, each in steps) or time.thread_time() > deadline:
                break
    if seconds > _SLOW_COPY_SECONDS and isinstance(getattr(model, "copier", None), DeepCopies):
        message = "Copying and stepping %s takes %.0f ms. Search may be faster if you give it %s."
        logger.warning(message, settings.id, 1000 * seconds, _STATE_REMEDY)


def _record_steps(real: GymBatch, model: _Model) -> Iterator[tuple[Array, Array, Transition]]:
    """Take random legal actions. Yield each with its seed, the state before, and what followed."""
    step = real.reset(0)
    real.action_space.seed(0)
    for seed in count():
        action = np.array([random_action(real.action_space, step.obs, 0)])
        with _explaining_failure(real.settings):
            state = model.snapshot()
            if isinstance(model, CopyingModel):
                model.copier.reseed(model.cores[0], seed)
        step = real.step(action)
        obs = {k: x.copy() for k, x in (step.final_obs if step.ended[0] else step.obs).items()}
        result = Transition(state, obs, step.reward, step.terminated, step.truncated, ~step.ended)
        yield action, np.array([seed], np.uint64), result


@contextmanager
def _explaining_failure(settings: EnvSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # users' objects refuse to be copied in many ways
        raise InputError(
            f"{settings.id} cannot be copied ({type(error).__name__}: {error}). Search needs "
            f"{_STATE_REMEDY}."
        ) from error


def _check_alike(found: Transition, expected: Transition, settings: EnvSettings) -> None:
    pairs = {
        "observation": [(found.obs[key], values) for key, values in expected.obs.items()],
        "reward": [(found.reward, expected.reward)],
        "ending": [(found.terminated, expected.terminated), (found.truncated, expected.truncated)],
    }
    for part, arrays in pairs.items():
        if not all(np.allclose(a, b, atol=1e-6, equal_nan=True) for a, b in arrays):
            raise InputError(
                f"A copy of {settings.id} steps differently from the original: its {part} "
                f"differs. Search needs {_STATE_REMEDY}, and random numbers must come from "
                "self.np_random."
            )
