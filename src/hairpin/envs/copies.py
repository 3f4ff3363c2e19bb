"""Taking a snapshot of a Gymnasium environment, and restoring it into another."""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import reduce
from types import ModuleType
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

Env = gymnasium.Env[Any, Any]
_Maker = Callable[[np.random.Generator], Any]

_BOOKKEEPING = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# These replace their attributes at each step, and never change one in place.
_SHALLOW = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.cliffwalking",
    "gymnasium.envs.toy_text.frozen_lake",
    "gymnasium.envs.toy_text.taxi",
)
_GENERATORS: dict[type, _Maker] = {
    np.random.Generator: lambda generator: generator,
    np.random.RandomState: lambda generator: np.random.RandomState(generator.bit_generator),
    random.Random: lambda generator: random.Random(generator.random()),
}


def core_of(env: Env) -> Env:
    """Without the outer wrappers that only count steps and check calls."""
    while isinstance(env, _BOOKKEEPING):
        env = env.env
    return env


def time_limit_of(env: Env) -> int:
    """The tightest among those wrappers. A limit further in is part of the core's own state."""
    limit = np.iinfo(np.int64).max
    while isinstance(env, _BOOKKEEPING):
        if isinstance(env, wrappers.TimeLimit):
            limit = min(limit, env._max_episode_steps)
        env = env.env
    return limit


class Copier(Protocol):
    def snapshot(self, core: Env) -> Any:
        """A state that no later step changes."""

    def restore(self, state: Any) -> Env:
        """An environment in that state, to be used until the next is restored."""

    def keep(self, restored: Env) -> Any:
        """A snapshot of one that will not be stepped again."""


class OwnState:
    """By the environment's `get_state` and `set_state`."""

    def __init__(self, spare: Any) -> None:
        self.spare = spare

    def snapshot(self, core: Any) -> Any:
        return core.get_state()

    def restore(self, state: Any) -> Any:
        self.spare.set_state(state)
        return self.spare

    keep = snapshot


class Attributes:
    def __init__(self, spare: Env) -> None:
        self.spare = spare

    def snapshot(self, core: Env) -> Any:
        return vars(core) | {"render_mode": None}

    def restore(self, state: Any) -> Env:
        vars(self.spare).update(state)
        return self.spare

    keep = snapshot


class DeepCopies:
    def snapshot(self, core: Env) -> Env:
        # Never changed, and often the larger part of an environment.
        fixed = core.observation_space, core.action_space, core.unwrapped.spec
        return copy.deepcopy(core, {id(each): each for each in fixed})

    restore = snapshot

    def keep(self, restored: Env) -> Env:
        return restored


def copier_for(spare: Env) -> Copier:
    """The quickest that suits a core like `spare`, which it may use for its own purposes."""
    if hasattr(spare, "get_state") and hasattr(spare, "set_state"):
        return OwnState(spare)
    return Attributes(spare) if type(spare).__module__.startswith(_SHALLOW) else DeepCopies()


class Reseeder:
    """Replaces the random generators that an environment and its parts hold as attributes."""

    def __init__(self, core: Env) -> None:
        self.places = list(_generators_in(core))
        self.generator = np.random.default_rng(0)
        self.state: Any = self.generator.bit_generator.state

    def reseed(self, core: Env, seed: int) -> None:
        """Holds until the next call: for speed, all environments get one and the same generator."""
        self.state["state"]["state"] = seed
        self.generator.bit_generator.state = self.state
        for (*owners, name), make in self.places:
            setattr(reduce(getattr, owners, core), name, make(self.generator))


def _generators_in(core: Env) -> Iterator[tuple[tuple[str, ...], _Maker]]:
    """The attribute names that lead to each, and how to make another of its kind."""
    waiting: deque[tuple[Any, tuple[str, ...]]] = deque([(core, ())])
    seen = {id(core)}
    while waiting:
        owner, path = waiting.popleft()
        for name, value in vars(owner).items():
            if makers := [make for kind, make in _GENERATORS.items() if isinstance(value, kind)]:
                yield (*path, name), makers[0]
            elif _is_part(value) and id(value) not in seen:
                seen.add(id(value))
                waiting.append((value, (*path, name)))


def _is_part(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, spaces.Space | ModuleType | type)
