import copy
from functools import partial

import numpy as np
import pytest

from hairpin.config.loading import load_config
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.sampler import EpisodeSampler, Outcomes, PrioritisedSampler, SampledSimulator
from hairpin.loading.environments import make_training_environment
from hairpin.maps.sets import fingerprints, unseen_maps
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

        return SampledSimulator(EpisodeSampler(scenes, 0, pool_size=2, pool_steps=5), simulator)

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


class RetryWorst(EpisodeSampler):
    """Gives every world the episode with the lowest return so far."""

    def __init__(self, scenes):
        super().__init__(scenes, 0, pool_size=len(scenes), pool_steps=1)
        self.heard, self.worst = [], None

    def choose_episodes(self, pool, drawn, seeds):
        if self.worst is None:
            return drawn, seeds
        return np.full_like(drawn, self.worst[0]), np.full_like(seeds, self.worst[1])

    def record(self, outcomes):
        self.heard.append(outcomes)
        if self.worst is None:
            row = outcomes.returns.argmin()
            self.worst = np.array([outcomes.scenes[row], outcomes.seeds[row]], np.uint64)

    def save_state(self):
        return {"worst": self.worst}

    def load_state(self, state):
        self.worst = state["worst"]


def short_races(threads=1):
    settings = SimSettings(sensor="vector", race={"ticks": 3})
    return partial(Simulator, settings=settings, worlds=4, threads=threads)


def test_uniform_sampling_gives_the_episodes_that_the_simulator_draws_by_itself(tracks):
    sampled = SampledSimulator(EpisodeSampler(tracks, 7, 3, 1), short_races())
    plain = short_races()(tracks, seed=7)
    for env in (sampled, plain):
        env.reset()
        run(env, 10)
    np.testing.assert_array_equal(sampled.simulator.snapshot(), plain.snapshot())


@pytest.mark.parametrize("threads", [1, 2])
def test_a_sampler_hears_outcomes_and_steers_the_episodes_that_follow(tracks, threads):
    env = SampledSimulator(sampler := RetryWorst(tracks), short_races(threads))
    env.reset()
    scenes, seeds = env.simulator.episodes()
    rewards = [step.reward for step in run(env, 7)]
    resumed = SampledSimulator(RetryWorst(tracks), short_races(threads))
    resumed.load_state(env.save_state())
    for each in (env, resumed):
        run(each, 2)

    first, _, retried = sampler.heard  # the second had begun before the first was heard of
    assert (first.scenes.tolist(), first.seeds.tolist()) == (scenes.tolist(), seeds.tolist())
    np.testing.assert_allclose(first.returns, np.sum(rewards[:3], axis=0), atol=1e-6)
    assert set(first.successes) <= {0, 1}
    assert set(zip(retried.scenes, retried.seeds, strict=True)) == {tuple(sampler.worst)}
    np.testing.assert_array_equal(retried.returns, first.returns.min())
    np.testing.assert_equal(resumed.sampler.heard, [retried])
    np.testing.assert_array_equal(resumed.simulator.snapshot(), env.simulator.snapshot())


def test_outcomes_name_scenes_by_their_place_among_all_and_not_in_the_pool(tracks, monkeypatch):
    sampler, heard = EpisodeSampler(tracks, 0, pool_size=1, pool_steps=3), []
    monkeypatch.setattr(sampler, "record", heard.append)
    env = SampledSimulator(sampler, short_races())
    env.reset()
    run(env, 9)
    assert sorted(each.scenes.tolist() for each in heard) == [[0] * 4, [1] * 4, [2] * 4]


def test_priority_goes_to_scenes_that_are_neither_mastered_nor_hopeless(tracks):
    sampler, resumed = (PrioritisedSampler(0.6, tracks, 0, 3, 1) for _ in range(2))
    scenes, successes = np.tile([0, 1, 2, 2, 1], 50), np.tile([1, 0, 0, 1, np.nan], 50)
    for _ in range(20):
        sampler.record(Outcomes(scenes, scenes, successes, successes))
    resumed.load_state(sampler.save_state())
    seeds = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)
    places, kept = resumed.choose_episodes(np.array([2, 0, 1]), seeds % 3, seeds)
    np.testing.assert_allclose(np.bincount(places) / 20_000, [0.6 + 0.133, 0.133, 0.133], atol=0.01)
    assert kept is seeds


@pytest.mark.parametrize("priority", [0, 0.5])
def test_generated_maps_get_their_share_of_the_episodes(tracks, priority):
    changes = {"generated": {"tracks": 6}, "generated_share": 0.25, "priority": priority}
    env = make_training_environment(load_config("waypoints", {"training": changes}), tracks, 1)
    seeds = np.random.default_rng(0).integers(2**62, size=20_000)
    chosen, _ = env.sampler.choose_episodes(np.arange(9), seeds % 9, seeds)
    shares = np.bincount(chosen) / len(seeds)
    np.testing.assert_allclose(shares, [0.75 / 3] * 3 + [0.25 / 6] * 6, atol=0.01)
    maps = load_config("race").maps
    assert not fingerprints(env.scenes[3:]) & fingerprints(unseen_maps(maps, 6))
