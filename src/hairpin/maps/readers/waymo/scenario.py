"""Waymo's own format: TFRecord files of Scenario messages."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.validation import Limit, look_up
from hairpin.maps.readers.waymo.protobuf import declare, parse_bounded
from hairpin.maps.readers.waymo.scene import (
    Feature,
    FeatureKind,
    LoggedLight,
    SignalState,
    Track,
    build_log,
    build_scene,
    check_light_count,
)
from hairpin.maps.scene import Scene

_MILE_PER_HOUR = 0.44704  # m/s
_VALUES_A_STATE = 10
_SIGNAL_STATES = {state.value: state for state in SignalState}
_LINES_OF = operator.attrgetter(
    "lane.polyline", "road_line.polyline", "road_edge.polyline", "crosswalk.polygon"
)
# Fields that are not listed are skipped, and enumerations are read as integers.
_MESSAGES = {
    "Scenario": (
        "1 double[] timestamps_seconds",
        "2 Track[] tracks",
        "5 bytes scenario_id",
        "6 int32 sdc_track_index",
        "7 DynamicMapState[] dynamic_map_states",
        "8 MapFeature[] map_features",
        "10 int32 current_time_index",
        "11 RequiredPrediction[] tracks_to_predict",
    ),
    "Track": ("1 int32 id", "2 int32 object_type", "3 ObjectState[] states"),
    "ObjectState": (
        "2 double center_x",
        "3 double center_y",
        "4 double center_z",
        "5 float length",
        "6 float width",
        "7 float height",
        "8 float heading",
        "9 float velocity_x",
        "10 float velocity_y",
        "11 bool valid",
    ),
    "RequiredPrediction": ("1 int32 track_index",),
    "DynamicMapState": ("1 TrafficSignalLaneState[] lane_states",),
    "TrafficSignalLaneState": ("1 int64 lane", "2 int32 state", "3 MapPoint stop_point"),
    "MapFeature": (
        "1 int64 id",
        "3 LaneCenter lane",
        "4 Polyline road_line",
        "5 Polyline road_edge",
        "7 StopSign stop_sign",
        "8 Crosswalk crosswalk",
        "9 bytes speed_bump",
        "10 bytes driveway",
    ),
    "MapPoint": ("1 double x", "2 double y", "3 double z"),
    "LaneCenter": (
        "1 double speed_limit_mph",
        "2 int32 type",
        "8 MapPoint[] polyline",
        "10 int64[] exit_lanes",
        "11 LaneNeighbor[] left_neighbors",
        "12 LaneNeighbor[] right_neighbors",
    ),
    "LaneNeighbor": ("1 int64 feature_id",),
    "Polyline": ("1 int32 type", "2 MapPoint[] polyline"),
    "StopSign": ("1 int64[] lane", "2 MapPoint position"),
    "Crosswalk": ("1 MapPoint[] polygon",),
    # Just enough of tf.Example to recognise one.
    "Example": ("1 Features features",),
    "Features": ("1 FeatureEntry[] feature",),
    "FeatureEntry": ("1 bytes key", "2 bytes value"),
}
MESSAGE_TYPES = declare(_MESSAGES)


def recognises(file: MapFile) -> bool:
    return file.is_tfrecord


def read(file: MapFile) -> Iterator[Scene | InputError]:
    """Yield a scene for each record, named by its scenario id, or the reason why it makes none."""
    for number, record in enumerate(file.read_records(), start=1):
        scenario = _parse("Scenario", number, record)
        if scenario is None or not (scenario.scenario_id and scenario.timestamps_seconds):
            raise InputError(_explain_foreign_record(number, record))
        try:
            yield _read_scenario(scenario)
        except InputError as error:
            yield InputError(f"record {number}: {error}")


def _parse(name: str, number: int, record: bytes) -> Any:
    """Parse a record, or return None if it cannot be a message of that type."""
    try:
        return parse_bounded(MESSAGE_TYPES[name], record)
    except DecodeError:
        return None
    except InputError as error:
        raise InputError(f"record {number}: {error}") from error


def _explain_foreign_record(number: int, record: bytes) -> str:
    example = _parse("Example", number, record)
    if example is not None and any(entry.key for entry in example.features.feature):
        return (
            f"record {number} is a tf.Example, not a Scenario; "
            "use the files in the dataset's 'scenario' folder instead of 'tf_example'"
        )
    return f"record {number} of the TFRecord is not a Waymo Scenario"


def _read_scenario(scenario: Any) -> Scene:
    _check_counts(scenario)
    name = scenario.scenario_id.decode(errors="replace")
    log, notices = build_log(
        [_track(track, scenario.current_time_index) for track in scenario.tracks],
        scenario.sdc_track_index if scenario.HasField("sdc_track_index") else None,
        [required.track_index for required in scenario.tracks_to_predict],
        scenario_id=name,
    )
    features = [feature for entry in scenario.map_features if (feature := _feature(entry))]
    lights = _lights(scenario, log.valid.shape[1] if log else len(scenario.timestamps_seconds))
    return build_scene("waymo-tfrecord", features, log, lights, notices).replace(name=name)


def _check_counts(scenario: Any) -> None:
    """An empty message takes two bytes, so the size of a record says little about its cost."""
    Limit.OBJECTS.check(len(scenario.tracks))
    Limit.FEATURES.check(len(scenario.map_features))
    Limit.STEPS.check(len(scenario.timestamps_seconds))
    states = sum(len(track.states) for track in scenario.tracks)
    points = sum(len(line) for entry in scenario.map_features for line in _LINES_OF(entry))
    Limit.VALUES.check(_VALUES_A_STATE * states + 3 * points)


def _track(track: Any, now: int) -> Track:
    valid = np.array([state.valid for state in track.states], dtype=bool)
    # Boxes vary from step to step. Waymo's challenges hold them at their size in the present.
    nearest = min(np.flatnonzero(valid).tolist(), key=lambda step: abs(step - now), default=None)
    box = None if nearest is None else track.states[nearest]
    return Track(
        id=track.id,
        type=track.object_type,
        size=(0.0, 0.0, 0.0) if box is None else (box.length, box.width, box.height),
        positions=_columns(track.states, "center_x", "center_y", "center_z"),
        headings=_columns(track.states, "heading")[:, 0],
        velocities=_columns(track.states, "velocity_x", "velocity_y"),
        valid=valid,
    )


def _feature(entry: Any) -> Feature | None:
    if entry.HasField("lane"):
        lane = entry.lane
        alongside = (*lane.left_neighbors, *lane.right_neighbors)
        return Feature(
            FeatureKind.LANE,
            _points(lane.polyline),
            entry.id,
            lane.type,
            speed_limit=lane.speed_limit_mph * _MILE_PER_HOUR if lane.speed_limit_mph > 0 else None,
            exits=tuple(lane.exit_lanes),
            neighbours=tuple(neighbour.feature_id for neighbour in alongside),
        )
    if entry.HasField("road_line"):
        line = entry.road_line
        return Feature(FeatureKind.ROAD_LINE, _points(line.polyline), subtype=line.type)
    if entry.HasField("road_edge"):
        return Feature(FeatureKind.ROAD_EDGE, _points(entry.road_edge.polyline))
    if entry.HasField("stop_sign"):
        sign = entry.stop_sign
        return Feature(FeatureKind.STOP_SIGN, _points([sign.position]), controls=tuple(sign.lane))
    if entry.HasField("crosswalk"):
        return Feature(FeatureKind.CROSSWALK, _points(entry.crosswalk.polygon))
    is_unused = entry.HasField("speed_bump") or entry.HasField("driveway")
    if not is_unused and len(unknown := UnknownFieldSet(entry)):
        raise InputError(f"map feature {entry.id} has the unknown type {unknown[0].field_number}")
    return None


def _lights(scenario: Any, steps: int) -> list[LoggedLight]:
    lights: dict[int, LoggedLight] = {}
    for step, moment in enumerate(scenario.dynamic_map_states[:steps]):
        for seen in moment.lane_states:
            if seen.lane not in lights:
                check_light_count(len(lights) + 1, steps)
                lights[seen.lane] = LoggedLight.unseen(seen.lane, steps)
            lights[seen.lane].stop_points[step] = seen.stop_point.x, seen.stop_point.y
            lights[seen.lane].states[step] = look_up(_SIGNAL_STATES, seen.state, "the signal state")
    return list(lights.values())


def _points(points: Iterable[Any]) -> Floats:
    return _columns(points, "x", "y", "z")


def _columns(messages: Iterable[Any], *fields: str) -> Floats:
    """Return the [messages, fields] values."""
    rows = list(map(operator.attrgetter(*fields), messages))
    return np.array(rows, dtype=np.float64).reshape(-1, len(fields))
