import numpy as np
import pytest

from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.generators.log import generate_log
from hairpin.maps.loading import index_scenes
from hairpin.maps.variants import mirror_scene, reverse_scene, with_variants


@pytest.fixture(scope="module")
def logs():
    return [generate_log(seed) for seed in range(3)]


def test_generated_logs_repeat_for_a_seed_and_move_as_they_say(logs):
    assert generate_log(1).fingerprint == logs[1].fingerprint != logs[2].fingerprint
    for log in (scene.log for scene in logs):
        assert log.valid.shape[0] > 8
        moves = np.diff(log.positions[..., :2], axis=1) / log.interval
        assert np.abs(moves - log.velocities[:, 1:]).max() < 0.7


def test_generated_humans_and_all_their_variants_succeed(street, rig, logs):
    scenes = with_variants(logs, ["mirrored", "reversed"])
    sim = street.sim(scenes, options={"worlds": 12}, control="agents")
    running, pilot = sim.reset(scenes=range(12)).active.copy(), rig.pilot(sim, "log")
    assert running.sum() > 100
    while running.any():
        step = sim.step(pilot())
        assert step.events["success"][running & step.ended].all()
        assert not step.events["offroad"][running].any()
        running &= ~step.ended


def test_a_mirrored_scene_drives_as_the_mirror_image(street, rig, logs):
    plain = rig.drive(street.sim(logs[0], {"lane_centring": -1}), (0.2, 0.3))
    image = rig.drive(street.sim(mirror_scene(logs[0]), {"lane_centring": -1}), (-0.2, 0.3))
    np.testing.assert_allclose(image["pose"] * (1, -1, -1), plain["pose"], atol=1e-3)
    np.testing.assert_allclose(image["reward"], plain["reward"], atol=0.01)
    assert image["hit"][-1] == plain["hit"][-1] != ""


def test_a_reversed_scene_runs_from_goals_to_starts_on_lanes_that_join(street, town):
    log = reverse_scene(street.logged(street.agent(0, speed=10, seen=slice(10, 91)))).log
    assert (log.positions[0, 0, 0], log.goals[0, 0], log.velocities[0, 0, 0]) == (90, 10, -10)
    assert np.cos(log.headings[0, 0]) == -1
    assert log.valid[0].tolist() == [True] * 81 + [False] * 10

    def gaps(lanes):
        pairs = [(x.centre[-1], lanes[i].centre[0]) for x in lanes for i in x.successors]
        return sorted(np.hypot(*(end - start)) for end, start in pairs)

    assert gaps(reverse_scene(town).lanes) == gaps(town.lanes)


def test_variants_of_stored_scenes_stay_on_disk_and_are_told_apart(data):
    stored = LazyScenes(index_scenes(data / "waymo" / "tfrecord"))
    scenes = with_variants(stored, ["mirrored", "reversed", "mirrored"])
    assert len({entry.identity for entry in entries_of(scenes)}) == len(scenes) == 4
    assert scenes[3].fingerprint == reverse_scene(mirror_scene(stored[0])).fingerprint
