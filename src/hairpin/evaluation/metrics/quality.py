"""The metrics of how well traffic is driven, with the closed-loop score of nuPlan."""

from collections.abc import Collection

from hairpin.evaluation.metrics.base import FRACTION, Metric, total
from hairpin.evaluation.metrics.routes import completion
from hairpin.runs.records import EpisodeRecord

_LEAST_PROGRESS = 0.2
_WRONG_WAY = 2.0, 6.0  # metres in a second, each of which takes half off the score
_LEAST_TIME_TO_COLLISION = 0.95  # seconds
_MOST_EXCESS_SPEED = 2.23  # m/s; so much over the limit throughout scores 0
_TOTALS = (
    *("harsh_seconds", "harsh_judged_seconds", "jerk_integral", "jerk_judged_seconds"),
    *("least_time_to_collision", "excess_speed_integral", "wrong_way_distance"),
)
_BESIDE_HUMANS = ("compared_distance", "human_distance", "human_progress")
OBSERVED_TOTALS = _TOTALS + _BESIDE_HUMANS


def observed_totals(totals: Collection[str]) -> tuple[str, ...]:
    """Name the totals that an evaluation's observers add to those of a task."""
    is_traffic = "uncomfortable_seconds" in totals
    return _TOTALS * is_traffic + _BESIDE_HUMANS * ("ade" in totals)


def motion_quality(record: EpisodeRecord) -> float:
    """Return 1 for a drive that is never harsh nor faster than the human's, and else less."""
    harsh, ratio = (METRICS[name].read(record) or 0.0 for name in ("harsh_time", "speed_ratio"))
    return (1 - harsh) / max(ratio, 1.0)


def _nuplan_score(record: EpisodeRecord) -> float | None:
    totals, progress = record.totals, _progress(record)
    is_judged = {"at_fault", "offroad"} <= set(record.watched)
    if progress is None or not is_judged or "wrong_way_distance" not in totals:
        return None
    if record.count("at_fault") or record.count("offroad") or progress < _LEAST_PROGRESS:
        return 0.0
    direction = 1 - sum(totals["wrong_way_distance"] >= metres for metres in _WRONG_WAY) / 2
    is_clear = totals["least_time_to_collision"] > _LEAST_TIME_TO_COLLISION
    excess_speed = totals["excess_speed_integral"] / totals["seconds"]
    lawful = max(1 - excess_speed / _MOST_EXCESS_SPEED, 0.0)
    is_comfortable = not totals.get("uncomfortable_seconds")
    return 100 * direction * (5 * progress + 5 * is_clear + 4 * lawful + 2 * is_comfortable) / 16


def _progress(record: EpisodeRecord) -> float | None:
    """Without a human, the way is the route or the one to the goal. Endless goals give none."""
    if "route_length" in record.totals:
        return completion(record)
    return record.totals.get("human_progress", record.totals.get("progress_share"))


METRICS = {
    "nuplan_score": Metric(
        "out of 100, after nuPlan's closed-loop score",
        _nuplan_score,
        True,
        bounds=(0.0, 100.0),
        rare_extremes=True,
    ),
    "harsh_time": Metric(
        "share of time accelerating at over 3 m/s², in any direction",
        total("harsh_seconds"),
        False,
        exposure=total("harsh_judged_seconds"),
        bounds=FRACTION,
    ),
    "jerk": Metric(
        "m/s³, on average", total("jerk_integral"), False, exposure=total("jerk_judged_seconds")
    ),
    "least_time_to_collision": Metric(
        "seconds, up to 3, at an episode's closest call",
        total("least_time_to_collision"),
        True,
        bounds=(0.0, 3.0),
    ),
    "speed_ratio": Metric(
        "times the speed of the logged driver",
        total("compared_distance"),
        None,
        exposure=total("human_distance"),
    ),
}
