"""Routes: walks through the graph of nodes that a seed decides, and so take no room to store."""

import math

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.maps.scene import LaneKind
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, members_near, rows_of
from hairpin.sim.state import PEDESTRIAN, mix
from hairpin.sim.traffic.state import POLICY

_SIDEWALK = int(LaneKind.SIDEWALK)
LANE_REACH = 3.0  # metres from a lane's centre within which a body is on it


@inlined
def next_node(nodes: Records, node: int, forks: int, seed: np.uint64) -> tuple[int, int]:
    """Return a route's next node, or -1 at a dead end, and the number of forks passed by then."""
    here = nodes[node]
    if here.branches <= 1:
        return (int(here.next[0]) if here.branches else -1), forks
    draw = mix(seed + np.uint64(forks)) % np.uint64(here.branches) if seed else np.uint64(0)
    return int(here.next[draw]), forks + 1


@kernel
def walk(
    nodes: Records, node: int, forks: int, seed: np.uint64, metres: float
) -> tuple[int, int, float]:
    """Go `metres` from a node's start, and return the node, forks and metres into it reached.

    At a dead end the metres exceed the node's length.
    """
    while metres > nodes[node].length:
        onward, passed = next_node(nodes, node, forks, seed)
        if onward < 0:
            break
        metres -= nodes[node].length
        node, forks = onward, passed
    return node, forks, metres


@inlined
def point_on(node: Record, metres: float) -> tuple[float, float]:
    return node.ax + metres * node.cos, node.ay + metres * node.sin


@inlined
def to_node_frame(node: Record, x: float, y: float) -> tuple[float, float]:
    """Return how many metres a point is along a node's line, and to its left."""
    dx, dy = x - node.ax, y - node.ay
    return dx * node.cos + dy * node.sin, dy * node.cos - dx * node.sin


@inlined
def height_on(node: Record, metres: float) -> float:
    return float(node.az + (node.bz - node.az) * min(max(metres / node.length, 0.0), 1.0))


@inlined
def advance_on_route(nodes: Records, body: Record, driver: Record) -> None:
    """Move a driver's place on its route to abreast of its body. It never goes back a node."""
    for _ in range(len(nodes)):
        driver.along = to_node_frame(nodes[driver.node], body.x, body.y)[0]
        if driver.along <= nodes[driver.node].length:
            return
        onward, forks = next_node(nodes, driver.node, driver.forks, driver.route_seed)
        if onward < 0:
            return
        driver.travelled += nodes[driver.node].length
        driver.node, driver.forks = onward, forks


@inlined
def find_lane_under(layer: Layer, scene: int, body: Record) -> int:
    """Return the node that a body is on, or -1. Of lanes that overlap, prefer one its way."""
    best, least, on_foot = np.int64(-1), 1e9, body.kind == PEDESTRIAN
    start, end = members_near(layer, scene, body.x, body.y)
    for member in range(np.uint64(start), np.uint64(end)):
        index = np.uint32(layer.members[member])
        node = layer.rows[index]
        along, aside = to_node_frame(node, body.x, body.y)
        squared = aside * aside + max(-along, along - node.length, np.float32(0)) ** 2
        cost = squared + 4 * (1 - body.cos * node.cos - body.sin * node.sin)
        # Without branches, the processor fetches all the nodes from memory at once.
        level = abs(node.az - body.z) < LEVEL_GAP
        fits = (squared < LANE_REACH**2) & ((node.kind == _SIDEWALK) == on_foot) & level
        cost = cost if fits else 1e9
        best, least = (np.int64(index) if cost < least else best), min(cost, least)
    return int(best - layer.starts[scene]) if best >= 0 else -1


@inlined
def track_lane(nodes: Records, lane: int, body: Record) -> int:
    """Return `lane` or the node after it, if the body is still squarely on that, or else -1."""
    if lane < 0:
        return -1
    along, aside = to_node_frame(nodes[lane], body.x, body.y)
    if along > nodes[lane].length and nodes[lane].branches == 1:
        lane = nodes[lane].next[0]
        along, aside = to_node_frame(nodes[lane], body.x, body.y)
    node = nodes[lane]
    aligned = body.cos * node.cos + body.sin * node.sin > 0.97
    return lane if 0 <= along <= node.length and abs(aside) < 1.0 and aligned else -1


@inlined
def measure_lane(nodes: Records, lane: int, body: Record, driver: Record) -> None:
    driver.lane = lane
    if lane < 0:
        driver.lane_along, driver.lane_offset, driver.lane_cos, driver.lane_sin = 0.0, 0.0, 1.0, 0.0
        return
    node = nodes[lane]
    driver.lane_along, driver.lane_offset = to_node_frame(node, body.x, body.y)
    driver.lane_cos = body.cos * node.cos + body.sin * node.sin
    driver.lane_sin = body.sin * node.cos - body.cos * node.sin


@inlined
def speed_limit(node: Record, rules: Record) -> float:
    """Return the limit in m/s, or 0 where neither the lane nor the settings give one."""
    if node.limit and rules.speed_limit:
        return float(min(node.limit, rules.speed_limit))
    return float(max(node.limit, rules.speed_limit))


@inlined
def distance_to_goal(body: Record, driver: Record) -> float:
    if driver.routed:
        return float(driver.goal_at - driver.travelled - driver.along)
    return math.sqrt((driver.goal_x - body.x) ** 2 + (driver.goal_y - body.y) ** 2)


@kernel
def trace_routes(
    worlds: Records,
    drivers: Records,
    wanted: Bools,
    network: Layer,
    endless: bool,
    gap: float,
    lines: Floats,
    counts: Ints,
) -> None:
    """Fill `lines` and `counts` as `Task.routes_ahead` returns them."""
    for w in range(len(worlds)):
        nodes = rows_of(network, worlds[w].scene)
        for slot in range(wanted.shape[1]):
            if not wanted[w, slot]:
                continue
            driver, line = drivers[w, slot], lines[w, slot]
            line[0, 0], line[0, 1], counts[w, slot] = driver.goal_x, driver.goal_y, 1
            node, forks, metres = int(driver.node), int(driver.forks), float(driver.along)
            left = 1e9 if endless else float(driver.remaining)
            for index in range(len(line) if driver.routed else 0):
                node, forks, metres = walk(nodes, node, forks, driver.route_seed, metres)
                line[index, 0], line[index, 1] = point_on(nodes[node], metres)
                counts[w, slot] = index + 1
                if left <= 0 or metres > nodes[node].length:
                    break
                metres, left = metres + min(gap, left), left - gap


@inlined
def find_lane(body: Record, driver: Record, network: Layer, scene: int) -> None:
    nodes, lane = rows_of(network, scene), driver.node
    if not driver.routed and driver.control == POLICY:
        lane = track_lane(nodes, driver.lane, body)
        if lane < 0:
            lane = find_lane_under(network, scene, body)
    measure_lane(nodes, lane, body, driver)
