"""Roach's statistics and events of one episode of the `routes` suite."""

import json
import math
from typing import Any

from hairpin.errors import InputError
from hairpin.evaluation.leaderboard import (
    LEAST_KM,
    completed_km,
    completion,
    is_route,
    passed,
    penalty,
)
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.traffic.route_task import OFF_ROUTE_MAX, OFF_ROUTE_MIN

# Roach's name for each kind of collision: the event, and its `collision_type`.
_COLLISIONS = {
    "collisions_layout": ("collision_layout", 0),
    "collisions_vehicle": ("collision_vehicle", 1),
    "collisions_pedestrian": ("collision_pedestrian", 2),
    "collisions_others": ("collision_other", -1),
}


def episode_stat(record: EpisodeRecord) -> dict[str, float]:
    """Roach's 24 statistics of one episode of the `routes` suite, under Roach's names."""
    _check(record)
    km, totals, count = completed_km(record), record.totals, record.count
    rates = {name: event for name, (event, _) in _COLLISIONS.items()}
    rates |= {"red_light": "red_light", "stop_infraction": "stop_sign"}
    rates |= {"route_dev": "route_deviation", "vehicle_blocked": "blocked"}
    return {
        "score_route": completion(record),
        "score_penalty": penalty(record),
        "score_composed": completion(record) * penalty(record),
        "length": len(record.actions),
        "reward": record.episode_return,
        "timeout": count("timeout"),
        "is_route_completed": count("route_completed"),
        "is_route_completed_nocrash": int(bool(record.success)),
        "route_completed_in_km": km,
        "route_length_in_km": max(totals["route_length"] / 1000, LEAST_KM),
        "percentage_outside_lane": totals["outside_lane_distance"] / 1000 / km,
        "percentage_wrong_lane": totals["wrong_lane_distance"] / 1000 / km,
        **{name: count(event) / km for name, event in rates.items()},
        "encounter_light": count("light_met"),
        "encounter_stop": count("stop_met"),
        "light_passed": passed(record, "light_met", "red_light"),
        "stop_passed": passed(record, "stop_met", "stop_sign"),
    }


def episode_event(record: EpisodeRecord) -> dict[str, Any]:
    """Roach's 14 kinds of event in one episode of the `routes` suite, in the map's own frame."""
    _check(record)
    details = {x.step: json.loads(str(x.value)) for x in record.events if x.name == "detail"}
    names = {name: event for name, (event, _) in _COLLISIONS.items()}
    names |= {"red_light": "red_light", "encounter_light": "light_met"}
    names |= {"stop_infraction": "stop_sign", "encounter_stop": "stop_met"}
    names |= {"route_dev": "route_deviation", "vehicle_blocked": "blocked"}
    names |= {"outside_lane": "outside_lane", "wrong_lane": "wrong_lane"}
    found: dict[str, Any] = {name: [] for name in names}
    for name, wanted in names.items():
        for step, _, value in (event for event in record.events if event.name == wanted):
            detail = details[step]
            when = {"step": step, "simulation_time": detail["seconds"]}
            found[name].append(
                when | {"ev_loc": detail["car"]["place"]} | _fields(name, value, detail)
            )
    ending = {
        "step": len(record.actions) - 1,
        "simulation_time": round(record.totals["seconds"], 1),
        "route_completed_in_m": record.totals["route_covered"],
        "route_length_in_m": record.totals["route_length"],
        "is_route_completed": bool(record.count("route_completed")),
    }
    return found | {"timeout": bool(record.count("timeout")), "route_completion": ending}


def _fields(name: str, value: bool | float | str, detail: dict[str, Any]) -> dict[str, Any]:
    car = detail["car"]
    match name:
        case "red_light":
            return {"id": detail["crossed"]["id"], "tl_loc": detail["crossed"]["place"]}
        case "encounter_light":
            return {"id": detail["met"]["id"], "tl_loc": _seen_from(car, detail["met"]["place"])}
        case "stop_infraction" | "encounter_stop":
            event, key = ("run", "crossed") if name == "stop_infraction" else ("encounter", "met")
            return {"event": event, "id": detail[key]["id"], "stop_loc": detail[key]["place"]}
        case "route_dev":
            return {"off_route_min": OFF_ROUTE_MIN, "off_route_max": OFF_ROUTE_MAX}
        case "outside_lane" | "wrong_lane":
            return {
                "distance_traveled": value,
                "outside_lane": False,
                "wrong_lane": False,
                name: True,
            }
        case "vehicle_blocked":
            return {}
    kind = _COLLISIONS[name][1]
    other = detail["struck"] if kind > 0 else {}
    theirs = {"other_actor_id": "id", "other_actor_type_id": "kind", "oa_loc": "place"}
    theirs |= {"oa_rot": "heading", "oa_vel": "velocity"}
    return {
        "collision_type": kind,
        "intensity": math.dist(car["velocity"], other.get("velocity", (0, 0))),
        "ev_rot": car["heading"],
        "ev_vel": car["velocity"],
        **{field: other.get(key) for field, key in theirs.items()},
    }


def _seen_from(car: dict[str, Any], place: list[float]) -> list[float]:
    """Metres ahead, to the left and up."""
    dx, dy, dz = (theirs - own for theirs, own in zip(place, car["place"], strict=True))
    cos, sin = math.cos(car["heading"]), math.sin(car["heading"])
    return [round(metres, 2) for metres in (dx * cos + dy * sin, dy * cos - dx * sin, dz)]


def _check(record: EpisodeRecord) -> None:
    if not is_route(record):
        raise InputError(f"Episode {record.episode} is not one of the routes suite.")
