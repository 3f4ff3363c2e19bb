"""Giving a search something to vary on any map: a scenario's ranges, or ones made for it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.config.base import validate
from hairpin.config.maps import ReaderSettings
from hairpin.config.scenario import Scenario
from hairpin.errors import InputError
from hairpin.maps.cache import SceneRef
from hairpin.maps.collection import Entry, load_entry
from hairpin.maps.geometry import simplify, stations
from hairpin.maps.scenarios.stage import Staged, stage_scenario
from hairpin.maps.scene import AgentKind, Lane, LaneKind, Log, Scene

Keys = dict[str, Any]

_MOST_VARIED, _MOST_KEPT, _JUNCTIONS_PER_TOWN = 4, 32, 8
_SPEED_SHARES, _SHIFT, _LEAD = (0.7, 1.3), 10.0, 2.0  # of the speed; metres; seconds
_NEAR, _JITTER, _SHORTEST_DRIVE = 30.0, 0.4, 10.0  # metres
_APPROACH, _CONFLICT, _UNSIGNED_SPEED = 120.0, 2.5, 13.9  # metres, metres, m/s
_MOST_LANES, _RUN_OUT, _ARRIVAL = 100, 12.0, 5.0  # lanes, metres, seconds


def find_scenarios(entry: Entry, settings: ReaderSettings, seed: int) -> list[Staged]:
    """Return scenarios with ranges for a map, or none if nobody is there to be met."""
    if isinstance(entry, Staged):
        source = entry.source
        if source.scenario.ranges():
            return [source]
        return [Staged(entry.name, _perturb(entry.scenario), entry.stage)]
    if not isinstance(entry, SceneRef) or entry.is_track:
        raise InputError(f"{entry.name} has no traffic. Name scenarios, logged scenes or towns.")
    scene, road = load_entry(entry), {"file": str(entry.path), "scene": entry.name}
    if scene.log is None:
        made = _at_junctions(scene, np.random.default_rng(seed))
        named = {f"{entry.name} junction {number}": keys for number, keys in enumerate(made, 1)}
    else:
        logged = _as_logged(scene.log) if scene.length else None
        named = {entry.name: logged} if logged else {}
    scenarios = {name: validate(Scenario, keys | {"road": road}) for name, keys in named.items()}
    return [stage_scenario(each, name, settings=settings) for name, each in scenarios.items()]


def _perturb(scenario: Scenario) -> Scenario:
    """Give ranges to the places, speeds and triggers of a scenario's actors."""
    ranges: Keys = {}
    moving = [x for x in scenario.actors.items() if x[1].speed or x[1].times or x[1].events]
    for name, actor in (moving or list(scenario.actors.items()))[:_MOST_VARIED]:
        key, place = f"actors.{name}", "at" if actor.has_way else "ahead"
        if actor.times:
            ranges |= {f"{key}.pace": _SPEED_SHARES, f"{key}.lead": (-_LEAD, _LEAD)}
            continue
        shift = _SHIFT / (5 if actor.kind == "pedestrian" else 1)
        ranges[f"{key}.{place}"] = [getattr(actor, place) + x for x in (-shift, shift)]
    values = scenario.model_dump(mode="json", include={"actors", "events"})
    for key, value in _timings(values, ""):
        if len(ranges) < 3 * _MOST_VARIED:
            ranges[key] = sorted(round(value * share, 3) for share in _SPEED_SHARES)
    return scenario.with_values(ranges)


def _timings(part: Any, key: str) -> Iterator[tuple[str, float]]:
    """Yield the speeds of actors, and the values that trigger their events, but for any of 0."""
    for name, child in part.items() if isinstance(part, dict) else enumerate(part):
        if name in ("speed", "time", "ttc", "headway") and child:
            yield f"{key}{name}", child
        elif isinstance(child, dict | list) and name not in ("path", "times", "route"):
            yield from _timings(child, f"{key}{name}.")


def _as_logged(log: Log) -> Keys | None:
    """The policy takes the recording car, or else the vehicle that goes furthest."""
    there: list[int] = np.flatnonzero(log.valid[:, 0]).tolist()
    paths = {index: _logged_path(log, index) for index in there}
    lengths = {index: stations(path[:, :2])[-1] for index, (path, _) in paths.items()}
    cars = [x for x in paths if log.kinds[x] == AgentKind.VEHICLE and lengths[x] > _SHORTEST_DRIVE]
    if not cars:
        return None
    ego = log.recorder if log.recorder in cars else max(cars, key=lengths.__getitem__)
    assert ego is not None
    way = KDTree(paths[ego][0][:, :2])
    gaps = {x: way.query(path[:, :2])[0].min() for x, (path, _) in paths.items() if x != ego}
    near = sorted((x for x in gaps if gaps[x] < _NEAR), key=gaps.__getitem__)[:_MOST_KEPT]
    varied = [x for x in near if lengths[x] > 1][:_MOST_VARIED]
    if not varied:
        return None

    def body(index: int) -> Keys:
        sizes = log.sizes[index].clip(0.1, 50).round(2).tolist()
        return dict(zip(("length", "width", "height"), sizes, strict=True))

    seconds, actors = round((log.valid.shape[1] - 1) * log.interval, 3), {}
    for index in near:
        (path, times), heading = paths[index], log.headings[index, 0]
        keys: Keys = body(index) | {"kind": AgentKind(log.kinds[index]).name.lower()}
        if lengths[index] <= 1:
            keys["path"] = [path[0], path[0] + (math.cos(heading), math.sin(heading), 0)]
        else:
            # It is carried back in time, so that it can also be late.
            earlier = path[0] - np.append(log.velocities[index, 0], 0) * _LEAD
            is_moving = math.dist(earlier, path[0]) > _JITTER
            keys["path"] = [earlier if is_moving else path[0], *path]
            keys["times"] = [-_LEAD, *times]
            if times[-1] < seconds - 1:
                keys["events"] = [{"when": {"time": times[-1]}, "remove": True}]
        if index in varied:
            keys |= {"pace": _SPEED_SHARES, "lead": (-_LEAD, _LEAD)}
        actors[f"{keys['kind']}_{index}"] = keys | {"path": np.round(keys["path"], 3).tolist()}
    own = body(ego) | {"path": paths[ego][0].round(3).tolist()}
    own["speed"] = round(float(np.linalg.norm(log.velocities[ego, 0])), 3)
    # Logged drivers do not react, so being run into is no failure.
    success = {"forbid": ["at_fault", "offroad"], "progress": round(lengths[ego] / 4, 1)}
    return {"seconds": seconds, "ego": own, "actors": actors, "success": success}


def _logged_path(log: Log, index: int) -> tuple[Floats, list[float]]:
    """Return every third point [n, 3] of a log, without its jitter, and their times."""
    steps = np.flatnonzero(log.valid[index])[::3]
    points = log.positions[index, steps] - (0, 0, log.sizes[index, 2] / 2)
    for row in range(1, len(points)):
        if math.dist(points[row, :2], points[row - 1, :2]) < _JITTER:
            points[row] = points[row - 1]
    return points, (steps * log.interval).round(3).tolist()


def _at_junctions(town: Scene, random: np.random.Generator) -> Iterator[Keys]:
    """The policy crosses a junction, which IDM drivers reach at about the same time."""
    lanes = {i: x for i, x in enumerate(town.lanes) if x.kind == LaneKind.DRIVING}
    before = {onward: index for index, lane in lanes.items() for onward in lane.successors}
    crossing = [i for i, x in lanes.items() if x.junction is not None and i in before]

    def drive(index: int, slowest: float) -> Keys:
        """Return the keys of an actor that goes through a lane of the junction."""
        approach: list[Lane] = []
        onward = [lanes[index]]
        while index in before and _length(approach) < _APPROACH and len(approach) < _MOST_LANES:
            approach.insert(0, lanes[index := before[index]])
        while onward[-1].successors and _length(onward) < _APPROACH and len(onward) < _MOST_LANES:
            onward.append(town.lanes[onward[-1].successors[0]])
        line = np.vstack([np.column_stack([x.centre, x.elevation]) for x in approach + onward])
        along = stations(line[:, :2])  # the road may end there, so the drive ends short of it
        line = line[along < max(along[-1] - _RUN_OUT, _length(approach) + 1)]
        limit = round(min(approach[-1].speed_limit or _UNSIGNED_SPEED, _UNSIGNED_SPEED), 2)
        path = line[simplify(line, 0.02)].round(3).tolist()
        return {"path": path, "at": round(_length(approach), 2), "speed": [slowest * limit, limit]}

    made = 0
    for index in random.permutation(crossing).tolist():
        own = KDTree(lanes[index].centre)
        rivals = {
            before[other]: other
            for other in crossing
            if lanes[other].junction == lanes[index].junction
            and before[other] != before[index]
            and own.query(lanes[other].centre)[0].min() < _CONFLICT
        }
        if made == _JUNCTIONS_PER_TOWN:
            return
        ego = drive(index, 0.6)
        if not rivals or ego["at"] < _RUN_OUT + _ARRIVAL * ego["speed"][1]:
            continue
        made += 1
        actors = {
            f"vehicle_{number}": drive(other, 0.4) | {"arrives": [2, 8], "driver": "idm"}
            for number, other in enumerate(list(rivals.values())[: _MOST_VARIED - 1], 1)
        }
        actors["lead"] = {"ahead": [15, 35], "speed": [2, 10], "driver": "idm"}
        ego["arrives"] = _ARRIVAL
        # A red light may last for the whole episode.
        success = {"forbid": ["at_fault", "offroad", "red_light"], "progress": 10}
        yield {"seconds": 20, "ego": ego, "actors": actors, "success": success}


def _length(lanes: list[Lane]) -> float:
    return sum(lane.length for lane in lanes)
