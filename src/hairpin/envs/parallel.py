"""One world of the simulator as a PettingZoo parallel environment."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from hairpin.arrays import Pixels
from hairpin.envs.gym_env import Adapter, info_of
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
        if self._adapter.seeded and not (self.agents or actions):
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


class BlackDeath(BaseParallelWrapper):  # type: ignore[misc]
    """All possible agents start and end together. Those that are not driving observe zeros.

    Unlike SuperSuit's wrapper of this name, it takes dicts, and scenes that need fewer agents.
    """

    def __init__(self, env: ParallelSimEnv) -> None:
        super().__init__(env)
        self.agents: list[str] = []

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        obs, _ = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._padded(obs), {agent: {} for agent in self.agents}

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        obs, rewards, _, truncated, infos = self.env.step(actions)
        everyone, is_over = self.agents, not self.env.agents
        result = (
            self._padded(obs),
            {a: rewards.get(a, 0.0) for a in everyone},
            {a: is_over and not truncated.get(a, False) for a in everyone},
            {a: is_over and truncated.get(a, False) for a in everyone},
            {a: infos.get(a, {}) for a in everyone},
        )
        self.agents = [] if is_over else everyone
        return result

    def _padded(self, obs: ByAgent) -> ByAgent:
        return {a: obs[a] if a in obs else _zeros(self.observation_space(a)) for a in self.agents}


def _zeros(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _zeros(part) for key, part in space.items()}
    return np.zeros(space.shape or (), space.dtype)
