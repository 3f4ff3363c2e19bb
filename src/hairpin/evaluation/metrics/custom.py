"""The metrics that a suite's own functions give, which records hold among their totals."""

from collections.abc import Iterable, Sequence

from hairpin.config.suites import CustomMetric, Suite
from hairpin.evaluation.metrics.base import FRACTION, UNBOUNDED, Metric, total
from hairpin.runs.records import EpisodeRecord


def total_name(metric: str) -> str:
    """The prefix keeps a user's name apart from the simulator's totals."""
    return f"custom.{metric}"


def custom_metrics(suite: Suite, records: Sequence[EpisodeRecord]) -> dict[str, Metric]:
    return {name: _define(name, each, records) for name, each in suite.custom_metrics.items()}


def _define(name: str, given: CustomMetric, records: Iterable[EpisodeRecord]) -> Metric:
    """One that is only ever 0 or 1 is a share, so that never seeing a 1 does not prove too much."""
    read, meaning = total(total_name(name)), given.meaning
    if set(map(read, records)) <= {0, 1, None}:
        return Metric(meaning, read, given.higher_is_better, "share", bounds=FRACTION)
    return Metric(meaning, read, given.higher_is_better, bounds=UNBOUNDED)
