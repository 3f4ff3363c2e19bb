"""Figures and verdicts in words."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.verdict import parse_rule
from hairpin.report.data import Evidence, Summary, Weights

Figure = Mapping[str, Any]
"""`mean`, `low` and `high`, each of which may be None."""

ABSENT = "\N{EN DASH}"
_TITLES = {
    "ade": "ADE (m)",
    "fde": "FDE (m)",
    "lap_time": "Lap time (s)",
    "min_ade": "Least ADE (m)",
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
_HEADLINE = (
    *("success", "pace", "driving_score", "realism", "collision", "offroad"),
    *("infractions_per_km", "speed", "return", "steps"),
)


def metric_title(name: str) -> str:
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def is_share(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].bounds == (0, 1)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def outcome_name(outcome: str) -> str:
    return "off road" if outcome == "offroad" else outcome.replace("_", " ")


def duration(seconds: int) -> str:
    minutes, rest = divmod(seconds, 60)
    return f"{minutes:,} min {rest} s" if minutes else f"{rest} s"


def amount(value: float | None, metric: str) -> str:
    if value is None:
        return ABSENT
    if is_share(metric):
        # Rounding must not turn one failure in thousands into perfection.
        percent = min(max(100 * value, 0.1), 99.9) if 0 < value < 1 else 100 * value
        return f"{percent:.1f}".removesuffix(".0") + "\N{NO-BREAK SPACE}%"
    decimals = 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def setting(value: Any) -> str:
    """A config value, with no more digits than the eye can use."""
    if isinstance(value, float):
        digits = 6 if 0.99 < value < 1 else 3  # discounts differ only after their nines
        return f"{value:.{digits}g}".replace("e-0", "e-") if abs(value) < 999 else f"{value:.0f}"
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def interval(figure: Figure, metric: str) -> str:
    if figure["low"] is None or figure["high"] is None:
        return "no interval"
    low = amount(figure["low"], metric).removesuffix("\N{NO-BREAK SPACE}%")
    return f"{low} to {amount(figure['high'], metric)}"


def change(difference: float, metric: str) -> str:
    size = amount(abs(difference), metric)
    sign = "\N{MINUS SIGN}" if difference < 0 else "+" * (difference > 0)
    return sign + (size.replace("%", "points") if is_share(metric) else size)


def change_interval(found: Figure, metric: str) -> str:
    if found["low"] is None or found["high"] is None:
        return interval(found, metric)
    ends = (change(found[end], metric).split("\N{NO-BREAK SPACE}")[0] for end in ("low", "high"))
    return " to ".join(ends)


def p_value(p: float) -> str:
    return ("p < 0.001" if p < 0.001 else f"p = {p:.3f}").replace(" ", "\N{NO-BREAK SPACE}")


def headline_metrics(*summaries: Summary) -> list[str]:
    """Up to four: those that were judged, then the most telling."""
    judged = [rule["metric"] for each in summaries for rule in each["verdict"]["requirements"]]
    known = [name for each in summaries for name in _measured(each)]
    return most_telling(known, judged)[:4]


def _measured(summary: Summary) -> list[str]:
    return [name for name, figure in summary["metrics"].items() if figure["mean"] is not None]


def most_telling(known: Collection[str], first: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys([*first, *_HEADLINE, *known]) if name in known]


def verdict_of(summary: Summary | None) -> str:
    """`pass`, `fail`, `inconclusive`, or `none` where there was nothing to judge by."""
    judged = summary is not None and summary["verdict"]["requirements"]
    return summary["verdict"]["outcome"] if summary and judged else "none"


def provenance(weights: Weights, overrides: Mapping[str, Any] | None) -> str:
    """Name the weights and the overrides of a result."""
    facts = ["the best"] * weights.is_best
    facts += [] if weights.steps is None else [f"step {weights.steps:,}"]
    facts += [f"SHA-256 {weights.sha256[:12]}"] if weights.sha256 else []
    changed = "not recorded" if overrides is None else _assignments(overrides) or "none"
    return f"Weights: {', '.join(facts) or 'not recorded'}. Overrides: {changed}."


def _assignments(overrides: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {json.dumps(x, ensure_ascii=False)}" for key, x in overrides.items())


def gaps(summary: Summary) -> list[str]:
    """List the ways in which a test fell short of what was asked."""
    return list(summary.get("verdict", {}).get("gaps", []))


def notes(summary: Summary) -> list[str]:
    """List the notes that are not among the gaps."""
    return [note for note in summary["notes"] if note not in gaps(summary)]


def job_notes(schedule: Mapping[str, Any], logged: Collection[str]) -> list[str]:
    """Name the overrides of the scheduled jobs that have curves."""
    return [
        f"The {name} job ran with {_assignments(job['overrides'])}."
        for name, job in schedule.items()
        if job["overrides"] and name != "render" and f"{name}/episodes" in logged
    ]


def finding(evidence: Evidence) -> str:
    summary = evidence.summary
    metrics, episodes = summary["metrics"], counted(summary["episodes"], "episode")
    if evidence.kind == "validation":
        kind = "validation map"
    else:
        kind = "map" if summary["seen_maps"] else "unseen map"
    where = f" on {counted(summary['maps'], kind)}" if summary["maps"] else ""
    if "success" in metrics and (outcomes := summary["outcomes"]):
        unjudged = sum(record.success is None for record in evidence.records)
        successes, agents = outcomes.get("success", 0), sum(outcomes.values()) - unjudged
        if agents != summary["episodes"] and summary["maps"]:
            return f"{successes:,} of {agents:,} vehicles succeeded, in {episodes}{where}."
        return f"It succeeded in {successes:,} of {episodes}{where}."
    for name in headline_metrics(summary)[:1]:
        mean = amount(metrics[name]["mean"], name)
        return f"{metric_title(name)}: {mean} over {episodes}{where}."
    return f"It ran {episodes}{where}."


def requirement(judged: Mapping[str, Any]) -> dict[str, Any]:
    """A rule in words, and where its figure and threshold lie on a scale from 0 to 100."""
    rule = parse_rule(judged["rule"])
    marks = {name: judged[name] for name in ("low", "mean", "high")} | {"threshold": rule.threshold}
    wanted = f"{_SIGNS[rule.sign]} {amount(rule.threshold, rule.metric)}"
    words = {"text": f"{metric_title(rule.metric)} must be {wanted}.", **judged}
    if judged["mean"] is None:
        return words | {"reason": "It could not be measured.", "scale": None}
    if None in marks.values():
        return words | {"reason": "There is no interval to judge it by.", "scale": None}
    least = min(0, *marks.values())
    most = METRICS[rule.metric].bounds[1]
    if math.isinf(most):
        most = least + 1.15 * (max(marks.values()) - least or 1)
    scale = {name: round(100 * (x - least) / (most - least), 2) for name, x in marks.items()}
    wanted_part = (scale["threshold"], 100) if ">" in rule.sign else (0, scale["threshold"])
    return words | {
        "reason": _REASONS[judged["outcome"]],
        "scale": scale | {"wanted": wanted_part},
        "ends": (amount(least, rule.metric), amount(most, rule.metric)),
    }
