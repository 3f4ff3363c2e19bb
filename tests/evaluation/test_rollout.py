import time
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numba.core.compiler_lock import global_compiler_lock

from hairpin import Decision, Policy, generate_track, load_policy
from hairpin.config.env import EnvSettings
from hairpin.config.network import NetworkSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.gym_batch import GymBatch
from hairpin.evaluation.rollout import assign, run_episodes, stopwatch
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.simulator import Simulator


class Lottery(gymnasium.Env):
    """Lasts up to nine steps, and speaks of success only in the episodes that it deals one."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-50, 50, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.lucky = self.np_random.integers(1, 10), self.np_random.random() < 0.3
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        info = {"is_success": True} if self.lucky else {}
        return np.ones(1, np.float32), 1.0, self.left == 0, False, info


class Counter(Policy):
    state_size = 1

    def forward(self, obs, state):
        return Decision(state, state + 1)


def lottery(worlds, **kwargs):
    return closing(GymBatch(EnvSettings(id=f"{__file__}:Lottery", kwargs=kwargs), worlds))


def network(env, **settings):
    torch.manual_seed(0)
    model = ActorCritic(env.observation_space, env.action_space, NetworkSettings(**settings))
    return NetworkPolicy(model)


def content(records):
    return [vars(record) | {"actions": record.actions.tobytes()} for record in records]


@pytest.fixture(scope="module")
def race():
    scenes = [generate_track(seed) for seed in range(2)]
    settings = SimSettings(sensor="vector", race={"ticks": 70, "cars": 2})
    return lambda worlds, threads=1: Simulator(scenes, settings, worlds=worlds, threads=threads)


def test_asking_for_more_episodes_appends_and_purposes_share_no_seed():
    assert assign(9, 2, 0, "test")[:4] == assign(4, 2, 0, "test")
    plans = [assign(50, 2, 0, "test"), assign(50, 2, 1, "test"), assign(50, 2, 0, "validation")]
    assert len({each.seed for plan in plans for each in plan}) == 150


@pytest.mark.parametrize("driver", ["builtin:random", "recurrent", "sampled"])
def test_records_depend_on_neither_worlds_nor_threads(race, driver):
    found = []
    for worlds, threads in (1, 1), (2, 2), (40, 2):
        with race(worlds, threads) as sim:
            policy = load_policy(driver) if ":" in driver else network(sim, lstm=8)
            plan = assign(3, 2, 0, "test")
            found.append(content(run_episodes(sim, policy, plan, sampled=driver == "sampled")))
    assert found[0] == found[1] == found[2]
    agents = [(record["episode"], record["agent"]) for record in found[0]]
    assert agents == [(episode, agent) for episode in range(3) for agent in range(2)]


def test_state_is_carried_through_an_episode_and_not_into_the_next():
    with lottery(3) as env:
        records = run_episodes(env, Counter(), assign(10, 0, 0, "test"))
    assert len({len(record.actions) for record in records}) > 3
    for record in records:
        assert record.actions[:, 0].tolist() == list(range(int(record.episode_return)))


def test_sampling_carries_the_state_of_a_network_too():
    with lottery(3) as env:
        policy, plan = network(env, lstm=8, initial_std=1e-7), assign(7, 0, 0, "test")
        best, drawn = (run_episodes(env, policy, plan, sampled=x) for x in (False, True))
    for one, other in zip(best, drawn, strict=True):
        np.testing.assert_allclose(one.actions, other.actions, atol=1e-4)
    assert np.ptp(max((record.actions for record in best), key=len)) > 1e-3


@pytest.mark.parametrize("kind", ["gaussian", "beta", "discrete"])
def test_sampled_actions_are_distributed_as_in_training(kind):
    with lottery(50, discrete=kind == "discrete") as env:
        policy = network(
            env, distribution="beta" if kind == "beta" else "gaussian", initial_std=0.3
        )
        with torch.no_grad():
            for weights in policy.network.parameters():
                weights += 0.1 * torch.randn_like(weights)
            output = policy.network({"obs": torch.ones(2000, 1)}, torch.zeros(2000, 0))[0]
            sample = policy.network.distribution.sample(output, np.random.default_rng(0))
        records = run_episodes(env, policy, assign(400, 0, 0, "test"), sampled=True)
    expected = policy.network.distribution.to_action(sample.numpy()).astype(float)
    found = np.concatenate([record.actions for record in records])
    assert found.mean() == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    assert found.std() == pytest.approx(expected.std(), rel=0.1)


def test_silence_about_success_is_failure_once_any_episode_speaks_of_it():
    with lottery(1) as env:
        records = run_episodes(env, Counter(), assign(20, 0, 0, "test"))
    assert {record.success for record in records} == {True, False}


def test_an_episode_that_goes_on_is_cut_short_without_success(race):
    with race(2) as sim:
        policy = load_policy("builtin:pure-pursuit")
        records = run_episodes(sim, policy, assign(2, 2, 0, "test"), max_steps=9)
    assert {(r.outcome, r.success, len(r.actions)) for r in records} == {("cut_short", False, 9)}


def test_the_stopwatch_leaves_out_time_under_the_compilers_lock():
    began = time.perf_counter()
    with stopwatch() as elapsed:
        time.sleep(0.02)
        with global_compiler_lock:
            time.sleep(0.1)
        assert 0.01 < elapsed() < time.perf_counter() - began - 0.09
