"""Proximal policy optimisation: collect a rollout, estimate advantages, update."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.envs.contract import Environment
from hairpin.learning.episodes import EpisodeStatistics
from hairpin.learning.exploration import Exploration
from hairpin.learning.learner import DivergedError
from hairpin.learning.settings import PPOSettings, remaining
from hairpin.policy.encoders import Encoder
from hairpin.policy.network import ActorCritic, Prediction, as_tensors
from hairpin.policy.threads import torch_threads
from hairpin.sim.step import Observation

_VALUE_SCALE_RATE = 0.1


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
    """One sample for each step of each active agent."""

    obs: dict[str, Tensor]
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    # For replaying sequences through an LSTM:
    rows: Ints  # [steps, agents] index of each sample, or -1
    ended: Bools  # [steps, agents]
    initial_state: Tensor  # [agents, state_size]
    hints: Tensor | None = None  # for the exploration loss


def _check_finite(rewards: Floats, rollout: Rollout) -> None:
    """Running statistics take these in without a gradient step, and so without its check."""
    if not np.isfinite(rewards).all():
        raise DivergedError("The environment gave a reward that is NaN or infinite.")
    for key, rows in rollout.obs.items():
        if rows.is_floating_point() and not torch.stack(rows.aminmax()).isfinite().all():
            raise DivergedError(f"The environment gave NaN or infinity in the observation '{key}'.")
    if not rollout.advantages.isfinite().all():
        raise DivergedError("The critic gave a value that is NaN or infinite.")


class PPO:
    is_done = False

    def __init__(
        self, env: Environment, network: ActorCritic, settings: PPOSettings, seed: int, threads: int
    ) -> None:
        self.env, self.network, self.settings, self.threads = env, network, settings, threads
        self.optimiser = torch.optim.Adam(network.parameters(), eps=1e-5, fused=True)
        self.rng = np.random.default_rng(seed)
        self.episodes = EpisodeStatistics(env.num_agents)
        self.memory = torch.zeros(env.num_agents, network.state_size)
        explores = settings.exploration.weight > 0
        self.exploration = (
            Exploration(settings.exploration, network.distribution) if explores else None
        )
        self.step = env.reset()
        self.steps = self.iterations = self.epochs = 0

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """One rollout and update, `progress` of the way from 0 to 1 through the schedules."""
        with torch_threads(1):
            rollout, reward_terms = self.collect(most_steps)
        with torch_threads(self.threads):
            figures = self.update(rollout, progress)
        self.iterations += 1
        return {**self.episodes.means(), **reward_terms, **figures}

    @torch.no_grad()
    def collect(self, most_steps: int | None = None) -> tuple[Rollout, dict[str, float]]:
        """Also gives the mean of each reward term a step."""
        self.network.eval()
        shape = (self.settings.rollout_steps, self.env.num_agents)
        rewards, values, next_values = np.zeros((3, *shape), np.float32)
        active, ended = np.zeros((2, *shape), bool)
        seen, samples, outputs, marks = [], [], [], []
        terms: dict[str, float] = defaultdict(float)
        initial_state, steps_before = self.memory.clone(), self.steps
        for t in range(self.settings.rollout_steps):
            active[t] = self.step.active
            agents = np.flatnonzero(active[t])
            obs, prediction = self._predict(self.step.obs, agents)
            sample = self._sample(prediction.output)
            self.memory[agents] = prediction.state
            self.step = step = self.env.step(self._actions(sample, agents))
            rewards[t], values[t, agents], ended[t] = step.reward, prediction.value, step.ended
            if len(cut_short := np.flatnonzero(step.truncated)):
                next_values[t, cut_short] = self._predict(step.final_obs, cut_short)[1].value
            self.memory[np.flatnonzero(ended[t])] = 0
            seen.append(obs)
            samples.append(sample)
            outputs.append(prediction.output)
            if self.exploration:
                marks.append(self.exploration.marks(step.events, self.env.num_agents))
            self.episodes.record(step, active[t])
            for name, term in step.reward_terms.items():
                terms[f"reward/{name}"] += float(term.sum())
            self.steps += len(agents)
            if most_steps is not None and self.steps - steps_before >= most_steps:
                break
        taken = len(seen)
        rewards, values, next_values = rewards[:taken], values[:taken], next_values[:taken]
        active, ended = active[:taken], ended[:taken]
        following = np.vstack([values[1:], np.zeros_like(values[:1])])
        agents = np.flatnonzero(self.step.active)
        following[-1, agents] = self._predict(self.step.obs, agents)[1].value
        next_values = np.where(ended, next_values, following)
        discounts = self.settings.gamma, self.settings.gae_lambda
        estimates = advantages(rewards, values, next_values, ended, *discounts)
        hints = self.exploration.hints(np.array(marks), ended) if self.exploration else None
        rollout = Rollout(
            obs={key: torch.cat([obs[key] for obs in seen]) for key in seen[0]},
            samples=torch.cat(samples),
            log_probs=self.network.distribution.log_prob(torch.cat(outputs), torch.cat(samples)),
            values=torch.from_numpy(values[active]),
            advantages=torch.from_numpy(estimates[active].astype(np.float32)),
            rows=np.where(active, active.cumsum().reshape(active.shape) - 1, -1),
            ended=ended,
            initial_state=initial_state,
            hints=None if hints is None else torch.from_numpy(hints[active]),
        )
        _check_finite(rewards, rollout)
        return rollout, {name: total / len(rollout.values) for name, total in terms.items()}

    def _predict(self, obs: Observation, agents: Ints) -> tuple[dict[str, Tensor], Prediction]:
        keys = self.network.observation_space
        chosen = as_tensors({key: obs[key].take(agents, axis=0) for key in keys})
        return chosen, self.network(chosen, self.memory[agents])

    def _sample(self, output: Tensor) -> Tensor:
        sample = self.network.distribution.sample(output, self.rng)
        # A discrete choice looks sound even when it was made among NaNs.
        if not (output.isfinite().all() and sample.isfinite().all()):
            raise DivergedError("The policy gave an action that is NaN or infinite.")
        return sample

    def _actions(self, sample: Tensor, agents: Ints) -> Array:
        chosen = self.network.distribution.to_action(sample.numpy())
        actions = np.zeros((self.env.num_agents, *chosen.shape[1:]), chosen.dtype)
        actions[agents] = chosen
        return actions

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        settings, network = self.settings, self.network
        rate = settings.learning_rate * remaining(settings.learning_rate_schedule, progress)
        clip = settings.clip_range * remaining(settings.clip_range_schedule, progress)
        bonus = settings.entropy_weight * remaining(settings.entropy_weight_schedule, progress)
        self.optimiser.param_groups[0]["lr"] = rate
        returns = rollout.values + rollout.advantages
        self._follow_returns(returns)
        spread, mean = torch.std_mean(rollout.advantages, correction=0)
        standardised = (rollout.advantages - mean) / (spread + 1e-8)

        network.train()
        history: list[dict[str, Tensor]] = []
        for rows, output, value in self._minibatches(rollout):
            log_prob = network.distribution.log_prob(output, rollout.samples[rows])
            log_ratio, advantage = log_prob - rollout.log_probs[rows], standardised[rows]
            ratio = log_ratio.exp()
            gain = torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
            value_loss = (value - returns[rows]).square().mean()
            entropy = network.distribution.entropy(output).mean()
            loss = settings.value_weight * value_loss / network.value_scale**2
            loss = loss - gain - bonus * entropy
            if settings.bound_weight:
                loss = loss + settings.bound_weight * network.distribution.overshoot(output).mean()
            losses = {}
            if self.exploration and rollout.hints is not None:
                divergence = self.exploration.loss(output, rollout.hints[rows])
                loss = loss + settings.exploration.weight * divergence
                losses["exploration_loss"] = divergence.detach()
            with torch.no_grad():
                kl = (ratio - 1 - log_ratio).mean()
                clipped = ((ratio - 1).abs() > clip).float().mean()
                losses |= {"policy_gradient_loss": -gain, "entropy_loss": -entropy}
                losses |= {"value_loss": value_loss.detach(), "loss": loss.detach()}
                history.append({**losses, "approx_kl": kl, "clip_fraction": clipped})
            if settings.target_kl is not None and kl > 1.5 * settings.target_kl:
                break
            self._descend(loss)
        if isinstance(network.encoder, Encoder):
            # Only now, so that the update saw observations as they were when acted on.
            network.encoder.absorb(rollout.obs)

        figures = {name: torch.stack([row[name] for row in history]).mean() for name in history[0]}
        if returns.var(correction=0) > 0:
            figures["explained_variance"] = 1 - spread**2 / returns.var(correction=0)
        if "std" in (described := network.distribution.describe(output.detach())):
            figures["std"] = described["std"].detach().mean()
        known = {"learning_rate": rate, "clip_range": clip, "n_updates": self.epochs}
        known |= {name: float(value) for name, value in figures.items()}
        return {f"train/{name}": float(value) for name, value in known.items()}

    def _follow_returns(self, returns: Tensor) -> None:
        """Keep the critic's targets near unit scale, whatever the scale of the rewards."""
        spread, mean = torch.std_mean(returns, correction=0)
        rate = max(_VALUE_SCALE_RATE, 1 / (self.iterations + 2))
        scale = self.network.value_scale.lerp(spread, rate).clamp_min(1e-3)
        self.network.rescale_value(self.network.value_mean.lerp(mean, rate), scale)

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rows of the rollout, with the network's present output and value for them."""
        network = self.network
        count = max(round(len(rollout.values) / self.settings.minibatch), 1)
        for _ in range(self.settings.epochs):
            self.epochs += 1
            if network.lstm is None:
                for rows in np.array_split(self.rng.permutation(len(rollout.values)), count):
                    index = torch.from_numpy(rows)
                    yield index, *network.heads(self._features(rollout, index))
            else:
                agents = self.rng.permutation(np.flatnonzero((rollout.rows >= 0).any(axis=0)))
                for chosen in np.array_split(agents, min(count, len(agents))):
                    yield self._replay(rollout, chosen)

    def _features(self, rollout: Rollout, rows: Tensor) -> Tensor:
        return self.network.features({k: v.index_select(0, rows) for k, v in rollout.obs.items()})

    def _replay(self, rollout: Rollout, agents: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """Run some agents' steps through the LSTM in order, forgetting where episodes ended."""
        rows = torch.from_numpy(rollout.rows[:, agents])
        active = rows >= 0
        keep = (active & torch.from_numpy(~rollout.ended[:, agents])).unsqueeze(2)
        features = self._features(rollout, rows[active])
        sequence = features.new_zeros(*rows.shape, features.shape[1])
        sequence[active] = features
        state, remembered = rollout.initial_state[agents], []
        for step_features, step_keep in zip(sequence, keep, strict=True):
            hidden, state = self.network.remember(step_features, state)
            state = state * step_keep
            remembered.append(hidden)
        return rows[active], *self.network.heads(torch.stack(remembered)[active])

    def _descend(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        parameters = self.optimiser.param_groups[0]["params"]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.max_grad_norm, foreach=True)
        if not (loss + norm).isfinite():
            raise DivergedError("The loss or its gradient became NaN or infinite.")
        self.optimiser.step()

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """JSON and tensors from which `load_state` continues bit for bit."""
        tensors = {"memory": self.memory, "torch_rng": torch.get_rng_state()}
        tensors |= {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"env/{name}": torch.from_numpy(v) for name, v in self.env.save_state().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": value for name, value in moments.items()}
        counters = {"steps": self.steps, "iterations": self.iterations, "epochs": self.epochs}
        episodes = self.episodes.save_state()
        return {**counters, "rng": self.rng.bit_generator.state, "episodes": episodes}, tensors

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.steps, self.iterations = state["steps"], state["iterations"]
        self.epochs, self.rng.bit_generator.state = state["epochs"], state["rng"]
        self.episodes.load_state(state["episodes"])
        self.memory = tensors["memory"]
        torch.set_rng_state(tensors["torch_rng"])
        self.network.load_state_dict(under("network/"))
        self.step = self.env.load_state({name: v.numpy() for name, v in under("env/").items()})
        adam = self.optimiser.state_dict()
        indices = {int(name.partition("/")[0]) for name in under("adam/")}
        adam["state"] = {index: under(f"adam/{index}/") for index in indices}
        self.optimiser.load_state_dict(adam)
