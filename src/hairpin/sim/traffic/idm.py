"""A scripted driver: the intelligent driver model along a route, with the rules of the road."""

import math

from hairpin.arrays import Floats
from hairpin.config.sim.terms import STEERING_GAIN, THROTTLE_GAIN
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.dynamics import controls_for, jerks_for
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import rows_of
from hairpin.sim.state import to_body_frame
from hairpin.sim.traffic.bends import (
    WAITING_ROOM,
    gap_to_wait,
    is_narrow,
    next_bend,
    shift_from_edge,
)
from hairpin.sim.traffic.crossings import must_wait
from hairpin.sim.traffic.logs import CYCLIST, PEDESTRIAN, VEHICLE
from hairpin.sim.traffic.route import following, point_on, speed_limit, walk
from hairpin.sim.traffic.state import Crowd, Map
from hairpin.sim.traffic.stops import RED, SIGN, YELLOW, is_heeded, showing

_ACCELERATION, _BRAKING, _CORNERING = 2.0, 2.5, 2.2  # m/s², all comfortable
_GAP, _HEADWAY = 2.0, 1.2  # metres at a standstill, and seconds
_UNSIGNED_SPEED, _CYCLING_SPEED, _WALKING_SPEED = 13.9, 5.5, 1.4
_HARDEST_FOR_YELLOW = 3.5  # m/s²
_SAMPLE_GAP, _ELBOW_ROOM, _SQUEEZE = 1.5, 0.35, 0.03  # metres
_CREEPING = 3.0  # m/s
_FORESIGHT = 3.0  # seconds for which crossing traffic is expected to keep its velocity


@kernel
def cruising_speed(body: Record, node: Record, rules: Record) -> float:
    speed = speed_limit(node, rules) or _UNSIGNED_SPEED
    if body.kind == PEDESTRIAN:
        return _WALKING_SPEED
    speed = min(speed, _CYCLING_SPEED) if body.kind == CYCLIST else speed
    return min(speed, math.sqrt(_CORNERING / max(node.bend, 1e-6)))


@kernel
def drive_all(crowd: Crowd, fixed: Map, car: Record, rules: Record, actions: Floats) -> None:
    """Fill `actions` [worlds, slots, 2] for the active agents."""
    for w in range(len(crowd.worlds)):
        for slot in range(actions.shape[1]):
            body = crowd.bodies[w, slot]
            if body.active:
                curvature, push = intention(crowd, w, slot, fixed, rules)
                if rules.by_jerk:
                    controls = jerks_for(body, car, curvature, push)
                else:
                    controls = controls_for(body, car, curvature, push)
                # A driver knows how strongly its own car answers the wheel and the pedals.
                own = crowd.coefficients[w, slot]
                actions[w, slot, 0] = min(max(controls[0] / own[STEERING_GAIN], -1.0), 1.0)
                actions[w, slot, 1] = min(max(controls[1] / own[THROTTLE_GAIN], -1.0), 1.0)


@kernel
def intention(crowd: Crowd, w: int, index: int, fixed: Map, rules: Record) -> tuple[float, float]:
    """The curvature and acceleration that a body's driver wants."""
    world, body, driver = crowd.worlds[w], crowd.bodies[w, index], crowd.drivers[w, index]
    if driver.node < 0:
        return 0.0, -_BRAKING
    nodes = rows_of(fixed.nodes, world.scene)
    speed = max(body.speed, 0.0)
    reach = driver.along + 0.45 * body.length + 0.8 + 0.35 * speed
    node, _, into = walk(nodes, driver.node, driver.forks, driver.route_seed, reach)
    x, y = point_on(nodes[node], into)
    horizon = body.length + 8 + speed * _HEADWAY + speed**2 / (2 * _BRAKING)
    to_bend, apex, side = 0.0, -1, 0.0
    if body.kind == VEHICLE:
        to_bend, apex, side = next_bend(nodes, driver, horizon + WAITING_ROOM)
    if apex >= 0 and to_bend < 2 * body.length:
        shift = shift_from_edge(body, nodes[apex], side, fixed.obstacles, world.scene)
        x, y = x - shift * nodes[node].sin, y + shift * nodes[node].cos
    ahead, left = to_body_frame(body, x, y)
    if ahead < 0:  # straight behind, the usual arc would lead away for ever
        ahead, left = 0.0, math.copysign(min(math.hypot(ahead, left), body.length), left)
    # From the rear axle, which is the part of a car that moves straight ahead.
    curvature = 2 * left / max((ahead + 0.3 * body.length) ** 2 + left**2, 1e-3)

    wanted, to_line = _road_ahead(crowd, w, index, nodes, horizon, fixed, rules)
    push = _ACCELERATION * (1 - (speed / wanted) ** 4)
    bodies, here = crowd.bodies[w, : crowd.episodes[w].bodies], nodes[driver.node]
    is_on_lane = apex >= 0 and nodes[apex].role < 0  # a logged path has no lane to share
    if is_on_lane and is_narrow(body, nodes[apex], fixed.obstacles, world.scene):
        to_wait = gap_to_wait(bodies, crowd.drivers[w], index, nodes, to_bend, nodes[apex])
        to_line = min(to_line, to_wait)
    push = min(push, _following(speed, to_line + _GAP - 1.0, 0.0))
    if body.kind != PEDESTRIAN:
        gap, its_speed = _nearest_obstruction(bodies, index, driver, nodes, horizon)
        push = min(push, _following(speed, gap, its_speed))
    elif must_wait(bodies, index, here, driver.along):
        push = -2 * _BRAKING
    return curvature, push


@kernel
def _following(speed: float, gap: float, its_speed: float) -> float:
    closing = speed * (speed - its_speed) / (2 * math.sqrt(_ACCELERATION * _BRAKING))
    wanted_gap = _GAP + max(speed * _HEADWAY + closing, 0.0)
    return _ACCELERATION * (1 - (wanted_gap / max(gap, 0.1)) ** 2)


@kernel
def _road_ahead(
    crowd: Crowd, w: int, index: int, nodes: Records, horizon: float, fixed: Map, rules: Record
) -> tuple[float, float]:
    """The speed that limits and bends allow, and metres from the front to a line to stop at."""
    world, body, driver = crowd.worlds[w], crowd.bodies[w, index], crowd.drivers[w, index]
    node, forks, metres = driver.node, driver.forks, -driver.along
    wanted = cruising_speed(body, nodes[node], rules)
    while node >= 0 and metres < horizon:
        here = nodes[node]
        allowed = cruising_speed(body, here, rules)
        wanted = min(wanted, math.sqrt(allowed**2 + _BRAKING * max(metres - body.length / 2, 0.0)))
        metres += here.length
        gap = metres - body.length / 2
        if here.stop >= 0 and gap > 0 and body.kind != PEDESTRIAN:
            stop = fixed.stops.rows[fixed.stops.starts[world.scene] + here.stop]
            shown = showing(stop, world, crowd.episodes[w], fixed.lights, rules)
            can_stop = body.speed**2 < 2 * _HARDEST_FOR_YELLOW * gap
            unheeded_sign = shown == SIGN and not is_heeded(stop, driver)
            if shown == RED or (shown == YELLOW and can_stop) or unheeded_sign:
                return wanted, gap
        node, forks = following(nodes, node, forks, driver.route_seed)
    return wanted, 1e6


@kernel
def _nearest_obstruction(
    bodies: Records, index: int, driver: Record, nodes: Records, horizon: float
) -> tuple[float, float]:
    """The gap to the first body that is on the route or will get there first, and its speed."""
    body = bodies[index]
    gap, its_speed = 1e6, 0.0
    for other_index in range(len(bodies)):
        other = bodies[other_index]
        if not other.present or other_index == index or abs(other.z - body.z) > 2 * LEVEL_GAP:
            continue
        reach = horizon + other.length + _FORESIGHT * abs(other.speed)
        if (other.x - body.x) ** 2 + (other.y - body.y) ** 2 < reach * reach:
            metres, speed = _obstruction(
                body, driver, other, nodes, min(horizon, gap + body.length)
            )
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
    """Whether a body comes within `room` of the line through (x, y) along a node."""
    aside = (other.y - y) * node.cos - (other.x - x) * node.sin
    return bool(abs(aside) < room + (other.length * across + other.width * abs(alike)) / 2)
