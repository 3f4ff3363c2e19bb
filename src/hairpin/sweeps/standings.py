"""What the ledgers come to: the ranking, the leaders, the champion and the jobs that are due."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from hairpin.evaluation.metrics import METRICS
from hairpin.report.effects import TIE_BREAKERS
from hairpin.sweeps.ledger import Attempt
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.scoring import Figures
from hairpin.sweeps.space import Params, Tried

UNSWEPT = "unswept"
_FEWEST_TO_PRUNE_BY = 3


class Job(NamedTuple):
    kind: Literal["trial", "final", "test"]
    name: str
    """Also the run's folder within the sweep's."""
    params: Params | None = None
    """None until the sampler has chosen them."""
    draw: int = 0
    """Which of the finals' seeds it has, from 1."""


@dataclass(frozen=True)
class Standings:
    plan: Plan
    search: Mapping[str, Attempt]
    finals: Mapping[str, Attempt]

    def attempt(self, job: Job) -> Attempt | None:
        return (self.search if job.kind == "trial" else self.finals).get(job.name)

    def is_over(self, job: Job) -> bool:
        return (attempt := self.attempt(job)) is not None and attempt.is_over

    def figures(self, job: Job) -> Figures | None:
        attempt = self.attempt(job)
        return attempt.facts["figures"] if attempt and attempt.state == "complete" else None

    @cached_property
    def trials(self) -> list[Job]:
        """Numbered from 0. Those that were begun remain if `trials` is lowered."""
        count = max(self.plan.trials, len(self.search))
        names = (f"trials/{number:03d}" for number in range(count))
        return [Job("trial", x, self.search[x].params if x in self.search else None) for x in names]

    @cached_property
    def ranking(self) -> list[Job]:
        """The complete trials, the best first."""
        complete = [each for each in self.trials if self.figures(each)]
        return sorted(complete, key=lambda each: self._merit([each]), reverse=True)

    @cached_property
    def leaders(self) -> list[Job]:
        """There are none until the search is over."""
        return self.ranking[: self.plan.settings.leaders] if self._all_over(self.trials) else []

    def retrainings(self, leader: Job | None) -> list[Job]:
        """Of a leader, or of the unswept setup."""
        name = leader.name.replace("s/", "-") if leader else UNSWEPT
        params, draws = leader.params if leader else {}, range(1, self.plan.settings.seeds + 1)
        return [Job("final", f"finals/{name}-seed-{draw}", params, draw) for draw in draws]

    def scored(self, leader: Job | None) -> list[Job]:
        """Its retrainings that came through, the best first."""
        complete = [each for each in self.retrainings(leader) if self.figures(each)]
        return sorted(complete, key=lambda each: self._merit([each]), reverse=True)

    @cached_property
    def final_jobs(self) -> list[Job]:
        entrants = [*self.leaders, None] if self.leaders else []
        return [job for each in entrants for job in self.retrainings(each)]

    @cached_property
    def champion(self) -> Job | None:
        """By the fresh seeds alone, since a trial leads partly by luck. Failed runs count most."""
        finished = self.leaders if self._all_over(self.final_jobs) else []
        runs = [(leader, scored) for leader in finished if (scored := self.scored(leader))]
        return max(runs, key=lambda x: (len(x[1]), self._merit(x[1])))[0] if runs else None

    @cached_property
    def test(self) -> Job | None:
        champion = self.champion
        return champion and Job("test", f"test of {champion.name}", champion.params)

    @cached_property
    def open_jobs(self) -> list[Job]:
        """Those that could be running now. With none, the sweep is finished."""
        jobs = [*self.trials, *self.final_jobs, *filter(None, [self.test])]
        return [job for job in jobs if not self.is_over(job)]

    @cached_property
    def progress(self) -> tuple[int, int]:
        """Jobs that are over, and all that there will be."""
        done = sum(map(self.is_over, [*self.trials, *self.final_jobs]))
        return done, len(self.trials) + (len(self.final_jobs) or self.plan.final_runs) + 1

    def tried(self) -> list[Tried]:
        """For the sampler alone, pruned and failed trials are as bad as the worst. It would return
        to them again and again if it were told nothing.
        """
        merits = {each.name: self._merit([each])[0] for each in self.ranking}
        worst = min(merits.values(), default=None)
        return [
            Tried(each.params, merits.get(name, worst) if each.is_over else None)
            for name, each in self.search.items()
        ]

    def is_hopeless(self, early: Figures) -> bool:
        """If its whole interval is worse than any trial that ended in the better half was by then.

        Good settings often have a poor spell, and fall under the median.
        """
        metric = self.plan.settings.metric
        hope = early.get(metric, {}).get("high" if METRICS[metric].higher_is_better else "low")
        if hope is None or len(self.ranking) < _FEWEST_TO_PRUNE_BY:
            return False
        ends = {each.name: self._merit([each])[0] for each in self.ranking}
        middle = statistics.median(ends.values())
        looks = [self.search[x].facts.get("early", {}) for x, end in ends.items() if end >= middle]
        worst = min(_signed(metric, look.get(metric, {}).get("mean")) for look in looks)
        return _signed(metric, hope) < worst

    def _all_over(self, jobs: Sequence[Job]) -> bool:
        return all(map(self.is_over, jobs))

    def _merit(self, runs: Sequence[Job]) -> tuple[float, ...]:
        """Higher is better. Ties are common, as when many trials always succeed."""
        scores = [self.figures(each) or {} for each in runs]
        return tuple(
            statistics.fmean(_signed(name, each.get(name, {}).get("mean")) for each in scores)
            for name in (self.plan.settings.metric, *TIE_BREAKERS)
        )


def _signed(metric: str, value: Any) -> float:
    if value is None:
        return -math.inf
    return float(value if METRICS[metric].higher_is_better else -value)
