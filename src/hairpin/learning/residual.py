"""PPO on a residual policy, which can also be held close to its base."""

from typing import Any

import torch
from torch import Tensor

from hairpin.learning.ppo import PPO
from hairpin.learning.rollouts import Rollout
from hairpin.policy.planners import Residual

_SAMPLES_LOGGED = 512


class ResidualPPO(PPO):
    """The correction is not sampled, so a reward could not restrain it. The loss does."""

    network: Residual

    def __init__(self, delta_weight: float, *arguments: Any) -> None:
        """The other arguments are PPO's."""
        super().__init__(*arguments)
        self.delta_weight = delta_weight

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        figures = super().update(rollout, progress)
        some = slice(None, None, len(rollout.values) // _SAMPLES_LOGGED + 1)
        with torch.no_grad():
            return figures | {"train/delta_loss": float(self._delta_loss(rollout, some))}

    def _penalties(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        penalty, terms = super()._penalties(rollout, rows, output, progress)
        if self.delta_weight:
            penalty = penalty + self.delta_weight * self._delta_loss(rollout, rows)
        return penalty, terms

    def _delta_loss(self, rollout: Rollout, rows: Tensor | slice) -> Tensor:
        obs = {key: values[rows] for key, values in rollout.obs.items()}
        return self.network.correct(obs).shares.square().mean()
