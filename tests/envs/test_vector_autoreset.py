"""`make_vec` against Gymnasium's own vector of single environments, bare and wrapped."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import vector

from hairpin.errors import InputError

RACE, TRAFFIC = "hairpin/Race-v0", "hairpin/Traffic-v0"
TINY = {"camera": {"height": 36, "width": 48}}


@pytest.fixture(scope="module")
def maps(street, tracks):
    """Logs of two lengths end at different steps."""
    cars = [street.agent(0, speed=15), street.agent(40, speed=3)]
    return {RACE: tracks, TRAFFIC: [street.logged(*cars, steps=x, recorder=0) for x in (9, 12)]}


def pair(name, maps, **options):
    options |= {"maps": maps[name], **({"race": {"ticks": 7}} if name == RACE else {})}
    return gymnasium.make_vec(name, 3, **options), gymnasium.make_vec(name, 3, "sync", **options)


def actions(count):
    return np.random.default_rng(0).uniform((-0.2, 0), (0.2, 1), (count, 3, 2)).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (RACE, {"render_mode": "rgb_array", **TINY}),
        (TRAFFIC, {"render_mode": "rgb_array", **TINY}),
        (TRAFFIC, {"sensor": "birdview", "state": True}),
    ],
)
def test_the_step_after_an_ending_only_resets(name, options, maps):
    native, singles = pair(name, maps, **options)
    assert native.metadata["autoreset_mode"] is gymnasium.vector.AutoresetMode.NEXT_STEP
    assert data_equivalence(native.reset(seed=7), singles.reset(seed=7), exact=True)
    endings = []
    for action in actions(50):
        (*ours, our_info), (*theirs, their_info) = native.step(action), singles.step(action)
        assert data_equivalence(ours, theirs, exact=True)
        for key, values in our_info.items():
            expected = their_info.get(key, np.zeros_like(values)).tolist()
            assert values.tolist() == ["" if x is None else x for x in expected], key
        if native.render_mode:
            np.testing.assert_array_equal(native.render(), singles.render())
        if (ended := ours[2] | ours[3]).any():
            endings.append(ended.sum())
            if len(endings) in (2, 3):  # while those that ended wait for their reset
                seed = None if len(endings) == 2 else 1
                assert data_equivalence(native.reset(seed=seed), singles.reset(seed=seed), True)
    assert len(endings) >= 5
    assert name == RACE or min(endings) < 3


@pytest.mark.parametrize(
    ("wrapper", "options"),
    [
        (vector.NormalizeObservation, {}),
        (vector.NormalizeReward, {}),
        (vector.DictInfoToList, {}),
        (vector.FlattenObservation, {"sensor": "points"}),
        (partial(vector.FilterObservation, filter_keys=["state"]), {"sensor": "points"}),
        (partial(vector.DtypeObservation, dtype=np.float64), {}),
        (vector.GrayscaleObservation, {"sensor": "camera", **TINY}),
        (partial(vector.RescaleAction, min_action=0.0, max_action=1.0), {}),
        (partial(vector.ClipReward, min_reward=0.0), {}),
    ],
)
def test_wrappers_give_what_they_give_on_single_environments(wrapper, options, maps):
    native, singles = map(wrapper, pair(TRAFFIC, maps, **options))
    assert data_equivalence(native.reset(seed=7), singles.reset(seed=7), exact=True)
    for action in actions(25):
        assert data_equivalence(native.step(action)[:4], singles.step(action)[:4], exact=True)


def test_episode_statistics_are_those_of_each_episode(maps):
    options = {"maps": maps[RACE], "sensor": "vector", "race": {"ticks": 12}}
    envs = gymnasium.make_vec(RACE, 2, **options)
    envs = vector.RecordEpisodeStatistics(vector.NormalizeObservation(envs))
    single = gymnasium.make(RACE, **options)
    envs.reset(seed=0)
    for _ in range(25):
        *_, infos = envs.step(np.tile([0.0, 1.0], (2, 1)))
    returns = []
    for seed in (0, None):
        single.reset(seed=seed)
        returns.append(sum(single.step(np.float32([0, 1]))[1] for _ in range(12)))
    assert list(envs.length_queue) == [12] * 4
    assert list(envs.return_queue)[::2] == pytest.approx(returns)
    assert infos["is_success"].all()


def test_a_mode_that_it_lacks_is_refused(maps):
    with pytest.raises(InputError, match="'NextStep' or 'SameStep', not 'Disabled'"):
        gymnasium.make_vec(RACE, 2, maps=maps[RACE], sensor="vector", autoreset_mode="Disabled")
