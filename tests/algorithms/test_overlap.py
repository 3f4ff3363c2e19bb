import json
import threading
import time

import numpy as np
import pytest
import torch

from hairpin.algorithms.overlap import Overlap
from hairpin.algorithms.ppo import PPO
from hairpin.algorithms.rollouts import merge_rollouts, sample_by_advantage
from hairpin.config.algorithms import PPOSettings
from hairpin.config.network import NetworkSettings
from hairpin.policy.network import ActorCritic, weights_sha256


@pytest.fixture
def learner(toy):
    def make(seed=0, lstm=0, threads=2, **settings):
        halves = [toy("Recall", worlds, seed + worlds) for worlds in (3, 5)]
        torch.manual_seed(seed)
        spaces = halves[0].observation_space, halves[0].action_space
        network = ActorCritic(*spaces, NetworkSettings(heads=(16,), lstm=lstm))
        settings = {"rollout_steps": 7, "minibatch": 14, "epochs": 2} | settings
        return PPO(halves, network, PPOSettings(**settings), seed, threads)

    return make


def train(ppo, iterations):
    return [ppo.iterate(0) for _ in range(iterations)]


def test_jobs_go_on_while_the_caller_is_busy():
    finished = threading.Event()

    def job():
        yield
        finished.set()

    Overlap(2).run([job()], lambda: finished.wait(30) or pytest.fail("The job never ran."))
    assert finished.is_set()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_an_error_reaches_the_caller_and_stops_the_jobs(threads):
    def endless():
        while True:
            yield

    def failing():
        yield
        raise KeyError("in a job")

    with pytest.raises(ZeroDivisionError):
        Overlap(threads).run([endless(), endless()], lambda: 1 / 0)
    with pytest.raises(KeyError, match="in a job"):
        Overlap(threads).run([endless(), failing()], lambda: None)


def test_a_rollout_is_collected_exactly_one_update_behind(learner):
    ppo, hashes, acted = learner(), [], []
    for _ in range(4):
        hashes.append(weights_sha256(ppo.network))
        ppo.iterate(0)
        acted.append(weights_sha256(ppo.actor))
    assert acted == hashes
    assert len(set(hashes)) == 4


@pytest.mark.parametrize("slow", ["update", "collector"])
def test_timing_does_not_change_the_weights(learner, monkeypatch, slow):
    usual, delayed = learner(), learner(threads=3)
    owner = delayed.optimiser if slow == "update" else delayed.collectors[0].env
    step = owner.step
    monkeypatch.setattr(owner, "step", lambda *given: time.sleep(0.002) or step(*given))
    assert train(usual, 3) == train(delayed, 3)
    assert weights_sha256(usual.network) == weights_sha256(delayed.network)


@pytest.mark.parametrize("lstm", [0, 8])
def test_a_saved_state_holds_the_rollout_that_is_waiting(learner, lstm):
    first, second = (learner(seed, lstm, sample_share=0.5) for seed in (0, 1))
    train(first, 2)
    state, tensors = first.save_state()
    second.load_state(json.loads(json.dumps(state)), {k: v.clone() for k, v in tensors.items()})
    assert train(second, 2) == train(first, 2)
    assert weights_sha256(second.network) == weights_sha256(first.network)


def test_nothing_is_collected_beyond_a_budget_of_steps(learner):
    ppo = learner()
    while ppo.steps < 130:
        ppo.iterate(0, 130 - ppo.steps)
    assert 130 <= ppo.steps < 130 + 8
    assert ppo.next_rollout is None


def test_rollouts_of_unlike_lengths_merge(learner):
    short, long = (learner(rollout_steps=steps).collect()[0] for steps in (2, 3))
    merged = merge_rollouts([short, long])
    assert (merged.rows[2, :8] == -1).all()
    assert sorted(merged.rows[merged.rows >= 0]) == list(range(40))
    assert torch.equal(merged.values[merged.rows[:, 8:].ravel()], long.values[long.rows.ravel()])


def test_sampling_by_advantage_seldom_draws_small_ones_and_has_no_bias():
    rng = np.random.default_rng(0)
    advantages = np.where(np.arange(1000) % 10, 1e-3, 1) * rng.normal(size=1000)
    draws = [sample_by_advantage(advantages, 100, rng) for _ in range(2000)]
    assert np.mean([rows % 10 == 0 for rows, _ in draws]) > 0.85
    for values in np.ones(1000), advantages**2, np.arange(1000) % 10 == 3:
        means = [(weights * values[rows]).mean() for rows, weights in draws]
        assert np.mean(means) == pytest.approx(values.mean(), rel=0.05)
    rows, weights = sample_by_advantage(np.zeros(6), 6, rng)
    assert (rows.tolist(), weights.tolist()) == (list(range(6)), [1] * 6)


def test_a_share_of_the_samples_gives_the_gradient_of_them_all(learner):
    def gradient(share):
        size = round(share * 4000)
        ppo = learner(rollout_steps=500, minibatch=size, epochs=1, sample_share=share)
        ppo.update(ppo.collect()[0], 0)
        return torch.cat([each.grad.flatten() for each in ppo.network.parameters()])

    assert torch.cosine_similarity(gradient(1), gradient(0.4), dim=0) > 0.98
