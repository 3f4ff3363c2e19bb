"""Roach's statistics and events of one episode of the `routes` suite."""

import json
import math
from typing import Any

from hairpin.errors import InputError
from hairpin.evaluation.metrics.routes import LEAST_KM, completed_km, completion, obeyed, penalty
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.traffic.route_task import OFF_ROUTE_MAX, OFF_ROUTE_MIN

# Each of Roach's names stands for one of Hairpin's events.
_INCIDENTS = {
    "collisions_layout": "collision_layout",
    "collisions_vehicle": "collision_vehicle",
    "collisions_pedestrian": "collision_pedestrian",
    "collisions_others": "collision_other",
    "red_light": "red_light",
    "stop_infraction": "stop_sign",
    "route_dev": "route_deviation",
    "vehicle_blocked": "blocked",
}
_ENCOUNTERS = {"encounter_light": "light_met", "encounter_stop": "stop_met"}
_LANES = {"outside_lane": "outside_lane", "wrong_lane": "wrong_lane"}
_COLLISION_TYPES = {"layout": 0, "vehicle": 1, "pedestrian": 2, "others": -1}


def episode_stat(record: EpisodeRecord) -> dict[str, float]:
    """Return Roach's 24 statistics of one episode of the `routes` suite, under Roach's names."""
    _check(record)
    km, totals, count = completed_km(record), record.totals, record.count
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
        **{name: count(event) / km for name, event in _INCIDENTS.items()},
        **{name: count(event) for name, event in _ENCOUNTERS.items()},
        "light_passed": obeyed(record, "light_met", "red_light"),
        "stop_passed": obeyed(record, "stop_met", "stop_sign"),
    }


def episode_event(record: EpisodeRecord) -> dict[str, Any]:
    """Return Roach's 14 kinds of event in one episode of the `routes` suite, in the map's frame."""
    _check(record)
    details = {x.step: json.loads(str(x.value)) for x in record.events if x.name == "detail"}
    names = _INCIDENTS | _ENCOUNTERS | _LANES
    found: dict[str, Any] = {name: [] for name in names}
    for name, wanted in names.items():
        for step, _, value in (event for event in record.events if event.name == wanted):
            detail = details[step]
            common = {"step": step, "simulation_time": detail["seconds"]}
            found[name].append(
                common | {"ev_loc": detail["car"]["place"]} | _fields(name, value, detail)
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
            return {
                "id": detail["met"]["id"],
                "tl_loc": _to_local_frame(car, detail["met"]["place"]),
            }
        case "stop_infraction" | "encounter_stop":
            event, key = ("run", "crossed") if name == "stop_infraction" else ("encounter", "met")
            return {"event": event, "id": detail[key]["id"], "stop_loc": detail[key]["place"]}
        case "route_dev":
            return {"off_route_min": OFF_ROUTE_MIN, "off_route_max": OFF_ROUTE_MAX}
        case "outside_lane" | "wrong_lane":
            return {"distance_traveled": value} | {lane: lane == name for lane in _LANES}
        case "vehicle_blocked":
            return {}
    kind = _COLLISION_TYPES[name.removeprefix("collisions_")]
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


def _to_local_frame(car: dict[str, Any], place: list[float]) -> list[float]:
    """Convert a place to metres ahead of the car, to its left and above it."""
    dx, dy, dz = (theirs - own for theirs, own in zip(place, car["place"], strict=True))
    cos, sin = math.cos(car["heading"]), math.sin(car["heading"])
    return [round(metres, 2) for metres in (dx * cos + dy * sin, dy * cos - dx * sin, dz)]


def _check(record: EpisodeRecord) -> None:
    if "route_length" not in record.totals:
        raise InputError(f"Episode {record.episode} is not one of the routes suite.")
