import json

import numpy as np
import pytest
import shapely

from hairpin import load_scenes
from hairpin.errors import InputError
from hairpin.maps.generators.donkey import (
    COPIES,
    SCENE_NAMES,
    donkey_scene,
    named_scene,
    random_road,
)
from hairpin.maps.geometry import curvatures
from hairpin.maps.scene import EdgeKind


def nodes(name):
    return donkey_scene(name).lanes[0].centre * 8


def furthest_apart(ours, theirs):
    return shapely.hausdorff_distance(shapely.LinearRing(ours), shapely.LinearRing(theirs), 0.1)


@pytest.mark.parametrize(
    ("name", "count", "lap", "anticlockwise"),
    [
        ("generated_track", 108, 214.9, False),
        ("mini_monaco", 248, 496, False),
        ("waveshare", 24, 66.4, True),
    ],
)
def test_loops_have_the_published_dimensions(name, count, lap, anticlockwise):
    ring = shapely.LinearRing(nodes(name))
    assert (len(nodes(name)), ring.is_simple, ring.is_ccw) == (count, True, anticlockwise)
    assert donkey_scene(name).length * 8 == pytest.approx(lap, abs=0.4)


def test_generated_track_matches_an_export_from_unity(data):
    export = json.loads((data / "donkey" / "manual_width_generated_track.json").read_text())
    exported = np.array(export["outline"]["fine_track_xz"]) * 8
    assert np.linalg.norm(nodes("generated_track")[:, None] - exported, axis=2).min(1).max() < 1e-3


def test_waveshare_is_close_to_unitys_path(data):
    path = np.loadtxt(data / "donkey" / "waveshare.txt", delimiter=",")[:, [0, 2]]
    assert furthest_apart(nodes("waveshare"), path) < 0.7


def test_mini_monaco_is_close_to_unitys_curve(data):
    points = np.loadtxt(data / "donkey" / "mini_monaco_bezier.csv", delimiter=",", skiprows=1)
    points = points[np.arange(46) % 45][:, [0, 2]] * 4.875 + [-1.62, -0.99]
    t = np.linspace(0, 1, 30, endpoint=False)
    weights = np.column_stack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3])
    curve = np.vstack([weights @ points[start : start + 4] for start in range(0, 45, 3)])
    assert furthest_apart(nodes("mini_monaco"), curve) < 1.3


@pytest.mark.parametrize("name", SCENE_NAMES)
def test_no_fence_stands_on_the_road(name):
    scene = donkey_scene(name)
    fences = [edge.points for edge in scene.edges if edge.kind == EdgeKind.BARRIER]
    lane = scene.lanes[0]
    gap = shapely.MultiLineString(fences).distance(shapely.LineString(lane.centre))
    assert gap > lane.right_width[0]


def test_each_level_of_gym_donkeycar_is_there_and_its_bends_suit_the_car():
    levels = "warehouse sparkfun_avc mountain_track roboracingleague_1 warren thunderhill"
    assert set(SCENE_NAMES) - set(COPIES) == {*levels.split(), "circuit_launch"}
    for name in set(SCENE_NAMES) - set(COPIES):
        loop = nodes(name)
        np.testing.assert_allclose(np.hypot(*(np.roll(loop, 1, axis=0) - loop).T), 2)
        assert shapely.LinearRing(loop).is_simple
        assert np.abs(curvatures(loop)).max() < 1 / 8  # it turns on a radius of 5.6 at the least


def test_a_scene_without_its_prefix_is_suggested(tmp_path):
    with pytest.raises(InputError, match="Did you mean donkey:mini_monaco"):
        load_scenes(tmp_path / "mini_monaco")


def test_random_roads_follow_their_seed_and_turn_increment():
    def bendiness(scene):
        return np.abs(curvatures(scene.lanes[0].centre)).mean()

    road = random_road(3)
    assert road.fingerprint == named_scene("donkey:generated_road:3").fingerprint
    assert road.fingerprint != named_scene("donkey:generated_road").fingerprint
    assert not road.lanes[0].closed
    assert bendiness(random_road(3, 0.1)) < bendiness(road) / 2


@pytest.mark.parametrize(
    ("path", "message"),
    [("donkey:minimonaco", "Did you mean 'mini_monaco'"), ("donkey:waveshare:2", "fixed loop")],
)
def test_a_wrong_name_is_explained(path, message):
    with pytest.raises(InputError, match=message):
        named_scene(path)
