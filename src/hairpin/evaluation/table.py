"""Several policies side by side, each from one run or more, and each tested against the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hairpin.evaluation.comparison import Comparison, Side, linearise, run_variances
from hairpin.evaluation.metrics import metrics_of
from hairpin.evaluation.metrics.base import Metric, Unit, draw_of, episodes_per_draw
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.statistics import Estimate, Z, t_quantile, to_json
from hairpin.evaluation.verdict import Rule
from hairpin.runs.records import EpisodeRecord


@dataclass(frozen=True)
class ComparisonTable:
    """This is what `compare_all` returns."""

    runs: Mapping[str, Sequence[Evaluation]]
    """Each policy, by its name, has an evaluation for each of its runs."""
    rules: Sequence[Rule] = ()
    notes: tuple[str, ...] = ()
    unlike: tuple[str, ...] = ()
    chosen: tuple[str, ...] = ()

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each is what `compare` gives for the first policy and another, corrected for them all."""
        first, *others = self.runs.values()
        alone = [
            Comparison(first, x, self.rules, self.notes, self.unlike, self.chosen) for x in others
        ]
        if len(alone) == 1:
            return alone
        tests = [(each, found.p) for each in alone for found in each.metrics.values()]
        return [
            replace(each, other_p_values=tuple(p for owner, p in tests if owner is not each))
            for each in alone
        ]

    @cached_property
    def known_metrics(self) -> dict[str, Metric]:
        runs = [run for side in self.runs.values() for run in side]
        return metrics_of(runs[0].definition, [each for run in runs for each in run.records])

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        """These are by metric and then by policy, with intervals that count runs and draws."""
        first, found = self.comparisons[0].a[0], {}
        names = self.chosen or first.definition.reported or self.known_metrics
        for name in dict.fromkeys([*names, *(rule.metric for rule in self.rules)]):
            metric, unit = self.known_metrics[name], first.independent
            row = {
                k: estimate_runs(metric, [x.records for x in xs], unit)
                for k, xs in self.runs.items()
            }
            if any(row.values()) and name not in self.unlike:
                found[name] = {policy: estimate for policy, estimate in row.items() if estimate}
        return found

    @property
    def gaps(self) -> list[str]:
        return list(dict.fromkeys(gap for each in self.comparisons for gap in each.verdict.gaps))

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints for more than two policies."""
        runs = [run for side in self.runs.values() for run in side]
        seconds = sum(run.seconds for run in runs)
        shared = "suite", "seed", "episodes", "maps", "independent"
        pairs = zip(self.runs, [None, *self.comparisons], strict=True)
        return {
            **{name: getattr(runs[0], name) for name in shared},
            "left_out": {why: list(names) for run in runs for why, names in run.left_out.items()},
            "seconds": seconds,
            "steps_per_second": sum(run.steps_per_second * run.seconds for run in runs) / seconds,
            "metrics": list(self.estimates),
            "policies": [self._policy_summary(name, comparison) for name, comparison in pairs],
            "verdict": self._verdict_summary(),
            "notes": list(self.notes),
        }

    def _policy_summary(self, name: str, comparison: Comparison | None) -> dict[str, Any]:
        runs, differences = self.runs[name], comparison.metrics if comparison else {}
        return {
            "name": name,
            "runs": [run.policy for run in runs],
            "weights_sha256": [run.weights_sha256 for run in runs],
            "overrides": [dict(run.overrides) for run in runs],
            "metrics": {k: row[name].summary() for k, row in self.estimates.items() if name in row},
            "differences": {metric: to_json(each) for metric, each in differences.items()},
        }

    def _verdict_summary(self) -> dict[str, Any]:
        """Every policy but the first has to meet every rule."""
        verdicts = [each.verdict.summary() for each in self.comparisons]
        outcomes = {"inconclusive"} if self.gaps else {each["outcome"] for each in verdicts}
        requirements = [
            {"policy": name, **judged}
            for name, verdict in zip(list(self.runs)[1:], verdicts, strict=True)
            for judged in verdict["requirements"]
        ]
        outcome = next(each for each in ("fail", "inconclusive", "pass") if each in outcomes)
        facts = {"outcome": outcome, "required": bool(self.rules)}
        return facts | {"requirements": requirements, "gaps": self.gaps}


def estimate_runs(
    metric: Metric, runs: Sequence[Sequence[EpisodeRecord]], unit: Unit
) -> Estimate | None:
    """Estimate the mean over runs that drove the same episodes, if each of them gives the metric.

    The draws give the metric's usual interval, and the spread of the runs a t interval. Their
    margins add in quadrature, which keeps the care that shares and rates need near 0.
    """
    if len(runs) == 1:
        return metric.estimate(runs[0], unit)
    parts = [
        (index, (*found, draw_of(record, unit)))
        for index, records in enumerate(runs)
        for record, found in zip(records, metric.all_parts(records), strict=True)
        if found
    ]
    if len({index for index, (_, exposure, _) in parts if exposure > 0}) < len(runs):
        return None
    indices, known = zip(*parts, strict=True)
    labels, members = np.unique([draw for *_, draw in known], return_inverse=True)
    totals = np.zeros((len(runs), len(labels), 2))
    np.add.at(totals, (np.array(indices), members), [each[:2] for each in known])
    table = linearise(Side(totals[..., 0], totals[..., 1]))
    mean, (least, most) = float(table.mean()), metric.bounds
    pooled = metric.estimate_parts(known, len(runs) * episodes_per_draw(runs[0], unit))
    between, noise = run_variances(table)
    # The noise is in both margins, and is known well enough to be taken off at the normal's level.
    by_run = math.sqrt(max(t_quantile(len(runs) - 1) ** 2 * between - Z**2 * noise, 0.0))
    below, above = (math.hypot(end - pooled.mean, by_run) for end in (pooled.low, pooled.high))
    return Estimate(mean, max(mean - below, min(least, mean)), min(mean + above, max(most, mean)))
