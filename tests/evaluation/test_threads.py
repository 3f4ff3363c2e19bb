import threading

import pytest
import torch

import hairpin
from hairpin.config.loading import load_config
from hairpin.evaluation import threads
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.evaluation.threads import run_in_threads
from hairpin.maps.sets import unseen_maps
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.simulator import Simulator

SHORT = {"sim.race.ticks": 12, "maps.generated_test": 3}


def test_a_camera_policy_drives_by_small_frames_on_any_threads_as_by_whole_ones(monkeypatch):
    config = load_config("race", SHORT | {"network.lstm": 8})
    scenes = unseen_maps(config.maps, 3)
    with Simulator(scenes, config.sim, worlds=1, policy_frames=True) as small:
        torch.manual_seed(0)
        network = ActorCritic(small.observation_space, small.action_space, config.network)
    policy = NetworkPolicy(network, config.sim.camera.view)
    with Simulator(scenes, config.sim, worlds=9) as whole:
        expected = run_episodes(whole, policy, assign(9, 3, 0, "test"))

    opened, make = [], threads.make_environment

    def spy(*arguments, **options):
        opened.append(make(*arguments, **options))
        return opened[-1]

    monkeypatch.setattr(threads, "make_environment", spy)
    monkeypatch.setattr(threads, "BATCH", 4)
    for count, worlds in (1, [9]), (2, [4, 5]), (8, [3, 3, 3]):
        opened.clear()
        overrides = SHORT | {"threads": count}
        result = hairpin.evaluate(policy, setup="race", episodes=9, overrides=overrides)
        assert [env.num_worlds for env in opened] == worlds
        assert opened[0].observation_space == small.observation_space
        for record, other in zip(result.records, expected, strict=True):
            assert (record.episode, record.scene) == (other.episode, other.scene)
            assert record.actions.tobytes() == other.actions.tobytes()


@pytest.mark.parametrize("failing", ["job", "listener"])
def test_an_error_stops_every_thread(failing):
    def endless(on_step):
        while True:
            on_step(1)

    def fail(_):
        assert (threading.current_thread() is threading.main_thread()) == (failing == "listener")
        raise TimeoutError

    jobs, listener = ([endless, fail], int) if failing == "job" else ([endless] * 2, fail)
    with pytest.raises(TimeoutError):
        run_in_threads(jobs, listener)
