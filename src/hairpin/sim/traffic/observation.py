"""What a road user knows of itself and its way, and the compact view of what is around it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats, Ints
from hairpin.sim.atlas import Layer, members_near, rows_of
from hairpin.sim.contact import LEVEL_GAP, on_same_level
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.obstacles import SEGMENT, obstacles
from hairpin.sim.sensors.rays import cast, cast_at_box
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation
from hairpin.sim.traffic.route import following, point_on, speed_limit
from hairpin.sim.traffic.state import TICK_SECONDS, Crowd, Map
from hairpin.sim.traffic.stops import GREEN, RED, SIGN, YELLOW, is_heeded, showing

if TYPE_CHECKING:
    from hairpin.sim.traffic.task import Traffic

LOOK_AHEAD = (3.0, 7.0, 13.0, 22.0, 40.0)  # metres along the route
GOAL_AT, LANE_AT, ROUTE_AT = 6, 13, 19
STOP_AT = ROUTE_AT + 2 * len(LOOK_AHEAD)
COEFFICIENTS_AT = STOP_AT + 6
NEIGHBOURS, NEIGHBOUR_SIZE, RAYS = 6, 10, 32
BOUND = 8.0
_RAY_RANGE, _BODY_RAY_RANGE, _SIGHT = 30.0, 16.0, 60.0  # metres
_FORESIGHT = 3.0  # seconds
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
        coarse = partial(obstacles, tolerance=0.1)
        self.edges = traffic.atlas.layer(coarse, SEGMENT, cell=10, reach=_RAY_RANGE)
        self.directions = np.array([np.cos(ray_angles()), np.sin(ray_angles())], np.float32)

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        vectors = out["vector"]
        self.own.observe(span, wanted, {"state": vectors})
        scratch = np.empty(NEIGHBOURS, np.float32), np.empty(NEIGHBOURS, np.int64)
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
        nodes = rows_of(fixed.nodes, world.scene)
        for slot in range(min(wanted.shape[1], episode.bodies)):
            if not wanted[w, slot]:
                continue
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
        vector[STOP_AT + 4] = nearness
        vector[STOP_AT + 5] = min(body.speed**2 / (2 * gap + 0.2) / 4, 2.0)  # braking needed


@kernel
def _observe_around(
    crowd: Crowd,
    wanted: Bools,
    edges: Layer,
    directions: Floats,
    ranks: Floats,
    chosen: Ints,
    out: Floats,
) -> None:
    rays_at = out.shape[2] - RAYS
    for w in range(len(crowd.worlds)):
        bodies = crowd.bodies[w, : crowd.episodes[w].bodies]
        for slot in range(min(wanted.shape[1], len(bodies))):
            if not wanted[w, slot]:
                continue
            body, nearness = bodies[slot], out[w, slot, rays_at:]
            for ray in range(RAYS):
                nearness[ray] = 1 / _RAY_RANGE
            found = _scan_bodies(bodies, slot, directions, nearness, ranks, chosen)
            rows = out[w, slot, rays_at - NEIGHBOURS * NEIGHBOUR_SIZE : rays_at]
            for index in range(len(rows)):
                rows[index] = 0
            for place in range(found):
                _write_neighbour(body, bodies[chosen[place]], rows[place * NEIGHBOUR_SIZE :])
            _scan_edges(body, edges, crowd.worlds[w].scene, directions, nearness)
            for ray in range(RAYS):
                cos, sin = abs(directions[0, ray]), abs(directions[1, ray])
                own = _f(0.5) / max(cos / body.length, sin / body.width)
                nearness[ray] = _f(2) / (_f(2) + max(_f(1) / nearness[ray] - own, _f(0)))


@inlined
def _scan_edges(
    body: Record, edges: Layer, scene: int, directions: Floats, nearness: Floats
) -> None:
    start, end = members_near(edges, scene, body.x, body.y)
    for member in range(start, end):
        edge = edges.rows[edges.members[member]]
        ax, ay = to_body_frame(body, edge.ax, edge.ay)
        bx, by = to_body_frame(body, edge.bx, edge.by)
        if on_same_level(body, edge):
            cast(ax, ay, bx, by, directions, nearness)


@inlined
def _encounter(body: Record, other: Record) -> tuple[float, float, float, float, float]:
    """Another's place and relative velocity in a body's frame, and seconds until it is nearest."""
    x, y = to_body_frame(body, other.x, other.y)
    vx = other.speed * (other.cos * body.cos + other.sin * body.sin) - body.speed
    vy = other.speed * (other.sin * body.cos - other.cos * body.sin)
    seconds = -(x * vx + y * vy) / (vx * vx + vy * vy + _f(0.01))
    return x, y, vx, vy, min(max(seconds, _f(0)), _f(_FORESIGHT))


@inlined
def _scan_bodies(
    bodies: Records, index: int, directions: Floats, nearness: Floats, ranks: Floats, chosen: Ints
) -> int:
    """Cast rays at the near ones, and choose those that are close or will pass close."""
    body, found = bodies[index], 0
    for other_index in range(len(bodies)):
        other = bodies[other_index]
        if not other.present or other_index == index:
            continue
        squared = (other.x - body.x) ** 2 + (other.y - body.y) ** 2
        if squared > _SIGHT**2 or abs(other.z - body.z) > LEVEL_GAP:
            continue
        x, y, vx, vy, seconds = _encounter(body, other)
        if squared < (_BODY_RAY_RANGE + other.length / 2) ** 2:
            cast_at_box(body, other, x, y, directions, nearness)
        # A metre aside counts for more than one ahead, where the lane leads.
        miss = _f(0.3) * abs(x + vx * seconds) + abs(y + vy * seconds)
        rank = miss + _f(0.25) * math.sqrt(squared) + (_f(2) if x < -body.length else _f(0))
        if found == NEIGHBOURS and rank >= ranks[NEIGHBOURS - 1]:
            continue
        found = min(found + 1, NEIGHBOURS)
        place = found - 1
        while place > 0 and ranks[place - 1] > rank:
            ranks[place], chosen[place] = ranks[place - 1], chosen[place - 1]
            place -= 1
        ranks[place], chosen[place] = rank, other_index
    return found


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
