"""Judging figures against stated thresholds, by their intervals and never by their means."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from hairpin.errors import InputError
from hairpin.evaluation.metrics import METRICS, check_metric
from hairpin.evaluation.statistics import Estimate

Outcome = Literal["pass", "fail", "inconclusive"]

_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*")


@dataclass(frozen=True)
class Rule:
    metric: str
    sign: str
    threshold: float

    def __str__(self) -> str:
        return f"{self.metric}{self.sign}{self.threshold:.12g}"

    def judge(self, estimate: Estimate | None) -> Outcome:
        if estimate is None or not math.isfinite(estimate.mean):
            return "inconclusive"
        ends = [_SIGNS[self.sign](end, self.threshold) for end in (estimate.low, estimate.high)]
        return "pass" if all(ends) else "inconclusive" if any(ends) else "fail"


def parse_rule(text: str) -> Rule:
    found = _RULE.fullmatch(text)
    if found is None or not math.isfinite(float(found[3])):
        raise InputError(
            f"'{text}' is not a rule. Write a metric, one of >= <= > <, and a number, as in "
            '"success>=0.95". In a shell, the quotes are needed.'
        )
    check_metric(found[1])
    rule = Rule(found[1], found[2], float(found[3]))
    if abs(rule.threshold) > (most := METRICS[rule.metric].bounds[1]):
        raise InputError(f"'{text}' is out of range: {rule.metric} runs from 0 to {most:g}.")
    return rule


def parse_rules(texts: str | Iterable[str]) -> tuple[Rule, ...]:
    return tuple(dict.fromkeys(map(parse_rule, [texts] if isinstance(texts, str) else texts)))


@dataclass(frozen=True)
class Verdict:
    estimates: Mapping[Rule, Estimate | None]
    """What each rule is judged by. None where no episode gave its metric."""
    required: bool
    """The user asked for these rules, which then set the exit status."""
    gaps: tuple[str, ...] = ()
    """A sentence on each way in which the test fell short of what was asked."""

    @property
    def outcome(self) -> Outcome:
        """One failed rule fails it, and it takes every rule, and at least one, to pass.

        A test with a gap shows neither.
        """
        if self.gaps:
            return "inconclusive"
        outcomes = {rule.judge(figure) for rule, figure in self.estimates.items()}
        return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"

    def summary(self) -> dict[str, Any]:
        requirements = [
            {"rule": str(rule), "metric": rule.metric, "outcome": rule.judge(figure)}
            | (figure.summary() if figure else dict.fromkeys(["mean", "low", "high"]))
            for rule, figure in self.estimates.items()
        ]
        facts = {"outcome": self.outcome, "required": self.required}
        return facts | {"requirements": requirements, "gaps": list(self.gaps)}


def judge(
    rules: Iterable[Rule],
    figures: Mapping[str, Estimate],
    *,
    required: bool,
    gaps: Iterable[str] = (),
) -> Verdict:
    judged = {rule: figures.get(rule.metric) for rule in rules}
    return Verdict(judged, required, tuple(dict.fromkeys(gaps)))
