"""Muon (Jordan et al., 2024) for a network's wide matrices, and Adam for all its other weights.

`torch.optim.Muon` works in bfloat16, which many processors only emulate, and slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hairpin.algorithms.adam import Adam
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup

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


class Muon(Adam):
    def __init__(
        self, weights: Iterable[Tensor], group: ProcessGroup = SINGLE_PROCESS, **options: Any
    ) -> None:
        """The ranks of `group`, which all have the same gradients, share out the matrices."""
        super().__init__(weights, **options)
        self.group = group

    @torch.no_grad()
    def step(self) -> None:
        gradients = {
            each: each.grad
            for each in self.weights
            if each.grad is not None and each.ndim == 2 and min(each.shape) >= _NARROWEST
        }
        directions = self._orthogonalise_all([self._add_momentum(*x) for x in gradients.items()])
        for weight, direction in zip(gradients, directions, strict=True):
            weight.sub_(direction, alpha=self.rate * _ADAM_STEP * max(weight.shape) ** 0.5)
            weight.grad = None  # which Adam passes over
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient

    def _add_momentum(self, weight: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state |= {"exp_avg": torch.zeros_like(weight)}
        return gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)

    def _orthogonalise_all(self, matrices: list[Tensor]) -> list[Tensor]:
        if self.group.size == 1 or len(matrices) < 2:
            return [orthogonalise(each) for each in matrices]
        costs, loads = [x.numel() * min(x.shape) for x in matrices], [0] * self.group.size
        results = [each.new_zeros(each.numel()) for each in matrices]
        for index in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
            rank = loads.index(min(loads))
            loads[rank] += costs[index]
            if rank == self.group.rank:
                results[index] = orthogonalise(matrices[index]).flatten()
        parts = torch.split(self.group.sum(torch.cat(results)), [len(each) for each in results])
        return [part.view(each.shape) for part, each in zip(parts, matrices, strict=True)]
