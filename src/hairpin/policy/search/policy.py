"""A network with search on top, as a policy."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from hairpin.arrays import Array, Floats
from hairpin.config.algorithms import SearchSettings
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.policy.base import Decision, Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.searcher import Searcher
from hairpin.sim.simulator import Simulator


class SearchPolicy(Policy):
    """Its state is the network's, then the steps for which an action is still held, then that.

    The distribution and value in its decisions are the network's own.
    """

    searcher: Searcher | None = None

    def __init__(
        self, base: NetworkPolicy, settings: SearchSettings, ticks: int | None = None
    ) -> None:
        """`ticks` is how long the simulator held each action while the network learnt."""
        self.base, self.settings, self.ticks = base, settings, ticks
        self.name, self.setup, self.preset = base.name, base.setup, base.preset
        self.trained_on, self.held_out = base.trained_on, base.held_out
        self.state_size = base.state_size + 1 + math.prod(base.action_space.shape or ())

    def bind(self, env: Environment) -> None:
        """Values and their discount speak of steps as long as those learnt, so it takes those."""
        super().bind(env)
        self.base.bind(env)
        settings = self.settings
        if self.ticks and isinstance(env, Simulator):
            assert settings.gamma is not None
            steps = self.ticks / env.settings.action_repeat  # to each one of training
            repeat, gamma = max(round(settings.repeat * steps), 1), settings.gamma ** (1 / steps)
            settings = settings.model_copy(update={"repeat": repeat, "gamma": gamma})
        self.searcher = Searcher(self.base, env, settings)

    def move_to(self, device: torch.device | str) -> None:
        self.base.move_to(device)

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        if (searcher := self.searcher) is None:
            raise InputError(
                f"To search, {self.name} needs the world: call policy.bind(env) first."
            )
        active, size = searcher.model.active(), self.base.state_size
        if len(state) != len(active):
            raise InputError(
                f"{self.name} is bound to {len(active)} agents, but was asked about {len(state)}."
            )
        state = state.copy()
        memory, left, held = state[:, :size], state[:, size], state[:, size + 1 :]
        own = self.base.forward(obs, memory)
        actions, holding = own.action.copy(), active & (left > 0)
        actions[holding] = held[holding].reshape(-1, *actions.shape[1:])
        left[holding] -= 1
        if len(due := np.flatnonzero(active & ~holding)):
            actions[due] = searcher.search(obs, memory, due).action
            memory[due], left[due] = own.state[due], searcher.settings.repeat - 1
            held[due] = actions[due].reshape(len(due), -1)
        return replace(own, action=actions, state=state)
