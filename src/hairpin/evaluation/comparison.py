"""Two sides' evaluations of the same episodes, metric by metric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hairpin.config.evaluation import MOST_EPISODES
from hairpin.evaluation.metrics import METRICS, Metric, draw_of, episodes_per_draw
from hairpin.evaluation.paired import Paired, Side, holm, paired_difference
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.statistics import ALPHA, Estimate, json_safe
from hairpin.evaluation.verdict import Rule, Verdict, judge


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
