import numpy as np
import pytest

import hairpin
from hairpin.config.maps import MapSettings
from hairpin.maps import collection
from hairpin.maps.sets import Generated, fingerprints, split_maps, training_maps, unseen_maps


def observations(setup, maps=None, **changes):
    overrides = {"maps.generated": 2, "training.variants": []} | changes
    with hairpin.make_simulator(setup, maps, worlds=4, threads=1, overrides=overrides) as sim:
        sim.reset()
        return sim.step(np.ones((sim.num_agents, 2))).obs


@pytest.mark.parametrize(("setup", "generator"), [("race", "tracks"), ("traffic", "logs")])
def test_a_second_start_generates_nothing_and_sees_the_same(setup, generator, monkeypatch):
    scenes = list(training_maps(MapSettings(generator=generator, generated=2)))
    expected = observations(setup, scenes)
    observations(setup)
    collection._load.cache_clear()
    monkeypatch.setattr(Generated, "load", lambda _: pytest.fail("generated again"))
    np.testing.assert_equal(observations(setup), expected)


def test_what_is_remembered_of_a_map_is_true_of_it():
    for entry in Generated("tracks", 5, 0), Generated("tracks", 5, 3), Generated("donkey", 5, 0):
        scene = entry.load()
        assert (entry.name, entry.fingerprint) == (scene.name, scene.fingerprint)


def test_cones_are_not_taken_from_a_cached_track_without_them():
    changes = {"sim.sensor": "lidar"}
    bare, coned = (observations("race", **changes, **{"maps.cones": n}) for n in (0, 1000))
    assert not np.array_equal(bare["lidar"], coned["lidar"])


def test_no_map_serves_two_purposes():
    settings = MapSettings(generated=3, generated_validation=3)
    split = split_maps(settings)
    assert len(fingerprints([*split.training, *split.validation, *unseen_maps(settings, 3)])) == 9
