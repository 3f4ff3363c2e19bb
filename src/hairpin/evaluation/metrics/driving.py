"""The metrics of races, of traffic and of any other task."""

from hairpin.evaluation.metrics.base import FRACTION, UNBOUNDED, Metric, count, share, total
from hairpin.runs.records import INFRACTIONS, EpisodeRecord


def _kilometres(record: EpisodeRecord) -> float | None:
    return record.totals["distance"] / 1000 if "distance" in record.totals else None


def _per_km(meaning: str, event: str, higher_is_better: bool = False) -> Metric:
    def kilometres(record: EpisodeRecord) -> float | None:
        # The first incident ends a race, so there the share of episodes says it all.
        return None if "laps" in record.totals else _kilometres(record)

    return Metric(meaning, count(event), higher_is_better, "rate", kilometres)


def _share_of_time(when: str, name: str, judged: str) -> Metric:
    def seconds(record: EpisodeRecord) -> float | None:
        # The first version of the simulator judged all of the time.
        return record.totals.get(judged, record.totals.get("seconds"))

    return Metric(f"share of time {when}", total(name), False, exposure=seconds, bounds=FRACTION)


def _per_plan(meaning: str, name: str) -> Metric:
    return Metric(meaning, total(name), False, exposure=total("plans"))


def _not_at_fault(record: EpisodeRecord) -> bool | None:
    is_judged = "at_fault" in record.watched
    return record.count("collision") > record.count("at_fault") if is_judged else None


def _pace(record: EpisodeRecord) -> float | None:
    reference, seconds = map(record.totals.get, ("reference_seconds", "seconds"))
    return reference / seconds if reference is not None and seconds else None


def _best_lap(record: EpisodeRecord) -> float | None:
    laps = (event.value for event in record.events if event.name == "lap_time")
    return min((seconds for seconds in laps if isinstance(seconds, float)), default=None)


_INFRACTIONS = "collisions, departures, red lights and stop signs"
METRICS = {
    "success": share("that succeed", lambda record: record.success, True),
    "pace": Metric("1 is the centre line at the limit of grip", _pace, True, bounds=UNBOUNDED),
    "speed": Metric("m/s", total("distance"), None, exposure=total("seconds")),
    "offroad": share("that leave the road", "offroad"),
    "collision": share("with a collision", "collision"),
    "at_fault": share("that cause a collision", "at_fault"),
    "not_at_fault": share("hit by another", _not_at_fault),
    "red_light": share("that run a red light", "red_light"),
    "stop_sign": share("that run a stop sign", "stop_sign"),
    "overspeed": share("over the speed limit", "overspeed"),
    "infractions_per_km": Metric(_INFRACTIONS, count(*INFRACTIONS), False, "rate", _kilometres),
    "offroad_per_km": _per_km("road departures", "offroad"),
    "collision_per_km": _per_km("collisions", "collision"),
    "at_fault_per_km": _per_km("collisions caused", "at_fault"),
    "red_light_per_km": _per_km("red lights run", "red_light"),
    "stop_sign_per_km": _per_km("stop signs run", "stop_sign"),
    "overspeed_per_km": _per_km("spells over the speed limit", "overspeed"),
    "goals_per_km": _per_km("goals reached", "goal", higher_is_better=True),
    "goals": Metric("goals reached in an episode", count("goal"), True),
    "overspeed_time": _share_of_time(
        "over the speed limit", "overspeed_seconds", "speed_limit_seconds"
    ),
    "uncomfortable_time": _share_of_time(
        "in discomfort", "uncomfortable_seconds", "comfort_judged_seconds"
    ),
    "progress": Metric(
        "share of the way to the goal", total("progress_share"), True, bounds=FRACTION
    ),
    "ade": Metric("metres from the logged driver, on average", total("ade"), False),
    "fde": Metric("metres from the logged driver, at the end", total("fde"), False),
    "open_loop_ade": _per_plan("metres from a waypoint to the human, on average", "mean_misses"),
    "open_loop_fde": _per_plan("metres from the last waypoint to the human", "last_misses"),
    "laps": Metric("laps completed in an episode", total("laps"), True),
    "lap_time": Metric("seconds, best of each episode with a lap", _best_lap, False),
    "return": Metric("sum of rewards", lambda r: r.episode_return, True, bounds=UNBOUNDED),
    "steps": Metric("length of an episode", lambda record: len(record.actions), None),
}
