import copy

import numpy as np
import pytest
import torch

from hairpin.algorithms.residual import ResidualPPO
from hairpin.config.algorithms import PPOSettings
from hairpin.config.network import NetworkSettings
from hairpin.policy.network import as_tensors
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import make_network
from hairpin.sim.sensors.vector.traffic import LANE_AT

BIASED = {"count": 4, "planner": f"{__file__}:Biased"}


class Biased(torch.nn.Module):
    """Plans along the lane's centre at 10 m/s, but `bias` metres to the left of it."""

    def __init__(self, space, bias=0.0):
        super().__init__()
        self.bias, self.norm = torch.nn.Parameter(torch.tensor(bias)), torch.nn.BatchNorm1d(3)

    def forward(self, obs):
        lane = obs["vector"][:, LANE_AT + 2 : LANE_AT + 5]
        offset, cos, sin = lane[:, :, None].unbind(1)
        along, across = 5.0 * torch.arange(1, 5), self.bias - offset
        return self.norm(lane), torch.stack(
            [along * cos + across * sin, across * cos - along * sin], 2
        )


@pytest.fixture
def learner(street):
    """One human drives down the middle of a road, and straying from them is all that costs."""

    def make(network, delta_weight=0.0, **ppo):
        scene = street.logged(street.agent(0, speed=10), steps=41)
        options = {"worlds": 64, "action_repeat": 2}
        sim = street.sim(scene, {"log_distance": -1}, options, at_goal="continue")
        torch.manual_seed(0)
        settings = NetworkSettings(delta={"trunk": [16], "initial_std": 0.05}, **network)
        made = make_network(sim.observation_space, sim.action_space, settings, sim.settings)
        given = PPOSettings(**{"rollout_steps": 20, "minibatch": 320, "epochs": 2, **ppo})
        return ResidualPPO(delta_weight, sim, made, given, 0, 1), sim

    return make


def offset_after_three_seconds(network, sim):
    policy, step = NetworkPolicy(network), sim.reset()
    for _ in range(15):
        step = sim.step(policy.act(step.obs))
    offset = sim.poses()[0, 1]
    sim.reset()
    return offset


def trained(ppo, iterations):
    return [ppo.iterate(index / iterations) for index in range(iterations)]


@pytest.mark.parametrize("network", [{"waypoints": BIASED}, {"waypoints": {"count": 4}}, {}])
def test_the_base_never_changes_and_each_update_starts_at_a_ratio_of_one(learner, network):
    ppo, _ = learner(network)
    residual = ppo.network
    before = copy.deepcopy(residual.base.state_dict())
    for _ in range(3):
        rollout, _ = ppo.collect()
        output, _ = residual.train().heads(residual.features(rollout.obs))
        ratios = (residual.distribution.log_prob(output, rollout.samples) - rollout.log_probs).exp()
        torch.testing.assert_close(ratios, torch.ones_like(ratios), atol=1e-4, rtol=0)
        ppo.update(rollout, 0)
    assert residual.actor[-1].weight.any()
    torch.testing.assert_close(residual.base.state_dict(), before, atol=0, rtol=0)


def test_an_injected_bias_is_learned_away(learner):
    ppo, sim = learner(
        {"waypoints": BIASED | {"planner_kwargs": {"bias": 0.6}}}, learning_rate=5e-3
    )
    trained(ppo, 30)
    assert offset_after_three_seconds(ppo.network.base, sim) == pytest.approx(0.6, abs=0.1)
    assert abs(offset_after_three_seconds(ppo.network, sim)) < 0.12
    base, final, *_ = ppo.network.correct(as_tensors(sim.reset().obs))
    assert (final - base)[0, -1, 1] < -0.5


def test_a_weight_on_the_correction_keeps_it_small(learner):
    def size(weight):
        network = {"waypoints": BIASED | {"planner_kwargs": {"bias": 0.6}}}
        return trained(learner(network, weight, learning_rate=5e-3)[0], 8)[-1]["train/delta_loss"]

    assert size(100) < size(0) / 5


@pytest.mark.parametrize("repeat", [1, 4])
def test_the_log_distance_of_an_episode_adds_up_to_its_ade(street, rig, repeat):
    scene = street.logged(street.agent(0, speed=10, goal=(41.5, 0)))
    sim = street.sim(scene, {"log_distance": -1}, {"action_repeat": repeat})
    drive = rig.drive(sim, np.array([0, 0.5]))
    assert drive["seconds"][-1] < 4
    assert -drive["reward/log_distance"].sum() == pytest.approx(9 * drive["ade"][-1], rel=1e-4)
