"""Driving a network through an environment, to gather what PPO learns from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.base import DivergedError, under
from hairpin.algorithms.episodes import EpisodeStatistics
from hairpin.algorithms.exploration import Exploration
from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.algorithms import PPOSettings
from hairpin.envs.contract import Environment
from hairpin.policy.devices import fetch, send
from hairpin.policy.distributions import Distribution
from hairpin.policy.network import ActorCritic
from hairpin.sim.step import Observation

_BATCH_STEP = 64


def advantages(
    rewards: Floats, values: Floats, next_values: Floats, ended: Bools, gamma: float, lam: float
) -> Floats:
    """Generalised advantage estimates, from arrays of [steps, agents].

    `next_values` is the value of the state that each step led to within its own episode: zero after
    termination, and that of the final observation at a time limit.
    """
    estimates = rewards + gamma * next_values - values
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += gamma * lam * ~ended[t] * estimates[t + 1]
    return estimates


@dataclass(frozen=True)
class Rollout:
    """One sample for each step of each active agent. Tensors are on the network's device."""

    obs: dict[str, Tensor]
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    hints: Tensor  # for the exploration loss
    # For replaying sequences through an LSTM:
    rows: Ints  # [steps, agents] index of each sample, or -1
    ended: Bools  # [steps, agents]
    initial_state: Tensor  # [agents, state_size]


def joined(parts: Sequence[Rollout]) -> Rollout:
    """Rollouts of as many steps each, as one over all their agents."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(each.values) for each in parts[:-1])])
    rows = [np.where(x.rows < 0, -1, x.rows + n) for x, n in zip(parts, starts, strict=True)]
    names = "samples", "log_probs", "values", "advantages", "hints", "initial_state"
    return Rollout(
        obs=_stacked([each.obs for each in parts]),
        rows=np.hstack(rows),
        ended=np.hstack([each.ended for each in parts]),
        **{name: torch.cat([getattr(each, name) for each in parts]) for name in names},
    )


class _Seen(NamedTuple):
    """What the network takes, for some of the agents."""

    obs: dict[str, Tensor]
    memory: Tensor


class _Moment(NamedTuple):
    """One step. The first three are of active agents, and the rest of all."""

    obs: dict[str, Tensor]
    output: Tensor
    sample: Tensor
    active: Bools
    ended: Bools
    reward: Floats
    value: Floats
    truncated: Bools
    mark: Ints


class Collector:
    """A rollout is `begin`, then `ask` and `act` for each step, then `finish`.

    Between `ask` and `act` a GPU is at work, and the processor is free for another collector.
    """

    def __init__(
        self, env: Environment, network: ActorCritic, exploration: Exploration | None
    ) -> None:
        self.env, self.network, self.exploration = env, network, exploration
        self.episodes = EpisodeStatistics(env.num_agents)
        self.memory = torch.zeros(env.num_agents, network.state_size, device=network.device)
        self.step = env.reset()

    def begin(self) -> None:
        self.moments: list[_Moment] = []
        self.cut_short: list[_Seen] = []
        self.reward_sums: Counter[str] = Counter()
        self.initial_state = self.memory.clone()

    def ask(self) -> None:
        self.agents = np.flatnonzero(self.step.active)
        count = len(self.agents)
        # Libraries prepare for each size of batch that they meet, so there should be few.
        spare = -count % _BATCH_STEP if count > 4 * _BATCH_STEP else 0
        seen = self._seen(self.step.obs, np.concatenate([self.agents, self.agents[:spare]]))
        output, value, state = (each[:count] for each in self.network(*seen))
        self.obs = {key: rows[:count] for key, rows in seen.obs.items()}
        if self.network.state_size:
            self.memory[self.agents] = state
        self.answer = fetch(output, value)

    def act(self, distribution: Distribution, rng: np.random.Generator) -> None:
        """`distribution` is the network's, on the processor."""
        output, value = self.answer()
        sample = distribution.sample(output, rng)
        # A discrete choice looks sound even when it was made among NaNs.
        if not (output.isfinite().all() and sample.isfinite().all()):
            raise DivergedError("The policy gave an action that is NaN or infinite.")
        count, active = self.env.num_agents, self.step.active.copy()
        self.step = step = self.env.step(self._for_all(distribution.to_action(sample.numpy())))
        ended, truncated = step.ended, step.truncated.copy()
        if truncated.any():
            self.cut_short.append(self._seen(step.final_obs, np.flatnonzero(truncated)))
        if self.network.state_size:
            self.memory[np.flatnonzero(ended)] = 0
        self.episodes.record(step, active)
        self.reward_sums.update({name: float(x.sum()) for name, x in step.reward_terms.items()})
        mark = self.exploration.marks(step.events, count) if self.exploration else np.empty(0, int)
        of_all = active, ended, step.reward.copy(), self._for_all(value.numpy()), truncated, mark
        self.moments.append(_Moment(self.obs, output, sample, *of_all))

    def finish(self, settings: PPOSettings) -> Rollout:
        seen, outputs, samples, *columns = zip(*self.moments, strict=True)
        active, ended, rewards, values, truncated, marks = map(np.stack, columns)
        self.moments = []
        next_values = np.vstack([values[1:], np.zeros_like(values[:1])]) * ~ended
        going_on = np.flatnonzero(self.step.active & ~ended[-1])
        last = self._values([*self.cut_short, self._seen(self.step.obs, going_on)])
        next_values[truncated], next_values[-1, going_on] = np.split(last, [truncated.sum()])
        discounts = settings.gamma, settings.gae_lambda
        estimates = advantages(rewards, values, next_values, ended, *discounts)[active]
        obs = _stacked(seen)
        _check_finite(rewards, obs, estimates)
        hints = self.exploration.hints(marks, ended)[active] if self.exploration else marks[0]
        output, sample = (send(torch.cat(x), self.network.device) for x in (outputs, samples))
        return Rollout(
            obs=obs,
            samples=sample,
            log_probs=self.network.distribution.log_prob(output, sample),
            values=self._sent(values[active]),
            advantages=self._sent(estimates.astype(np.float32)),
            hints=self._sent(hints),
            rows=np.where(active, active.cumsum().reshape(active.shape) - 1, -1),
            ended=ended,
            initial_state=self.initial_state,
        )

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        env = {f"env/{name}": torch.from_numpy(v) for name, v in self.env.save_state().items()}
        return self.episodes.save_state(), {"memory": self.memory, **env}

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self.episodes.load_state(state)
        self.memory = tensors["memory"].to(self.network.device)
        self.step = self.env.load_state({k: v.numpy() for k, v in under("env/", tensors).items()})

    def _seen(self, obs: Observation, agents: Ints) -> _Seen:
        keys = self.network.observation_space
        chosen = {key: self._sent(obs[key].take(agents, axis=0)) for key in keys}
        return _Seen(chosen, self.memory[self._sent(agents)])

    def _values(self, parts: Sequence[_Seen]) -> Floats:
        obs, memories = zip(*parts, strict=True)
        if not len(memory := torch.cat(memories)):
            return np.empty(0, np.float32)
        values: Floats = self.network(_stacked(obs), memory).value.numpy(force=True)
        return values

    def _sent(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self.network.device)

    def _for_all(self, of_active: Array) -> Array:
        rows = np.zeros((self.env.num_agents, *of_active.shape[1:]), of_active.dtype)
        rows[self.agents] = of_active
        return rows


def _stacked(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([each[key] for each in parts]) for key in parts[0]}


def _check_finite(rewards: Floats, obs: dict[str, Tensor], estimates: Floats) -> None:
    """Running statistics take these in without a gradient step, and so without its check."""
    if not np.isfinite(rewards).all():
        raise DivergedError("The environment gave a reward that is NaN or infinite.")
    for key, rows in obs.items():
        if rows.is_floating_point() and not torch.stack(rows.aminmax()).isfinite().all():
            raise DivergedError(f"The environment gave NaN or infinity in the observation '{key}'.")
    if not np.isfinite(estimates).all():
        raise DivergedError("The critic gave a value that is NaN or infinite.")
