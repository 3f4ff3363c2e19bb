"""Lanes as a graph of short straight nodes, and the stop lines on them.

After the lanes' nodes come pedestrians' crossings, and then chains that only one agent follows:
the path of each logged agent, and a scene's route.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.maps.geometry import interpolate, simplify, stations
from hairpin.maps.scene import Lane, LaneKind, Log, Route, Scene, Signal, StopSign
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Records, record_type
from hairpin.sim.map_tables import origin_of
from hairpin.sim.traffic.signals import add_timed_lights, build_stop_lines

MOST_BRANCHES = 4
PATH = 4  # a node's kind is a LaneKind, CROSSING or this

NODE = record_type(
    ax="f4",
    ay="f4",
    bx="f4",
    by="f4",
    az="f4",
    bz="f4",
    cos="f4",
    sin="f4",
    length="f4",
    half_width="f4",
    limit="f4",  # m/s, or 0 if unknown
    bend="f4",  # unsigned curvature, 1/m
    stop="i4",  # the stop line at its end, or -1
    branches="i4",
    next=("i4", (MOST_BRANCHES,)),  # indices within the scene, the straightest first
    kind="i2",
    junction="?",
    kept_clear="?",  # nobody is spawned on it
    log_index="i4",  # whose path it is, or -1
    before="f8",  # metres of the nodes before it, which are sorted by kind
)
_LONGEST, _TOLERANCE, _SHORTEST = 8.0, 0.05, 0.02
_PATH_SPACING, _PATH_RUN_OUT = 1.5, 30.0

CROSSING = 3  # a kind of node, after those of lanes
_CROSSING_SPACING, _NARROWEST, _WIDEST = 40.0, 6.0, 22.0  # metres


def build_network(scene: Scene, timed: bool = False) -> Records:
    as_logged, scene = scene, add_timed_lights(scene) if timed else scene
    origin, stops = origin_of(scene), build_stop_lines(scene)
    chains = [_lane_graph(scene.lanes, scene.signals, scene.stop_signs)]
    if scene.log is not None:
        for log_index in movers(scene.log):
            chains.append(_path_nodes(scene.log, log_index, origin, stops))
            _link(chains[-1], sum(map(len, chains[:-1])))
    nodes = _set_stations(np.concatenate(chains, dtype=NODE))
    # Real junctions have so many lanes that cars spawned across them would lock each other in.
    nodes["kept_clear"] = nodes["junction"] & (scene is not as_logged)
    return nodes


def build_route_nodes(route: Route, origin: Floats, stops: Records, first: int) -> Records:
    """Return a chain to follow its scene's `first` nodes. `before` counts from its own start."""
    points = np.column_stack([route.points - origin, route.elevation, route.half_widths])
    nodes = _set_stations(_chain(points, *_stops_crossed(points, stops)))
    middles = np.searchsorted(stations(route.points), nodes["before"] + nodes["length"] / 2) - 1
    nodes["limit"], nodes["junction"] = route.speed_limits[middles], route.in_junction[middles]
    nodes["kind"], nodes["log_index"] = PATH, np.iinfo(np.int32).max
    _link(nodes, first)
    return nodes


def is_lane(nodes: Records) -> Bools:
    return np.asarray(nodes["kind"] < CROSSING)


def movers(log: Log) -> Ints:
    """Return the indices of the agents whose logs lead somewhere."""
    starts = log.positions[np.arange(len(log.ids)), log.valid.argmax(axis=1), :2]
    reach = np.linalg.norm(log.positions[..., :2] - starts[:, None], axis=2) * log.valid
    return np.flatnonzero(reach.max(axis=1) > _PATH_SPACING)


@lru_cache(1)  # generated logs come in runs that share a town
def _lane_graph(
    lanes: tuple[Lane, ...], signals: tuple[Signal, ...], signs: tuple[StopSign, ...]
) -> Records:
    if not lanes:
        return np.empty(0, NODE)
    roads = Scene("", "", lanes, signals=signals, stop_signs=signs)
    origin, stops = origin_of(roads), build_stop_lines(roads)
    chains = [
        _lane_nodes(lane, origin, stops, np.flatnonzero(stops["lane"] == index))
        for index, lane in enumerate(lanes)
    ]
    order = np.argsort([lane.kind for lane in lanes], kind="stable")
    firsts = np.zeros(len(chains), int)
    firsts[order] = np.cumsum([0] + [len(chains[index]) for index in order[:-1]])
    for index, onward in enumerate(_preferred_successors(lanes, chains)):
        _link(chains[index], firsts[index], list(firsts[onward]))
    return _add_crossings(np.concatenate([chains[index] for index in order], dtype=NODE))


def _link(chain: Records, first: int, onward: Sequence[int] = ()) -> None:
    """Lead each node of a chain that starts at index `first` to the next, and the last `onward`."""
    chain["branches"], chain["branches"][-1] = 1, len(onward)
    chain["next"][:, 0] = first + np.arange(1, len(chain) + 1)
    chain["next"][-1, : len(onward)] = onward


def _set_stations(nodes: Records) -> Records:
    nodes["before"] = np.cumsum(nodes["length"], dtype=float) - nodes["length"]
    return nodes


def _add_crossings(nodes: Records) -> Records:
    """Add a node for each crossing, as the second way on from its sidewalk."""
    leave, join = crossing_places(nodes).T
    crossings = np.zeros(len(leave), NODE)
    for axis in "xyz":
        crossings[f"a{axis}"] = nodes[f"b{axis}"][leave]
        crossings[f"b{axis}"] = nodes[f"a{axis}"][join]
    dx, dy = crossings["bx"] - crossings["ax"], crossings["by"] - crossings["ay"]
    crossings["length"] = lengths = np.hypot(dx, dy)
    crossings["cos"], crossings["sin"], crossings["half_width"] = dx / lengths, dy / lengths, 1
    crossings["kind"], crossings["log_index"], crossings["stop"] = CROSSING, -1, -1
    crossings["branches"], crossings["next"][:, 0] = 1, join
    nodes["branches"][leave], nodes["next"][leave, 1] = 2, len(nodes) + np.arange(len(leave))
    return np.concatenate([nodes, crossings], dtype=NODE)


def _lane_nodes(lane: Lane, origin: Floats, stops: Records, own: Ints) -> Records:
    points = np.column_stack([lane.centre - origin, lane.elevation])
    points = np.column_stack([points, (lane.left_width + lane.right_width) / 2])
    points = np.vstack([points, points[:1]]) if lane.closed else points
    nodes = _chain(points, stops["station"][own], own)
    nodes["kind"], nodes["limit"], nodes["log_index"] = lane.kind, lane.speed_limit or 0, -1
    nodes["junction"] = lane.junction is not None
    return nodes


def _path_nodes(log: Log, log_index: int, origin: Floats, stops: Records) -> Records:
    """Return a logged path without jitter, run on straight so that a point always lies ahead."""
    logged = log.positions[log_index, log.valid[log_index]] - (*origin, log.sizes[log_index, 2] / 2)
    kept = [logged[0].tolist()]
    for point in logged.tolist():
        if math.dist(point[:2], kept[-1][:2]) > _PATH_SPACING:
            kept.append(point)
    onward = np.subtract(kept[-1], kept[-2]) * (1, 1, 0)
    kept.append(kept[-1] + onward / np.linalg.norm(onward) * _PATH_RUN_OUT)
    points = np.column_stack([kept, np.full(len(kept), log.sizes[log_index, 1])])
    nodes = _chain(points, *_stops_crossed(points, stops))
    nodes["kind"], nodes["log_index"] = PATH, log_index
    nodes["limit"] = max(np.linalg.norm(log.velocities[log_index], axis=1).max(), 1.0)
    return nodes


def _stops_crossed(points: Floats, stops: Records) -> tuple[Floats, Ints]:
    """Return where along a line [n, 3] it crosses stop lines their way, and which ones."""
    dx = points[:, :1] - (stops["ax"] + stops["bx"]) / 2
    dy = points[:, 1:2] - (stops["ay"] + stops["by"]) / 2
    past, aside = dx * stops["cos"] + dy * stops["sin"], dy * stops["cos"] - dx * stops["sin"]
    within = np.minimum(np.abs(aside[:-1]), np.abs(aside[1:])) < stops["half_width"]
    within &= np.abs(points[1:, 2:3] - stops["z"]) <= LEVEL_GAP
    stretch, which = np.nonzero((past[:-1] < 0) & (past[1:] >= 0) & within)
    return stations(points[:, :2])[stretch] - past[stretch, which], which


def _chain(points: Floats, stop_stations: Floats, stops: Ints) -> Records:
    """Make nodes along `points` [n, 4] (x, y, z, half width), one ending at each stop line."""
    along = stations(points[:, :2])
    corners = along[simplify(points[:, :3] * (1, 1, 0.1), _TOLERANCE)]
    stop_stations = np.clip(stop_stations, min(_SHORTEST, along[-1]), along[-1])
    corners = np.union1d(corners, stop_stations)
    corners = corners[np.append(np.diff(corners) > 1e-4, True) | (corners == 0)]
    pieces = np.append(0, np.ceil(np.diff(corners) / _LONGEST).cumsum())
    cuts = np.interp(np.arange(pieces[-1] + 1), pieces, corners)
    ends = interpolate(cuts, along, points)
    steps = np.diff(ends[:, :2], axis=0)
    headings = np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))
    nodes = np.zeros(len(steps), NODE)
    nodes["ax"], nodes["ay"], nodes["az"], nodes["half_width"] = ends[:-1].T
    nodes["bx"], nodes["by"], nodes["bz"] = ends[1:, :3].T
    nodes["cos"], nodes["sin"] = np.cos(headings), np.sin(headings)
    nodes["length"] = np.maximum(np.linalg.norm(steps, axis=1), 1e-4)
    # Turning over a few metres, so that a kink between short nodes is not taken for a hairpin.
    middles = (cuts[:-1] + cuts[1:]) / 2
    turned = np.interp(middles + 2, middles, headings) - np.interp(middles - 2, middles, headings)
    nodes["bend"], nodes["stop"] = np.abs(turned) / 4, -1
    nodes["stop"][np.abs(cuts[1:, None] - stop_stations).argmin(axis=0)] = stops
    return nodes


def _preferred_successors(lanes: Sequence[Lane], chains: Sequence[Records]) -> list[list[int]]:
    """Order each lane's successors straightest first, and drop dead ends if there is a choice."""
    links = [[index] if lane.closed else list(lane.successors) for index, lane in enumerate(lanes)]
    endless = _lead_to_a_loop(links)
    preferred = []
    for chain, onward in zip(chains, links, strict=True):
        onward = [lane for lane in onward if endless[lane]] or onward
        cos, sin = chain["cos"][-1], chain["sin"][-1]
        turn = {i: -(chains[i]["cos"][-1] * cos + chains[i]["sin"][-1] * sin) for i in onward}
        preferred.append(sorted(turn, key=turn.__getitem__)[:MOST_BRANCHES])
    return preferred


def _lead_to_a_loop(links: Sequence[Sequence[int]]) -> Bools:
    count = len(links)
    pairs = [(to, lane) for lane, onward in enumerate(links) for to in onward]

    def graph() -> csr_array:
        ends = np.array(pairs, int).reshape(-1, 2).T
        return csr_array((np.ones(len(pairs)), tuple(ends)), (count + 1, count + 1))

    parts = connected_components(graph(), connection="strong")[1]
    pairs += [(count, lane) for to, lane in pairs if parts[to] == parts[lane]]
    return np.isin(np.arange(count), breadth_first_order(graph(), count)[0])


def crossing_places(nodes: Records) -> Ints:
    """Return pairs [n, 2] of sidewalk nodes: one to leave at its end, one to join at its start.

    There is at most one for every 40 m of sidewalk.
    """
    walks = np.flatnonzero(nodes["kind"] == LaneKind.SIDEWALK)
    starts, ends = (np.column_stack([nodes[end + axis] for axis in "xyz"]) for end in "ab")
    forward = np.column_stack([nodes["cos"], nodes["sin"], np.zeros(len(nodes))])
    stretches = nodes["length"][walks].cumsum() // _CROSSING_SPACING
    spaced = walks[np.unique(stretches, return_index=True)[1]]
    spaced = spaced[nodes["branches"][spaced] == 1]
    if not len(spaced):
        return np.empty((0, 2), int)
    roads, places = KDTree(ends[nodes["kind"] == LaneKind.DRIVING]), []
    nearby = KDTree(starts[walks]).query_ball_point(ends[spaced], _WIDEST)
    for node, found in zip(spaced, nearby, strict=True):
        near = walks[sorted(found)]
        across = starts[near] - ends[node]
        widths = np.linalg.norm(across, axis=1)
        fits = (forward[near] @ forward[node] < -0.95) & (widths > _NARROWEST)
        fits &= (np.abs(across @ forward[node]) < 0.4 * widths) & (np.abs(across[:, 2]) < 1)
        fits &= roads.query(ends[node] + across / 2)[0] < widths / 2 - 1
        if fits.any():
            places.append((node, near[fits][widths[fits].argmin()]))
    return np.array(places, int).reshape(-1, 2)
