"""The driving score of CARLA's leaderboard, from a record."""

import math

from hairpin.runs.records import EpisodeRecord

# For each event: the factor by the 1.0 rules, and the cost by those of 2.1.
_PENALTIES = {
    "collision_pedestrian": (0.50, 1.00),
    "collision_vehicle": (0.60, 0.70),
    "collision_layout": (0.65, 0.60),
    "red_light": (0.70, 0.40),
    "stop_sign": (0.80, 0.25),
}
LEAST_KM = 0.001


def is_route(record: EpisodeRecord) -> bool:
    return "route_length" in record.totals


def completed_km(record: EpisodeRecord) -> float:
    return max(record.totals["route_covered"] / 1000, LEAST_KM)


def completion(record: EpisodeRecord) -> float:
    if record.count("route_completed"):
        return 1.0
    return record.totals["route_covered"] / record.totals["route_length"]


def penalty(record: EpisodeRecord) -> float:
    """By the 1.0 rules, which multiply a factor for each infraction."""
    factors = (factor ** record.count(name) for name, (factor, _) in _PENALTIES.items())
    return _share_in_lane(record) * math.prod(factors)


def penalty_2_1(record: EpisodeRecord) -> float:
    costs = (cost * record.count(name) for name, (_, cost) in _PENALTIES.items())
    return _share_in_lane(record) / (1 + sum(costs))


def passed(record: EpisodeRecord, met: str, run: str) -> int:
    """A car that has left its route may run a line that it was never counted as meeting."""
    return max(record.count(met) - record.count(run), 0)


def _share_in_lane(record: EpisodeRecord) -> float:
    astray = record.totals["outside_lane_distance"] + record.totals["wrong_lane_distance"]
    return max(1 - astray / 1000 / completed_km(record), 0.0)
