"""Taking a snapshot of a Gymnasium environment, and restoring it into another."""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from types import ModuleType
from typing import Any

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
