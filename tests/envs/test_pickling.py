"""Pickled and deep copies go on as the original does, which SuperSuit's route to SB3 relies on."""

import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import parallel_api_test
from stable_baselines3 import PPO

import hairpin

SEEN = {"render_mode": "rgb_array", "camera": {"height": 36, "width": 48}}
FEW = {"spawn": {"vehicles": 3}, "ticks": 8}


@pytest.fixture(scope="module")
def logs(street):
    """They need two and three agents, of which the first finishes early."""
    cars = [street.agent(0, speed=9, goal=(6, 0)), street.agent(30, speed=15)]
    more = [*cars, street.agent(60, speed=15)]
    return [street.logged(*each, steps=10, recorder=1) for each in (cars, more)]


def pickled(env):
    return pickle.loads(pickle.dumps(env))


def drive(env, steps):
    """Record all that a Gymnasium or PettingZoo environment gives, under its own random actions."""
    seen = []
    for _ in range(steps):
        if hasattr(env, "agents"):
            seen.append(env.step({a: env.action_space(a).sample() for a in env.agents}))
            is_over = not env.agents
        else:
            seen.append(env.step(env.action_space.sample()))
            is_over = isinstance(env, gymnasium.Env) and any(seen[-1][2:4])
        seen.append(env.render() if env.render_mode else None)
        if is_over:
            seen.append(env.reset())
    return seen


@pytest.fixture(params=["race", "traffic", "race vector", "traffic vector", "town", "black death"])
def env(request, tracks, logs, town):
    race = {"maps": tracks, "race": {"ticks": 4}, **SEEN}
    match request.param:
        case "race":
            return gymnasium.make("hairpin/Race-v0", state=True, **race)
        case "traffic":
            return gymnasium.make("hairpin/Traffic-v0", maps=logs, sensor="birdview")
        case "race vector":
            return gymnasium.make_vec("hairpin/Race-v0", 4, sensor="lidar", threads=2, **race)
        case "traffic vector":
            return gymnasium.make_vec("hairpin/Traffic-v0", 3, maps=logs)
        case "town":
            return hairpin.parallel_env("town", town, traffic=FEW, **SEEN)
    return hairpin.parallel_env(maps=logs, sensor="points", black_death=True)


def test_a_copy_goes_on_as_the_original_does(env):
    unused = pickled(env)
    assert data_equivalence(unused.reset(seed=3), env.reset(seed=3), exact=True)
    drive(env, 4)  # by when a racing vector waits for its autoreset
    copies = [pickled(env), copy.deepcopy(env)]
    expected = drive(env, 16)
    env.close()
    for each in copies:
        assert data_equivalence(drive(each, 16), expected, exact=True)


def test_a_copy_made_at_an_episodes_end_starts_the_same_next_one():
    env = gymnasium.make("hairpin/Race-v0", sensor="vector", race={"ticks": 1})
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[3]
    np.testing.assert_array_equal(pickled(env).reset()[0], env.reset()[0])


def test_a_simulator_is_copied_with_its_seed_and_then_its_state(tracks):
    sim = hairpin.make_simulator("race", tracks, worlds=2, seed=5, sensor="vector")
    assert data_equivalence(pickled(sim).reset().obs, sim.reset().obs, exact=True)
    sim.step(np.ones((2, 2)))
    twin = copy.deepcopy(sim)
    ours, theirs = (vars(each.step(np.ones((2, 2)))) for each in (twin, sim))
    assert data_equivalence(ours, theirs, exact=True)


def test_black_death_pads_with_zeros_and_ends_with_the_last_agent(logs):
    plain, padded = (hairpin.parallel_env(maps=logs, black_death=x) for x in (False, True))
    for each in (plain, padded):
        each.reset(seed=0, options={"scene": 0})
    assert (len(plain.agents), len(padded.agents)) == (2, 3)
    while plain.agents:
        obs, rewards, *_ = plain.step(dict.fromkeys(plain.agents, (0, 0)))
        all_obs, all_rewards, terminated, *_ = padded.step(dict.fromkeys(padded.agents, (0, 0)))
        for agent in padded.possible_agents:
            np.testing.assert_array_equal(all_obs[agent], obs.get(agent, 0))
            assert all_rewards[agent] == rewards.get(agent, 0)
            assert terminated[agent] == (not plain.agents)
    assert (list(obs), padded.agents) == (["agent_1"], [])
    with warnings.catch_warnings(action="error"):
        parallel_api_test(padded, num_cycles=30)


@pytest.mark.parametrize("wrapper", ["own", "own, on dicts", "SuperSuit's"])
def test_supersuit_takes_it_to_stable_baselines3(wrapper, logs):
    supersuit = pytest.importorskip("supersuit", reason="it needs a compiler from Python 3.13")
    sensor, kind = ("points", "MultiInputPolicy") if "dicts" in wrapper else ("vector", "MlpPolicy")
    if wrapper == "SuperSuit's":
        env = supersuit.black_death_v3(hairpin.parallel_env(maps=logs[1]))
    else:
        env = hairpin.parallel_env(maps=logs, sensor=sensor, black_death=True)
    envs = supersuit.pettingzoo_env_to_vec_env_v1(env)
    envs = supersuit.concat_vec_envs_v1(envs, 2, base_class="stable_baselines3")
    envs.venv.reset(seed=0)  # SuperSuit has no `seed` for PPO to call
    model = PPO(kind, envs, n_steps=32, batch_size=96, n_epochs=1)
    before = model.policy.parameters_to_vector()
    model.learn(6 * 32)
    assert np.abs(model.policy.parameters_to_vector() - before).max() > 0
    assert model.rollout_buffer.episode_starts.sum(axis=0).min() >= 3
    assert model.rollout_buffer.rewards.max() > 0
