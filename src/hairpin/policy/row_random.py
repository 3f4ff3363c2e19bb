"""Random numbers of which each row has its own stream, so that batching cannot change them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import special

from hairpin.arrays import Array, Floats

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def subkeys(keys: Array, indices: ArrayLike) -> Array:
    """uint64 keys that are unrelated to `keys` and to each other (SplitMix64). Shapes broadcast."""
    value = keys + (np.atleast_1d(indices).astype(np.uint64) + np.uint64(1)) * _INCREMENT
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(value ^ (value >> np.uint64(31)))


class RowRandom:
    """The part of NumPy's `Generator` that distributions use. Shapes begin with `len(keys)`."""

    def __init__(self, keys: Array) -> None:
        self.keys, self.used = keys[:, None], 0

    def random(self, size: Sequence[int]) -> Floats:
        """Strictly between 0 and 1."""
        first, self.used = self.used, self.used + math.prod(size[1:])
        bits = subkeys(self.keys, np.arange(first, self.used)) >> np.uint64(12)
        return ((bits + 0.5) * 2.0**-52).reshape(size)

    def standard_normal(self, size: Sequence[int], dtype: DTypeLike = np.float64) -> Floats:
        return np.asarray(special.ndtri(self.random(size)), dtype)

    def gumbel(self, *, size: Sequence[int]) -> Floats:
        return -np.log(-np.log(self.random(size)))

    def beta(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(special.betaincinv(a, b, self.random(a.shape)))

    def standard_gamma(self, shape: Floats) -> Floats:
        return np.asarray(special.gammaincinv(shape, self.random(shape.shape)))
