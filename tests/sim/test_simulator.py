import numpy as np
import pytest

import hairpin
from hairpin.errors import InputError

SMALL_CAMERA = {"height": 24, "width": 32}


def wild_actions(steps, agents):
    """Mostly forwards and steering at random, so that episodes end often."""
    return np.random.default_rng(0).uniform((-1, 0), (1, 1), (steps, agents, 2))


def history(sim, actions):
    """[steps, agents, n] every number that comes out."""
    rows = []
    for action in actions:
        step = sim.step(action)
        parts = [step.reward, step.ended, step.first, sim.poses(), *step.totals.values()]
        parts += [(rows.T * step.active).T for rows in step.obs.values()]
        rows.append(np.hstack([part.reshape(sim.num_agents, -1) for part in parts]))
    return np.array(rows)


@pytest.mark.parametrize(("sensor", "cars"), [("vector", 1), ("lidar", 2), ("camera", 1)])
def test_episodes_depend_on_neither_threads_nor_batch_size(rig, tracks, sensor, cars):
    settings = {"sensor": sensor, "camera": SMALL_CAMERA, "race": {"cars": cars, "ticks": 40}}
    actions = wild_actions(90, 7 * cars)
    one = history(rig.sim(tracks, worlds=7, seed=5, **settings), actions)
    threaded = history(rig.sim(tracks, worlds=7, seed=5, threads=3, **settings), actions)
    fewer = history(rig.sim(tracks, worlds=2, seed=5, **settings), actions[:, : 2 * cars])

    assert one[:, :, 1].sum(axis=0).min() >= 2, "every agent should have restarted"
    np.testing.assert_array_equal(threaded, one)
    np.testing.assert_array_equal(fewer, one[:, : 2 * cars])


def test_an_episode_is_the_same_in_any_world(rig, tracks):
    sim = rig.sim(tracks, worlds=3)
    sim.reset(seed=[11, 12, 11], scenes=[2, 2, 2])
    seen = history(sim, wild_actions(80, 1).repeat(3, axis=1))
    np.testing.assert_array_equal(seen[:, 0], seen[:, 2])
    assert not np.array_equal(seen[0, 0], seen[0, 1])


def test_reset_repeats_for_a_seed_and_otherwise_moves_on(rig, tracks):
    sim = rig.sim(tracks, worlds=4, seed=3)
    first = sim.poses()
    sim.reset()
    assert (sim.poses() != first).all()
    sim.reset(seed=3)
    np.testing.assert_array_equal(sim.poses(), first)


def test_poses_are_in_the_frame_of_the_map_however_far_its_origin(rig):
    east, north = 500_000.25, 5_400_000.5
    sim = rig.sim(
        rig.track([(east, north), (east, north + 300)], closed=False), race={"start": "line"}
    )
    start = sim.poses()[0, 1]
    assert start == pytest.approx(north, abs=0.5)
    run = rig.drive(sim, (0, 1), 20)
    expected = (east, start + run["distance"][-1], np.pi / 2)
    np.testing.assert_allclose(run["pose"][-1], expected, rtol=0, atol=1e-3)


def test_a_restored_snapshot_replays_exactly_through_restarts(rig, tracks):
    sim, actions = rig.sim(tracks, worlds=4, race={"ticks": 40}), wild_actions(120, 4)
    history(sim, actions[:25])
    snapshot = sim.snapshot()
    expected = history(sim, actions[25:])

    other = rig.sim(tracks, worlds=4, seed=99, race={"ticks": 40})
    for target in (sim, other):
        target.restore(snapshot)
        np.testing.assert_array_equal(history(target, actions[25:]), expected)


@pytest.mark.parametrize("worlds", [[1, 3], np.array([False, True, False, True]), []])
def test_restoring_some_worlds_leaves_the_others(rig, tracks, worlds):
    sim = rig.sim(tracks, worlds=4)
    snapshot, before = sim.snapshot(), sim.poses()
    history(sim, wild_actions(15, 4))
    expected = sim.poses()
    expected[worlds] = before[worlds]
    sim.restore(snapshot, worlds)
    np.testing.assert_array_equal(sim.poses(), expected)


def test_one_world_can_be_copied_into_all(rig, tracks):
    sim = rig.sim(tracks, worlds=3)
    step = sim.step(np.ones((3, 2)))
    seen = step.obs["vector"][1].copy()
    step = sim.restore(sim.snapshot()[1])
    np.testing.assert_array_equal(step.obs["vector"], [seen] * 3)
    assert not step.first.any()


def test_foreign_snapshots_and_unknown_worlds_are_refused(rig, tracks):
    sim = rig.sim(tracks, worlds=3)
    sim.reset(scenes=[2, 2, 2])
    with pytest.raises(InputError, match="same settings"):
        rig.sim(tracks, worlds=3, race={"cars": 2}).restore(sim.snapshot())
    with pytest.raises(InputError, match="other maps"):
        rig.sim(tracks[0], worlds=3).restore(sim.snapshot())
    with pytest.raises(InputError, match="3 worlds from 2 rows"):
        sim.restore(sim.snapshot()[:2])
    with pytest.raises(InputError, match="worlds must be"):
        sim.restore(sim.snapshot(), [3])


def test_a_repeated_action_equals_as_many_single_ticks(rig, tracks):
    race = {"rewards": {"progress": 1.0}}
    single, repeated = rig.sim(tracks, race=race), rig.sim(tracks, race=race, action_repeat=4)
    ticks, steps = rig.drive(single, (0.02, 1), 20), rig.drive(repeated, (0.02, 1), 5)
    for name in ("pose", "seconds", "progress"):
        np.testing.assert_array_equal(steps[name], ticks[name][3::4])
    np.testing.assert_allclose(
        steps["reward/progress"], ticks["reward/progress"].reshape(5, 4).sum(axis=1), rtol=1e-5
    )
    assert repeated.step_seconds == pytest.approx(4 * single.step_seconds)


def test_a_repeated_action_stops_at_the_end_of_the_episode(rig):
    run = rig.drive(rig.sim(rig.straight(), action_repeat=4, race={"ticks": 10}), (0, 1))
    np.testing.assert_allclose(run["seconds"], [0.2, 0.4, 0.5])


def test_an_ending_gives_the_last_observation_and_the_next_first(rig):
    short, long = (rig.sim(rig.straight(), race={"ticks": ticks}) for ticks in (10, 11))
    for _ in range(10):
        step, going_on = short.step([[0, 1]]), long.step([[0, 1]])
    assert (step.truncated[0], step.terminated[0], step.first[0]) == (True, False, True)
    np.testing.assert_array_equal(step.final_obs["vector"], going_on.obs["vector"])
    assert step.obs["vector"][0, 0] == 0, "the new episode starts at rest"


@pytest.mark.parametrize("sensor", ["vector", "lidar", "camera"])
def test_observations_lie_in_their_space(rig, tracks, sensor):
    sim = rig.sim(tracks, sensor=sensor, camera=SMALL_CAMERA)
    for action in 3 * wild_actions(60, 1):
        obs = {key: rows[0] for key, rows in sim.step(action).obs.items()}
        assert sim.observation_space.contains(obs)


@pytest.mark.parametrize(
    ("actions", "message"),
    [([[0, np.nan]], "NaN"), ([[np.inf, 0]], "NaN"), ([0, 1], "shape"), ([["a", "b"]], "shape")],
)
def test_bad_actions_are_refused_and_change_nothing(rig, tracks, actions, message):
    sim = rig.sim(tracks[0])
    before = sim.snapshot()
    with pytest.raises(InputError, match=message):
        sim.step(actions)
    np.testing.assert_array_equal(sim.snapshot(), before)


@pytest.mark.parametrize(
    "options", [{"seed": -1}, {"seed": [1, 2, 3]}, {"seed": 0.5}, {"scenes": [0, 3]}]
)
def test_bad_resets_are_refused(rig, tracks, options):
    with pytest.raises(InputError, match=next(iter(options))):
        rig.sim(tracks, worlds=2).reset(**options)


def test_make_simulator_gives_whole_frames_after_a_reset(tracks):
    with hairpin.make_simulator("race", tracks, worlds=2, sensor="camera") as sim:
        with pytest.raises(InputError, match="reset"):
            sim.step(np.zeros((2, 2)))
        step = sim.reset()
        assert step.obs["camera"].shape == (2, 120, 160, 3)
        assert step.first.all()
        assert step.active.all()


def test_training_may_skip_the_last_observations_of_the_terminated_alone(rig, tracks):
    every, fewer = (rig.sim(tracks, worlds=12, race={"ticks": 60}) for _ in range(2))
    fewer.observes_terminated, endings = False, np.zeros(2)
    for actions in wild_actions(130, 12):
        actions[:6] = 1
        full, step = every.step(actions), fewer.step(actions)
        assert np.array_equal(full.obs["vector"], step.obs["vector"])
        same = (full.final_obs["vector"] == step.final_obs["vector"]).all(axis=1)
        assert same[step.truncated].all()
        assert not same[step.terminated].any()
        endings += step.terminated.sum(), step.truncated.sum()
    assert endings.all()
