"""One small scene, written here in each of Waymo's formats without the readers' help."""

import gzip
import json
import struct

import google_crc32c
import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.maps.loading import load_scenes
from hairpin.maps.scene import AgentKind, LaneKind, Light, MarkingKind
from hairpin.maps.settings import ReaderSettings

VALID = [True, True, False]
HEADING = np.pi / 2
POSITIONS = [(-10000.0, 5.0, 3.0), (-10000.0, 6.0, 3.0), (0.0, 0.0, 0.0)]
# id, type, Waymo's subtype, points. Traffic runs north through lane 10 into lane 11.
ROADS = [
    (9, "lane", 2, [(50, 50, 2)]),
    (10, "lane", 2, [(0, 0, 2), (0, 10, 2), (0, 10, 2), (0, 20, 2)]),
    (11, "lane", 2, [(0, 20, 2), (0, 40, 4)]),
    (12, "lane", 3, [(-4, 40, 4), (-4, 0, 2)]),
    (13, "road_line", 4, [(-2, 0, 2), (-2, 40, 4)]),
    (14, "road_edge", 1, [(2, 0, 2), (2, 40, 4)]),
    (15, "stop_sign", 0, [(3, 20, 2)]),
    (16, "crosswalk", 0, [(-5, 21, 2), (2, 21, 2), (2, 24, 2), (-5, 24, 2)]),
    (17, "speed_bump", 0, [(-5, 1, 2), (2, 1, 2), (2, 2, 2)]),
]


def scene_json(marker=-10000.0, heading=HEADING, axes="xyz", with_ids=True, metadata=True):
    def point(values):
        return dict(zip(axes, values, strict=False))

    car = {
        "type": "vehicle",
        "length": 4.5,
        "width": 2.0,
        "position": [point(POSITIONS[0]), point(POSITIONS[1]), point([marker] * 3)],
        "heading": [heading, heading, marker],
        "velocity": [point((0, 10)), point((0, 10)), point((marker, marker))],
        "valid": VALID,
        "goalPosition": point(POSITIONS[1]),
    }
    roads = [
        {"type": kind, "geometry": [point(values) for values in points]}
        | ({"id": id, "map_element_id": subtype + 5 * (kind == "road_line")} if with_ids else {})
        for id, kind, subtype, points in ROADS
    ]
    light = {"state": ["arrow_stop", "go"], "time_index": [0, 2], "x": [0, 0], "y": [25, 25]}
    document = {"objects": [car], "roads": roads, "tl_states": {"11": light}}
    if metadata:
        car |= {"id": 77, "height": 1.5, "mark_as_expert": True}
        document["metadata"] = {"sdc_track_index": 0, "tracks_to_predict": [{"track_index": 0}]}
    return document


def pufferdrive(layout):
    def words(code, *values):
        return struct.pack(f"<{len(values)}{code}", *values)

    def start(kind, id, points):
        prefix = {"A": (kind,), "B": (kind, id), "C": (0, kind, id)}[layout]
        return words("i", *prefix, len(points)) + words("f", *np.transpose(points).ravel())

    content = words("i", 0, 1, 0) * (layout == "C") + words("i", 1, len(ROADS))
    content += start(1, 77, POSITIONS) + words("f", *np.repeat([0, 10, 0, HEADING], 3))
    content += words("i", *VALID) + words("f", 2.0, 4.5, 1.5, *POSITIONS[1]) + words("i", 1)
    kinds = ["lane", "road_line", "road_edge", "stop_sign", "crosswalk", "speed_bump"]
    for id, kind, _, points in ROADS:
        content += start(4 + kinds.index(kind), id, points) + bytes(28)
    return content


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(*fields):
    """Protobuf wire format for (number, value) pairs. A value's Python type picks its encoding."""
    content = b""
    for number, value in fields:
        if isinstance(value, bytes):
            content += varint(number << 3 | 2) + varint(len(value)) + value
        elif isinstance(value, np.float32):
            content += varint(number << 3 | 5) + struct.pack("<f", value)
        elif isinstance(value, float):
            content += varint(number << 3 | 1) + struct.pack("<d", value)
        else:
            content += varint(number << 3) + varint(value)
    return content


def scenario(name=b"abc123", roads=ROADS, object_type=1, lights=(1, 0, 6)):
    def point(values):
        return message(*enumerate(map(float, values), start=1))

    def state(position, valid):
        singles = np.float32([4.5, 2.0, 1.5, HEADING + 2 * np.pi, 0, 10])
        return message(*enumerate([*position, *singles, valid], start=2))

    def feature(id, kind, subtype, points):
        links = [(10, varint(11) + varint(999)), (11, message((1, 11)))] * (id == 10)
        number, fields, points_field = {
            "lane": (3, [(1, 25.0), (2, subtype), *links], 8),
            "road_line": (4, [(1, subtype)], 2),
            "road_edge": (5, [(1, subtype)], 2),
            "stop_sign": (7, [(1, 11)], 2),
            "crosswalk": (8, [], 1),
            "speed_bump": (9, [], 1),
        }[kind]
        body = message(*fields, *((points_field, point(values)) for values in points))
        return message((1, id), (number, body))

    states = [(3, state(*step)) for step in zip(POSITIONS, VALID, strict=True)]
    signals = [message((1, 11), (2, light), (3, point((0, 25, 2)))) for light in lights]
    return message(
        *((1, step / 10) for step in range(3)),
        (2, message((1, 77), (2, object_type), *states)),
        (5, name),
        (6, 0),
        *((7, message((1, signal))) for signal in signals),
        *((8, feature(*road)) for road in roads),
        (11, message((1, 0))),
        (12, b"lidar"),
    )


def tfrecord(*payloads):
    def with_checksum(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(with_checksum(struct.pack("<Q", len(p))) + with_checksum(p) for p in payloads)


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "scene.dat"
        path.write_bytes(json.dumps(content).encode() if isinstance(content, dict) else content)
        return load_scenes(path, ReaderSettings(**settings))

    return read


FORMATS = {
    "gpudrive": scene_json(),
    "early gpudrive, degrees": scene_json(0.0001, 450.0, with_ids=False, metadata=False),
    "early gpudrive, radians": scene_json(0.0001, metadata=False),
    "nocturne": scene_json(heading=90.0, axes="xy", with_ids=False, metadata=False),
    "tfrecord": tfrecord(scenario()),
    "gzipped tfrecord": gzip.compress(tfrecord(scenario())),
    **{f"pufferdrive {layout}": pufferdrive(layout) for layout in "ABC"},
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_scene(read, name):
    [scene] = read(FORMATS[name])
    assert scene.lanes[0].centre.tolist() == [[0, 0], [0, 10], [0, 20]]
    assert [lane.successors for lane in scene.lanes] == [(1,), (), ()]
    assert [edge.points.tolist() for edge in scene.edges] == [[[2, 0], [2, 40]]]
    assert [(sign.lane, sign.station) for sign in scene.stop_signs] == [(1, 0)]
    assert [len(crosswalk.outline) for crosswalk in scene.crosswalks] == [4]
    log = scene.log
    assert log.kinds.tolist() == [AgentKind.VEHICLE]
    assert log.sizes[:, :2].tolist() == [[4.5, 2.0]]
    assert log.valid.tolist() == [VALID]
    assert log.positions[0, :, :2].tolist() == [[-10000, 5], [-10000, 6], [0, 0]]
    assert log.velocities[0].tolist() == [[0, 10], [0, 10], [0, 0]]
    assert log.goals.tolist() == [[-10000, 6]]
    np.testing.assert_allclose(log.headings, [[HEADING, HEADING, 0]], atol=1e-6)
    if "pufferdrive" not in name:
        [signal] = scene.signals
        assert (signal.lane, signal.station) == (1, 5)
        assert signal.states.tolist() == [Light.RED, Light.UNKNOWN, Light.GREEN]


@pytest.mark.parametrize("name", ["gpudrive", "tfrecord", "pufferdrive C"])
def test_metadata_and_heights_are_kept(read, name):
    [scene] = read(FORMATS[name])
    log = scene.log
    assert (log.ids.tolist(), log.recorder, log.to_predict) == ([77], 0, (0,))
    assert log.expert.tolist() == [name != "tfrecord"]
    assert (log.sizes[0, 2], log.positions[0, 0, 2]) == (1.5, 3)
    assert scene.edges[0].elevation.tolist() == scene.lanes[1].elevation.tolist() == [2, 4]


@pytest.mark.parametrize("name", ["gpudrive", "tfrecord"])
def test_lane_and_paint_types_are_kept(read, name):
    [scene] = read(FORMATS[name])
    assert scene.lanes[2].kind == LaneKind.BIKE
    assert [marking.kind for marking in scene.markings] == [MarkingKind.BROKEN_YELLOW]


def test_what_the_realism_metric_needs_is_kept(read):
    [text] = read(scene_json(heading=7.0) | {"scenario_id": "abc123"})
    assert text.signals[0].stop_points.tolist() == [[0, 25], [0, 0], [0, 25]]
    assert text.log.unwrapped_headings.tolist() == [[7, 7, 0]]
    [record] = read(tfrecord(scenario(roads=[(10, "lane", 1, ROADS[1][3]), ROADS[2]])))
    assert record.signals[0].stop_points.tolist() == [[0, 25]] * 3
    assert [lane.freeway for lane in record.lanes] == [True, False]
    assert text.log.scenario_id == record.log.scenario_id == "abc123"


def test_a_scenario_has_speed_limits_and_neighbours(read):
    lane = read(FORMATS["tfrecord"])[0].lanes[0]
    assert lane.speed_limit == pytest.approx(11.176)
    assert lane.neighbours == (1,)


def test_small_headings_in_degrees_are_told_by_the_direction_of_travel(read):
    document = scene_json(heading=3.0, metadata=False)
    document["objects"][0]["velocity"] = [{"x": 10, "y": 0.5}] * 3
    assert read(document)[0].log.headings[0, 0] == pytest.approx(np.radians(3))


def test_an_object_without_a_size_gets_a_typical_one(read):
    document = scene_json()
    document["objects"][0]["length"] = 0
    [scene] = read(document)
    assert scene.log.sizes.tolist() == [[4.6, 2.0, 1.5]]
    assert "typical" in scene.notices[0]


def test_an_object_of_unknown_type_only_follows_its_log(read):
    assert read(tfrecord(scenario(object_type=4)))[0].log.expert.tolist() == [True]


def test_a_flashing_red_is_a_stop_sign(read):
    [scene] = read(tfrecord(scenario(roads=ROADS[:4], lights=(7, 7, 7))))
    assert Light.RED not in scene.signals[0].states
    assert [(sign.lane, sign.station) for sign in scene.stop_signs] == [(1, 5)]


def test_a_shard_gives_a_scene_for_each_usable_record(read, caplog):
    scenes = read(tfrecord(scenario(b"first"), scenario(roads=[]), scenario(b"third")))
    assert [scene.name for scene in scenes] == ["first", "third"]
    assert "record 2: the scene has no lanes" in caplog.text


def test_the_size_limit_of_a_shard_applies_to_each_record(read):
    padded = scenario() + message((13, bytes(600_000)))
    assert len(read(tfrecord(padded, padded), max_megabytes=1)) == 2
    with pytest.raises(InputError, match="record 1 is over the limit"):
        read(tfrecord(padded + padded), max_megabytes=1)


def with_car(**changes):
    document = scene_json()
    document["objects"][0] |= changes
    return document


SHARD = tfrecord(scenario(), scenario())
REFUSALS = {
    "truncated in record 2": SHARD[:-5],
    "truncated in record 3": SHARD + b"\1\2",
    "record 2 fails its checksum": SHARD[:-9] + b"?" + SHARD[-8:],
    "record 3 fails its length checksum": SHARD + bytes(12),
    "tf.Example": tfrecord(message((1, message((1, message((1, b"state/id"), (2, b"12"))))))),
    "not a Waymo Scenario": tfrecord(message((1, 1.7e9), (3, b"brain.Event:2"))),
    "PufferDrive map is truncated": pufferdrive("B")[:-6],
    "extra bytes": pufferdrive("C") + bytes(4),
    "lacks the key 'geometry'": scene_json() | {"roads": [{"type": "lane"}]},
    "no lanes": scene_json() | {"roads": []},
    "wrong kind": with_car(position="here"),
    "3 steps of every value": with_car(heading=[0.0]),
    "heading is NaN": with_car(heading=[None] * 3),
    "size is NaN": with_car(width=None),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_scene_is_refused_with_its_name_and_cause(read, cause):
    with pytest.raises(InputError, match=rf"scene\.dat: .*{cause}"):
        read(REFUSALS[cause])


def test_a_real_scene_agrees_between_json_and_pufferdrive(data):
    [text] = load_scenes(data / "waymo/dialects/gpudrive/tfrecord-00002-of-01000_407.json.gz")
    [binary] = load_scenes(data / "waymo/pufferdrive/348e89d3")
    for field in ("kinds", "sizes", "positions", "headings", "velocities", "valid", "goals"):
        np.testing.assert_allclose(getattr(binary.log, field), getattr(text.log, field), atol=1e-3)
    # PufferDrive thins polylines, but keeps their ends.
    for thin, full in zip(binary.lanes, text.lanes, strict=True):
        np.testing.assert_allclose(thin.centre[[0, -1]], full.centre[[0, -1]], atol=1e-3)
        assert thin.successors == full.successors
    for thin, full in zip(binary.edges, text.edges, strict=True):
        np.testing.assert_allclose(thin.points[[0, -1]], full.points[[0, -1]], atol=1e-3)


def test_real_agents_face_the_way_they_move_in_every_dialect_and_layout(data):
    scenes = load_scenes([data / "waymo/dialects", data / "waymo/pufferdrive"])
    assert len(scenes) == 17
    for scene in scenes:
        vx, vy = np.moveaxis(scene.log.velocities, -1, 0)
        agreement = np.cos(scene.log.headings - np.arctan2(vy, vx))[np.hypot(vx, vy) > 3]
        assert np.median(agreement) > 0.99, scene.name


def test_waymos_own_test_scenario(data):
    [scene] = load_scenes(data / "waymo/tfrecord")
    assert scene.name == "637f20cafde22ff8"
    assert np.bincount(scene.log.kinds).tolist() == [70, 10, 3]
    assert scene.log.valid[:, 10].sum() == 50
    assert (scene.log.recorder, scene.log.to_predict) == (82, (72, 43, 42))
    assert (len(scene.edges), len(scene.signals), len(scene.crosswalks)) == (28, 12, 4)
    with pytest.raises(InputError, match=r"tf\.Example"):
        load_scenes(data / "waymo/tf_example")
