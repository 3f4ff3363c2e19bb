"""The metrics of routes, with the driving score of CARLA's leaderboard."""

import math

from hairpin.evaluation.metrics.base import FRACTION, Metric, Reader, count, share, total
from hairpin.runs.records import EpisodeRecord

# Each event has a factor by the 1.0 rules, and a cost by those of 2.1.
_PENALTIES = {
    "collision_pedestrian": (0.50, 1.00),
    "collision_vehicle": (0.60, 0.70),
    "collision_layout": (0.65, 0.60),
    "red_light": (0.70, 0.40),
    "stop_sign": (0.80, 0.25),
}
LEAST_KM = 0.001


def completed_km(record: EpisodeRecord) -> float:
    return max(record.totals["route_covered"] / 1000, LEAST_KM)


def completion(record: EpisodeRecord) -> float:
    if record.count("route_completed"):
        return 1.0
    return record.totals["route_covered"] / record.totals["route_length"]


def penalty(record: EpisodeRecord) -> float:
    """Return the factor on the score by the 1.0 rules, which multiply those of all infractions."""
    factors = (factor ** record.count(name) for name, (factor, _) in _PENALTIES.items())
    return _share_in_lane(record) * math.prod(factors)


def obeyed(record: EpisodeRecord, met: str, run: str) -> int:
    # A car that has left its route may run a line that it was never counted as meeting.
    return max(record.count(met) - record.count(run), 0)


def _score(record: EpisodeRecord) -> float:
    return 100 * completion(record) * penalty(record)


def _score_2_1(record: EpisodeRecord) -> float:
    costs = (cost * record.count(name) for name, (_, cost) in _PENALTIES.items())
    return 100 * completion(record) * (_share_in_lane(record) / (1 + sum(costs)))


def _share_in_lane(record: EpisodeRecord) -> float:
    astray = record.totals["outside_lane_distance"] + record.totals["wrong_lane_distance"]
    return max(1 - astray / 1000 / completed_km(record), 0.0)


def _on_routes(read: Reader) -> Reader:
    return lambda record: read(record) if "route_length" in record.totals else None


def _bounded(meaning: str, read: Reader, most: float = 1.0) -> Metric:
    return Metric(meaning, _on_routes(read), True, bounds=(0.0, most), rare_extremes=True)


def _collisions(other: str, event: str) -> Metric:
    return Metric(f"collisions with {other}", count(event), False, "rate", _on_routes(completed_km))


def _share_of_route(where: str, name: str) -> Metric:
    meaning = f"share of the route covered {where}"
    return Metric(meaning, total(name), False, "mean", total("route_covered"), FRACTION)


def _passed(meaning: str, met: str, run: str) -> Metric:
    return Metric(meaning, lambda r: obeyed(r, met, run) if met in r.watched else None, None)


METRICS = {
    "driving_score": _bounded("out of 100, by the 1.0 rules", _score, 100.0),
    "route_completion": _bounded("share of the route covered", completion),
    "driving_score_2_1": _bounded("out of 100, by the 2.1 rules", _score_2_1, 100.0),
    "infraction_penalty": _bounded("factor on the score, 1 without infractions", penalty),
    "route_completed": share("that complete the route", "route_completed", True),
    "timeout": share("that run out of time", "timeout"),
    "blocked": share("that end blocked", "blocked"),
    "route_deviation": share("that leave the route", "route_deviation"),
    "collision_vehicle_per_km": _collisions("vehicles", "collision_vehicle"),
    "collision_pedestrian_per_km": _collisions("pedestrians", "collision_pedestrian"),
    "collision_layout_per_km": _collisions("barriers and cones", "collision_layout"),
    "collision_other_per_km": _collisions("kerbs", "collision_other"),
    "outside_lane": _share_of_route("outside any lane", "outside_lane_distance"),
    "wrong_lane": _share_of_route("in a wrong lane", "wrong_lane_distance"),
    "lights_met": Metric("lights met on a route", count("light_met"), None),
    "lights_passed": _passed("lights met and obeyed", "light_met", "red_light"),
    "stops_met": Metric("stop signs met on a route", count("stop_met"), None),
    "stops_passed": _passed("stop signs met and obeyed", "stop_met", "stop_sign"),
    "route_km": Metric(
        "length of a route", _on_routes(lambda r: r.totals["route_length"] / 1000), None
    ),
    "completed_km": Metric("kilometres of a route covered", _on_routes(completed_km), True),
}
