"""One world of the simulator as a PettingZoo parallel environment."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import create_zero_array
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from hairpin.arrays import Pixels
from hairpin.envs.simulators import Adapter, Info
from hairpin.errors import InputError
from hairpin.sim.simulator import Simulator

ByAgent = dict[str, Any]


class ParallelSimEnv(Adapter, ParallelEnv):  # type: ignore[misc]
    """Agents are named after their slots. A scene may need fewer than `possible_agents`."""

    def __init__(self, sim: Simulator, state: bool, render_mode: str | None) -> None:
        super().__init__(sim, state, render_mode)
        self.metadata["name"] = "hairpin_traffic_v0"
        self._slots = {f"agent_{slot}": slot for slot in range(sim.num_agents)}
        self.possible_agents = list(self._slots)
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self._slots, self._agent_space)
        # Each has its own, so that each can be seeded.
        self.action_spaces = {agent: deepcopy(sim.action_space) for agent in self._slots}

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[ByAgent, ...]:
        """`options={"scene": i}` chooses the map."""
        self.agents, reseed = [], seed is not None or not self._is_seeded
        step = self._start([np.random.default_rng(seed)] if reseed else [], options)
        self.agents = [agent for agent, slot in self._slots.items() if step.active[slot]]
        obs = {agent: self._copy_row(step.obs, self._slots[agent]) for agent in self.agents}
        return obs, {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        if self._is_seeded and not (self.agents or actions):
            return {}, {}, {}, {}, {}  # SuperSuit's black_death_v3 tells by this that all is over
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
        self.agents = [agent for agent in live if not step.ended[self._slots[agent]]]
        rows = [self._read_agent(step, self._slots[agent]) for agent in live]
        return tuple(dict(zip(live, column, strict=True)) for column in zip(*rows, strict=True))

    def render(self) -> Pixels | None:
        """Show the camera of the first agent that is still driving."""
        frames = self._draw_frames() if self.agents else None
        return None if frames is None else frames[self._slots[self.agents[0]]].copy()


class BlackDeath(BaseParallelWrapper):  # type: ignore[misc]
    """All possible agents start and end together. Those that are not driving observe zeros.

    Unlike SuperSuit's wrapper of this name, it takes dicts, and scenes that need fewer agents.
    """

    @property
    def agents(self) -> list[str]:
        return list(self.possible_agents) if self.env.agents else []

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[ByAgent, ...]:
        obs, _ = self.env.reset(seed=seed, options=options)
        return self._pad(obs, self.agents), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        everyone = self.agents
        obs, rewards, _, truncated, infos = self.env.step(actions)
        is_over = not self.env.agents
        return (
            self._pad(obs, everyone),
            {a: rewards.get(a, 0.0) for a in everyone},
            {a: is_over and not truncated.get(a, False) for a in everyone},
            {a: is_over and truncated.get(a, False) for a in everyone},
            {a: infos.get(a, {}) for a in everyone},
        )

    def _pad(self, obs: ByAgent, agents: list[str]) -> ByAgent:
        space = self.observation_space
        return {a: obs[a] if a in obs else create_zero_array(space(a)) for a in agents}
