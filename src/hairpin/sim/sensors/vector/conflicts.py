"""Who is in an agent's way, or about to cross it, measured along that way.

The nearest road users, each in the agent's own frame, do not say this. Round a bend the car ahead
is off to one side, just as an oncoming one is.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hairpin.arrays import Bools, Floats
from hairpin.sim.active_agents import INDEX, X, Y, Z, column, fill_columns
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, rows_of
from hairpin.sim.simd import SIMD_WIDTH, bits_at_most, larger, load, magnitude, store
from hairpin.sim.state import PEDESTRIAN, to_body_frame
from hairpin.sim.traffic.route import next_node, point_on
from hairpin.sim.traffic.state import TrafficState

LEADER, CROSSING, ON_FOOT = range(3)
CONFLICT_SIZE = 7
CONFLICTS_SIZE = 3 * CONFLICT_SIZE
# The way is cut at these metres, into as many straight pieces as are tested at once.
_STATIONS = (0, 2, 4, 6, 8, 10.5, 13, 16, 19, 22, 26, 30, 35, 40, 46, 53, 60)
_STATION, _X, _Y, _SECONDS, _GAP, _ALIKE, _ACROSS, _COST = range(8)  # rows of the scratch
_ROW = SIMD_WIDTH + 1
_MERGING = 15.0  # metres within which an agent is expected to be back on its lane's centre
_MARGIN, _OVERLAP = 0.3, 0.4  # metres beside an agent, and beyond the ends of each piece
_FORESIGHT = 4.0  # seconds for which others are expected to keep their velocities
_BEHIND, _ASIDE = 8.0, 45.0  # metres from the agent, and from the middle of its way
_METRES_A_SECOND = 5.0  # A conflict that is a second later counts as this much further.
_f: Any = np.float32  # a bare constant would make the arithmetic double precision


def allocate_scratch() -> Floats:
    scratch = np.zeros((_COST + 1, _ROW), np.float32)
    scratch[_STATION] = _STATIONS
    return scratch


@kernel
def observe_conflicts(
    state: TrafficState,
    wanted: Bools,
    network: Layer,
    columns: Floats,
    scratch: Floats,
    start: int,
    out: Floats,
) -> None:
    """Fill CONFLICTS_SIZE places from `start` in the `wanted` rows of `out` [worlds, slots, n]."""
    for w in range(len(state.worlds)):
        bodies, present = state.bodies[w, : state.episodes[w].bodies], -1
        nodes = rows_of(network, state.worlds[w].scene)
        for slot in range(state.episodes[w].controlled):
            if wanted[w, slot]:
                present = fill_columns(bodies, columns) if present < 0 else present
                _trace_way(nodes, bodies[slot], state.drivers[w, slot], scratch)
                _write_conflicts(bodies, slot, columns, present, scratch, out[w, slot, start:])


@inlined
def _trace_way(nodes: Records, body: Record, driver: Record, scratch: Floats) -> None:
    """Find the route's points in the body's frame, or those of the straightest lanes."""
    if driver.lane < 0 or driver.lane_cos < 0:
        for index in range(_ROW):
            scratch[_X, index], scratch[_Y, index] = scratch[_STATION, index], 0
        return
    seed = driver.route_seed if driver.routed else np.uint64(0)
    node, forks, passed = driver.lane, driver.forks, -driver.lane_along
    x, y = point_on(nodes[node], driver.lane_along)
    off_x, off_y = body.x - x, body.y - y
    for index in range(_ROW):
        metres = scratch[_STATION, index]
        while passed + nodes[node].length < metres:
            onward, more_forks = next_node(nodes, node, forks, seed)
            if onward < 0:
                break
            node, forks, passed = onward, more_forks, passed + nodes[node].length
        x, y = point_on(nodes[node], metres - passed)
        share = max(_f(1) - metres * _f(1 / _MERGING), _f(0))
        ahead, left = to_body_frame(body, x + share * off_x, y + share * off_y)
        scratch[_X, index], scratch[_Y, index] = ahead, left


@inlined
def _write_conflicts(
    bodies: Records, index: int, columns: Floats, present: int, scratch: Floats, rows: Floats
) -> None:
    body = bodies[index]
    for place in range(CONFLICTS_SIZE):
        rows[place] = 0
    scratch[_COST, LEADER] = scratch[_COST, CROSSING] = scratch[_COST, ON_FOOT] = 1e9
    ahead, left = scratch[_X, _ROW * 2 // 3], scratch[_Y, _ROW * 2 // 3]
    for first in range(0, present, SIMD_WIDTH):
        dx, dy = column(columns, X, first) - body.x, column(columns, Y, first) - body.y
        x, y = dx * body.cos + dy * body.sin, dy * body.cos - dx * body.sin
        near = bits_at_most((x - ahead) * (x - ahead) + (y - left) * (y - left), _ASIDE**2)
        near &= bits_at_most(-_BEHIND, x)
        near &= bits_at_most(magnitude(column(columns, Z, first) - body.z), 2 * LEVEL_GAP)
        while near:
            other, near = int(columns[INDEX, first + trailing_zeros(near)]), near & (near - 1)
            piece = -1 if other == index else _find_conflict(body, bodies[other], scratch)
            if piece >= 0:
                _keep_if_nearest(body, bodies[other], piece, scratch, rows)


@inlined
def _find_conflict(body: Record, other: Record, scratch: Floats) -> int:
    """Return the piece of the way that another is on, or else the first that it enters, or -1."""
    stations, xs, ys = (
        load(scratch, _STATION * _ROW),
        load(scratch, _X * _ROW),
        load(scratch, _Y * _ROW),
    )
    lengths = load(scratch, _STATION * _ROW + 1) - stations
    cos = (load(scratch, _X * _ROW + 1) - xs) / lengths
    sin = (load(scratch, _Y * _ROW + 1) - ys) / lengths
    x, y = to_body_frame(body, other.x, other.y)
    its_cos = other.cos * body.cos + other.sin * body.sin
    its_sin = other.sin * body.cos - other.cos * body.sin
    along, aside = (x - xs) * cos + (y - ys) * sin, (y - ys) * cos - (x - xs) * sin
    alike, across = cos * its_cos + sin * its_sin, cos * its_sin - sin * its_cos
    widths = magnitude(across) * other.length + magnitude(alike) * other.width + body.width
    clearance = larger(magnitude(aside) - 0.5 * widths - _MARGIN, 0)
    approach = across * aside * -other.speed / larger(magnitude(aside), 1e-3)
    seconds = clearance / larger(approach, 1e-3)
    along = along + alike * other.speed * seconds
    meets = bits_at_most(magnitude(along - 0.5 * lengths), 0.5 * lengths + _OVERLAP)
    meets &= bits_at_most(seconds, _FORESIGHT)
    if not meets:
        return -1
    depths = magnitude(alike) * other.length + magnitude(across) * other.width + body.length
    store(scratch, _GAP * _ROW, larger(stations + along - 0.5 * depths, 0))
    store(scratch, _SECONDS * _ROW, seconds)
    store(scratch, _ALIKE * _ROW, alike)
    store(scratch, _ACROSS * _ROW, across)
    return int(trailing_zeros((meets & bits_at_most(clearance, 0)) or meets))


@inlined
def _keep_if_nearest(
    body: Record, other: Record, piece: int, scratch: Floats, rows: Floats
) -> None:
    gap, seconds = scratch[_GAP, piece], scratch[_SECONDS, piece]
    kind = ON_FOOT if other.kind == PEDESTRIAN else CROSSING if seconds > 0 else LEADER
    cost = gap + _f(_METRES_A_SECOND) * seconds
    if cost >= scratch[_COST, kind]:
        return
    scratch[_COST, kind], row = cost, rows[kind * CONFLICT_SIZE :]
    closing = body.speed - other.speed * scratch[_ALIKE, piece]
    approach = min(max(closing, _f(0)), max(body.speed, _f(0)))
    lead = gap / max(body.speed, _f(1.5)) - seconds  # seconds by which the other is there first
    row[0], row[1] = _f(10) / (_f(10) + gap), min(max(closing * _f(0.1), _f(-8)), _f(8))
    row[2] = min(approach * approach / (_f(8) * gap + _f(0.8)), _f(2))  # braking needed, in 4 m/s²
    row[3], row[4] = _f(1) / (_f(1) + seconds), lead / (abs(lead) + _f(1.5))
    row[5], row[6] = scratch[_ALIKE, piece], scratch[_ACROSS, piece]
