import copy

import numpy as np
import pytest

from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.pool import ScenePool
from hairpin.sim.simulator import Simulator


@pytest.fixture(scope="module")
def pool(street):
    """Makes a pool of two of six scenes, which changes every five steps."""
    cars = [street.agent(20 * i, speed=3) for i in range(3)]
    scenes = [street.logged(*cars[: 1 + i % 3]).replace(name=str(i)) for i in range(6)]
    settings = SimSettings(task="traffic", sensor="vector")

    def make(dealt=None):
        def simulator(scenes, **options):
            if dealt is not None:
                dealt.append([scene.name for scene in scenes])
            return Simulator(scenes, settings, worlds=4, threads=1, **options)

        return ScenePool(scenes, simulator, size=2, interval=5, seed=0)

    return make


def run(env, steps):
    return [copy.deepcopy(env.step(np.full((env.num_agents, 2), 0.1))) for _ in range(steps)]


def test_every_scene_has_its_turn_before_any_has_a_second(pool):
    dealt = []
    env = pool(dealt)
    env.reset()
    assert {len(step.reward) for step in run(env, 29)} == {env.num_agents}
    first, second = np.reshape(dealt, (2, 6)).tolist()
    assert sorted(first) == sorted(second) == list("012345")
    assert first != second


def test_a_change_truncates_running_episodes_and_keeps_their_last_view(pool):
    env = pool()
    running = env.reset().active.copy()
    *before, change = run(env, 5)
    assert not any(step.ended.any() for step in before)
    np.testing.assert_array_equal(change.truncated, running)
    np.testing.assert_array_equal(change.first, change.active)
    speeds = [obs["vector"][running, 0] for obs in (change.final_obs, before[-1].obs)]
    assert (speeds[0] > speeds[1]).all()


def test_a_saved_pool_carries_on_exactly(pool):
    env, resumed = pool(), pool()
    env.reset()
    run(env, 13)
    resumed.load_state(env.save_state())
    for ours, theirs in zip(run(env, 12), run(resumed, 12), strict=True):
        np.testing.assert_array_equal(ours.truncated, theirs.truncated)
        np.testing.assert_array_equal(ours.reward, theirs.reward)
        seen = ours.obs["vector"][ours.active], theirs.obs["vector"][theirs.active]
        np.testing.assert_array_equal(*seen)
