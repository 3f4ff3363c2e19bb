import numpy as np
import pytest
import shapely

import hairpin
from hairpin.config.loading import load_config
from hairpin.config.sim.sensors import CameraRandomisation
from hairpin.maps.generators.track import generate_donkey_track
from hairpin.maps.geometry import curvatures


@pytest.fixture(scope="module")
def model_tracks():
    return [generate_donkey_track(seed) for seed in range(12)]


def test_generated_tracks_fit_the_car_and_never_meet_themselves(model_tracks):
    for track in model_tracks:
        (lane,) = track.lanes
        assert 0.68 < 2 * lane.left_width.min() <= 2 * lane.left_width.max() < 1.66
        assert np.abs(curvatures(lane.centre, closed=True)).max() < 1 / 0.75
        road = shapely.LinearRing(lane.centre).buffer(lane.left_width.max())
        assert len(road.interiors) == 1
    assert {shapely.LinearRing(x.lanes[0].centre).is_ccw for x in model_tracks} == {True, False}


def test_the_car_turns_and_sees_as_unitys_does(rig):
    floor = rig.straight(40, width=6)
    with hairpin.make_simulator("donkey", [floor], 1, overrides={"sim.race.start": "line"}) as sim:
        ahead = sim.reset().obs["camera"][0, :, 80].astype(int)
        assert (ahead[:, 2] > ahead[:, 1]).argmin() == 44, "the row of the horizon"
        for _ in range(20):
            before = sim.poses()[0]
            sim.step([[1, 0.1]])
        dx, dy, turn = sim.poses()[0] - before
    assert np.hypot(dx, dy) / turn == pytest.approx(5.6 / 8, rel=0.03)


def test_pure_pursuit_laps_without_a_brake():
    short = {"sim.race.ticks": 600, "sim.sensor": "vector"}
    result = hairpin.evaluate("builtin:pure-pursuit", setup="donkey", episodes=12, overrides=short)
    assert result.metrics["success"].mean == 1
    assert result.metrics["pace"].mean > 0.75


def test_training_is_randomised_in_every_way_and_testing_in_none():
    config = load_config("donkey", {"sim.frame_skip": 2})
    assert config.sim.action_repeat == 2
    assert config.sim.camera.randomise == CameraRandomisation()
    varied = config.for_training().sim
    assert all(amount > 0 for _, amount in [*varied.camera.randomise, *varied.race.randomise])


def test_a_trained_policy_drives_from_whole_frames_alone(tmp_path, model_tracks):
    tiny = {"maps.generated": 2, "maps.generated_validation": 1, "ppo.worlds": 4}
    tiny |= {"sim.race.ticks": 10, "sim.race.throttle_min": 0.2, "background.mode": "off"}
    tiny |= {"validation.episodes": 1, "checkpoint.count": 1, "trackers.tensorboard": False}
    run = hairpin.train("donkey", out=tmp_path / "run", steps=64, overrides=tiny).run
    told, untold = hairpin.load_policy(run), hairpin.load_policy(run)
    with hairpin.make_simulator(run, model_tracks[:1], worlds=2) as sim:
        step = sim.reset()
        assert {k: v.shape for k, v in step.obs.items()} == {
            "camera": (2, 120, 160, 3),
            "history": (2, 8),
        }
        for _ in range(6):
            actions = untold.act({"camera": step.obs["camera"]})
            np.testing.assert_array_equal(actions, told.act(step.obs, step.first))
            assert (actions[:, 1] >= 0.2).all()
            step = sim.step(actions)


def test_a_pilot_with_another_band_keeps_it_as_a_warm_start(tmp_path):
    tiny = {"maps.generated": 2, "maps.generated_validation": 1, "ppo.worlds": 4}
    tiny |= {"sim.race.ticks": 10, "background.mode": "off", "validation.episodes": 1}
    tiny |= {"checkpoint.count": 1, "trackers": {"tensorboard": False, "report": False}}
    band = {"sim.camera": {"crop_top": 0.35, "crop_bottom": 0.35}}
    first = hairpin.train("donkey", out=tmp_path / "a", steps=1, overrides=tiny | band).run
    run = hairpin.train("donkey", out=tmp_path / "b", steps=1, warm_start=first, overrides=tiny).run
    assert hairpin.load_policy(run).view == hairpin.load_policy(first).view
