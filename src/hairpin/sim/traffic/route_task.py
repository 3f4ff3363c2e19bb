"""The route task: the policy drives one car along its scene's route, and IDM drives the rest.

The drive is scored by the criteria of CARLA's leaderboard and of Roach.
"""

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
from hairpin.maps.scene import AgentKind, LaneKind
from hairpin.sim.contact import LEVEL_GAP, bodies_touch, find_touched_obstacle
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.map_tables import Layer, MapTables, cell_at, members_of, project, rows_of
from hairpin.sim.state import HIT_EDGE, HIT_NOTHING, PEDESTRIAN, place, reset_body
from hairpin.sim.step import Step
from hairpin.sim.traffic.comfort import end_trace, report_comfort
from hairpin.sim.traffic.network import NODE, build_route_nodes
from hairpin.sim.traffic.route import distance_to_goal, height_on, measure_lane
from hairpin.sim.traffic.rules import RESPONSES
from hairpin.sim.traffic.signals import line_reached
from hairpin.sim.traffic.starts import restart, sample_goal
from hairpin.sim.traffic.state import NOBODY, TrafficMap, TrafficState
from hairpin.sim.traffic.task import Traffic

DRIVE = record_type(
    route_length="f4",
    route_covered="f4",
    outside_lane_distance="f4",  # all as metres of the route
    wrong_lane_distance="f4",
    far_distance="f4",
    still_ticks="i4",
    met_at="f4",  # metres of route before the last stop line that was met
    crashed="?",
    scraping="?",  # touches an edge or a prop
    at_crash="?",  # has not yet left this place:
    crash_x="f4",
    crash_y="f4",
    struck="i4",  # the last body
    struck_until="i4",  # the tick up to which it does not count again
)

ROUTE_EVENTS = record_type(
    # Events of one step
    collision_layout="?",
    collision_vehicle="?",
    collision_pedestrian="?",
    collision_other="?",
    light_met="?",
    stop_met="?",
    outside_lane="f4",  # metres of the route
    wrong_lane="f4",
    route_deviation="?",
    blocked="?",
    timeout="?",
    route_completed="?",
    # What they were about
    struck="i4",  # a body
    met="i4",  # rows of stop lines
    crossed="i4",
)
_SUBJECTS = ("struck", "met", "crossed")
_EVENTS = tuple(name for name in ROUTE_EVENTS.names or () if name not in _SUBJECTS)
_TOTALS = ("route_length", "route_covered", "outside_lane_distance", "wrong_lane_distance")
_GRACE_SECONDS, _LONGEST_TICKS = 5.0, 10**9
_CLEARED, _GOAL_MISSED = 30.0, 6.0  # metres

OFF_ROUTE_MIN, OFF_ROUTE_MAX, _FAR_SHARE = 15.0, 30.0, 0.3  # metres, and a share of the route
_COMPLETE_SHARE, _NEAR_GOAL = 0.99, 10.0
_SAME_CRASH, _CRASH_FORGOTTEN, _SAME_ACTOR_TICKS = 3.0, 5.0, 50
_LIGHT_MET, _STOP_MET, _SAME_LINE = 7.5, 20.0, 3.5  # metres along the route
_BEYOND_LANE, _STANDING = 1.3, 0.1  # metres, m/s
_DRIVING = int(LaneKind.DRIVING)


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
        chains = list(map(build_route_nodes, routes, map_tables.origins, stops, self.firsts))
        self.map = self.map._replace(nodes=append_chains(self.map.nodes, chains))
        self.lengths = np.array([route.length for route in routes])
        seconds = _GRACE_SECONDS + settings.route.seconds_per_metre * self.lengths
        self.ticks = np.minimum(seconds / TICK_SECONDS, _LONGEST_TICKS).round()
        self.drives = np.zeros(worlds, DRIVE)
        self.route_events = np.zeros(worlds, ROUTE_EVENTS)
        self.state_arrays += (self.drives,)
        self.events = ("success", *self.events)
        self.measured = self.measured | {"light_met": "has_lights", "stop_met": "has_signs"}
        self.measured["collision_other"] = "has_edges"
        self.endings, self.details = np.zeros_like(self.drives), np.full(worlds, "", object)

    def begin(self, span: slice, starting: Bools) -> None:
        super().begin(span, starting)
        state, drives = self.state_in(span), self.drives[span]
        scenes = state.worlds["scene"][starting]
        drives[starting] = np.zeros((), DRIVE)
        drives["route_length"][starting] = self.lengths[scenes]
        drives["met_at"][starting] = -1e9
        state.episodes["ticks"][starting] = self.ticks[scenes]
        _place_on_route(state, starting, self.firsts, self.map, self.car, self.rules)

    def advance(self, span: slice, actions: Array) -> None:
        state, events, report = self.state_in(span), self.route_events[span], self.report[span]
        events.view(np.uint8).fill(0)
        for _ in range(self.repeat):
            super().advance(span, actions)
            _check_criteria(state, self.drives[span], events, report, self.map, self.patience)
        _renew_goals(state, report, self.map, self.rules)
        # Worlds that have ended begin again before the step is reported.
        self.endings[span], self.details[span] = self.drives[span], ""
        eventful = events[list(_EVENTS)] != np.zeros((), ROUTE_EVENTS)[list(_EVENTS)]
        eventful |= report["red_light"][:, 0] | report["stop_sign"][:, 0]
        for world in np.arange(len(self.worlds))[span][eventful]:
            self.details[world] = json.dumps(self._describe(world), separators=(",", ":"))

    def annotate(self, step: Step) -> Step:
        """Add the route's events and totals. `detail` says, as JSON, where events happened."""
        acted = self.report["step_seconds"][:, 0] > 0
        events = {name: self.route_events[name] * acted for name in _EVENTS}
        events["detail"] = np.where(acted, self.details, "").astype(str)
        totals = {name: self.endings[name] * acted for name in _TOTALS}
        return replace(step, events=step.events | events, totals=step.totals | totals)

    def _describe(self, world: int) -> dict[str, Any]:
        scene, stops = self.worlds["scene"][world], self.map.stops
        events, report = self.route_events[world], self.report[world, 0]
        origin = self.map_tables.origins[scene]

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
        if events["collision_vehicle"] or events["collision_pedestrian"]:
            detail["struck"] = road_user(events["struck"])
        if events["light_met"] or events["stop_met"]:
            detail["met"] = stop_line(events["met"])
        if report["red_light"] or report["stop_sign"]:
            detail["crossed"] = stop_line(events["crossed"])
        return detail


def _for_one_car(settings: TrafficSettings) -> TrafficSettings:
    route = settings.route
    counts = {"vehicles": (route.vehicles + 1,) * 2, "pedestrians": (route.pedestrians,) * 2}
    spawn = settings.spawn.model_copy(update={**counts, "cyclists": (0, 0), "routes": True})
    rules = {"at_goal": "new_goal", "on_collision": "ignore", "on_offroad": "ignore"}
    return settings.model_copy(update={**rules, "control": "recorder", "spawn": spawn})


def append_chains(layer: Layer, chains: list[Records]) -> Layer:
    """Add a chain after each scene's nodes, which no cell lists."""
    added = np.cumsum([0, *map(len, chains)])
    shifts = added[np.searchsorted(layer.starts, layer.members, side="right") - 1]
    scenes = np.split(layer.rows, layer.starts[1:-1])
    parts = [part for pair in zip(scenes, chains, strict=True) for part in pair]
    rows = np.concatenate(parts, dtype=NODE)
    members = (layer.members + shifts).astype(layer.members.dtype)
    return layer._replace(rows=rows, starts=layer.starts + added, members=members)


@kernel
def _place_on_route(
    state: TrafficState, starting: Bools, firsts: Ints, maps: TrafficMap, car: Record, rules: Record
) -> None:
    """Move the first vehicle to the start of the route, and those near it to free places."""
    for w in range(len(state.worlds)):
        if not (starting[w] and state.bodies[w, 0].active):
            continue
        world, body, driver = state.worlds[w], state.bodies[w, 0], state.drivers[w, 0]
        nodes, first = rows_of(maps.nodes, world.scene), firsts[world.scene]
        start = nodes[first]
        reset_body(body, True)
        place(body, start.ax, start.ay, math.atan2(start.sin, start.cos))
        body.z, body.length, body.width = start.az, car.length, car.width
        driver.node, driver.along = first, 0.0
        measure_lane(nodes, first, body, driver)
        _next_goal(state, w, maps, rules)
        for index in range(1, state.episodes[w].bodies):
            other = state.bodies[w, index]
            near = other.present and math.hypot(other.x - body.x, other.y - body.y) < _CLEARED
            if near and not restart(state, w, index, maps, rules):
                state.drivers[w, index].control = NOBODY


@kernel
def _renew_goals(state: TrafficState, report: Records, maps: TrafficMap, rules: Record) -> None:
    for w in range(len(state.worlds)):
        driver = state.drivers[w, 0]
        passed = report[w, 0].goal or driver.remaining < -_GOAL_MISSED
        if state.bodies[w, 0].active and passed and not driver.arrived:
            _next_goal(state, w, maps, rules)


@kernel
def _next_goal(state: TrafficState, w: int, maps: TrafficMap, rules: Record) -> None:
    """Draw the next goal. If the road ends too soon, it stays at the end and is never reached."""
    world, body, driver = state.worlds[w], state.bodies[w, 0], state.drivers[w, 0]
    nodes = rows_of(maps.nodes, world.scene)
    if not sample_goal(world, state.episodes[w], body, driver, nodes, rules):
        last = nodes[len(nodes) - 1]
        driver.goal_x, driver.goal_y, driver.arrived = last.bx, last.by, True
        driver.goal_at = last.before + last.length
    driver.remaining = distance_to_goal(body, driver)


@kernel
def _check_criteria(
    state: TrafficState,
    drives: Records,
    found: Records,
    report: Records,
    maps: TrafficMap,
    patience: int,
) -> None:
    """Judge the last tick of each world's first body. It is blocked after `patience` ticks."""
    for w in range(len(state.worlds)):
        world, body, driver = state.worlds[w], state.bodies[w, 0], state.drivers[w, 0]
        drive, events, row = drives[w], found[w], report[w, 0]
        if _has_ended(events) or not (body.active or row.truncated):
            continue
        node = rows_of(maps.nodes, world.scene)[driver.node]
        away = math.sqrt(project(body.x, body.y, node.ax, node.ay, node.bx, node.by)[1])
        covered = min(driver.travelled + min(driver.along, node.length), drive.route_length)
        gain = max(covered - drive.route_covered, 0.0)
        drive.route_covered = max(covered, drive.route_covered)
        drive.far_distance += gain if away > OFF_ROUTE_MIN else 0.0
        drive.still_ticks = drive.still_ticks + 1 if abs(body.speed) < _STANDING else 0
        _check_contact(world, state.bodies[w, : state.episodes[w].bodies], drive, events, maps)
        _check_lanes(maps.nodes, world.scene, body, gain, drive, events)
        _check_stop_lines(state, w, drive, events, maps)

        to_goal = math.hypot(drive.route_length - covered, away)
        if covered > _COMPLETE_SHARE * drive.route_length and to_goal < _NEAR_GOAL:
            events.route_completed = True
        elif away > OFF_ROUTE_MAX or drive.far_distance > _FAR_SHARE * drive.route_length:
            events.route_deviation = True
        else:
            events.blocked = drive.still_ticks > patience
            events.timeout = row.truncated and not events.blocked
        if _has_ended(events):
            row.terminated, row.truncated = not events.timeout, events.timeout
            row.success, body.active = events.route_completed and not drive.crashed, False
            row.seconds = world.tick * TICK_SECONDS
            end_trace(driver, state.traces[w, 0], maps.comfort_weights)
            report_comfort(driver, row)


@kernel
def _has_ended(events: Record) -> bool:
    return bool(
        events.route_completed or events.route_deviation or events.blocked or events.timeout
    )


@kernel
def _check_contact(
    world: Record, bodies: Records, drive: Record, events: Record, maps: TrafficMap
) -> None:
    """Report a crash. Repeats in the same place or with the same body count as one."""
    body = bodies[0]
    moved = math.hypot(body.x - drive.crash_x, body.y - drive.crash_y)
    drive.at_crash &= moved <= _CRASH_FORGOTTEN
    if drive.at_crash and moved <= _SAME_CRASH:
        return
    for index in range(1, len(bodies)):
        known = index == drive.struck and world.tick <= drive.struck_until
        if bodies[index].present and not known and bodies_touch(body, bodies[index]):
            events.collision_pedestrian |= bodies[index].kind == PEDESTRIAN
            events.collision_vehicle |= bodies[index].kind != PEDESTRIAN
            events.struck = drive.struck = index
            drive.struck_until = world.tick + _SAME_ACTOR_TICKS
            _record_crash(body, drive)
            return
    hit = find_touched_obstacle(maps.obstacles, world.scene, body)
    if hit == HIT_EDGE and not drive.scraping:  # a kerb costs nothing, so it excuses nothing
        events.collision_other = drive.crashed = True
    elif hit != HIT_NOTHING and not drive.scraping:
        events.collision_layout = True
        _record_crash(body, drive)
    drive.scraping = hit != HIT_NOTHING


@kernel
def _record_crash(body: Record, drive: Record) -> None:
    drive.crashed = drive.at_crash = True
    drive.crash_x, drive.crash_y = body.x, body.y


@kernel
def _check_lanes(
    layer: Layer, scene: int, body: Record, gain: float, drive: Record, events: Record
) -> None:
    grid, nearest, least, outside = layer.grids[scene], -1, 1e9, True
    # A cell lists the lanes within 3 m, and a wide lane's margin reaches further than that.
    left, bottom = cell_at(grid, body.x - 2, body.y - 2)
    right, top = cell_at(grid, body.x + 2, body.y + 2)
    for row in range(bottom, top + 1):
        start = members_of(layer, grid, left, row)[0]
        for member in range(start, members_of(layer, grid, right, row)[1]):
            node = layer.rows[layer.members[member]]
            share, squared = project(body.x, body.y, node.ax, node.ay, node.bx, node.by)
            level = abs(height_on(node, share * node.length) - body.z) < LEVEL_GAP
            if node.kind == _DRIVING and level:
                outside &= squared > (node.half_width + _BEYOND_LANE) ** 2
                if squared < least:
                    nearest, least = layer.members[member], squared
    if outside:
        events.outside_lane += gain
        drive.outside_lane_distance += gain
        return
    lane = layer.rows[nearest]
    if not lane.junction and body.cos * lane.cos + body.sin * lane.sin < -0.5:  # over 120°
        events.wrong_lane += gain
        drive.wrong_lane_distance += gain


@kernel
def _check_stop_lines(
    state: TrafficState, w: int, drive: Record, events: Record, maps: TrafficMap
) -> None:
    world, body, driver = state.worlds[w], state.bodies[w, 0], state.drivers[w, 0]
    nodes = rows_of(maps.nodes, world.scene)
    reached, crossed = line_reached(maps.stops, world.scene, body)
    events.crossed = reached if crossed else events.crossed
    place, end = driver.travelled + driver.along, driver.travelled
    for index in range(driver.node, len(nodes)):  # the route is the scene's last chain
        end += nodes[index].length
        if end > min(place + _STOP_MET, drive.route_length):
            return
        if nodes[index].stop >= 0 and end > drive.met_at + _SAME_LINE:
            row = maps.stops.starts[world.scene] + nodes[index].stop
            is_sign = maps.stops.rows[row].is_sign
            if is_sign or end < place + _LIGHT_MET:
                events.stop_met |= is_sign
                events.light_met |= not is_sign
                events.met, drive.met_at = row, end
            return
