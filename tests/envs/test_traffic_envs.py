import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from pettingzoo.test import parallel_api_test, parallel_seed_test

import hairpin
from hairpin.config.loading import config_text, load_config
from hairpin.errors import InputError

ID = "hairpin/Traffic-v0"
FEW = {"spawn": {"vehicles": 3}, "ticks": 20}


@pytest.fixture(scope="module")
def scenes(street):
    cars = [street.agent(0, speed=9), street.agent(30, speed=3), street.agent(60, speed=8)]
    return [street.logged(*cars, steps=steps, recorder=2) for steps in (12, 30)]


def test_by_default_it_drives_the_recording_car_of_generated_logs():
    with gymnasium.make(ID) as env:
        obs, _ = env.reset(seed=0, options={"scene": 3})
        sim = env.unwrapped.simulator
        assert obs.shape == env.observation_space.shape
        assert sim.settings.car == hairpin.make_simulator("traffic", sim.scenes[3], 1).settings.car
        log = sim.scenes[3].log
        np.testing.assert_allclose(
            sim.poses()[0, :2], log.positions[log.recorder, 0, :2], atol=1e-3
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sensor": "points"},
        {"traffic": {"discrete": (5, 3), "control": "vehicles"}, "render_mode": "rgb_array"},
        {"setup": "town", "traffic": FEW},
    ],
)
def test_the_checker_passes_it_without_warnings(scenes, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        env = gymnasium.make(ID, maps=scenes, **options)
        env.reset(seed=0)
        env.step(env.action_space.sample())
        check_env(env.unwrapped)


def test_make_vec_is_one_simulator_and_equals_single_environments(scenes):
    native = gymnasium.make_vec(ID, 3, maps=scenes, autoreset_mode="SameStep")
    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    singles = gymnasium.make_vec(ID, 3, "sync", same_step, maps=scenes)
    assert native.simulator.num_worlds == 3
    assert data_equivalence(native.reset(seed=7), singles.reset(seed=7), exact=True)
    successes = 0
    for actions in np.random.default_rng(0).uniform(-0.1, 0.1, (60, 3, 2)).astype(np.float32):
        (*ours, info), (*theirs, _) = native.step(actions), singles.step(actions)
        assert data_equivalence(ours, theirs, exact=True)
        successes += info["final_info"]["is_success"].sum() if "final_info" in info else 0
    assert successes > 3


def test_choosing_a_scene_without_a_recording_car_is_refused(street, scenes):
    env = gymnasium.make(ID, maps=[*scenes, street.logged(street.agent(0), recorder=None)])
    with pytest.raises(InputError, match="road has no agent to control"):
        env.reset(options={"scene": 2})


@pytest.mark.parametrize(
    "options",
    [{}, {"sensor": "points", "traffic": {"discrete": (3, 3)}}, {"setup": "town", "traffic": FEW}],
)
def test_pettingzoos_own_tests_pass_without_warnings(scenes, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parallel_api_test(hairpin.parallel_env(maps=scenes, **options), num_cycles=50)
        parallel_seed_test(lambda: hairpin.parallel_env(maps=scenes, **options), num_cycles=50)


def test_parallel_agents_leave_one_by_one(street):
    scene = street.logged(
        street.agent(0, speed=9, goal=(6, 0)), street.agent(30, speed=5), steps=20
    )
    env = hairpin.parallel_env(maps=[scene], render_mode="rgb_array")
    first, _ = env.reset(seed=0)
    assert env.render().shape == (120, 160, 3)
    with pytest.raises(InputError, match="no action for agent_1"):
        env.step({"agent_0": (0, 0)})
    with pytest.raises(InputError, match="agent_0 should have the shape"):
        env.step(dict.fromkeys(env.agents, 0))
    left = []
    while env.agents:
        obs, _, terminated, _, infos = env.step(dict.fromkeys(env.agents, (0, 0)))
        left += [(agent, infos[agent]["is_success"]) for agent in obs if terminated[agent]]
    assert left == [("agent_0", True), ("agent_1", True)]
    assert list(obs) == ["agent_1"]
    assert not np.array_equal(obs["agent_1"], first["agent_1"]), "it should not have restarted"


def test_a_runs_code_is_imported_only_if_trusted(tmp_path):
    code, sprung = tmp_path / "terms.py", tmp_path / "imported"
    code.write_text(f"open({str(sprung)!r}, 'w').close()\ndef term(x): return x['distance']")
    theirs = load_config("race", {"sim.race.rewards.custom": {f"{code}:term": 1.0}})
    (tmp_path / "config.toml").write_text(config_text(theirs), encoding="utf-8")
    with pytest.raises(InputError, match="trust_code=True"):
        hairpin.parallel_env(tmp_path, hairpin.generate_track(0))
    assert not sprung.exists()
    hairpin.parallel_env(tmp_path, hairpin.generate_track(0), trust_code=True).close()
    assert sprung.exists()


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(InputError, match='pip install "pettingzoo>='):
        hairpin.parallel_env()


def test_racing_is_refused_by_the_id_and_open_to_pettingzoo(tracks):
    with pytest.raises(InputError, match="Traffic-v0 takes no argument 'race'"):
        gymnasium.make(ID, race={"ticks": 5})
    with pytest.raises(InputError, match="Use hairpin/Race-v0"):
        gymnasium.make(ID, setup="race", maps=tracks)
    env = hairpin.parallel_env("race", tracks, sensor="vector", race={"cars": 2, "ticks": 9})
    parallel_api_test(env, num_cycles=20)
    assert env.possible_agents == ["agent_0", "agent_1"]
