"""What a road user knows of itself and its way, and the compact view of what is around it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.contact import LEVEL_GAP, on_same_level
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, members_near, rows_of
from hairpin.sim.obstacles import SEGMENT, obstacles
from hairpin.sim.packs import PACK, Pack, bits_at_most, larger, load, lowest_bit, smaller, store
from hairpin.sim.prefetching import prefetch, prefetch_around
from hairpin.sim.sensors.rays import cast_pack, nearer_sides
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation
from hairpin.sim.traffic.active_agents import (
    INDEX,
    REACH,
    VX,
    VY,
    X,
    Y,
    Z,
    blank_roster,
    call_roll,
    column,
)
from hairpin.sim.traffic.route import following, point_on, speed_limit
from hairpin.sim.traffic.state import Crowd, Map, prefetch_drivers
from hairpin.sim.traffic.stops import GREEN, RED, SIGN, YELLOW, is_heeded, showing

if TYPE_CHECKING:
    from hairpin.sim.traffic.task import Traffic

LOOK_AHEAD = (3.0, 7.0, 13.0, 22.0, 40.0)  # metres along the route
GOAL_AT, LANE_AT, ROUTE_AT = 6, 13, 19
STOP_AT = ROUTE_AT + 2 * len(LOOK_AHEAD)
COEFFICIENTS_AT = STOP_AT + 6
NEIGHBOURS, NEIGHBOUR_SIZE, RAYS = 6, 10, 2 * PACK
BOUND = 8.0
_RAY_RANGE, _BODY_RAY_RANGE, _SIGHT = 26.0, 12.0, 60.0  # metres
_FORESIGHT = 3.0  # seconds
_UNSEEN, _MOST_BODIES = 2048, 4096  # together they fit the 24 bits of a float32
_f: Any = np.float32  # a bare constant would make the arithmetic double precision


class OwnState:
    def __init__(self, traffic: "Traffic") -> None:
        self.traffic, self.size = traffic, COEFFICIENTS_AT + len(traffic.conditioning.observed)
        self.spaces: Mapping[str, spaces.Box] = {"state": spaces.Box(-BOUND, BOUND, (self.size,))}

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        traffic = self.traffic
        scaling = traffic.conditioning.observed, traffic.conditioning.trained
        fixed = traffic.map, traffic.rules
        _observe_states(traffic.crowd_in(span), wanted, *fixed, *scaling, out["state"])


class TrafficVector:
    """Own state, the road users that matter most, and the free room along each of a fan of rays."""

    def __init__(self, traffic: "Traffic") -> None:
        self.traffic, self.own = traffic, OwnState(traffic)
        size = self.own.size + NEIGHBOURS * NEIGHBOUR_SIZE + RAYS
        self.spaces: Mapping[str, spaces.Box] = {"vector": spaces.Box(-BOUND, BOUND, (size,))}
        coarse = partial(obstacles, tolerance=0.12)
        self.edges = traffic.map_tables.layer(coarse, SEGMENT, cell=8, reach=_RAY_RANGE)
        self.directions = np.array([np.cos(ray_angles()), np.sin(ray_angles())], np.float32)

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        vectors = out["vector"]
        self.own.observe(span, wanted, {"state": vectors})
        scratch = blank_roster(self.traffic.bodies.shape[1]), np.empty(PACK, np.float32)
        crowd = self.traffic.crowd_in(span)
        _observe_around(crowd, wanted, self.edges, self.directions, *scratch, vectors)


def ray_angles() -> Floats:
    """From behind on the right to behind on the left, three times as dense ahead as at the back."""
    even = (np.arange(RAYS) - RAYS // 2) * 2 * np.pi / RAYS
    return np.asarray(even - 0.6 * np.sin(even))


@inlined
def _bounded(value: float) -> float:
    return min(max(value, -BOUND), BOUND)


@kernel
def _observe_states(
    crowd: Crowd,
    wanted: Bools,
    fixed: Map,
    rules: Record,
    observed: Ints,
    trained: Floats,
    out: Floats,
) -> None:
    for w in range(len(crowd.worlds)):
        world, episode = crowd.worlds[w], crowd.episodes[w]
        nodes, is_first = rows_of(fixed.nodes, world.scene), True
        for slot in range(episode.controlled):
            if not wanted[w, slot]:
                continue
            if is_first:
                prefetch_drivers(crowd, w, fixed, 6)
                is_first = False
            body, driver, vector = crowd.bodies[w, slot], crowd.drivers[w, slot], out[w, slot]
            seconds = (episode.ticks - world.tick) * TICK_SECONDS
            _write_own(body, driver, 1e3 if rules.endless else seconds, vector)
            for index in range(LANE_AT, COEFFICIENTS_AT):
                vector[index] = 0
            if driver.lane >= 0:
                _write_lane(nodes[driver.lane], driver, rules, vector)
                stop, gap = _write_way(nodes, body, driver, vector)
                if stop >= 0:
                    line = fixed.stops.rows[fixed.stops.starts[world.scene] + stop]
                    shown = showing(line, world, episode, fixed.lights, rules)
                    _write_stop(body, GREEN if is_heeded(line, driver) else shown, gap, vector)
            for place in range(len(observed)):
                term = observed[place]
                low, high = trained[term, 0], trained[term, 1]
                share = (crowd.coefficients[w, slot, term] - low) / (high - low)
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
    """Points ahead on the route, or without one on the straightest lanes.

    Returns the first stop line on the way, or -1, and its distance from the body's front.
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
            onward, more_forks = following(nodes, node, forks, seed)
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
def _observe_around(
    crowd: Crowd,
    wanted: Bools,
    edges: Layer,
    fan: Floats,
    roster: Floats,
    keys: Floats,
    out: Floats,
) -> None:
    rays_at, counts = out.shape[2] - RAYS, crowd.episodes["controlled"]
    for w in range(len(crowd.worlds)):
        prefetch_around(edges, crowd.worlds, crowd.bodies, counts, wanted, w, 0.0)
        bodies, present = crowd.bodies[w, : crowd.episodes[w].bodies], -1
        for slot in range(crowd.episodes[w].controlled):
            if not wanted[w, slot]:
                continue
            if present < 0:
                following_world = min(w + 1, len(counts) - 1)
                prefetch(crowd.bodies[following_world], 0, crowd.episodes[following_world].bodies)
                present = call_roll(bodies, roster)
            rows = out[w, slot, rays_at - NEIGHBOURS * NEIGHBOUR_SIZE : rays_at]
            _write_neighbours(bodies, slot, roster, present, keys, rows)
            scene, room = crowd.worlds[w].scene, out[w, slot, rays_at:]
            _write_room(bodies, slot, roster, present, edges, scene, fan, room)


@inlined
def _write_room(
    bodies: Records,
    index: int,
    roster: Floats,
    present: int,
    edges: Layer,
    scene: int,
    fan: Floats,
    room: Floats,
) -> None:
    """From 1 where a ray is blocked at the body's own outline, falling with the room beyond."""
    body = bodies[index]
    right_cos, left_cos = load(fan, 0), load(fan, PACK)
    right_sin, left_sin = load(fan, RAYS), load(fan, RAYS + PACK)
    right = left = right_cos * 0 + 1 / _RAY_RANGE
    for first in range(0, present, PACK):
        dx, dy = column(roster, X, first) - body.x, column(roster, Y, first) - body.y
        reach = column(roster, REACH, first) + _BODY_RAY_RANGE
        near = bits_at_most(dx * dx + dy * dy, reach * reach) & _on_level(roster, first, body)
        while near:
            other, near = int(roster[INDEX, first + lowest_bit(near)]), near & (near - 1)
            if other != index:
                for ends in nearer_sides(body, bodies[other]):
                    right = cast_pack(ends, right_cos, right_sin, right)
                    left = cast_pack(ends, left_cos, left_sin, left)
    start, stop = members_near(edges, scene, body.x, body.y)
    for member in range(np.uint64(start), np.uint64(stop)):
        edge = edges.rows[np.uint32(edges.members[member])]
        if on_same_level(body, edge):
            ends = to_body_frame(body, edge.ax, edge.ay) + to_body_frame(body, edge.bx, edge.by)
            right = cast_pack(ends, right_cos, right_sin, right)
            left = cast_pack(ends, left_cos, left_sin, left)
    store(room, 0, _blockage(body, right_cos, right_sin, right))
    store(room, PACK, _blockage(body, left_cos, left_sin, left))


@inlined
def _blockage(body: Record, cos: Pack, sin: Pack, nearness: Pack) -> Pack:
    own = 0.5 / larger(_size(cos) / body.length, _size(sin) / body.width)
    return 2 / (2 + larger(1 / nearness - own, 0))


@inlined
def _size(values: Pack) -> Pack:
    return larger(values, 0 - values)


@inlined
def _on_level(roster: Floats, first: int, body: Record) -> int:
    return int(bits_at_most(_size(column(roster, Z, first) - body.z), LEVEL_GAP))


@inlined
def _write_neighbours(
    bodies: Records, index: int, roster: Floats, present: int, keys: Floats, rows: Floats
) -> None:
    """Those that are close or will pass close, the most pressing first."""
    body, far = bodies[index], _f(_UNSEEN)
    a = b = c = d = e = f = far
    for first in range(0, present, PACK):
        ranks, seen = _ranks(body, roster, first)
        store(keys, 0, ranks)
        while seen:
            place, seen = lowest_bit(seen), seen & (seen - 1)
            other = roster[INDEX, first + place]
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
def _ranks(body: Record, roster: Floats, first: int) -> tuple[Pack, int]:
    """How little each of a pack of bodies matters, and a bit for each that is in sight."""
    dx, dy = column(roster, X, first) - body.x, column(roster, Y, first) - body.y
    vx = column(roster, VX, first) - body.speed * body.cos
    vy = column(roster, VY, first) - body.speed * body.sin
    seconds = smaller(larger((0 - dx * vx - dy * vy) / (vx * vx + vy * vy + 0.01), 0), _FORESIGHT)
    x, y = dx + vx * seconds, dy + vy * seconds
    # A metre aside counts for more than one ahead, where the lane leads.
    miss = 0.3 * _size(x * body.cos + y * body.sin) + _size(y * body.cos - x * body.sin)
    ahead, aside = dx * body.cos + dy * body.sin, _size(dy * body.cos - dx * body.sin)
    ranks = 16 * miss + 4 * larger(larger(ahead, -1.6 * ahead), aside)
    seen = bits_at_most(dx * dx + dy * dy, _SIGHT**2) & _on_level(roster, first, body)
    return smaller(ranks, _UNSEEN - 1), seen


@inlined
def _encounter(body: Record, other: Record) -> tuple[float, float, float, float, float]:
    """Another's place and relative velocity in a body's frame, and seconds until it is nearest."""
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
