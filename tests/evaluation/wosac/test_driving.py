import dataclasses

import numpy as np
import pytest
from gymnasium import spaces

from hairpin.config.loading import load_config
from hairpin.config.network import NetworkSettings
from hairpin.config.schema import Config
from hairpin.config.sim.simulator import SimSettings
from hairpin.evaluation.wosac.driving import RolloutGenerator
from hairpin.evaluation.wosac.staging import elevations, stage_scene
from hairpin.maps.scene import Lane, Light, Signal, StopSign
from hairpin.policy.base import Decision, Policy
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.scripted import builtin_policy
from hairpin.sim.sensors.vector.traffic import GOAL_AT
from hairpin.sim.simulator import Simulator

CAR, AHEAD, PEDESTRIAN = range(3)


class Pedal(Policy):
    """Holds one throttle, and keeps what it saw."""

    def __init__(self, throttle):
        self.throttle, self.seen = throttle, []

    def bind(self, env):
        self.is_discrete = isinstance(env.action_space, spaces.Discrete)

    def forward(self, obs, state):
        self.seen.append(obs["vector"].copy())
        action = 7 if self.is_discrete else np.float32([0, self.throttle])
        return Decision(np.stack([action] * len(state)), state)


def drive(scene, policy, true_goals=True, repeat=1, **traffic):
    car = {"reverse_speed": 3, "top_speed": 150, "power": 1000}
    traffic = {"conditioning": "safe", **traffic}
    settings = SimSettings(
        task="traffic", sensor="vector", action_repeat=repeat, car=car, traffic=traffic
    )
    config = Config(steps=1, threads=1, sim=settings, wosac={"true_goals": true_goals})
    rollouts = RolloutGenerator(policy, config).make_rollouts(scene, 0, lambda: None)
    assert rollouts.agent_ids.tolist() == [40, 7, 25]
    return rollouts.poses[0]


def with_log(scene, **changes):
    return scene.replace(log=dataclasses.replace(scene.log, **changes))


def with_goal(scene, agent, goal):
    goals = scene.log.goals.copy()
    goals[agent] = goal
    return with_log(scene, goals=goals)


@pytest.mark.parametrize("repeat", [1, 3])
def test_poses_are_those_of_steps_11_to_90_in_the_files_frame(street, repeat):
    policy = Pedal(0)
    poses = drive(with_goal(street, CAR, (190, 0)), policy, repeat=repeat)
    np.testing.assert_allclose(poses[CAR, :, :3], street.log.positions[0, 11:], atol=1.1)
    np.testing.assert_allclose(np.diff(poses[CAR, :, 0], prepend=11), 1.1, atol=0.03)
    assert (poses[PEDESTRIAN] == (50, 4, 0, 0)).all()
    assert len(policy.seen) == len(range(0, 80, repeat))


@pytest.mark.parametrize("traffic", [{}, {"dynamics": "jerk"}, {"discrete": (3, 3)}])
def test_a_car_that_reaches_its_goal_comes_to_rest_there(street, traffic):
    along = drive(with_goal(street, CAR, (50, 0)), Pedal(1), **traffic)[CAR, :, 0]
    assert np.diff(along).max() > 1.3
    assert np.ptp(along[60:]) < 0.1
    assert along[-1] == pytest.approx(50, abs=5 if "dynamics" in traffic else 2)


def test_a_car_that_reverses_into_its_goal_comes_to_rest(street):
    scene = with_log(with_goal(street, CAR, (5, 0)), velocities=0 * street.log.velocities)
    assert drive(scene, Pedal(-1))[CAR, 50:, 0] == pytest.approx(6, abs=1)


def test_pedestrians_walk_to_their_goal_and_those_without_one_brake(street):
    poses = drive(with_goal(with_goal(street, 3, (50, -4)), AHEAD, (42, 0)), Pedal(0))
    np.testing.assert_allclose(poses[PEDESTRIAN, :, 1], 4 - 0.1 * np.arange(1, 81), atol=1e-4)
    assert poses[PEDESTRIAN, :, 3] == pytest.approx(-np.pi / 2)
    assert poses[AHEAD, 20:, 0] == pytest.approx(41 + 11**2 / (2 * 7.5))


@pytest.mark.parametrize("true_goals", [True, False])
def test_the_policy_sees_no_more_of_the_future_than_is_said(street, true_goals):
    red = np.full(91, Light.RED)
    scene = street.replace(signals=(Signal(0, 140.0, red),))
    positions = scene.log.positions.copy()
    positions[:, 11:, 1] += 1
    other = with_log(scene, positions=positions)
    if not true_goals:
        turning = np.where(np.arange(91) > 10, Light.GREEN, red)
        other = with_goal(other, CAR, (60, 3)).replace(signals=(Signal(0, 140.0, turning),))
    first, second = Pedal(0), Pedal(0)
    np.testing.assert_array_equal(drive(scene, first, true_goals), drive(other, second, true_goals))
    np.testing.assert_array_equal(first.seen, second.seen)


def staged(scene):
    return stage_scene(scene, true_goals=False, only_vehicles=True, true_paths=False).scene


def test_without_true_goals_a_goal_lies_along_the_lanes(street):
    angles = np.linspace(0, np.pi / 2, 60)
    left = np.c_[40 + 30 * np.sin(angles), 30 - 30 * np.cos(angles)]
    sharp = np.c_[40 + 5 * np.sin(angles), 5 * np.cos(angles) - 5]
    lines = [np.array([[-10.0, 0], [40, 0]]), sharp, left, np.array([[70.0, 30], [70, 200]])]
    lanes = tuple(
        Lane(line, *[np.full(len(line), 2.0)] * 2, np.zeros(len(line)), successors=onward)
        for line, onward in zip(lines, [(1, 2), (), (3,), ()], strict=True)
    )
    scene = street.replace(lanes=lanes)
    metres = 8.1 * 11 + 11**2 / 10  # at its speed, and then braking
    goals = staged(scene).log.goals
    assert goals[CAR] == pytest.approx([70, 30 + metres - 29 - 15 * np.pi], abs=0.6)
    assert goals[PEDESTRIAN].tolist() == [50, 4]
    poses = drive(scene.replace(edges=()), builtin_policy("idm"), true_goals=False)
    assert poses[CAR, -1, 3] > 1


def test_off_the_lanes_a_goal_lies_straight_ahead(street):
    positions = street.log.positions + np.array([0, 20, 0])
    goal = staged(with_log(street, positions=positions)).log.goals[CAR]
    assert goal == pytest.approx([11 + 8.1 * 11 + 11**2 / 10, 20])


def test_lights_that_are_only_seen_later_are_hidden(street):
    later, dark = np.arange(91) > 10, np.zeros(91, int)
    signals = (
        Signal(0, 120.0, later * Light.RED, stop_points=np.outer(later, [20, 1])),
        Signal(0, 130.0, dark, stop_points=np.outer(later, [30, 1])),  # flashes red later
        Signal(0, 140.0, dark, stop_points=np.tile([40, 1], (91, 1))),  # flashes red throughout
    )
    signs = tuple(StopSign(0, station) for station in (130.0, 140.0, 150.0))
    scene = staged(street.replace(signals=signals, stop_signs=signs))
    assert [signal.station for signal in scene.signals] == [140]
    assert [sign.station for sign in scene.stop_signs] == [140, 150]


def test_idm_follows_the_logged_path(street):
    positions = street.log.positions.copy()
    positions[0, 10:, 1] = 3 * np.sin(np.linspace(0, np.pi, 81))
    poses = drive(with_log(street, positions=positions), builtin_policy("idm"))
    assert poses[CAR, :, 1].max() == pytest.approx(3, abs=0.5)


def test_height_follows_the_lane_and_not_the_bridge_above(street):
    x = np.arange(100.0)
    ramp = Lane(np.c_[x, 0 * x], 0 * x + 2, 0 * x + 2, 10 + x / 20)
    bridge = Lane(np.c_[0 * x + 50.4, x - 50], 0 * x + 2, 0 * x + 2, 0 * x + 18)
    places = np.c_[x + 0.4, 0 * x][None]
    z = elevations(street.replace(lanes=(ramp, bridge)), np.array([[0.4, 0, 10.9]]), places)
    np.testing.assert_allclose(z[0], 10.9 + x / 20)


@pytest.mark.parametrize("true_goals", [False, True])
def test_a_policy_that_needs_no_goal_gets_no_forecast_of_one_and_no_brakes(street, true_goals):
    policy = Pedal(0.3)
    policy.setup = load_config("traffic").model_dump(mode="json")
    along = drive(street, policy, true_goals)[CAR, :, 0]
    assert policy.seen[0][0, GOAL_AT : GOAL_AT + 5].any() == true_goals
    assert (np.diff(along, 2) > 0).all() != true_goals


def test_without_goals_each_rollout_has_its_own_steady_throttle_and_a_still_wheel(street):
    config = load_config("traffic", {"evaluation.sampled": True, "threads": 1})
    with Simulator([street], config.sim, worlds=1) as sim:
        network = ActorCritic(
            sim.observation_space, sim.action_space, NetworkSettings(initial_std=0.05)
        )
    network.actor[-1].weight.data.zero_()
    policy = NetworkPolicy(network)
    policy.setup = config.model_dump(mode="json")
    poses = RolloutGenerator(policy, config).make_rollouts(street, 0, lambda: None).poses[:, CAR]
    accelerations = np.diff(poses[:, 10::10, 0], 2)
    assert accelerations.std(axis=1).max() < 0.1
    assert accelerations.mean(axis=1).std() > 0.2
    assert np.ptp(poses[..., 1]) < 1e-3
