from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from hairpin.config.env import EnvSettings
from hairpin.envs.gym_batch import make_batch
from hairpin.envs.gym_model import (
    Attributes,
    BatchedModel,
    CopyingModel,
    DeepCopies,
    OwnState,
    check_copies,
    make_gym_model,
)
from hairpin.errors import InputError

ENVS = Path(__file__).parents[1] / "search_envs.py"
SEEDS = np.arange(200, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


@pytest.mark.parametrize(
    ("name", "kwargs", "way"),
    [
        ("Pendulum-v1", {"g": 3.0}, BatchedModel),
        ("CartPole-v1", {}, BatchedModel),
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 12}, BatchedModel),
        ("Acrobot-v1", {}, Attributes),
        ("MountainCar-v0", {"max_episode_steps": 7}, Attributes),
        ("MountainCarContinuous-v0", {}, Attributes),
        ("FrozenLake-v1", {}, Attributes),
        ("Blackjack-v1", {}, DeepCopies),
        (f"{ENVS}:stacked", {}, DeepCopies),
        (f"{ENVS}:Lock", {}, DeepCopies),
        (f"{ENVS}:Unseeded", {}, DeepCopies),
        (f"{ENVS}:Rescued", {}, OwnState),
    ],
)
def test_copies_step_as_the_original_by_the_quickest_way_that_suits_it(name, kwargs, way):
    check_copies(EnvSettings(id=name, kwargs=kwargs, max_steps=30))
    model = make_gym_model(make_batch(name, **kwargs))
    assert isinstance(getattr(model, "copier", model), way)


@pytest.mark.parametrize("kind", [BatchedModel, CopyingModel])
@pytest.mark.parametrize(("limit", "ending"), [(500, "terminated"), (6, "truncated")])
def test_a_held_action_stops_where_gymnasiums_episode_does(kind, limit, ending):
    real = make_batch("CartPole-v1", max_episode_steps=limit)
    real.reset([3])
    model, env = kind(real, repeat=4), gymnasium.make("CartPole-v1", max_episode_steps=limit)
    env.reset(seed=3)
    steps = [env.step(1)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(1))
    states, rewards = model.snapshot(), []
    for _ in range(-(-len(steps) // 4)):
        after = model.advance(states, np.array([1]), SEEDS[:1])
        states, rewards = after.states, [*rewards, after.reward[0]]
    assert getattr(after, ending)[0]
    assert after.terminated[0] != after.truncated[0]
    assert sum(rewards) == len(steps)
    np.testing.assert_allclose(after.obs["obs"][0], steps[-1][0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        *product(["Coin", "StatelessCoin"], ["np_random", "legacy", "nested"]),
        *product(["Coin"], ["alias", "own"]),
        ("SelfCopying", "np_random"),
    ],
)
def test_copies_toss_their_own_coins_and_leave_the_real_one_alone(name, source):
    check_copies(EnvSettings(id=f"{ENVS}:{name}", kwargs={"source": source}, max_steps=30))
    real, twin = (make_batch(f"{ENVS}:{name}", source=source) for _ in range(2))
    real.reset(0)
    twin.reset(0)
    model, call = make_gym_model(real), np.array([1])
    state = model.snapshot()
    tosses = [model.advance(state, call, seed[None]).reward[0] for seed in SEEDS[:40]]
    assert 8 < sum(tosses) < 32
    assert [model.advance(state, call, seed[None]).reward[0] for seed in SEEDS[:9]] == tosses[:9]
    assert [real.step(call).reward for _ in range(20)] == [
        twin.step(call).reward for _ in range(20)
    ]


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Uncopyable", {}, "cannot be copied .*_thread.lock.*get_state"),
        ("Sharing", {}, "steps differently .* observation .*get_state"),
        ("Forgetful", {}, "steps differently .* observation"),
        ("Tiring", {}, "steps differently .* ending"),
        ("StatelessCoin", {"source": "own"}, "steps differently .* reward .*self.np_random"),
        ("Rebuilt", {}, "steps differently .* observation"),
        ("Unready", {}, "cannot be copied .*AttributeError.*get_state"),
        ("Coin", {"source": "global"}, "steps differently .* reward .*self.np_random"),
    ],
)
def test_an_environment_that_cannot_be_its_own_model_is_refused(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        check_copies(EnvSettings(id=f"{ENVS}:{name}", kwargs=kwargs))


def test_legal_actions_are_observed_from_the_info_or_the_method():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    expected = gymnasium.make(taxi).reset(seed=5)[1]["action_mask"]
    np.testing.assert_array_equal(make_batch(taxi).reset([5]).obs["action_mask"][0], expected)
    catch = make_batch(f"{ENVS.parents[1]}/examples/catch.py:Catch")
    catch.reset()
    for _ in range(9):
        step = catch.step([0])
    assert step.obs["action_mask"].tolist() == [[0, 1, 1]]
    with pytest.raises(InputError, match=r"mask has shape \(2,\), but Discrete\(4\)"):
        make_batch(f"{ENVS}:WrongMask").reset()
