from dataclasses import replace

import numpy as np
import pytest

from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.maps.generators.town import generate_town
from hairpin.maps.scene import Light, Signal
from hairpin.policy.base import Decision, Policy
from hairpin.report.episodes import Episodes, Frame, speed_layers, spread_marks
from hairpin.report.playback import (
    MOST_FAILURES,
    MOST_NETWORKS,
    USUAL_TRACKS,
    choose_episodes,
    find_failure,
    replay_episodes,
)
from hairpin.runs.records import EpisodeRecord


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
    playback = replay_episodes(sim, [[record]], Counting(0, 0.05))
    path, clip, steps = playback.paths[record], playback.clips[record], len(record.actions)
    assert (record.outcome, len(path)) == ("offroad", steps + 1)
    assert path[0] == pytest.approx([50, 0, 0], abs=0.1)
    assert np.hypot(*path[-2, :2]) < 56.05
    assert 55.95 < np.hypot(*path[-1, :2]) < 56.3
    assert clip.first_step == steps - 160 > 0
    assert clip.bodies[:, 0, :2] == pytest.approx(path[-161:, :2], abs=1e-3)
    assert clip.values.tolist() == list(range(steps - 160, steps))


def test_another_policys_values_are_not_passed_off_as_the_drivers(crash):
    sim, record = crash
    assert replay_episodes(sim, [[record]], Counting(0.5, 1)).clips[record].values is None


def test_an_episode_that_plays_out_differently_shows_only_its_actions(crash):
    sim, record = crash
    changed = replace(record, episode=1, actions=record.actions * 3)
    episodes = Episodes([record, changed], replay_episodes(sim, [[record], [changed]], None))
    same, other = (episodes.table(None)["clips"][row] for row in (0, 1))
    assert ("map" in same, "map" in other) == (True, False)
    assert other["traces"][1] == {"title": "Throttle", "y": [0.15] * 200}
    assert [mark["row"] for mark in episodes.maps()[0]["failures"]] == [0]


def test_a_failure_that_recurs_plays_though_the_rewards_have_changed(crash):
    sim, record = crash
    older = replace(record, episode_return=record.episode_return + 5)
    assert list(replay_episodes(sim, [[older]], None).clips) == [older]


def test_of_too_many_failures_the_worst_are_listed_and_each_plays(rig):
    sim = rig.sim(rig.circle(width=3), worlds=64)
    records = run_episodes(sim, Counting(1, 1), assign(MOST_FAILURES + 20, 1, 0, "test"))
    assert {record.outcome for record in records} == {"offroad"}
    episodes = Episodes(records, replay_episodes(sim, choose_episodes(records, True), None))
    table, worst = episodes.table(None), sorted(records, key=lambda each: each.episode_return)
    assert [row[0] for row in table["rows"]] == [each.episode for each in worst[:MOST_FAILURES]]
    assert all(table["clips"][row]["bodies"] for row in table["failed"])
    assert [mark["row"] for mark in episodes.maps()[0]["failures"]] == table["failed"]
    assert episodes.unlisted_failures == 20


def test_playback_has_the_lights_near_by_as_they_change(street):
    states = np.array([Light.GREEN] * 10 + [Light.RED] * 81)
    road = street.road(signals=(Signal(0, 30.0, states), Signal(0, 500.0, states)))
    sim = street.sim(street.logged(street.agent(0, speed=10), on=road))
    (record,) = run_episodes(sim, Counting(0, 0.2), assign(1, 1, 0, "test"))
    clip = replay_episodes(sim, [[record]], None).clips[record]
    ((ends, shown),) = clip.stop_lines
    assert ends == pytest.approx(np.array([(30, 1.75), (30, -1.75)]), abs=1e-3)
    assert shown.tolist() == states[clip.first_step : len(record.actions)].tolist()


@pytest.mark.parametrize("count", [2, 30, MOST_FAILURES])
def test_marks_at_one_place_are_moved_apart_within_the_view(count):
    unit, centres = spread_marks([np.array([4000, 4000])] * count, Frame(np.zeros(2), 100))
    gaps = np.linalg.norm(np.array(centres)[:, None] - centres, axis=-1)
    assert gaps[~np.eye(count, dtype=bool)].min() > 23.9 * unit
    assert centres[0].tolist() == [4000, 4000]
    assert np.abs(centres).max() < 5000


def test_in_a_town_the_clip_ends_at_the_first_infraction_among_other_road_users(rig):
    endless = {"at_goal": "new_goal", "on_collision": "respawn", "on_offroad": "respawn"}
    traffic = {"start": "spawn", "ticks": 80, "spawn": {"vehicles": (6, 6)}, **endless}
    sim = rig.sim(generate_town(0), task="traffic", traffic=traffic)
    records = run_episodes(sim, Counting(0.3, 1), assign(1, 1, 0, "test"))
    playback = replay_episodes(sim, [records], None)
    record = next(each for each in records if find_failure(each))
    clip, path, step = playback.clips[record], playback.paths[record], find_failure(record).step
    assert clip.first_step + len(clip.speeds) == step + 1 < 80
    assert clip.bodies[-2, 0, :2] == pytest.approx(path[step, :2], abs=1e-3)
    starts = {tuple(playback.paths[each][clip.first_step, :2].round(1)) for each in records}
    assert starts <= {tuple(body[:2].round(1)) for body in clip.bodies[0]}


def test_the_maps_with_failures_are_those_shown():
    def record(episode):
        success, name = episode < 90, f"map-{episode}"
        return EpisodeRecord(episode, 0, name, name, 0, "", success, 0.0, {}, (), np.zeros((1, 2)))

    chosen = choose_episodes([record(episode) for episode in range(100)], on_tracks=True)
    assert len(chosen) == USUAL_TRACKS
    assert [together[0].episode for together in chosen[:10]] == list(range(90, 100))


def test_of_too_many_road_networks_those_of_the_worst_failures_are_shown():
    def record(episode):
        name, outcome = f"map-{episode}", "collision" if episode == 0 else "missed_goal"
        return EpisodeRecord(
            episode, 0, name, name, 0, outcome, False, -episode, {}, (), np.ones(2)
        )

    chosen = choose_episodes([record(episode) for episode in range(100)], on_tracks=False)
    assert [first.episode for first, *_ in chosen] == [0, *range(99, 100 - MOST_NETWORKS, -1)]


def test_paths_are_cut_by_speed_and_at_respawns_with_north_up():
    path = np.array([(0, 0, 1), (0, 1, 1), (0, 2, 8), (0, 4, 8), (90, 0, 1), (91, 0, 1)], float)
    layers = speed_layers([path], Frame(np.zeros(2), 200), top_speed=8, step_seconds=0.25)
    assert layers == {1: "M0 0l0-200M9000 0l100 0", 7: "M0 -200l0-200"}
