"""An episode of a scenario: setting it up, moving its actors, and judging the ego's drive."""

import math

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.config.sim.terms import GOAL_RADIUS
from hairpin.config.sim.traffic import TICK_SECONDS, TrafficSettings, VarietySettings
from hairpin.sim.jit import Record, Records, inlined, kernel, view_kernel
from hairpin.sim.map_tables import rows_of
from hairpin.sim.scenarios.actions import move_actor, plan_speed
from hairpin.sim.scenarios.geometry import gap_between, go_along
from hairpin.sim.scenarios.state import NONE, RUNNING, Cast, Play, Scripts
from hairpin.sim.scenarios.storyboard import run_events
from hairpin.sim.state import mix, uniform
from hairpin.sim.traffic import route
from hairpin.sim.traffic.comfort import end_trace, report_comfort
from hairpin.sim.traffic.idm import plan_motion
from hairpin.sim.traffic.signals import lights_and_signs, record_stop
from hairpin.sim.traffic.starts import sample_coefficient
from hairpin.sim.traffic.state import NOBODY, PARKED, POLICY, TrafficMap, TrafficState

FAR = 100.0  # metres, beyond which `closest` tells no more
_EGO_START = 2  # the event that places it
_PROGRESS_SHARE, SLOWEST = 0.25, 4.0  # of the distance at its starting speed, or at these m/s
_GOAL_MISSED, _STANDING, _HARDEST_BRAKING = 6.0, 0.01, 9.0  # metres, m/s, m/s²


def for_scenarios(settings: TrafficSettings, bodies: int) -> TrafficSettings:
    """Give the settings under which traffic has room for `bodies`, and leaves them to a script."""
    spawn = {"vehicles": (bodies, bodies), "cyclists": (0, 0), "pedestrians": (0, 0)}
    # A policy that learnt on logs was never told the way to its goal.
    routes = settings.spawn.routes and settings.start != "log"
    changes = {"start": "spawn", "control": "recorder", "variety": VarietySettings()}
    changes |= {"on_collision": "ignore", "on_offroad": "ignore"}
    changes["spawn"] = settings.spawn.model_copy(update={**spawn, "routes": routes})
    return settings.model_copy(update=changes)


@view_kernel
def cast_of(state: TrafficState, play: Play, w: int, maps: TrafficMap, scripts: Scripts) -> Cast:
    scene, bodies = state.worlds[w].scene, state.bodies[w, : state.episodes[w].bodies]
    nodes, events = rows_of(maps.nodes, scene), rows_of(scripts.events, scene)
    return Cast(
        bodies, state.drivers[w], play.actors[w], play.numbers[w], nodes, events, play.progress[w]
    )


@kernel
def begin(
    state: TrafficState,
    play: Play,
    starting: Bools,
    maps: TrafficMap,
    scripts: Scripts,
    car: Record,
    rules: Record,
    drawn: Floats,
) -> None:
    """Start episodes in the `starting` worlds, whose state is zeros but for seeds and numbers."""
    for w in range(len(state.worlds)):
        if not starting[w]:
            continue
        world, episode, drive = state.worlds[w], state.episodes[w], play.drives[w]
        header, roles = scripts.headers[world.scene], rows_of(scripts.roles, world.scene)
        world.rng = mix(world.seed)
        drive.rng = world.rng
        if header.seed != NONE:
            world.seed, world.rng = header.seed, mix(np.uint64(header.seed))
        episode.bodies, episode.controlled, episode.driven = len(roles), 1, len(roles)
        episode.ticks = max(round(play.numbers[w, header.seconds] / TICK_SECONDS), 1)
        cast = cast_of(state, play, w, maps, scripts)
        for index in range(len(roles)):
            _dress(cast.bodies[index], cast.actors[index], roles[index], cast.numbers, car)
            # Traffic leaves parked bodies where they are put.
            cast.drivers[index].control, cast.drivers[index].partner = PARKED, -1
        cast.progress[0].state = RUNNING
        conditions, timings = (
            rows_of(scripts.conditions, world.scene),
            rows_of(scripts.timings, world.scene),
        )
        run_events(cast, conditions, play.memories[w], timings, maps.nodes, world)

        body, driver, nodes = cast.bodies[0], cast.drivers[0], cast.nodes
        body.active, body.fresh, driver.control, driver.has_goal = True, True, POLICY, True
        driver.has_edges = len(rows_of(maps.obstacles, world.scene)) > 0
        driver.has_lights, driver.has_signs = lights_and_signs(maps.stops, world.scene)
        for term in range(len(drawn)):
            state.coefficients[w, 0, term] = sample_coefficient(
                world, drawn[term, 0], drawn[term, 1]
            )
        way = cast.events[_EGO_START]
        drive.finish = way.length - way.zero - cast.numbers[way.value]
        drive.finish += body.speed * cast.numbers[way.arrives]
        drive.first_speed, drive.closest = abs(body.speed), FAR
        route.advance_on_route(nodes, body, driver)
        drive.start, driver.routed = driver.travelled + driver.along, rules.routes
        _set_goal(world, episode, body, driver, drive, nodes, rules)
        driver.lane = -1
        route.find_lane(body, driver, maps.nodes, world.scene)


@inlined
def _dress(body: Record, actor: Record, role: Record, numbers: Floats, car: Record) -> None:
    body.length = numbers[role.length] if role.length >= 0 else car.length
    body.width = numbers[role.width] if role.width >= 0 else car.width
    body.height = numbers[role.height] if role.height >= 0 else car.height
    body.kind, body.log_index, actor.centre = role.kind, -1, role.centre
    actor.pace_event = actor.side_event = actor.timed_event = NONE


@kernel
def _set_goal(
    world: Record,
    episode: Record,
    body: Record,
    driver: Record,
    drive: Record,
    nodes: Records,
    rules: Record,
) -> None:
    """Give the ego a goal on its way, of the kind that the policy has in its own traffic."""
    if rules.endless:
        metres = uniform(world, rules.goal_distance_low, rules.goal_distance_high)
    else:
        metres = max(drive.first_speed, SLOWEST) * episode.ticks * TICK_SECONDS
        metres = min(metres, max(drive.finish, 1.0))
    place_goal(body, driver, nodes, metres)


@kernel
def place_goal(body: Record, driver: Record, nodes: Records, metres: float) -> None:
    node, into = go_along(nodes, driver.node, driver.along + metres)
    driver.goal_x, driver.goal_y = route.point_on(nodes[node], into)
    driver.goal_at = driver.travelled + driver.along + metres
    driver.remaining = driver.first_remaining = route.distance_to_goal(body, driver)


@kernel
def move_actors(
    state: TrafficState, play: Play, maps: TrafficMap, scripts: Scripts, rules: Record
) -> None:
    """Move everyone but the ego through the next tick. All decide before any of them moves."""
    for w in range(len(state.worlds)):
        if play.drives[w].is_over:
            continue
        world, cast = state.worlds[w], cast_of(state, play, w, maps, scripts)
        for index in range(1, len(cast.bodies)):
            actor = cast.actors[index]
            actor.next_speed = actor.speed
            if actor.by_idm and cast.bodies[index].present:
                record_stop(cast.bodies[index], cast.drivers[index])
                push = max(plan_motion(state, w, index, maps, rules, 0.0)[1], -_HARDEST_BRAKING)
                actor.next_speed = max(actor.speed + push * TICK_SECONDS, 0.0)
            elif actor.pace_event >= 0:
                actor.next_speed = plan_speed(cast, index)
        timings = rows_of(scripts.timings, world.scene)
        for index in range(1, len(cast.bodies)):
            if cast.bodies[index].present and not cast.actors[index].by_checkpoint:
                move_actor(cast, index, timings, maps.nodes, world)


@kernel
def judge(
    state: TrafficState,
    play: Play,
    report: Records,
    maps: TrafficMap,
    scripts: Scripts,
    rules: Record,
) -> None:
    """After a tick, run the events and end the episodes that are decided."""
    for w in range(len(state.worlds)):
        drive, row = play.drives[w], report[w, 0]
        if drive.is_over:
            continue
        world, episode = state.worlds[w], state.episodes[w]
        cast, header = cast_of(state, play, w, maps, scripts), scripts.headers[world.scene]
        body, driver = cast.bodies[0], cast.drivers[0]
        _measure(cast, drive, row)
        conditions, timings = (
            rows_of(scripts.conditions, world.scene),
            rows_of(scripts.timings, world.scene),
        )
        is_stopped = run_events(cast, conditions, play.memories[w], timings, maps.nodes, world)
        needed = _PROGRESS_SHARE * max(drive.first_speed, SLOWEST) * world.tick * TICK_SECONDS
        needed = cast.numbers[header.progress] if header.progress >= 0 else needed
        is_through = drive.covered >= drive.finish
        row.progress_share = (
            1.0 if is_through or drive.covered >= needed else drive.covered / needed
        )

        crashed = (row.collision and header.collision) or (row.at_fault and header.at_fault)
        crashed |= row.offroad and header.offroad
        broke_rule = (row.red_light and header.red_light) or (row.stop_sign and header.stop_sign)
        broke_rule |= row.overspeed and header.overspeed
        if crashed or broke_rule or is_through or is_stopped or world.tick >= episode.ticks:
            failed, drive.violation = crashed or broke_rule, broke_rule and not crashed
            drive.stalled = not failed and row.progress_share < 1
            row.success, row.terminated = not (failed or drive.stalled), failed
            row.truncated, drive.is_over = not failed, True  # the road itself goes on
            body.active, driver.control, episode.ticks = False, NOBODY, world.tick
            end_trace(driver, state.traces[w, 0], maps.comfort_weights)
            report_comfort(driver, row)
            world.rng = drive.rng
        elif rules.endless:
            # The report adds up the ticks of a step, so it does not say that this one reached it.
            is_reached = row.goal and driver.remaining < 2 * state.coefficients[w, 0, GOAL_RADIUS]
            if is_reached or driver.travelled + driver.along > driver.goal_at + _GOAL_MISSED:
                _set_goal(world, episode, body, driver, drive, cast.nodes, rules)


@inlined
def _measure(cast: Cast, drive: Record, row: Record) -> None:
    ego, driver = cast.bodies[0], cast.drivers[0]
    drive.covered = max(drive.covered, driver.travelled + driver.along - drive.start)
    cast.actors[0].travelled = driver.distance
    drive.closest = 0.0 if row.collision else drive.closest
    if row.collision and driver.partner >= 0:
        its = cast.bodies[driver.partner]
        dx, dy = (
            ego.speed * ego.cos - its.speed * its.cos,
            ego.speed * ego.sin - its.speed * its.sin,
        )
        drive.impact_speed = math.hypot(dx, dy)
    elif row.offroad:
        drive.impact_speed = abs(ego.speed)
    for index in range(len(cast.bodies)):
        body, actor = cast.bodies[index], cast.actors[index]
        actor.still_ticks = actor.still_ticks + 1 if abs(body.speed) < _STANDING else 0
        reach = drive.closest + (ego.length + ego.width + body.length + body.width) / 2
        is_near = (body.x - ego.x) ** 2 + (body.y - ego.y) ** 2 < reach * reach
        if index and body.present and is_near:
            drive.closest = min(drive.closest, gap_between(ego, body))
