"""What a sweep's trials come to: the ranking, the champion, what is due next, and the summary."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hairpin.config.base import value_at
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.statistics import ALPHA
from hairpin.report.sweep import TIE_BREAKERS
from hairpin.sharing import redact, redact_command
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.space import History
from hairpin.sweeps.study import Trial


class Results:
    """Each stage is empty until the one before it is over: the search, the finals, the test."""

    def __init__(self, plan: Plan, begun: Mapping[str, Trial]) -> None:
        self.plan, self.begun, self.metric = plan, begun, plan.settings.metric
        # Trials that were begun remain if `trials` is lowered.
        count = max(plan.space.trials, sum(each.is_search for each in begun.values()))
        self.search = [self._find(f"trials/{number:03d}") for number in range(count)]
        self.ranking = self.rank(self.search)

        leaders = self.ranking[: plan.settings.leaders] if _are_over(self.search) else []
        numbers = [*map(self.search.index, leaders), None] if leaders else []
        self.finals = {number: self._list_final_runs(number) for number in numbers}
        """The runs of each leader are under its number, and the unswept setup's under None."""
        runs = [run for each in self.finals.values() for run in each]

        # Only the fresh seeds count, since a trial leads partly by luck. Failed runs count most.
        complete = {n: self.rank(x) for n, x in self.finals.items() if n is not None}
        merits = {n: (len(x), self._compute_merit(x)) for n, x in complete.items() if x}
        self.winner = max(merits, key=merits.__getitem__) if merits and _are_over(runs) else None
        tests = [] if self.winner is None else [f"test of {self.search[self.winner].name}"]
        self.test = self._find(tests[0]) if tests else None

        self.due = [x for x in (*self.search, *runs, *map(self._find, tests)) if not x.is_over]
        """These could be running now. With none, the sweep is finished."""
        done = sum(each.is_over for each in (*self.search, *runs))
        self.progress = done, count + (len(runs) or plan.final_runs) + 1

    def rank(self, trials: Sequence[Trial]) -> list[Trial]:
        """List those that are complete, the best first."""
        complete = [each for each in trials if each.metrics]
        return sorted(complete, key=lambda each: self._compute_merit([each]), reverse=True)

    def list_history(self) -> History:
        """Make pruned and failed trials as bad as the worst, or the sampler would return there."""
        merits = {each.name: self._compute_merit([each])[0] for each in self.ranking}
        worst = min(merits.values(), default=None)
        begun = (each for each in self.search if each.params is not None)
        return [(x.params or {}, merits.get(x.name, worst) if x.is_over else None) for x in begun]

    def summarise(self) -> dict[str, Any]:
        """Build `summary.json`, which has no secrets, and names runs within the sweep's folder."""
        plan, ranks = self.plan, {each.name: rank for rank, each in enumerate(self.ranking, 1)}
        trials = [
            {
                "number": number,
                "params": trial.params,
                "rank": ranks.get(trial.name),
                "early": trial.attrs.get("early", {}).get(self.metric, {}).get("mean"),
                **self._summarise_run(trial),
            }
            for number, trial in enumerate(self.search)
            if trial.state != "waiting"
        ]
        finals = []
        for number, runs in self.finals.items():
            values = [run.metrics[self.metric]["mean"] for run in runs if run.metrics]
            mean = statistics.fmean(values) if values else None
            shown = map(self._summarise_run, runs)
            finals.append({"trial": number, "value": mean, "runs": list(shown)})
        return {
            **redact(plan.settings.model_dump(include={"setup", "metric", "sampler", "seeds"})),
            **plan.unswept.model_dump(include={"minutes", "steps"}),
            "env": redact(plan.unswept.env.id),
            "episodes": plan.episodes,
            "parameters": {
                key: table | {"unswept": plan.space.label(key, value_at(plan.unswept_tree, key))}
                for key, table in plan.space.tables.items()
            },
            "planned": len(self.search),
            "finished": not self.due,
            "trials": trials,
            "finals": finals,
            **self._summarise_champion(),
        }

    def _summarise_run(self, run: Trial) -> dict[str, Any]:
        estimate = run.metrics.get(self.metric, {})
        return {
            "run": run.name,
            "state": run.state,
            "value": estimate.get("mean"),
            "low": estimate.get("low"),
            "high": estimate.get("high"),
            "metrics": {name: each["mean"] for name, each in run.metrics.items()},
            **self._summarise_claim(run),
        }

    def _summarise_claim(self, trial: Trial) -> dict[str, Any]:
        error = trial.attrs.get("error")  # which format 1 stored as it was raised
        return {"error": error and self.plan.redact(error), "machine": trial.claim.get("machine")}

    def _summarise_champion(self) -> dict[str, Any]:
        if self.winner is None or self.test is None:
            return dict.fromkeys(["champion", "champion_trial", "command", "test"])
        test = {"champion": None, "comparison": None, **redact(self.test.attrs.get("test", {}))}
        earlier = sum("test" in x.attrs and x is not self.test for x in self.begun.values())
        test |= self._summarise_claim(self.test)
        test |= {"earlier_tests": earlier, "outcome": self._judge(test["comparison"])}
        return {
            "champion": self.rank(self.finals[self.winner])[0].name,
            "champion_trial": self.winner,
            "command": redact_command(self.plan.command(self.search[self.winner].params or {})),
            "test": test if self.test.is_over else None,
        }

    def _judge(self, comparison: Mapping[str, Any] | None) -> str | None:
        """The metric was named before the test, so its interval needs no correction for others."""
        found = comparison and comparison["metrics"].get(self.metric)
        if not found:
            return None
        if found["low"] is None or found["low"] <= 0 <= found["high"] or found["p"] >= ALPHA:
            return "unclear"
        return "better" if _orient(self.metric, found["difference"]) > 0 else "worse"

    def _find(self, name: str) -> Trial:
        return self.begun.get(name) or Trial(name)

    def _list_final_runs(self, number: int | None) -> list[Trial]:
        name = "unswept" if number is None else f"trial-{number:03d}"
        params = {} if number is None else self.search[number].params
        return [
            replace(self._find(f"finals/{name}-seed-{draw}"), params=params, draw=draw)
            for draw in range(1, self.plan.settings.seeds + 1)
        ]

    def _compute_merit(self, runs: Sequence[Trial]) -> tuple[float, ...]:
        """Higher is better. Ties are common, as when many trials always succeed."""
        return tuple(
            statistics.fmean(_orient(name, run.metrics.get(name, {}).get("mean")) for run in runs)
            for name in (self.metric, *TIE_BREAKERS)
        )


def _are_over(trials: Sequence[Trial]) -> bool:
    return all(each.is_over for each in trials)


def _orient(metric: str, value: float | None) -> float:
    """Give a value the sign that makes higher better. A missing one is the worst."""
    if value is None:
        return -math.inf
    return value if METRICS[metric].higher_is_better else -value
