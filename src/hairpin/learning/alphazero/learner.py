"""Act by search, then teach the network what the search found."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hairpin.envs.contract import Environment
from hairpin.learning.alphazero.play import Player
from hairpin.learning.alphazero.replay import Replay
from hairpin.learning.alphazero.settings import AlphaZeroSettings
from hairpin.learning.learner import DivergedError, load_weights, prefixed, save_weights, under
from hairpin.learning.settings import remaining
from hairpin.policy.distributions import Categorical
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.settings import SearchSettings
from hairpin.policy.threads import torch_threads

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
        network.absorb(under("obs/", self._on_device(fresh)))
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
