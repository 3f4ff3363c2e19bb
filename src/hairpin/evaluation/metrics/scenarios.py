"""The metrics of scenarios."""

from hairpin.evaluation.metrics.base import Metric, share, total
from hairpin.runs.records import UNAVOIDABLE, EpisodeRecord


def _is_unavoidable(record: EpisodeRecord) -> bool | None:
    return record.outcome == UNAVOIDABLE if "closest" in record.totals else None


def _impact_speed(record: EpisodeRecord) -> float | None:
    is_counted = "collision" in record.watched and record.count("collision")
    return record.totals.get("impact_speed") if is_counted else None


METRICS = {
    "unavoidable": share("that fail, as every reference driver does", _is_unavoidable),
    "closest": Metric("metres to the nearest actor, at the nearest", total("closest"), True),
    "impact_speed": Metric("m/s against what was struck, if anything was", _impact_speed, False),
}
