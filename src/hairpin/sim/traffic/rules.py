"""Advancing traffic: everyone moves, then all are judged on the same poses, and only then leave."""

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.sim import terms
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.active_agents import fill_columns
from hairpin.sim.dynamics import compute_controls, drive, drive_by_jerk
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import rows_of
from hairpin.sim.prefetching import prefetch, prefetch_around
from hairpin.sim.state import CYCLIST, PEDESTRIAN, place, random_bits, record_action
from hairpin.sim.traffic import incidents, route
from hairpin.sim.traffic.comfort import end_trace, report_comfort, trace_motion
from hairpin.sim.traffic.idm import plan_motion
from hairpin.sim.traffic.incidents import check_collision, has_just_appeared
from hairpin.sim.traffic.logs import record_log_error, replay, replay_as_driven
from hairpin.sim.traffic.signals import record_stop
from hairpin.sim.traffic.starts import restart, sample_goal
from hairpin.sim.traffic.state import (
    FOLLOW_LOG,
    IDM,
    LOG,
    NOBODY,
    PARKED,
    POLICY,
    TrafficMap,
    TrafficState,
    prefetch_drivers,
)

# What becomes of an agent, in order of precedence.
RESPONSES = ("ignore", "new_goal", "respawn", "stop", "remove")
_IGNORE, _NEW_GOAL, _RESPAWN, _STOP, _REMOVE = range(5)
# Ticks for which a scripted driver stands still before it gives up its place. It does so sooner in
# a junction or on foot, where those who wait for each other would otherwise stop the whole town.
_PATIENCE, _SHORT_PATIENCE = 900, 200
_FASTEST_ON_FOOT, _FASTEST_BY_BICYCLE = 3.0, 12.0


@kernel
def advance(
    state: TrafficState,
    actions: Floats,
    report: Records,
    maps: TrafficMap,
    car: Record,
    rules: Record,
    columns: Floats,
) -> None:
    for w in range(len(state.worlds)):
        _prefetch_next(state, w, maps, rules)
        world, episode = state.worlds[w], state.episodes[w]
        bodies, drivers = state.bodies[w, : episode.bodies], state.drivers[w]
        slots = episode.controlled
        agents = rows_of(maps.logged_agents, world.scene)
        frames = rows_of(maps.frames, world.scene)
        for slot in range(slots):
            if bodies[slot].active:
                record_action(bodies[slot], actions[w, slot, 0], actions[w, slot, 1])
        for _ in range(min(rules.repeat, episode.ticks - world.tick)):
            if episode.scripted:
                _choose_idm_actions(state, w, maps, car, rules)
            world.tick += 1
            now = frames[(episode.first_step + world.tick) * len(agents) :]
            driven = bodies[: episode.driven]
            _move(driven, drivers, actions[w], state.coefficients[w], now, car, rules)
            # A log of a single step has no frame to go on to.
            for index in range(len(driven), len(bodies) if len(now) else 0):
                replay(bodies[index], now[bodies[index].log_index])
            count = fill_columns(bodies, columns)
            for slot in range(slots):
                if bodies[slot].active:
                    body, driver, row = bodies[slot], drivers[slot], report[w, slot]
                    check_rules(state, w, slot, row, maps, rules)
                    was_at_fault = row.at_fault
                    if body.present and check_collision(bodies, slot, columns, count, driver, row):
                        driver.failed = True
                        driver.response = max(driver.response, rules.on_collision)
                        if has_just_appeared(state, w, driver.partner, maps):
                            row.at_fault = was_at_fault
                    if body.log_index >= 0 and len(now):
                        record_log_error(body, driver, now[body.log_index], row)
            for slot in range(slots):
                if bodies[slot].active:
                    apply_response(state, w, slot, report[w, slot], maps, rules)
            if episode.scripted:
                _update_idm_agents(state, w, maps, rules)


@inlined
def _prefetch_next(state: TrafficState, w: int, maps: TrafficMap, rules: Record) -> None:
    counts, active = state.episodes["controlled"], state.bodies["active"]
    prefetch_around(maps.obstacles, state.worlds, state.bodies, counts, active, w, 2.0)
    prefetch_drivers(state, w, maps, 2)
    if w + 1 < len(state.worlds):
        world, episode = state.worlds[w + 1], state.episodes[w + 1]
        agents = len(rows_of(maps.logged_agents, world.scene))
        now = maps.frames.starts[world.scene] + (episode.first_step + world.tick + 1) * agents
        prefetch(maps.frames.rows, now, min(rules.repeat, 2) * agents)
        prefetch(state.bodies[w + 1], 0, episode.bodies)
        for slot in range(episode.controlled):
            if active[w + 1, slot]:
                driver = state.drivers[w + 1, slot]
                prefetch(maps.nodes.rows, maps.nodes.starts[world.scene] + driver.node, 1)
                prefetch(state.coefficients[w + 1, slot], 0, 1)
                prefetch(state.traces[w + 1, slot], 3 * driver.traced, 1)


@kernel
def _choose_idm_actions(
    state: TrafficState, w: int, maps: TrafficMap, car: Record, rules: Record
) -> None:
    for index in range(state.episodes[w].bodies):
        body = state.bodies[w, index]
        if state.drivers[w, index].control == IDM and body.present:
            curvature, push = plan_motion(state, w, index, maps, rules, 0.0)
            steering, throttle = compute_controls(body, car, curvature, push)
            record_action(body, steering, throttle)


@inlined
def _move(
    bodies: Records,
    drivers: Records,
    actions: Floats,
    coefficients: Floats,
    frames: Records,
    car: Record,
    rules: Record,
) -> None:
    for index in range(len(bodies)):
        body, driver = bodies[index], drivers[index]
        if driver.control == LOG:
            if len(frames):
                replay(body, frames[body.log_index])
        elif driver.control == IDM:
            drive(body, car, body.actions[0, 0], body.actions[0, 1], 1.0)
        elif driver.control == POLICY:
            before = body.acceleration, body.lateral_acceleration
            as_logged = actions[index, 0] == FOLLOW_LOG and actions[index, 1] == FOLLOW_LOG
            if as_logged and body.log_index >= 0 and len(frames):
                replay_as_driven(body, frames[body.log_index])
            else:
                apply_action(body, coefficients[index], car, rules)
            change = abs(body.acceleration - before[0]), abs(body.lateral_acceleration - before[1])
            driver.jerk = max(change) / TICK_SECONDS


@inlined
def apply_action(body: Record, coefficients: Floats, car: Record, rules: Record) -> None:
    steering = min(max(body.actions[0, 0] * coefficients[terms.STEERING_GAIN], -1.0), 1.0)
    throttle = min(max(body.actions[0, 1] * coefficients[terms.THROTTLE_GAIN], -1.0), 1.0)
    on_foot = body.kind == PEDESTRIAN and body.speed >= _FASTEST_ON_FOOT
    spent = on_foot or (body.kind == CYCLIST and body.speed >= _FASTEST_BY_BICYCLE)
    gain = 0.0 if spent else coefficients[terms.ACCELERATION_GAIN]
    if rules.by_jerk:
        drive_by_jerk(body, car, steering, throttle, gain)
    else:
        drive(body, car, steering, throttle, gain)


@inlined
def check_rules(
    state: TrafficState, w: int, slot: int, report: Record, maps: TrafficMap, rules: Record
) -> None:
    world, body, driver = state.worlds[w], state.bodies[w, slot], state.drivers[w, slot]
    nodes = rows_of(maps.nodes, world.scene)
    report.step_seconds += TICK_SECONDS
    driver.response = _IGNORE
    if not body.present:  # it is following its log through a gap
        end_trace(driver, state.traces[w, slot], maps.comfort_weights)
        return
    trace_motion(body, driver, state.traces[w, slot], maps.comfort_weights)
    if driver.node >= 0:
        route.advance_on_route(nodes, body, driver)
    route.find_lane(body, driver, maps.nodes, world.scene)
    if driver.lane >= 0:
        body.z = route.height_on(nodes[driver.lane], driver.lane_along)
    remaining = route.distance_to_goal(body, driver)
    report.step_progress += 0.0 if driver.arrived else driver.remaining - remaining
    driver.remaining = remaining
    report.lane_error = driver.lane_offset - state.coefficients[w, slot, terms.CENTRE_BIAS]
    incidents.measure_driving(body, driver, report, nodes, rules)
    incidents.check_stop_lines(state, w, slot, report, maps, rules)
    radius = state.coefficients[w, slot, terms.GOAL_RADIUS]
    if not driver.arrived and incidents.reaches_goal(body, driver, radius):
        report.goal, driver.arrived, driver.response = True, not rules.endless, rules.at_goal
        driver.has_goal = rules.endless or world.tick > 1  # or else it took no driving
    elif rules.endless and driver.routed and remaining < -rules.lost:
        driver.response = _NEW_GOAL
    if incidents.check_offroad(maps.obstacles, world.scene, body, driver, report):
        driver.failed, driver.response = True, max(driver.response, rules.on_offroad)
    driver.succeeded |= report.goal and driver.has_goal


@inlined
def apply_response(
    state: TrafficState, w: int, slot: int, report: Record, maps: TrafficMap, rules: Record
) -> None:
    world, episode = state.worlds[w], state.episodes[w]
    body, driver = state.bodies[w, slot], state.drivers[w, slot]
    response = driver.response
    strayed = max(abs(driver.lane_offset), -driver.lane_along) > rules.lost
    if response <= _NEW_GOAL and driver.routed and strayed and not rules.endless:
        driver.routed = False
        driver.remaining = route.distance_to_goal(body, driver)
    elif response == _NEW_GOAL or (response == _IGNORE and driver.routed and strayed):
        found = _next_goal(state, w, slot, strayed, maps, rules)
        response = _IGNORE if found else _RESPAWN
    if response >= _RESPAWN or world.tick >= episode.ticks:
        end_trace(driver, state.traces[w, slot], maps.comfort_weights)
    if response == _RESPAWN and not restart(state, w, slot, maps, rules):
        response = _REMOVE
    out_of_time = world.tick >= episode.ticks
    # Without endless goals the clock is a rule of the task, which the agent observes.
    report.terminated = response >= _STOP or (out_of_time and not rules.endless)
    report.truncated = out_of_time and not report.terminated
    if report.terminated or report.truncated:
        _finish(world, episode, body, driver, report, maps)
        driver.control = PARKED if response == _STOP else NOBODY
        body.active, body.present = False, body.present and response != _REMOVE
        if response == _STOP:
            place(body, body.x, body.y, body.heading)
            body.speed = 0.0
    report.seconds, report.distance = world.tick * TICK_SECONDS, driver.distance
    report.speed_limit_seconds = driver.limited_ticks * TICK_SECONDS
    report.overspeed_seconds = driver.overspeed_ticks * TICK_SECONDS
    report_comfort(driver, report)
    report.has_goal, report.has_edges = driver.has_goal, driver.has_edges
    report.has_lights, report.has_signs = driver.has_lights, driver.has_signs
    report.has_log = driver.error_steps > 0
    report.progress_share = 1 - driver.remaining / max(driver.first_remaining, 1e-3)
    report.progress_share = 1.0 if driver.arrived else min(max(report.progress_share, 0.0), 1.0)
    report.ade, report.fde = driver.error_sum / max(driver.error_steps, 1), driver.last_error


@kernel
def _next_goal(
    state: TrafficState, w: int, slot: int, strayed: bool, maps: TrafficMap, rules: Record
) -> bool:
    """Draw a goal further along the route, or without a route, from the agent's lane."""
    world, body, driver = state.worlds[w], state.bodies[w, slot], state.drivers[w, slot]
    nodes = rows_of(maps.nodes, world.scene)
    if strayed or not driver.routed:
        lane = route.find_lane_under(maps.nodes, world.scene, body)
        if lane < 0:
            return strayed and driver.routed  # it keeps the old route until it finds a lane
        driver.node, driver.along = lane, route.to_node_frame(nodes[lane], body.x, body.y)[0]
        driver.route_seed = random_bits(world) | np.uint64(1)
        route.measure_lane(nodes, lane, body, driver)
    found = sample_goal(world, state.episodes[w], body, driver, nodes, rules)
    driver.remaining = route.distance_to_goal(body, driver)
    return found


@kernel
def _finish(
    world: Record, episode: Record, body: Record, driver: Record, report: Record, maps: TrafficMap
) -> None:
    report.success = driver.succeeded and not driver.failed
    if body.log_index >= 0:  # it is compared with the rest of its log from where it is
        agents = rows_of(maps.logged_agents, world.scene)
        frames = rows_of(maps.frames, world.scene)
        for step in range(episode.first_step + world.tick + 1, len(frames) // len(agents)):
            record_log_error(body, driver, frames[step * len(agents) + body.log_index], report)


@kernel
def _update_idm_agents(state: TrafficState, w: int, maps: TrafficMap, rules: Record) -> None:
    """Remove logged drivers at the end of their path, and restart spawned ones elsewhere."""
    nodes = rows_of(maps.nodes, state.worlds[w].scene)
    for index in range(state.episodes[w].bodies):
        body, driver = state.bodies[w, index], state.drivers[w, index]
        if driver.control != IDM:
            continue
        route.advance_on_route(nodes, body, driver)
        body.z = route.height_on(nodes[driver.node], driver.along)
        record_stop(body, driver)
        driver.idle_ticks = driver.idle_ticks + 1 if body.speed < 0.1 else 0
        node = nodes[driver.node]
        patience = _SHORT_PATIENCE if node.junction or body.kind == PEDESTRIAN else _PATIENCE
        over = driver.along > node.length or driver.idle_ticks > patience
        if over and (body.log_index >= 0 or not restart(state, w, index, maps, rules)):
            body.present, driver.control = False, NOBODY
