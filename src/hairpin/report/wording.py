"""Results in words, for the terminal and the page alike. Each is given as its JSON summary."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from hairpin.config.base import value_at
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.verdict import parse_rule
from hairpin.runs.records import EpisodeRecord

Summary = Mapping[str, Any]
"""The `summary()` of an evaluation, a comparison or a sweep."""
Estimate = Mapping[str, Any]
"""A metric's `mean`, `low` and `high`, each of which may be None."""

ABSENT = "\N{EN DASH}"
HUMANS = "builtin:log"
_TITLES = {
    "ade": "ADE (m)",
    "fde": "FDE (m)",
    "jerk": "Jerk (m/s³)",
    "lap_time": "Lap time (s)",
    "least_time_to_collision": "Least time to collision (s)",
    "min_ade": "Least ADE (m)",
    "nuplan_score": "nuPlan score",
    "offroad": "Off road",
    "offroad_per_km": "Off road per km",
    "open_loop_ade": "Open-loop ADE (m)",
    "open_loop_fde": "Open-loop FDE (m)",
    "steps": "Episode length",
}
_SIGNS = {">=": "at least", "<=": "at most", ">": "over", "<": "under"}
_REASONS = {
    "pass": "The whole interval meets it.",
    "fail": "The whole interval misses it.",
    "inconclusive": "The interval straddles it; more episodes or maps may settle it.",
}
_MAIN_METRICS = (
    *("success", "pace", "driving_score", "realism", "nuplan_score", "harsh_time", "speed_ratio"),
    *("collision", "offroad", "infractions_per_km", "speed", "return", "steps"),
)


def metric_title(name: str) -> str:
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def baseline_title(name: str) -> str:
    return f"humans ({name})" if name == HUMANS else name


def humans_mean(summary: Summary, metric: str) -> float | None:
    """Return the logged drivers' own figure in the same episodes, if there is one."""
    found: float | None = value_at(summary, f"baselines.{HUMANS}.metrics.{metric}.mean")
    return found


def is_share(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].bounds == (0, 1)


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending * (count != 1)}"


def is_on_tubs(summary: Summary) -> bool:
    """Say whether its episodes are stretches of recorded driving, and its maps tubs."""
    return "steering_error" in summary["metrics"]


def outcome_name(outcome: str) -> str:
    return "off road" if outcome == "offroad" else outcome.replace("_", " ")


def duration(seconds: int) -> str:
    minutes, rest = divmod(seconds, 60)
    return f"{minutes:,} min {rest} s" if minutes else f"{rest} s"


def number(value: float, like: float | None = None, sign: str = "") -> str:
    """Write a value as a rule would, with the decimals that suit one the size of `like`."""
    return f"{value:{sign}z.{3 if abs(value if like is None else like) < 10 else 1}f}"


def number_interval(estimate: Estimate, like: float | None = None, sign: str = "") -> str:
    ends, like = (estimate["low"], estimate["high"]), estimate["mean"] if like is None else like
    return "unknown" if None in ends else " to ".join(number(end, like, sign) for end in ends)


def amount(value: float | None, metric: str) -> str:
    """Write a value for prose, where a share is a percentage."""
    if value is None:
        return ABSENT
    if is_share(metric):
        # Rounding must not turn one failure in thousands into perfection.
        percent = min(max(100 * value, 0.1), 99.9) if 0 < value < 1 else 100 * value
        return f"{percent:.1f}".removesuffix(".0") + "\N{NO-BREAK SPACE}%"
    decimals = 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def interval(estimate: Estimate, metric: str) -> str:
    if estimate["low"] is None or estimate["high"] is None:
        return "no interval"
    low = amount(estimate["low"], metric).removesuffix("\N{NO-BREAK SPACE}%")
    return f"{low} to {amount(estimate['high'], metric)}"


def change(difference: float, metric: str) -> str:
    size = amount(abs(difference), metric)
    sign = "\N{MINUS SIGN}" if difference < 0 else "+" * (difference > 0)
    return sign + (size.replace("%", "points") if is_share(metric) else size)


def change_interval(found: Estimate, metric: str) -> str:
    if found["low"] is None or found["high"] is None:
        return "no interval"
    ends = (change(found[end], metric).split("\N{NO-BREAK SPACE}")[0] for end in ("low", "high"))
    return " to ".join(ends)


def p_value(p: float) -> str:
    return ("p < 0.001" if p < 0.001 else f"p = {p:.3f}").replace(" ", "\N{NO-BREAK SPACE}")


def setting(value: Any) -> str:
    """Write a config value with no more digits than the eye can use."""
    if isinstance(value, float):
        digits = 6 if 0.99 < value < 1 else 3  # discounts differ only after their nines
        return f"{value:.{digits}g}".replace("e-0", "e-") if abs(value) < 999 else f"{value:.0f}"
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def assignments(overrides: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {json.dumps(x, ensure_ascii=False)}" for key, x in overrides.items())


def scope(summary: Summary, episode: str = "episode", kind: str | None = None) -> str:
    """Count a result's episodes and maps. Unless `kind` names them, unseen maps are called so."""
    if is_on_tubs(summary):
        return f"{plural(summary['episodes'], 'stretch')} of {plural(summary['maps'], 'tub')}"
    kind = kind or ("map" if summary["seen_maps"] else "unseen map")
    where = f" on {plural(summary['maps'], kind)}" if summary["maps"] else ""
    return plural(summary["episodes"], episode) + where


def headline_metrics(*summaries: Summary) -> list[str]:
    """Choose up to four metrics: those that were judged, and then the main ones."""
    judged = [rule["metric"] for each in summaries for rule in each["verdict"]["requirements"]]
    known = [k for each in summaries for k, x in each["metrics"].items() if x["mean"] is not None]
    return rank_metrics(known, judged)[:4]


def group_metrics(summary: Summary) -> list[str]:
    """Choose up to four metrics for a table with a row for each kind of other driver."""
    known = summary["metrics"]
    judged = [rule["metric"] for rule in summary["verdict"]["requirements"]]
    crashes = "collision" if "success" in known else "collision_per_km"
    return rank_metrics(known, [*judged, "success", crashes, "at_fault"])[:4]


def rank_metrics(known: Collection[str], first: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys([*first, *_MAIN_METRICS, *known]) if name in known]


def verdict_of(summary: Summary) -> str:
    """Return `pass`, `fail`, `inconclusive`, or `none` where there was no rule to judge by."""
    return summary["verdict"]["outcome"] if summary["verdict"]["requirements"] else "none"


def gaps(summary: Summary) -> list[str]:
    """List the ways in which a test fell short of what was asked."""
    return list(summary.get("verdict", {}).get("gaps", []))


def notes(summary: Summary) -> list[str]:
    """List the notes that are not among the gaps."""
    return [note for note in summary["notes"] if note not in gaps(summary)]


def finding(summary: Summary, records: Sequence[EpisodeRecord], is_test: bool) -> str:
    """State the main result of a test or a validation in one sentence."""
    episodes = scope(summary, kind=None if is_test else "validation map")
    if "success" in summary["metrics"] and (outcomes := summary["outcomes"]):
        unjudged = sum(record.success is None for record in records)
        successes, agents = outcomes.get("success", 0), sum(outcomes.values()) - unjudged
        if agents != summary["episodes"] and summary["maps"]:
            return f"{successes:,} of {agents:,} vehicles succeeded, in {episodes}."
        return f"It succeeded in {successes:,} of {episodes}."
    for name in headline_metrics(summary)[:1]:
        mean = amount(summary["metrics"][name]["mean"], name)
        return f"{metric_title(name)}: {mean} over {episodes}."
    return f"It ran {episodes}."


def requirement(judged: Mapping[str, Any]) -> dict[str, Any]:
    """Put a judged rule in words, and place its estimate and threshold on a scale of 0 to 100."""
    rule = parse_rule(judged["rule"], custom=[judged["metric"]])
    marks = {name: judged[name] for name in ("low", "mean", "high")} | {"threshold": rule.threshold}
    wanted = f"{_SIGNS[rule.sign]} {amount(rule.threshold, rule.metric)}"
    among = f" among {rule.group}" if rule.group else ""
    words = {"text": f"{metric_title(rule.metric)}{among} must be {wanted}.", **judged}
    if judged["mean"] is None:
        return words | {"reason": "It could not be measured.", "scale": None}
    if None in marks.values():
        return words | {"reason": "There is no interval to judge it by.", "scale": None}
    least = min(0, *marks.values())
    most = METRICS[rule.metric].bounds[1] if rule.metric in METRICS else math.inf
    if math.isinf(most):
        most = least + 1.15 * (max(marks.values()) - least or 1)
    scale = {name: round(100 * (x - least) / (most - least), 2) for name, x in marks.items()}
    wanted_part = (scale["threshold"], 100) if ">" in rule.sign else (0, scale["threshold"])
    return words | {
        "reason": _REASONS[judged["outcome"]],
        "scale": scale | {"wanted": wanted_part},
        "ends": (amount(least, rule.metric), amount(most, rule.metric)),
    }
