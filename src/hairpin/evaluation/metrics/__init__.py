"""Metrics are functions of episode records.

To add one, write a module in this package that defines a `METRICS` dictionary, and name the module
in `_MODULES`. Its interval, its comparison and `--require` follow from its `Metric`.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib import import_module

import numpy as np

from hairpin.config.suites import Suite
from hairpin.errors import InputError, suggest
from hairpin.evaluation.metrics.base import Metric, Unit
from hairpin.evaluation.metrics.custom import custom_metrics
from hairpin.evaluation.metrics.quality import observed_totals
from hairpin.evaluation.statistics import Estimate
from hairpin.runs.records import EpisodeRecord, Event

__all__ = [
    "METRICS",
    "Unit",
    "check_custom_name",
    "check_metric",
    "metrics_of",
    "possible_metrics",
    "summarise",
]

_MODULES = ["driving", "quality", "routes", "scenarios", "realism", "tubs"]
_FIRST = ["driving_score", "route_completion"]  # on routes, these matter more than success

_ALL = {k: x for name in _MODULES for k, x in import_module(f".{name}", __name__).METRICS.items()}
METRICS: dict[str, Metric] = {name: _ALL[name] for name in (*_FIRST, *_ALL)}


def summarise(
    records: Sequence[EpisodeRecord],
    unit: Unit = "episodes",
    names: Iterable[str] = (),
    known: Mapping[str, Metric] = METRICS,
) -> dict[str, Estimate]:
    """Estimate each of the named metrics, or else all known ones, that the records can measure."""
    estimates = {name: known[name].estimate(records, unit) for name in names or known}
    return {name: estimate for name, estimate in estimates.items() if estimate is not None}


def metrics_of(suite: Suite, records: Sequence[EpisodeRecord]) -> dict[str, Metric]:
    """Define the built-in metrics and the suite's own."""
    return METRICS | custom_metrics(suite, records)


def check_metric(name: str, custom: Collection[str] = ()) -> None:
    if name not in (known := [*METRICS, *custom]):
        raise InputError(f"There is no metric '{name}'. {suggest(name, known)}")


def check_custom_name(name: str) -> None:
    if name in METRICS:
        raise InputError(f"'{name}' is a built-in metric. Give yours another name.")
    if not re.fullmatch(r"\w+", name):
        raise InputError(f"The name of the metric '{name}' may only have letters, digits and _.")


def possible_metrics(events: Collection[str], totals: Collection[str]) -> list[str]:
    """List the metrics that an environment with these events and totals can give."""
    eventful = EpisodeRecord(
        *(0, 0, "", "", 0, ""),
        success=True if "success" in events else None,
        episode_return=0.0,
        totals=dict.fromkeys([*totals, *observed_totals(totals)], 1.0),
        events=tuple(Event(0, name, 1.0) for name in events),
        actions=np.zeros(1),
        watched=tuple(events),
    )
    return [name for name, metric in METRICS.items() if metric.parts(eventful)]
