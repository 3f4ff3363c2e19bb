"""Acting by search, to gather what AlphaZero learns from."""

import time
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.envs.contract import Environment
from hairpin.learning.episodes import EpisodeStatistics
from hairpin.learning.learner import DivergedError
from hairpin.learning.rollouts import advantages
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.searcher import Findings, Searcher
from hairpin.policy.search.settings import SearchSettings
from hairpin.sim.step import NotFiniteError, Observation


class _Moment(NamedTuple):
    """One decision, for all agents."""

    active: Bools
    ended: Bools
    reward: Floats
    value: Floats
    """By the search."""
    final_value: Floats


class Player:
    def __init__(
        self, env: Environment, policy: NetworkPolicy, search: SearchSettings, return_lambda: float
    ) -> None:
        self.env, self.search, self.return_lambda = env, search, return_lambda
        self.policy = NetworkPolicy(policy.network, policy.view)
        self.policy.own_batch = env.num_worlds  # all trees in one call
        self.searcher = Searcher(self.policy, env, search)
        self.memory = np.zeros((env.num_agents, self.policy.state_size), np.float32)
        self.episodes = EpisodeStatistics(env.num_agents)
        self.step = env.reset()
        self._search(np.flatnonzero(self.step.active)[:1])  # compiles before the run's time starts

    def play(
        self, decisions: int, most_steps: int | None
    ) -> tuple[dict[str, Tensor], int, dict[str, float]]:
        """A sample for each decision of each active agent, the steps taken, and figures to log."""
        began, self.steps, rows = time.perf_counter(), 0, []
        moments: list[_Moment] = []
        while len(moments) < decisions and self.steps < (most_steps or np.inf):
            agents = np.flatnonzero(self.step.active)
            found = self._search(agents)
            rows.append(self._samples(agents, found))
            moments.append(self._act(agents, found))
        samples = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        samples["returns"] = self._returns(moments).astype(np.float32)
        if not np.isfinite(samples["returns"]).all():
            raise DivergedError("The environment gave a reward that is NaN or infinite.")
        rate = len(samples["returns"]) * self.search.simulations / (time.perf_counter() - began)
        figures = self.episodes.means() | {"time/simulations_per_second": rate}
        return {name: torch.from_numpy(x) for name, x in samples.items()}, self.steps, figures

    def _search(self, agents: Ints) -> Findings:
        try:
            return self.searcher.search(self.step.obs, self.memory, agents, explore=True)
        except NotFiniteError as error:
            raise DivergedError(str(error)) from error

    def _samples(self, agents: Ints, found: Findings) -> dict[str, Array]:
        row = {f"obs/{key}": self.step.obs[key][agents] for key in self.policy.observation_space}
        row["weights"] = found.conclusion.weights.astype(np.float32)
        if self.searcher.forest.drawn:
            row |= {"samples": found.samples, "drawn_log_probs": -found.root.surprise}
        return row

    def _act(self, agents: Ints, found: Findings) -> _Moment:
        """An episode that begins while an action is held gets the rest of it, unrecorded."""
        count, active = self.env.num_agents, self.step.active.copy()
        actions = np.zeros((count, *found.action.shape[1:]), found.action.dtype)
        actions[agents] = found.action
        (reward, value, final_value), going = np.zeros((3, count)), active.copy()
        bonus = self.search.temperature * (found.root.prior * found.root.surprise).sum(axis=1)
        reward[agents], value[agents] = bonus, bonus + _improved_value(found)
        for _ in range(self.search.repeat):
            acted = self.step.active.copy()
            self.step = step = self.env.step(actions)
            self.episodes.record(step, acted)
            self.steps += int(acted.sum())
            reward[going] += step.reward[going]
            cut_short = np.flatnonzero(going & step.truncated)
            final_value[cut_short] = self._values(step.final_obs, cut_short)
            going &= ~step.ended
        return _Moment(active, active & ~going, reward, value, final_value)

    def _returns(self, moments: list[_Moment]) -> Floats:
        """Lambda-returns that lean on the search's values, and at the very end on the network's."""
        active, ended, rewards, values, final_values = map(np.stack, zip(*moments, strict=True))
        following = np.vstack([values[1:], np.zeros_like(values[:1])])
        agents = np.flatnonzero(self.step.active)
        following[-1, agents] = self._values(self.step.obs, agents)
        next_values = np.where(ended, final_values, following)
        discounts = self.searcher.discount, self.return_lambda
        returns = values + advantages(rewards, values, next_values, ended, *discounts)
        return np.asarray(returns[active])

    def _values(self, obs: Observation, agents: Ints) -> Floats:
        if not len(agents):
            return np.empty(0)
        chosen = {key: rows[agents] for key, rows in obs.items()}
        return np.asarray(self.policy.forward(chosen, self.memory[agents]).value)

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        worlds = {name: torch.from_numpy(x) for name, x in self.env.save_state().items()}
        return self.episodes.save_state(), worlds

    def load_state(self, episodes: dict[str, Any], worlds: dict[str, Tensor]) -> None:
        self.episodes.load_state(episodes)
        self.step = self.env.load_state({name: x.numpy() for name, x in worlds.items()})


def _improved_value(found: Findings) -> Floats:
    """Of the improved policy. The root's own mean also counts the poor actions that were tried."""
    weights = (found.conclusion.weights + 1e-12) * (found.conclusion.visits > 0)
    return np.asarray((weights * found.conclusion.q).sum(axis=1) / weights.sum(axis=1))
