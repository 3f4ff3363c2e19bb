"""Where actors are on their ways and lanes, and how far they are from each other."""

import math
from typing import Any, TypeAlias

import numpy as np

from hairpin.maps.scene import LaneKind
from hairpin.sim.contact import LEVEL_GAP, boxes_overlap
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, members_near
from hairpin.sim.scenarios.state import ACROSS, HEADING, LINE, NONE, ROAD, SIDE, Cast
from hairpin.sim.traffic.route import height_on, next_node, point_on, to_node_frame

_Index: TypeAlias = Any  # always an int64, since each other type would be compiled again
_SIDEWALK = int(LaneKind.SIDEWALK)
_CHORD = 1.5  # metres of a way over which its direction is taken, which rounds its kinks
_SIGHT = 1000.0  # metres of a way on which another place is looked for
_STRAIGHTEST = np.uint64(0)
_USUAL_HALF_WIDTH = 1.75


@inlined
def go_along(nodes: Records, node: int, metres: float) -> tuple[int, float]:
    """Go `metres` from a node's start, on or back, and return the node and the metres into it.

    Forks are taken the straightest way. Beyond either end, the metres lie outside the node.
    """
    while metres > nodes[node].length and nodes[node].branches:
        metres -= nodes[node].length
        node = nodes[node].next[0]
    while metres < 0 and node > 0 and nodes[node - 1].branches and nodes[node - 1].next[0] == node:
        node -= 1
        metres += nodes[node].length
    return node, metres


@kernel
def frame_at(
    nodes: Records, node: int, metres: float, size: float
) -> tuple[float, float, float, float, float]:
    """Return x, y, z and the direction's cosine and sine, for a body that is `size` long."""
    here = nodes[node]
    x, y = point_on(here, metres)
    onward, into = go_along(nodes, node, metres + min(_CHORD, size / 2))
    cos, sin = float(here.cos), float(here.sin)
    if onward != node:
        ahead_x, ahead_y = point_on(nodes[onward], into)
        chord = math.hypot(ahead_x - x, ahead_y - y)
        if chord > 1e-3:
            cos, sin = (ahead_x - x) / chord, (ahead_y - y) / chord
    return x, y, height_on(here, metres), cos, sin


@kernel
def locate(nodes: Records, node: int, x: float, y: float) -> tuple[float, float, int]:
    """Follow a way from a node's start to abreast of a point.

    Return the metres to there, how far the point is to the left, and the node.
    """
    passed = 0.0
    along, aside = to_node_frame(nodes[node], x, y)
    if along < 0:
        earlier, into = go_along(nodes, node, along)
        node, passed = earlier, along - into
    while True:
        along, aside = to_node_frame(nodes[node], x, y)
        onward = next_node(nodes, node, 0, _STRAIGHTEST)[0]
        if along <= nodes[node].length or onward < 0 or passed > _SIGHT:
            return passed + along, aside, node
        node, passed = onward, passed + nodes[node].length


@kernel
def nearest_on_way(nodes: Records, first: int, x: float, y: float) -> tuple[int, float, float]:
    """Return the node of a way that is nearest to a point, and the metres to and into it."""
    best, least, node = first, 1e18, first
    while True:
        along, aside = to_node_frame(nodes[node], x, y)
        squared = aside**2 + max(-along, along - nodes[node].length, 0.0) ** 2
        if squared < least - 1e-6:
            best, least = node, squared
        if not nodes[node].branches:
            return best, nodes[best].before, to_node_frame(nodes[best], x, y)[0]
        node += 1


@kernel
def lane_at(lanes: Layer, scene: int, x: float, y: float, z: float, cos: float, sin: float) -> int:
    """Return the node of a lane under a point that runs with or against a direction, or NONE."""
    best, least = NONE, 1e9
    start, end = members_near(lanes, scene, x, y)
    for member in range(start, end):
        index = lanes.members[member]
        node = lanes.rows[index]
        along, aside = to_node_frame(node, x, y)
        miss, alike = max(-along, along - node.length, 0.0), abs(cos * node.cos + sin * node.sin)
        is_on = miss < 0.5 and abs(aside) < node.half_width + 0.1 and alike > 0.9
        cost = abs(aside) + miss + 10 * (1 - alike)
        if is_on and cost < least and node.kind != _SIDEWALK and abs(node.az - z) < LEVEL_GAP:
            best, least = index - lanes.starts[scene], cost
    return best


@kernel
def lanes_aside(
    lanes: Layer, scene: int, place: tuple[float, float, float, float, float], count: int
) -> tuple[int, float, float]:
    """Find the lane that is `count` to the left of a `frame_at`, and its centre abreast of it.

    Beyond the last lane, each counts as wide as that one, and the node is NONE.
    """
    x, y, z, cos, sin = place
    side, half_width, reach, found = math.copysign(1.0, count), _USUAL_HALF_WIDTH, 0.0, NONE
    for step in range(abs(count) + 1):
        probe_x, probe_y = x - side * reach * sin, y + side * reach * cos
        found = lane_at(lanes, scene, probe_x, probe_y, z, cos, sin)
        if found >= 0:
            node = lanes.rows[lanes.starts[scene] + found]
            x, y = point_on(node, to_node_frame(node, probe_x, probe_y)[0])
            half_width = float(node.half_width)
        elif step:
            x, y = x - side * 2 * half_width * sin, y + side * 2 * half_width * cos
        reach = half_width + 1.0
    return found, x, y


@inlined
def reference_point(body: Record, actor: Record) -> tuple[float, float]:
    return body.x - actor.centre * body.cos, body.y - actor.centre * body.sin


@inlined
def extent(body: Record, cos: float, sin: float) -> float:
    """Return how far a body reaches from its middle in a direction."""
    ahead, aside = abs(body.cos * cos + body.sin * sin), abs(body.cos * sin - body.sin * cos)
    return float(body.length * ahead + body.width * aside) / 2


@inlined
def distance_to_box(body: Record, x: float, y: float) -> float:
    dx, dy = x - body.x, y - body.y
    ahead = max(abs(dx * body.cos + dy * body.sin) - body.length / 2, 0.0)
    aside = max(abs(dy * body.cos - dx * body.sin) - body.width / 2, 0.0)
    return math.sqrt(ahead * ahead + aside * aside)


@kernel
def gap_between(a: Record, b: Record) -> float:
    """Return the shortest distance between two boxes, which is 0 if they overlap."""
    a_pose = float(a.x), float(a.y), float(a.cos), float(a.sin)
    if boxes_overlap(a, a_pose, b, (float(b.x), float(b.y), float(b.cos), float(b.sin))):
        return 0.0
    return min(_nearest_corner(a, b), _nearest_corner(b, a))


@inlined
def _nearest_corner(body: Record, box: Record) -> float:
    least = 1e9
    for corner in range(4):
        ahead, left = (corner // 2 - 0.5) * body.length, (corner % 2 - 0.5) * body.width
        x, y = (
            body.x + ahead * body.cos - left * body.sin,
            body.y + ahead * body.sin + left * body.cos,
        )
        least = min(least, distance_to_box(box, x, y))
    return least


@kernel
def separation(
    cast: Cast, of: _Index, to: _Index, x: float, y: float, along: _Index, boxes: bool
) -> tuple[float, float]:
    """Measure from one actor to another, or if `to` is NONE to the point (x, y).

    Return the metres, which are negative behind or to the right, and the m/s at which they shrink.
    """
    body: Record = cast.bodies[of]
    other: Record = cast.bodies[max(to, 0)]
    driver: Record = cast.drivers[of]
    own_x, own_y = (body.x, body.y) if boxes else reference_point(body, cast.actors[of])
    if to >= 0:
        x, y = (other.x, other.y) if boxes else reference_point(other, cast.actors[to])
    dx, dy = x - own_x, y - own_y
    # The direction in which it is measured, at either end:
    cos, sin = (body.cos, body.sin) if along in (HEADING, ROAD) else (-body.sin, body.cos)
    metres, its_cos, its_sin = dx * cos + dy * sin, cos, sin
    if along == LINE:
        metres = max(math.hypot(dx, dy), 1e-6)
        cos, sin = dx / metres, dy / metres
        its_cos, its_sin = cos, sin
    elif along not in (HEADING, SIDE):
        own_along, own_aside, here = locate(cast.nodes, driver.node, own_x, own_y)
        its_along, its_aside, there = locate(cast.nodes, driver.node, x, y)
        cos, sin = cast.nodes[here].cos, cast.nodes[here].sin
        its_cos, its_sin = cast.nodes[there].cos, cast.nodes[there].sin
        metres = its_along - own_along
        if along == ACROSS:
            metres, cos, sin, its_cos, its_sin = its_aside - own_aside, -sin, cos, -its_sin, its_cos
    closing = body.speed * (body.cos * cos + body.sin * sin)
    closing -= other.speed * (other.cos * its_cos + other.sin * its_sin) if to >= 0 else 0.0
    side = math.copysign(1.0, metres)
    if along == LINE:
        if boxes:
            metres = gap_between(body, other) if to >= 0 else distance_to_box(body, x, y)
        return math.copysign(metres, dx * body.cos + dy * body.sin), closing
    if boxes:
        reach = extent(body, cos, sin) + (extent(other, its_cos, its_sin) if to >= 0 else 0.0)
        metres = side * max(abs(metres) - reach, 1e-6)
    return metres, side * closing
