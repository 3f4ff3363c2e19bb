"""Estimates with 95 % intervals, from samples that may come in dependent groups.

Each group is one independent draw. Every figure is a total amount over a total exposure: events
over kilometres, metres over seconds, or, with an exposure of 1 a sample, a plain mean.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, ndtri, stdtrit

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` may be infinite when one draw gives no idea of the spread."""

    mean: float
    low: float
    high: float

    def summary(self) -> dict[str, Any]:
        return json_safe(asdict(self))


def json_safe(facts: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so an unbounded end of an interval is null."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in facts.items()
    }


def student(freedom: float) -> float:
    """Standard errors on each side of a 95 % t interval."""
    return float(stdtrit(freedom, 1 - ALPHA / 2))


def mean_estimate(values: ArrayLike, groups: ArrayLike, exposures: ArrayLike = 1.0) -> Estimate:
    """Student's t interval."""
    pooled = _pool(values, groups, exposures)
    return Estimate(pooled.mean, pooled.mean - pooled.margin, pooled.mean + pooled.margin)


def allowing_for_extremes(found: Estimate, draws: int, least: float, most: float) -> Estimate:
    """Widened for draws at either bound that are too rare to have been seen, by Wilson's limit."""
    unseen, mean = Z**2 / (draws + Z**2), found.mean
    low, high = mean - unseen * (mean - least), mean + unseen * (most - mean)
    return Estimate(mean, min(found.low, low), max(found.high, high))


def share_estimate(outcomes: ArrayLike, groups: ArrayLike) -> Estimate:
    """Wilson's interval, which for groups of several outcomes is widened in two ways.

    The spread between the groups says how many independent outcomes they are worth. That says
    nothing of groups that fail as a whole and too rarely to have been seen, so the interval also
    covers shares that differ from this one by whole groups.
    """
    pooled = _pool(outcomes, groups, 1.0)
    share, spread = pooled.mean, pooled.mean * (1 - pooled.mean)
    by_group = Z**2 / pooled.groups
    if pooled.groups in (1, pooled.exposure) or spread == 0:
        return _score_interval(share, by_group * spread, by_group)
    squared_margin = max(pooled.margin**2, Z**2 * spread / pooled.exposure)
    both = [_score_interval(share, squared_margin, x) for x in (squared_margin / spread, by_group)]
    return Estimate(share, min(each.low for each in both), max(each.high for each in both))


def rate_estimate(
    counts: ArrayLike, groups: ArrayLike, exposures: ArrayLike, repeats: float = 1.0
) -> Estimate:
    """The exact Poisson interval, on as many independent events as the counts are worth.

    A group has `repeats` episodes, in all of which an event not yet seen might recur.
    """
    pooled = _pool(counts, groups, exposures)
    events = float(np.sum(np.asarray(counts)))
    if events == 0:
        return Estimate(0.0, 0.0, -math.log(ALPHA / 2) * repeats / pooled.exposure)
    if pooled.groups == 1:
        return Estimate(pooled.mean, 0.0, math.inf)
    # Variance over mean, which is 1 for events that come singly. One more event keeps it above 0.
    burst = ((pooled.margin * pooled.exposure / Z) ** 2 + repeats**2) / (events + repeats)
    low, high = gammaincinv([events / burst, events / burst + 1], [ALPHA / 2, 1 - ALPHA / 2])
    scale = burst / pooled.exposure
    return Estimate(pooled.mean, float(low * scale), float(high * scale))


class _Pooled(NamedTuple):
    mean: float
    margin: float
    """Of the t interval, from the cluster-robust variance."""
    groups: int
    exposure: float


def _pool(amounts: ArrayLike, groups: ArrayLike, exposures: ArrayLike) -> _Pooled:
    amount, exposure = np.broadcast_arrays(np.asarray(amounts, float), np.asarray(exposures, float))
    labels, members = np.unique(groups, return_inverse=True)
    count, total = len(labels), float(exposure.sum())
    mean = float(amount.sum()) / total
    if count == 1:
        return _Pooled(mean, math.inf, count, total)
    residuals = np.bincount(members, amount - mean * exposure)
    error = math.sqrt(count / (count - 1) * (residuals**2).sum()) / total
    return _Pooled(mean, student(count - 1) * error, count, total)


def _score_interval(share: float, squared_margin: float, growth: float) -> Estimate:
    """The shares p with (p - share)^2 <= squared_margin + growth * (p(1-p) - share(1-share))."""
    pull = growth * (0.5 - share)
    reach = math.sqrt(pull**2 + (1 + growth) * squared_margin)
    low, high = (share + (pull + side * reach) / (1 + growth) for side in (-1, 1))
    return Estimate(share, max(low, 0.0), min(high, 1.0))
