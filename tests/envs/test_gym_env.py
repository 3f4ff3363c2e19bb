import warnings

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common import env_checker
from stable_baselines3.common.env_util import make_vec_env

from hairpin.errors import InputError

ID = "hairpin/Race-v0"
SHORT = {"race": {"ticks": 12}}


def test_by_default_it_shows_whole_camera_frames():
    with gymnasium.make(ID) as env:
        obs, _ = env.reset(seed=0)
        assert env.observation_space == gymnasium.spaces.Box(0, 255, (120, 160, 3), np.uint8)
        assert env.action_space == gymnasium.spaces.Box(-1, 1, (2,))
        assert obs.std() > 20


@pytest.mark.parametrize(
    "options",
    [{}, {"state": True}, {"sensor": "vector"}, {"sensor": "lidar", "render_mode": "rgb_array"}],
)
def test_both_checkers_pass_it_without_warnings(tracks, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        env = gymnasium.make(ID, maps=tracks, **options)
        env.reset(seed=0)
        env.step(env.action_space.sample())
        check_env(env.unwrapped)
        env_checker.check_env(env)


def test_the_last_step_shows_the_episode_that_ended(tracks):
    short, long = (
        gymnasium.make(ID, maps=tracks, race={"ticks": ticks}, render_mode="rgb_array")
        for ticks in (12, 13)
    )
    seen = [short.reset(seed=1)[0]]
    long.reset(seed=1)
    for _ in range(12):
        obs, _, terminated, truncated, info = short.step(np.array([0, 1], np.float32))
        np.testing.assert_array_equal(obs, long.step(np.array([0, 1], np.float32))[0])
        np.testing.assert_array_equal(short.render(), obs)
        seen.append(obs)
    assert (terminated, truncated, info["is_success"]) == (False, True, True)
    assert not np.array_equal(seen[-2], seen[5]), "observations should be copies"


def test_a_reset_can_choose_the_map(rig):
    maps = [rig.straight(), rig.circle(70)]
    env = gymnasium.make(ID, maps=maps, sensor="vector", race={"start": "line"})
    for scene, x in [(1, 70), (0, 0), (1, 70)]:
        env.reset(options={"scene": scene})
        assert env.unwrapped.simulator.poses()[0, 0] == pytest.approx(x, abs=0.5)


@pytest.mark.parametrize("options", [{}, {"sensor": "lidar", "state": True}])
def test_make_vec_is_one_simulator_and_equals_single_environments(tracks, options):
    settings = {"maps": tracks, **SHORT, **options}
    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    native = gymnasium.make_vec(ID, 3, **same_step, **settings)
    singles = gymnasium.make_vec(ID, 3, "sync", same_step, **settings)
    assert native.simulator.num_worlds == 3
    assert native.observation_space == singles.observation_space
    assert data_equivalence(native.reset(seed=7), singles.reset(seed=7), exact=True)

    endings = 0
    for actions in np.random.default_rng(0).uniform((-1, 0), 1, (30, 3, 2)).astype(np.float32):
        (*ours, our_info), (*theirs, their_info) = native.step(actions), singles.step(actions)
        assert data_equivalence(ours, theirs, exact=True)
        if "final_obs" in their_info:
            assert data_equivalence(our_info["final_obs"], their_info["final_obs"], exact=True)
            our_info, their_info = our_info["final_info"], their_info["final_info"]
            endings += 1
        for name, values in their_info.items():
            assert our_info[name].tolist() == values.tolist(), name
    assert endings == 2
    assert data_equivalence(native.reset(), singles.reset(), exact=True)


@pytest.mark.parametrize(
    ("policy", "options"),
    [("CnnPolicy", {}), ("MultiInputPolicy", {"sensor": "lidar", "state": True})],
)
def test_stable_baselines3_trains_on_it(tracks, policy, options):
    settings = {"maps": tracks, "camera": {"height": 36, "width": 48}, **SHORT, **options}
    envs = make_vec_env(ID, 2, seed=0, env_kwargs=settings)
    model = stable_baselines3.PPO(policy, envs, n_steps=16, batch_size=32, n_epochs=1, seed=0)
    before = model.policy.parameters_to_vector()
    model.learn(32)
    assert [episode["l"] for episode in model.ep_info_buffer] == [12, 12]
    assert list(model.ep_success_buffer) == [True, True]
    assert np.abs(model.policy.parameters_to_vector() - before).max() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"race": {"cars": 2}}, "one agent a world"),
        ({"traffic": {"ticks": 5}}, "Race-v0 takes no argument 'traffic'"),
        ({"task": "traffic"}, "no argument 'task'"),
        ({"camera": {"hieght": 3}}, "Did you mean 'camera.height'"),
        ({"maps": "missing.csv"}, "missing.csv"),
    ],
)
def test_bad_options_are_refused_with_the_cause(tracks, options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make(ID, **{"maps": tracks, **options})
