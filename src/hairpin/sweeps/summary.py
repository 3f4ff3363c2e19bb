"""A sweep's standings as JSON, and as lines for the log. Runs are named within its folder."""

import statistics
from typing import Any

from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.statistics import ALPHA
from hairpin.report.wording import setting
from hairpin.sharing import shareable, shareable_command
from hairpin.sweeps.ledger import Attempt
from hairpin.sweeps.plan import Plan, value_of
from hairpin.sweeps.space import labels_of
from hairpin.sweeps.standings import Job, Standings


def summary_of(standings: Standings) -> dict[str, Any]:
    plan, unswept = standings.plan, standings.plan.unswept
    parameters = plan.space.tables
    entrants = [*standings.leaders, None] if standings.leaders else []
    return {
        **plan.settings.model_dump(include={"setup", "metric", "sampler", "seeds"}),
        **unswept.model_dump(include={"minutes", "steps"}),
        "env": unswept.env.id,
        "episodes": plan.episodes,
        "parameters": {k: x | {"unswept": value_of(unswept, k)} for k, x in parameters.items()},
        "planned": len(standings.trials),
        "finished": not standings.open_jobs,
        "trials": [_trial(standings, job) for job in standings.trials if standings.attempt(job)],
        "finals": [_entrant(standings, each) for each in entrants],
        **_champion(standings),
    }


def shareable_summary(summary: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """Copy a summary for the folder and the page, without secrets or absolute paths."""
    shared = {name: shareable(x) for name, x in summary.items()}
    shared["command"] = summary["command"] and shareable_command(summary["command"])
    # Parameters go by their own labels, which keep choices distinct and ranges numbers.
    for key, table in summary["parameters"].items():
        shared["parameters"][key] = own = dict(table)
        if choices := table.get("choices"):
            own["choices"] = labels_of(key, choices)
            labels = labels_of(key, [*choices, table["unswept"]])
            own["unswept"] = labels[[*choices, table["unswept"]].index(table["unswept"])]
    for trial, own in zip(summary["trials"], shared["trials"], strict=True):
        own["params"] = plan.space.labelled(trial["params"])
    return shared


def _trial(standings: Standings, job: Job) -> dict[str, Any]:
    attempt, metric = standings.search[job.name], standings.plan.settings.metric
    return {
        "number": standings.trials.index(job),
        "params": job.params,
        "rank": standings.ranking.index(job) + 1 if attempt.state == "complete" else None,
        "early": attempt.facts.get("early", {}).get(metric, {}).get("mean"),
        **_run(standings, job),
    }


def _run(standings: Standings, job: Job) -> dict[str, Any]:
    attempt, figures = standings.attempt(job), standings.figures(job) or {}
    figure = figures.get(standings.plan.settings.metric, {})
    return {
        "run": job.name,
        "state": attempt.state if attempt else "waiting",
        "value": figure.get("mean"),
        "low": figure.get("low"),
        "high": figure.get("high"),
        "metrics": {name: each["mean"] for name, each in figures.items()},
        "error": _error(attempt, standings.plan) if attempt else None,
        "machine": attempt.machine if attempt else None,
    }


def _error(attempt: Attempt, plan: Plan) -> str | None:
    """A journal of format 1 has errors as they were raised."""
    return plan.shareable_text(attempt.facts["error"]) if "error" in attempt.facts else None


def _entrant(standings: Standings, leader: Job | None) -> dict[str, Any]:
    runs = [_run(standings, job) for job in standings.retrainings(leader)]
    values = [run["value"] for run in runs if run["value"] is not None]
    number = standings.trials.index(leader) if leader else None
    return {"trial": number, "value": statistics.fmean(values) if values else None, "runs": runs}


def _champion(standings: Standings) -> dict[str, Any]:
    champion, job = standings.champion, standings.test
    if champion is None or job is None:
        return dict.fromkeys(["champion", "champion_trial", "command", "test"])
    assert champion.params is not None
    attempt, test = standings.attempt(job), None
    if attempt and attempt.is_over:
        tests = [x for x in standings.finals.values() if "test" in x.facts and x is not attempt]
        test = {"champion": None, "comparison": None, **attempt.facts.get("test", {})}
        test |= {"error": _error(attempt, standings.plan), "machine": attempt.machine}
        test |= {"earlier_tests": len(tests), "outcome": _outcome(test, standings)}
    return {
        "champion": standings.scored(champion)[0].name,
        "champion_trial": standings.trials.index(champion),
        "command": standings.plan.command(champion.params),
        "test": test,
    }


def _outcome(test: dict[str, Any], standings: Standings) -> str | None:
    """The metric was named before the test, so its interval needs no correction for the others."""
    metric = standings.plan.settings.metric
    found = test["comparison"] and test["comparison"]["metrics"].get(metric)
    if not found:
        return None
    if found["low"] is None or found["low"] <= 0 <= found["high"] or found["p"] >= ALPHA:
        return "unclear"
    return "better" if (found["difference"] > 0) == METRICS[metric].higher_is_better else "worse"


def announcement(job: Job, ended: Attempt, metric: str) -> str:
    if ended.state == "failed":
        news = "failed. " + ended.facts["error"].partition("\n")[0]
    elif job.kind == "test":
        news = "done"
    elif ended.state == "pruned":
        news = f"pruned at {metric} {ended.facts['early'][metric]['mean']:.3f}"
    else:
        news = f"{metric} {ended.facts['figures'][metric]['mean']:.3f}"
    params = ", ".join(f"{key} {setting(x)}" for key, x in ended.params.items())
    return f"{job.name} ({params}): {news}" if job.kind == "trial" else f"{job.name}: {news}"
