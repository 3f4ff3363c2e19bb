"""Traffic in which the policy drives one car along its scene's route, and IDM drives the rest."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hairpin.arrays import Array, Bools, Ints
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.traffic import TICK_SECONDS, TrafficSettings
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of, route_of
from hairpin.maps.scene import AgentKind
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, MapTables, rows_of
from hairpin.sim.state import come_to_life, place
from hairpin.sim.step import Step
from hairpin.sim.traffic.network import NODE, route_nodes
from hairpin.sim.traffic.referee import FINDING, TALLY, watch
from hairpin.sim.traffic.route import distance_to_goal, measure_lane
from hairpin.sim.traffic.rules import RESPONSES
from hairpin.sim.traffic.spawn import draw_goal
from hairpin.sim.traffic.starts import restart
from hairpin.sim.traffic.state import NOBODY, Crowd, Map
from hairpin.sim.traffic.task import Traffic

_SUBJECTS = ("struck", "met", "crossed")
_EVENTS = tuple(name for name in FINDING.names or () if name not in _SUBJECTS)
_TOTALS = ("route_length", "route_covered", "outside_lane_distance", "wrong_lane_distance")
_GRACE_SECONDS, _LONGEST_TICKS = 5.0, 10**9
_CLEARED, _GOAL_MISSED = 30.0, 6.0  # metres


class RouteTask(Traffic):
    """The car has goals along the route, just as one that is spawned has along its own."""

    def __init__(
        self,
        map_tables: MapTables,
        worlds: int,
        settings: TrafficSettings,
        car: CarSettings,
        repeat: int,
    ) -> None:
        routes = [route for entry in entries_of(map_tables.scenes) if (route := route_of(entry))]
        if len(routes) < len(map_tables.scenes):
            raise InputError("sim.traffic.start = 'route' is only for the routes suite.")
        # It is judged after every tick, so actions are repeated here.
        super().__init__(map_tables, worlds, _for_one_car(settings), car, repeat=1)
        self.repeat, self.patience = repeat, round(settings.route.blocked_seconds / TICK_SECONDS)
        self.rules["at_goal"], self.rules["lost"] = RESPONSES.index("ignore"), 1e9
        self.firsts: Ints = np.diff(self.map.nodes.starts)
        stops = np.split(self.map.stops.rows, self.map.stops.starts[1:-1])
        chains = list(map(route_nodes, routes, map_tables.origins, stops, self.firsts))
        self.map = self.map._replace(nodes=_extended(self.map.nodes, chains))
        self.lengths = np.array([route.length for route in routes])
        seconds = _GRACE_SECONDS + settings.route.seconds_per_metre * self.lengths
        self.ticks = np.minimum(seconds / TICK_SECONDS, _LONGEST_TICKS).round()
        self.tallies, self.findings = np.zeros(worlds, TALLY), np.zeros(worlds, FINDING)
        self.state = (*self.state, self.tallies)
        self.events = ("success", *self.events)
        self.measured = self.measured | {"light_met": "has_lights", "stop_met": "has_signs"}
        self.measured["collision_other"] = "has_edges"
        self.endings, self.details = np.zeros_like(self.tallies), np.full(worlds, "", object)

    def begin(self, span: slice, starting: Bools) -> None:
        super().begin(span, starting)
        crowd, tallies = self.crowd_in(span), self.tallies[span]
        scenes = crowd.worlds["scene"][starting]
        tallies[starting] = np.zeros((), TALLY)
        tallies["route_length"][starting] = self.lengths[scenes]
        tallies["met_at"][starting] = -1e9
        crowd.episodes["ticks"][starting] = self.ticks[scenes]
        _line_up(crowd, starting, self.firsts, self.map, self.car, self.rules)

    def advance(self, span: slice, actions: Array) -> None:
        crowd, findings, report = self.crowd_in(span), self.findings[span], self.report[span]
        findings.view(np.uint8).fill(0)
        for _ in range(self.repeat):
            super().advance(span, actions)
            watch(crowd, self.tallies[span], findings, report, self.map, self.patience)
        _renew_goals(crowd, report, self.map, self.rules)
        # Worlds that have ended begin again before the step is reported.
        self.endings[span], self.details[span] = self.tallies[span], ""
        eventful = findings[list(_EVENTS)] != np.zeros((), FINDING)[list(_EVENTS)]
        eventful |= report["red_light"][:, 0] | report["stop_sign"][:, 0]
        for world in np.arange(len(self.worlds))[span][eventful]:
            self.details[world] = json.dumps(self._detail(world), separators=(",", ":"))

    def annotated(self, step: Step) -> Step:
        """With the referee's events and totals. `detail` says, as JSON, where events happened."""
        acted = self.report["step_seconds"][:, 0] > 0
        events = {name: self.findings[name] * acted for name in _EVENTS}
        events["detail"] = np.where(acted, self.details, "").astype(str)
        totals = {name: self.endings[name] * acted for name in _TOTALS}
        return replace(step, events=step.events | events, totals=step.totals | totals)

    def _detail(self, world: int) -> dict[str, Any]:
        scene, found, report = (
            self.worlds["scene"][world],
            self.findings[world],
            self.report[world, 0],
        )
        origin, stops = self.map_tables.origins[scene], self.map.stops

        def rounded(*values: float) -> list[float]:
            return [round(float(value), 2) for value in values]

        def road_user(index: int) -> dict[str, Any]:
            body = self.bodies[world, index]
            return {
                "id": int(index),
                "kind": AgentKind(body["kind"]).name.lower(),
                "place": rounded(*(origin + np.array([body["x"], body["y"]])), body["z"]),
                "heading": round(float(body["heading"]), 3),
                "velocity": rounded(body["speed"] * body["cos"], body["speed"] * body["sin"]),
            }

        def stop_line(row: int) -> dict[str, Any]:
            line = stops.rows[row]
            middle = origin + np.array([line["ax"] + line["bx"], line["ay"] + line["by"]]) / 2
            return {"id": int(row - stops.starts[scene]), "place": rounded(*middle, line["z"])}

        detail = {"seconds": round(float(report["seconds"]), 1), "car": road_user(0)}
        if found["collision_vehicle"] or found["collision_pedestrian"]:
            detail["struck"] = road_user(found["struck"])
        if found["light_met"] or found["stop_met"]:
            detail["met"] = stop_line(found["met"])
        if report["red_light"] or report["stop_sign"]:
            detail["crossed"] = stop_line(found["crossed"])
        return detail


def _for_one_car(settings: TrafficSettings) -> TrafficSettings:
    route = settings.route
    crowd = {"vehicles": (route.vehicles + 1,) * 2, "pedestrians": (route.pedestrians,) * 2}
    spawn = settings.spawn.model_copy(update={**crowd, "cyclists": (0, 0), "routes": True})
    rules = {"at_goal": "new_goal", "on_collision": "ignore", "on_offroad": "ignore"}
    return settings.model_copy(update={**rules, "control": "recorder", "spawn": spawn})


def _extended(layer: Layer, chains: list[Records]) -> Layer:
    """With a chain after each scene's nodes, which no cell lists."""
    added = np.cumsum([0, *map(len, chains)])
    shifts = added[np.searchsorted(layer.starts, layer.members, side="right") - 1]
    scenes = np.split(layer.rows, layer.starts[1:-1])
    rows = np.concatenate(
        [x for pair in zip(scenes, chains, strict=True) for x in pair], dtype=NODE
    )
    members = (layer.members + shifts).astype(layer.members.dtype)
    return layer._replace(rows=rows, starts=layer.starts + added, members=members)


@kernel
def _line_up(
    crowd: Crowd, starting: Bools, firsts: Ints, fixed: Map, car: Record, rules: Record
) -> None:
    """Move the first vehicle to the start of the route, and those near it to free places."""
    for w in range(len(crowd.worlds)):
        if not (starting[w] and crowd.bodies[w, 0].active):
            continue
        world, body, driver = crowd.worlds[w], crowd.bodies[w, 0], crowd.drivers[w, 0]
        nodes, first = rows_of(fixed.nodes, world.scene), firsts[world.scene]
        come_to_life(body, True)
        place(
            body, nodes[first].ax, nodes[first].ay, math.atan2(nodes[first].sin, nodes[first].cos)
        )
        body.z, body.length, body.width = nodes[first].az, car.length, car.width
        driver.node, driver.along = first, 0.0
        measure_lane(nodes, first, body, driver)
        _next_goal(crowd, w, fixed, rules)
        for index in range(1, crowd.episodes[w].bodies):
            other = crowd.bodies[w, index]
            near = other.present and math.hypot(other.x - body.x, other.y - body.y) < _CLEARED
            if near and not restart(crowd, w, index, fixed, rules):
                crowd.drivers[w, index].control = NOBODY


@kernel
def _renew_goals(crowd: Crowd, report: Records, fixed: Map, rules: Record) -> None:
    for w in range(len(crowd.worlds)):
        driver = crowd.drivers[w, 0]
        passed = report[w, 0].goal or driver.remaining < -_GOAL_MISSED
        if crowd.bodies[w, 0].active and passed and not driver.arrived:
            _next_goal(crowd, w, fixed, rules)


@kernel
def _next_goal(crowd: Crowd, w: int, fixed: Map, rules: Record) -> None:
    """Where the road ends too soon for another, the goal stays at its end and is never reached."""
    world, body, driver = crowd.worlds[w], crowd.bodies[w, 0], crowd.drivers[w, 0]
    nodes = rows_of(fixed.nodes, world.scene)
    if not draw_goal(world, crowd.episodes[w], body, driver, nodes, rules):
        last = nodes[len(nodes) - 1]
        driver.goal_x, driver.goal_y, driver.arrived = last.bx, last.by, True
        driver.goal_at = last.before + last.length
    driver.remaining = distance_to_goal(body, driver)
