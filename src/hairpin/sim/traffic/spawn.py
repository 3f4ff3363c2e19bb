"""Drawing places on the lanes, and goals from there."""

import math

import numpy as np

from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.maps.scene import LaneKind
from hairpin.sim.contact import LEVEL_GAP, bodies_touch, obstacle_touched
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer
from hairpin.sim.state import HIT_NOTHING, come_to_life, place, random_bits, to_body_frame, uniform
from hairpin.sim.traffic.bends import is_cramped
from hairpin.sim.traffic.idm import cruising_speed
from hairpin.sim.traffic.logs import CYCLIST, PEDESTRIAN, VEHICLE
from hairpin.sim.traffic.route import height_on, point_on, walk
from hairpin.sim.traffic.state import POLICY

_ATTEMPTS = 100
_LAST_RESORTS = 2  # of those, how many may be at a narrow bend, as a map may have nothing else
_ROAD, _BIKE_LANE, _SIDEWALK = map(int, LaneKind)
_MARGIN = 0.3  # metres between a new body and a road edge
_SECONDS_CLEAR = 2.0  # of travel ahead of every body


@kernel
def draw_size(world: Record, body: Record, kind: int, rules: Record) -> None:
    body.kind = kind
    if kind == VEHICLE:
        body.length = uniform(world, rules.length_low, rules.length_high)
        body.width = uniform(world, rules.width_low, rules.width_high)
        body.height = 0.8 * body.width
    else:
        body.length = uniform(world, 0.6, 1.0) + (1.0 if kind == CYCLIST else 0.0)
        body.width, body.height = uniform(world, 0.6, 0.9), uniform(world, 1.5, 1.9)


@kernel
def spawn(
    world: Record,
    episode: Record,
    bodies: Records,
    index: int,
    driver: Record,
    nodes: Records,
    obstacles: Layer,
    rules: Record,
) -> bool:
    """Put a body in a free place with a new route, or else leave it absent."""
    body = bodies[index]
    body.present = False
    kind = _SIDEWALK if body.kind == PEDESTRIAN else _BIKE_LANE if body.kind == CYCLIST else _ROAD
    if kind == _BIKE_LANE and _first_of(nodes, kind) == _first_of(nodes, kind + 1):
        kind = _ROAD
    lanes = nodes[_first_of(nodes, kind) : _first_of(nodes, kind + 1)]
    for attempt in range(_ATTEMPTS if len(lanes) else 0):
        within, driver.along = _draw_place(world, lanes)
        node, driver.node = lanes[within], _first_of(nodes, kind) + within
        x, y = point_on(node, driver.along)
        place(body, x, y, math.atan2(node.sin, node.cos))
        body.z = height_on(node, driver.along)
        speed = uniform(world, 0.0, rules.speed) * cruising_speed(body, node, rules)
        body.speed = speed
        driver.route_seed = random_bits(world) | np.uint64(1)
        driver.forks, driver.travelled = 0, 0.0
        is_choosy = attempt < _ATTEMPTS - _LAST_RESORTS
        if is_choosy and is_cramped(body, driver, nodes, obstacles, world.scene):
            continue
        if node.kept_clear or not _has_room(world, bodies, index, obstacles):
            continue
        if driver.control != POLICY or draw_goal(world, episode, body, driver, nodes, rules):
            come_to_life(body, body.active)
            body.speed = speed
            return True
    return False


@kernel
def draw_goal(
    world: Record, episode: Record, body: Record, driver: Record, nodes: Records, rules: Record
) -> bool:
    """Set a goal further along the route, unless that ends too soon."""
    nearest, furthest = rules.goal_distance_low, rules.goal_distance_high
    if not rules.endless:  # it has to be reachable in the time left
        usual = (abs(body.speed) + cruising_speed(body, nodes[driver.node], rules)) / 2
        furthest = max(min(furthest, usual * (episode.ticks - world.tick) * TICK_SECONDS), nearest)
    metres = uniform(world, nearest, furthest)
    node, _, into = walk(nodes, driver.node, driver.forks, driver.route_seed, driver.along + metres)
    missing = max(into - nodes[node].length, 0.0)
    if metres - missing < nearest:
        return False
    driver.goal_x, driver.goal_y = point_on(nodes[node], into - missing)
    driver.goal_at = driver.travelled + driver.along + metres - missing
    driver.routed = rules.routes
    return True


@kernel
def _first_of(nodes: Records, kind: int) -> int:
    low, high = 0, len(nodes)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if nodes[middle].kind < kind else (low, middle)
    return low


@kernel
def _draw_place(world: Record, nodes: Records) -> tuple[int, float]:
    """A node and metres into it, with every metre as likely as any other."""
    low, high = 0, len(nodes) - 1
    metres = uniform(world, nodes[0].before, nodes[high].before + nodes[high].length)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if nodes[middle].before <= metres else (low, middle - 1)
    return low, metres - nodes[low].before


@kernel
def _has_room(world: Record, bodies: Records, index: int, obstacles: Layer) -> bool:
    body = bodies[index]
    for other in bodies:
        if other.present and abs(other.z - body.z) <= LEVEL_GAP:
            in_the_way = _is_in_path(body, other) or _is_in_path(other, body)
            if in_the_way or bodies_touch(body, other):
                return False
    if body.kind != VEHICLE:
        return True
    length, width = body.length, body.width
    body.length, body.width = length + 2 * _MARGIN, width + 2 * _MARGIN
    touched = obstacle_touched(obstacles, world.scene, body)
    body.length, body.width = length, width
    return touched == HIT_NOTHING


@kernel
def _is_in_path(body: Record, mover: Record) -> bool:
    ahead, left = to_body_frame(mover, body.x, body.y)
    clear = (body.length + mover.length) / 2 + 1.0 + _SECONDS_CLEAR * abs(mover.speed)
    # The path widens, since the mover may be about to turn.
    return bool(0 <= ahead < clear and abs(left) < (body.width + mover.width) / 2 + 0.2 * ahead)
