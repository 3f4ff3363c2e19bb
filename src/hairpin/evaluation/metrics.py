"""Figures from episode records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.statistics import Estimate, mean_estimate, share_estimate


@dataclass(frozen=True)
class Metric:
    meaning: str
    read: Callable[[EpisodeRecord], float | None]
    """None for an episode to which the metric does not apply."""
    is_share: bool = False


def _happened(event: str) -> Callable[[EpisodeRecord], float | None]:
    return lambda record: record.count(event) > 0 if "distance" in record.totals else None


def _per_second(total: str) -> Callable[[EpisodeRecord], float | None]:
    return lambda record: (
        record.totals[total] / record.totals["seconds"] if total in record.totals else None
    )


def _best_lap(record: EpisodeRecord) -> float | None:
    laps = [float(event.value) for event in record.events if event.name == "lap_time"]
    return min(laps, default=None)


METRICS = {
    "success": Metric("share of episodes", lambda record: record.success, is_share=True),
    "pace": Metric("1 is the centre line at the limit of grip", _per_second("reference_seconds")),
    "speed": Metric("m/s", _per_second("distance")),
    "offroad": Metric("share of episodes", _happened("offroad"), is_share=True),
    "collision": Metric("share of episodes", _happened("collision"), is_share=True),
    "laps": Metric("completed in an episode", lambda record: record.totals.get("laps")),
    "lap_time": Metric("seconds, best of each episode with a lap", _best_lap),
    "return": Metric("sum of rewards", lambda record: record.episode_return),
    "steps": Metric("length of an episode", lambda record: len(record.actions)),
}


def summarise(records: Sequence[EpisodeRecord]) -> dict[str, Estimate]:
    """Every metric that applies. The agents of one episode count as one independent draw."""
    estimates = {}
    for name, metric in METRICS.items():
        readings = [(metric.read(record), record.episode) for record in records]
        known = [(value, group) for value, group in readings if value is not None]
        if known:
            estimate = share_estimate if metric.is_share else mean_estimate
            estimates[name] = estimate(*zip(*known, strict=True))
    return estimates
