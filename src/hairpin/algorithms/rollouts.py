"""Rollouts: their advantages, the samples that are worth learning from, merging and saving."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.base import Tensors, add_prefix, concatenate, strip_prefix
from hairpin.arrays import Array, Bools, Floats, Ints

_LEAST_PRIORITY = 0.1  # of the mean advantage, which bounds the weights
_COLUMNS = "samples", "log_probs", "values", "advantages", "weights", "hints", "initial_state"


def compute_advantages(
    rewards: Floats, values: Floats, next_values: Floats, ended: Bools, gamma: float, lam: float
) -> Floats:
    """Compute generalised advantage estimates, from arrays of [steps, agents].

    `next_values` is the value of the state that each step led to within its own episode: zero after
    termination, and that of the final observation at a time limit.
    """
    estimates = rewards + gamma * next_values - values
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += gamma * lam * ~ended[t] * estimates[t + 1]
    return estimates


def sample_by_advantage(
    advantages: Floats, count: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Draw `count` rows in order, seldom those with next to no advantage, and give their weights.

    A sample's gradient, for the actor and the critic alike, is in proportion to its advantage.
    Weighted means over the drawn rows estimate the means over all rows without bias.
    """
    sizes = np.abs(advantages, dtype=np.float64)
    chances = sizes + (_LEAST_PRIORITY * sizes.mean() or 1)
    chances /= chances.sum()
    marks = (np.arange(count) + rng.random()) / count  # evenly spaced, which lowers the variance
    rows = np.searchsorted(chances.cumsum()[:-1], marks, "right")
    return rows, (1 / (len(chances) * chances[rows])).astype(np.float32)


@dataclass(frozen=True)
class Rollout:
    """Holds samples of the active agents' steps, on the network's device."""

    obs: Tensors
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    weights: Tensor  # in a mean, which make up for the samples that were dropped
    hints: Tensor  # for the exploration loss
    # For replaying sequences through an LSTM, of which no sample is dropped:
    rows: Ints  # [steps, agents] index of each sample, or -1
    ended: Bools  # [steps, agents]
    initial_state: Tensor  # [agents, state_size]

    @property
    def steps(self) -> int:
        """Count the agents' steps, those of dropped samples included."""
        return int((self.rows >= 0).sum())


def merge_rollouts(parts: Sequence[Rollout]) -> Rollout:
    """Merge rollouts into one over all their agents. Those of a shorter one then stand idle."""
    if len(parts) == 1:
        return parts[0]
    steps = max(len(each.rows) for each in parts)

    def side_by_side(tables: Sequence[Array], idle: int) -> Array:
        return np.hstack(
            [np.pad(x, [(0, steps - len(x)), (0, 0)], constant_values=idle) for x in tables]
        )

    starts = np.cumsum([0, *(len(each.values) for each in parts[:-1])])
    rows = [np.where(x.rows < 0, -1, x.rows + n) for x, n in zip(parts, starts, strict=True)]
    return Rollout(
        obs=concatenate([each.obs for each in parts]),
        rows=side_by_side(rows, -1),
        ended=side_by_side([each.ended for each in parts], 0),
        **{name: torch.cat([getattr(each, name) for each in parts]) for name in _COLUMNS},
    )


def save_rollout(rollout: Rollout) -> Tensors:
    tensors = {name: getattr(rollout, name) for name in _COLUMNS}
    tensors |= {"rows": torch.from_numpy(rollout.rows), "ended": torch.from_numpy(rollout.ended)}
    return tensors | add_prefix("obs/", rollout.obs)


def load_rollout(tensors: Tensors, device: torch.device) -> Rollout:
    return Rollout(
        obs={key: rows.to(device) for key, rows in strip_prefix("obs/", tensors).items()},
        rows=tensors["rows"].numpy(),
        ended=tensors["ended"].numpy(),
        **{name: tensors[name].to(device) for name in _COLUMNS},
    )
