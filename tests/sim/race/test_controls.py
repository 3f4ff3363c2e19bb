import numpy as np
import pytest

from hairpin.config.base import validate
from hairpin.config.network import NetworkSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.errors import InputError
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.state import HIT_CONE

BOUNDED = {"steer_limit": 0.5, "throttle_min": 0.2, "throttle_max": 0.8}
REAL_INPUTS = {"state": False, "history": 3}
GYM = {"start": "line", "end_off_road": False, "rewards": {"gym_donkeycar": True}}
INSTANT = {"steering_lag": 0, "pedal_lag": 0}


def test_actions_are_clipped_to_their_bounds(rig, tracks):
    bounded, free = rig.sim(tracks, 2, race=BOUNDED), rig.sim(tracks, 2)
    np.testing.assert_allclose(bounded.action_space.low, [-0.5, 0.2])
    np.testing.assert_allclose(bounded.action_space.high, [0.5, 0.8])
    for _ in range(10):
        bounded.step([[1, -1], [-0.7, 1]])
        free.step([[0.5, 0.2], [-0.5, 0.8]])
    np.testing.assert_array_equal(bounded.poses(), free.poses())


def test_history_holds_the_last_actions_newest_first_and_zeros_at_a_start(rig, tracks):
    race = BOUNDED | REAL_INPUTS | {"ticks": 8, "randomise": {"latency": 0.2}}
    sim = rig.sim(tracks, sensor="lidar", race=race, action_repeat=2)
    assert set(sim.observation_space) == {"lidar", "history"}
    sim.step([[0.1, 0.3]])
    np.testing.assert_allclose(sim.step([[-1, 0.4]]).obs["history"], [[-0.5, 0.4, 0.1, 0.3, 0, 0]])
    sim.step([[0.2, 0.5]])
    step = sim.step([[0.3, 0.6]])
    np.testing.assert_allclose(step.final_obs["history"], [[0.3, 0.6, 0.2, 0.5, -0.5, 0.4]])
    assert step.first.all()
    assert not step.obs["history"].any()


@pytest.mark.parametrize("lstm", [0, 4])
def test_a_policy_fills_in_the_history_that_it_is_not_given(rig, tracks, lstm):
    sim = rig.sim(tracks, 3, sensor="lidar", race=BOUNDED | REAL_INPUTS | {"ticks": 5})
    network = ActorCritic(sim.observation_space, sim.action_space, NetworkSettings(lstm=lstm))
    told, untold, forgetful = (NetworkPolicy(network) for _ in range(3))
    step = sim.reset()
    for _ in range(12):
        actions = told.act(step.obs, step.first)
        np.testing.assert_array_equal(untold.act({"lidar": step.obs["lidar"]}, step.first), actions)
        blank = forgetful.act(step.obs | {"history": np.zeros((3, 6), np.float32)}, step.first)
        assert (blank == actions).all() == step.first.all()
        step = sim.step(actions)


def test_max_cte_ends_an_episode_in_eighths_of_a_metre(rig):
    sim = rig.sim(rig.straight(), 2, race=GYM | {"max_cte": 16})
    rig.put(sim, 1, -1.9)
    rig.put(sim, 1, 2.1, agent=1)
    step = sim.step(np.zeros((2, 2)))
    assert step.terminated.tolist() == step.events["offroad"].tolist() == [False, True]


def test_the_gym_reward_is_speed_times_centredness_on_the_last_tick(rig):
    sim = rig.sim(rig.straight(), 3, race=GYM | {"max_cte": 16}, frame_skip=3)
    for agent, y in enumerate((0.5, -1.5, 3)):
        rig.put(sim, 1, y, speed=4, agent=agent)
    step = sim.step([[0, 1]] * 3)
    speed = sim.task.bodies["speed"][0, 0]
    assert step.totals["seconds"][0] == pytest.approx(0.15)
    assert list(step.reward_terms) == ["gym_donkeycar"]
    np.testing.assert_allclose(step.reward, [0.75 * speed, 0.25 * speed, -1], rtol=1e-4)


def test_latency_delays_the_controls_by_up_to_its_setting(rig):
    sim = rig.sim(rig.straight(), 200, car=INSTANT, race={"randomise": {"latency": 0.2}})
    missed = np.zeros(200)
    for _ in range(6):
        sim.step(np.tile([0, 1], (200, 1)))
        missed += (1 - sim.task.bodies["pedal"][:, 0]) * 0.05
    np.testing.assert_allclose(np.quantile(missed, [0, 0.5, 1]), [0, 0.1, 0.2], atol=0.02)


def test_random_dynamics_spread_acceleration_grip_and_trim(rig):
    race = {"start": "line", "randomise": {"dynamics": 0.2}}
    sim = rig.sim(rig.straight(), 200, car=INSTANT, race=race)
    bodies = sim.task.bodies[:, 0]

    def ends(values):
        return [values.min(), values.max()]

    sim.step(np.tile([0, 1], (200, 1)))
    np.testing.assert_allclose(ends(bodies["acceleration"] / 6), [0.8, 1.2], atol=0.02)
    np.testing.assert_allclose(ends(bodies["steering"]), [-0.1, 0.1], atol=0.01)
    bodies["speed"] = 20
    sim.step(np.tile([1, 0], (200, 1)))
    np.testing.assert_allclose(ends(bodies["lateral_acceleration"] / 9.81), [0.8, 1.2], atol=0.03)


def test_a_snapshot_keeps_delayed_controls_and_history(rig, tracks):
    race = REAL_INPUTS | {"ticks": 12, "randomise": {"latency": 0.3, "dynamics": 0.3}}
    sim, other = (rig.sim(tracks, 4, seed, sensor="lidar", race=race) for seed in (0, 1))
    actions = np.random.default_rng(0).uniform([-1, 0], 1, (20, 4, 2))
    for each in actions[:6]:
        sim.step(each)
    other.restore(sim.snapshot())
    for each in actions[6:]:
        np.testing.assert_equal(other.step(each).obs, sim.step(each).obs)
    np.testing.assert_array_equal(other.poses(), sim.poses())


def test_a_car_that_drives_elsewhere_is_judged_like_one_of_ours(rig, tracks):
    ours, theirs = rig.sim(tracks[0], 2), rig.sim(tracks[0], 2, seed=1).task
    theirs.begin_at(np.ones(2, bool), ours.poses())
    actions, hits = np.array([[0.02, 1], [-0.02, 0.5]], np.float32), np.zeros((2, 1), int)
    for _ in range(30):
        step = ours.step(actions)
        poses = np.column_stack([ours.poses(), ours.task.bodies["speed"]])[:, None]
        theirs.advance_to(actions, poses, hits)
        reward = sum(theirs.compute_rewards(np.arange(2), view_of=None).values())
        np.testing.assert_allclose(reward, step.reward, atol=1e-3)
    np.testing.assert_allclose(theirs.report["progress"][:, 0], step.totals["progress"], atol=1e-3)
    hits[1] = HIT_CONE
    theirs.advance_to(actions, poses, hits)
    assert theirs.report["terminated"][:, 0].tolist() == [False, True]


@pytest.mark.parametrize(
    ("race", "message"),
    [
        ({"throttle_min": 0.6, "throttle_max": 0.5}, "throttle_min must be below"),
        ({"randomise": {"latency": 1}}, "at most 0.7 s"),
        ({"max_cte": 0}, "race.max_cte"),
        ({"history": 17}, "race.history"),
    ],
)
def test_impossible_settings_are_named(race, message):
    with pytest.raises(InputError, match=message):
        validate(SimSettings, {"race": race})


def test_a_worn_throttle_has_a_dead_band_and_sags(rig):
    race = {"start": "line", "randomise": {"throttle": 0.2}}
    sim = rig.sim(rig.straight(9000), 200, car=INSTANT, race=race)

    def pedals(throttle, steps):
        for _ in range(steps):
            sim.step([[0, throttle]] * 200)
        return sim.task.bodies["pedal"][:, 0].copy()

    assert (pedals(0.05, 1) == 0).mean() == pytest.approx(0.5, abs=0.1)
    assert pedals(1, 1).min() == pytest.approx(0.6, abs=0.03)
    assert pedals(1, 10).min() > 0.99
    sagged = pedals(1, 600)
    assert (sagged.min(), sagged.max()) == pytest.approx((0.8, 1), abs=0.01)


def test_a_dropped_frame_leaves_the_last_action_in_force(rig):
    race = REAL_INPUTS | {"randomise": {"dropped_frames": 0.4}}
    sim = rig.sim(rig.straight(), 200, sensor="lidar", race=race)
    throttles = np.linspace(0.5, 1, 40, dtype=np.float32)
    taken = np.array([sim.step([[0, x]] * 200).obs["history"][:, 1].copy() for x in throttles])
    is_dropped = taken != throttles[:, None]
    assert is_dropped.mean() == pytest.approx(0.2, abs=0.03)
    assert (np.diff(taken, axis=0)[is_dropped[1:]] == 0).all()
