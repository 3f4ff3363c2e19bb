from types import SimpleNamespace

import numpy as np

from hairpin.algorithms.episodes import EpisodeStatistics


def test_an_episode_that_could_not_be_judged_is_left_out_of_the_success_rate():
    def end(successes, judged):
        facts = {
            "events": {"success": np.array(successes)},
            "measured": {"success": np.array(judged)},
        }
        statistics.record(SimpleNamespace(reward=np.ones(3), ended=everyone, **facts), everyone)
        return statistics.means()

    statistics, everyone = EpisodeStatistics(3), np.ones(3, bool)
    assert end([False] * 3, [False] * 3) == {"rollout/ep_rew_mean": 1, "rollout/ep_len_mean": 1}
    assert end([True, False, False], [True, True, False])["rollout/success_rate"] == 0.5
