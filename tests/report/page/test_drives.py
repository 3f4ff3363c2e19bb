from dataclasses import replace

import numpy as np
import pytest

from hairpin.errors import HairpinError
from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.maps.town_generator import generate_town
from hairpin.policy.base import Decision, Policy
from hairpin.report.page.drawing import Frame, speed_layers
from hairpin.report.page.drives import MOST_MAPS, choose_episodes, mishap, replay_drives


class Counting(Policy):
    """Holds one action, and values a state by the steps that led to it."""

    state_size = 1

    def __init__(self, steering, throttle):
        self.action = np.float32([steering, throttle])

    def forward(self, obs, state):
        return Decision(np.tile(self.action, (len(state), 1)), state + 1, value=state[:, 0])


@pytest.fixture(scope="module")
def crash(rig):
    """Straight on, off a circle of radius 50 m whose road is 12 m wide."""
    sim = rig.sim(rig.circle(), race={"start": "line", "stall_seconds": 60})
    return sim, run_episodes(sim, Counting(0, 0.05), assign(1, 1, 0, "test"))[0]


def test_a_path_runs_from_the_start_to_the_edge_of_the_road(crash):
    sim, record = crash
    drives = replay_drives(sim, [[record]], Counting(0, 0.05))
    path, clip, steps = drives.paths[record], drives.clips[record], len(record.actions)
    assert (record.outcome, len(path)) == ("offroad", steps + 1)
    assert path[0] == pytest.approx([50, 0, 0], abs=0.1)
    assert np.hypot(*path[-2, :2]) < 56.05
    assert 55.95 < np.hypot(*path[-1, :2]) < 56.3
    assert clip.first_step == steps - 160 > 0
    assert clip.bodies[:, 0, :2] == pytest.approx(path[-161:, :2], abs=1e-3)
    assert clip.values.tolist() == list(range(steps - 160, steps))


def test_another_policys_values_are_not_passed_off_as_the_drivers(crash):
    sim, record = crash
    assert replay_drives(sim, [[record]], Counting(0.5, 1)).clips[record].values is None


def test_an_episode_that_plays_out_differently_is_refused(crash):
    sim, record = crash
    with pytest.raises(HairpinError, match="no longer play out"):
        replay_drives(sim, [[replace(record, actions=record.actions * 3)]], None)


def test_in_a_town_the_clip_ends_at_the_first_infraction_among_other_road_users(rig):
    endless = {"at_goal": "new_goal", "on_collision": "respawn", "on_offroad": "respawn"}
    traffic = {"start": "spawn", "ticks": 80, "spawn": {"vehicles": (6, 6)}, **endless}
    sim = rig.sim(generate_town(0), task="traffic", traffic=traffic)
    records = run_episodes(sim, Counting(0.3, 1), assign(1, 1, 0, "test"))
    drives = replay_drives(sim, [records], None)
    record = next(each for each in records if mishap(each))
    clip, path, step = drives.clips[record], drives.paths[record], mishap(record).step
    assert clip.first_step + len(clip.speeds) == step + 1 < 80
    assert clip.bodies[-2, 0, :2] == pytest.approx(path[step, :2], abs=1e-3)
    starts = {tuple(drives.paths[each][clip.first_step, :2].round(1)) for each in records}
    assert starts <= {tuple(body[:2].round(1)) for body in clip.bodies[0]}


def test_the_maps_with_failures_are_those_shown():
    def record(episode):
        success, name = episode < 90, f"map-{episode}"
        return EpisodeRecord(episode, 0, name, name, 0, "", success, 0.0, {}, (), np.zeros((1, 2)))

    chosen = choose_episodes([record(episode) for episode in range(100)], on_tracks=True)
    assert len(chosen) == MOST_MAPS
    assert [together[0].episode for together in chosen[:10]] == list(range(90, 100))


def test_paths_are_cut_by_speed_and_at_respawns_with_north_up():
    path = np.array([(0, 0, 1), (0, 1, 1), (0, 2, 8), (0, 4, 8), (90, 0, 1), (91, 0, 1)], float)
    layers = speed_layers([path], Frame(np.zeros(2), 200), top_speed=8, step_seconds=0.25)
    assert layers == {1: "M0 0l0-200M9000 0l100 0", 7: "M0 -200l0-200"}
