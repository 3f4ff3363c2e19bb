"""What policies and environments say that they can do."""

import gymnasium
import numpy as np
import pytest

import hairpin
from hairpin.config.env import EnvSettings
from hairpin.config.network import NetworkSettings
from hairpin.policy.network import ActorCritic, weights_sha256
from hairpin.policy.neural import NetworkPolicy


class Ahead(hairpin.Policy):
    def forward(self, obs, state):
        return hairpin.Decision(np.tile(np.float32([0, 1]), (len(state), 1)), state)


def network_for(env, **settings):
    network = ActorCritic(env.observation_space, env.action_space, NetworkSettings(**settings))
    return NetworkPolicy(network)


def test_a_subclass_needs_only_forward():
    options = {"maps": "donkey:waveshare", "episodes": 1, "overrides": {"sim.race.ticks": 5}}
    result = hairpin.evaluate(Ahead(), **options)
    assert (result.records[0].actions.tolist(), result.weights_sha256) == ([[0, 1]] * 5, None)


def test_an_open_environment_can_do_what_its_settings_said(tracks):
    with hairpin.make_simulator("race", tracks, worlds=1, sensor="vector") as sim:
        assert (sim.capabilities, sim.simulator) == (EnvSettings().capabilities, sim)
    batch = hairpin.make_batch("CartPole-v1")
    assert (batch.capabilities, batch.simulator) == (batch.settings.capabilities, None)
    assert not batch.capabilities.has_maps


def test_search_is_known_by_its_simulations_and_by_its_networks_weights():
    base = network_for(hairpin.make_batch("CartPole-v1"))
    searching = hairpin.with_search(base, 3)
    assert (base.search_simulations, searching.search_simulations) == (0, 3)
    assert searching.weights_sha256() == base.weights_sha256() == weights_sha256(base.network)


@pytest.mark.parametrize("distribution", ["gaussian", "beta", "mixture"])
def test_only_the_agents_that_are_named_draw_actions(distribution):
    env = hairpin.make_batch("Pendulum-v1", 3)
    policy = network_for(env, distribution=distribution)
    decision = policy.forward(env.reset().obs, np.zeros((3, 0), np.float32))
    both, first = (
        policy.sample_actions(decision, np.array(agents), np.random.default_rng(0))
        for agents in ([2, 0], [2])
    )
    assert (both.shape, first.shape) == ((2, 1), (1, 1))
    assert all(env.action_space.contains(action) for action in both)
    assert (both != decision.action[[2, 0]]).all()


def test_a_scripted_driver_refuses_another_librarys_environment():
    with pytest.raises(hairpin.InputError, match="only in Hairpin's own simulator"):
        hairpin.load_policy("builtin:idm").bind(gymnasium.make("CartPole-v1"))
