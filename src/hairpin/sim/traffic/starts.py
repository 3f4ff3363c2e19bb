"""Beginning episodes: casting the log's agents or spawning new ones, and starting one afresh."""

import math

from hairpin.arrays import Bools, Floats
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import rows_of
from hairpin.sim.state import come_to_life, integer, place, uniform
from hairpin.sim.traffic.logs import ARRIVED, CYCLIST, PEDESTRIAN, VEHICLE, replay
from hairpin.sim.traffic.network import PATH
from hairpin.sim.traffic.route import (
    beside,
    distance_to_goal,
    keep_up,
    lane_kept,
    lane_under,
    measure_lane,
)
from hairpin.sim.traffic.spawn import draw_size, spawn
from hairpin.sim.traffic.state import IDM, LOG, NOBODY, POLICY, Crowd, Map
from hairpin.sim.traffic.stops import lights_and_signs

CONTROL_MODES = ("vehicles", "agents", "recorder", "everyone")
_VEHICLES, _AGENTS, _RECORDER, _EVERYONE = range(4)
_LAST_ROLL = 0.5  # metres, which a car that is coming to a halt covers by itself


@kernel
def begin(crowd: Crowd, starting: Bools, fixed: Map, rules: Record, drawn: Floats) -> None:
    """The state of the `starting` worlds is all zeros, but for their headers."""
    for w in range(len(crowd.worlds)):
        if not starting[w]:
            continue
        world, episode = crowd.worlds[w], crowd.episodes[w]
        roles, frames = rows_of(fixed.roles, world.scene), rows_of(fixed.frames, world.scene)
        logged = len(roles) > 0 and rules.from_log
        spawning = not logged or uniform(world, 0.0, 1.0) < rules.spawned_share
        episode.ticks = rules.ticks
        if logged:
            steps = len(frames) // len(roles)
            if rules.start_step > max(steps - 2, 0):  # the log is over, and nobody is there
                continue
            delay = integer(world, rules.latest_start + 1)
            episode.first_step = max(min(rules.start_step + delay, steps - 2), 0)
            episode.ticks = max(steps - 1 - episode.first_step, 1)
        if spawning:
            _enlist(crowd, w, rules)
        spawned = episode.bodies
        if logged:
            _cast(crowd, w, roles, frames[episode.first_step * len(roles) :], fixed, rules)
        has_lights, has_signs = lights_and_signs(fixed.stops, world.scene)
        has_edges = len(rows_of(fixed.obstacles, world.scene)) > 0
        for index in range(episode.bodies):
            body, driver = crowd.bodies[w, index], crowd.drivers[w, index]
            body.active = body.fresh = driver.control == POLICY
            if index < spawned and not restart(crowd, w, index, fixed, rules):
                body.active, body.fresh, driver.control = False, False, NOBODY
            episode.scripted |= driver.control == IDM
            episode.driven = episode.driven if driver.control == LOG else index + 1
            if body.active:
                episode.controlled = index + 1
                driver.has_goal, driver.has_edges = True, has_edges and body.kind == VEHICLE
                driver.has_lights = has_lights and body.kind != PEDESTRIAN
                driver.has_signs = has_signs and body.kind != PEDESTRIAN
                for term in range(len(drawn)):
                    value = _draw(world, drawn[term, 0], drawn[term, 1])
                    crowd.coefficients[w, index, term] = value


@kernel
def _draw(world: Record, low: float, high: float) -> float:
    """Each end a fifth of the time, since that is where named settings pin most terms."""
    share = uniform(world, -1 / 3, 4 / 3)
    return low if share <= 0 else high if share >= 1 else low + share * (high - low)


@kernel
def is_controlled(role: Record, frame: Record, control: int) -> bool:
    if control == _EVERYONE or not frame.valid:
        return bool(frame.valid)
    squared = (frame.x - role.goal_x) ** 2 + (frame.y - role.goal_y) ** 2
    if control == _RECORDER:
        undriven = ARRIVED + _LAST_ROLL + TICK_SECONDS * abs(frame.speed)
        return bool(role.recorder and squared > undriven**2)
    far = squared > ARRIVED**2
    return bool(far and not role.expert and (role.kind == VEHICLE or control == _AGENTS))


@kernel
def _enlist(crowd: Crowd, w: int, rules: Record) -> None:
    """Give the first bodies their kinds, sizes and drivers, but no places yet."""
    world, episode = crowd.worlds[w], crowd.episodes[w]
    vehicles = rules.vehicles_low + integer(world, rules.vehicles_high - rules.vehicles_low + 1)
    cyclists = rules.cyclists_low + integer(world, rules.cyclists_high - rules.cyclists_low + 1)
    walkers = integer(world, rules.pedestrians_high - rules.pedestrians_low + 1)
    episode.bodies = vehicles + cyclists + rules.pedestrians_low + walkers
    controlled = vehicles if rules.control == _VEHICLES else episode.bodies
    controlled = min(1 if rules.control == _RECORDER else controlled, rules.slots)
    for index in range(episode.bodies):
        rider = CYCLIST if index < vehicles + cyclists else PEDESTRIAN
        draw_size(world, crowd.bodies[w, index], VEHICLE if index < vehicles else rider, rules)
        crowd.drivers[w, index].control = POLICY if index < controlled else IDM
        crowd.bodies[w, index].role = -1


@kernel
def _cast(crowd: Crowd, w: int, roles: Records, frames: Records, fixed: Map, rules: Record) -> None:
    """Add the log's agents, the controlled ones first, unless spawned ones have their places."""
    episode = crowd.episodes[w]
    replaced = episode.bodies > 0
    mixed = rules.mixed_share > 0 and uniform(crowd.worlds[w], 0.0, 1.0) < rules.mixed_share
    for controlled in (True, False):
        for index in range(len(roles)):
            role, frame = roles[index], frames[index]
            wanted = is_controlled(role, frame, rules.control)
            if wanted != controlled or (wanted and replaced):
                continue
            body, driver = crowd.bodies[w, episode.bodies], crowd.drivers[w, episode.bodies]
            body.length, body.width, body.height = role.length, role.width, role.height
            body.kind, body.role = role.kind, index
            by_idm = rules.others_by_idm and frame.valid and role.moves and role.kind == VEHICLE
            driver.control = IDM if by_idm else LOG
            left_out = wanted and mixed and integer(crowd.worlds[w], 2) == 0
            if wanted and episode.bodies < rules.slots and not left_out:
                driver.control = POLICY
            if driver.control == LOG:
                replay(body, frame)
            else:
                restart(crowd, w, episode.bodies, fixed, rules)
            episode.bodies += 1


@kernel
def restart(crowd: Crowd, w: int, index: int, fixed: Map, rules: Record) -> bool:
    """Put a logged agent back where it started, or a spawned one in a new place, if it can."""
    world, episode = crowd.worlds[w], crowd.episodes[w]
    body, driver, nodes = (
        crowd.bodies[w, index],
        crowd.drivers[w, index],
        rows_of(fixed.nodes, world.scene),
    )
    fresh = body.fresh
    driver.partner, driver.rested = -1, False
    driver.offroad = driver.outside = driver.left_road = driver.speeding = False
    driver.idle_ticks, driver.lane = 0, -1
    if body.role >= 0:
        _start_as_logged(world, episode, body, driver, fixed, rules)
    else:
        bodies = crowd.bodies[w, : episode.bodies]
        if not spawn(world, episode, bodies, index, driver, nodes, fixed.obstacles, rules):
            return False
    body.fresh = fresh
    find_lane(world, body, driver, nodes, fixed)
    driver.remaining = driver.first_remaining = distance_to_goal(body, driver)
    return True


@inlined
def find_lane(world: Record, body: Record, driver: Record, nodes: Records, fixed: Map) -> None:
    lane = driver.node
    if not driver.routed and driver.control == POLICY:
        lane = lane_kept(nodes, driver.lane, body)
        if lane < 0:
            lane = lane_under(fixed.nodes, world.scene, body, body.kind == PEDESTRIAN)
    measure_lane(nodes, lane, body, driver)


@kernel
def _start_as_logged(
    world: Record, episode: Record, body: Record, driver: Record, fixed: Map, rules: Record
) -> None:
    roles, frames = rows_of(fixed.roles, world.scene), rows_of(fixed.frames, world.scene)
    role, frame = roles[body.role], frames[episode.first_step * len(roles) + body.role]
    come_to_life(body, body.active)
    place(body, frame.x, frame.y, frame.heading)
    body.z, body.speed, driver.outside = frame.z, frame.speed, frame.outside
    driver.goal_x, driver.goal_y, driver.routed = role.goal_x, role.goal_y, False
    if rules.nudge and driver.control == POLICY:
        body.speed *= 1 + uniform(world, -0.3, 0.3) * rules.nudge
        driver.goal_x += uniform(world, -0.7, 0.7) * rules.nudge
        driver.goal_y += uniform(world, -0.7, 0.7) * rules.nudge
    driver.route_seed, driver.forks, driver.travelled = 0, 0, 0.0
    driver.node = -1
    if role.moves:
        _join_path(
            rows_of(fixed.nodes, world.scene), body, driver, episode.first_step * TICK_SECONDS
        )


@kernel
def _join_path(nodes: Records, body: Record, driver: Record, seconds: float) -> None:
    """Find the driver's logged path, which only IDM follows, and its place on it."""
    low, high = 0, len(nodes)
    while low < high:
        middle = (low + high) // 2
        earlier = nodes[middle].kind < PATH or nodes[middle].role < body.role
        low, high = (middle + 1, high) if earlier else (low, middle)
    driver.node, least = low, 1e9
    for index in range(low, len(nodes) if seconds else low):
        if nodes[index].role != body.role:
            break
        along, aside = beside(nodes[index], body.x, body.y)
        distance = math.hypot(max(-along, along - nodes[index].length, 0.0), aside)
        if distance < least:
            driver.node, least = index, distance
    keep_up(nodes, body, driver)
