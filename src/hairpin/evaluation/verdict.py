"""Rules are judged by the intervals of their metrics, and never by the means."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from hairpin.errors import InputError, suggest
from hairpin.evaluation.metrics import METRICS, check_metric
from hairpin.evaluation.statistics import Estimate

Outcome = Literal["pass", "fail", "inconclusive"]

_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(
    r"\s*(?:(.+):)?(\w+)\s*([<>]=?)\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)


@dataclass(frozen=True)
class Rule:
    metric: str
    sign: str
    threshold: float
    group: str = ""
    """It is for this row of a result alone. Without one, it is for each row that there is."""

    def __str__(self) -> str:
        row = f"{self.group}:" if self.group else ""
        return f"{row}{self.metric}{self.sign}{self.threshold:.12g}"

    def judge(self, estimate: Estimate | None) -> Outcome:
        if estimate is None or not math.isfinite(estimate.mean):
            return "inconclusive"
        ends = [_SIGNS[self.sign](end, self.threshold) for end in (estimate.low, estimate.high)]
        return "pass" if all(ends) else "inconclusive" if any(ends) else "fail"


def parse_rule(text: str, custom: Collection[str] = ()) -> Rule:
    found = _RULE.fullmatch(text)
    if found is None or not math.isfinite(float(found[4])):
        raise InputError(
            f"'{text}' is not a rule. Write a metric, one of >= <= > <, and a number, as in "
            '"success>=0.95". In a shell, the quotes are needed.'
        )
    check_metric(found[2], custom)
    rule = Rule(found[2], found[3], float(found[4]), found[1] or "")
    if rule.metric in METRICS and abs(rule.threshold) > (most := METRICS[rule.metric].bounds[1]):
        raise InputError(f"'{text}' is out of range: {rule.metric} runs from 0 to {most:g}.")
    return rule


def parse_rules(texts: str | Iterable[str], custom: Collection[str] = ()) -> tuple[Rule, ...]:
    """Parse rules on the built-in metrics, and on the `custom` ones of a suite."""
    texts = [texts] if isinstance(texts, str) else texts
    return tuple(dict.fromkeys(parse_rule(text, custom) for text in texts))


def check_groups(rules: Iterable[Rule], groups: Collection[str]) -> None:
    for rule in rules:
        if rule.group and rule.group not in groups:
            hint = suggest(rule.group, groups) if groups else "Rows are for the suite cross-play."
            raise InputError(f"'{rule}' is for a row that there is not. {hint}")


def find_estimates(
    rules: Iterable[Rule], whole: Mapping[str, Estimate], rows: Mapping[str, Mapping[str, Estimate]]
) -> dict[Rule, Estimate | None]:
    """Give each rule its estimate. Where there are rows, a good one must not hide a bad one."""
    if not rows:
        return {rule: None if rule.group else whole.get(rule.metric) for rule in rules}
    each = (replace(rule, group=rule.group or name) for rule in rules for name in rows)
    return {rule: rows.get(rule.group, {}).get(rule.metric) for rule in each}


@dataclass(frozen=True)
class Verdict:
    estimates: Mapping[Rule, Estimate | None]
    """Each rule is judged by its estimate, which is None if no episode gave the metric."""
    required: bool
    """The user asked for these rules, which then set the exit status."""
    gaps: tuple[str, ...] = ()
    """Each sentence names a way in which the test fell short of what was asked."""

    @property
    def outcome(self) -> Outcome:
        """One failed rule fails it, and it passes only if all do. A gap leaves it inconclusive."""
        if self.gaps:
            return "inconclusive"
        outcomes = {rule.judge(estimate) for rule, estimate in self.estimates.items()}
        return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"

    def summary(self) -> dict[str, Any]:
        requirements = [
            {"rule": str(rule), "metric": rule.metric, "outcome": rule.judge(estimate)}
            | (estimate.summary() if estimate else dict.fromkeys(["mean", "low", "high"]))
            for rule, estimate in self.estimates.items()
        ]
        facts = {"outcome": self.outcome, "required": self.required}
        return facts | {"requirements": requirements, "gaps": list(self.gaps)}
