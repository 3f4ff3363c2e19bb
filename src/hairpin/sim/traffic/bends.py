"""Tight bends, in which a vehicle sweeps a wider path than its own width.

Its side cuts the inside of the bend, and its nose swings out. IDM drivers therefore keep away from
the road's edge there, and take turns with oncoming traffic where the road is too narrow for two.
"""

from hairpin.sim.contact import on_same_level
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, cell_at, members_of
from hairpin.sim.traffic.logs import VEHICLE
from hairpin.sim.traffic.route import following, point_on

_TIGHT = 0.06  # curvature, 1/m
# The metres that pure pursuit sweeps on either side, as shares of length² * curvature.
_CUT, _SWING = 0.13, 0.32
_CLEARANCE, _FURTHEST_SHIFT, _EDGE_REACH = 0.35, 1.2, 6.5  # metres
_LARGE_LENGTH, _LARGE_WIDTH = 5.4, 2.1  # metres, of a car that may come the other way
_BEHIND = 3.0  # metres past a bend within which a vehicle still runs wide
_SAME_BEND = 15.0  # metres between the tightest points of two lanes
WAITING_ROOM = 9.0  # metres before a bend that an oncoming vehicle needs to get back in lane


@kernel
def next_bend(nodes: Records, driver: Record, horizon: float) -> tuple[float, int, float]:
    """Metres to the next tight bend on a route, its tightest node, and 1 if it turns left, or -1.

    A bend is 0 m away until it is well behind. The node is -1 if none starts within `horizon`.
    """
    node, forks, metres = driver.node, driver.forks, -driver.along
    while metres > -_BEHIND and node > 0 and _leads_only_to(nodes[node - 1], node):
        node -= 1
        metres -= nodes[node].length
    previous, start, apex, side = node, 0.0, -1, 1.0
    while node >= 0 and metres < horizon + (_SAME_BEND if apex >= 0 else 0.0):
        here = nodes[node]
        onward, forks = following(nodes, node, forks, driver.route_seed)
        if here.bend > _TIGHT:
            if apex < 0:
                start = max(metres, 0.0)
            if apex < 0 or here.bend > nodes[apex].bend:
                before, after = nodes[previous], nodes[onward if onward >= 0 else node]
                apex, side = node, 1.0 if before.cos * after.sin > before.sin * after.cos else -1.0
        elif apex >= 0:
            break
        previous, node, metres = node, onward, metres + here.length
    return start, apex, side


@kernel
def shift_from_edge(body: Record, apex: Record, side: float, edges: Layer, scene: int) -> float:
    """Metres to the left of its lane's centre at which a vehicle clears the edges in a bend."""
    left, right = _room_beside(body, apex, edges, scene)
    inside, outside = (left, right) if side > 0 else (right, left)
    needed, sweep = body.width / 2 + _CLEARANCE, body.length**2 * apex.bend
    least, most = needed + _SWING * sweep - outside, inside - needed - _CUT * sweep
    inwards = min(max(least, 0.0), most) if least <= most else (least + most) / 2
    return float(side * min(max(inwards, -_FURTHEST_SHIFT), _FURTHEST_SHIFT))


@kernel
def gap_to_wait(
    bodies: Records, drivers: Records, index: int, nodes: Records, start: float, apex: Record
) -> float:
    """Metres from a vehicle's front to where it lets an oncoming one through a bend, or 1e6.

    The bend begins `start` metres ahead. Of two vehicles, the one that is nearer to it goes first.
    """
    body = bodies[index]
    if start <= 0:
        return 1e6
    for other_index in range(len(bodies)):
        other, driver = bodies[other_index], drivers[other_index]
        if not other.present or other_index == index or other.kind != VEHICLE or driver.node < 0:
            continue
        its_node = next_bend(nodes, driver, start)[1]
        if its_node < 0:
            continue
        its = nodes[its_node]
        is_near = (its.ax - apex.ax) ** 2 + (its.ay - apex.ay) ** 2 < _SAME_BEND**2
        is_oncoming = its.cos * apex.cos + its.sin * apex.sin < 0.1
        sweeps = _SWING * (body.length**2 * apex.bend + other.length**2 * its.bend)
        is_too_close = sweeps + (body.width + other.width) / 2 > apex.half_width + its.half_width
        if is_near and is_oncoming and is_too_close:
            return float(start - body.length / 2 - WAITING_ROOM)
    return 1e6


@kernel
def is_narrow(body: Record, apex: Record, edges: Layer, scene: int) -> bool:
    """Whether a large car overhangs its lane in a bend, on a road with an edge on either side.

    The edges tell a road from a junction in maps that mark none.
    """
    if apex.junction or _SWING * _LARGE_LENGTH**2 * apex.bend + _LARGE_WIDTH / 2 < apex.half_width:
        return False
    left, right = _room_beside(body, apex, edges, scene)
    return bool(max(left, right) < _EDGE_REACH)


@kernel
def is_cramped(body: Record, driver: Record, nodes: Records, edges: Layer, scene: int) -> bool:
    """Whether a vehicle stands in or before a narrow bend, in the way of an oncoming one."""
    apex = next_bend(nodes, driver, body.length / 2 + WAITING_ROOM)[1]
    return bool(body.kind == VEHICLE and apex >= 0 and is_narrow(body, nodes[apex], edges, scene))


@kernel
def _leads_only_to(node: Record, onward: int) -> bool:
    return bool(node.branches == 1 and node.next[0] == onward)


@kernel
def _room_beside(body: Record, node: Record, edges: Layer, scene: int) -> tuple[float, float]:
    """Metres from the middle of a node to the nearest edge on its left, and on its right."""
    x, y = point_on(node, node.length / 2)
    grid, left, right = edges.grids[scene], _EDGE_REACH, _EDGE_REACH
    first_column, first_row = cell_at(grid, x - _EDGE_REACH, y - _EDGE_REACH)
    last_column, last_row = cell_at(grid, x + _EDGE_REACH, y + _EDGE_REACH)
    for row in range(first_row, last_row + 1):
        start = members_of(edges, grid, first_column, row)[0]
        for member in range(start, members_of(edges, grid, last_column, row)[1]):
            edge = edges.rows[edges.members[member]]
            a_ahead = (edge.ax - x) * node.cos + (edge.ay - y) * node.sin
            b_ahead = (edge.bx - x) * node.cos + (edge.by - y) * node.sin
            if (a_ahead < 0) != (b_ahead < 0) and on_same_level(body, edge):
                share = a_ahead / (a_ahead - b_ahead)
                dx = edge.ax + share * (edge.bx - edge.ax) - x
                dy = edge.ay + share * (edge.by - edge.ay) - y
                aside = dy * node.cos - dx * node.sin
                left, right = (min(left, aside), right) if aside > 0 else (left, min(right, -aside))
    return left, right
