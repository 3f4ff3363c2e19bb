"""How a sweep's trials fared, over time and by each parameter, as charts."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import kruskal

from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.statistics import ALPHA
from hairpin.report.page.sweep_wording import Sweep, gist
from hairpin.report.page.wording import amount, setting

Trial = Mapping[str, Any]

TIE_BREAKERS = ("success", "pace", "return")
"""In turn, between trials that have the same score."""
_FEWEST_TRIALS, _TRIALS_A_BAND, _MOST_BANDS = 6, 5, 5


def progress_chart(sweep: Sweep) -> dict[str, Any]:
    sign, best, steps = _sign(sweep), -math.inf, []
    for trial in sweep["trials"]:
        if trial["value"] is not None and sign * trial["value"] > best:
            best = sign * trial["value"]
            steps.append([trial["number"], trial["value"]])
    points = [_point(sweep, trial, trial["number"]) for trial in sweep["trials"]]
    last = max(sweep["planned"] - 1, 1)
    return {"range": [0, last], "whole": True, "points": points, "best": steps}


def effects(sweep: Sweep) -> list[dict[str, Any]]:
    """For each parameter its chart and what that shows, the strongest effect first."""
    found = [
        {"key": key, "chart": _chart(sweep, key), **strength(sweep, key)}
        for key in sweep["parameters"]
    ]
    return sorted(found, key=lambda each: -(each["share"] or 0))


def strength(sweep: Sweep, key: str) -> dict[str, Any]:
    """The `share` of the variance in the trials' ranks that goes with the parameter, less what
    chance gives: Kruskal and Wallis's test over its choices, or over bands of its range.

    Pruned trials rank last. Left out, they would hide the very values that do harm.
    """
    trials = [each for each in sweep["trials"] if each["state"] in ("complete", "pruned")]
    groups = _groups(trials, key, "choices" in sweep["parameters"][key])
    merits = [
        [-math.inf if each["value"] is None else _sign(sweep) * each["value"] for each in group]
        for group in groups
    ]
    if len(trials) < max(_FEWEST_TRIALS, len(groups) + 2) or len(groups) < 2:
        return {"share": None, "text": "There are too few trials to judge by."}
    if len({merit for group in merits for merit in group}) == 1:
        return {"share": None, "text": "All trials scored the same."}
    statistic, p = kruskal(*merits)
    share = max(float(statistic - len(groups) + 1) / (len(trials) - len(groups)), 0.0)
    if p >= ALPHA:
        return {"share": share, "text": "No clear effect: chance could give as much."}
    best = max(zip(merits, groups, strict=True), key=lambda each: np.median(each[0]))[1]
    ends = dict.fromkeys(setting(each["params"][key]) for each in (best[0], best[-1]))
    return {"share": share, "text": f"Trials did best at {' to '.join(ends)}."}


def _groups(trials: Sequence[Trial], key: str, has_choices: bool) -> list[list[Trial]]:
    values = [each["params"][key] for each in trials]
    bands = min(max(len(trials) // _TRIALS_A_BAND, 2), _MOST_BANDS)
    groups: dict[Any, list[Trial]] = defaultdict(list)
    if has_choices:
        for trial, value in zip(trials, values, strict=True):
            groups[json.dumps(value)].append(trial)
        return list(groups.values())
    distinct = sorted(set(values))
    for trial in sorted(trials, key=lambda each: each["params"][key]):
        groups[distinct.index(trial["params"][key]) * bands // len(distinct)].append(trial)
    return list(groups.values())


def _chart(sweep: Sweep, key: str) -> dict[str, Any]:
    parameter, trials = sweep["parameters"][key], sweep["trials"]
    if "choices" not in parameter:
        ends, unswept = [parameter["low"], parameter["high"]], parameter["unswept"]
        is_within = isinstance(unswept, int | float) and ends[0] <= unswept <= ends[1]
        return {
            "range": ends,
            "log": parameter.get("log", False),
            "whole": isinstance(ends[0], int),
            "unswept": unswept if is_within else None,
            "points": [_point(sweep, each, each["params"][key]) for each in trials],
        }
    places = [json.dumps(each) for each in parameter["choices"]]

    def place(trial: Trial) -> float:
        """Nudged, so that equal scores do not hide each other."""
        nudge: float = (trial["number"] % 5 - 2) / 14
        return places.index(json.dumps(trial["params"][key])) + nudge

    unswept = (i for i, each in enumerate(parameter["choices"]) if each == parameter["unswept"])
    return {
        "range": [-0.5, len(places) - 0.5],
        "labels": [setting(each) for each in parameter["choices"]],
        "unswept": next(unswept, None),
        "points": [_point(sweep, each, place(each)) for each in trials],
    }


def _point(sweep: Sweep, trial: Trial, x: float) -> dict[str, Any]:
    """A trial without a score has no height, and so is not drawn as a 0."""
    state, metric = trial["state"], sweep["metric"]
    y = trial["early"] if state == "pruned" else trial["value"]
    news = {"complete": amount(y, metric), "pruned": f"pruned at {amount(y, metric)}"}
    lines = [f"Trial {trial['number']}: {news.get(state, state)}"]
    lines += [f"{key} {setting(value)}" for key, value in trial["params"].items()]
    lines += [gist(trial["error"])] if state == "failed" else []
    kind = "champion" if trial["number"] == sweep["champion_trial"] else state
    return {"x": x, "y": y, "kind": kind, "lines": lines}


def _sign(sweep: Sweep) -> int:
    return 1 if METRICS[sweep["metric"]].higher_is_better else -1
