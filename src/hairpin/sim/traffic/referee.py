"""Judging one car's drive along a route, by the rules of CARLA's leaderboard and of Roach."""

import math

from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.maps.scene import LaneKind
from hairpin.sim.contact import LEVEL_GAP, bodies_touch, obstacle_touched
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.map_tables import Layer, cell_at, members_of, project, rows_of
from hairpin.sim.state import HIT_EDGE, HIT_NOTHING
from hairpin.sim.traffic.comfort import end_trace, report_comfort
from hairpin.sim.traffic.logs import PEDESTRIAN
from hairpin.sim.traffic.route import height_on
from hairpin.sim.traffic.state import Crowd, Map
from hairpin.sim.traffic.stops import line_crossed

TALLY = record_type(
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

FINDING = record_type(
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

OFF_ROUTE_MIN, OFF_ROUTE_MAX, _FAR_SHARE = 15.0, 30.0, 0.3  # metres, and a share of the route
_COMPLETE_SHARE, _NEAR_GOAL = 0.99, 10.0
_SAME_CRASH, _CRASH_FORGOTTEN, _SAME_ACTOR_TICKS = 3.0, 5.0, 50
_LIGHT_MET, _STOP_MET, _SAME_LINE = 7.5, 20.0, 3.5  # metres along the route
_BEYOND_LANE, _STANDING = 1.3, 0.1  # metres, m/s
_DRIVING = int(LaneKind.DRIVING)


@kernel
def watch(
    crowd: Crowd, tallies: Records, findings: Records, report: Records, fixed: Map, patience: int
) -> None:
    """Judge the last tick of each world's first body. It is blocked after `patience` ticks."""
    for w in range(len(crowd.worlds)):
        world, body, driver = crowd.worlds[w], crowd.bodies[w, 0], crowd.drivers[w, 0]
        tally, found, row = tallies[w], findings[w], report[w, 0]
        if _has_ended(found) or not (body.active or row.truncated):
            continue
        nodes = rows_of(fixed.nodes, world.scene)
        node = nodes[driver.node]
        away = math.sqrt(project(body.x, body.y, node.ax, node.ay, node.bx, node.by)[1])
        covered = min(driver.travelled + min(driver.along, node.length), tally.route_length)
        gain = max(covered - tally.route_covered, 0.0)
        tally.route_covered = max(covered, tally.route_covered)
        tally.far_distance += gain if away > OFF_ROUTE_MIN else 0.0
        tally.still_ticks = tally.still_ticks + 1 if abs(body.speed) < _STANDING else 0
        _watch_contact(world, crowd.bodies[w, : crowd.episodes[w].bodies], tally, found, fixed)
        _watch_lanes(fixed.nodes, world.scene, body, gain, tally, found)
        _watch_stop_lines(world, body, driver, nodes, tally, found, fixed)

        to_goal = math.hypot(tally.route_length - covered, away)
        if covered > _COMPLETE_SHARE * tally.route_length and to_goal < _NEAR_GOAL:
            found.route_completed = True
        elif away > OFF_ROUTE_MAX or tally.far_distance > _FAR_SHARE * tally.route_length:
            found.route_deviation = True
        else:
            found.blocked = tally.still_ticks > patience
            found.timeout = row.truncated and not found.blocked
        if _has_ended(found):
            row.terminated, row.truncated = not found.timeout, found.timeout
            row.success, body.active = found.route_completed and not tally.crashed, False
            row.seconds = world.tick * TICK_SECONDS
            end_trace(driver, crowd.traces[w, 0], fixed.comfort_weights)
            report_comfort(driver, row)


@kernel
def _has_ended(found: Record) -> bool:
    return bool(found.route_completed or found.route_deviation or found.blocked or found.timeout)


@kernel
def _watch_contact(
    world: Record, bodies: Records, tally: Record, found: Record, fixed: Map
) -> None:
    """One crash lasts many ticks, so repeats in the same place or with the same body are one."""
    body = bodies[0]
    moved = math.hypot(body.x - tally.crash_x, body.y - tally.crash_y)
    tally.at_crash &= moved <= _CRASH_FORGOTTEN
    if tally.at_crash and moved <= _SAME_CRASH:
        return
    for index in range(1, len(bodies)):
        known = index == tally.struck and world.tick <= tally.struck_until
        if bodies[index].present and not known and bodies_touch(body, bodies[index]):
            found.collision_pedestrian |= bodies[index].kind == PEDESTRIAN
            found.collision_vehicle |= bodies[index].kind != PEDESTRIAN
            found.struck = tally.struck = index
            tally.struck_until = world.tick + _SAME_ACTOR_TICKS
            _note_crash(body, tally)
            return
    hit = obstacle_touched(fixed.obstacles, world.scene, body)
    if hit == HIT_EDGE and not tally.scraping:  # a kerb costs nothing, so it excuses nothing
        found.collision_other = tally.crashed = True
    elif hit != HIT_NOTHING and not tally.scraping:
        found.collision_layout = True
        _note_crash(body, tally)
    tally.scraping = hit != HIT_NOTHING


@kernel
def _note_crash(body: Record, tally: Record) -> None:
    tally.crashed = tally.at_crash = True
    tally.crash_x, tally.crash_y = body.x, body.y


@kernel
def _watch_lanes(
    layer: Layer, scene: int, body: Record, gain: float, tally: Record, found: Record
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
        found.outside_lane += gain
        tally.outside_lane_distance += gain
        return
    lane = layer.rows[nearest]
    if not lane.junction and body.cos * lane.cos + body.sin * lane.sin < -0.5:  # over 120°
        found.wrong_lane += gain
        tally.wrong_lane_distance += gain


@kernel
def _watch_stop_lines(
    world: Record,
    body: Record,
    driver: Record,
    nodes: Records,
    tally: Record,
    found: Record,
    fixed: Map,
) -> None:
    crossed = line_crossed(fixed.stops, world.scene, body)
    found.crossed = crossed if crossed >= 0 else found.crossed
    place, end = driver.travelled + driver.along, driver.travelled
    for index in range(driver.node, len(nodes)):  # the route is the scene's last chain
        end += nodes[index].length
        if end > min(place + _STOP_MET, tally.route_length):
            return
        if nodes[index].stop >= 0 and end > tally.met_at + _SAME_LINE:
            row = fixed.stops.starts[world.scene] + nodes[index].stop
            is_sign = fixed.stops.rows[row].is_sign
            if is_sign or end < place + _LIGHT_MET:
                found.stop_met |= is_sign
                found.light_met |= not is_sign
                found.met, tally.met_at = row, end
            return
