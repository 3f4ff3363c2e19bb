"""Turning one seed into many."""

import zlib
from collections.abc import Sequence

import numpy as np

from hairpin.arrays import Ints
from hairpin.errors import InputError
from hairpin.sim.step import as_array

Seed = int | Sequence[int]


def world_seeds(seed: Seed, count: int) -> Ints:
    """Return episode seeds [count], as given or drawn from one. More worlds only append."""
    given = as_array(seed, "seed")
    if given.dtype.kind not in "iu" or (given < 0).any() or given.shape not in ((), (count,)):
        raise InputError(f"seed must be a whole number from 0, or a list of {count} of them.")
    if given.shape:
        return given.astype(np.uint64)
    return np.random.SeedSequence(int(given)).generate_state(count, np.uint64) >> np.uint64(1)


def derive_seed(seed: int, purpose: str) -> int:
    """Derive a seed of 48 bits, so exact in JSON, that is unrelated to other purposes' seeds."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode())])
    return int(sequence.generate_state(1, np.uint64)[0]) >> 16
