"""A moment in traffic as a scenario: the followed car is the ego, and the others do as they did."""

from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.base import validate
from hairpin.config.scenario import Scenario
from hairpin.config.scenario.places import MOST_ACTORS
from hairpin.errors import InputError
from hairpin.maps.cache import SceneRef
from hairpin.maps.collection import Entry, Routed, scenario_of
from hairpin.maps.scene import AgentKind
from hairpin.maps.sets import Generated
from hairpin.report.live.world import World
from hairpin.sim.world_view import RoadUsers

_SECONDS = 10.0
_REACH = 50.0  # metres from the ego, within which a road user has to come
_ROUTE_METRES, _SHORTEST_PATH = 200.0, 1.0
_POINT_SECONDS = 0.2  # between the points of a replayed path


def find_road(entry: Entry) -> dict[str, Any] | None:
    """Name a map as a scenario's `road`, if a scenario can."""
    entry = entry.town if isinstance(entry, Routed) else entry
    if scenario := scenario_of(entry):
        return scenario.road.model_dump(exclude_defaults=True)
    if isinstance(entry, Generated):
        return {"town": entry.seed} if entry.generator == "towns" else None
    if isinstance(entry, SceneRef) and not entry.is_track:
        return {"file": str(entry.path), "scene": entry.name}
    return None


def as_scenario(world: World, ego: int) -> Scenario:
    if (road := find_road(world.entry)) is None:
        raise InputError(
            "Only a moment in a town, a scenario or a map file's traffic can be saved."
        )
    if world.ending:
        raise InputError("The episode is over. Rewind to where the scenario should begin.")
    future, seconds = world.foresee(_SECONDS), world.sim.step_seconds
    now, own = future[0], _trace(future, ego, seconds)
    others = [x for x in np.flatnonzero(now.present).tolist() if x != ego]
    paths = {index: _trace(future, index, seconds) for index in others}
    gaps = {
        index: np.linalg.norm(path[:, None] - own, axis=2).min() for index, path in paths.items()
    }
    nearest = [index for index in sorted(gaps, key=gaps.__getitem__) if gaps[index] < _REACH]
    actors = {}
    for index in sorted(nearest[:MOST_ACTORS]):
        kind, path = AgentKind(now.kinds[index]).name.lower(), paths[index]
        actor = _describe_body(now, index, path) | {"kind": kind}
        if kind == "vehicle" and _is_following(now, index, ego):
            actor["driver"] = "idm"  # A replay would run into an ego that brakes sooner.
        elif np.linalg.norm(path - path[0], axis=1).max() > _SHORTEST_PATH:
            steps = np.arange(0, len(path), max(round(_POINT_SECONDS / seconds), 1))
            steps = np.union1d(steps, [len(path) - 1])
            actor["path"] = path[steps].round(2).tolist()
            actor["times"] = (steps * seconds).round(3).tolist()
        actors[f"{kind}{index}"] = actor
    way = world.view.route(ego, _ROUTE_METRES, 101)
    if (logged := world.view.logged_path(ego)) is not None:
        way = logged.positions[logged.now :][logged.valid[logged.now :]]
    ahead = _describe_body(now, ego, way if len(way) > 2 else own)
    return validate(Scenario, {"road": road, "seconds": _SECONDS, "ego": ahead, "actors": actors})


def _trace(future: list[RoadUsers], index: int, seconds: float) -> Floats:
    """Return a road user's positions [steps, 2], until it leaves or is put elsewhere."""
    path = np.array([users.positions[index] for users in future])
    speeds = np.abs([users.speeds[index] for users in future])
    goes_on = np.linalg.norm(np.diff(path, axis=0), axis=1) < 2 * speeds[:-1] * seconds + 2
    goes_on &= np.array([users.present[index] for users in future[1:]], bool)
    return path[: 1 + int(np.logical_and.accumulate(goes_on).sum())]


def _describe_body(now: RoadUsers, index: int, way: Floats) -> dict[str, Any]:
    """Give a road user a path that sets off as it is heading, and then joins `way` [n, 2]."""
    start, heading = now.positions[index], now.headings[index]
    path = [start, start + _SHORTEST_PATH * np.array([np.cos(heading), np.sin(heading)])]
    for point in way[np.linalg.norm(way - start, axis=1) > 5 * _SHORTEST_PATH]:
        if np.linalg.norm(point - path[-1]) > _SHORTEST_PATH:
            path.append(point)
    length, width = now.sizes[index].round(2).tolist()
    speed = round(max(float(now.speeds[index]), 0), 2)
    return {"path": np.round(path, 2).tolist(), "speed": speed, "length": length, "width": width}


def _is_following(now: RoadUsers, index: int, ego: int) -> bool:
    turn = np.exp(-1j * now.headings[ego])
    offset = (now.positions[index] - now.positions[ego]) @ (1, 1j) * turn
    is_aligned = np.cos(now.headings[index] - now.headings[ego]) > 0.8
    return bool(is_aligned and offset.real < 0 and abs(offset.imag) < now.sizes[ego, 1])
