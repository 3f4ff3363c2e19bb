"""Muon (Jordan et al., 2024) for a network's wide matrices, and Adam for all its other weights.

`torch.optim.Muon` works in bfloat16, which many processors only emulate, and slowly.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NARROWEST = 16  # leaves the layers that give actions and values to Adam
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_STEP = 0.2  # the usual root mean square of Adam's step, so that one rate suits both


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring all but the faintest singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix


class Muon(torch.optim.Adam):
    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        hidden = []
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim == 2 and min(weight.shape) >= _NARROWEST:
                    self._step_matrix(weight, weight.grad, group["lr"])
                    hidden.append((weight, weight.grad))
                    weight.grad = None  # which Adam passes over
        super().step()
        for weight, gradient in hidden:
            weight.grad = gradient

    def _step_matrix(self, weight: Tensor, gradient: Tensor, rate: float) -> None:
        state: dict[str, Any] = self.state[weight]
        if not state:
            # Adam refuses to load a state that has no count of steps.
            state |= {"step": weight.new_zeros(()), "exp_avg": torch.zeros_like(weight)}
        state["step"] += 1
        momentum = state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM)
        direction = orthogonalise(gradient.lerp(momentum, _MOMENTUM))
        weight.sub_(direction, alpha=rate * _ADAM_STEP * max(weight.shape) ** 0.5)
