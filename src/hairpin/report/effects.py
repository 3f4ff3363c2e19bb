"""How a sweep's trials fared, over time and by each parameter, as charts."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, groupby
from typing import Any

import numpy as np
from scipy.stats import kruskal

from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.statistics import ALPHA
from hairpin.report.sweep_wording import Sweep, gist
from hairpin.report.wording import amount, setting

Trial = Mapping[str, Any]

TIE_BREAKERS = ("success", "pace", "return")
"""In turn, between trials that have the same score."""
_FEWEST_TRIALS, _TRIALS_A_BAND, _MOST_BANDS = 6, 4, 5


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

    Pruned trials count by their early scores. Left out, they would hide the values that do harm.
    """
    trials = [each for each in sweep["trials"] if each["state"] in ("complete", "pruned")]
    groups = _groups(trials, key, sweep["parameters"][key])
    merits = [[_sign(sweep) * _score(each) for each in group] for group in groups]
    if len(trials) < max(_FEWEST_TRIALS, len(groups) + 2) or len(groups) < 2:
        return {"share": None, "text": "There are too few trials to judge by."}
    if len({merit for group in merits for merit in group}) == 1:
        return {"share": None, "text": "All trials scored the same."}
    statistic, p = kruskal(*merits)
    share = max(float(statistic - len(groups) + 1) / (len(trials) - len(groups)), 0.0)
    if p >= ALPHA:
        return {"share": share, "text": "No clear effect: chance could give as much."}
    top = max(np.median(group) for group in merits)
    is_best = [np.median(group) == top for group in merits]
    best = list(compress(groups, is_best))
    if "choices" not in sweep["parameters"][key]:  # neighbouring bands read as one
        runs = groupby(zip(is_best, groups, strict=True), key=lambda each: each[0])
        best = [[x for _, group in run for x in group] for is_top, run in runs if is_top]
    ends = (dict.fromkeys(setting(x["params"][key]) for x in (each[0], each[-1])) for each in best)
    return {"share": share, "text": f"Trials did best at {' and '.join(map(' to '.join, ends))}."}


def _groups(trials: Sequence[Trial], key: str, parameter: Mapping[str, Any]) -> list[list[Trial]]:
    """Bands are equally wide. Equally full, they would all lie where the sampler has settled."""
    groups: dict[str | int, list[Trial]] = defaultdict(list)
    if "choices" in parameter:
        for trial in trials:
            groups[json.dumps(trial["params"][key])].append(trial)
        return list(groups.values())
    bands = min(max(len(trials) // _TRIALS_A_BAND, 2), _MOST_BANDS)
    spaced = np.geomspace if parameter.get("log") else np.linspace
    edges = spaced(parameter["low"], parameter["high"], bands + 1)[1:-1]
    for trial in sorted(trials, key=lambda each: each["params"][key]):
        groups[int(np.searchsorted(edges, trial["params"][key]))].append(trial)
    return list(groups.values())


def _score(trial: Trial) -> Any:
    return trial["early"] if trial["state"] == "pruned" else trial["value"]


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
    y = _score(trial)
    news = {"complete": amount(y, metric), "pruned": f"pruned at {amount(y, metric)}"}
    lines = [f"Trial {trial['number']}: {news.get(state, state)}"]
    lines += [f"{key} {setting(value)}" for key, value in trial["params"].items()]
    lines += [gist(trial["error"])] if state == "failed" else []
    kind = "champion" if trial["number"] == sweep["champion_trial"] else state
    return {"x": x, "y": y, "kind": kind, "lines": lines}


def _sign(sweep: Sweep) -> int:
    return 1 if METRICS[sweep["metric"]].higher_is_better else -1
