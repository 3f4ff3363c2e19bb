import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.special import betaln, digamma

from hairpin.algorithms.exploration import Exploration
from hairpin.algorithms.ppo import PPO
from hairpin.config.algorithms import ExplorationSettings, PPOSettings
from hairpin.config.network import NetworkSettings
from hairpin.errors import InputError
from hairpin.policy.distributions import Beta, Gaussian
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy

CONTROLS = spaces.Box(-1, 1, (2,))


def exploration(**settings):
    return Exploration(ExplorationSettings(**settings), Beta(CONTROLS))


def divergence(a, b, c, d):
    moments = (a - c) * digamma(a) + (b - d) * digamma(b) + (c - a + d - b) * digamma(a + b)
    return betaln(c, d) - betaln(a, b) + moments


def test_the_loss_is_the_closed_form_over_all_samples_and_controls():
    loss, output = exploration(), torch.from_numpy(np.random.default_rng(0).normal(0, 2, (4, 4)))
    happened = np.eye(4, dtype=bool)
    events = {
        "collision": happened[0],
        "offroad": happened[0] | happened[1],
        "stalled": happened[2],
    }
    a, b = np.split(1 + np.logaddexp(0, output.numpy()), 2, axis=1)
    expected = (
        divergence(a[0, 1], b[0, 1], 1, 1.5)
        + divergence(a[1, 0], b[1, 0], 1, 1)
        + divergence(a[1, 1], b[1, 1], 2.5, 1)
        + divergence(a[2, 1], b[2, 1], 2.5, 1)
    )
    found = loss.compute_loss(output, torch.from_numpy(loss.number_events(events, 4)))
    assert float(found) == pytest.approx(expected / 8, rel=1e-5)


def test_a_window_has_its_length_and_stops_at_the_start_of_its_episode():
    marks = np.array([[0, 0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 2, 0, 0], [0, 0, 1, 0, 2, 0, 0]]).T
    ended = np.array([[0, 0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 1, 0, 0], [0] * 7], bool).T
    hints = exploration(steps=3).make_hints(marks, ended)
    expected = [[0, 0, 1, 1, 1, 0, 0], [0, 0, 0, 2, 2, 0, 0], [1, 1, 1, 2, 2, 0, 0]]
    assert hints.T.tolist() == expected


def test_an_event_without_a_prior_gives_way_to_the_next():
    loss, yes = exploration(priors={"collision": {}}), np.array([True])
    assert loss.number_events({"collision": yes}, 1) == 0
    assert (
        loss.number_events({"collision": yes, "offroad": yes}, 1)
        == loss.number_events({"offroad": yes}, 1)
        > 0
    )


def test_it_is_refused_without_beta_actions():
    with pytest.raises(InputError, match="distribution = 'beta'"):
        Exploration(ExplorationSettings(), Gaussian(CONTROLS, 1.0))


@pytest.mark.parametrize(("prior", "sign"), [((6, 1.5), 1), ((1.5, 6), -1)])
def test_ppo_leans_towards_the_prior_of_the_failures_that_it_meets(rig, prior, sign):
    unrewarded = dict.fromkeys(["pace", "overspeed", "failure", "off_centre"], 0)
    sim = rig.sim(rig.straight(), 8, race={"stall_seconds": 0.3, "rewards": unrewarded})
    torch.manual_seed(0)
    shape = NetworkSettings(distribution="beta", heads=(16,), normalise=False)
    network = ActorCritic(sim.observation_space, sim.action_space, shape)
    options = {"weight": 10, "priors": {"stalled": {"throttle": prior}}}
    ppo = PPO(
        sim, network, PPOSettings(rollout_steps=16, learning_rate=0.01, exploration=options), 0, 1
    )
    losses = [ppo.iterate(0)["train/exploration_loss"] for _ in range(12)]
    assert losses[-1] < losses[0] / 4
    assert (sign * NetworkPolicy(network).act(sim.reset().obs)[:, 1]).mean() > 0.4
