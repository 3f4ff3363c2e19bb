"""Estimates with 95 % intervals, from samples that may come in dependent groups.

Each group is one independent draw. Every estimate is a total amount over a total exposure: events
over kilometres, metres over seconds, or, with an exposure of 1 a sample, a plain mean.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, ndtri, stdtrit

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95 % interval, whose ends may be infinite if there is only one draw."""

    mean: float
    low: float
    high: float

    def summary(self) -> dict[str, Any]:
        return to_json(self)


def to_json(values: object) -> dict[str, Any]:
    """Return a dataclass's fields, with null for the infinities that JSON lacks."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in vars(values).items()
    }


def t_quantile(freedom: float) -> float:
    """Return how many standard errors lie on each side of a 95 % t interval."""
    return float(stdtrit(freedom, 1 - ALPHA / 2))


def mean_estimate(
    values: ArrayLike,
    groups: ArrayLike,
    exposures: ArrayLike = 1.0,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    rare_extremes: bool = False,
) -> Estimate:
    """Return Student's t interval, within the `bounds`.

    With `rare_extremes`, Wilson's limit widens it for draws at a bound that are too rare to have
    been seen.
    """
    (mean, margin, draws, _), (least, most) = _pool(values, groups, exposures), bounds
    low, high = mean - margin, mean + margin
    if rare_extremes:
        unseen = Z**2 / (draws + Z**2)
        low = min(low, mean - unseen * (mean - least))
        high = max(high, mean + unseen * (most - mean))
    # A mean of float32 totals may overshoot its bounds.
    return Estimate(mean, max(low, min(least, mean)), min(high, max(most, mean)))


def share_estimate(outcomes: ArrayLike, groups: ArrayLike) -> Estimate:
    """Return Wilson's interval, which for groups of several outcomes is widened in two ways.

    The spread between the groups says how many independent outcomes they are worth. That says
    nothing of groups that fail as a whole and too rarely to have been seen, so the interval also
    covers shares that differ from this one by whole groups.
    """
    share, margin, draws, samples = _pool(outcomes, groups, 1.0)
    spread, by_group = share * (1 - share), Z**2 / draws
    if draws in (1, samples) or spread == 0:
        return _score_interval(share, by_group * spread, by_group)
    squared_margin = max(margin**2, Z**2 * spread / samples)
    both = [_score_interval(share, squared_margin, x) for x in (squared_margin / spread, by_group)]
    return Estimate(share, min(each.low for each in both), max(each.high for each in both))


def rate_estimate(
    counts: ArrayLike, groups: ArrayLike, exposures: ArrayLike, repeats: float = 1.0
) -> Estimate:
    """Return the exact Poisson interval, on as many independent events as the counts are worth.

    A group has `repeats` episodes, in all of which an event not yet seen might recur.
    """
    rate, margin, draws, exposure = _pool(counts, groups, exposures)
    events = float(np.sum(np.asarray(counts)))
    if events == 0:
        return Estimate(0.0, 0.0, -math.log(ALPHA / 2) * repeats / exposure)
    if draws == 1:
        return Estimate(rate, 0.0, math.inf)
    # Variance over mean, which is 1 for events that come singly. One more event keeps it above 0.
    burst = ((margin * exposure / Z) ** 2 + repeats**2) / (events + repeats)
    ends = gammaincinv([events / burst, events / burst + 1], [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(rate, *(ends * (burst / exposure)).tolist())


def _pool(
    amounts: ArrayLike, groups: ArrayLike, exposures: ArrayLike
) -> tuple[float, float, int, float]:
    """Return the mean, its cluster-robust t margin, the number of groups and the total exposure."""
    amount, exposure = np.broadcast_arrays(np.asarray(amounts, float), np.asarray(exposures, float))
    labels, members = np.unique(groups, return_inverse=True)
    count, total = len(labels), float(exposure.sum())
    mean = float(amount.sum()) / total
    if count == 1:
        return mean, math.inf, count, total
    residuals = np.bincount(members, amount - mean * exposure)
    error = math.sqrt(count / (count - 1) * (residuals**2).sum()) / total
    return mean, t_quantile(count - 1) * error, count, total


def _score_interval(share: float, squared_margin: float, growth: float) -> Estimate:
    """Find the shares p with (p - share)² <= squared_margin + growth (p(1-p) - share(1-share))."""
    pull = growth * (0.5 - share)
    reach = math.sqrt(pull**2 + (1 + growth) * squared_margin)
    low, high = (share + (pull + side * reach) / (1 + growth) for side in (-1, 1))
    return Estimate(share, max(low, 0.0), min(high, 1.0))
