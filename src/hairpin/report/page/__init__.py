"""The report: one HTML page that needs no other file and makes no request."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from hairpin.evaluation.metrics import METRICS
from hairpin.report.page import wording
from hairpin.report.page.advice import advise
from hairpin.report.page.curves import charts
from hairpin.report.page.data import RunData
from hairpin.report.page.episodes import Episodes

_ASSETS = resources.files(__name__) / "assets"
_SCRIPTS = ("elements.js", "charts.js", "player.js", "table.js", "page.js")


def render_page(runs: Sequence[RunData]) -> str:
    views = [_view(run) for run in runs]
    script = "\n".join(map(_asset, _SCRIPTS))
    data = {
        "runs": [run.name for run in runs],
        "charts": charts([run.curves for run in runs]),
        "episodes": [view["table"] for view in views],
    }
    return _template().render(
        runs=views,
        data=data,
        compared=wording.headline_metrics(*(run.evidence.summary for run in runs if run.evidence)),
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _view(run: RunData) -> dict[str, Any]:
    summary = run.evidence.summary if run.evidence else None
    episodes = Episodes(run.evidence) if run.evidence and run.evidence.records else None
    clock = run.curves.get("time/time_elapsed")
    return vars(run) | {
        "summary": summary,
        "advice": advise(run.curves, run.config, summary),
        "steps": int(clock.steps[-1]) if clock else 0,
        "seconds": round(clock.values[-1]) if clock else 0,
        "maps": episodes.maps() if episodes else [],
        "top_speed": episodes.top_speed if episodes else None,
        "table": episodes.table() if episodes else None,
    }


def _template() -> jinja2.Template:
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
    return environment.get_template("page.html")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
