"""A network with search on top, as a policy, with settings that suit how it was trained."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hairpin.arrays import Array, Floats
from hairpin.config.algorithms import SearchSettings
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.envs.contract import Environment, simulator_of
from hairpin.errors import InputError
from hairpin.policy.base import Decision, Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.searcher import Searcher

_LEARN_VALUES = ("alphazero", "ppo", "residual")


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
        self.search_simulations = settings.simulations
        self.state_size = base.state_size + 1 + math.prod(base.action_space.shape or ())

    def bind(self, env: Environment) -> None:
        """Values and their discount speak of steps as long as those learnt, so it takes those."""
        super().bind(env)
        self.base.bind(env)
        settings = self.settings
        if self.ticks and (sim := simulator_of(env)):
            assert settings.gamma is not None
            steps = self.ticks / sim.settings.action_repeat  # to each one of training
            repeat, gamma = max(round(settings.repeat * steps), 1), settings.gamma ** (1 / steps)
            settings = settings.model_copy(update={"repeat": repeat, "gamma": gamma})
        self.searcher = Searcher(self.base, env, settings)

    def move_to(self, device: torch.device | str) -> None:
        self.base.move_to(device)

    def weights_sha256(self) -> str:
        return self.base.weights_sha256()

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


def with_search(policy: Policy, simulations: int | None = None, **settings: Any) -> Policy:
    """Give a policy `simulations` of search for each decision. It must be bound before it acts.

    `settings` are those of the section `search`. What is not given is as in the policy's own run,
    so only one of AlphaZero searches by default. With no simulations, the network acts alone.
    """
    if isinstance(policy, SearchPolicy):
        settings, policy = policy.settings.model_dump() | settings, policy.base
    if simulations is not None:
        settings["simulations"] = simulations
    learnt = {} if policy.discount is None else {"ppo.gamma": policy.discount}
    config = apply_overrides(policy.setup or Config(steps=1), {"search": settings, **learnt})
    if not config.search.simulations:
        return policy
    if (
        not (isinstance(policy, NetworkPolicy) and policy.has_values)
        or config.algorithm not in _LEARN_VALUES
    ):
        raise InputError(f"Search needs a trained value head, and {policy.name} has none.")
    if not policy.can_sample or policy.stacking:
        raise InputError(f"Search cannot use {policy.name}, which has gSDE or stacks observations.")
    in_simulator = policy.setup and config.env.capabilities.takes_maps
    ticks = config.for_training().sim.action_repeat if in_simulator else None
    return SearchPolicy(policy, search_settings(config), ticks)


def search_settings(config: Config) -> SearchSettings:
    """Return the search settings with the discount filled in."""
    gamma = config.ppo.gamma if config.search.gamma is None else config.search.gamma
    return config.search.model_copy(update={"gamma": gamma})


def search_notes(driver: Policy, config: Config) -> list[str]:
    if not driver.search_simulations:
        is_unaided = (driver.setup or {}).get("algorithm") == "alphazero"
        return [f"{driver.name} drove without the search that it was trained with."] * is_unaided
    notes = [f"{driver.name} searched, with {driver.search_simulations} simulations a decision."]
    if config.sim.task == "traffic" and config.env.capabilities.takes_maps:
        notes.append(
            "Search looks ahead in copies of the world, so it saw other agents' logged futures, "
            "their routes and the timing of lights. No real driver can."
        )
    return notes
