"""Training on more maps than fit in memory."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array
from hairpin.errors import InputError
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.sim.seeds import Seed, derive_seed
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step

logger = logging.getLogger("hairpin")


class ScenePool:
    """A simulator on `size` of the scenes, which gives way to another every `interval` steps.

    Pools are dealt from a shuffled deck, so every scene has its turn before any has a second.
    Episodes that are running at a change are cut short, as by a time limit.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        make: Callable[..., Simulator],
        size: int,
        interval: int,
        seed: int,
    ) -> None:
        """`make(scenes, seed=, slots=)` builds each simulator."""
        self.scenes, self._make, self._size, self._interval = scenes, make, size, interval
        self._seed, self._round, self._age = seed, 0, 0
        self._sim = self._simulator(None)
        self.num_worlds, self.num_agents = self._sim.num_worlds, self._sim.num_agents
        self.observation_space = self._sim.observation_space
        self.action_space = self._sim.action_space

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        if scenes is not None:
            raise InputError("A pool chooses its own scenes.")
        return self._sim.reset(seed)

    def step(self, actions: ArrayLike) -> Step:
        step = self._sim.step(actions)
        self._age += 1
        if self._age < self._interval:
            return step
        cut = step.active & ~step.first
        for key, rows in step.obs.items():
            step.final_obs[key][cut] = rows[cut]
        self._go_to(self._round + 1)
        if self._size == 1:
            (scene,) = self._sim.scenes
            logger.info("A fresh layout, %s: fingerprint %s.", scene.name, scene.fingerprint)
        fresh = self._sim.reset()
        step = dataclasses.replace(step, obs=fresh.obs, first=fresh.first, active=fresh.active)
        return dataclasses.replace(step, truncated=step.truncated | cut)

    def save_state(self) -> dict[str, Array]:
        return {**self._sim.save_state(), "pool": np.array([self._round, self._age])}

    def load_state(self, state: dict[str, Array]) -> Step:
        turn, age = state["pool"].tolist()
        if turn != self._round:
            self._go_to(turn)
        self._age = age
        return self._sim.load_state(state)

    def close(self) -> None:
        self._sim.close()

    def _go_to(self, turn: int) -> None:
        self._sim.close()
        self._round, self._age = turn, 0
        self._sim = self._simulator(self.num_agents // self.num_worlds)

    def _simulator(self, slots: int | None) -> Simulator:
        entries = entries_of(self.scenes)
        deal, hand = divmod(self._round, -(-len(entries) // self._size))
        deck = np.random.default_rng([self._seed, deal]).permutation(len(entries))
        chosen = deck.take(np.arange(self._size) + hand * self._size, mode="wrap")
        pool = LazyScenes(entries[index] for index in chosen)
        return self._make(pool, seed=derive_seed(self._seed, f"pool {self._round}"), slots=slots)
