from types import SimpleNamespace

import numpy as np

from hairpin.algorithms.base import pool_means
from hairpin.algorithms.collector import Monitor


def test_an_episode_that_could_not_be_judged_is_left_out_of_the_success_rate():
    def end(successes, judged):
        step.events, step.measured = {"success": np.array(successes)}, {"success": np.array(judged)}
        monitor.step(None)
        return pool_means([monitor.sums()])

    step = SimpleNamespace(reward=np.ones(3), ended=np.ones(3, bool), active=np.ones(3, bool))
    monitor = Monitor(SimpleNamespace(num_agents=3, reset=lambda: step, step=lambda _: step))
    assert end([False] * 3, [False] * 3) == {"rollout/ep_rew_mean": 1, "rollout/ep_len_mean": 1}
    assert end([True, False, False], [True, True, False])["rollout/success_rate"] == 0.5
