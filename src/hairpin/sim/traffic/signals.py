"""Lights that take turns, in place of logged ones, for traffic that outlasts a log.

A log has a few seconds of the lights that the recording car could see. So its junctions are found
from where lanes cross, and each approach gets a light and a phase of its own, as in a town.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hairpin.arrays import Floats, Ints
from hairpin.maps.geometry import interpolate, stations, tangents
from hairpin.maps.scene import Lane, LaneKind, Light, Scene, Signal

_SPACING = 1.0  # metres between the points of lanes that are compared
_PARALLEL = np.cos(np.radians(35))
_LONGEST_IN_JUNCTION, _ONE_JUNCTION = 80.0, 25.0  # metres


def with_timed_lights(scene: Scene) -> Scene:
    """Return the scene with a controller at each junction whose log shows red or green."""
    logged = [each for each in scene.signals if each.states is not None]
    if scene.log is None or not logged:
        return scene
    lines = {each.lane: each.station for each in logged}
    lit = [each.lane for each in logged if is_lit(each)]
    junctions = _junctions(scene.lanes, lines)
    signed = {sign.lane for sign in scene.stop_signs}
    lanes, signals = list(scene.lanes), []
    for junction in np.unique(junctions[lit]).tolist():
        members = np.flatnonzero(junctions == junction).tolist()
        for lane in members:
            if lines.get(lane, 0.0) < lanes[lane].length / 2:  # or else it only leads up to it
                lanes[lane] = replace(lanes[lane], junction=junction)
        inner = {onward for lane in members for onward in scene.lanes[lane].successors}
        entries = [x for x in members if x in lines or (x not in inner and x not in signed)]
        approaches: list[Floats] = []
        for lane in entries:
            station = lines.get(lane, 0.0)
            heading = _points(scene.lanes[lane], np.array([station]))[0, 3:]
            phase = next((i for i, x in enumerate(approaches) if x @ heading > _PARALLEL), None)
            if phase is None:
                phase = len(approaches)
                approaches.append(heading)
            signals.append(Signal(lane, station, junction=junction, phase=phase))
    return scene.replace(lanes=tuple(lanes), signals=tuple(signals))


def is_lit(signal: Signal) -> bool:
    return signal.states is None or bool(np.isin(signal.states, (Light.GREEN, Light.RED)).any())


def _junctions(lanes: tuple[Lane, ...], lines: dict[int, float]) -> Ints:
    """[lanes] a label that is shared by lanes that cross, fork or start at neighbouring lights."""
    chosen = [
        index
        for index, lane in enumerate(lanes)
        if index in lines or (lane.kind == LaneKind.DRIVING and lane.length < _LONGEST_IN_JUNCTION)
    ]
    parts = [_points(lanes[x], np.arange(0, lanes[x].length, _SPACING)) for x in chosen]
    points, owners = np.vstack(parts), np.repeat(chosen, [len(part) for part in parts])
    a, b = KDTree(points[:, :3]).query_pairs(_SPACING, output_type="ndarray").T
    crosses = np.abs((points[a, 3:] * points[b, 3:]).sum(axis=1)) < _PARALLEL
    starts = np.array([part[0, :3] for part in parts])
    forks = KDTree(starts).query_pairs(_SPACING / 2, output_type="ndarray")
    places = np.vstack([_points(lanes[x], np.array([at]))[:, :3] for x, at in lines.items()])
    abreast = KDTree(places).query_pairs(_ONE_JUNCTION, output_type="ndarray")
    pairs = np.vstack(
        [np.c_[owners[a], owners[b]][crosses], np.take(chosen, forks), np.take([*lines], abreast)]
    )
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(lanes), len(lanes)))
    return np.asarray(connected_components(graph, directed=False)[1])


def _points(lane: Lane, at: Floats) -> Floats:
    """[n, 5] x, y, z and the direction of a lane, at n distances along it."""
    columns = np.column_stack([lane.centre, lane.elevation, tangents(lane.centre)])
    return interpolate(at, stations(lane.centre), columns)
