"""Starting episodes and restarting agents, where their log has them or spawned on the lanes."""

import math

import numpy as np

from hairpin.arrays import Array, Bools, Floats
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.maps.scene import LaneKind
from hairpin.sim.contact import LEVEL_GAP, bodies_touch, find_touched_obstacle
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, rows_of
from hairpin.sim.state import (
    CYCLIST,
    HIT_NOTHING,
    PEDESTRIAN,
    VEHICLE,
    integer,
    place,
    random_bits,
    reset_body,
    to_body_frame,
    uniform,
)
from hairpin.sim.traffic import route
from hairpin.sim.traffic.idm import blocks_narrow_bend, cruising_speed
from hairpin.sim.traffic.logs import RECORDER, VEHICLES, is_controlled, replay
from hairpin.sim.traffic.network import PATH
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
        agents = rows_of(maps.logged_agents, world.scene)
        frames = rows_of(maps.frames, world.scene)
        logged = len(agents) > 0 and rules.from_log
        spawning = not logged or uniform(world, 0.0, 1.0) < rules.spawned_share
        episode.ticks = rules.ticks
        if logged:
            steps = len(frames) // len(agents)
            if rules.start_step > max(steps - 2, 0):  # the log is over, and nobody is there
                continue
            delay = integer(world, rules.latest_start + 1)
            episode.first_step = max(min(rules.start_step + delay, steps - 2), 0)
            episode.ticks = max(steps - 1 - episode.first_step, 1)
        if spawning:
            _add_spawned_agents(state, w, rules)
        spawned = episode.bodies
        if logged:
            now = frames[episode.first_step * len(agents) :]
            _add_logged_agents(state, w, agents, now, maps, rules)
        has_lights, has_signs = lights_and_signs(maps.stops, world.scene)
        has_edges = len(rows_of(maps.obstacles, world.scene)) > 0
        may_lack_goals = rules.goalless_share > 0 and not rules.endless
        is_goalless = may_lack_goals and uniform(world, 0.0, 1.0) < rules.goalless_share
        for index in range(episode.bodies):
            body, driver = state.bodies[w, index], state.drivers[w, index]
            body.active = body.fresh = driver.control == POLICY
            if index < spawned and not restart(state, w, index, maps, rules):
                body.active, body.fresh, driver.control = False, False, NOBODY
            episode.scripted |= driver.control == IDM
            episode.driven = episode.driven if driver.control == LOG else index + 1
            if body.active:
                episode.controlled = index + 1
                driver.has_goal, driver.arrived = not is_goalless, is_goalless
                driver.has_edges = has_edges and body.kind == VEHICLE
                driver.has_lights = has_lights and body.kind != PEDESTRIAN
                driver.has_signs = has_signs and body.kind != PEDESTRIAN
                for term in range(len(drawn)):
                    value = sample_coefficient(world, drawn[term, 0], drawn[term, 1])
                    state.coefficients[w, index, term] = value


@kernel
def sample_coefficient(world: Record, low: float, high: float) -> float:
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
    if rules.idm_share_high > 0:
        share = uniform(world, rules.idm_share_low, rules.idm_share_high)
        controlled = max(round(controlled * (1 - share)), 1)
    controlled = min(1 if rules.control == RECORDER else controlled, rules.slots)
    for index in range(episode.bodies):
        rider = CYCLIST if index < vehicles + cyclists else PEDESTRIAN
        _sample_size(world, state.bodies[w, index], VEHICLE if index < vehicles else rider, rules)
        state.drivers[w, index].control = POLICY if index < controlled else IDM
        state.bodies[w, index].log_index = -1


@kernel
def _add_logged_agents(
    state: TrafficState, w: int, agents: Records, frames: Records, maps: TrafficMap, rules: Record
) -> None:
    """Add the log's agents, the controlled ones first, unless spawned ones have their places."""
    episode = state.episodes[w]
    replaced = episode.bodies > 0
    mixed = rules.mixed_share > 0 and uniform(state.worlds[w], 0.0, 1.0) < rules.mixed_share
    for controlled in (True, False):
        for index in range(len(agents)):
            agent, frame = agents[index], frames[index]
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
    body, driver = state.bodies[w, index], state.drivers[w, index]
    fresh = body.fresh
    driver.partner, driver.rested = -1, False
    driver.offroad = driver.outside = driver.left_road = driver.speeding = False
    driver.idle_ticks, driver.lane = 0, -1
    if body.log_index >= 0:
        _start_as_logged(world, episode, body, driver, maps, rules)
    elif not _spawn(state, w, index, maps, rules):
        return False
    body.fresh = fresh
    route.find_lane(body, driver, maps.nodes, world.scene)
    driver.remaining = driver.first_remaining = route.distance_to_goal(body, driver)
    return True


@kernel
def _start_as_logged(
    world: Record, episode: Record, body: Record, driver: Record, maps: TrafficMap, rules: Record
) -> None:
    agents = rows_of(maps.logged_agents, world.scene)
    frames = rows_of(maps.frames, world.scene)
    agent = agents[body.log_index]
    frame = frames[episode.first_step * len(agents) + body.log_index]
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
        _join_path(rows_of(maps.nodes, world.scene), body, driver, episode.first_step > 0)


@kernel
def _join_path(nodes: Records, body: Record, driver: Record, is_under_way: bool) -> None:
    """Find the driver's logged path, which only IDM follows, and its place on it."""
    low, high = 0, len(nodes)
    while low < high:
        middle = (low + high) // 2
        earlier = nodes[middle].kind < PATH or nodes[middle].log_index < body.log_index
        low, high = (middle + 1, high) if earlier else (low, middle)
    driver.node, least = low, 1e9
    for index in range(low, len(nodes) if is_under_way else low):
        if nodes[index].log_index != body.log_index:
            break
        along, aside = route.to_node_frame(nodes[index], body.x, body.y)
        distance = math.hypot(max(-along, along - nodes[index].length, 0.0), aside)
        if distance < least:
            driver.node, least = index, distance
    route.advance_on_route(nodes, body, driver)


@kernel
def _sample_size(world: Record, body: Record, kind: int, rules: Record) -> None:
    body.kind = kind
    if kind == VEHICLE:
        body.length = uniform(world, rules.length_low, rules.length_high)
        body.width = uniform(world, rules.width_low, rules.width_high)
        body.height = 0.8 * body.width
    else:
        body.length = uniform(world, 0.6, 1.0) + (1.0 if kind == CYCLIST else 0.0)
        body.width, body.height = uniform(world, 0.6, 0.9), uniform(world, 1.5, 1.9)


@kernel
def _count_up_to(ordered: Array, most: float) -> int:
    """Do as `np.searchsorted(side="right")` does, which takes far longer to compile."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] <= most else (low, middle)
    return low


@kernel
def _spawn(state: TrafficState, w: int, index: int, maps: TrafficMap, rules: Record) -> bool:
    """Put a body in a free place with a new route, or else leave it absent."""
    world, episode, driver = state.worlds[w], state.episodes[w], state.drivers[w, index]
    bodies, body = state.bodies[w, : episode.bodies], state.bodies[w, index]
    nodes, obstacles = rows_of(maps.nodes, world.scene), maps.obstacles
    body.present = False
    kind = _SIDEWALK if body.kind == PEDESTRIAN else _BIKE_LANE if body.kind == CYCLIST else _ROAD
    first, stop = _count_up_to(nodes["kind"], kind - 1), _count_up_to(nodes["kind"], kind)
    if kind == _BIKE_LANE and first == stop:
        first = 0  # Roads come first, and end where bike lanes would begin.
    lanes = nodes[first:stop]
    for attempt in range(_ATTEMPTS if len(lanes) else 0):
        metres = uniform(world, lanes[0].before, lanes[-1].before + lanes[-1].length)
        driver.node = first + _count_up_to(lanes["before"], metres) - 1
        node = nodes[driver.node]
        driver.along = metres - node.before
        x, y = route.point_on(node, driver.along)
        place(body, x, y, math.atan2(node.sin, node.cos))
        body.z = route.height_on(node, driver.along)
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
    reach = driver.along + metres
    node, _, into = route.walk(nodes, driver.node, driver.forks, driver.route_seed, reach)
    missing = max(into - nodes[node].length, 0.0)
    if metres - missing < nearest:
        return False
    driver.goal_x, driver.goal_y = route.point_on(nodes[node], into - missing)
    driver.goal_at = driver.travelled + driver.along + metres - missing
    driver.routed = rules.routes
    return True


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
