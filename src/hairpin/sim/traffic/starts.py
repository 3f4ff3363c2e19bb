"""Starting episodes and restarting agents, where their log has them or spawned on the lanes."""

import math

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.maps.scene import LaneKind
from hairpin.sim.contact import LEVEL_GAP, bodies_touch, find_touched_obstacle
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, rows_of
from hairpin.sim.state import (
    HIT_NOTHING,
    integer,
    place,
    random_bits,
    reset_body,
    to_body_frame,
    uniform,
)
from hairpin.sim.traffic.idm import blocks_narrow_bend, cruising_speed
from hairpin.sim.traffic.logs import (
    CYCLIST,
    PEDESTRIAN,
    RECORDER,
    VEHICLE,
    VEHICLES,
    is_controlled,
    replay,
)
from hairpin.sim.traffic.network import PATH
from hairpin.sim.traffic.route import (
    advance_on_route,
    distance_to_goal,
    find_lane_under,
    height_on,
    measure_lane,
    point_on,
    to_node_frame,
    track_lane,
    walk,
)
from hairpin.sim.traffic.signals import lights_and_signs
from hairpin.sim.traffic.state import IDM, LOG, NOBODY, POLICY, TrafficMap, TrafficState

_ATTEMPTS = 100
_LAST_RESORTS = 2  # of those, how many may be at a narrow bend, as a map may have nothing else
_ROAD, _BIKE_LANE, _SIDEWALK = map(int, LaneKind)
_MARGIN = 0.3  # metres between a new body and a road edge
_SECONDS_CLEAR = 2.0  # of travel ahead of every body


@kernel
def begin(
    state: TrafficState, starting: Bools, maps: TrafficMap, rules: Record, drawn: Floats
) -> None:
    """Start episodes in the `starting` worlds, whose state is all zeros but for `worlds`."""
    for w in range(len(state.worlds)):
        if not starting[w]:
            continue
        world, episode = state.worlds[w], state.episodes[w]
        logged_agents, frames = (
            rows_of(maps.logged_agents, world.scene),
            rows_of(maps.frames, world.scene),
        )
        logged = len(logged_agents) > 0 and rules.from_log
        spawning = not logged or uniform(world, 0.0, 1.0) < rules.spawned_share
        episode.ticks = rules.ticks
        if logged:
            steps = len(frames) // len(logged_agents)
            if rules.start_step > max(steps - 2, 0):  # the log is over, and nobody is there
                continue
            delay = integer(world, rules.latest_start + 1)
            episode.first_step = max(min(rules.start_step + delay, steps - 2), 0)
            episode.ticks = max(steps - 1 - episode.first_step, 1)
        if spawning:
            _add_spawned_agents(state, w, rules)
        spawned = episode.bodies
        if logged:
            _add_logged_agents(
                state,
                w,
                logged_agents,
                frames[episode.first_step * len(logged_agents) :],
                maps,
                rules,
            )
        has_lights, has_signs = lights_and_signs(maps.stops, world.scene)
        has_edges = len(rows_of(maps.obstacles, world.scene)) > 0
        for index in range(episode.bodies):
            body, driver = state.bodies[w, index], state.drivers[w, index]
            body.active = body.fresh = driver.control == POLICY
            if index < spawned and not restart(state, w, index, maps, rules):
                body.active, body.fresh, driver.control = False, False, NOBODY
            episode.scripted |= driver.control == IDM
            episode.driven = episode.driven if driver.control == LOG else index + 1
            if body.active:
                episode.controlled = index + 1
                driver.has_goal, driver.has_edges = True, has_edges and body.kind == VEHICLE
                driver.has_lights = has_lights and body.kind != PEDESTRIAN
                driver.has_signs = has_signs and body.kind != PEDESTRIAN
                for term in range(len(drawn)):
                    value = _sample_coefficient(world, drawn[term, 0], drawn[term, 1])
                    state.coefficients[w, index, term] = value


@kernel
def _sample_coefficient(world: Record, low: float, high: float) -> float:
    """Draw each end a fifth of the time, since that is where named settings pin most terms."""
    share = uniform(world, -1 / 3, 4 / 3)
    return low if share <= 0 else high if share >= 1 else low + share * (high - low)


@kernel
def _add_spawned_agents(state: TrafficState, w: int, rules: Record) -> None:
    """Give the first bodies their kinds, sizes and drivers, but no places yet."""
    world, episode = state.worlds[w], state.episodes[w]
    vehicles = rules.vehicles_low + integer(world, rules.vehicles_high - rules.vehicles_low + 1)
    cyclists = rules.cyclists_low + integer(world, rules.cyclists_high - rules.cyclists_low + 1)
    walkers = integer(world, rules.pedestrians_high - rules.pedestrians_low + 1)
    episode.bodies = vehicles + cyclists + rules.pedestrians_low + walkers
    controlled = vehicles if rules.control == VEHICLES else episode.bodies
    controlled = min(1 if rules.control == RECORDER else controlled, rules.slots)
    for index in range(episode.bodies):
        rider = CYCLIST if index < vehicles + cyclists else PEDESTRIAN
        sample_size(world, state.bodies[w, index], VEHICLE if index < vehicles else rider, rules)
        state.drivers[w, index].control = POLICY if index < controlled else IDM
        state.bodies[w, index].log_index = -1


@kernel
def _add_logged_agents(
    state: TrafficState,
    w: int,
    logged_agents: Records,
    frames: Records,
    maps: TrafficMap,
    rules: Record,
) -> None:
    """Add the log's agents, the controlled ones first, unless spawned ones have their places."""
    episode = state.episodes[w]
    replaced = episode.bodies > 0
    mixed = rules.mixed_share > 0 and uniform(state.worlds[w], 0.0, 1.0) < rules.mixed_share
    for controlled in (True, False):
        for index in range(len(logged_agents)):
            agent, frame = logged_agents[index], frames[index]
            wanted = is_controlled(agent, frame, rules.control)
            if wanted != controlled or (wanted and replaced):
                continue
            body, driver = state.bodies[w, episode.bodies], state.drivers[w, episode.bodies]
            body.length, body.width, body.height = agent.length, agent.width, agent.height
            body.kind, body.log_index = agent.kind, index
            by_idm = rules.others_by_idm and frame.valid and agent.moves and agent.kind == VEHICLE
            driver.control = IDM if by_idm else LOG
            left_out = wanted and mixed and integer(state.worlds[w], 2) == 0
            if wanted and episode.bodies < rules.slots and not left_out:
                driver.control = POLICY
            if driver.control == LOG:
                replay(body, frame)
            else:
                restart(state, w, episode.bodies, maps, rules)
            episode.bodies += 1


@kernel
def restart(state: TrafficState, w: int, index: int, maps: TrafficMap, rules: Record) -> bool:
    """Put a logged agent back where it started, or a spawned one in a new place, if it can."""
    world, episode = state.worlds[w], state.episodes[w]
    body, driver, nodes = (
        state.bodies[w, index],
        state.drivers[w, index],
        rows_of(maps.nodes, world.scene),
    )
    fresh = body.fresh
    driver.partner, driver.rested = -1, False
    driver.offroad = driver.outside = driver.left_road = driver.speeding = False
    driver.idle_ticks, driver.lane = 0, -1
    if body.log_index >= 0:
        _start_as_logged(world, episode, body, driver, maps, rules)
    else:
        bodies = state.bodies[w, : episode.bodies]
        if not spawn(world, episode, bodies, index, driver, nodes, maps.obstacles, rules):
            return False
    body.fresh = fresh
    find_lane(world, body, driver, nodes, maps)
    driver.remaining = driver.first_remaining = distance_to_goal(body, driver)
    return True


@inlined
def find_lane(
    world: Record, body: Record, driver: Record, nodes: Records, maps: TrafficMap
) -> None:
    lane = driver.node
    if not driver.routed and driver.control == POLICY:
        lane = track_lane(nodes, driver.lane, body)
        if lane < 0:
            lane = find_lane_under(maps.nodes, world.scene, body, body.kind == PEDESTRIAN)
    measure_lane(nodes, lane, body, driver)


@kernel
def _start_as_logged(
    world: Record, episode: Record, body: Record, driver: Record, maps: TrafficMap, rules: Record
) -> None:
    logged_agents, frames = (
        rows_of(maps.logged_agents, world.scene),
        rows_of(maps.frames, world.scene),
    )
    agent, frame = (
        logged_agents[body.log_index],
        frames[episode.first_step * len(logged_agents) + body.log_index],
    )
    reset_body(body, body.active)
    place(body, frame.x, frame.y, frame.heading)
    body.z, body.speed, driver.outside = frame.z, frame.speed, frame.outside
    driver.goal_x, driver.goal_y, driver.routed = agent.goal_x, agent.goal_y, False
    if rules.nudge and driver.control == POLICY:
        body.speed *= 1 + uniform(world, -0.3, 0.3) * rules.nudge
        driver.goal_x += uniform(world, -0.7, 0.7) * rules.nudge
        driver.goal_y += uniform(world, -0.7, 0.7) * rules.nudge
    driver.route_seed, driver.forks, driver.travelled = 0, 0, 0.0
    driver.node = -1
    if agent.moves:
        _join_path(
            rows_of(maps.nodes, world.scene), body, driver, episode.first_step * TICK_SECONDS
        )


@kernel
def _join_path(nodes: Records, body: Record, driver: Record, seconds: float) -> None:
    """Find the driver's logged path, which only IDM follows, and its place on it."""
    low, high = 0, len(nodes)
    while low < high:
        middle = (low + high) // 2
        earlier = nodes[middle].kind < PATH or nodes[middle].log_index < body.log_index
        low, high = (middle + 1, high) if earlier else (low, middle)
    driver.node, least = low, 1e9
    for index in range(low, len(nodes) if seconds else low):
        if nodes[index].log_index != body.log_index:
            break
        along, aside = to_node_frame(nodes[index], body.x, body.y)
        distance = math.hypot(max(-along, along - nodes[index].length, 0.0), aside)
        if distance < least:
            driver.node, least = index, distance
    advance_on_route(nodes, body, driver)


@kernel
def sample_size(world: Record, body: Record, kind: int, rules: Record) -> None:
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
        within, driver.along = _sample_place(world, lanes)
        node, driver.node = lanes[within], _first_of(nodes, kind) + within
        x, y = point_on(node, driver.along)
        place(body, x, y, math.atan2(node.sin, node.cos))
        body.z = height_on(node, driver.along)
        speed = uniform(world, 0.0, rules.speed) * cruising_speed(body, node, rules)
        body.speed = speed
        driver.route_seed = random_bits(world) | np.uint64(1)
        driver.forks, driver.travelled = 0, 0.0
        is_choosy = attempt < _ATTEMPTS - _LAST_RESORTS
        if is_choosy and blocks_narrow_bend(body, driver, nodes, obstacles, world.scene):
            continue
        if node.kept_clear or not _has_room(world, bodies, index, obstacles):
            continue
        if driver.control != POLICY or sample_goal(world, episode, body, driver, nodes, rules):
            reset_body(body, body.active)
            body.speed = speed
            return True
    return False


@kernel
def sample_goal(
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
def _sample_place(world: Record, nodes: Records) -> tuple[int, float]:
    """Draw a node and metres into it, with every metre as likely as any other."""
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
    touched = find_touched_obstacle(obstacles, world.scene, body)
    body.length, body.width = length, width
    return touched == HIT_NOTHING


@kernel
def _is_in_path(body: Record, mover: Record) -> bool:
    ahead, left = to_body_frame(mover, body.x, body.y)
    clear = (body.length + mover.length) / 2 + 1.0 + _SECONDS_CLEAR * abs(mover.speed)
    # The path widens, since the mover may be about to turn.
    return bool(0 <= ahead < clear and abs(left) < (body.width + mover.width) / 2 + 0.2 * ahead)
