import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from hairpin.config.env import EnvSettings
from hairpin.envs.contract import random_action
from hairpin.envs.gym_batch import GymBatch
from hairpin.errors import InputError


def test_worlds_behave_as_the_environment_does_with_the_same_seeds_and_kwargs():
    batch = GymBatch(EnvSettings(id="Pendulum-v1", kwargs={"g": 3.0}), worlds=2)
    batch.reset([4, 9])
    env = gymnasium.make("Pendulum-v1", g=3.0)
    env.reset(seed=9)
    for torque in np.linspace(-2, 2, 10, dtype=np.float32):
        step, (obs, reward, *_) = batch.step([[0], [torque]]), env.step(np.array([torque]))
        np.testing.assert_array_equal(step.obs["obs"][1], obs)
        assert step.reward[1] == pytest.approx(reward)


@pytest.mark.parametrize("terminates", [False, True])
def test_episodes_restart_in_the_step_that_ends_them(toy, terminates):
    batch = toy("Counter", worlds=2, length=2, terminates=terminates)
    assert batch.reset().first.all()
    assert not batch.step([0, 0]).first.any()
    step = batch.step([0, 1])
    assert (step.terminated[0], step.truncated[0]) == (terminates, not terminates)
    assert (step.final_obs["obs"][0, 0], step.obs["obs"][0, 0], step.first[0]) == (2, 0, True)
    assert step.events["success"].tolist() == [False, True]


def test_an_environment_without_a_time_limit_gets_one():
    batch = GymBatch(EnvSettings(id="CliffWalking", max_steps=3), worlds=1)
    batch.reset()
    assert [batch.step([0]).truncated[0] for _ in range(6)] == [False, False, True] * 2


def test_images_stay_bytes_and_discrete_observations_become_one_hot(toy):
    batch = toy("Match", worlds=8)
    obs = batch.reset().obs
    assert (obs["image"].dtype, obs["image"].shape) == (np.uint8, (8, 6, 6, 3))
    np.testing.assert_array_equal(
        obs["sign"], [np.eye(2)[env.unwrapped.wanted[1]] for env in batch.envs]
    )
    assert batch.observation_space.contains({key: rows[0] for key, rows in obs.items()})


def test_a_tuple_of_discrete_observations_is_flattened():
    batch = GymBatch(EnvSettings(id="Blackjack-v1"), worlds=1)
    hand, dealer, ace = gymnasium.make("Blackjack-v1").reset(seed=1)[0]
    assert np.flatnonzero(batch.reset([1]).obs["obs"]).tolist() == [hand, 32 + dealer, 43 + ace]


def test_box_actions_are_clipped(toy):
    a, b = toy("Match"), toy("Match")
    a.reset()
    b.reset()
    assert a.step([[99, -99]]).reward == b.step([[10, 0]]).reward


@pytest.mark.parametrize("action", [2, -1, 0.5, np.nan])
def test_discrete_actions_outside_the_space_are_refused(toy, action):
    batch = toy("Counter")
    batch.reset()
    with pytest.raises(InputError, match=r"whole numbers from 0 to 1|NaN"):
        batch.step([action])


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("before", [0, 37])
def test_a_saved_state_continues_exactly_in_another_batch(name, before, caplog):
    first, second = (GymBatch(EnvSettings(id=name), 3, seed) for seed in (1, 2))
    first.action_space.seed(0)
    actions = np.array([[first.action_space.sample() for _ in range(3)] for _ in range(80)])
    step = first.reset()
    for action in actions[:before]:
        step = first.step(action)
    np.testing.assert_array_equal(second.load_state(first.save_state()).first, step.first)
    for action in actions[before:]:
        a, b = first.step(action), second.step(action)
        np.testing.assert_array_equal(a.obs["obs"], b.obs["obs"])
        np.testing.assert_array_equal(a.ended, b.ended)
    assert not caplog.records


def test_an_environment_that_ignores_its_seed_is_reported_on_loading(toy, caplog):
    batch = toy("Unrepeatable")
    batch.reset()
    batch.load_state(batch.save_state())
    assert "does not repeat itself" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPol-v1"}, "Did you mean: `CartPole`"),
        ({"id": "CartPole-v1", "kwargs": {"colour": 1}}, "colour"),
        ({"id": "no_such_module:Thing"}, "Cannot import no_such_module"),
        ({"id": "maze.py"}, "as in maze.py:MyEnv"),
        ({"id": "collections:Maze"}, "neither defines nor registers 'Maze'"),
        ({"id": "collections:OrderedDict"}, "not a gymnasium.Env"),
        ({"id": "hairpin/Race-v0", "kwargs": {"sensr": "lidar"}}, "Did you mean 'sensor'"),
    ],
)
def test_an_environment_that_cannot_be_made_is_refused_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        GymBatch(EnvSettings(**settings), 1)


@pytest.mark.parametrize(("name", "message"), [("Talker", "'words'"), ("Switches", "MultiBinary")])
def test_unsupported_spaces_are_refused_by_name(toy, name, message):
    with pytest.raises(InputError, match=message):
        toy(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("OldGym", "OldGym must follow Gymnasium"),
        ("Terse", r"returns \(observation, info\)"),
        ("Misshapen", r"'obs' does not fit its space.*shape is \(1,\)"),
        ("Nameless", "'count' does not fit its space"),
        ("Spaceless", "needs an action_space"),
        ("Overmasked", r"mask has shape \(3,\), but Discrete\(2\)"),
    ],
)
def test_an_environment_that_breaks_gymnasiums_rules_is_told_which(toy, name, message):
    with pytest.raises(InputError, match=message):
        toy(name).reset()


@pytest.mark.parametrize(
    ("space", "legal"),
    [
        (spaces.Discrete(5, start=1), {(2,), (3,), (5,)}),
        (spaces.MultiDiscrete([[3], [2]]), {(1, 1), (2, 1)}),
    ],
)
def test_random_actions_are_all_the_legal_ones(space, legal):
    obs = {"action_mask": np.float32([[0, 1, 1, 0, 1]])}
    space.seed(0)
    drawn = [random_action(space, obs, 0) for _ in range(40)]
    assert {tuple(each.ravel()) for each in drawn} == legal
    assert all(each in space for each in drawn)
