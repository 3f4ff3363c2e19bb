"""The report: one HTML page that needs no other file and makes no request."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from hairpin.config.env import is_address
from hairpin.evaluation.metrics import METRICS
from hairpin.report import sweep_wording, wording
from hairpin.report.advice import advise
from hairpin.report.closing import closing_table
from hairpin.report.curves import charts
from hairpin.report.data import RunData, Summary, Weights
from hairpin.report.effects import TIE_BREAKERS, effects, progress_chart
from hairpin.report.episodes import Episodes

_ASSETS = resources.files("hairpin.report") / "assets"
_CHART_SCRIPTS = ("elements.js", "charts.js")


def render_page(runs: Sequence[RunData]) -> str:
    views = [_view(run) for run in runs]
    data = {
        "runs": [run.name for run in runs],
        "charts": charts([run.curves for run in runs], any(map(_trains_elsewhere, runs))),
        "episodes": [view["table"] for view in views],
    }
    return _render(
        "page.html",
        ("player.js", "table.js", "page.js"),
        title=", ".join(run.name for run in runs),
        runs=views,
        data=data,
        compared=wording.headline_metrics(*(run.evidence.summary for run in runs if run.evidence)),
    )


def render_sweep(title: str, folder: str, sweep: sweep_wording.Sweep) -> str:
    trials, metric = {each["number"]: each for each in sweep["trials"]}, sweep["metric"]
    runs = [*sweep["trials"], *(run for each in sweep["finals"] for run in each["runs"])]
    tested = (sweep["test"] or {}).get("champion") or {"metrics": {}}
    scored = {name for each in trials.values() for name in each["metrics"]} - {metric}
    found = effects(sweep)
    drawn = [progress_chart(sweep), *(each["chart"] for each in found)]
    return _render(
        "sweep.html",
        ("sweep.js",),
        title=title,
        folder=folder,
        sweep=sweep,
        told=sweep_wording,
        trials=trials,
        champion=trials.get(sweep["champion_trial"]),
        board=sorted(trials.values(), key=lambda x: (not x["rank"], x["rank"] or 0, x["number"])),
        failures=[each for each in runs if each["state"] == "failed"],
        tie_breaker=next((name for name in TIE_BREAKERS if name in scored), None),
        headline_metrics=wording.most_telling(tested["metrics"], [metric])[:2],
        provenance=wording.provenance(
            Weights(tested.get("weights_sha256")), tested.get("overrides")
        ),
        effects=found,
        data={"share": wording.is_share(metric), "charts": drawn},
    )


def _trains_elsewhere(run: RunData) -> bool:
    env = run.config["env"]["id"]
    return bool(run.config["training"]["sim"]) and (not env or is_address(env))


def _view(run: RunData) -> dict[str, Any]:
    summary = run.evidence.summary if run.evidence else None
    episodes = Episodes(run.evidence) if run.evidence and run.evidence.records else None
    tested = run.evidence.name if run.evidence else None
    replay = ["hairpin", "replay", f"{run.folder}/evaluations/{tested}", "--episode"]
    env = (run.evidence.overrides if run.evidence else {}).get("env.id", run.config["env"]["id"])
    can_replay = tested is not None and not is_address(env)
    clock = run.curves.get("time/time_elapsed")
    return vars(run) | {
        "summary": summary,
        "is_tested": tested is not None,
        "other_evaluations": [each for each in run.evaluations if each.name != tested],
        "test_command": shlex.join(["hairpin", "eval", run.folder]),
        "job_notes": wording.job_notes(run.config["schedule"], run.curves),
        "unlisted_failures": episodes.unlisted_failures if episodes else 0,
        "advice": advise(run.curves, run.config, summary),
        "closing": closing_table(run.conclusion) if run.conclusion else None,
        "steps": int(clock.steps[-1]) if clock else 0,
        "seconds": round(clock.values[-1]) if clock else 0,
        "maps": episodes.maps() if episodes else [],
        "outcomes": episodes.outcomes() if episodes else _recorded_outcomes(summary),
        "top_speed": episodes.top_speed if episodes else None,
        "table": episodes.table(shlex.join(replay) if can_replay else None) if episodes else None,
    }


def _recorded_outcomes(summary: Summary | None) -> dict[str, int]:
    return {wording.outcome_name(k): n for k, n in summary["outcomes"].items()} if summary else {}


def _render(template: str, scripts: Sequence[str], **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    meanings = {name: metric.meaning for name, metric in METRICS.items()}
    environment.globals.update(words=wording, meanings=meanings)
    script = "\n".join(map(_asset, [*_CHART_SCRIPTS, *scripts]))
    return environment.get_template(template).render(
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
