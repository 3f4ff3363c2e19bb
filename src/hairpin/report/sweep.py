"""What a sweep found, in words and charts, and its page. A sweep is given as its summary."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, groupby
from typing import Any

import numpy as np

from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.statistics import ALPHA
from hairpin.formats import read_json
from hairpin.report import wording
from hairpin.report.headline import Weights
from hairpin.report.page import redact_folder, render_template
from hairpin.report.wording import Summary, amount, change, plural, setting
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sharing import redact, redact_command, redact_text

Trial = Mapping[str, Any]

TIE_BREAKERS = ("success", "pace", "return")  # in turn, between trials that have the same score
_FEWEST_TRIALS, _TRIALS_A_BAND, _MOST_BANDS = 6, 4, 5
_HEADLINES = {
    "better": ("Better", "pass"),
    "worse": ("Worse", "fail"),
    "unclear": ("No clear gain", "inconclusive"),
}


def render_sweep(folder: SweepFolder, summary: Summary) -> str:
    sweep = _redact_sweep(summary, folder)
    trials, metric = {each["number"]: each for each in sweep["trials"]}, sweep["metric"]
    runs = [*sweep["trials"], *(run for each in sweep["finals"] for run in each["runs"])]
    tested = (sweep["test"] or {}).get("champion") or {"metrics": {}}
    scored = {name for each in trials.values() for name in each["metrics"]} - {metric}
    found = effects(sweep)
    charts = [progress_chart(sweep), *(each["chart"] for each in found)]
    return render_template(
        "sweep.html",
        ["sweep.js"],
        title=folder.path.resolve().name,
        folder=redact_folder(folder.path),
        sweep=sweep,
        phrases={x.__name__: x for x in (headline, finding, gaps, notes, tally, first_line)},
        trials=trials,
        champion=trials.get(sweep["champion_trial"]),
        board=sorted(trials.values(), key=lambda x: (not x["rank"], x["rank"] or 0, x["number"])),
        failures=[each for each in runs if each["state"] == "failed"],
        tie_breaker=next((name for name in TIE_BREAKERS if name in scored), None),
        headline_metrics=wording.rank_metrics(tested["metrics"], [metric])[:2],
        provenance=Weights(tested.get("weights_sha256")).describe(tested.get("overrides")),
        effects=found,
        data={"share": wording.is_share(metric), "charts": charts},
    )


def headline(sweep: Summary) -> tuple[str, str]:
    """Return the headline, and the kind of verdict that it is."""
    if not sweep["finished"]:
        return "Not finished", "none"
    if not sweep["champion"]:
        return "No champion", "fail"
    if sweep["test"]["error"]:
        return "Not tested", "fail"
    if gaps(sweep):
        return "Inconclusive", "inconclusive"
    return _HEADLINES.get(sweep["test"]["outcome"], ("Not compared", "none"))


def tally(sweep: Summary) -> str:
    states = Counter(trial["state"] for trial in sweep["trials"])
    states["not begun"] = sweep["planned"] - len(sweep["trials"])
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common() if count)


def finding(sweep: Summary) -> str:
    test, metric = sweep["test"], sweep["metric"]
    if not sweep["finished"]:
        return "A champion is named once the leaders have been retrained on fresh seeds."
    if not sweep["champion"]:
        runs = [run for each in sweep["finals"] for run in each["runs"]] or sweep["trials"]
        error = next(filter(None, (run["error"] for run in runs)), "")
        return f"No run came through. The first to fail said: {first_line(error)}"
    if test["error"]:
        return f"The champion's test failed. {first_line(test['error'])}"
    champion = f"Trial {sweep['champion_trial']}"
    if test["outcome"] is None:
        return f"{champion} is the champion, but the unswept setup gave no {metric} to compare."
    found = test["comparison"]["metrics"][metric]
    scope = wording.scope(test["champion"], "test episode")
    return (
        f"{wording.metric_title(metric)} is {amount(found['b'], metric)} with the settings of "
        f"{champion.lower()} and {amount(found['a'], metric)} unswept, in {scope}. The "
        f"difference is {change(found['difference'], metric)} (95\N{NO-BREAK SPACE}% interval: "
        f"{wording.change_interval(found, metric)}, {wording.p_value(found['p'])})."
    )


def gaps(sweep: Summary) -> list[str]:
    if not (test := sweep["test"]) or test["error"]:
        return []
    return wording.gaps(test["comparison"] or test["champion"])


def notes(sweep: Summary) -> list[str]:
    if not (test := sweep["test"]) or test["error"]:
        return []
    found = wording.notes(test["comparison"] or test["champion"])
    if test["outcome"] == "unclear":
        found.append("The interval holds 0, so the sweep is not shown to have changed anything.")
    if test["comparison"] and min(len(test["comparison"][side]) for side in "ab") == 1:
        found.append("With one run a side, the interval leaves out the luck of the training seed.")
    sides = {sweep["champion_trial"]: "the champion's", None: "the unswept setup's"}
    for finalist in (each for each in sweep["finals"] if each["trial"] in sides):
        if 0 < (failed := sum(x["state"] == "failed" for x in finalist["runs"])) < sweep["seeds"]:
            found.append(
                f"Of {sides[finalist['trial']]} {sweep['seeds']} runs in the finals, {failed} "
                "failed. The test has only the others, and so flatters those settings."
            )
    if test["earlier_tests"]:
        found.append(
            f"{plural(test['earlier_tests'], 'other champion')} of this sweep had the same test "
            "before. Choosing among them by it would flatter the result."
        )
    return found


def first_line(error: str) -> str:
    return error.partition("\n")[0]


def _describe_range(parameter: Mapping[str, Any]) -> str:
    if "choices" in parameter:
        return ", ".join(map(setting, parameter["choices"]))
    scale = ", log scale" if parameter.get("log") else ""
    return f"{setting(parameter['low'])} to {setting(parameter['high'])}{scale}"


def progress_chart(sweep: Summary) -> dict[str, Any]:
    sign, best, steps = _sign(sweep), -math.inf, []
    for trial in sweep["trials"]:
        if trial["value"] is not None and sign * trial["value"] > best:
            best = sign * trial["value"]
            steps.append([trial["number"], trial["value"]])
    points = [_point(sweep, trial, trial["number"]) for trial in sweep["trials"]]
    last = max(sweep["planned"] - 1, 1)
    return {"range": [0, last], "whole": True, "points": points, "best": steps}


def effects(sweep: Summary) -> list[dict[str, Any]]:
    """Chart each parameter and say what the chart shows, the strongest effect first."""
    found = [
        {"key": key, "range": _describe_range(x), "chart": _chart(sweep, key)}
        | strength(sweep, key)
        for key, x in sweep["parameters"].items()
    ]
    return sorted(found, key=lambda each: -(each["share"] or 0))


def strength(sweep: Summary, key: str) -> dict[str, Any]:
    """Find the `share` of the variance in the trials' ranks that goes with a parameter.

    It is Kruskal and Wallis's statistic over the choices, or over bands of the range, less what
    chance gives. Pruned trials count by their early scores, or harmful values would be hidden.
    """
    trials = [each for each in sweep["trials"] if each["state"] in ("complete", "pruned")]
    groups = _groups(trials, key, sweep["parameters"][key])
    merits = [[_sign(sweep) * _score(each) for each in group] for group in groups]
    if len(trials) < max(_FEWEST_TRIALS, len(groups) + 2) or len(groups) < 2:
        return {"share": None, "text": "There are too few trials to judge by."}
    if len({merit for group in merits for merit in group}) == 1:
        return {"share": None, "text": "All trials scored the same."}
    from scipy.stats import kruskal  # slow to import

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


def _chart(sweep: Summary, key: str) -> dict[str, Any]:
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
        """Place a trial a little aside, so that equal scores do not hide each other."""
        nudge: float = (trial["number"] % 5 - 2) / 14
        return places.index(json.dumps(trial["params"][key])) + nudge

    unswept = (i for i, each in enumerate(parameter["choices"]) if each == parameter["unswept"])
    return {
        "range": [-0.5, len(places) - 0.5],
        "labels": [setting(each) for each in parameter["choices"]],
        "unswept": next(unswept, None),
        "points": [_point(sweep, each, place(each)) for each in trials],
    }


def _point(sweep: Summary, trial: Trial, x: float) -> dict[str, Any]:
    """Place a trial on a chart. One without a score has no height, and so is not drawn as 0."""
    state, metric = trial["state"], sweep["metric"]
    y = _score(trial)
    news = {"complete": amount(y, metric), "pruned": f"pruned at {amount(y, metric)}"}
    lines = [f"Trial {trial['number']}: {news.get(state, state)}"]
    lines += [f"{key} {setting(value)}" for key, value in trial["params"].items()]
    lines += [first_line(trial["error"])] if state == "failed" else []
    kind = "champion" if trial["number"] == sweep["champion_trial"] else state
    return {"x": x, "y": y, "kind": kind, "lines": lines}


def _sign(sweep: Summary) -> int:
    return 1 if METRICS[sweep["metric"]].higher_is_better else -1


def _redact_sweep(sweep: Summary, folder: SweepFolder) -> Summary:
    """Remove secrets and absolute paths. Choices that would then read alike are numbered."""
    parameters, config = sweep["parameters"], read_json(folder.definition_file).get("config", {})
    labels = {key: _labels(key, each.get("choices", [])) for key, each in parameters.items()}
    private = [config, *({k: x} for k, each in parameters.items() for x in each.get("choices", []))]

    def value(key: str, given: Any) -> Any:
        return labels[key].get(json.dumps(given), _redact_value(key, given))

    def parameter(key: str, searched: Mapping[str, Any]) -> dict[str, Any]:
        if "choices" not in searched:
            return dict(searched)
        choices = [value(key, each) for each in searched["choices"]]
        return {**searched, "choices": choices, "unswept": value(key, searched["unswept"])}

    def clean(part: Any, name: str = "") -> Any:
        if name == "params":
            return {key: value(key, x) if labels[key] else x for key, x in part.items()}
        if isinstance(part, dict):
            return {key: clean(each, key) for key, each in part.items()}
        if isinstance(part, list):
            return [clean(each, name) for each in part]
        if isinstance(part, str) and name in ("error", "notes", "gaps"):
            return redact_text(part, private, [folder.path])
        if isinstance(part, str) and name == "command":
            return redact_command(part, private)
        return redact(part)

    rest = clean({key: each for key, each in sweep.items() if key != "parameters"})
    return {**rest, "parameters": {key: parameter(key, each) for key, each in parameters.items()}}


def _redact_value(key: str, value: Any) -> Any:
    return redact({key: value})[key]


def _labels(key: str, choices: list[Any]) -> dict[str, Any]:
    shown = [_redact_value(key, each) for each in choices]
    if len(set(map(json.dumps, shown))) < len(set(map(json.dumps, choices))):
        shown = [f"{setting(each)} ({number})" for number, each in enumerate(shown, 1)]
    return dict(zip(map(json.dumps, choices), shown, strict=True))
