from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import hairpin
from hairpin.algorithms.alphazero import AlphaZero, ReplayBuffer, compute_kl
from hairpin.algorithms.base import DivergedError
from hairpin.algorithms.ppo import PPO
from hairpin.config.algorithms import AlphaZeroSettings, PPOSettings, SearchSettings
from hairpin.config.network import NetworkSettings
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.policy.network import ActorCritic, weights_sha256
from hairpin.policy.neural import NetworkPolicy

ENVS = Path(__file__).parents[1] / "search_envs.py"


def learner_for(env, distribution="squashed", search=None, **settings):
    torch.manual_seed(0)
    shape = NetworkSettings(heads=(16,), image_features=8, distribution=distribution)
    policy = NetworkPolicy(ActorCritic(env.observation_space, env.action_space, shape))
    small = {"rollout_steps": 2, "minibatch": 32, "reuse": 4, "learning_rate": 0.02, "replay": 64}
    searching = SearchSettings(**{"simulations": 6, "gamma": 0.5, **(search or {})})
    return AlphaZero(env, policy, AlphaZeroSettings(**small | settings), searching, 0, 1)


def return_without_search(learner):
    env, policy = learner.monitor.env, NetworkPolicy(learner.network)
    return np.mean([x.episode_return for x in run_episodes(env, policy, assign(16, 0, 0, "test"))])


@pytest.mark.parametrize(
    ("distribution", "method"), [("squashed", "gumbel"), ("mixture", "puct"), ("beta", "gumbel")]
)
def test_the_network_learns_the_continuous_action_that_search_finds(distribution, method):
    env = hairpin.make_batch(f"{ENVS}:Aim", 16)
    learner = learner_for(env, distribution, {"method": method, "simulations": 9})
    for _ in range(12):
        learner.iterate(0)
    assert return_without_search(learner) > -1  # it begins at -5


@pytest.mark.parametrize("method", ["gumbel", "puct"])
def test_the_network_learns_a_code_among_the_legal_actions(method):
    search = {"method": method, "value_scale": 0.03, "simulations": 12}
    learner = learner_for(hairpin.make_batch(f"{ENVS}:Lock", 16), search=search)
    metrics = [learner.iterate(0) for _ in range(14)]
    assert return_without_search(learner) == 1
    assert metrics[-1]["train/entropy"] < metrics[0]["train/entropy"] <= np.log(3) + 1e-6
    assert all(row["train/search_kl"] >= 0 for row in metrics)


def test_ppo_also_keeps_to_legal_actions():
    env = hairpin.make_batch(f"{ENVS}:Lock", 4)  # which asserts that it gets no other
    network = ActorCritic(env.observation_space, env.action_space, NetworkSettings())
    metrics = PPO(env, network, PPOSettings(rollout_steps=16, epochs=1), 0, 1).iterate(0)
    assert metrics["train/approx_kl"] == pytest.approx(0, abs=1e-6)
    assert metrics["train/entropy_loss"] == pytest.approx(-np.log(3), abs=1e-3)


def test_it_learns_from_images_with_several_discrete_choices(toy):
    learner = learner_for(toy("Match", 16, continuous=False), search={"simulations": 4})
    for _ in range(12):
        learner.iterate(0)
    assert return_without_search(learner) == 0


@pytest.mark.parametrize(
    ("terminates", "search", "expected"),
    [
        (True, {}, [1.75, 1.5, 1]),
        (False, {}, [3, 4, 6]),  # what follows a time limit is worth 10
        (False, {"repeat": 2}, [2 + 3.5 / 4, 1 + 10 / 4]),  # discounted for both steps
        (True, {"temperature": 2}, np.array([1.75, 1.5, 1]) * (1 + 2 * np.log(2))),
    ],
)
def test_value_targets_end_at_termination_and_go_on_at_a_limit(toy, terminates, search, expected):
    learner = learner_for(toy("Counter", terminates=terminates), search=search, return_lambda=1)
    with torch.no_grad():
        for head in (learner.network.actor, learner.network.critic):
            head[-1].weight.zero_()
        learner.network.value_mean.fill_(10)
    samples = learner.collect(len(expected))
    np.testing.assert_allclose(samples["returns"], expected, rtol=1e-5)


@pytest.mark.parametrize(("target", "rises"), [(0.69, True), (-3, False)])
def test_the_entropy_bonus_rises_only_while_entropy_is_below_its_target(target, rises):
    learner = learner_for(hairpin.make_batch(f"{ENVS}:Aim", 16), target_entropy=target)
    first, second = (learner.iterate(0)["train/entropy_weight"] for _ in range(2))
    assert (second > first) == rises


def test_the_logged_divergence_is_that_of_a_sample():
    targets, policy = torch.tensor([[0.5, 0.5, 0.0]]), torch.tensor([[0.7, 0.2, 0.1]])
    expected = stats.entropy(targets[0], policy[0])
    assert compute_kl(targets.repeat(5, 1), policy.log(), None) == pytest.approx(expected)
    assert compute_kl(targets, policy.log(), policy.log()) == pytest.approx(np.log(1.5))


def test_the_replay_keeps_the_latest_samples():
    replay = ReplayBuffer(5)
    for first in (0, 3, 6):
        replay.add({"x": torch.arange(first, first + 3)})
    assert set(replay.sample(200, np.random.default_rng(0))["x"].tolist()) == {3, 4, 6, 7, 8}


@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1", "race"])
def test_a_saved_state_continues_bit_for_bit(name, rig, tracks):
    def make(seed):
        if name == "race":
            return rig.sim(tracks, 2, seed, race={"ticks": 3, "cars": 2})
        return hairpin.make_batch(name, 4, seed)

    first, second = (learner_for(make(seed)) for seed in (0, 1))
    first.iterate(0)
    state, tensors = first.save_state()
    second.load_state(state, {name: each.clone() for name, each in tensors.items()})
    for learner in (first, second, first, second):
        learner.iterate(0.5)
    assert weights_sha256(first.network) == weights_sha256(second.network)


@pytest.mark.parametrize("part", ["obs", "reward"])
def test_nan_from_the_environment_stops_training_before_it_reaches_the_weights(toy, part):
    env = toy("Counter", length=50, spoil={"step": 9, "part": part, "with": "nan"})
    learner = learner_for(env, rollout_steps=12)
    with pytest.raises(DivergedError, match=part):
        learner.iterate(0)
    assert all(each.isfinite().all() for each in learner.network.state_dict().values())
