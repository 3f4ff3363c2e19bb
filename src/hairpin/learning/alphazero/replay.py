"""The latest samples, as named tensors with the samples first."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

_MOST_BYTES = 64 * 2**20  # all of it is written with each saved state


class Replay:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: dict[str, Tensor] = {}

    def add(self, samples: Mapping[str, Tensor]) -> None:
        """The oldest make room, but none of `samples` is dropped."""
        count = len(next(iter(samples.values())))
        fitting = _MOST_BYTES * count // sum(each.nbytes for each in samples.values())
        kept = max(min(self.capacity, fitting) - count, 0)
        self.columns = {
            name: torch.cat([new, self.columns.get(name, new[:0])[:kept]])
            for name, new in samples.items()
        }

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        rows = torch.from_numpy(rng.integers(len(next(iter(self.columns.values()))), size=count))
        return {name: column.index_select(0, rows) for name, column in self.columns.items()}
