"""Waymo scenes as the JSON of Nocturne and GPUDrive.

Its dialects differ in the unit of headings, in what stands for an invalid step, and in which keys
exist. No field says which dialect a file is in.
"""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.validation import Limit, look_up
from hairpin.maps.readers.waymo.scene import (
    Feature,
    FeatureKind,
    LoggedLight,
    SignalState,
    Track,
    build_log,
    build_scene,
    check_light_count,
    check_steps,
)
from hairpin.maps.scene import Scene

_FEATURE_KINDS: dict[str, FeatureKind | None] = {kind.name.lower(): kind for kind in FeatureKind}
_FEATURE_KINDS |= {"speed_bump": None, "driveway": None}  # which the simulator has no use for
_SIGNAL_STATES = {state.name.lower(): state for state in SignalState}
_FIRST_LINE_ELEMENT = 5  # map_element_id of road line type 0
_MOVING = 3.0  # m/s; any slower, and the direction of travel is too noisy to go by
_LARGEST_RADIANS = 5 * np.pi  # Waymo's headings are not wrapped


def recognises(file: MapFile) -> bool:
    return isinstance(file.json, dict) and "objects" in file.json and "roads" in file.json


def read(file: MapFile) -> Iterator[Scene]:
    try:
        yield read_scene_json(file.json)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the Waymo scene lacks the key {error}") from error
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise InputError(f"the Waymo scene has a value of the wrong kind ({error})") from error


def read_scene_json(document: dict[str, Any]) -> Scene:
    Limit.OBJECTS.check(len(document["objects"]))
    Limit.FEATURES.check(len(document["roads"]))
    tracks = [_track(index, entry) for index, entry in enumerate(document["objects"])]
    # PufferDrive's editor may write one position too many, which its converter ignores.
    surplus = [i for i, track in enumerate(tracks) if len(track.positions) == track.valid.size + 1]
    for index in surplus:
        tracks[index] = replace(tracks[index], positions=tracks[index].positions[:-1])
    check_steps(tracks)
    metadata = document.get("metadata") or {}
    in_degrees = not metadata and bool(tracks) and _in_degrees(tracks)
    if in_degrees:
        tracks = [replace(t, headings=np.radians(t.headings)) for t in tracks]
    recorder = int(metadata.get("sdc_track_index", -1))
    to_predict = [int(entry["track_index"]) for entry in metadata.get("tracks_to_predict", ())]
    log, notices = build_log(tracks, recorder, to_predict, str(document.get("scenario_id") or ""))
    if in_degrees:
        notices.append("Headings were read as degrees, as in Nocturne and early GPUDrive files.")
    if surplus:
        notices.append("Positions after an object's last step were left out.")
    steps = len(tracks[0].valid) if tracks else 0
    signals = (document.get("tl_states") or {}).items()
    check_light_count(len(signals), steps)
    lights = [_light(int(lane), entry, steps) for lane, entry in signals if steps and entry["x"]]
    features = [_feature(road) for road in document["roads"]]
    return build_scene("waymo-json", features, log, lights, notices)


def _track(index: int, entry: dict[str, Any]) -> Track:
    goal = entry.get("goalPosition")
    return Track(
        id=int(entry.get("id", index)),
        type=str(entry["type"]).strip().lower(),
        size=(float(entry["length"]), float(entry["width"]), float(entry.get("height", 0.0))),
        positions=_points(entry["position"]),
        headings=np.array(entry["heading"], dtype=np.float64),
        velocities=_points(entry["velocity"])[:, :2],
        valid=np.array(entry["valid"], dtype=np.int64) != 0,
        expert=bool(int(entry.get("mark_as_expert", False))),
        goal=(float(goal["x"]), float(goal["y"])) if goal else None,
    )


def _points(points: list[dict[str, float]]) -> Floats:
    """Return [n, 3] points, at height 0 in dialects without one."""
    values = np.zeros((len(points), 3))
    for column, axis in enumerate("xyz" if points and "z" in points[0] else "xy"):
        values[:, column] = list(map(operator.itemgetter(axis), points))
    return values


def _in_degrees(tracks: list[Track]) -> bool:
    """Tell whether headings, read as degrees, point more nearly the way that objects move."""
    headings = np.concatenate([track.headings[track.valid] for track in tracks])
    velocities = np.concatenate([track.velocities[track.valid] for track in tracks])
    if (np.abs(headings) > _LARGEST_RADIANS).any():
        return True
    moving = np.hypot(*velocities.T) > _MOVING
    travel = np.arctan2(velocities[moving, 1], velocities[moving, 0])
    as_degrees = np.cos(np.radians(headings[moving]) - travel).sum()
    return bool(as_degrees > np.cos(headings[moving] - travel).sum())


def _feature(road: dict[str, Any]) -> Feature:
    kind = look_up(_FEATURE_KINDS, road["type"], "the road type")
    if kind is None:
        return Feature(None, np.empty((0, 3)))
    subtype = int(road.get("map_element_id", 0))
    if kind == FeatureKind.ROAD_LINE:
        subtype -= _FIRST_LINE_ELEMENT
    identifier = int(road["id"]) if "id" in road else None
    return Feature(kind, _points(road["geometry"]), identifier, subtype)


def _light(lane_id: int, entry: dict[str, Any], steps: int) -> LoggedLight:
    light = LoggedLight.unseen(lane_id, steps)
    # A signal has entries only for the steps at which it was seen.
    columns = (entry[key] for key in ("time_index", "state", "x", "y"))
    for step, state, x, y in zip(*columns, strict=True):
        if 0 <= step < steps:
            light.states[int(step)] = look_up(_SIGNAL_STATES, state, "the signal state")
            light.stop_points[int(step)] = x, y
    return light
