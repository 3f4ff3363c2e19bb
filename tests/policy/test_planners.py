import numpy as np
import pytest
import torch

from hairpin.config.network import NetworkSettings, WaypointSettings
from hairpin.errors import InputError
from hairpin.policy.checkpoint import load_checkpoint, save_checkpoint
from hairpin.policy.network import as_tensors
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import Controller, make_network

WAYPOINTS = {"waypoints": {"count": 4}}


def policy_for(sim, **settings):
    torch.manual_seed(0)
    spaces = sim.observation_space, sim.action_space
    return NetworkPolicy(make_network(*spaces, NetworkSettings(**settings), sim.settings))


def scrambled(module, spread):
    for weight in module.parameters():
        torch.nn.init.normal_(weight, std=spread)


@pytest.mark.parametrize("task", ["race", "traffic"])
@pytest.mark.parametrize(("curvature", "push"), [(0.02, 0), (-0.04, 1.5), (0, -3)])
def test_the_controller_drives_the_arc_and_acceleration_of_its_waypoints(
    rig, street, task, curvature, push
):
    if task == "race":
        sim = rig.sim(rig.straight(width=200), car={"steering_lag": 0, "pedal_lag": 0})
    else:
        sim = street.sim(street.logged(street.agent(0, speed=8, size=(7, 2, 2))))
    step, settings = rig.put(sim, *sim.poses()[0], speed=8), WaypointSettings(count=4)
    times, body = np.array(settings.times), sim.task.bodies[0, 0]
    # The rear axle goes round a circle, with the centre half a wheelbase ahead of it.
    metres, half = 8 * times + push * times**2 / 2, 0.3 * body["length"]
    turn = curvature * metres
    ahead = metres * np.sinc(turn / np.pi) + half * (np.cos(turn) - 1)
    left = metres * np.sin(turn / 2) * np.sinc(turn / 2 / np.pi) + half * np.sin(turn)
    waypoints = torch.tensor(np.column_stack([ahead, left])[None], dtype=torch.float32)
    controller = Controller(sim.observation_space, sim.action_space, settings, sim.settings)
    sim.step(controller(waypoints, as_tensors(step.obs)).numpy())
    assert body["acceleration"] == pytest.approx(push, abs=0.15)
    # Calming the wheel near a standstill costs some of the curvature at any speed.
    assert body["lateral_acceleration"] / 8**2 == pytest.approx(curvature, rel=0.2, abs=1e-6)


@pytest.mark.parametrize("sensor", ["vector", "lidar"])
@pytest.mark.parametrize("base", [WAYPOINTS, {}, {"distribution": "beta"}])
def test_an_untrained_residual_drives_exactly_as_its_base(rig, tracks, sensor, base):
    sim = rig.sim(tracks, worlds=3, sensor=sensor, race={"throttle_min": 0})
    plain, residual = policy_for(sim, **base), policy_for(sim, delta={}, **base)
    scrambled(plain.network.actor[-1], 0.05)
    residual.network.base.load_state_dict(plain.network.state_dict())
    step, seen = sim.reset(), []
    for _ in range(20):
        seen.append(plain.act(step.obs))
        np.testing.assert_array_equal(residual.act(step.obs), seen[-1])
        step = sim.step(seen[-1])
    assert len(np.unique(seen)) > 20
    plans = residual.waypoints(step.obs)
    assert sorted(plans) == (["base", "final"] if base is WAYPOINTS else [])
    for each in plans.values():
        np.testing.assert_array_equal(each, plain.waypoints(step.obs)["final"])


def test_no_weights_move_waypoints_beyond_the_bounds(rig, tracks):
    sim = rig.sim(tracks, worlds=8)
    policy = policy_for(sim, delta={"ahead": 1.5, "aside": 0.5}, **WAYPOINTS)
    scrambled(policy.network.actor, 100)
    plans = policy.waypoints(sim.reset().obs)
    largest = np.abs(plans["final"] - plans["base"]).max(axis=(0, 1))
    assert largest == pytest.approx([1.5, 0.5], abs=0.01)


def test_a_checkpoint_holds_the_base_and_the_car_of_its_controller(rig, tracks, tmp_path):
    sim = rig.sim(tracks, worlds=2, car={"length": 2, "top_speed": 10, "max_steering": 0.3})
    policy, obs = policy_for(sim, delta={}, **WAYPOINTS), rig.put(sim, *sim.poses()[0], 5).obs
    scrambled(policy.network, 0.05)
    save_checkpoint(tmp_path / "residual", policy, 0)
    np.testing.assert_array_equal(load_checkpoint(tmp_path / "residual").act(obs), policy.act(obs))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (WAYPOINTS, "observes its own speed"),
        ({"delta": {}}, "continuous actions"),
        ({**WAYPOINTS, "lstm": 4}, "no LSTM"),
    ],
)
def test_what_cannot_plan_or_be_corrected_is_refused(toy, settings, message):
    env = toy("Counter")
    with pytest.raises(InputError, match=message):
        make_network(env.observation_space, env.action_space, NetworkSettings(**settings))
