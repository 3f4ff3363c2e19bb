"""An Argoverse 2 scenario and its map are one logged scene."""

import json
import random
import sys

import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.maps.loading import load_scenes
from hairpin.maps.readers.validation import validate_scene
from hairpin.maps.scene import AgentKind, LaneKind, MarkingKind

from ..argoverse_writers import archive, rows, write_scenario
from ..mutants import FLOATS, INTEGERS, NOT_FINITE, damage_bytes, damage_json, mutant

pytestmark = pytest.mark.filterwarnings("error")


def test_the_map_has_its_lanes_paint_and_crossings(tmp_path):
    [scene] = load_scenes(write_scenario(tmp_path))
    assert [(x.successors, x.neighbours) for x in scene.lanes] == [((1,), ()), ((), ()), ((), ())]
    assert [x.junction is not None for x in scene.lanes] == [False, True, False]
    assert [x.kind for x in scene.lanes] == [LaneKind.DRIVING, LaneKind.DRIVING, LaneKind.BIKE]
    assert scene.lanes[0].left_width == pytest.approx(1.6)
    assert {(x.kind, x.width) for x in scene.markings} == {(MarkingKind.SOLID_YELLOW, 0.4)}
    assert scene.crosswalks[0].outline.tolist() == [[40, 7], [40, 16], [43, 16], [43, 7]]


def test_edges_have_the_road_on_their_left_and_do_not_cross_it_where_tiles_end(tmp_path):
    [scene] = load_scenes(write_scenario(tmp_path))
    assert sorted(edge.points.ravel().tolist() for edge in scene.edges) == [
        [0, 7, 30, 7],
        [30, 7, 60, 7],
        [30, 16, 0, 16],
        [60, 16, 30, 16],
    ]


def test_tracks_in_any_order_get_the_sizes_of_their_types(tmp_path):
    table = rows()
    random.Random(0).shuffle(table)
    log = load_scenes(write_scenario(tmp_path, table))[0].log
    assert log.kinds.tolist() == [AgentKind.VEHICLE, AgentKind.PEDESTRIAN, AgentKind.VEHICLE]
    assert log.sizes[:, 0].tolist() == [12, 0.7, 4.5]
    assert (log.recorder, log.to_predict, log.scenario_id) == (2, (0,), "abc")
    assert log.valid.sum(axis=1).tolist() == [107, 110, 110]
    assert log.positions[2, 10] == pytest.approx([25, 10, 0.8])
    assert log.goals[2] == pytest.approx([74.5, 10])


def test_a_folder_gives_one_scene_that_follows_its_map(tmp_path, caplog):
    path = write_scenario(tmp_path)
    assert [len(scene.lanes) for scene in load_scenes(tmp_path)] == [3]
    assert caplog.text == ""
    document, beside = archive(), tmp_path / "log_map_archive_abc.json"
    del document["lane_segments"]["13"]
    beside.write_text(json.dumps(document))
    assert [len(scene.lanes) for scene in load_scenes(tmp_path)] == [2]
    with pytest.raises(InputError, match="name the scenario's Parquet file"):
        load_scenes(beside)
    beside.unlink()
    with pytest.raises(InputError, match=r"it needs log_map_archive_abc\.json"):
        load_scenes(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"position_x": 5000.0}, "far from every lane"),
        ({"timestep": 0}, "two rows for one timestep"),
        ({"object_type": "tram"}, "'tram' is none of"),
        ({"heading": None}, "heading has empty cells"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        load_scenes(write_scenario(tmp_path, [row | change for row in rows()]))


def test_a_missing_extra_is_named_and_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    path = write_scenario(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pyarrow", None)
        with pytest.raises(InputError, match="needs the `argoverse` extra"):
            load_scenes(path)
    assert len(load_scenes(path)) == 1


def test_a_damaged_scenario_gives_a_valid_scene_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    beside, refusals = tmp_path / "log_map_archive_abc.json", []
    for seed in range(60):
        rng, table = random.Random(seed), rows(5)
        if seed % 3 == 0:
            row = rng.choice(table)
            key = rng.choice([key for key, value in row.items() if not isinstance(value, str)])
            row[key] = rng.choice([*INTEGERS, *FLOATS, *NOT_FINITE, None])
        path = write_scenario(tmp_path, table)
        if seed % 3:
            file, damage = (path, damage_bytes) if seed % 3 == 1 else (beside, damage_json)
            file.write_bytes(mutant(file.read_bytes(), damage, seed))
        try:
            validate_scene(*load_scenes(path))
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if str(path) not in text or "\n" in text] == []


def test_real_scenarios_have_their_lanes_inside_their_edges(data):
    pytest.importorskip("pyarrow", reason="the argoverse extra is not installed")
    shapely = pytest.importorskip("shapely")
    scenes = load_scenes(data / "argoverse")
    assert [(len(x.lanes), x.log.valid.shape) for x in scenes] == [
        (71, (44, 110)),
        (32, (101, 110)),
    ]
    for scene in scenes:
        edges = shapely.MultiLineString([edge.points for edge in scene.edges])
        # Some lanes end just beyond the dead end of their street.
        driven = [x.centre[1:-1] for x in scene.lanes if len(x.centre) > 3]
        assert not edges.intersects(shapely.MultiLineString(driven))
        speeds = np.linalg.norm(np.diff(scene.log.positions[scene.log.recorder], axis=0), axis=1)
        logged = np.linalg.norm(scene.log.velocities[scene.log.recorder], axis=1)
        assert speeds.mean() / scene.log.interval == pytest.approx(logged.mean(), rel=0.05)
