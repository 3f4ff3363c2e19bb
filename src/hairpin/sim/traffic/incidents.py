"""What one tick of a controlled agent's driving amounted to."""

from numba.cpython.unsafe.numbers import trailing_zeros

from hairpin.arrays import Floats
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.active_agents import INDEX, REACH, X, Y, column, reach_of
from hairpin.sim.contact import (
    bodies_touch,
    boxes_overlap,
    find_touched_obstacle,
    on_same_level,
    pose_during_tick,
)
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, cell_at, members_near, members_of, project, rows_of
from hairpin.sim.simd import SIMD_WIDTH, bits_at_most
from hairpin.sim.state import HIT_BODY, HIT_NOTHING, PEDESTRIAN, VEHICLE, to_body_frame
from hairpin.sim.traffic import signals
from hairpin.sim.traffic.route import next_node, speed_limit
from hairpin.sim.traffic.signals import GREEN, HARDEST_FOR_YELLOW, RED, SIGN, YELLOW
from hairpin.sim.traffic.state import LOG, TrafficMap, TrafficState

_HARSH, _HARSH_JERK = 3.0, 5.0  # m/s² and m/s³
_SPEEDING = 2.0  # m/s over the limit
_STANDING = 0.1  # m/s
_REACTION_TICKS = 5
_GENTLE_FOR_YELLOW = 1.75  # m/s²


@inlined
def check_collision(
    bodies: Records, index: int, columns: Floats, present: int, driver: Record, report: Record
) -> bool:
    """Report a collision, and return whether a body touches another.

    It is at fault unless it stands, is struck from behind, or one of them was put on the other.
    """
    body, partner, own_reach = bodies[index], -1, reach_of(bodies[index])
    for first in range(0, present, SIMD_WIDTH):
        dx, dy = column(columns, X, first) - body.x, column(columns, Y, first) - body.y
        reach = column(columns, REACH, first) + own_reach
        near = bits_at_most(dx * dx + dy * dy, reach * reach)
        while near:
            other, near = int(columns[INDEX, first + trailing_zeros(near)]), near & (near - 1)
            touch = other != index and bodies_touch(body, bodies[other])
            if touch and (partner < 0 or other == driver.partner):
                partner = other
    if partner >= 0 and partner != driver.partner:
        struck = bodies[partner]
        ahead = to_body_frame(body, struck.x, struck.y)[0]
        from_behind = (ahead if body.speed > 0 else -ahead) < -body.length / 2
        report.collision, report.hit = True, HIT_BODY + struck.kind
        passive = from_behind and abs(struck.speed) > _STANDING
        was_put_there = driver.partner < 0 and _began_tick_touching(body, struck)
        report.at_fault |= abs(body.speed) > _STANDING and not (passive or was_put_there)
    driver.partner = partner
    report.touching |= partner >= 0
    return partner >= 0


@kernel
def _began_tick_touching(a: Record, b: Record) -> bool:
    return boxes_overlap(a, pose_during_tick(a, 0.0), b, pose_during_tick(b, 0.0))


@kernel
def has_just_appeared(state: TrafficState, w: int, index: int, maps: TrafficMap) -> bool:
    """Return whether a body's log brought it out of nowhere, too late for anyone to avoid it."""
    if state.drivers[w, index].control != LOG:
        return False
    world, log_index = state.worlds[w], state.bodies[w, index].log_index
    agents, frames = rows_of(maps.logged_agents, world.scene), rows_of(maps.frames, world.scene)
    for ticks_ago in (1, _REACTION_TICKS):
        step = state.episodes[w].first_step + max(world.tick - ticks_ago, 0)
        if not frames[step * len(agents) + log_index].valid:
            return True
    return False


@inlined
def check_offroad(
    obstacles: Layer, scene: int, body: Record, driver: Record, report: Record
) -> bool:
    """Report a vehicle that is on or beyond a road edge, and return whether it touches one."""
    if body.kind != VEHICLE:
        return False
    hit = find_touched_obstacle(obstacles, scene, body)
    touching = hit != HIT_NOTHING
    if touching:
        _update_road_side(obstacles, scene, body, driver)
        report.hit, driver.left_road = hit, True
    offroad = touching or driver.outside
    report.offroad |= offroad and not driver.offroad
    # One that its log starts in a car park is not punished for being there.
    report.off_road |= offroad and driver.left_road
    driver.offroad = offroad
    return touching


@kernel
def _update_road_side(obstacles: Layer, scene: int, body: Record, driver: Record) -> None:
    """Follow which side of the edges a body's centre is on."""
    grid, latest = obstacles.grids[scene], -1.0
    left, bottom = cell_at(grid, min(body.x, body.last_x), min(body.y, body.last_y))
    right, top = cell_at(grid, max(body.x, body.last_x), max(body.y, body.last_y))
    for row in range(bottom, top + 1):
        start = members_of(obstacles, grid, left, row)[0]
        for member in range(start, members_of(obstacles, grid, right, row)[1]):
            edge = obstacles.rows[obstacles.members[member]]
            ex, ey = edge.bx - edge.ax, edge.by - edge.ay
            was = ex * (body.last_y - edge.ay) - ey * (body.last_x - edge.ax)
            now = ex * (body.y - edge.ay) - ey * (body.x - edge.ax)
            if (was < 0) == (now < 0) or not on_same_level(body, edge):
                continue
            share = was / (was - now)
            x = body.last_x + share * (body.x - body.last_x)
            y = body.last_y + share * (body.y - body.last_y)
            if project(x, y, edge.ax, edge.ay, edge.bx, edge.by)[1] < 1e-4 and share > latest:
                driver.outside, latest = now < 0, share


@inlined
def check_stop_lines(
    state: TrafficState, w: int, slot: int, report: Record, maps: TrafficMap, rules: Record
) -> None:
    world, episode = state.worlds[w], state.episodes[w]
    body, driver = state.bodies[w, slot], state.drivers[w, slot]
    reached, crossed = signals.line_reached(maps.stops, world.scene, body)
    if reached >= 0 and body.kind != PEDESTRIAN:
        stop = maps.stops.rows[reached]
        shown = signals.signal_state(stop, world, episode, maps.lights, rules)
        if shown not in (GREEN, YELLOW):
            shown = _shared_signal_state(stop, world, episode, body, maps, rules)
        report.red_light |= crossed and shown == RED
        report.step_creep += max(body.speed, 0.0) * TICK_SECONDS if shown == RED else 0.0
        report.stop_sign |= crossed and shown == SIGN and not signals.has_stopped_at(stop, driver)
    if driver.has_lights and driver.routed and body.speed > _STANDING:
        report.step_late_braking += _late_braking(world, episode, body, driver, maps, rules)
    signals.record_stop(body, driver)


@inlined
def _late_braking(
    world: Record, episode: Record, body: Record, driver: Record, maps: TrafficMap, rules: Record
) -> float:
    """Return the share of its chance to stop for a timed yellow that a body lost in this tick.

    The chance is whole while gentle braking would do, and gone when it would take hard braking.
    """
    nodes, reach = rows_of(maps.nodes, world.scene), body.speed**2 / (2 * _GENTLE_FOR_YELLOW)
    node, forks, gap = driver.node, driver.forks, -driver.along - body.length / 2
    while node >= 0 and gap < reach:
        gap += nodes[node].length
        if nodes[node].stop >= 0 and gap > 0:
            stop = rows_of(maps.stops, world.scene)[nodes[node].stop]
            shown = signals.signal_state(stop, world, episode, maps.lights, rules)
            if stop.states or shown != YELLOW:
                return 0.0
            earlier = body.speed - body.acceleration * TICK_SECONDS
            before = max(earlier**2 / (2 * (gap + body.speed * TICK_SECONDS)), _GENTLE_FOR_YELLOW)
            now = min(body.speed**2 / (2 * gap), HARDEST_FOR_YELLOW)
            return float(max(now - before, 0.0) / (HARDEST_FOR_YELLOW - _GENTLE_FOR_YELLOW))
        node, forks = next_node(nodes, node, forks, driver.route_seed)
    return 0.0


@kernel
def _shared_signal_state(
    stop: Record, world: Record, episode: Record, body: Record, maps: TrafficMap, rules: Record
) -> int:
    """Return the most permissive signal among lanes that fork from one stop line."""
    strictest = 0
    start, end = members_near(maps.stops, world.scene, body.x, body.y)
    for member in range(start, end):
        other = maps.stops.rows[maps.stops.members[member]]
        if signals.is_same_line(stop, other):
            shown = signals.signal_state(other, world, episode, maps.lights, rules)
            if shown in (GREEN, YELLOW):
                return shown
            if shown == RED or (shown == SIGN and strictest != RED):
                strictest = shown
    return strictest


@inlined
def measure_driving(
    body: Record, driver: Record, report: Record, nodes: Records, rules: Record
) -> None:
    metres = ((body.x - body.last_x) ** 2 + (body.y - body.last_y) ** 2) ** 0.5
    driver.distance += metres
    report.step_distance += metres if body.speed >= 0 else -metres
    report.speed, report.lane_cos = body.speed, driver.lane_cos

    limit = speed_limit(nodes[driver.lane], rules) if driver.lane >= 0 else rules.speed_limit
    report.excess_speed = max(abs(body.speed) - limit, 0.0) if limit else 0.0
    speeding = report.excess_speed > _SPEEDING
    report.overspeed |= speeding and not driver.speeding
    driver.speeding = speeding
    driver.limited_ticks += limit > 0
    driver.overspeed_ticks += speeding

    # A reward is due at once, so unlike `uncomfortable_seconds` this is not smoothed.
    harsh = int(abs(body.acceleration) > _HARSH) + int(abs(body.lateral_acceleration) > _HARSH)
    harsh += int(driver.jerk > _HARSH_JERK)
    report.step_discomfort += TICK_SECONDS * harsh


@inlined
def reaches_goal(body: Record, driver: Record, radius: float) -> bool:
    """Return whether a body passed its goal in this tick, and not on an earlier stretch."""
    squared = project(driver.goal_x, driver.goal_y, body.last_x, body.last_y, body.x, body.y)[1]
    return bool(squared <= radius**2 and (not driver.routed or driver.remaining < 2 * radius + 5))
