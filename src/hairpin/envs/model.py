"""An environment as its own model: copies of its worlds, in which actions can be tried."""

from typing import NamedTuple, Protocol

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation


class Transition(NamedTuple):
    """Holds one world for each row of `states`. The other arrays have all their agents first."""

    states: Array
    obs: Observation
    """An agent whose episode ended has its last. It is valid until the next transition."""
    reward: Floats
    terminated: Bools
    truncated: Bools
    active: Bools


class Model(Protocol):
    """Nothing that is done here changes the real environment."""

    def snapshot(self) -> Array:
        """Copy [worlds, ...] the state of each real world."""

    def seeds_and_steps(self) -> tuple[Array, Ints]:
        """Return the uint64 seed of each real world's episode, and how far into it the world is."""

    def active(self) -> Bools:
        """Say [agents] which in the real environment are waiting for an action."""

    def advance(self, states: Array, actions: Array, seeds: Array) -> Transition:
        """Restore each of `states`, reseed it, and hold its agents' `actions` for one decision."""


class SimulatorModel:
    """A second simulator, for up to `worlds` states at once."""

    def __init__(self, real: Simulator, worlds: int, repeat: int, policy_frames: bool) -> None:
        self.real, self.slots = real, real.task.slots
        held = {"action_repeat": real.settings.action_repeat * repeat}
        self.spare = Simulator(
            real.scenes,
            real.settings.model_copy(update=held),
            worlds=worlds,
            threads=1,
            policy_frames=policy_frames,
            slots=self.slots,
        )

    def snapshot(self) -> Array:
        return self.real.snapshot()

    def seeds_and_steps(self) -> tuple[Array, Ints]:
        return self.real.task.worlds["seed"], self.real.task.worlds["tick"]

    def active(self) -> Bools:
        return np.asarray(self.real.task.bodies["active"][:, : self.slots].ravel())

    def advance(self, states: Array, actions: Array, seeds: Array) -> Transition:
        spare, agents = self.spare, len(actions)
        rows = np.arange(spare.num_worlds) % len(states)  # worlds that are left over do repeats
        spare.restore(states[rows])
        spare.task.worlds["rng"] = seeds[rows]
        step = spare.step(actions[np.arange(spare.num_agents) % agents])
        if len(ended := np.flatnonzero(step.ended)):
            for key, values in step.obs.items():
                values[ended] = step.final_obs[key][ended]
        obs = {key: values[:agents] for key, values in step.obs.items()}
        results: tuple[Array, ...] = step.reward, step.terminated, step.truncated, step.active
        return Transition(spare.snapshot()[: len(states)], obs, *(x[:agents] for x in results))
