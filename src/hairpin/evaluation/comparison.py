"""The differences between two sides that ran the same episodes, with intervals and tests.

A side is one run or several, such as one setup trained from several seeds. With several, chance
enters twice, in the draws and in the runs, and both are resampled by leaving one out at a time.
That jackknife has a closed form here. Unlike a bootstrap, it holds its level with three runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri, stdtr

from hairpin.arrays import Floats
from hairpin.config.evaluation import MOST_EPISODES
from hairpin.evaluation.metrics import metrics_of
from hairpin.evaluation.metrics.base import Kind, Metric, draw_of, episodes_per_draw
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.statistics import ALPHA, Estimate, Z, t_quantile, to_json
from hairpin.evaluation.verdict import Rule, Verdict, find_estimates

POWER = 0.8


@dataclass(frozen=True)
class Difference:
    """This says how B differs from A in one metric."""

    a: float
    b: float
    difference: float
    """It is b - a, and its 95 % interval runs from `low` to `high`."""
    low: float
    high: float
    percent: float | None
    """This is the difference as a percentage of a, or None if a is 0."""
    p: float
    p_holm: float
    """This is corrected for the number of tests, and decides the direction."""
    direction: str
    """B is `better` or `worse`, or where neither is, `higher` or `lower`; or it is `unclear`."""
    episodes_needed: int | None
    """So many would settle an unclear difference of this size, if a million can do it."""


@dataclass(frozen=True)
class Comparison:
    """This is what `compare` returns. Each side has one evaluation for each of its runs."""

    a: Sequence[Evaluation]
    b: Sequence[Evaluation]
    rules: Sequence[Rule] = ()
    """The rules apply to the differences."""
    notes: tuple[str, ...] = ()
    unlike: tuple[str, ...] = ()
    """These metrics do not mean the same for every run, and are left out."""
    chosen: tuple[str, ...] = ()
    """These metrics are compared in place of the suite's."""
    other_p_values: tuple[float, ...] = ()
    """These are of further tests in the same table, which are corrected for too."""

    @property
    def episodes(self) -> int:
        return self.a[0].episodes

    @property
    def draws(self) -> int:
        return len({draw_of(record, self.a[0].independent) for record in self.a[0].records})

    @cached_property
    def metrics(self) -> dict[str, Difference]:
        suite = self.a[0].definition
        known = metrics_of(suite, [each for run in (*self.a, *self.b) for each in run.records])
        names = [*(self.chosen or suite.reported or known), *(rule.metric for rule in self.rules)]
        tests = {name: self._test(known[name]) for name in names if name not in self.unlike}
        found = {name: test for name, test in tests.items() if test is not None}
        corrected = holm([*(test.p for test in found.values()), *self.other_p_values])
        return {
            name: self._describe(known[name], test, p_holm, len(corrected))
            for (name, test), p_holm in zip(found.items(), corrected, strict=False)
        }

    @property
    def verdict(self) -> Verdict:
        rows = {name: each._estimates for name, each in self.groups.items()}
        gaps = tuple(dict.fromkeys(gap for run in (*self.a, *self.b) for gap in run.gaps))
        return Verdict(find_estimates(self.rules, self._estimates, rows), bool(self.rules), gaps)

    @property
    def _estimates(self) -> dict[str, Estimate]:
        return {name: Estimate(x.difference, x.low, x.high) for name, x in self.metrics.items()}

    @cached_property
    def groups(self) -> dict[str, "Comparison"]:
        """Cross-play has a comparison for each kind of other driver, corrected for them all."""
        runs, rows = [*self.a, *self.b], {}
        for name in (x for x in runs[0].groups if all(x in run.groups for run in runs)):
            a, b = ([run.groups[name] for run in side] for side in (self.a, self.b))
            rows[name] = replace(self, a=a, b=b)
        tests = [(name, found.p) for name, row in rows.items() for found in row.metrics.values()]
        for name, row in rows.items():
            further = (*self.other_p_values, *(p for owner, p in tests if owner != name))
            rows[name] = replace(row, other_p_values=further)
        return rows

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        runs, sides = [*self.a, *self.b], {"a": self.a, "b": self.b}
        seconds = sum(run.seconds for run in runs)
        shared = "suite", "seed", "episodes", "maps", "independent"

        def by_side(name: str) -> dict[str, list[Any]]:
            return {label: [getattr(run, name) for run in side] for label, side in sides.items()}

        return {
            **{name: getattr(runs[0], name) for name in shared},
            **by_side("policy"),
            "weights_sha256": by_side("weights_sha256"),
            "overrides": by_side("overrides"),
            "left_out": {why: list(names) for run in runs for why, names in run.left_out.items()},
            "seconds": seconds,
            "steps_per_second": sum(run.steps_per_second * run.seconds for run in runs) / seconds,
            "metrics": {name: to_json(each) for name, each in self.metrics.items()},
            "groups": {
                label: {"metrics": {name: to_json(each) for name, each in row.metrics.items()}}
                for label, row in self.groups.items()
            },
            "verdict": self.verdict.summary(),
            "notes": list(self.notes),
        }

    def _test(self, metric: Metric) -> "PairedTest | None":
        """Test the agents for which every run has a reading, such as those that all made a lap."""
        runs, unit = [*self.a, *self.b], self.a[0].independent
        pairs = [zip(run.records, metric.all_parts(run.records), strict=True) for run in runs]
        readings = [{(r.episode, r.agent): parts for r, parts in each} for each in pairs]
        shared = [r for r in runs[0].records if all(x.get((r.episode, r.agent)) for x in readings)]
        if not shared:
            return None
        labels, members = np.unique([draw_of(r, unit) for r in shared], return_inverse=True)
        totals = np.zeros((len(labels), len(runs), 2))
        parts = np.array([[x[r.episode, r.agent] for x in readings] for r in shared])
        np.add.at(totals, members, parts)
        if not (totals[..., 1].sum(axis=0) > 0).all() or not np.isfinite(totals).all():
            return None
        a, b = (Side(*each) for each in np.split(totals.T, [len(self.a)], axis=1))
        return paired_difference(a, b, metric.kind, episodes_per_draw(shared, unit))

    def _describe(self, metric: Metric, test: "PairedTest", p_holm: float, n: int) -> Difference:
        """Put one of `n` tests into words and numbers."""
        found, needed = test.difference, None
        if p_holm >= ALPHA:
            direction = "unclear"
            if growth := test.growth_needed(ALPHA / n):
                # With few draws the formula is hopeful, and what was run has not sufficed.
                episodes = self.episodes * max(growth, 1.5)
                step = 10 ** max(math.floor(math.log10(episodes)) - 1, 0)  # keeps two digits
                needed = math.ceil(episodes / step) * step if episodes <= MOST_EPISODES else None
        elif metric.higher_is_better is None:
            direction = "higher" if found.mean > 0 else "lower"
        else:
            direction = "better" if (found.mean > 0) == metric.higher_is_better else "worse"
        percent = 100 * found.mean / abs(test.a) if test.a else None
        widest = metric.bounds[1] - metric.bounds[0]
        interval = found.mean, max(found.low, -widest), min(found.high, widest)
        return Difference(test.a, test.b, *interval, percent, test.p, p_holm, direction, needed)


class Side(NamedTuple):
    """A side has [runs, draws] totals. Every run needs some exposure."""

    amounts: Floats
    exposures: Floats


class PairedTest(NamedTuple):
    a: float
    b: float
    difference: Estimate
    p: float
    draw_variance: float = 0.0
    """This part of the difference's variance shrinks with more draws."""
    run_variance: float = 0.0

    def growth_needed(self, alpha: float = ALPHA) -> float | None:
        """Return the factor on the draws that would find this difference 4 times in 5, if any."""
        errors = float(ndtri(1 - alpha / 2) + ndtri(POWER))
        allowed = (self.difference.mean / errors) ** 2 - self.run_variance
        return self.draw_variance / allowed if allowed > 0 and self.draw_variance > 0 else None


def paired_difference(a: Side, b: Side, kind: Kind, repeats: float = 1.0) -> PairedTest:
    """Test b - a: by McNemar's test for independent outcomes of two runs, and else by a t-test.

    A draw has `repeats` episodes, in all of which an event not yet seen might recur.
    """
    if kind == "share" and all(len(x.amounts) == 1 and (x.exposures == 1).all() for x in (a, b)):
        return _mcnemar(a.amounts[0], b.amounts[0])
    first, second = linearise(a), linearise(b)
    means = float(first.mean()), float(second.mean())
    difference, draws = means[1] - means[0], first.shape[1]
    if math.isclose(*means, rel_tol=1e-12):
        difference = 0.0  # draws that are all alike would make even rounding significant
    if draws == 1:
        return PairedTest(*means, Estimate(difference, -math.inf, math.inf), 1.0)
    by_draw = float(np.var(second.mean(axis=0) - first.mean(axis=0), ddof=1)) / draws
    if kind != "mean":
        # As if one more event had gone each way: seeing none does not show that there are none.
        by_draw += sum((repeats / float(side.exposures.sum())) ** 2 for side in (a, b))
    by_run, measured = 0.0, [(by_draw, draws - 1)]
    for table in (x for x in (first, second) if len(x) > 1):
        between, noise = run_variances(table)
        by_run += max(between - noise, 0.0)
        measured.append((between, len(table) - 1))
    if (variance := by_draw + by_run) == 0:
        return PairedTest(*means, Estimate(*[difference] * 3), float(difference == 0))
    # These are Satterthwaite's degrees of freedom.
    freedom = max(1 / sum((part / variance) ** 2 / count for part, count in measured), 1)
    error = math.sqrt(variance)
    margin, p = t_quantile(freedom) * error, 2 * float(stdtr(freedom, -abs(difference) / error))
    estimate = Estimate(difference, difference - margin, difference + margin)
    return PairedTest(*means, estimate, p, by_draw, by_run)


def run_variances(table: Floats) -> tuple[float, float]:
    """Return the variance of a mean of [runs, draws] by its runs, and what the draws explain."""
    runs, draws = table.shape
    between = float(np.var(table.mean(axis=1), ddof=1)) / runs
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    noise = float((residuals**2).sum()) / ((runs - 1) * max(draws - 1, 1)) / table.size
    return between, noise


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that all the tests together give a false finding as seldom as one does."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return [float(p) for p in np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)]]


def _mcnemar(a: Floats, b: Floats) -> PairedTest:
    """Run the exact test, and give Bonett and Price's interval."""
    gained, lost, draws = int((b > a).sum()), int((b < a).sum()), len(a)
    p = min(2 * float(bdtr(min(gained, lost), gained + lost, 0.5)), 1.0)
    centre = (gained - lost) / (draws + 2)
    variance = ((gained + lost + 2) / (draws + 2) - centre**2) / (draws + 2)
    low, high = (centre + side * Z * math.sqrt(variance) for side in (-1, 1))
    estimate = Estimate((gained - lost) / draws, low, high)
    return PairedTest(float(a.mean()), float(b.mean()), estimate, p, variance)


def linearise(side: Side) -> Floats:
    """Return [runs, draws] values whose mean is each run's ratio, and whose spread is its error."""
    exposure = side.exposures.mean(axis=1, keepdims=True)
    ratios = side.amounts.mean(axis=1, keepdims=True) / exposure
    return np.asarray(ratios + (side.amounts - ratios * side.exposures) / exposure)
