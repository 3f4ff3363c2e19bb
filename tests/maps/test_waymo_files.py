import gzip
import json

import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.maps.loading import load_scenes
from hairpin.maps.scene import AgentKind, LaneKind, Light, MarkingKind
from hairpin.maps.settings import ReaderSettings

from .waymo_writers import (
    HEADING,
    ROADS,
    VALID,
    message,
    pufferdrive,
    scenario,
    scene_json,
    tfrecord,
)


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
    "size is NaN": with_car(width="nan"),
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
