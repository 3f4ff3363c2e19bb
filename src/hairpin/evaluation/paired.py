"""The difference between two sides that ran the same draws, with its interval and its test.

A side is one run or several, such as one setup trained from several seeds. With several, chance
enters twice, in the draws and in the runs, and both are resampled by leaving one out at a time.
That jackknife has a closed form here. Unlike a bootstrap, it holds its level with three runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri, stdtr

from hairpin.arrays import Floats
from hairpin.evaluation.metrics import Kind
from hairpin.evaluation.statistics import ALPHA, Estimate, Z, student

POWER = 0.8


class Side(NamedTuple):
    """[runs, draws] totals of each draw. Every run needs some exposure."""

    amounts: Floats
    exposures: Floats


@dataclass(frozen=True)
class Paired:
    a: float
    b: float
    difference: Estimate
    p: float
    draw_variance: float
    """The part of the difference's variance that shrinks with more draws."""
    run_variance: float = 0.0

    def growth_needed(self, alpha: float = ALPHA) -> float | None:
        """The factor on the draws that would find a true difference of this size 4 times in 5.

        None where no number of draws would do.
        """
        errors = float(ndtri(1 - alpha / 2) + ndtri(POWER))
        allowed = (self.difference.mean / errors) ** 2 - self.run_variance
        return self.draw_variance / allowed if allowed > 0 and self.draw_variance > 0 else None


def paired_difference(a: Side, b: Side, kind: Kind, repeats: float = 1.0) -> Paired:
    """b - a: by McNemar's test for independent outcomes of two runs, and otherwise a t-test.

    A draw has `repeats` episodes, in all of which an event not yet seen might recur.
    """
    if kind == "share" and all(len(x.amounts) == 1 and (x.exposures == 1).all() for x in (a, b)):
        return _mcnemar(a.amounts[0], b.amounts[0])
    first, second = _linearised(a), _linearised(b)
    means = float(first.mean()), float(second.mean())
    difference, draws = means[1] - means[0], first.shape[1]
    if math.isclose(*means, rel_tol=1e-12):
        difference = 0.0  # draws that are all alike would make even rounding significant
    if draws == 1:
        return Paired(*means, Estimate(difference, -math.inf, math.inf), 1.0, 0.0)
    by_draw = float(np.var(second.mean(axis=0) - first.mean(axis=0), ddof=1)) / draws
    if kind != "mean":
        # As if one more event had gone each way: seeing none does not show that there are none.
        by_draw += sum((repeats / float(side.exposures.sum())) ** 2 for side in (a, b))
    groups = [_between_runs(table) for table in (first, second) if len(table) > 1]
    variance = by_draw + sum(each.own for each in groups)
    if variance == 0:
        return Paired(*means, Estimate(*[difference] * 3), float(difference == 0), 0.0)
    measured = [(by_draw, draws - 1), *((each.seen, each.freedom) for each in groups)]
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in measured)  # Satterthwaite
    freedom = max(freedom, 1)
    error = math.sqrt(variance)
    margin, p = student(freedom) * error, 2 * float(stdtr(freedom, -abs(difference) / error))
    estimate = Estimate(difference, difference - margin, difference + margin)
    return Paired(*means, estimate, p, by_draw, variance - by_draw)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that, of all the tests together, a false finding has the chance of one."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return [float(p) for p in np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)]]


def _mcnemar(a: Floats, b: Floats) -> Paired:
    """The exact test, with Bonett and Price's interval."""
    gained, lost, draws = int((b > a).sum()), int((b < a).sum()), len(a)
    p = min(2 * float(bdtr(min(gained, lost), gained + lost, 0.5)), 1.0)
    centre = (gained - lost) / (draws + 2)
    variance = ((gained + lost + 2) / (draws + 2) - centre**2) / (draws + 2)
    low, high = (centre + side * Z * math.sqrt(variance) for side in (-1, 1))
    estimate = Estimate((gained - lost) / draws, low, high)
    return Paired(float(a.mean()), float(b.mean()), estimate, p, variance)


def _linearised(side: Side) -> Floats:
    """[runs, draws] values whose mean is each run's ratio, and whose spread gives its error."""
    exposure = side.exposures.mean(axis=1, keepdims=True)
    ratios = side.amounts.mean(axis=1, keepdims=True) / exposure
    return np.asarray(ratios + (side.amounts - ratios * side.exposures) / exposure)


class _Spread(NamedTuple):
    seen: float
    """The variance of a side's mean, judged by how its runs differ."""
    own: float
    """Less the part that the spread of the draws already accounts for."""
    freedom: int


def _between_runs(table: Floats) -> _Spread:
    runs, draws = table.shape
    seen = float(np.var(table.mean(axis=1), ddof=1)) / runs
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    noise = float((residuals**2).sum()) / ((runs - 1) * (draws - 1)) / table.size
    return _Spread(seen, max(seen - noise, 0.0), runs - 1)
