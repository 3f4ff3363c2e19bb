"""Estimates with 95 % intervals, from samples that may come in dependent groups."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

_UPPER = 0.975


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are infinite when one sample gives no idea of the spread."""

    mean: float
    low: float
    high: float


def mean_estimate(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """Student's t interval, with each group counted as one independent draw."""
    mean, variance, count = _clustered(values, groups)
    margin = float(stdtrit(count - 1, _UPPER)) * math.sqrt(variance) if count > 1 else math.inf
    return Estimate(mean, mean - margin, mean + margin)


def share_estimate(outcomes: ArrayLike, groups: ArrayLike) -> Estimate:
    """Wilson's interval, over the number of independent outcomes that the groups are worth."""
    share, variance, count = _clustered(outcomes, groups)
    z, samples = float(ndtri(_UPPER)), np.size(outcomes)
    effective = float(count)
    if count < samples and variance > 0:
        effective = share * (1 - share) / variance * (z / stdtrit(count - 1, _UPPER)) ** 2
        effective = min(effective, samples)
    pull = z * z / effective
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    low, high = centre - margin if share > 0 else 0.0, centre + margin if share < 1 else 1.0
    return Estimate(share, float(low), float(high))


def _clustered(values: ArrayLike, groups: ArrayLike) -> tuple[float, float, int]:
    """The mean, its cluster-robust variance, and the number of groups."""
    samples = np.asarray(values, float)
    labels, members = np.unique(groups, return_inverse=True)
    mean, count = float(samples.mean()), len(labels)
    residuals = np.bincount(members, samples - mean)
    variance = count / (count - 1) * (residuals**2).sum() / len(samples) ** 2 if count > 1 else 0
    return mean, float(variance), count
