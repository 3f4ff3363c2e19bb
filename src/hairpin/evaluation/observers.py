"""Observers measure episodes from outside the simulator, so training does not pay for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from hairpin.arrays import Array, Bools, Ints
from hairpin.envs.contract import Environment
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step


class Observer(Protocol):
    """An observer follows some agents through one episode of each of their worlds."""

    def observe(self, running: Bools) -> None:
        """Look at the worlds, at the start and after each step. `running` is by followed agent."""

    def measure(self, records: Sequence[EpisodeRecord]) -> list[dict[str, float]]:
        """Return further totals for the record of each followed agent."""


MakeObserver = Callable[[Simulator, Ints], Observer | None]
"""It is given the agents to follow, and returns None if it has nothing to measure in the task."""


class ObservedWave:
    """This steps worlds that have just begun, and shows the observers each step's outcome."""

    def __init__(self, env: Environment, observers: Sequence[MakeObserver], agents: Ints) -> None:
        self.env, self.sim, self.agents = env, env.simulator, agents
        made = [make(self.sim, agents) for make in observers] if self.sim and len(agents) else []
        self.observers = [each for each in made if each is not None]
        self._observe(np.ones(len(agents), bool))

    def step(self, actions: Array, running: Bools) -> Step:
        if not (self.sim and self.observers):
            return self.env.step(actions)
        self.sim.before_restart = lambda: self._observe(running[self.agents])
        try:
            return self.env.step(actions)
        finally:
            self.sim.before_restart = None

    def add_totals(self, records: list[EpisodeRecord]) -> list[EpisodeRecord]:
        """Complete the records, of which there is one for each agent, in their order."""
        for observer in self.observers:
            pairs = zip(records, observer.measure(records), strict=True)
            records = [replace(record, totals=record.totals | more) for record, more in pairs]
        return records

    def _observe(self, running: Bools) -> None:
        for observer in self.observers:
            observer.observe(running)
