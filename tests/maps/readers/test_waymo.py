import gzip
import json

import numpy as np
import pytest

from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.cache import encode_scene
from hairpin.maps.loading import load_scenes
from hairpin.maps.scene import AgentKind, LaneKind, Light, MarkingKind

from ..waymo_writers import (
    HEADING,
    ROADS,
    VALID,
    message,
    pufferdrive,
    pufferdrive_3,
    scenario,
    scene_json,
    tfrecord,
    words,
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
    **{f"pufferdrive {layout}": pufferdrive(layout) for layout in "0ABC"},
    "pufferdrive with an id": pufferdrive("C", b"0123456789abcdef"),
    "pufferdrive with actions": pufferdrive("C", b"town".ljust(16, b"\0"), actions=5),
    "pufferdrive with trailers": pufferdrive("C") + words("i", 0x54524C52, 2, 0, -1, 0, 0),
    "sectioned": pufferdrive_3(),
    "sectioned, early": pufferdrive_3(stations=False),
    "sectioned, late": pufferdrive_3(appendix=b"TLPHASE1" + words("i", *[-1] * 4) + b"LANEWID1"),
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


@pytest.mark.parametrize(
    "name", ["gpudrive", "tfrecord", "pufferdrive C", "pufferdrive with an id"]
)
def test_metadata_and_heights_are_kept(read, name):
    [scene] = read(FORMATS[name])
    log = scene.log
    assert (log.ids.tolist(), log.recorder, log.to_predict) == ([77], 0, (0,))
    assert log.expert.tolist() == [name != "tfrecord"]
    assert (log.sizes[0, 2], log.positions[0, 0, 2]) == (1.5, 3)
    assert scene.edges[0].elevation.tolist() == scene.lanes[1].elevation.tolist() == [2, 4]


@pytest.mark.parametrize("name", ["gpudrive", "tfrecord", "sectioned"])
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


@pytest.mark.parametrize("spell", [str.upper, str.title, " {} ".format])
def test_types_and_states_read_the_same_in_any_case(read, spell):
    document = scene_json()
    document["objects"][0]["type"] = "cyclist"
    [clean] = read(document)
    for entry in document["objects"] + document["roads"]:
        entry["type"] = spell(entry["type"])
    light = document["tl_states"]["11"]
    light["state"] = list(map(spell, light["state"]))
    assert encode_scene(read(document)[0]) == encode_scene(clean)


def test_an_object_type_that_waymo_does_not_have_is_named(read):
    assert "('bus')" in read(with_car(type="Bus"))[0].notices[0]
    assert "(9)" in read(tfrecord(scenario(object_type=9)))[0].notices[0]
    assert "(" not in read(with_car(type="other"))[0].notices[0]


def test_driveways_are_left_out_without_a_notice(read):
    document = scene_json()
    document["roads"][-1]["type"] = "driveway"
    record = scenario() + message((8, message((1, 5), (10, b""))))
    assert read(document)[0].notices == read(tfrecord(record))[0].notices == ()


def test_a_flashing_red_is_a_stop_sign(read):
    [scene] = read(tfrecord(scenario(roads=ROADS[:4], lights=(7, 7, 7))))
    assert Light.RED not in scene.signals[0].states
    assert [(sign.lane, sign.station) for sign in scene.stop_signs] == [(1, 5)]


def with_lights(format, *states):
    """`states` are Waymo's numbers."""
    if format == "tfrecord":
        return tfrecord(scenario(roads=ROADS[:4], lights=states))
    names = {4: "stop", 6: "go", 7: "flashing_stop", 8: "flashing_caution"}
    light = {"state": [names[x] for x in states], "time_index": [0, 1, 2], "x": [0] * 3}
    roads = scene_json()["roads"][:4]
    return scene_json() | {"roads": roads, "tl_states": {"11": light | {"y": [25] * 3}}}


@pytest.mark.parametrize("format", ["json", "tfrecord"])
def test_a_flashing_yellow_lets_traffic_go(read, format):
    [scene] = read(with_lights(format, 4, 8, 8))
    assert scene.signals[0].states.tolist() == [Light.RED, Light.GREEN, Light.GREEN]
    assert scene.stop_signs == ()


@pytest.mark.parametrize("format", ["json", "tfrecord"])
def test_a_moment_of_flashing_red_makes_no_stop_sign_of_a_working_light(read, format):
    assert read(with_lights(format, 4, 7, 6))[0].stop_signs == ()
    assert len(read(with_lights(format, 4, 7, 7))[0].stop_signs) == 1


def test_pufferdrives_ids_and_speed_limits_are_kept(read):
    names = "pufferdrive with an id", "pufferdrive with actions", "sectioned"
    scenes = [read(FORMATS[name])[0] for name in names]
    assert [x.log.scenario_id for x in scenes] == ["0123456789abcdef", "town", "abc123"]
    assert (scenes[2].lanes[0].speed_limit, scenes[2].log.interval) == (11, 0.1)


@pytest.mark.parametrize(
    ("appendix", "turns"),
    [
        (b"", [(0, 0), (0, 1), (0, 0)]),
        (b"TLPHASE1" + words("i", -1, -1, 7, 1, 7, 0, 9, 0), [(7, 1), (7, 0), (9, 0)]),
    ],
)
def test_the_lights_of_a_map_without_a_log_take_turns(read, appendix, turns):
    lights = (2, 25, HEADING), (3, 30, -HEADING), (1, 15, HEADING)
    [scene] = read(pufferdrive_3(logged=False, appendix=appendix, lights=lights))
    assert scene.log is None
    assert [(x.junction, x.phase) for x in scene.signals] == turns
    assert [(x.station, x.states) for x in scene.signals] == [(5, None), (10, None), (15, None)]


@pytest.mark.parametrize("backwards", [(), (0,), (1,), (0, 1)])
def test_edges_are_turned_to_have_the_road_on_their_left(read, backwards):
    edges = [[(4, 0, 0), (4, 100, 0)], [(-4, 100, 0), (-4, 0, 0)]]
    written = [edge[::-1] if index in backwards else edge for index, edge in enumerate(edges)]
    lanes = [[(2, 0, 0), (2, 100, 0)], [(-2, 100, 0), (-2, 0, 0)]]
    roads = [(0, "lane", 2, x) for x in lanes] + [(0, "road_edge", 1, x) for x in written]
    [scene] = read(pufferdrive("C", roads=roads))
    assert [edge.points.tolist() for edge in scene.edges] == np.array(edges)[..., :2].tolist()
    assert bool(scene.notices) == bool(backwards)


def test_one_position_too_many_is_left_out(read):
    document = scene_json()
    document["objects"][0]["position"].append({"x": 1, "y": 1, "z": 1})
    [scene] = read(document)
    assert scene.log.positions[0, :, 1].tolist() == [5, 6, 0]
    assert "left out" in scene.notices[0]


def test_a_large_record_is_read_whole(read):
    points = [(0, y / 10, 0) for y in range(80_000)]
    record = scenario(roads=[(10, "lane", 2, points)])
    assert len(record) > 2_000_000
    assert len(read(tfrecord(record))[0].lanes[0].centre) == 80_000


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
    "map is truncated or corrupt": pufferdrive_3()[:-6],
    "123Drive binary of version 2": b"123DRIVE" + words("i", 2, 8),
    "extra bytes": pufferdrive("C") + bytes(4),
    "lacks the key 'geometry'": scene_json() | {"roads": [{"type": "lane"}]},
    "no lanes": scene_json() | {"roads": []},
    "road type 'kerb' is none of lane": scene_json() | {"roads": [{"type": "kerb"}]},
    "road type 15 is none of lane": scene_json() | {"roads": [{"type": 15}]},
    "signal state 'red'": json.dumps(scene_json()).replace("arrow_stop", "red").encode(),
    "signal state 9 ": tfrecord(scenario(lights=(4, 9, 6))),
    "signal state 7 ": pufferdrive_3().replace(words("i", 3, 1, 0, 3), words("i", 3, 1, 7, 3)),
    "feature 5 has the unknown type 11": tfrecord(
        scenario() + message((8, message((1, 5), (11, b""))))
    ),
    "unknown type 42": pufferdrive("B").replace(words("i", 9, 17), words("i", 42, 17)),
    "unknown type 35": pufferdrive_3().replace(words("i", 7, 32), words("i", 7, 35)),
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
