"""Collecting experience: an environment with its statistics, advantages, and PPO's rollouts."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.base import DivergedError, Tensors, concatenate, strip_prefix
from hairpin.algorithms.exploration import Exploration
from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.envs.contract import Environment
from hairpin.envs.sampler import read_successes
from hairpin.policy.devices import fetch, send
from hairpin.policy.distributions import Distribution
from hairpin.policy.network import ActorCritic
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
        rows[self.last.active] = values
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


def compute_advantages(
    rewards: Floats, values: Floats, next_values: Floats, ended: Bools, gamma: float, lam: float
) -> Floats:
    """Compute generalised advantage estimates, from arrays of [steps, agents].

    `next_values` is the value of the state that each step led to within its own episode: zero after
    termination, and that of the final observation at a time limit.
    """
    estimates = rewards + gamma * next_values - values
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += gamma * lam * ~ended[t] * estimates[t + 1]
    return estimates


@dataclass(frozen=True)
class Rollout:
    """Holds one sample for each step of each active agent, on the network's device."""

    obs: Tensors
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    hints: Tensor  # for the exploration loss
    # For replaying sequences through an LSTM:
    rows: Ints  # [steps, agents] index of each sample, or -1
    ended: Bools  # [steps, agents]
    initial_state: Tensor  # [agents, state_size]


def merge_rollouts(parts: Sequence[Rollout]) -> Rollout:
    """Merge rollouts of as many steps each into one over all their agents."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(each.values) for each in parts[:-1])])
    rows = [np.where(x.rows < 0, -1, x.rows + n) for x, n in zip(parts, starts, strict=True)]
    names = "samples", "log_probs", "values", "advantages", "hints", "initial_state"
    return Rollout(
        obs=concatenate([each.obs for each in parts]),
        rows=np.hstack(rows),
        ended=np.hstack([each.ended for each in parts]),
        **{name: torch.cat([getattr(each, name) for each in parts]) for name in names},
    )


class _Transition(NamedTuple):
    """The first three fields have a row for each active agent, and the rest for every agent."""

    obs: Tensors
    output: Tensor
    sample: Tensor
    active: Bools
    value: Floats
    reward: Floats
    ended: Bools
    truncated: Bools
    event: Ints


class Collector(Monitor):
    """A rollout is `begin`, then `predict` and `act` for each step, then `finish`.

    Between `predict` and `act` a GPU is at work, and the processor is free for another collector.
    """

    def __init__(
        self, env: Environment, network: ActorCritic, exploration: Exploration | None
    ) -> None:
        super().__init__(env)
        self.network, self.exploration = network, exploration
        self.memory = torch.zeros(env.num_agents, network.state_size, device=network.device)

    def begin(self) -> None:
        self.transitions: list[_Transition] = []
        self.final_inputs: list[tuple[Tensors, Tensor]] = []  # of truncated episodes
        self.reward_sums: Counter[str] = Counter()
        self.steps, self.initial_state = 0, self.memory.clone()

    def predict(self) -> None:
        agents = np.flatnonzero(self.last.active)
        count = len(agents)
        # Libraries prepare for each size of batch that they meet, so there should be few.
        padding = -count % _BATCH_STEP if count > 4 * _BATCH_STEP else 0
        obs, memory = self._inputs(self.last.obs, np.concatenate([agents, agents[:padding]]))
        output, value, state = (each[:count] for each in self.network(obs, memory))
        if self.network.state_size:
            self.memory[agents] = state
        self.obs = {key: rows[:count] for key, rows in obs.items()}
        self.await_prediction, self.steps = fetch(output, value), self.steps + count

    def act(self, distribution: Distribution, rng: np.random.Generator) -> None:
        """`distribution` is the network's, on the processor."""
        output, value = self.await_prediction()
        sample = distribution.sample(output, rng)
        # A discrete choice looks sound even when it was made among NaNs.
        if not (output.isfinite().all() and sample.isfinite().all()):
            raise DivergedError("The policy gave an action that is NaN or infinite.")
        before = self.obs, output, sample, self.last.active.copy(), self.expand(value.numpy())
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

    def finish(self, gamma: float, gae_lambda: float) -> Rollout:
        observed, outputs, samples, *columns = zip(*self.transitions, strict=True)
        active, values, rewards, ended, truncated, events = map(np.stack, columns)
        self.transitions = []
        next_values = np.vstack([values[1:], np.zeros_like(values[:1])]) * ~ended
        running = np.flatnonzero(self.last.active & ~ended[-1])
        last = self._estimate_values([*self.final_inputs, self._inputs(self.last.obs, running)])
        next_values[truncated], next_values[-1, running] = np.split(last, [truncated.sum()])
        advantages = compute_advantages(rewards, values, next_values, ended, gamma, gae_lambda)
        obs, advantages = concatenate(observed), advantages[active]
        _check_finite(rewards, obs, advantages)
        hints = self.exploration.make_hints(events, ended)[active] if self.exploration else events
        output, sample = (send(torch.cat(x), self.network.device) for x in (outputs, samples))
        return Rollout(
            obs=obs,
            samples=sample,
            log_probs=self.network.distribution.log_prob(output, sample),
            values=self._send(values[active]),
            advantages=self._send(advantages.astype(np.float32)),
            hints=self._send(hints.ravel()),
            rows=np.where(active, active.cumsum().reshape(active.shape) - 1, -1),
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
        return chosen, self.memory[self._send(agents)]

    def _estimate_values(self, inputs: Sequence[tuple[Tensors, Tensor]]) -> Floats:
        obs, memories = zip(*inputs, strict=True)
        if not len(memory := torch.cat(memories)):
            return np.empty(0, np.float32)
        return np.asarray(self.network(concatenate(obs), memory).value.numpy(force=True))

    def _send(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self.network.device)


def _check_finite(rewards: Floats, obs: Tensors, advantages: Floats) -> None:
    """Running statistics take these in without a gradient step, and so without its check."""
    if not np.isfinite(rewards).all():
        raise DivergedError("The environment gave a reward that is NaN or infinite.")
    for key, rows in obs.items():
        if rows.is_floating_point() and not torch.stack(rows.aminmax()).isfinite().all():
            raise DivergedError(f"The environment gave NaN or infinity in the observation '{key}'.")
    if not np.isfinite(advantages).all():
        raise DivergedError("The critic gave a value that is NaN or infinite.")
