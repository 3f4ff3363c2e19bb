"""One world of the simulator as a PettingZoo parallel environment."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from hairpin.arrays import Pixels
from hairpin.envs.gym_sim import Adapter, info_of
from hairpin.errors import InputError
from hairpin.sim.simulator import Simulator

ByAgent = dict[str, Any]


class ParallelSimEnv(ParallelEnv):  # type: ignore[misc]
    """Agents are named after their slots. A scene may need fewer than `possible_agents`."""

    def __init__(self, sim: Simulator, state: bool, render_mode: str | None) -> None:
        self._adapter = adapter = Adapter(sim, state, render_mode)
        self.simulator, self.render_mode = sim, render_mode
        self.metadata = {**adapter.metadata, "name": "hairpin_traffic_v0"}
        self._slots = {f"agent_{slot}": slot for slot in range(sim.num_agents)}
        self.possible_agents = list(self._slots)
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self._slots, adapter.observation_space)
        # Each has its own, so that each can be seeded.
        self.action_spaces = {agent: deepcopy(sim.action_space) for agent in self._slots}

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """`options={"scene": i}` chooses the map."""
        scenes = [options["scene"]] if options and "scene" in options else None
        reseed = seed is not None or not self._adapter.seeded
        self.agents = []
        step = self._adapter.reset([np.random.default_rng(seed)] if reseed else [], scenes)
        self.agents = [agent for agent, slot in self._slots.items() if step.active[slot]]
        obs = {agent: self._adapter.copy(step.obs, self._slots[agent]) for agent in self.agents}
        return obs, {agent: {} for agent in self.agents}

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise InputError("No agent is driving. Call reset() first.")
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise InputError(f"There is no action for {', '.join(missing)}.")
        live, shape = self.agents, self.simulator.action_space.shape or ()
        given = np.zeros((len(self._slots), *shape))
        for agent in live:
            if np.shape(actions[agent]) != shape:
                raise InputError(f"The action of {agent} should have the shape {shape}.")
            given[self._slots[agent]] = actions[agent]
        step = self.simulator.step(given)
        ended, info = step.ended, info_of(step)
        self.agents = [agent for agent in live if not ended[self._slots[agent]]]
        slots = {agent: self._slots[agent] for agent in live}
        copy = self._adapter.copy
        return (
            {a: copy(step.final_obs if ended[s] else step.obs, s) for a, s in slots.items()},
            {a: float(step.reward[s]) for a, s in slots.items()},
            {a: bool(step.terminated[s]) for a, s in slots.items()},
            {a: bool(step.truncated[s]) for a, s in slots.items()},
            {
                a: {name: values[s].item() for name, values in info.items()}
                for a, s in slots.items()
            },
        )

    def render(self) -> Pixels | None:
        """The camera of the first agent that is still driving."""
        frames = self._adapter.frames() if self.agents else None
        return None if frames is None else frames[self._slots[self.agents[0]]].copy()

    def close(self) -> None:
        self.simulator.close()
