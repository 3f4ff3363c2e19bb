"""Advancing traffic: everyone moves, then all are judged on the same poses, and only then leave."""

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.sim.terms import (
    ACCELERATION_GAIN,
    CENTRE_BIAS,
    GOAL_RADIUS,
    STEERING_GAIN,
    THROTTLE_GAIN,
)
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.dynamics import controls_for, drive, drive_by_jerk
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import rows_of
from hairpin.sim.prefetching import prefetch, prefetch_around
from hairpin.sim.state import place, random_bits, remember_action
from hairpin.sim.traffic.active_agents import call_roll
from hairpin.sim.traffic.comfort import end_trace, report_comfort, trace_motion
from hairpin.sim.traffic.idm import intention
from hairpin.sim.traffic.incidents import (
    has_just_appeared,
    judge_contact,
    judge_driving,
    judge_edges,
    judge_stop_lines,
    reaches_goal,
)
from hairpin.sim.traffic.logs import (
    CYCLIST,
    PEDESTRIAN,
    note_error,
    replay,
    replay_as_driven,
)
from hairpin.sim.traffic.route import (
    beside,
    distance_to_goal,
    height_on,
    keep_up,
    lane_under,
    measure_lane,
)
from hairpin.sim.traffic.spawn import draw_goal
from hairpin.sim.traffic.starts import find_lane, restart
from hairpin.sim.traffic.state import (
    FOLLOW_LOG,
    IDM,
    LOG,
    NOBODY,
    PARKED,
    POLICY,
    Crowd,
    Map,
    prefetch_drivers,
)
from hairpin.sim.traffic.stops import note_rest

# What becomes of an agent, in order of precedence.
RESPONSES = ("ignore", "new_goal", "respawn", "stop", "remove")
_IGNORE, _NEW_GOAL, _RESPAWN, _STOP, _REMOVE = range(5)
# Ticks for which a scripted driver stands still before it gives up its place. It does so sooner in
# a junction or on foot, where those who wait for each other would otherwise stop the whole town.
_PATIENCE, _SHORT_PATIENCE = 900, 200
_FASTEST_ON_FOOT, _FASTEST_BY_BICYCLE = 3.0, 12.0


@kernel
def advance(
    crowd: Crowd,
    actions: Floats,
    report: Records,
    fixed: Map,
    car: Record,
    rules: Record,
    roster: Floats,
) -> None:
    for w in range(len(crowd.worlds)):
        _prefetch_next(crowd, w, fixed, rules)
        world, episode = crowd.worlds[w], crowd.episodes[w]
        bodies, drivers = crowd.bodies[w, : episode.bodies], crowd.drivers[w]
        slots, nodes = episode.controlled, rows_of(fixed.nodes, world.scene)
        roles, frames = rows_of(fixed.roles, world.scene), rows_of(fixed.frames, world.scene)
        for slot in range(slots):
            if bodies[slot].active:
                remember_action(bodies[slot], actions[w, slot, 0], actions[w, slot, 1])
        for _ in range(min(rules.repeat, episode.ticks - world.tick)):
            if episode.scripted:
                _decide(crowd, w, fixed, car, rules)
            world.tick += 1
            now = frames[(episode.first_step + world.tick) * len(roles) :]
            driven = bodies[: episode.driven]
            _move(driven, drivers, actions[w], crowd.coefficients[w], now, car, rules)
            # A log of a single step has no frame to go on to.
            for index in range(len(driven), len(bodies) if len(now) else 0):
                replay(bodies[index], now[bodies[index].role])
            present = call_roll(bodies, roster)
            for slot in range(slots):
                if bodies[slot].active:
                    body, driver, row = bodies[slot], drivers[slot], report[w, slot]
                    judge(crowd, w, slot, row, nodes, fixed, rules)
                    was_at_fault = row.at_fault
                    if body.present and judge_contact(bodies, slot, roster, present, driver, row):
                        driver.failed = True
                        driver.response = max(driver.response, rules.on_collision)
                        if has_just_appeared(crowd, w, driver.partner, fixed):
                            row.at_fault = was_at_fault
                    if body.role >= 0 and len(now):
                        note_error(body, driver, now[body.role], row)
            for slot in range(slots):
                if bodies[slot].active:
                    respond(crowd, w, slot, report[w, slot], fixed, rules)
            if episode.scripted:
                _keep_scripted_going(crowd, w, nodes, fixed, rules)


@inlined
def _prefetch_next(crowd: Crowd, w: int, fixed: Map, rules: Record) -> None:
    counts, active = crowd.episodes["controlled"], crowd.bodies["active"]
    prefetch_around(fixed.obstacles, crowd.worlds, crowd.bodies, counts, active, w, 2.0)
    prefetch_drivers(crowd, w, fixed, 2)
    if w + 1 < len(crowd.worlds):
        world, episode = crowd.worlds[w + 1], crowd.episodes[w + 1]
        roles = len(rows_of(fixed.roles, world.scene))
        now = fixed.frames.starts[world.scene] + (episode.first_step + world.tick + 1) * roles
        prefetch(fixed.frames.rows, now, min(rules.repeat, 2) * roles)
        prefetch(crowd.bodies[w + 1], 0, episode.bodies)


@kernel
def _decide(crowd: Crowd, w: int, fixed: Map, car: Record, rules: Record) -> None:
    for index in range(crowd.episodes[w].bodies):
        body = crowd.bodies[w, index]
        if crowd.drivers[w, index].control == IDM and body.present:
            curvature, push = intention(crowd, w, index, fixed, rules)
            steering, throttle = controls_for(body, car, curvature, push)
            remember_action(body, steering, throttle)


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
                replay(body, frames[body.role])
        elif driver.control == IDM:
            drive(body, car, body.actions[0, 0], body.actions[0, 1], 1.0)
        elif driver.control == POLICY:
            before = body.acceleration, body.lateral_acceleration
            as_logged = actions[index, 0] == FOLLOW_LOG and actions[index, 1] == FOLLOW_LOG
            if as_logged and body.role >= 0 and len(frames):
                replay_as_driven(body, frames[body.role])
            else:
                obey(body, coefficients[index], car, rules)
            change = abs(body.acceleration - before[0]), abs(body.lateral_acceleration - before[1])
            driver.jerk = max(change) / TICK_SECONDS


@inlined
def obey(body: Record, coefficients: Floats, car: Record, rules: Record) -> None:
    steering = min(max(body.actions[0, 0] * coefficients[STEERING_GAIN], -1.0), 1.0)
    throttle = min(max(body.actions[0, 1] * coefficients[THROTTLE_GAIN], -1.0), 1.0)
    on_foot = body.kind == PEDESTRIAN and body.speed >= _FASTEST_ON_FOOT
    spent = on_foot or (body.kind == CYCLIST and body.speed >= _FASTEST_BY_BICYCLE)
    gain = 0.0 if spent else coefficients[ACCELERATION_GAIN]
    if rules.by_jerk:
        drive_by_jerk(body, car, steering, throttle, gain)
    else:
        drive(body, car, steering, throttle, gain)


@inlined
def judge(
    crowd: Crowd, w: int, slot: int, report: Record, nodes: Records, fixed: Map, rules: Record
) -> None:
    world, episode = crowd.worlds[w], crowd.episodes[w]
    body, driver = crowd.bodies[w, slot], crowd.drivers[w, slot]
    report.step_seconds += TICK_SECONDS
    driver.response = _IGNORE
    if not body.present:  # it is following its log through a gap
        end_trace(driver, crowd.traces[w, slot], fixed.comfort_weights)
        return
    trace_motion(body, driver, crowd.traces[w, slot], fixed.comfort_weights)
    if driver.node >= 0:
        keep_up(nodes, body, driver)
    find_lane(world, body, driver, nodes, fixed)
    if driver.lane >= 0:
        body.z = height_on(nodes[driver.lane], driver.lane_along)
    remaining = distance_to_goal(body, driver)
    report.step_progress += 0.0 if driver.arrived else driver.remaining - remaining
    driver.remaining = remaining
    report.lane_error = driver.lane_offset - crowd.coefficients[w, slot, CENTRE_BIAS]
    judge_driving(body, driver, report, nodes, rules)
    judge_stop_lines(world, episode, body, driver, report, fixed, rules)
    if not driver.arrived and reaches_goal(body, driver, crowd.coefficients[w, slot, GOAL_RADIUS]):
        report.goal, driver.arrived, driver.response = True, not rules.endless, rules.at_goal
        driver.has_goal = rules.endless or world.tick > 1  # or else it took no driving
    elif rules.endless and driver.routed and remaining < -rules.lost:
        driver.response = _NEW_GOAL
    if judge_edges(fixed.obstacles, world.scene, body, driver, report):
        driver.failed, driver.response = True, max(driver.response, rules.on_offroad)
    driver.succeeded |= report.goal and driver.has_goal


@inlined
def respond(crowd: Crowd, w: int, slot: int, report: Record, fixed: Map, rules: Record) -> None:
    world, episode = crowd.worlds[w], crowd.episodes[w]
    body, driver = crowd.bodies[w, slot], crowd.drivers[w, slot]
    response = driver.response
    strayed = max(abs(driver.lane_offset), -driver.lane_along) > rules.lost
    if response <= _NEW_GOAL and driver.routed and strayed and not rules.endless:
        driver.routed = False
        driver.remaining = distance_to_goal(body, driver)
    elif response == _NEW_GOAL or (response == _IGNORE and driver.routed and strayed):
        found = _next_goal(world, episode, body, driver, strayed, fixed, rules)
        response = _IGNORE if found else _RESPAWN
    if response >= _RESPAWN or world.tick >= episode.ticks:
        end_trace(driver, crowd.traces[w, slot], fixed.comfort_weights)
    if response == _RESPAWN and not restart(crowd, w, slot, fixed, rules):
        response = _REMOVE
    out_of_time = world.tick >= episode.ticks
    # Without endless goals the clock is a rule of the task, which the agent observes.
    report.terminated = response >= _STOP or (out_of_time and not rules.endless)
    report.truncated = out_of_time and not report.terminated
    if report.terminated or report.truncated:
        _finish(world, episode, body, driver, report, fixed)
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
    world: Record,
    episode: Record,
    body: Record,
    driver: Record,
    strayed: bool,
    fixed: Map,
    rules: Record,
) -> bool:
    """Further along the route, or for an agent that is not on one, from the lane it is on."""
    nodes = rows_of(fixed.nodes, world.scene)
    if strayed or not driver.routed:
        lane = lane_under(fixed.nodes, world.scene, body, body.kind == PEDESTRIAN)
        if lane < 0:
            return strayed and driver.routed  # it keeps the old route until it finds a lane
        driver.node, driver.along = lane, beside(nodes[lane], body.x, body.y)[0]
        driver.route_seed = random_bits(world) | np.uint64(1)
        measure_lane(nodes, lane, body, driver)
    found = draw_goal(world, episode, body, driver, nodes, rules)
    driver.remaining = distance_to_goal(body, driver)
    return found


@kernel
def _finish(
    world: Record, episode: Record, body: Record, driver: Record, report: Record, fixed: Map
) -> None:
    report.success = driver.succeeded and not driver.failed
    if body.role >= 0:  # it is compared with the rest of its log from where it is
        roles, frames = rows_of(fixed.roles, world.scene), rows_of(fixed.frames, world.scene)
        for step in range(episode.first_step + world.tick + 1, len(frames) // len(roles)):
            note_error(body, driver, frames[step * len(roles) + body.role], report)


@kernel
def _keep_scripted_going(crowd: Crowd, w: int, nodes: Records, fixed: Map, rules: Record) -> None:
    """Logged ones leave at the end of their path. Spawned ones start afresh somewhere else."""
    for index in range(crowd.episodes[w].bodies):
        body, driver = crowd.bodies[w, index], crowd.drivers[w, index]
        if driver.control != IDM:
            continue
        keep_up(nodes, body, driver)
        body.z = height_on(nodes[driver.node], driver.along)
        note_rest(body, driver)
        driver.idle_ticks = driver.idle_ticks + 1 if body.speed < 0.1 else 0
        node = nodes[driver.node]
        patience = _SHORT_PATIENCE if node.junction or body.kind == PEDESTRIAN else _PATIENCE
        over = driver.along > node.length or driver.idle_ticks > patience
        if over and (body.role >= 0 or not restart(crowd, w, index, fixed, rules)):
            body.present, driver.control = False, NOBODY
