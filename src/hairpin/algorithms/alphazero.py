"""AlphaZero: a network that learns from a search which the network itself guides."""

import math
import time
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.adam import Adam
from hairpin.algorithms.base import (
    DivergedError,
    Learner,
    RunContext,
    Tensors,
    add_prefix,
    average_rows,
    clip_gradient,
    concatenate,
    load_weights,
    make_policy,
    pool_means,
    save_weights,
    strip_prefix,
    update_value_scale,
)
from hairpin.algorithms.collector import Monitor
from hairpin.algorithms.rollouts import compute_advantages
from hairpin.arrays import Array, Floats, Ints
from hairpin.config.algorithms import AlphaZeroSettings, SearchSettings, schedule_factor
from hairpin.envs.contract import Environment
from hairpin.envs.gym_model import check_copies
from hairpin.errors import InputError
from hairpin.loading.environments import make_training_environment
from hairpin.policy.devices import torch_threads
from hairpin.policy.distributions import Categorical
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.policy import search_settings
from hairpin.policy.search.searcher import Searcher, SearchResult
from hairpin.sim.seeds import derive_seed
from hairpin.sim.step import NotFiniteError, Observation

_MOST_BYTES = 64 * 2**20  # of the replay buffer, all of which is written with each saved state
_FIRST_BONUS, _BONUS_RATE, _BONUS_RANGE = 0.05, 0.01, (1e-3, 10.0)


class ReplayBuffer:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: Tensors = {}

    def add(self, samples: Tensors) -> None:
        """The oldest make room, but none of `samples` is dropped."""
        count = len(next(iter(samples.values())))
        fitting = _MOST_BYTES * count // sum(each.nbytes for each in samples.values())
        kept = max(min(self.capacity, fitting) - count, 0)
        self.columns = {
            name: torch.cat([new, self.columns.get(name, new[:0])[:kept]])
            for name, new in samples.items()
        }

    def sample(self, count: int, rng: np.random.Generator) -> Tensors:
        rows = torch.from_numpy(rng.integers(len(next(iter(self.columns.values()))), size=count))
        return {name: column.index_select(0, rows) for name, column in self.columns.items()}


class AlphaZero(Learner):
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
        self.policy = NetworkPolicy(policy.network, policy.view)
        self.policy.own_batch = env.num_worlds  # all trees in one call
        self.searcher = Searcher(self.policy, env, search)
        self.memory = np.zeros((env.num_agents, self.policy.state_size), np.float32)
        self.monitor = Monitor(env)
        self._search(np.flatnonzero(self.monitor.last.active)[:1])  # compiles before time starts
        self.optimiser = Adam(self.network.parameters(), eps=1e-5)
        self.replay, self.rng = ReplayBuffer(settings.replay), np.random.default_rng(seed)
        self.target_entropy, self.bonus = None, 0.0
        is_discrete = isinstance(self.network.distribution, Categorical)
        if settings.target_entropy is not None and not is_discrete:
            self.target_entropy = settings.target_entropy * math.prod(env.action_space.shape or ())
            self.bonus = _FIRST_BONUS

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        began = time.perf_counter()
        with torch_threads(1):
            samples = self.collect(self.settings.rollout_steps, most_steps)
        simulations = len(samples["returns"]) * self.searcher.settings.simulations
        metrics = pool_means([self.monitor.sums()])
        metrics["time/simulations_per_second"] = simulations / (time.perf_counter() - began)
        with torch_threads(self.threads):
            metrics |= self.update(samples, progress)
        self.iterations += 1
        return metrics

    def collect(self, decisions: int, most_steps: int | None = None) -> Tensors:
        """Search and act, and give a sample for each decision of each active agent."""
        limit, rows = self.steps + (most_steps or math.inf), []
        transitions: list[tuple[Array, ...]] = []
        while len(transitions) < decisions and self.steps < limit:
            obs, agents = self.monitor.last.obs, np.flatnonzero(self.monitor.last.active)
            found = self._search(agents)
            row = {f"obs/{key}": obs[key][agents] for key in self.policy.observation_space}
            row["weights"] = found.summary.weights.astype(np.float32)
            if self.searcher.drawn:
                row |= {"samples": found.samples, "drawn_log_probs": -found.root.surprise}
            rows.append({name: torch.from_numpy(values) for name, values in row.items()})
            transitions.append(self._act(agents, found))
        returns = self._compute_returns(*map(np.stack, zip(*transitions, strict=True)))
        if not np.isfinite(returns).all():
            raise DivergedError("The environment gave a reward that is NaN or infinite.")
        return concatenate(rows) | {"returns": torch.from_numpy(returns)}

    def _search(self, agents: Ints) -> SearchResult:
        try:
            return self.searcher.search(self.monitor.last.obs, self.memory, agents, explore=True)
        except NotFiniteError as error:
            raise DivergedError(str(error)) from error

    def _act(self, agents: Ints, found: SearchResult) -> tuple[Array, ...]:
        """Hold the search's actions for one decision, and give a row for `_compute_returns`.

        An episode that begins meanwhile gets the rest of the action, unrecorded.
        """
        search, monitor, edges = self.searcher.settings, self.monitor, found.summary
        active, actions = monitor.last.active.copy(), monitor.expand(found.action)
        (reward, value, final_value), running = np.zeros((3, len(active))), active.copy()
        bonus = search.temperature * (found.root.prior * found.root.surprise).sum(axis=1)
        # This is the improved policy's value. The root's own mean also counts poor actions.
        weights = (edges.weights + 1e-12) * (edges.visits > 0)
        reward[agents] = bonus
        value[agents] = bonus + (weights * edges.q).sum(axis=1) / weights.sum(axis=1)
        for _ in range(search.repeat):
            self.steps += int(monitor.last.active.sum())
            step = monitor.step(actions)
            reward[running] += step.reward[running]
            truncated = np.flatnonzero(running & step.truncated)
            final_value[truncated] = self._estimate_values(step.final_obs, truncated)
            running &= ~step.ended
        return active, active & ~running, reward, value, final_value

    def _compute_returns(
        self, active: Array, ended: Array, rewards: Floats, values: Floats, final_values: Floats
    ) -> Floats:
        """Compute the active agents' lambda-returns, from arrays of [decisions, agents].

        They bootstrap from the search's `values`, and at the very end from the network's.
        """
        following = np.vstack([values[1:], np.zeros_like(values[:1])])
        agents = np.flatnonzero(self.monitor.last.active)
        following[-1, agents] = self._estimate_values(self.monitor.last.obs, agents)
        next_values = np.where(ended, final_values, following)
        discounts = self.searcher.discount, self.settings.return_lambda
        returns = values + compute_advantages(rewards, values, next_values, ended, *discounts)
        return np.asarray(returns[active], np.float32)

    def _estimate_values(self, obs: Observation, agents: Ints) -> Floats:
        if not len(agents):
            return np.empty(0)
        chosen = {key: rows[agents] for key, rows in obs.items()}
        return np.asarray(self.policy.forward(chosen, self.memory[agents]).value)

    def update(self, fresh: Tensors, progress: float) -> dict[str, float]:
        settings, network = self.settings, self.network
        rate = settings.learning_rate * schedule_factor(settings.learning_rate_schedule, progress)
        self.optimiser.rate = rate
        self.replay.add(fresh)
        network.update_statistics(strip_prefix("obs/", self._to_device(fresh)))
        moments = torch.std_mean(self.replay.columns["returns"], correction=0)
        std, mean = (each.to(network.device) for each in moments)
        update_value_scale(network, mean, std, self.iterations + 1)

        network.train()
        count = math.ceil(settings.reuse * len(fresh["returns"]) / settings.minibatch)
        batches = (self.replay.sample(settings.minibatch, self.rng) for _ in range(count))
        metrics = average_rows([self._train_on(self._to_device(batch)) for batch in batches])
        metrics |= {"value_error": math.sqrt(metrics.pop("value_loss")), "learning_rate": rate}
        if self.target_entropy is not None:
            metrics["entropy_weight"] = self.bonus
        return add_prefix("train/", metrics)

    def _train_on(self, batch: Tensors) -> dict[str, float]:
        network, targets = self.network, batch["weights"]  # [n, width], over each root's actions
        output, value, _ = network(strip_prefix("obs/", batch), targets[:, :0])
        if "samples" in batch:
            repeated, samples = output.repeat_interleave(targets.shape[1], 0), batch["samples"]
            log_probs = network.distribution.log_prob(repeated, samples.flatten(0, 1))
            log_probs = log_probs.view(targets.shape)
        else:
            log_probs = output.log_softmax(1)
        terms = {
            "policy_loss": -(targets * log_probs).sum(1).mean(),
            "entropy": network.distribution.entropy(output).mean(),
            "value_loss": (value - batch["returns"]).square().mean(),
        }
        loss = terms["policy_loss"] - self.bonus * terms["entropy"]
        loss = loss + self.settings.value_weight * terms["value_loss"] / network.value_scale**2
        self.optimiser.zero_grad()
        loss.backward()
        clip_gradient(self.optimiser, loss, self.settings.max_grad_norm)
        self.optimiser.step()
        terms["search_kl"] = compute_kl(targets, log_probs.detach(), batch.get("drawn_log_probs"))
        metrics = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
        if self.target_entropy is not None:
            change = math.exp(_BONUS_RATE * math.tanh(self.target_entropy - metrics["entropy"]))
            self.bonus = float(np.clip(self.bonus * change, *_BONUS_RANGE))
        return metrics

    def _to_device(self, tensors: Tensors) -> Tensors:
        return {name: each.to(self.network.device) for name, each in tensors.items()}

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        episodes, tensors = self.monitor.save_state()
        tensors |= save_weights(self.network, self.optimiser) | {"torch_rng": torch.get_rng_state()}
        tensors |= add_prefix("replay/", self.replay.columns)
        counters = {"steps": self.steps, "iterations": self.iterations, "bonus": self.bonus}
        return counters | {"rng": self.rng.bit_generator.state, "episodes": episodes}, tensors

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        self.steps, self.iterations = state["steps"], state["iterations"]
        self.bonus, self.rng.bit_generator.state = state["bonus"], state["rng"]
        load_weights(self.network, self.optimiser, tensors)
        self.monitor.load_state(state["episodes"], tensors)
        self.replay.columns = strip_prefix("replay/", tensors)
        torch.set_rng_state(tensors["torch_rng"])


def compute_kl(targets: Tensor, log_probs: Tensor, drawn_log_probs: Tensor | None) -> Tensor:
    """Compute the policy's mean KL divergence from the search's targets, over each root's actions.

    Draws already follow the policy that made them, so among them the present policy weighs each
    by how much likelier it has become.
    """
    if drawn_log_probs is not None:
        log_probs = (log_probs - drawn_log_probs).log_softmax(1)
    return (torch.xlogy(targets, targets) - targets * log_probs).sum(1).mean()


def build(context: RunContext) -> tuple[NetworkPolicy, AlphaZero]:
    config, settings = context.config, context.config.alphazero
    if config.search.simulations < 2:
        raise InputError(
            "AlphaZero learns by comparing actions, so search.simulations must be at least 2."
        )
    if config.network.lstm:
        raise InputError("AlphaZero learns from single steps, so network.lstm must be 0.")
    if not config.env.capabilities.has_maps:
        check_copies(config.env)  # before many more are made
    env = make_training_environment(config, context.split.training, settings.worlds)
    context.stack.enter_context(closing(env))
    if env.simulator and len(env.simulator.scenes) < len(env.scenes):
        raise InputError(
            f"AlphaZero needs all its maps at once: raise training.pool to {len(env.scenes)}."
        )
    policy, seed = make_policy(context, env), derive_seed(config.seed, "learner")
    search = search_settings(config)
    return policy, AlphaZero(env, policy, settings, search, seed, config.threads or 1)
