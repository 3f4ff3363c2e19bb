"""The part of Waymo's Scenario message that Hairpin reads, declared at run time.

This needs neither generated code nor TensorFlow. Fields that are not listed are skipped, and
enumerations are read as the integers that they are on the wire.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_PACKAGE = "hairpin"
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


def message_type(name: str) -> Any:
    return _scenario_types()[name]


def declare(messages: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A class for each message, given its fields as "number type name". `type[]` is repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="waymo.proto", package=_PACKAGE, syntax="proto2")
    for name, fields in messages.items():
        file.message_type.add(name=name, field=[_field(*field.split()) for field in fields])
    # A private pool, so that Waymo's own package can be imported beside this one.
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"{_PACKAGE}.{name}"] for name in messages}


@functools.cache
def _scenario_types() -> dict[str, Any]:
    return declare(_MESSAGES)


def _field(number: str, declared: str, name: str) -> Any:
    kind = declared.removesuffix("[]")
    label = "LABEL_OPTIONAL" if kind == declared else "LABEL_REPEATED"
    if kind[0].isupper():
        typing = {"type": "TYPE_MESSAGE", "type_name": f".{_PACKAGE}.{kind}"}
    else:
        typing = {"type": f"TYPE_{kind.upper()}"}
    field = descriptor_pb2.FieldDescriptorProto(
        name=name, number=int(number), label=label, **typing
    )
    if declared == "float[]":
        field.options.packed = True  # for writing; either form is read
    return field
