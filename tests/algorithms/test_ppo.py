import json

import numpy as np
import pytest
import torch

from hairpin.algorithms.base import DivergedError
from hairpin.algorithms.ppo import PPO
from hairpin.algorithms.rollouts import compute_advantages
from hairpin.config.algorithms import PPOSettings
from hairpin.config.env import EnvSettings
from hairpin.config.network import NetworkSettings
from hairpin.envs.gym_batch import GymBatch
from hairpin.policy.devices import quick_products
from hairpin.policy.network import ActorCritic, weights_sha256
from hairpin.policy.neural import NetworkPolicy


def learner(env, network=None, seed=0, **settings):
    torch.manual_seed(seed)
    shape = NetworkSettings(**{"heads": (32,), **(network or {})})
    net = ActorCritic(env.observation_space, env.action_space, shape)
    return PPO(env, net, PPOSettings(**settings), seed, threads=1)


def train(ppo, iterations):
    return [ppo.iterate(index / iterations) for index in range(iterations)]


def first_returns(ppo, env):
    """Of the deterministic policy, in one episode of each world."""
    policy, step = NetworkPolicy(ppo.network), env.reset(seed=123)
    returns, running = np.zeros(env.num_agents), np.ones(env.num_agents, bool)
    while running.any():
        step = env.step(policy.act(step.obs, step.first))
        returns += step.reward * running
        running &= ~step.ended
    return returns


def test_advantages_match_a_hand_calculation():
    rewards, values = np.array([[1.0, 2, 3, 4]]).T, np.array([[4.0, 2, 6, 8]]).T
    next_values, ended = np.array([[2.0, 0, 8, 10]]).T, np.array([[False, True, False, False]]).T
    # With gamma 0.5 the errors are 1+1-4, 2+0-2, 3+4-6 and 4+5-8. Each passes back 0.5 * 0.8.
    estimates = compute_advantages(rewards, values, next_values, ended, gamma=0.5, lam=0.8)
    np.testing.assert_allclose(estimates[:, 0], [-2, 0, 1.4, 1])
    estimates = compute_advantages(rewards, values, next_values, ended & False, gamma=0.5, lam=0.8)
    np.testing.assert_allclose(estimates[:, 0], [-1.776, 0.56, 1.4, 1])


@pytest.mark.parametrize(
    ("terminates", "expected"),
    [(False, [1 + 0.5 + 0.25 * 20, 1 + 0.5 * 20, 1 + 0.5 * 10]), (True, [1.5, 1, 1 + 0.5 * 10])],
)
def test_only_time_limits_and_the_rollouts_end_take_the_next_value(toy, terminates, expected):
    env, network = (
        toy("Counter", length=2, terminates=terminates),
        {"heads": (), "normalise": False},
    )
    ppo = learner(env, network, rollout_steps=3, gamma=0.5, gae_lambda=1)
    with torch.no_grad():
        ppo.network.critic[0].weight.fill_(10)  # a state is worth ten times its step count
    rollout, _ = ppo.collect()
    np.testing.assert_allclose(rollout.values + rollout.advantages, expected)


@pytest.mark.parametrize("reward", [1.0, 1000.0])
def test_the_critic_learns_the_value_of_an_endless_task_despite_its_time_limit(toy, reward):
    env = toy("Counter", worlds=2, length=3, hidden=True, reward=reward)
    ppo = learner(env, rollout_steps=12, epochs=4, gamma=0.8, learning_rate=0.02)
    train(ppo, 40)
    assert ppo.collect()[0].values.mean() == pytest.approx(reward / (1 - 0.8), rel=0.03)


@pytest.mark.parametrize(("lstm", "low", "high"), [(0, 0.3, 0.7), (16, 1, 1)])
def test_a_memory_task_is_solved_with_an_lstm_only(toy, lstm, low, high):
    ppo = learner(toy("Recall", 16), {"lstm": lstm}, rollout_steps=10, epochs=4, learning_rate=0.01)
    train(ppo, 20)
    assert low <= first_returns(ppo, toy("Recall", 64)).mean() <= high


@pytest.mark.parametrize("lstm", [0, 8])
@pytest.mark.parametrize("world", ["toy", "race with cars that wait"])
def test_an_update_first_sees_exactly_what_was_acted_on(toy, rig, tracks, lstm, world):
    race = {"cars": 3, "ticks": 12, "stall_seconds": 0.4}
    env = toy("Recall", 4) if world == "toy" else rig.sim(tracks, 2, race=race, car={"length": 0.3})
    ppo = learner(env, {"lstm": lstm}, rollout_steps=17, epochs=1, minibatch=10**6)
    with torch.no_grad():
        ppo.network.actor[-1].weight.mul_(100)  # so that a wrong memory would show
    for _ in range(3):
        rollout, _ = ppo.collect()
        metrics = ppo.update(rollout, 0)
        assert rollout.ended.any()
        assert world == "toy" or (rollout.rows < 0).any()
        assert metrics["train/approx_kl"] == pytest.approx(0, abs=1e-7)
        squared_errors = rollout.advantages.square().mean().item()
        assert metrics["train/value_loss"] == pytest.approx(squared_errors, rel=1e-3)


@pytest.mark.parametrize("lstm", [0, 8])
def test_a_large_batch_is_valued_as_in_double_precision(toy, lstm):
    """It is padded, and on some processors multiplied by another library."""
    network = {"lstm": lstm, "normalise": False, "heads": (64, 64)}
    ppo = learner(toy("Recall", 270), network, rollout_steps=1)
    with quick_products(270):
        rollout, _ = ppo.collect()
    obs = {key: rows.double() for key, rows in rollout.obs.items()}
    exact = ppo.network.double()
    features = exact.remember(torch.cat(list(obs.values()), 1), rollout.initial_state.double())[0]
    np.testing.assert_allclose(rollout.values, exact.value(features).detach(), atol=1e-5)


def test_an_lstm_starts_every_episode_with_no_memory(toy):
    ppo = learner(toy("Counter", length=3, hidden=True), {"lstm": 8}, rollout_steps=9)
    episodes = ppo.collect()[0].values.reshape(3, 3)
    np.testing.assert_array_equal(episodes, episodes[[0, 0, 0]])
    assert len(episodes[0].unique()) == 3


def test_a_target_kl_stops_the_update_early(toy):
    def updated(target_kl):
        ppo = learner(toy("Match", 8), rollout_steps=8, epochs=20, target_kl=target_kl)
        return ppo.iterate(0)

    free, held = updated(None), updated(1e-3)
    assert free["train/n_updates"] == 20
    assert 1 < held["train/n_updates"] < 10
    assert held["train/approx_kl"] < free["train/approx_kl"]


def test_clipping_bounds_how_far_an_update_moves_the_policy(toy):
    def divergence(clip_range):
        settings = {"rollout_steps": 16, "epochs": 30, "clip_range": clip_range}
        return learner(toy("Match", 8, continuous=False), **settings).iterate(0)["train/approx_kl"]

    assert divergence(0.05) < divergence(10) / 4


@pytest.mark.parametrize(
    ("schedule", "share"), [("constant", 1), ("linear", 2 / 3), ("cosine", 3 / 4)]
)
def test_schedules_set_the_step_that_is_taken(toy, schedule, share):
    schedules = {"learning_rate_schedule": schedule, "clip_range_schedule": schedule}
    settings = {"learning_rate": 0.01, "clip_range": 0.3, "epochs": 1, "rollout_steps": 8}
    ppo = learner(toy("Match", 4), **settings, **schedules)
    before = ppo.network.actor[-1].bias.clone()
    metrics = ppo.iterate(1 / 3)
    assert metrics["train/clip_range"] == pytest.approx(0.3 * share)
    assert metrics["train/learning_rate"] == pytest.approx(0.01 * share)
    # Adam's first step moves each weight by the learning rate.
    moved = (ppo.network.actor[-1].bias - before).abs().max().item()
    assert moved == pytest.approx(0.01 * share, rel=0.05)


def test_the_entropy_bonus_widens_the_policy_until_its_schedule_ends(toy):
    def spread(progress):
        schedules = {"learning_rate_schedule": "constant", "entropy_weight_schedule": "linear"}
        ppo = learner(toy("Match", 8), rollout_steps=16, entropy_weight=10, **schedules)
        return ppo.iterate(progress)["train/std"]

    assert spread(0) > spread(1)


@pytest.mark.parametrize("step", [1, 3, 4])
@pytest.mark.parametrize("part", ["obs", "reward"])
@pytest.mark.parametrize("bad", ["nan", "inf"])
def test_values_that_are_not_finite_stop_training_and_spare_the_weights(toy, step, part, bad):
    spoil = {"step": step, "part": part, "with": bad}
    ppo = learner(toy("Counter", length=9, spoil=spoil), rollout_steps=3)
    with pytest.raises(DivergedError, match="NaN"):
        train(ppo, 2)
    assert all(weight.isfinite().all() for weight in ppo.network.state_dict().values())


@pytest.mark.parametrize(
    ("env", "network"),
    [({}, {}), ({}, {"distribution": "beta"}), ({"continuous": False}, {})],
)
def test_an_actor_that_gives_nan_stops_training(toy, env, network):
    ppo = learner(toy("Match", **env), network, rollout_steps=2)
    with torch.no_grad():
        ppo.network.actor[-1].bias.fill_(np.nan)
    with pytest.raises(DivergedError, match="action"):
        ppo.collect()


def test_a_gradient_that_is_nan_is_not_applied(toy):
    ppo = learner(toy("Counter"), rollout_steps=4)
    ppo.network.actor[0].weight.register_hook(lambda gradient: gradient * np.nan)
    with pytest.raises(DivergedError, match="gradient"):
        ppo.iterate(0)
    assert all(weight.isfinite().all() for weight in ppo.network.state_dict().values())


def test_metrics_have_the_names_and_meanings_of_stable_baselines3(toy):
    ppo = learner(toy("Counter", worlds=2, length=4, reward=0.5), rollout_steps=100, epochs=1)
    metrics = ppo.iterate(0, most_steps=19)
    assert ppo.steps == 20
    assert (metrics["rollout/ep_len_mean"], metrics["rollout/ep_rew_mean"]) == (4, 2)
    assert metrics["train/entropy_loss"] == pytest.approx(-np.log(2), abs=1e-3)
    names = "approx_kl clip_fraction explained_variance loss policy_gradient_loss value_loss"
    assert {f"train/{name}" for name in names.split()} < metrics.keys()


@pytest.mark.parametrize(("optimiser", "orthogonalises"), [("adam", False), ("muon", True)])
def test_a_saved_state_continues_to_the_same_weights(toy, optimiser, orthogonalises):
    settings = {"rollout_steps": 7, "minibatch": 14, "epochs": 2, "optimiser": optimiser}
    first, second = (
        learner(toy("Recall", 4, seed), {"lstm": 16}, seed, **settings) for seed in (0, 1)
    )
    train(first, 2)
    moments = first.optimiser.state[first.network.lstm.weight_hh]
    assert ("exp_avg_sq" not in moments) == orthogonalises
    state, tensors = first.save_state()
    second.load_state(json.loads(json.dumps(state)), {k: v.clone() for k, v in tensors.items()})
    assert train(second, 2) == train(first, 2)
    assert weights_sha256(second.network) == weights_sha256(first.network)


@pytest.mark.parametrize(
    ("env", "network"),
    [({}, {}), ({}, {"distribution": "beta"}), ({"continuous": False}, {})],
)
def test_it_learns_from_an_image_and_a_vector_together(toy, env, network):
    network = network | {"image_features": 8}
    ppo = learner(toy("Match", 16, **env), network, rollout_steps=8, epochs=4, learning_rate=0.01)
    train(ppo, 20)
    assert first_returns(ppo, toy("Match", 32, **env)).mean() > -0.15


def test_it_solves_cartpole():
    cartpole = EnvSettings(id="CartPole-v1")
    settings = {"rollout_steps": 64, "minibatch": 256, "epochs": 8, "learning_rate": 3e-3}
    ppo = learner(GymBatch(cartpole, 16), {"heads": (64, 64)}, **settings)
    for _ in range(6):  # stopping when solved, since rounding differs between machines
        train(ppo, 20)
        if (score := first_returns(ppo, GymBatch(cartpole, 20)).mean()) >= 475:
            break
    assert score >= 475


@pytest.mark.parametrize(("weight", "returns"), [(0.0, False), (1.0, True)])
def test_the_bound_weight_brings_back_a_mean_that_is_always_clipped(weight, returns):
    env = GymBatch(EnvSettings(id="Pendulum-v1"), worlds=4)
    settings = {"rollout_steps": 16, "epochs": 4, "learning_rate": 0.02, "bound_weight": weight}
    ppo = learner(env, {"heads": (), "initial_std": 0.1}, clip_range=0.01, **settings)
    with torch.no_grad():
        ppo.network.actor[-1].bias.fill_(3)
    for _ in range(25):
        ppo.iterate(0)
    assert (ppo.network.actor[-1].bias.item() < 2) == returns


@pytest.mark.parametrize("lstm", [0, 8])
def test_several_environments_make_one_consistent_rollout(lstm):
    halves = [GymBatch(EnvSettings(id="CartPole-v1"), worlds, seed=worlds) for worlds in (2, 3)]
    torch.manual_seed(0)
    spaces = halves[0].observation_space, halves[0].action_space
    network = ActorCritic(*spaces, NetworkSettings(lstm=lstm))
    with torch.no_grad():
        network.actor[-1].weight.mul_(100)  # so that a misplaced row would show
    ppo = PPO(halves, network, PPOSettings(rollout_steps=30, minibatch=150, epochs=1), 0, 1)
    for _ in range(2):
        rollout, _ = ppo.collect()
        assert sorted(rollout.rows.ravel()) == list(range(150))
        assert ppo.update(rollout, 0)["train/approx_kl"] == pytest.approx(0, abs=1e-7)
