"""PPO on a residual policy, which can also be held close to its base."""

from typing import Any

import torch
from torch import Tensor, nn

from hairpin.learning.ppo import PPO
from hairpin.learning.rollouts import Rollout


class ResidualPPO(PPO):
    """The correction is not sampled, so a reward could not restrain it. The loss does."""

    def __init__(self, delta_weight: float, *arguments: Any) -> None:
        """The other arguments are PPO's."""
        super().__init__(*arguments)
        self.delta_weight, self.unbounded_delta = delta_weight, torch.zeros(1)
        self.network.actor.register_forward_hook(self._note_delta)

    def _note_delta(self, head: nn.Module, inputs: Any, output: Tensor) -> None:
        self.unbounded_delta = output

    def _penalties(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        penalty, terms = super()._penalties(rollout, rows, output, progress)
        size = self.unbounded_delta.tanh().square().mean()
        return penalty + self.delta_weight * size, terms | {"delta_loss": size}
