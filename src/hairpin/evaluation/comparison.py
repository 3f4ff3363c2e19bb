"""Two sides' evaluations of the same episodes, metric by metric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri, stdtr

from hairpin.arrays import Floats
from hairpin.config.evaluation import MOST_EPISODES
from hairpin.evaluation.metrics import METRICS, Kind, Metric, draw_of, episodes_per_draw
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.statistics import ALPHA, Estimate, Z, json_safe, student
from hairpin.evaluation.verdict import Rule, Verdict, judge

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


@dataclass(frozen=True)
class Difference:
    a: float
    b: float
    difference: float
    """b - a, with its 95 % interval from `low` to `high`."""
    low: float
    high: float
    percent: float | None
    """Of a, unless that is 0."""
    p: float
    p_holm: float
    """Corrected for the number of metrics compared. This decides the direction."""
    direction: str
    """Of B: `better`, `worse`, or where neither is, `higher` or `lower`. Otherwise `unclear`."""
    episodes_needed: int | None
    """To settle an unclear difference, if it is as large as it seems and a million can do it."""


@dataclass(frozen=True)
class Comparison:
    a: Sequence[Evaluation]
    """One for each run of that side."""
    b: Sequence[Evaluation]
    rules: Sequence[Rule] = ()
    """On the differences."""
    notes: tuple[str, ...] = ()
    unlike: tuple[str, ...] = ()
    """Metrics that do not mean the same for every run, and are left out."""

    @property
    def episodes(self) -> int:
        return self.a[0].episodes

    @property
    def draws(self) -> int:
        return len({draw_of(record, self.a[0].independent) for record in self.a[0].records})

    @cached_property
    def metrics(self) -> dict[str, Difference]:
        names = [*(self.a[0].definition.metrics or METRICS), *(rule.metric for rule in self.rules)]
        tried = {name: self._paired(METRICS[name]) for name in names if name not in self.unlike}
        found = {name: paired for name, paired in tried.items() if paired is not None}
        corrected = holm([paired.p for paired in found.values()])
        return {
            name: self._difference(METRICS[name], paired, p_holm, len(found))
            for (name, paired), p_holm in zip(found.items(), corrected, strict=True)
        }

    @property
    def verdict(self) -> Verdict:
        figures = {name: Estimate(x.difference, x.low, x.high) for name, x in self.metrics.items()}
        gaps = (gap for run in (*self.a, *self.b) for gap in run.gaps)
        return judge(self.rules, figures, required=bool(self.rules), gaps=gaps)

    def summary(self) -> dict[str, Any]:
        runs = [*self.a, *self.b]
        seconds = sum(run.seconds for run in runs)
        shared = "suite", "seed", "episodes", "maps", "independent"
        sides = {"a": self.a, "b": self.b}
        return {
            **{name: getattr(runs[0], name) for name in shared},
            **{label: [run.policy for run in side] for label, side in sides.items()},
            **{
                name: {label: [getattr(run, name) for run in side] for label, side in sides.items()}
                for name in ("weights_sha256", "overrides")
            },
            "left_out": {why: list(names) for run in runs for why, names in run.left_out.items()},
            "seconds": seconds,
            "steps_per_second": sum(run.steps_per_second * run.seconds for run in runs) / seconds,
            "metrics": {name: json_safe(vars(each)) for name, each in self.metrics.items()},
            "verdict": self.verdict.summary(),
            "notes": list(self.notes),
        }

    def _paired(self, metric: Metric) -> Paired | None:
        """Over the agents for which every run has a reading, such as those that all made a lap."""
        runs = [*self.a, *self.b]
        readings = [
            {(r.episode, r.agent): parts for r in run.records if (parts := metric.parts(r))}
            for run in runs
        ]
        shared = [r for r in runs[0].records if all((r.episode, r.agent) in x for x in readings)]
        if not shared:
            return None
        draws = [draw_of(record, runs[0].independent) for record in shared]
        labels, members = np.unique(draws, return_inverse=True)
        totals = np.zeros((len(labels), len(runs), 2))
        np.add.at(totals, members, [[x[r.episode, r.agent] for x in readings] for r in shared])
        amounts, exposures = totals.T
        if not (exposures.sum(axis=1) > 0).all() or not np.isfinite(totals).all():
            return None
        a, b = slice(len(self.a)), slice(len(self.a), None)
        sides = Side(amounts[a], exposures[a]), Side(amounts[b], exposures[b])
        return paired_difference(
            *sides, metric.kind, episodes_per_draw(shared, runs[0].independent)
        )

    def _difference(self, metric: Metric, paired: Paired, p_holm: float, tests: int) -> Difference:
        found, needed = paired.difference, None
        if p_holm >= ALPHA:
            direction = "unclear"
            if growth := paired.growth_needed(ALPHA / tests):
                # With few draws the formula is hopeful, and what was run has not sufficed.
                episodes = self.episodes * max(growth, 1.5)
                needed = _rounded_up(episodes) if episodes <= MOST_EPISODES else None
        elif metric.higher_is_better is None:
            direction = "higher" if found.mean > 0 else "lower"
        else:
            direction = "better" if (found.mean > 0) == metric.higher_is_better else "worse"
        percent = 100 * found.mean / abs(paired.a) if paired.a else None
        widest = metric.bounds[1] - metric.bounds[0]
        figures = paired.a, paired.b, found.mean, max(found.low, -widest), min(found.high, widest)
        return Difference(*figures, percent, paired.p, p_holm, direction, needed)


def _rounded_up(number: float) -> int:
    """To two significant digits."""
    step = 10 ** max(math.floor(math.log10(number)) - 1, 0)
    return int(math.ceil(number / step) * step)
