"""Collecting experience: an environment with its statistics, and a network that acts in it."""

import copy
import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.base import DivergedError, Tensors, concatenate, strip_prefix
from hairpin.algorithms.exploration import Exploration
from hairpin.algorithms.fused.network import fuse
from hairpin.algorithms.rollouts import Rollout, compute_advantages, sample_by_advantage
from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.algorithms import PPOSettings
from hairpin.envs.contract import Environment
from hairpin.envs.sampler import read_successes
from hairpin.policy.devices import send
from hairpin.policy.distributions import Distribution
from hairpin.policy.network import ActorCritic, as_tensors
from hairpin.sim.step import Observation, Step

_WINDOW = 100  # episodes, as in Stable-Baselines3
_BATCH_STEP = 64


class Monitor:
    """Steps an environment, and keeps its latest step and statistics of its recent episodes."""

    def __init__(self, env: Environment) -> None:
        self.env, self.last = env, env.reset()
        self.returns, self.lengths = np.zeros(env.num_agents), np.zeros(env.num_agents, np.int64)
        self.recent: dict[str, deque[float]] = {}

    def step(self, actions: Array) -> Step:
        self.lengths += self.last.active
        self.last = step = self.env.step(actions)
        self.returns += step.reward
        if len(ended := np.flatnonzero(step.ended)):
            successes = read_successes(step, ended)
            metrics = {"ep_rew_mean": self.returns[ended], "ep_len_mean": self.lengths[ended]}
            metrics["success_rate"] = successes[~np.isnan(successes)]
            for name, values in metrics.items():
                self.recent.setdefault(name, deque(maxlen=_WINDOW)).extend(values.tolist())
            self.returns[ended] = self.lengths[ended] = 0
        return step

    def expand(self, values: Array) -> Array:
        """Spread rows of the active agents over all agents, with zeros for the others."""
        rows = np.zeros((self.env.num_agents, *values.shape[1:]), values.dtype)
        rows[np.flatnonzero(self.last.active)] = values  # several times as quick as by a mask
        return rows

    def sums(self) -> dict[str, tuple[float, int]]:
        """Give the sum and the count of each statistic, for `pool_means`."""
        return {f"rollout/{name}": (sum(x), len(x)) for name, x in self.recent.items()}

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        state = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        state["recent"] = {name: list(values) for name, values in self.recent.items()}
        return state, {f"env/{k}": torch.from_numpy(v) for k, v in self.env.save_state().items()}

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        self.returns[:], self.lengths[:] = state["returns"], state["lengths"]
        self.recent = {name: deque(values, _WINDOW) for name, values in state["recent"].items()}
        worlds = strip_prefix("env/", tensors)
        self.last = self.env.load_state({name: x.numpy() for name, x in worlds.items()})


class _Transition(NamedTuple):
    """The first four fields have a row for each active agent, and the rest for every agent."""

    obs: Tensors
    output: Tensor
    sample: Tensor
    value: Tensor
    active: Bools
    reward: Floats
    ended: Bools
    truncated: Bools
    event: Ints


class Collector(Monitor):
    def __init__(
        self, env: Environment, network: ActorCritic, exploration: Exploration | None
    ) -> None:
        super().__init__(env)
        self.network, self.fused, self.exploration = network, fuse(network), exploration
        self.memory = torch.zeros(env.num_agents, network.state_size, device=network.device)

    def collect(self, settings: PPOSettings, most_steps: float, seed: int) -> Iterator[None]:
        """Collect a rollout for `take_rollout`, pausing after each step for any thread to go on."""
        self.transitions: list[_Transition] = []
        self.final_inputs: list[tuple[Tensors, Tensor]] = []  # of truncated episodes
        self.reward_sums: Counter[str] = Counter()
        self.steps, self.initial_state = 0, self.memory.clone()
        distribution, rng = self.network.eval().distribution, np.random.default_rng(seed)
        if self.network.device.type != "cpu":
            distribution = copy.deepcopy(distribution).cpu()
        if self.fused is not None:
            self.fused.read_weights()
        for _ in range(settings.rollout_steps):
            self._act(distribution, rng)
            if self.steps >= most_steps:
                break
            yield
        self._rollout = self._finish(settings, rng)

    def take_rollout(self) -> Rollout:
        rollout = self._rollout
        del self._rollout
        return rollout

    def _predict(self) -> tuple[Tensors, Tensor, Tensor]:
        """Give the active agents' observations, and on the processor their outputs and values."""
        agents = np.flatnonzero(self.last.active)
        count = len(agents)
        self.steps += count
        if self.fused is not None:
            obs = {
                key: self.last.obs[key].take(agents, 0) for key in self.network.observation_space
            }
            means, values, _ = self.fused.run(obs, np.arange(count))
            return as_tensors(obs), torch.from_numpy(means), torch.from_numpy(values)
        # Libraries prepare for each size of batch that they meet, so there should be few.
        padding = -count % _BATCH_STEP if count > 4 * _BATCH_STEP else 0
        inputs, memory = self._inputs(self.last.obs, np.concatenate([agents, agents[:padding]]))
        output, value, state = (each[:count] for each in self.network(inputs, memory))
        if self.network.state_size:
            self.memory[agents] = state
        return {key: rows[:count] for key, rows in inputs.items()}, output.cpu(), value.cpu()

    @torch.no_grad()
    def _act(self, distribution: Distribution, rng: np.random.Generator) -> None:
        obs, output, value = self._predict()
        sample = distribution.sample(output, rng)
        # A discrete choice looks sound even when it was made among NaNs.
        if not (np.isfinite(output.numpy()).all() and np.isfinite(sample.numpy()).all()):
            raise DivergedError("The policy gave an action that is NaN or infinite.")
        before = obs, output, sample, value, self.last.active.copy()
        step = self.step(self.expand(distribution.to_action(sample.numpy())))
        if step.truncated.any():
            self.final_inputs.append(self._inputs(step.final_obs, np.flatnonzero(step.truncated)))
        if self.network.state_size:
            self.memory[np.flatnonzero(step.ended)] = 0
        self.reward_sums.update({name: float(x.sum()) for name, x in step.reward_terms.items()})
        event = np.empty(0, int)
        if self.exploration:
            event = self.exploration.number_events(step.events, self.env.num_agents)
        after = step.reward.copy(), step.ended, step.truncated.copy(), event
        self.transitions.append(_Transition(*before, *after))

    @torch.no_grad()
    def _finish(self, settings: PPOSettings, rng: np.random.Generator) -> Rollout:
        observed, outputs, samples, estimates, *columns = zip(*self.transitions, strict=True)
        active, rewards, ended, truncated, events = map(np.stack, columns)
        values, places = np.zeros(active.shape, np.float32), np.flatnonzero(active)
        values.put(places, torch.cat(estimates).numpy())
        self.transitions = []
        next_values = np.vstack([values[1:], np.zeros_like(values[:1])]) * ~ended
        running = np.flatnonzero(self.last.active & ~ended[-1])
        last = self._estimate_values([*self.final_inputs, self._inputs(self.last.obs, running)])
        next_values[truncated], next_values[-1, running] = np.split(last, [truncated.sum()])
        discounts = settings.gamma, settings.gae_lambda
        advantages = compute_advantages(rewards, values, next_values, ended, *discounts).take(
            places
        )
        _check_finite(rewards, advantages)

        kept: Ints = np.arange(self.steps)
        weights: Floats = np.ones(self.steps, np.float32)
        if settings.sample_share < 1 and self.network.lstm is None:
            count = math.ceil(settings.sample_share * self.steps)
            kept, weights = sample_by_advantage(advantages, count, rng)
            firsts = np.cumsum([0, *map(len, samples)])
            by_step = np.split(kept, np.searchsorted(kept, firsts[1:-1]))
            observed = tuple(
                {key: x.index_select(0, self._send(rows - first)) for key, x in obs.items()}
                for obs, rows, first in zip(observed, by_step, firsts, strict=False)
            )
        obs = concatenate(observed)
        _check_observations(obs)
        hints = np.empty(0, int)
        if self.exploration:
            hints = self.exploration.make_hints(events, ended).take(places[kept])
        output, sample = (self._send(torch.cat(x).numpy()[kept]) for x in (outputs, samples))
        rows = np.full(active.shape, -1, np.int32)
        rows.put(places, np.arange(self.steps))
        return Rollout(
            obs=obs,
            samples=sample,
            log_probs=self.network.distribution.log_prob(output, sample),
            values=self._send(values.take(places[kept])),
            advantages=self._send(advantages[kept].astype(np.float32)),
            weights=self._send(weights),
            hints=self._send(hints),
            rows=rows,
            ended=ended,
            initial_state=self.initial_state,
        )

    def sums(self) -> dict[str, tuple[float, int]]:
        terms = {f"reward/{name}": (x, self.steps) for name, x in self.reward_sums.items()}
        return super().sums() | terms

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        state, tensors = super().save_state()
        return state, tensors | {"memory": self.memory}

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        super().load_state(state, tensors)
        self.memory = tensors["memory"].to(self.network.device)

    def _inputs(self, obs: Observation, agents: Ints) -> tuple[Tensors, Tensor]:
        keys = self.network.observation_space
        chosen = {key: self._send(obs[key].take(agents, axis=0)) for key in keys}
        return chosen, self.memory.index_select(0, self._send(agents))

    def _estimate_values(self, inputs: Sequence[tuple[Tensors, Tensor]]) -> Floats:
        obs, memories = zip(*inputs, strict=True)
        if not len(memory := torch.cat(memories)):
            return np.empty(0, np.float32)
        if self.fused is not None:
            arrays = {key: rows.numpy() for key, rows in concatenate(obs).items()}
            return self.fused.run(arrays, np.arange(len(memory)))[1]
        return np.asarray(self.network(concatenate(obs), memory).value.numpy(force=True))

    def _send(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self.network.device)


def _check_finite(rewards: Floats, advantages: Floats) -> None:
    """Running statistics take these in without a gradient step, and so without its check."""
    if not np.isfinite(rewards).all():
        raise DivergedError("The environment gave a reward that is NaN or infinite.")
    if not np.isfinite(advantages).all():
        raise DivergedError("The critic gave a value that is NaN or infinite.")


def _check_observations(obs: Tensors) -> None:
    for key, rows in obs.items():
        if rows.is_floating_point() and not torch.stack(rows.aminmax()).isfinite().all():
            raise DivergedError(f"The environment gave NaN or infinity in the observation '{key}'.")
