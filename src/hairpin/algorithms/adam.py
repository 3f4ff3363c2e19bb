"""Adam, by torch's own fused step.

The classes of `torch.optim` import torch's compiler, which costs every start over a second.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """With a `weight_decay`, this is AdamW."""

    fused = True

    def __init__(
        self,
        weights: Iterable[Tensor],
        rate: float = 1e-3,
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        self.weights, self.rate, self.eps, self.weight_decay = (
            list(weights),
            rate,
            eps,
            weight_decay,
        )
        self.state: defaultdict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {each: each.grad for each in self.weights if each.grad is not None}
        for weight in (each for each in gradients if not self.state[each]):
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.state[weight] = {"step": weight.new_zeros(()), **moments}
        means, squares, steps = (
            [self.state[each][name] for each in gradients]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            list(gradients),
            list(gradients.values()),
            means,
            squares,
            [],
            steps,
            foreach=False,
            fused=self.fused,
            decoupled_weight_decay=bool(self.weight_decay),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=self.weight_decay,
            eps=self.eps,
            maximize=False,
        )

    def save_state(self) -> dict[int, dict[str, Tensor]]:
        """Give the state of each weight that has one, by the weight's index."""
        return {index: self.state[x] for index, x in enumerate(self.weights) if self.state[x]}

    def load_state(self, saved: dict[int, dict[str, Tensor]]) -> None:
        self.state.clear()
        for index, state in saved.items():
            weight = self.weights[index]
            self.state[weight] = {
                name: value.to(weight, copy=True) for name, value in state.items()
            }
