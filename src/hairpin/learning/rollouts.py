"""Driving a network through an environment, to gather what PPO learns from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.envs.contract import Environment
from hairpin.learning.episodes import EpisodeStatistics
from hairpin.learning.exploration import Exploration
from hairpin.learning.learner import DivergedError, under
from hairpin.learning.settings import PPOSettings
from hairpin.policy.devices import fetch, send
from hairpin.policy.distributions import Distribution
from hairpin.policy.network import ActorCritic, Prediction
from hairpin.sim.step import Observation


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
        obs={key: torch.cat([each.obs[key] for each in parts]) for key in parts[0].obs},
        rows=np.hstack(rows),
        ended=np.hstack([each.ended for each in parts]),
        **{name: torch.cat([getattr(each, name) for each in parts]) for name in names},
    )


class _Moment(NamedTuple):
    """One step. The first three are of active agents, and the rest of all."""

    obs: dict[str, Tensor]
    output: Tensor
    sample: Tensor
    active: Bools
    ended: Bools
    reward: Floats
    value: Floats
    final_value: Floats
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
        self.reward_sums: Counter[str] = Counter()
        self.initial_state = self.memory.clone()

    def ask(self) -> None:
        self.agents = np.flatnonzero(self.step.active)
        self.obs, prediction = self._predict(self.step.obs, self.agents)
        if self.network.state_size:
            self.memory[self.agents] = prediction.state
        self.answer = fetch(prediction.output, prediction.value)

    def act(self, distribution: Distribution, rng: np.random.Generator) -> None:
        """`distribution` is the network's, on the processor."""
        output, value = self.answer()
        sample = distribution.sample(output, rng)
        # A discrete choice looks sound even when it was made among NaNs.
        if not (output.isfinite().all() and sample.isfinite().all()):
            raise DivergedError("The policy gave an action that is NaN or infinite.")
        count, active = self.env.num_agents, self.step.active.copy()
        self.step = step = self.env.step(self._for_all(distribution.to_action(sample.numpy())))
        ended, final_value = step.ended, np.zeros(count, np.float32)
        if len(cut_short := np.flatnonzero(step.truncated)):
            final_value[cut_short] = self._values(step.final_obs, cut_short)
        if self.network.state_size:
            self.memory[np.flatnonzero(ended)] = 0
        self.episodes.record(step, active)
        self.reward_sums.update({name: float(x.sum()) for name, x in step.reward_terms.items()})
        mark = self.exploration.marks(step.events, count) if self.exploration else np.empty(0, int)
        of_all = active, ended, step.reward.copy(), self._for_all(value.numpy()), final_value, mark
        self.moments.append(_Moment(self.obs, output, sample, *of_all))

    def finish(self, settings: PPOSettings) -> Rollout:
        seen, outputs, samples, *columns = zip(*self.moments, strict=True)
        active, ended, rewards, values, final_values, marks = map(np.stack, columns)
        self.moments = []
        following = np.vstack([values[1:], np.zeros_like(values[:1])])
        agents = np.flatnonzero(self.step.active)
        following[-1, agents] = self._values(self.step.obs, agents)
        next_values = np.where(ended, final_values, following)
        discounts = settings.gamma, settings.gae_lambda
        estimates = advantages(rewards, values, next_values, ended, *discounts)[active]
        obs = {key: torch.cat([each[key] for each in seen]) for key in seen[0]}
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

    def _predict(self, obs: Observation, agents: Ints) -> tuple[dict[str, Tensor], Prediction]:
        keys = self.network.observation_space
        chosen = {key: self._sent(obs[key].take(agents, axis=0)) for key in keys}
        return chosen, self.network(chosen, self.memory[self._sent(agents)])

    def _values(self, obs: Observation, agents: Ints) -> Floats:
        return self._predict(obs, agents)[1].value.numpy(force=True)

    def _sent(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self.network.device)

    def _for_all(self, of_active: Array) -> Array:
        rows = np.zeros((self.env.num_agents, *of_active.shape[1:]), of_active.dtype)
        rows[self.agents] = of_active
        return rows


def _check_finite(rewards: Floats, obs: dict[str, Tensor], estimates: Floats) -> None:
    """Running statistics take these in without a gradient step, and so without its check."""
    if not np.isfinite(rewards).all():
        raise DivergedError("The environment gave a reward that is NaN or infinite.")
    for key, rows in obs.items():
        if rows.is_floating_point() and not torch.stack(rows.aminmax()).isfinite().all():
            raise DivergedError(f"The environment gave NaN or infinity in the observation '{key}'.")
    if not np.isfinite(estimates).all():
        raise DivergedError("The critic gave a value that is NaN or infinite.")
