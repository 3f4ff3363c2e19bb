"""A scripted driver: the intelligent driver model along a route, with the rules of the road.

In a tight bend a vehicle's side cuts the inside, and its nose swings out. Drivers therefore keep
away from the edge there, and take turns with oncoming traffic where the road is too narrow for two.
"""

import math
from typing import NamedTuple

from hairpin.arrays import Floats
from hairpin.config.sim.terms import STEERING_GAIN, THROTTLE_GAIN
from hairpin.sim.contact import LEVEL_GAP, on_same_level
from hairpin.sim.dynamics import compute_controls, compute_jerks
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, cell_at, members_of, project, rows_of
from hairpin.sim.state import CYCLIST, PEDESTRIAN, VEHICLE, to_body_frame
from hairpin.sim.traffic import lapses
from hairpin.sim.traffic.network import CROSSING
from hairpin.sim.traffic.route import next_node, point_on, speed_limit, walk
from hairpin.sim.traffic.signals import (
    HARDEST_FOR_YELLOW,
    RED,
    SIGN,
    YELLOW,
    has_stopped_for,
    signal_state,
)
from hairpin.sim.traffic.state import TrafficMap, TrafficState

_BRAKING, _CORNERING = 2.5, 2.2  # m/s², both comfortable
_GAP = 2.0  # metres at a standstill
_UNSIGNED_SPEED, _CYCLING_SPEED, _WALKING_SPEED = 13.9, 5.5, 1.4
_SAMPLE_GAP, _ELBOW_ROOM, _SQUEEZE = 1.5, 0.35, 0.03  # metres
_AT_KERB, _STRIDE = 0.8, 0.7  # metres
_VEHICLE_CLEARANCE, _SECONDS_CLEAR = 6.0, 3.0  # what a pedestrian needs before crossing
_CREEPING = 3.0  # m/s
_FORESIGHT = 3.0  # seconds for which crossing traffic is expected to keep its velocity

_TIGHT = 0.06  # curvature, 1/m
# The metres that pure pursuit sweeps on either side, as shares of length² * curvature.
_CUT, _SWING = 0.13, 0.32
_CLEARANCE, _FURTHEST_SHIFT, _EDGE_REACH = 0.35, 1.2, 6.5  # metres
_LARGE_LENGTH, _LARGE_WIDTH = 5.4, 2.1  # metres, of a car that may come the other way
_BEHIND = 3.0  # metres past a bend within which a vehicle still runs wide
_SAME_BEND = 15.0  # metres between the tightest points of two lanes
_WAITING_ROOM = 9.0  # metres before a bend that an oncoming vehicle needs to get back in lane


class _Parameters(NamedTuple):
    acceleration: float  # these three in m/s²
    braking: float
    cornering: float
    headway: float  # seconds
    limit_share: float  # of the speed limit, at which it cruises


@kernel
def _parameters_of(boldness: float) -> _Parameters:
    """`boldness` runs from 0 for the usual driver to 1 for `bold`."""
    return _Parameters(
        2.0 + 1.2 * boldness,
        _BRAKING + 0.8 * boldness,
        _CORNERING + 0.8 * boldness,
        1.2 - 0.4 * boldness,
        max(1.0, 0.9 + 0.2 * boldness),
    )


@kernel
def cruising_speed(body: Record, node: Record, rules: Record) -> float:
    return _wanted_speed(body, node, rules, 1.0, _CORNERING)


@kernel
def _wanted_speed(
    body: Record, node: Record, rules: Record, limit_share: float, cornering: float
) -> float:
    speed = limit_share * (speed_limit(node, rules) or _UNSIGNED_SPEED)
    if body.kind == PEDESTRIAN:
        return _WALKING_SPEED
    speed = min(speed, _CYCLING_SPEED) if body.kind == CYCLIST else speed
    return min(speed, math.sqrt(cornering / max(node.bend, 1e-6)))


@kernel
def compute_idm_actions(
    state: TrafficState,
    maps: TrafficMap,
    car: Record,
    rules: Record,
    boldness: Floats,
    actions: Floats,
) -> None:
    """Fill `actions` [worlds, slots, 2] for the active agents, of `boldness` [worlds, slots]."""
    for w in range(len(state.worlds)):
        for slot in range(actions.shape[1]):
            body = state.bodies[w, slot]
            if body.active:
                curvature, push = plan_motion(state, w, slot, maps, rules, boldness[w, slot])
                if rules.by_jerk:
                    controls = compute_jerks(body, car, curvature, push)
                else:
                    controls = compute_controls(body, car, curvature, push)
                # A driver knows how strongly its own car answers the wheel and the pedals.
                own = state.coefficients[w, slot]
                actions[w, slot, 0] = min(max(controls[0] / own[STEERING_GAIN], -1.0), 1.0)
                actions[w, slot, 1] = min(max(controls[1] / own[THROTTLE_GAIN], -1.0), 1.0)


@kernel
def plan_motion(
    state: TrafficState, w: int, index: int, maps: TrafficMap, rules: Record, boldness: float
) -> tuple[float, float]:
    """Return the curvature (1/m) and acceleration (m/s²) that a body's driver wants."""
    world, body, driver = state.worlds[w], state.bodies[w, index], state.drivers[w, index]
    if driver.node < 0:
        return 0.0, -_BRAKING
    nodes = rows_of(maps.nodes, world.scene)
    own = _parameters_of(float(boldness))
    speed, lapse = max(body.speed, 0.0), lapses.find_lapse(world, body, driver, index, rules)
    reach = driver.along + 0.45 * body.length + 0.8 + 0.35 * speed
    node, _, into = walk(nodes, driver.node, driver.forks, driver.route_seed, reach)
    x, y = point_on(nodes[node], into)
    horizon = body.length + 8 + speed * own.headway + speed**2 / (2 * own.braking)
    to_bend, apex, side = 0.0, -1, 0.0
    if body.kind == VEHICLE:
        to_bend, apex, side = _next_bend(nodes, driver, horizon + _WAITING_ROOM)
    if apex >= 0 and to_bend < 2 * body.length:
        shift = _shift_from_edge(body, nodes[apex], side, maps.obstacles, world.scene)
        x, y = x - shift * nodes[node].sin, y + shift * nodes[node].cos
    elif lapse == lapses.SWERVES:
        shift = lapses.swerve_offset(world, index)
        x, y = x - shift * nodes[node].sin, y + shift * nodes[node].cos
    ahead, left = to_body_frame(body, x, y)
    if ahead < 0:  # straight behind, the usual arc would lead away for ever
        ahead, left = 0.0, math.copysign(min(math.hypot(ahead, left), body.length), left)
    # From the rear axle, which is the part of a car that moves straight ahead.
    curvature = 2 * left / max((ahead + 0.3 * body.length) ** 2 + left**2, 1e-3)

    wanted, to_line = _road_ahead(state, w, index, horizon, maps, rules, own)
    wanted *= lapses.SPEEDING if lapse == lapses.SPEEDS else 1.0
    to_line = 1e6 if lapse == lapses.MISSES_SIGNALS else to_line
    push = own.acceleration * (1 - (speed / wanted) ** 4)
    push = min(push, -lapses.NEEDLESS_BRAKING) if lapse == lapses.BRAKES else push
    bodies, here = state.bodies[w, : state.episodes[w].bodies], nodes[driver.node]
    is_on_lane = apex >= 0 and nodes[apex].log_index < 0  # a logged path has no lane to share
    if is_on_lane and _is_narrow(body, nodes[apex], maps.obstacles, world.scene):
        to_wait = _gap_to_wait(bodies, state.drivers[w], index, nodes, to_bend, nodes[apex])
        to_line = min(to_line, to_wait)
    push = min(push, _idm_acceleration(own, speed, to_line + _GAP - 1.0, 0.0))
    if body.kind != PEDESTRIAN:
        is_blinkered = lapse == lapses.MISSES_CROSSING_TRAFFIC
        gap, its_speed = _nearest_obstruction(bodies, index, driver, nodes, horizon, is_blinkered)
        push = min(push, _idm_acceleration(own, speed, gap, its_speed))
    elif lapse == lapses.STEPS_OUT:
        waits = lapses.waits_to_step_out(bodies, body, driver, nodes)
        push = -2 * _BRAKING if waits or _must_wait(bodies, index, here, False) else push
    else:
        # A pedestrian cuts the corner, and so is at the kerb as soon as it aims at a crossing.
        aims_across = nodes[node].kind == CROSSING and node != driver.node
        at_kerb = aims_across or (here.kind == CROSSING and driver.along < _AT_KERB)
        push = -2 * _BRAKING if _must_wait(bodies, index, nodes[node], at_kerb) else push
    return curvature, push


@kernel
def _idm_acceleration(own: _Parameters, speed: float, gap: float, its_speed: float) -> float:
    closing = speed * (speed - its_speed) / (2 * math.sqrt(own.acceleration * own.braking))
    wanted_gap = _GAP + max(speed * own.headway + closing, 0.0)
    return own.acceleration * (1 - (wanted_gap / max(gap, 0.1)) ** 2)


@kernel
def _road_ahead(
    state: TrafficState,
    w: int,
    index: int,
    horizon: float,
    maps: TrafficMap,
    rules: Record,
    own: _Parameters,
) -> tuple[float, float]:
    """Return the speed that limits and bends allow, and metres to a line to stop at."""
    world, body, driver = state.worlds[w], state.bodies[w, index], state.drivers[w, index]
    nodes = rows_of(maps.nodes, world.scene)
    node, forks, metres = driver.node, driver.forks, -driver.along
    wanted = _wanted_speed(body, nodes[node], rules, own.limit_share, own.cornering)
    while node >= 0 and metres < horizon:
        here = nodes[node]
        allowed = _wanted_speed(body, here, rules, own.limit_share, own.cornering)
        room = max(metres - body.length / 2, 0.0)
        wanted = min(wanted, math.sqrt(allowed**2 + own.braking * room))
        metres += here.length
        gap = metres - body.length / 2
        if here.stop >= 0 and gap > 0 and body.kind != PEDESTRIAN:
            stop = maps.stops.rows[maps.stops.starts[world.scene] + here.stop]
            shown = signal_state(stop, world, state.episodes[w], maps.lights, rules)
            can_stop = body.speed**2 < 2 * HARDEST_FOR_YELLOW * gap
            unheeded_sign = shown == SIGN and not has_stopped_for(stop, driver)
            if shown == RED or (shown == YELLOW and can_stop) or unheeded_sign:
                return wanted, gap
        node, forks = next_node(nodes, node, forks, driver.route_seed)
    return wanted, 1e6


@kernel
def _nearest_obstruction(
    bodies: Records, index: int, driver: Record, nodes: Records, horizon: float, is_blinkered: bool
) -> tuple[float, float]:
    """Return the gap to the first body that is or will be in the way, and its speed.

    A blinkered driver sees only those who go its way.
    """
    body = bodies[index]
    gap, its_speed = 1e6, 0.0
    for other_index in range(len(bodies)):
        other = bodies[other_index]
        if not other.present or other_index == index or abs(other.z - body.z) > 2 * LEVEL_GAP:
            continue
        if is_blinkered and other.cos * body.cos + other.sin * body.sin < 0.7:
            continue
        reach = horizon + other.length + _FORESIGHT * abs(other.speed)
        if (other.x - body.x) ** 2 + (other.y - body.y) ** 2 < reach * reach:
            limit = min(horizon, gap + body.length)
            metres, speed = _obstruction(body, driver, other, nodes, limit)
            if metres < gap:
                gap, its_speed = metres, speed
    return gap, its_speed


@kernel
def _obstruction(
    body: Record, driver: Record, other: Record, nodes: Records, horizon: float
) -> tuple[float, float]:
    # Whoever comes up from behind has to look out for us.
    ahead, left = to_body_frame(body, other.x, other.y)
    if ahead < 0 and abs(left) < body.width and other.cos * body.cos + other.sin * body.sin > 0:
        return 1e6, 0.0
    # On a narrow street, two cars that left each other the usual room would both wait for ever.
    is_oncoming = other.cos * body.cos + other.sin * body.sin < -0.9
    room = body.width / 2 + (_SQUEEZE if is_oncoming and body.speed < _CREEPING else _ELBOW_ROOM)
    metres = body.length / 2
    node, forks, into = driver.node, driver.forks, driver.along + metres
    while metres < horizon:
        node, forks, into = walk(nodes, node, forks, driver.route_seed, into)
        here = nodes[node]
        x, y = point_on(here, into)
        before, aside = to_body_frame(other, x, y)
        alike = other.cos * here.cos + other.sin * here.sin
        across = abs(other.cos * here.sin - other.sin * here.cos)
        # The slice of our way that this sample stands for, along the other's two axes.
        lengthwise = other.length / 2 + room * across + _SAMPLE_GAP / 2 * abs(alike)
        sideways = other.width / 2 + room * abs(alike) + _SAMPLE_GAP / 2 * across
        to_go, gap = before - lengthwise, metres - body.length / 2
        if abs(aside) < sideways and before > -lengthwise:
            if to_go < 0 and _reaches(other, here, x, y, alike, across, room):
                return gap - _SAMPLE_GAP / 2, max(other.speed * alike, 0.0)
            crossing = alike > -0.9 and 0 <= to_go < _FORESIGHT * other.speed
            if crossing and to_go / other.speed < gap / max(body.speed, 1.0):
                return gap - room, 0.0
        metres, into = metres + _SAMPLE_GAP, into + _SAMPLE_GAP
    return 1e6, 0.0


@kernel
def _reaches(
    other: Record, node: Record, x: float, y: float, alike: float, across: float, room: float
) -> bool:
    """Return whether a body comes within `room` of the line through (x, y) along a node."""
    aside = (other.y - y) * node.cos - (other.x - x) * node.sin
    return bool(abs(aside) < room + (other.length * across + other.width * abs(alike)) / 2)


@kernel
def _must_wait(bodies: Records, index: int, node: Record, at_kerb: bool) -> bool:
    """Return whether a pedestrian has a vehicle in its way, or at a kerb sees one near `node`."""
    body = bodies[index]
    room = (body.length + body.width) / 2
    for other in bodies:
        if other.kind == PEDESTRIAN or not other.present or abs(other.z - body.z) > LEVEL_GAP:
            continue
        ahead, left = to_body_frame(other, body.x + _STRIDE * body.cos, body.y + _STRIDE * body.sin)
        if abs(ahead) < other.length / 2 + room and abs(left) < other.width / 2 + room:
            return True
        if at_kerb and other.speed > 0.5 and ahead > 0:
            squared = project(other.x, other.y, node.ax, node.ay, node.bx, node.by)[1]
            if squared < (_VEHICLE_CLEARANCE + _SECONDS_CLEAR * other.speed) ** 2:
                return True
    return False


@kernel
def _next_bend(nodes: Records, driver: Record, horizon: float) -> tuple[float, int, float]:
    """Return metres to the next tight bend, its tightest node, and 1 if it turns left, or -1.

    A bend is 0 m away until it is well behind. The node is -1 if none starts within `horizon`.
    """
    node, forks, metres = driver.node, driver.forks, -driver.along
    while metres > -_BEHIND and node > 0 and _leads_only_to(nodes[node - 1], node):
        node -= 1
        metres -= nodes[node].length
    previous, start, apex, side = node, 0.0, -1, 1.0
    while node >= 0 and metres < horizon + (_SAME_BEND if apex >= 0 else 0.0):
        here = nodes[node]
        onward, forks = next_node(nodes, node, forks, driver.route_seed)
        if here.bend > _TIGHT:
            if apex < 0:
                start = max(metres, 0.0)
            if apex < 0 or here.bend > nodes[apex].bend:
                before, after = nodes[previous], nodes[onward if onward >= 0 else node]
                apex, side = node, 1.0 if before.cos * after.sin > before.sin * after.cos else -1.0
        elif apex >= 0:
            break
        previous, node, metres = node, onward, metres + here.length
    return start, apex, side


@kernel
def _shift_from_edge(body: Record, apex: Record, side: float, edges: Layer, scene: int) -> float:
    """Return the metres left of its lane's centre at which a vehicle clears a bend's edges."""
    left, right = _room_beside(body, apex, edges, scene)
    inside, outside = (left, right) if side > 0 else (right, left)
    needed, sweep = body.width / 2 + _CLEARANCE, body.length**2 * apex.bend
    least, most = needed + _SWING * sweep - outside, inside - needed - _CUT * sweep
    inwards = min(max(least, 0.0), most) if least <= most else (least + most) / 2
    return float(side * min(max(inwards, -_FURTHEST_SHIFT), _FURTHEST_SHIFT))


@kernel
def _gap_to_wait(
    bodies: Records, drivers: Records, index: int, nodes: Records, start: float, apex: Record
) -> float:
    """Return metres from a vehicle's front to where it yields to an oncoming one, or 1e6.

    The bend begins `start` metres ahead. Of two vehicles, the one that is nearer to it goes first.
    """
    body = bodies[index]
    if start <= 0:
        return 1e6
    for other_index in range(len(bodies)):
        other, driver = bodies[other_index], drivers[other_index]
        if not other.present or other_index == index or other.kind != VEHICLE or driver.node < 0:
            continue
        its_node = _next_bend(nodes, driver, start)[1]
        if its_node < 0:
            continue
        its = nodes[its_node]
        is_near = (its.ax - apex.ax) ** 2 + (its.ay - apex.ay) ** 2 < _SAME_BEND**2
        is_oncoming = its.cos * apex.cos + its.sin * apex.sin < 0.1
        sweeps = _SWING * (body.length**2 * apex.bend + other.length**2 * its.bend)
        is_too_close = sweeps + (body.width + other.width) / 2 > apex.half_width + its.half_width
        if is_near and is_oncoming and is_too_close:
            return float(start - body.length / 2 - _WAITING_ROOM)
    return 1e6


@kernel
def _is_narrow(body: Record, apex: Record, edges: Layer, scene: int) -> bool:
    """Return whether a large car overhangs its lane in a bend with an edge on either side.

    The edges tell a road from a junction in maps that mark none.
    """
    if apex.junction or _SWING * _LARGE_LENGTH**2 * apex.bend + _LARGE_WIDTH / 2 < apex.half_width:
        return False
    left, right = _room_beside(body, apex, edges, scene)
    return bool(max(left, right) < _EDGE_REACH)


@kernel
def blocks_narrow_bend(
    body: Record, driver: Record, nodes: Records, edges: Layer, scene: int
) -> bool:
    """Return whether a vehicle stands in or before a narrow bend, in an oncoming one's way."""
    apex = _next_bend(nodes, driver, body.length / 2 + _WAITING_ROOM)[1]
    return bool(body.kind == VEHICLE and apex >= 0 and _is_narrow(body, nodes[apex], edges, scene))


@kernel
def _leads_only_to(node: Record, onward: int) -> bool:
    return bool(node.branches == 1 and node.next[0] == onward)


@kernel
def _room_beside(body: Record, node: Record, edges: Layer, scene: int) -> tuple[float, float]:
    """Return metres from the middle of a node to the nearest edges on its left and right."""
    x, y = point_on(node, node.length / 2)
    grid, left, right = edges.grids[scene], _EDGE_REACH, _EDGE_REACH
    first_column, first_row = cell_at(grid, x - _EDGE_REACH, y - _EDGE_REACH)
    last_column, last_row = cell_at(grid, x + _EDGE_REACH, y + _EDGE_REACH)
    for row in range(first_row, last_row + 1):
        start = members_of(edges, grid, first_column, row)[0]
        for member in range(start, members_of(edges, grid, last_column, row)[1]):
            edge = edges.rows[edges.members[member]]
            a_ahead = (edge.ax - x) * node.cos + (edge.ay - y) * node.sin
            b_ahead = (edge.bx - x) * node.cos + (edge.by - y) * node.sin
            if (a_ahead < 0) != (b_ahead < 0) and on_same_level(body, edge):
                share = a_ahead / (a_ahead - b_ahead)
                dx = edge.ax + share * (edge.bx - edge.ax) - x
                dy = edge.ay + share * (edge.by - edge.ay) - y
                aside = dy * node.cos - dx * node.sin
                left, right = (min(left, aside), right) if aside > 0 else (left, min(right, -aside))
    return left, right
