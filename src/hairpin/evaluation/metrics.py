"""Figures from episode records."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hairpin.errors import InputError, suggestion
from hairpin.evaluation import leaderboard
from hairpin.evaluation.statistics import (
    Estimate,
    allowing_for_extremes,
    mean_estimate,
    rate_estimate,
    share_estimate,
)
from hairpin.maps.scene import base_fingerprint
from hairpin.runs.records import INFRACTIONS, EpisodeRecord, Event

Reader = Callable[[EpisodeRecord], float | None]
"""Gives None for a record to which it does not apply."""
Kind = Literal["mean", "share", "rate"]
Unit = Literal["episodes", "maps"]
"""What counts as one independent draw. The agents of an episode never do."""
_ANY, _SHARE = (-math.inf, math.inf), (0.0, 1.0)


@dataclass(frozen=True)
class Metric:
    """The total `amount` of all records over their total `exposure`."""

    meaning: str
    amount: Reader
    higher_is_better: bool | None
    """None where neither is better in itself."""
    kind: Kind = "mean"
    """A `share` has amounts of 0 or 1, and a `rate` counts events."""
    exposure: Reader = lambda record: 1.0
    bounds: tuple[float, float] = (0.0, math.inf)
    rare_extremes: bool = False
    """A mean of draws that are mostly alike, but now and then lie anywhere within the bounds."""

    def parts(self, record: EpisodeRecord) -> tuple[float, float] | None:
        amount, exposure = self.amount(record), self.exposure(record)
        return None if amount is None or exposure is None else (float(amount), exposure)

    def read(self, record: EpisodeRecord) -> float | None:
        """The figure for one record alone."""
        parts = self.parts(record)
        return parts[0] / parts[1] if parts and parts[1] > 0 else None

    def estimate(self, records: Sequence[EpisodeRecord], unit: Unit) -> Estimate | None:
        known = [(*parts, draw_of(each, unit)) for each in records if (parts := self.parts(each))]
        if not sum(exposure for _, exposure, _ in known) > 0:
            return None
        amounts, exposures, draws = zip(*known, strict=True)
        if self.kind == "share":
            return share_estimate(amounts, draws)
        if self.kind == "rate":
            return rate_estimate(amounts, draws, exposures, episodes_per_draw(records, unit))
        found, (least, most) = mean_estimate(amounts, draws, exposures), self.bounds
        if self.rare_extremes:
            found = allowing_for_extremes(found, len(set(draws)), least, most)
        least, most = min(least, found.mean), max(most, found.mean)  # float32 totals may overshoot
        return Estimate(found.mean, max(found.low, least), min(found.high, most))


def draw_of(record: EpisodeRecord, unit: Unit) -> str | int:
    return base_fingerprint(record.fingerprint) if unit == "maps" else record.episode


def episodes_per_draw(records: Sequence[EpisodeRecord], unit: Unit) -> float:
    return len({each.episode for each in records}) / len({draw_of(each, unit) for each in records})


def _total(name: str) -> Reader:
    return lambda record: record.totals.get(name)


def _kilometres(record: EpisodeRecord) -> float | None:
    return record.totals["distance"] / 1000 if "distance" in record.totals else None


def _count(*events: str) -> Reader:
    """Applies where any of the events is watched for."""

    def count(record: EpisodeRecord) -> int | None:
        watched = [event for event in events if event in record.watched]
        return sum(map(record.count, watched)) if watched else None

    return count


def _share_with(event: str) -> Metric:
    def happened(record: EpisodeRecord) -> bool | None:
        return record.count(event) > 0 if event in record.watched else None

    return Metric("share of episodes", happened, False, "share", bounds=_SHARE)


def _per_km(meaning: str, event: str, higher_is_better: bool = False) -> Metric:
    """Not on race tracks, where the first incident ends the episode and the share says it all."""

    def kilometres(record: EpisodeRecord) -> float | None:
        return None if "laps" in record.totals else _kilometres(record)

    return Metric(meaning, _count(event), higher_is_better, "rate", kilometres)


def _share_of_time(meaning: str, total: str, judged: str) -> Metric:
    def seconds(record: EpisodeRecord) -> float | None:
        # The first version of the simulator judged all of the time.
        return record.totals.get(judged, record.totals.get("seconds"))

    return Metric(meaning, _total(total), False, exposure=seconds, bounds=_SHARE)


def _per_plan(meaning: str, total: str) -> Metric:
    return Metric(meaning, _total(total), False, exposure=_total("plans"))


def _not_at_fault(record: EpisodeRecord) -> bool | None:
    is_judged = "at_fault" in record.watched
    return record.count("collision") > record.count("at_fault") if is_judged else None


def _pace(record: EpisodeRecord) -> float | None:
    reference, seconds = map(record.totals.get, ("reference_seconds", "seconds"))
    return reference / seconds if reference is not None and seconds else None


def _best_lap(record: EpisodeRecord) -> float | None:
    laps = (event.value for event in record.events if event.name == "lap_time")
    return min((seconds for seconds in laps if isinstance(seconds, float)), default=None)


def _on_routes(read: Callable[[EpisodeRecord], float]) -> Reader:
    return lambda record: read(record) if leaderboard.is_route(record) else None


def _driving_score(rules: str, penalty: Callable[[EpisodeRecord], float]) -> Metric:
    score = _on_routes(lambda record: 100 * leaderboard.completion(record) * penalty(record))
    return Metric(
        f"out of 100, by the {rules} rules", score, True, bounds=(0, 100), rare_extremes=True
    )


def _route_factor(meaning: str, read: Callable[[EpisodeRecord], float]) -> Metric:
    return Metric(meaning, _on_routes(read), True, bounds=_SHARE, rare_extremes=True)


def _per_route_km(meaning: str, event: str) -> Metric:
    return Metric(meaning, _count(event), False, "rate", _on_routes(leaderboard.completed_km))


def _share_of_route(total: str) -> Metric:
    covered = _total("route_covered")
    return Metric("share of the route covered", _total(total), False, "mean", covered, _SHARE)


def _passed(met: str, run: str) -> Metric:
    def obeyed(record: EpisodeRecord) -> int | None:
        return leaderboard.passed(record, met, run) if met in record.watched else None

    return Metric("met and obeyed", obeyed, None)


def _scored(meaning: str, names: str, form: str, higher_is_better: bool) -> dict[str, Metric]:
    """Figures from 0 to 1 that a whole scene is given."""
    return {
        name: Metric(meaning, _total(name), higher_is_better, bounds=_SHARE)
        for name in map(form.format, names.split())
    }


_REALISM_FEATURES = (
    "linear_speed linear_acceleration angular_speed angular_acceleration object_distance "
    "time_to_collision collision edge_distance offroad red_light"
)
REALISM_METRICS = {
    **_scored("weighted mean of the likelihoods", "realism", "{}", True),
    **_scored("the same for one group", "kinematic interactive map", "{}_realism", True),
    **_scored("of what the log did", _REALISM_FEATURES, "{}_likelihood", True),
    **_scored("share of scored agents", "collision offroad red_light", "simulated_{}", False),
    "min_ade": Metric("the same for the best rollout", _total("min_ade"), False),
}
METRICS = {
    "driving_score": _driving_score("1.0", leaderboard.penalty),
    "route_completion": _route_factor("share of the route", leaderboard.completion),
    "success": Metric("share of episodes", lambda r: r.success, True, "share", bounds=_SHARE),
    "pace": Metric("1 is the centre line at the limit of grip", _pace, True, bounds=_ANY),
    "speed": Metric("m/s", _total("distance"), None, exposure=_total("seconds")),
    "offroad": _share_with("offroad"),
    "collision": _share_with("collision"),
    "at_fault": _share_with("at_fault"),
    "not_at_fault": Metric("share of episodes", _not_at_fault, False, "share", bounds=_SHARE),
    "red_light": _share_with("red_light"),
    "stop_sign": _share_with("stop_sign"),
    "overspeed": _share_with("overspeed"),
    "infractions_per_km": Metric(
        "collisions, departures, red lights and stop signs",
        _count(*INFRACTIONS),
        False,
        "rate",
        _kilometres,
    ),
    "offroad_per_km": _per_km("road departures", "offroad"),
    "collision_per_km": _per_km("collisions", "collision"),
    "at_fault_per_km": _per_km("collisions caused", "at_fault"),
    "red_light_per_km": _per_km("red lights run", "red_light"),
    "stop_sign_per_km": _per_km("stop signs run", "stop_sign"),
    "overspeed_per_km": _per_km("spells over the speed limit", "overspeed"),
    "goals_per_km": _per_km("goals reached", "goal", higher_is_better=True),
    "goals": Metric("reached in an episode", _count("goal"), True),
    "overspeed_time": _share_of_time(
        "share of time over the speed limit", "overspeed_seconds", "speed_limit_seconds"
    ),
    "uncomfortable_time": _share_of_time(
        "share of time in discomfort", "uncomfortable_seconds", "comfort_judged_seconds"
    ),
    "progress": Metric(
        "share of the way to the goal", _total("progress_share"), True, bounds=_SHARE
    ),
    "ade": Metric("metres from the logged driver, on average", _total("ade"), False),
    "fde": Metric("metres from the logged driver, at the end", _total("fde"), False),
    "open_loop_ade": _per_plan("metres from a waypoint to the human, on average", "mean_misses"),
    "open_loop_fde": _per_plan("metres from the last waypoint to the human", "last_misses"),
    "driving_score_2_1": _driving_score("2.1", leaderboard.penalty_2_1),
    "infraction_penalty": _route_factor("1 without infractions", leaderboard.penalty),
    "route_completed": replace(_share_with("route_completed"), higher_is_better=True),
    "timeout": _share_with("timeout"),
    "blocked": _share_with("blocked"),
    "route_deviation": _share_with("route_deviation"),
    "collision_vehicle_per_km": _per_route_km("with vehicles", "collision_vehicle"),
    "collision_pedestrian_per_km": _per_route_km("with pedestrians", "collision_pedestrian"),
    "collision_layout_per_km": _per_route_km("with barriers and cones", "collision_layout"),
    "collision_other_per_km": _per_route_km("with kerbs", "collision_other"),
    "outside_lane": _share_of_route("outside_lane_distance"),
    "wrong_lane": _share_of_route("wrong_lane_distance"),
    "lights_met": Metric("on a route", _count("light_met"), None),
    "lights_passed": _passed("light_met", "red_light"),
    "stops_met": Metric("on a route", _count("stop_met"), None),
    "stops_passed": _passed("stop_met", "stop_sign"),
    "route_km": Metric("of a route", _on_routes(lambda r: r.totals["route_length"] / 1000), None),
    "completed_km": Metric("of a route", _on_routes(leaderboard.completed_km), True),
    "laps": Metric("completed in an episode", _total("laps"), True),
    "lap_time": Metric("seconds, best of each episode with a lap", _best_lap, False),
    "return": Metric("sum of rewards", lambda record: record.episode_return, True, bounds=_ANY),
    "steps": Metric("length of an episode", lambda record: len(record.actions), None),
    **REALISM_METRICS,
}


def summarise(
    records: Sequence[EpisodeRecord], unit: Unit = "episodes", names: Iterable[str] = METRICS
) -> dict[str, Estimate]:
    """Those of the metrics that apply."""
    estimates = {name: METRICS[name].estimate(records, unit) for name in names}
    return {name: estimate for name, estimate in estimates.items() if estimate is not None}


def check_metric(name: str) -> None:
    if name not in METRICS:
        raise InputError(f"There is no metric '{name}'. {suggestion(name, METRICS)}")


def possible_metrics(events: Collection[str], totals: Collection[str]) -> list[str]:
    """Those that an environment with these events and totals can give, known before it is run."""
    eventful = EpisodeRecord(
        *(0, 0, "", "", 0, ""),
        success=True if "success" in events else None,
        episode_return=0.0,
        totals=dict.fromkeys(totals, 1.0),
        events=tuple(Event(0, name, 1.0) for name in events),
        actions=np.zeros(1),
        watched=tuple(events),
    )
    return [name for name, metric in METRICS.items() if metric.parts(eventful)]
