"""What a road user knows of itself and its way, and the compact view of what is around it."""

import math
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numba.cpython.unsafe.numbers import trailing_zeros

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.active_agents import (
    INDEX,
    REACH,
    VX,
    VY,
    X,
    Y,
    Z,
    allocate_columns,
    column,
    fill_columns,
)
from hairpin.sim.contact import LEVEL_GAP, SEGMENT, build_obstacles, on_same_level
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, members_near, rows_of
from hairpin.sim.prefetching import prefetch, prefetch_around
from hairpin.sim.sensors.base import Sensor, Shapes
from hairpin.sim.sensors.lidar import cast_simd, nearer_sides
from hairpin.sim.sensors.vector.conflicts import CONFLICTS_SIZE, allocate_scratch, observe_conflicts
from hairpin.sim.simd import SIMD_WIDTH, Simd, bits_at_most, larger, load, magnitude, smaller, store
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation
from hairpin.sim.traffic.route import next_node, point_on, speed_limit
from hairpin.sim.traffic.signals import GREEN, RED, SIGN, YELLOW, has_stopped_for, signal_state
from hairpin.sim.traffic.state import TrafficMap, TrafficState, prefetch_drivers
from hairpin.sim.traffic.task import Traffic

LOOK_AHEAD = (3.0, 7.0, 13.0, 22.0, 40.0)  # metres along the route
GOAL_AT, LANE_AT, ROUTE_AT = 6, 13, 19
STOP_AT = ROUTE_AT + 2 * len(LOOK_AHEAD)
COEFFICIENTS_AT = STOP_AT + 6
NEIGHBOURS, NEIGHBOUR_SIZE, RAYS = 6, 10, 2 * SIMD_WIDTH
BOUND = 8.0
_RAY_RANGE, _BODY_RAY_RANGE, _SIGHT = 26.0, 12.0, 60.0  # metres
_FORESIGHT = 3.0  # seconds
_UNSEEN, _MOST_BODIES = 2048, 4096  # together they fit the 24 bits of a float32
_f: Any = np.float32  # a bare constant would make the arithmetic double precision


class OwnState(Sensor):
    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.size = traffic, COEFFICIENTS_AT + len(traffic.conditioning.observed)
        self.spaces = {"state": spaces.Box(-BOUND, BOUND, (self.size,))}

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        traffic = self.traffic
        scaling = traffic.conditioning.observed, traffic.conditioning.trained
        maps = traffic.map, traffic.rules
        _observe_states(traffic.state_in(span), wanted, *maps, *scaling, out["state"])


class TrafficVector(Sensor):
    """This has own state, any conflicts, the road users that matter most, and room along rays."""

    includes_own_state = True

    def __init__(self, traffic: Traffic, has_conflicts: bool) -> None:
        self.traffic, self.own, self.has_conflicts = traffic, OwnState(traffic), has_conflicts
        self.neighbours_at = self.own.size + has_conflicts * CONFLICTS_SIZE
        size = self.neighbours_at + NEIGHBOURS * NEIGHBOUR_SIZE + RAYS
        self.spaces = {"vector": spaces.Box(-BOUND, BOUND, (size,))}
        coarse = partial(build_obstacles, tolerance=0.12)
        self.edges = traffic.map_tables.layer(coarse, SEGMENT, cell=8, reach=_RAY_RANGE)
        even = (np.arange(RAYS) - RAYS // 2) * 2 * np.pi / RAYS
        angles = even - 0.6 * np.sin(even)  # all the way round, and densest ahead
        self.directions = np.array([np.cos(angles), np.sin(angles)], np.float32)

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        traffic = self.traffic
        own = (
            traffic.map,
            traffic.rules,
            traffic.conditioning.observed,
            traffic.conditioning.trained,
        )
        scratch = allocate_columns(traffic.bodies.shape[1]), np.empty(SIMD_WIDTH, np.float32)
        around = self.edges, self.directions, *scratch
        state, vectors = traffic.state_in(span), out["vector"]
        _observe_vectors(state, wanted, *own, *around, vectors)
        if self.has_conflicts:
            room = scratch[0], allocate_scratch()
            observe_conflicts(state, wanted, traffic.map.nodes, *room, self.own.size, vectors)

    def picture(self, obs: Observation, length: float, width: float) -> Shapes:
        vector, (cos, sin) = obs["vector"], self.directions
        outline = 0.5 / np.maximum(np.abs(cos) / length, np.abs(sin) / width)
        rows = vector[self.neighbours_at : -RAYS].reshape(NEIGHBOURS, -1)
        rows = rows[rows.any(axis=1)]
        places = rows[:, :2] / (1 - np.abs(rows[:, :2])) * (10, 5)
        route = vector[ROUTE_AT:STOP_AT].reshape(-1, 2)
        return Shapes(
            rays=(self.directions * (2 / vector[-RAYS:] - 2 + outline)).T,
            others=np.column_stack([places, rows[:, 4:8] * (1, 1, 5, 2)]),
            route=(route * np.array(LOOK_AHEAD)[:, None])[route.any(axis=1)],
        )


@inlined
def _bounded(value: float) -> float:
    return min(max(value, -BOUND), BOUND)


@kernel
def _observe_states(
    state: TrafficState,
    wanted: Bools,
    maps: TrafficMap,
    rules: Record,
    observed: Ints,
    trained: Floats,
    out: Floats,
) -> None:
    for w in range(len(state.worlds)):
        is_first = True
        for slot in range(state.episodes[w].controlled):
            if wanted[w, slot]:
                if is_first:
                    _prefetch_next(state, w, maps, wanted, out)
                    is_first = False
                _write_state(state, w, slot, maps, rules, observed, trained, out[w, slot])


@inlined
def _prefetch_next(
    state: TrafficState, w: int, maps: TrafficMap, wanted: Bools, out: Floats
) -> None:
    prefetch_drivers(state, w, maps, 6)
    if w + 1 < len(state.worlds):
        for slot in range(state.episodes[w + 1].controlled):
            if wanted[w + 1, slot]:
                prefetch(out[w + 1, slot], 0, out.shape[2] + SIMD_WIDTH - 1)


@inlined
def _write_state(
    state: TrafficState,
    w: int,
    slot: int,
    maps: TrafficMap,
    rules: Record,
    observed: Ints,
    trained: Floats,
    vector: Floats,
) -> None:
    world, episode = state.worlds[w], state.episodes[w]
    body, driver = state.bodies[w, slot], state.drivers[w, slot]
    nodes, seconds = rows_of(maps.nodes, world.scene), (episode.ticks - world.tick) * TICK_SECONDS
    _write_own(body, driver, 1e3 if rules.endless else seconds, vector)
    if driver.arrived and rules.hide_reached_goal:
        for index in (0, 1, 2, 3, 4, 6):  # all but the time that is left
            vector[GOAL_AT + index] = 0
    for index in range(LANE_AT, COEFFICIENTS_AT):
        vector[index] = 0
    if driver.lane >= 0:
        _write_lane(nodes[driver.lane], driver, rules, vector)
        stop, gap = _write_way(nodes, body, driver, vector)
        if stop >= 0:
            line = maps.stops.rows[maps.stops.starts[world.scene] + stop]
            shown = signal_state(line, world, episode, maps.lights, rules)
            shown = GREEN if has_stopped_for(line, driver) else shown
            _write_stop(body, shown, gap, vector)
    for place in range(len(observed)):
        term = observed[place]
        low, high = trained[term, 0], trained[term, 1]
        share = (state.coefficients[w, slot, term] - low) / (high - low)
        vector[COEFFICIENTS_AT + place] = _bounded(2 * share - 1)


@inlined
def _write_own(body: Record, driver: Record, seconds: float, vector: Floats) -> None:
    vector[0], vector[1], vector[2] = _bounded(body.speed / 10), body.steering, body.pedal
    vector[3], vector[4] = _bounded(body.length / 5), _bounded(body.width / 2)
    vector[5] = body.speed / (abs(body.speed) + 2)  # fine near a standstill
    ahead, left = to_body_frame(body, driver.goal_x, driver.goal_y)
    distance = math.sqrt(ahead * ahead + left * left) + 1e-3
    vector[GOAL_AT], vector[GOAL_AT + 1] = ahead / distance, left / distance
    vector[GOAL_AT + 2], vector[GOAL_AT + 3] = _bounded(distance / 50), 10 / (10 + distance)
    vector[GOAL_AT + 4] = left / (abs(left) + 4)
    vector[GOAL_AT + 5] = min(seconds / 10, 2.0)
    vector[GOAL_AT + 6] = min(max(driver.remaining, 0.0) / max(seconds, 0.5) / 10, 5.0)


@inlined
def _write_lane(node: Record, driver: Record, rules: Record, vector: Floats) -> None:
    vector[LANE_AT], vector[LANE_AT + 1] = 1, driver.routed
    vector[LANE_AT + 2] = _bounded(driver.lane_offset)
    vector[LANE_AT + 3], vector[LANE_AT + 4] = driver.lane_cos, driver.lane_sin
    vector[LANE_AT + 5] = _bounded(speed_limit(node, rules) / 10)


@inlined
def _write_way(nodes: Records, body: Record, driver: Record, vector: Floats) -> tuple[int, float]:
    """Write points ahead on the route, or without one on the straightest lanes.

    Return the first stop line on the way, or -1, and its distance from the body's front.
    """
    seed = driver.route_seed if driver.routed else np.uint64(0)
    node, forks, passed = driver.lane, driver.forks, -driver.lane_along
    stop, gap = -1, 0.0
    for index in range(len(LOOK_AHEAD)):
        metres = LOOK_AHEAD[index]
        while True:
            end = passed + nodes[node].length
            if stop < 0 and nodes[node].stop >= 0 and end > body.length / 2:
                stop, gap = nodes[node].stop, end - body.length / 2
            onward, more_forks = next_node(nodes, node, forks, seed)
            if end >= metres or onward < 0:
                break
            node, forks, passed = onward, more_forks, end
        x, y = point_on(nodes[node], metres - passed)
        ahead, left = to_body_frame(body, x, y)
        vector[ROUTE_AT + 2 * index] = _bounded(ahead / metres)
        vector[ROUTE_AT + 2 * index + 1] = _bounded(left / metres)
    return stop, gap


@inlined
def _write_stop(body: Record, shown: int, gap: float, vector: Floats) -> None:
    nearness = 8 / (8 + gap)
    vector[STOP_AT] = nearness
    if shown in (RED, YELLOW, SIGN):
        vector[STOP_AT + (1 if shown == RED else 2 if shown == YELLOW else 3)] = 1
        vector[STOP_AT + 4] = nearness**3
        vector[STOP_AT + 5] = min(body.speed**2 / (2 * gap + 0.2) / 4, 2.0)  # braking needed


@kernel
def _observe_vectors(
    state: TrafficState,
    wanted: Bools,
    maps: TrafficMap,
    rules: Record,
    observed: Ints,
    trained: Floats,
    edges: Layer,
    fan: Floats,
    columns: Floats,
    keys: Floats,
    out: Floats,
) -> None:
    rays_at, counts = out.shape[2] - RAYS, state.episodes["controlled"]
    for w in range(len(state.worlds)):
        prefetch_around(edges, state.worlds, state.bodies, counts, wanted, w, 0.0)
        bodies, present = state.bodies[w, : state.episodes[w].bodies], -1
        for slot in range(state.episodes[w].controlled):
            if not wanted[w, slot]:
                continue
            if present < 0:
                following_world = min(w + 1, len(counts) - 1)
                prefetch(state.bodies[following_world], 0, state.episodes[following_world].bodies)
                present = fill_columns(bodies, columns)
                _prefetch_next(state, w, maps, wanted, out)
            _write_state(state, w, slot, maps, rules, observed, trained, out[w, slot])
            rows = out[w, slot, rays_at - NEIGHBOURS * NEIGHBOUR_SIZE : rays_at]
            _write_neighbours(bodies, slot, columns, present, keys, rows)
            scene, room = state.worlds[w].scene, out[w, slot, rays_at:]
            _write_room(bodies, slot, columns, present, edges, scene, fan, room)


@inlined
def _write_room(
    bodies: Records,
    index: int,
    columns: Floats,
    present: int,
    edges: Layer,
    scene: int,
    fan: Floats,
    room: Floats,
) -> None:
    """Write 1 for a ray that is blocked at the body's own outline, and less for more room."""
    body = bodies[index]
    right_cos, left_cos = load(fan, 0), load(fan, SIMD_WIDTH)
    right_sin, left_sin = load(fan, RAYS), load(fan, RAYS + SIMD_WIDTH)
    right = left = right_cos * 0 + 1 / _RAY_RANGE
    for first in range(0, present, SIMD_WIDTH):
        dx, dy = column(columns, X, first) - body.x, column(columns, Y, first) - body.y
        reach = column(columns, REACH, first) + _BODY_RAY_RANGE
        near = bits_at_most(dx * dx + dy * dy, reach * reach) & _on_level(columns, first, body)
        while near:
            other, near = int(columns[INDEX, first + trailing_zeros(near)]), near & (near - 1)
            if other != index:
                for ends in nearer_sides(body, bodies[other]):
                    right = cast_simd(ends, right_cos, right_sin, right)
                    left = cast_simd(ends, left_cos, left_sin, left)
    start, stop = members_near(edges, scene, body.x, body.y)
    for member in range(np.uint64(start), np.uint64(stop)):
        edge = edges.rows[np.uint32(edges.members[member])]
        if on_same_level(body, edge):
            ends = to_body_frame(body, edge.ax, edge.ay) + to_body_frame(body, edge.bx, edge.by)
            right = cast_simd(ends, right_cos, right_sin, right)
            left = cast_simd(ends, left_cos, left_sin, left)
    store(room, 0, _blockage(body, right_cos, right_sin, right))
    store(room, SIMD_WIDTH, _blockage(body, left_cos, left_sin, left))


@inlined
def _blockage(body: Record, cos: Simd, sin: Simd, nearness: Simd) -> Simd:
    own = 0.5 / larger(magnitude(cos) / body.length, magnitude(sin) / body.width)
    return 2 / (2 + larger(1 / nearness - own, 0))


@inlined
def _on_level(columns: Floats, first: int, body: Record) -> int:
    return int(bits_at_most(magnitude(column(columns, Z, first) - body.z), LEVEL_GAP))


@inlined
def _write_neighbours(
    bodies: Records, index: int, columns: Floats, present: int, keys: Floats, rows: Floats
) -> None:
    """Write the road users that are close or will pass close, the most pressing first."""
    body, far = bodies[index], _f(_UNSEEN)
    a = b = c = d = e = f = far
    for first in range(0, present, SIMD_WIDTH):
        ranks, seen = _ranks(body, columns, first)
        store(keys, 0, ranks)
        while seen:
            place, seen = trailing_zeros(seen), seen & (seen - 1)
            other = columns[INDEX, first + place]
            # The whole part orders them, and the fraction says who it is.
            key = far if other == index else np.floor(keys[place]) + other * _f(1 / _MOST_BODIES)
            # An insertion sort without branches, which would be mispredicted half the time.
            a, key = min(a, key), max(a, key)
            b, key = min(b, key), max(b, key)
            c, key = min(c, key), max(c, key)
            d, key = min(d, key), max(d, key)
            e, key = min(e, key), max(e, key)
            f = min(f, key)
    keys[0], keys[1], keys[2], keys[3], keys[4], keys[5] = a, b, c, d, e, f
    for place in range(NEIGHBOURS):
        row = rows[place * NEIGHBOUR_SIZE :]
        if keys[place] < far:
            other_index = int((keys[place] - np.floor(keys[place])) * _MOST_BODIES)
            _write_neighbour(body, bodies[other_index], row)
        else:
            for feature in range(NEIGHBOUR_SIZE):
                row[feature] = 0


@inlined
def _ranks(body: Record, columns: Floats, first: int) -> tuple[Simd, int]:
    """Rank bodies by how little they matter, and return a bit for each that is in sight."""
    dx, dy = column(columns, X, first) - body.x, column(columns, Y, first) - body.y
    vx = column(columns, VX, first) - body.speed * body.cos
    vy = column(columns, VY, first) - body.speed * body.sin
    seconds = smaller(larger((0 - dx * vx - dy * vy) / (vx * vx + vy * vy + 0.01), 0), _FORESIGHT)
    x, y = dx + vx * seconds, dy + vy * seconds
    # A metre aside counts for more than one ahead, where the lane leads.
    miss = 0.3 * magnitude(x * body.cos + y * body.sin) + magnitude(y * body.cos - x * body.sin)
    ahead, aside = dx * body.cos + dy * body.sin, magnitude(dy * body.cos - dx * body.sin)
    ranks = 16 * miss + 4 * larger(larger(ahead, -1.6 * ahead), aside)
    seen = bits_at_most(dx * dx + dy * dy, _SIGHT**2) & _on_level(columns, first, body)
    return smaller(ranks, _UNSEEN - 1), seen


@inlined
def _encounter(body: Record, other: Record) -> tuple[float, float, float, float, float]:
    """Return another's place and velocity relative to a body, and seconds until it is nearest."""
    x, y = to_body_frame(body, other.x, other.y)
    vx = other.speed * (other.cos * body.cos + other.sin * body.sin) - body.speed
    vy = other.speed * (other.sin * body.cos - other.cos * body.sin)
    seconds = -(x * vx + y * vy) / (vx * vx + vy * vy + _f(0.01))
    return x, y, vx, vy, min(max(seconds, _f(0)), _f(_FORESIGHT))


@inlined
def _write_neighbour(body: Record, other: Record, row: Floats) -> None:
    x, y, vx, vy, seconds = _encounter(body, other)
    row[0], row[1] = x / (abs(x) + _f(10)), y / (abs(y) + _f(5))
    row[2], row[3] = _bounded(vx * _f(0.1)), _bounded(vy * _f(0.1))
    row[4] = other.cos * body.cos + other.sin * body.sin
    row[5] = other.sin * body.cos - other.cos * body.sin
    row[6], row[7] = _bounded(other.length * _f(0.2)), _bounded(other.width * _f(0.5))
    x, y = x + vx * seconds, y + vy * seconds
    cos, sin = abs(row[4]), abs(row[5])
    along = abs(x) - (body.length + other.length * cos + other.width * sin) * _f(0.5)
    aside = abs(y) - (body.width + other.length * sin + other.width * cos) * _f(0.5)
    threat = _f(1) / ((_f(1) + max(along, aside, _f(0))) * (_f(1) + seconds * _f(0.5)))
    row[8], row[9] = threat, threat * y / (abs(y) + _f(1))
