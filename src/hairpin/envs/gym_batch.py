"""Any Gymnasium environment, under Hairpin's contract."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Ints
from hairpin.config.base import validate
from hairpin.config.env import GYMNASIUM, EnvSettings
from hairpin.envs.contract import MASK_KEY, SINGLE_KEY
from hairpin.errors import InputError
from hairpin.maps.scene import Scene
from hairpin.plugins import import_source, load_plugin
from hairpin.sim.seeds import Seed, derive_seed, world_seeds
from hairpin.sim.step import Observation, Step, check_actions

logger = logging.getLogger("hairpin")

Env = gymnasium.Env[Any, Any]
Info = Mapping[str, Any]


def make_gym_env(settings: EnvSettings, **extra: Any) -> Env:
    assert settings.id is not None
    source, _, name = settings.id.rpartition(":")
    kwargs: dict[str, Any] = {**settings.kwargs, **extra}
    if name.endswith(".py"):
        raise InputError(f"Name the environment's class too, as in {settings.id}:MyEnv.")
    is_factory = source and hasattr(import_source(source), name)
    if source and not is_factory and not any(x.startswith(name) for x in gymnasium.registry):
        raise InputError(f"{source} neither defines nor registers '{name}'.")
    try:
        env = load_plugin(settings.id)(**kwargs) if is_factory else gymnasium.make(name, **kwargs)
    except (gymnasium.error.Error, TypeError) as error:
        raise InputError(f"Cannot make the environment {settings.id}: {error}") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{settings.id} gave a {type(env).__name__}, not a gymnasium.Env.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), spaces.Space):
            raise InputError(f"{settings.id} needs an {space}, from gymnasium.spaces.")
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gymnasium.wrappers.TimeLimit(env, settings.max_steps)
    return env


class GymBatch:
    """Copies of one environment, stepped in turn.

    Every episode starts from a known seed, so that a state is saved as seeds and the actions since
    them, and restored by playing those again. Nothing needs to be pickled.
    """

    capabilities = GYMNASIUM
    scenes: Sequence[Scene] = ()
    gaps: tuple[str, ...] = ()
    simulator = None

    def __init__(self, settings: EnvSettings, worlds: int, seed: int = 0) -> None:
        self.settings = settings
        self.envs = [make_gym_env(settings) for _ in range(worlds)]
        self.num_worlds = self.num_agents = worlds
        self.action_space = self.envs[0].action_space
        if not isinstance(self.action_space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
            raise InputError(
                f"{settings.id} takes {type(self.action_space).__name__} actions; Hairpin supports "
                "Box, Discrete and MultiDiscrete."
            )
        self.observation_space = self._find_observation_space(self.envs[0])
        self._obs, self._final_obs = self.make_buffers(), self.make_buffers()
        self._seeds: list[int] = world_seeds(seed, worlds).tolist()
        self._actions: list[list[Array]] = [[] for _ in range(worlds)]
        self._started = False

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        if seed is not None:
            self._seeds = world_seeds(seed, self.num_worlds).tolist()
        for world in range(self.num_worlds):
            self._begin(world, new_seed=seed is None and self._started)
        self._started = True
        return self._blank_step()

    def step(self, actions: ArrayLike) -> Step:
        given = check_actions(actions, self.action_space, self.num_worlds)
        if isinstance(self.action_space, spaces.Box):
            given = np.clip(given, self.action_space.low, self.action_space.high)
        step = self._blank_step()
        for world, action in enumerate(given.copy()):
            reward, terminated, truncated, info = self._act(world, action)
            step.reward[world], step.terminated[world] = reward, terminated
            step.truncated[world] = truncated and not terminated
            step.first[world] = terminated or truncated
            if step.first[world]:
                if "is_success" in info:
                    success = step.events.setdefault("success", np.zeros(self.num_worlds, bool))
                    success[world] = info["is_success"]
                for key, rows in self._obs.items():
                    self._final_obs[key][world] = rows[world]
                self._begin(world, new_seed=True)
        return step

    def seeds_and_steps(self) -> tuple[Array, Ints]:
        """Return the uint64 seed of each world's episode, and the steps taken in it."""
        if not self._started:
            raise InputError("Call reset() first.")
        return np.array(self._seeds, np.uint64), np.array([len(each) for each in self._actions])

    def save_state(self) -> dict[str, Array]:
        actions = [action for history in self._actions for action in history]
        seeds, lengths = self.seeds_and_steps()
        return {
            "seeds": seeds.view(np.int64),
            "lengths": lengths,
            "actions": np.array(actions, self.action_space.dtype),
            **{f"obs/{key}": rows.copy() for key, rows in self._obs.items()},
        }

    def load_state(self, state: dict[str, Array]) -> Step:
        self.reset(state["seeds"].view(np.uint64).tolist())
        for world, history in enumerate(np.split(state["actions"], state["lengths"].cumsum()[:-1])):
            for action in history:
                if any(self._act(world, action)[1:3]):
                    self._begin(world, new_seed=True)
                    break
        if not all(np.array_equal(rows, state[f"obs/{key}"]) for key, rows in self._obs.items()):
            logger.warning(
                "The environment does not repeat itself for a seed, so training goes on from "
                "other states than it stopped in."
            )
        return self._blank_step()

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def make_buffers(self) -> Observation:
        return cast(Observation, create_empty_array(self.observation_space, self.num_worlds))

    def store(self, into: Observation, row: int, env: Env, obs: Any, info: Info) -> None:
        """Put an observation into a row of buffers, with the legal actions if there are any."""
        for key, part in self._parts.items():
            try:
                value: Any = obs[key] if self._is_dict else obs
                value = value if isinstance(part, spaces.Box) else spaces.flatten(part, value)
                if np.shape(value) != into[key].shape[1:]:  # which NumPy might broadcast
                    raise ValueError(f"its shape is {np.shape(value)}")
                into[key][row] = value
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"The observation '{key}' does not fit its space, {part}: "
                    f"{type(error).__name__}: {error}."
                ) from error
        if self._has_mask:
            mask = env.get_wrapper_attr("action_masks")() if self._asks else info.get(MASK_KEY)
            if mask is not None:
                _check_mask(np.shape(mask), self.action_space)
            into[MASK_KEY][row] = 1 if mask is None else np.asarray(mask, bool)

    def _find_observation_space(self, env: Env) -> spaces.Dict:
        given, actions, info = env.observation_space, env.action_space, _reset(env, 0)[1]
        self._parts = dict(given) if isinstance(given, spaces.Dict) else {SINGLE_KEY: given}
        self._is_dict = isinstance(given, spaces.Dict)
        boxes = {key: _as_box(key, part) for key, part in self._parts.items()}
        may_mask = not isinstance(actions, spaces.Box) and MASK_KEY not in boxes
        self._asks = may_mask and env.has_wrapper_attr("action_masks")
        self._has_mask = self._asks or (may_mask and MASK_KEY in info)
        if self._has_mask:
            boxes[MASK_KEY] = spaces.Box(0, 1, (spaces.flatdim(actions),), np.float32)
        elif MASK_KEY in boxes and not isinstance(actions, spaces.Box):
            _check_mask(boxes[MASK_KEY].shape, actions)
        return spaces.Dict(dict(boxes))

    def _begin(self, world: int, new_seed: bool) -> None:
        if new_seed:
            self._seeds[world] = derive_seed(self._seeds[world], "next episode")
        self._actions[world] = []
        env = self.envs[world]
        self.store(self._obs, world, env, *_reset(env, self._seeds[world]))

    def _act(self, world: int, action: Array) -> tuple[float, bool, bool, Info]:
        self._actions[world].append(action)
        env = self.envs[world]
        obs, reward, terminated, truncated, info = env.step(action.copy())
        self.store(self._obs, world, env, obs, info)
        return float(reward), terminated, truncated, info

    def _blank_step(self) -> Step:
        reward = np.zeros(self.num_worlds, np.float32)
        return Step(
            obs=self._obs,
            reward=reward,
            terminated=np.zeros(self.num_worlds, bool),
            truncated=np.zeros(self.num_worlds, bool),
            first=np.array([not history for history in self._actions]),
            active=np.ones(self.num_worlds, bool),
            events={},
            reward_terms={"env": reward},
            final_obs=self._final_obs,
            totals={},
        )


def make_batch(env: str, worlds: int = 1, seed: int = 0, **kwargs: Any) -> GymBatch:
    """Make copies of a Gymnasium environment, named as for `--env`, that step like a simulator."""
    if worlds < 1:
        raise InputError(f"worlds must be at least 1, not {worlds}.")
    return GymBatch(validate(EnvSettings, {"id": env, "kwargs": kwargs}), worlds, seed)


def _reset(env: Env, seed: int) -> tuple[Any, Info]:
    """Reset an environment, and refuse one that was written for the old Gym."""
    inner = env.unwrapped
    try:
        result = env.reset(seed=seed)
    except TypeError:
        if _takes_seed_and_options(inner):
            raise
        result = None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(
            f"{type(inner).__name__} must follow Gymnasium: reset(seed=None, options=None) returns "
            "(observation, info), and step(action) returns (observation, reward, terminated, "
            "truncated, info)."
        )
    return result


def _takes_seed_and_options(env: Env) -> bool:
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        return False
    return True


def _check_mask(shape: tuple[int, ...], actions: spaces.Space[Any]) -> None:
    if shape != (wanted := (spaces.flatdim(actions),)):
        raise InputError(f"The action mask has shape {shape}, but {actions} needs {wanted}.")


def _as_box(key: str, space: spaces.Space[Any]) -> spaces.Box:
    """Bytes stay bytes; all else becomes float32, with discrete values one-hot."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return space
    if not space.is_np_flattenable:
        raise InputError(f"The observation '{key}' is a {space}, which has no fixed size.")
    shape = space.shape if isinstance(space, spaces.Box) else (spaces.flatdim(space),)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
