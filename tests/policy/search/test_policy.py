from pathlib import Path

import numpy as np
import pytest
import torch

import hairpin
from hairpin.config.algorithms import SearchSettings
from hairpin.config.network import NetworkSettings
from hairpin.errors import InputError
from hairpin.evaluation.replay import find_difference
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.policy import SearchPolicy

ENVS = Path(__file__).parents[2] / "search_envs.py"


def untrained(env, **settings):
    torch.manual_seed(0)
    chosen = NetworkSettings(heads=(8,), **settings)
    return NetworkPolicy(ActorCritic(env.observation_space, env.action_space, chosen))


def driven(env, policy, episodes):
    return run_episodes(env, policy, assign(episodes, len(env.scenes), 0, "test"))


def assert_alike(make, policy, episodes=3):
    """In a batch, and one at a time. Each record also replays."""
    together, alone = (driven(make(worlds), policy, episodes) for worlds in (episodes, 1))
    for a, b in zip(together, alone, strict=True):
        np.testing.assert_array_equal(a.actions, b.actions)
    assert find_difference(make(1), [each for each in together if each.episode == 0]) is None
    unaided = driven(make(episodes), policy.base, episodes)
    assert not all(
        np.array_equal(a.actions, b.actions) for a, b in zip(together, unaided, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "network", "search"),
    [
        ("Pendulum-v1", {"distribution": "mixture"}, {"temperature": 0.1, "repeat": 2}),
        ("Pendulum-v1", {"distribution": "beta"}, {"method": "puct"}),
        ("CartPole-v1", {"lstm": 4}, {"method": "puct"}),
        ("FrozenLake-v1", {}, {}),
    ],
)
def test_batched_search_equals_search_one_at_a_time(name, network, search):
    def make(worlds):
        return hairpin.make_batch(name, worlds, max_episode_steps=5)

    assert_alike(make, hairpin.with_search(untrained(make(1), **network), 6, **search))


@pytest.mark.parametrize("cars", [1, 2])
def test_so_it_does_in_races(rig, tracks, cars):
    def make(worlds):
        return rig.sim(tracks[0], worlds, race={"ticks": 6, "cars": cars})

    assert_alike(make, hairpin.with_search(untrained(make(1)), 4, repeat=2))


def test_trees_that_do_not_fit_one_batch_are_searched_alike(rig, tracks):
    many, few = (rig.sim(tracks[0], n, race={"ticks": 1, "cars": 3}) for n in (23, 12))
    policy = hairpin.with_search(untrained(few), 3)
    for a, b in zip(driven(many, policy, 23), driven(few, policy, 23), strict=True):
        np.testing.assert_array_equal(a.actions, b.actions)


def test_one_simulation_takes_the_networks_action_and_holds_it_as_it_was_learnt(rig, tracks):
    sim = rig.sim(tracks[0], race={"ticks": 9})
    network, settings = untrained(sim), SearchSettings(simulations=1, gamma=0.9)
    policy = SearchPolicy(network, settings, ticks=3)
    held = driven(sim, policy, 1)[0].actions
    assert policy.searcher.discount == pytest.approx(0.9)
    coarse = rig.sim(tracks[0], race={"ticks": 9}, action_repeat=3)
    np.testing.assert_array_equal(held, held[::3].repeat(3, axis=0))
    np.testing.assert_array_equal(held[0], driven(coarse, network, 1)[0].actions[0])


@pytest.mark.parametrize("method", ["gumbel", "puct"])
def test_search_opens_a_lock_that_the_network_knows_nothing_of(method):
    env = hairpin.make_batch(f"{ENVS}:Lock")
    network = untrained(env)
    network.network.value_scale.zero_()
    policy = hairpin.with_search(network, 100, method=method)
    assert driven(env, policy, 1)[0].actions.tolist() == [3, 1, 2]


@pytest.mark.parametrize("distribution", ["gaussian", "squashed", "mixture", "beta"])
def test_search_takes_the_best_of_the_continuous_actions_that_it_draws(distribution):
    env = hairpin.make_batch(f"{ENVS}:Aim", 8)
    policy = hairpin.with_search(untrained(env, distribution=distribution), 12, candidates=12)
    returns = [each.episode_return for each in driven(env, policy, 8)]
    drawn = policy.searcher.edge_actions[:, 0]
    assert len(np.unique(drawn[:, 1:], axis=1)[0]) == 11
    np.testing.assert_allclose(returns, -((drawn - (7, 4, 5)) ** 2).sum(2).min(1), 1e-5)


def test_the_soft_value_of_continuous_actions_is_the_integral_that_defines_it():
    env, temperature = hairpin.make_batch(f"{ENVS}:Aim", 16), 4.0
    soft = {"candidates": 128, "backup": "max", "temperature": temperature}
    policy = hairpin.with_search(untrained(env, distribution="squashed"), 128, **soft)
    policy.bind(env)
    found = policy.searcher.search(env.reset().obs, np.zeros((16, 0), "f4"), np.arange(16))
    # exp(-distance^2 / t) is a Gaussian nearly within the box, which is 5 units to each of ours.
    exact = temperature * 3 * np.log(np.sqrt(np.pi * temperature) / 5)
    assert found.summary.value.mean() == pytest.approx(exact, abs=0.6)


def test_search_cannot_foresee_a_toss():
    env = hairpin.make_batch(f"{ENVS}:StatelessCoin", 20)
    policy, wins = hairpin.with_search(untrained(env), 2), 0
    policy.bind(env)
    step = env.reset()
    for _ in range(10):
        step = env.step(policy.act(step.obs, step.first))
        wins += step.reward.sum()
    assert 70 < wins < 130


def test_copies_of_the_simulator_draw_other_random_numbers(rig, tracks):
    sim = rig.sim(tracks[0])
    policy = hairpin.with_search(untrained(sim), 1)
    policy.bind(sim)
    before, model = sim.snapshot(), policy.searcher.model
    model.advance(before, np.zeros((1, 2), "f4"), np.array([77], np.uint64))
    assert model.spare.task.worlds["rng"][0] == 77 != sim.task.worlds["rng"][0]
    np.testing.assert_array_equal(sim.snapshot(), before)


def test_misuse_is_refused_with_the_cause():
    env = hairpin.make_batch(f"{ENVS}:Lock", 2)
    policy, obs = hairpin.with_search(untrained(env), 2), env.reset().obs
    with pytest.raises(InputError, match=r"call policy.bind"):
        policy.act(obs)
    policy.bind(env)
    with pytest.raises(InputError, match="bound to 2 agents"):
        policy.act({key: rows[:1] for key, rows in obs.items()})
    with pytest.raises(InputError, match="repeat must be 1 with action masks"):
        hairpin.with_search(policy, repeat=2).bind(env)
    with pytest.raises(InputError, match="value head"):
        hairpin.with_search(hairpin.load_policy("builtin:random"), 2)
    with pytest.raises(InputError, match=r"Did you mean 'search\.method'"):
        hairpin.with_search(policy, methd="puct")
    assert hairpin.with_search(policy, 0) is policy.base
