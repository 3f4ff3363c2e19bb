"""The metrics of the suite `tub`, whose records are stretches of a human's recorded driving."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Floats
from hairpin.evaluation.metrics.base import FRACTION, Metric, Unit, total
from hairpin.evaluation.statistics import Estimate
from hairpin.runs.records import EpisodeRecord

SMOOTHED_FRAMES, LEAST_THROTTLE = 9, 0.05
_MOMENTS = "human", "policy", "human_squared", "policy_squared", "product"
_LEAST_VARIANCE = 1e-10  # below it, a signal is constant but for rounding


def sum_moments(signal: str, human: Floats, policy: Floats) -> dict[str, float]:
    """Give the totals from which the correlation of two series [n] follows."""
    terms = human, policy, human**2, policy**2, human * policy
    return {f"{signal}_{k}": float(x.sum()) for k, x in zip(_MOMENTS, terms, strict=True)}


@dataclass(frozen=True)
class Correlation(Metric):
    """Pearson's correlation over all frames, with its error by the delta method."""

    signal: str = ""

    def all_parts(self, records: Sequence[EpisodeRecord]) -> list[tuple[float, float] | None]:
        """Give each stretch's influence on the correlation, which is their mean over all frames."""
        keys = ["frames", *(f"{self.signal}_{name}" for name in _MOMENTS)]
        if not records or not all(key in each.totals for each in records for key in keys):
            return [None] * len(records)
        n, x, y, xx, yy, xy = np.array([[each.totals[key] for each in records] for key in keys])
        mean_x, mean_y = x.sum() / n.sum(), y.sum() / n.sum()
        xx, yy = xx - 2 * mean_x * x + n * mean_x**2, yy - 2 * mean_y * y + n * mean_y**2
        xy = xy - mean_x * y - mean_y * x + n * mean_x * mean_y
        variance_x, variance_y = xx.sum() / n.sum(), yy.sum() / n.sum()
        if min(variance_x, variance_y) < _LEAST_VARIANCE:
            return [None] * len(records)
        products = xy / math.sqrt(variance_x * variance_y)
        r = products.sum() / n.sum()
        amounts = n * r + products - r / 2 * (xx / variance_x + yy / variance_y)
        return list(zip(amounts.tolist(), n.tolist(), strict=True))

    def estimate(self, records: Sequence[EpisodeRecord], unit: Unit) -> Estimate | None:
        """Make the interval symmetric in Fisher's z, since the error shrinks towards -1 and 1."""
        found = super().estimate(records, unit)
        if found is None:
            return None
        r, margin = found.mean, max(found.high - found.mean, found.mean - found.low)
        if len(records) == 1:
            return Estimate(r, *self.bounds)
        if abs(r) > 1 - 1e-9:
            return Estimate(*[math.copysign(1.0, r)] * 3)
        low, high = (math.tanh(math.atanh(r) + side * margin / (1 - r**2)) for side in (-1, 1))
        return Estimate(r, low, high)


def _correlation(meaning: str, signal: str) -> Correlation:
    return Correlation(meaning, total(f"{signal}_product"), True, bounds=(-1, 1), signal=signal)


def _per_frame(meaning: str, name: str, better: bool, bounds: tuple[float, float]) -> Metric:
    return Metric(meaning, total(name), better, exposure=total("frames"), bounds=bounds)


METRICS = {
    "steering_correlation": _correlation(
        f"with the human's, both smoothed over {SMOOTHED_FRAMES} frames", "smoothed_steering"
    ),
    "steering_error": _per_frame(
        "mean distance from the human's, where 1 is full lock", "steering_misses", False, (0, 2)
    ),
    "throttle_error": _per_frame(
        "mean distance from the human's, where 1 is full throttle", "throttle_misses", False, (0, 2)
    ),
    "raw_steering_correlation": _correlation("with the human's, frame by frame", "steering"),
    "throttle_share": _per_frame(
        f"share of frames with throttle over {LEAST_THROTTLE}", "throttle_frames", True, FRACTION
    ),
}
