"""Lanes as a graph of short straight nodes, and the stop lines on them.

After the lanes' nodes come pedestrians' crossings, and then chains that only one agent follows:
the path of each logged agent, and a scene's route.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.maps.geometry import stations
from hairpin.maps.polylines import (
    count_within,
    find_corners,
    interpolate_lines,
    measure_stations,
    owners_of,
)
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
    if scene.log is not None and len(moving := movers(scene.log)):
        chains.append(_path_nodes(scene.log, moving, origin, stops, len(chains[0])))
    nodes = _set_stations(np.concatenate(chains, dtype=NODE))
    # Real junctions have so many lanes that cars spawned across them would lock each other in.
    nodes["kept_clear"] = nodes["junction"] & (scene is not as_logged)
    return nodes


def build_route_nodes(route: Route, origin: Floats, stops: Records, first: int) -> Records:
    """Return a chain to follow its scene's `first` nodes. `before` counts from its own start."""
    points = np.column_stack([route.points - origin, route.elevation, route.half_widths])
    nodes = _set_stations(_chains_across([points], stops, first)[0])
    middles = np.searchsorted(stations(route.points), nodes["before"] + nodes["length"] / 2) - 1
    nodes["limit"], nodes["junction"] = route.speed_limits[middles], route.in_junction[middles]
    nodes["kind"], nodes["log_index"] = PATH, np.iinfo(np.int32).max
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
    lines: list[Signal | StopSign] = [*signals, *signs]
    origin, at = origin_of(Scene("", "", lanes)), np.array([x.station for x in lines], np.float32)
    order = np.argsort([lane.kind for lane in lanes], kind="stable")
    places, ordered = np.argsort(order), [lanes[index] for index in order]
    crossed = places[[x.lane for x in lines]], at, np.arange(len(lines))
    points, sizes = _lane_points(ordered, origin)
    nodes, counts = _chains(points, sizes, *crossed, 0)
    nodes["kind"], nodes["log_index"] = np.repeat([lane.kind for lane in ordered], counts), -1
    nodes["limit"] = np.repeat([lane.speed_limit or 0 for lane in ordered], counts)
    nodes["junction"] = np.repeat([lane.junction is not None for lane in ordered], counts)
    firsts, lasts = (counts.cumsum() - counts)[places], counts.cumsum()[places] - 1
    branches, following = nodes["branches"], nodes["next"]
    for last, onward in zip(lasts, _preferred_successors(lanes, nodes[lasts]), strict=True):
        branches[last], following[last, : len(onward)] = len(onward), firsts[onward]
    return _add_crossings(nodes)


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


def _lane_points(lanes: Sequence[Lane], origin: Floats) -> tuple[Floats, Ints]:
    """Return all lanes' points [n, 4] as `_chains` takes them. A closed one repeats its first."""

    def join(name: str) -> Floats:
        parts = ((getattr(lane, name), lane.closed) for lane in lanes)
        return np.concatenate([np.r_[x, x[:1]] if closed else x for x, closed in parts])

    half_widths = (join("left_width") + join("right_width")) / 2
    points = np.column_stack([join("centre") - origin, join("elevation"), half_widths])
    return points, np.array([len(lane.centre) + lane.closed for lane in lanes])


def _path_nodes(log: Log, agents: Ints, origin: Floats, stops: Records, first: int) -> Records:
    nodes, counts = _chains_across([_path(log, agent, origin) for agent in agents], stops, first)
    fastest = np.linalg.norm(log.velocities[agents], axis=2).max(axis=1)
    nodes["kind"], nodes["log_index"] = PATH, agents.repeat(counts)
    nodes["limit"] = np.maximum(fastest, 1.0).repeat(counts)
    return nodes


def _path(log: Log, agent: int, origin: Floats) -> Floats:
    """Return a logged path without jitter, run on straight so that a point always lies ahead."""
    _, width, height = log.sizes[agent].tolist()
    logged = (log.positions[agent, log.valid[agent]] - (*origin, height / 2)).tolist()
    kept = [[*logged[0], width]]
    for x, y, z in logged:
        if math.hypot(x - kept[-1][0], y - kept[-1][1]) > _PATH_SPACING:
            kept.append([x, y, z, width])
    points = np.array([*kept, kept[-1]])
    onward = (points[-2, :3] - points[-3, :3]) * (1, 1, 0)
    points[-1, :3] += onward / np.linalg.norm(onward) * _PATH_RUN_OUT
    return points


def _chains_across(lines: Sequence[Floats], stops: Records, first: int) -> tuple[Records, Ints]:
    """Make the chains of `lines` [n, 4], with the stop lines that each crosses their way."""
    points, counts = np.concatenate(lines), np.array([len(line) for line in lines])
    owners = owners_of(counts)
    dx = points[:, :1] - (stops["ax"] + stops["bx"]) / 2
    dy = points[:, 1:2] - (stops["ay"] + stops["by"]) / 2
    past, aside = dx * stops["cos"] + dy * stops["sin"], dy * stops["cos"] - dx * stops["sin"]
    within = np.minimum(np.abs(aside[:-1]), np.abs(aside[1:])) < stops["half_width"]
    within &= np.abs(points[1:, 2:3] - stops["z"]) <= LEVEL_GAP
    within &= (owners[:-1] == owners[1:])[:, None]
    stretch, which = np.nonzero((past[:-1] < 0) & (past[1:] >= 0) & within)
    crossed_at = measure_stations(points, counts)[stretch] - past[stretch, which]
    return _chains(points, counts, owners[stretch], crossed_at, which, first)


def _chains(
    points: Floats, counts: Ints, stop_owners: Ints, stop_stations: Floats, stops: Ints, first: int
) -> tuple[Records, Ints]:
    """Make nodes along lines of `points` [n, 4] (x, y, z, half width), and count each line's.

    One ends at each stop line. They are numbered from `first`, and each line's last leads nowhere.
    """
    along = measure_stations(points, counts)
    lengths = along[counts.cumsum() - 1][stop_owners]
    stop_stations = np.clip(stop_stations, np.minimum(_SHORTEST, lengths), lengths)
    kept = find_corners(points[:, :3] * (1, 1, 0.1), counts, _TOLERANCE)
    corners = np.r_[owners_of(counts)[kept], stop_owners], np.r_[along[kept], stop_stations]
    cut_owners, cuts = _cut_between(*corners)
    ends = interpolate_lines(cuts, cut_owners, along, counts, points)
    starts = np.flatnonzero(np.diff(cut_owners) == 0)
    a, b, owners = ends[starts], ends[starts + 1], cut_owners[starts]
    sizes, steps = np.bincount(owners, minlength=len(counts)), b[:, :2] - a[:, :2]
    bounds, headings = np.append(0, sizes.cumsum()), np.arctan2(steps[:, 1], steps[:, 0])
    for line in set(owners[1:][(np.abs(np.diff(headings)) >= np.pi) & (np.diff(owners) == 0)]):
        own = slice(bounds[line], bounds[line + 1])
        headings[own] = np.unwrap(headings[own])

    nodes = np.zeros(len(steps), NODE)
    nodes["ax"], nodes["ay"], nodes["az"], nodes["half_width"] = a.T
    nodes["bx"], nodes["by"], nodes["bz"] = b[:, :3].T
    nodes["cos"], nodes["sin"] = np.cos(headings), np.sin(headings)
    nodes["length"] = np.maximum(np.linalg.norm(steps, axis=1), 1e-4)
    # Turning over a few metres, so that a kink between short nodes is not taken for a hairpin.
    middles = (cuts[starts] + cuts[starts + 1]) / 2
    ahead, behind = (
        interpolate_lines(middles + x, owners, middles, sizes, headings[:, None]) for x in (2, -2)
    )
    nodes["bend"], nodes["stop"] = np.abs(ahead - behind)[:, 0] / 4, -1
    finishes = cuts[starts + 1]
    for line, station, stop in zip(stop_owners, stop_stations, stops, strict=True):
        own = slice(bounds[line], bounds[line + 1])
        nodes["stop"][own][np.abs(finishes[own] - station).argmin()] = stop
    nodes["branches"], nodes["next"][:, 0] = 1, first + np.arange(1, len(nodes) + 1)
    nodes["branches"][bounds[1:] - 1] = 0
    return nodes, sizes


def _cut_between(owners: Ints, corners: Floats) -> tuple[Ints, Floats]:
    """Return the lines and stations of the nodes' ends: the corners, and even steps between."""
    places = np.unique(owners + 1j * corners)  # sorted by line, then by station
    is_last = np.diff(places.real, append=np.inf) > 0
    kept = is_last | (np.diff(places.imag, append=0) > 1e-4) | (places.imag == 0)
    owners, corners, is_last = places.real[kept].astype(int), places.imag[kept], is_last[kept]
    gaps = np.diff(corners, append=0)
    pieces = np.where(is_last, 1, np.ceil(gaps / _LONGEST)).astype(int)
    cuts = (gaps / pieces).repeat(pieces) * count_within(pieces) + corners.repeat(pieces)
    return owners.repeat(pieces), cuts


def _preferred_successors(lanes: Sequence[Lane], last_nodes: Records) -> list[list[int]]:
    """Order each lane's successors straightest first, and drop dead ends if there is a choice."""
    links = [[index] if lane.closed else list(lane.successors) for index, lane in enumerate(lanes)]
    endless, cos, sin = _lead_to_a_loop(links), last_nodes["cos"], last_nodes["sin"]
    preferred = []
    for index, onward in enumerate(links):
        onward = [lane for lane in onward if endless[lane]] or onward
        turn = {lane: -(cos[lane] * cos[index] + sin[lane] * sin[index]) for lane in onward}
        preferred.append(sorted(turn, key=turn.__getitem__)[:MOST_BRANCHES])
    return preferred


def _lead_to_a_loop(links: Sequence[Sequence[int]]) -> list[bool]:
    """Strike out the dead ends, and then the lanes that lead only to what has been struck out."""
    ways_on, before = [len(onward) for onward in links], defaultdict(list)
    for lane, onward in enumerate(links):
        for following in onward:
            before[following].append(lane)
    dead_ends = [lane for lane, count in enumerate(ways_on) if not count]
    while dead_ends:
        for lane in before[dead_ends.pop()]:
            ways_on[lane] -= 1
            if not ways_on[lane]:
                dead_ends.append(lane)
    return [count > 0 for count in ways_on]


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
