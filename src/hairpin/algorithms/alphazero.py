"""AlphaZero: a network that learns from a search which the network itself guides."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.base import (
    DivergedError,
    Materials,
    load_weights,
    prefixed,
    save_weights,
    under,
)
from hairpin.algorithms.episodes import EpisodeStatistics
from hairpin.algorithms.ppo import new_policy
from hairpin.algorithms.rollouts import advantages
from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.algorithms import AlphaZeroSettings, SearchSettings, remaining
from hairpin.envs.contract import Environment
from hairpin.envs.gym_batch import GymBatch
from hairpin.envs.gym_model import check_copies
from hairpin.envs.sampler import SampledSimulator
from hairpin.errors import InputError
from hairpin.loading.environments import make_training_environment
from hairpin.policy.devices import torch_threads
from hairpin.policy.distributions import Categorical
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.policy import search_settings
from hairpin.policy.search.searcher import Searcher, SearchResult
from hairpin.sim.seeds import derive_seed
from hairpin.sim.step import NotFiniteError, Observation

_MOST_BYTES = 64 * 2**20  # all of it is written with each saved state


class Replay:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: dict[str, Tensor] = {}

    def add(self, samples: Mapping[str, Tensor]) -> None:
        """The oldest make room, but none of `samples` is dropped."""
        count = len(next(iter(samples.values())))
        fitting = _MOST_BYTES * count // sum(each.nbytes for each in samples.values())
        kept = max(min(self.capacity, fitting) - count, 0)
        self.columns = {
            name: torch.cat([new, self.columns.get(name, new[:0])[:kept]])
            for name, new in samples.items()
        }

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        rows = torch.from_numpy(rng.integers(len(next(iter(self.columns.values()))), size=count))
        return {name: column.index_select(0, rows) for name, column in self.columns.items()}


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
        self.searcher = Searcher(self.policy, getattr(env, "simulator", env), search)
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

    def _search(self, agents: Ints) -> SearchResult:
        try:
            return self.searcher.search(self.step.obs, self.memory, agents, explore=True)
        except NotFiniteError as error:
            raise DivergedError(str(error)) from error

    def _samples(self, agents: Ints, found: SearchResult) -> dict[str, Array]:
        row = {f"obs/{key}": self.step.obs[key][agents] for key in self.policy.observation_space}
        row["weights"] = found.conclusion.weights.astype(np.float32)
        if self.searcher.forest.drawn:
            row |= {"samples": found.samples, "drawn_log_probs": -found.root.surprise}
        return row

    def _act(self, agents: Ints, found: SearchResult) -> _Moment:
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


def _improved_value(found: SearchResult) -> Floats:
    """Of the improved policy. The root's own mean also counts the poor actions that were tried."""
    weights = (found.conclusion.weights + 1e-12) * (found.conclusion.visits > 0)
    return np.asarray((weights * found.conclusion.q).sum(axis=1) / weights.sum(axis=1))


_VALUE_SCALE_RATE = 0.1
_FIRST_BONUS, _BONUS_RATE, _BONUS_RANGE = 0.05, 0.01, (1e-3, 10.0)


class AlphaZero:
    is_done = False

    def __init__(
        self,
        env: Environment,
        policy: NetworkPolicy,
        settings: AlphaZeroSettings,
        search: SearchSettings,
        seed: int,
        threads: int,
    ) -> None:
        self.network, self.settings, self.threads = policy.network, settings, threads
        self.player = Player(env, policy, search, settings.return_lambda)
        self.optimiser = torch.optim.Adam(self.network.parameters(), eps=1e-5, fused=True)
        self.replay, self.rng = Replay(settings.replay), np.random.default_rng(seed)
        self.target_entropy, self.bonus = None, 0.0
        is_discrete = isinstance(self.network.distribution, Categorical)
        if settings.target_entropy is not None and not is_discrete:
            self.target_entropy = settings.target_entropy * math.prod(env.action_space.shape or ())
            self.bonus = _FIRST_BONUS
        self.steps = self.iterations = 0

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        with torch_threads(1):
            samples, steps, figures = self.player.play(self.settings.rollout_steps, most_steps)
        self.steps += steps
        with torch_threads(self.threads):
            figures |= self.update(samples, progress)
        self.iterations += 1
        return figures

    def update(self, fresh: dict[str, Tensor], progress: float) -> dict[str, float]:
        settings, network = self.settings, self.network
        rate = settings.learning_rate * remaining(settings.learning_rate_schedule, progress)
        self.optimiser.param_groups[0]["lr"] = rate
        self.replay.add(fresh)
        network.update_statistics(under("obs/", self._on_device(fresh)))
        spread, mean = torch.std_mean(self.replay.columns["returns"], correction=0)
        share = max(_VALUE_SCALE_RATE, 1 / (self.iterations + 1))
        scale = network.value_scale.lerp(spread.to(network.device), share).clamp_min(1e-3)
        network.rescale_value(network.value_mean.lerp(mean.to(network.device), share), scale)

        network.train()
        count = math.ceil(settings.reuse * len(fresh["returns"]) / settings.minibatch)
        batches = (self.replay.draw(settings.minibatch, self.rng) for _ in range(count))
        history = [self._descend(self._on_device(batch)) for batch in batches]
        figures = {name: float(np.mean([row[name] for row in history])) for name in history[0]}
        figures["value_error"] = math.sqrt(figures.pop("value_loss"))
        figures["learning_rate"] = rate
        if self.target_entropy is not None:
            figures["entropy_weight"] = self.bonus
        return {f"train/{name}": value for name, value in figures.items()}

    def _descend(self, batch: Mapping[str, Tensor]) -> dict[str, float]:
        network, targets = self.network, batch["weights"]
        output, value, _ = network(under("obs/", batch), targets[:, :0])
        log_probs = self._log_probs(output, batch)
        terms = {
            "policy_loss": -(targets * log_probs).sum(1).mean(),
            "entropy": network.distribution.entropy(output).mean(),
            "value_loss": (value - batch["returns"]).square().mean(),
        }
        loss = terms["policy_loss"] - self.bonus * terms["entropy"]
        loss = loss + self.settings.value_weight * terms["value_loss"] / network.value_scale**2
        self.optimiser.zero_grad()
        loss.backward()
        weights, limit = self.optimiser.param_groups[0]["params"], self.settings.max_grad_norm
        if not (loss + torch.nn.utils.clip_grad_norm_(weights, limit)).isfinite():
            raise DivergedError("The loss or its gradient became NaN or infinite.")
        self.optimiser.step()
        terms["search_kl"] = divergence(targets, log_probs.detach(), batch.get("drawn_log_probs"))
        figures = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
        if self.target_entropy is not None:
            change = math.exp(_BONUS_RATE * math.tanh(self.target_entropy - figures["entropy"]))
            self.bonus = float(np.clip(self.bonus * change, *_BONUS_RANGE))
        return figures

    def _log_probs(self, output: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """[n, width] of the actions at each root."""
        if "samples" not in batch:
            return output.log_softmax(1)
        samples = batch["samples"]
        repeated = output.repeat_interleave(samples.shape[1], 0)
        return self.network.distribution.log_prob(repeated, samples.flatten(0, 1)).view(
            samples.shape[:2]
        )

    def _on_device(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: each.to(self.network.device) for name, each in tensors.items()}

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        episodes, worlds = self.player.save_state()
        tensors = save_weights(self.network, self.optimiser) | prefixed("env/", worlds)
        tensors |= prefixed("replay/", self.replay.columns) | {"torch_rng": torch.get_rng_state()}
        counters = {"steps": self.steps, "iterations": self.iterations, "bonus": self.bonus}
        return counters | {"rng": self.rng.bit_generator.state, "episodes": episodes}, tensors

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self.steps, self.iterations = state["steps"], state["iterations"]
        self.bonus, self.rng.bit_generator.state = state["bonus"], state["rng"]
        load_weights(self.network, self.optimiser, tensors)
        self.player.load_state(state["episodes"], under("env/", tensors))
        self.replay.columns = under("replay/", tensors)
        torch.set_rng_state(tensors["torch_rng"])


def divergence(targets: Tensor, log_probs: Tensor, drawn_log_probs: Tensor | None) -> Tensor:
    """The mean KL divergence of the policy from the search's targets, over each root's actions.

    Draws already follow the policy that made them, so among them the present policy weighs each
    by how much likelier it has become.
    """
    if drawn_log_probs is not None:
        log_probs = (log_probs - drawn_log_probs).log_softmax(1)
    return (torch.xlogy(targets, targets) - targets * log_probs).sum(1).mean()


def assemble(materials: Materials) -> tuple[NetworkPolicy, AlphaZero]:
    config, settings = materials.config, materials.config.alphazero
    if config.search.simulations < 2:
        raise InputError(
            "AlphaZero learns by comparing actions, so search.simulations must be at least 2."
        )
    if config.network.lstm:
        raise InputError("AlphaZero learns from single steps, so network.lstm must be 0.")
    if isinstance(materials.validation_env, GymBatch):
        check_copies(config.env)  # before many more are made
    env = make_training_environment(config, materials.split.training, settings.worlds)
    materials.stack.enter_context(closing(env))
    if isinstance(env, SampledSimulator) and env.sampler.changes_pools:
        raise InputError(
            f"AlphaZero needs all its maps at once: raise training.pool to {len(env.scenes)}."
        )
    policy, seed = new_policy(materials, env), derive_seed(config.seed, "learner")
    search = search_settings(config)
    return policy, AlphaZero(env, policy, settings, search, seed, config.threads or 1)
