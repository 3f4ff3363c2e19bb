from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

import hairpin
from hairpin.evaluation.metrics import METRICS, summarise
from hairpin.evaluation.quality import OBSERVERS
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.policy.base import Decision, Policy
from hairpin.render.map_layers import box_outlines
from hairpin.training.selection import Candidate, choose_best

QUALITY = "nuplan_score", "harsh_time", "jerk", "least_time_to_collision", "speed_ratio"
STAYS = {"at_goal": "continue", "on_collision": "ignore", "on_offroad": "ignore"}


class Constant(Policy):
    def __init__(self, action):
        self.action = np.float32(action)

    def forward(self, obs, state):
        return Decision(np.tile(self.action, (len(state), 1)), state)


@pytest.fixture
def drive(street):
    def run(scenes, action=street.AS_LOGGED, options=None, **traffic):
        scenes = scenes if isinstance(scenes, list) else [scenes]
        with street.sim(scenes, options=options, **{"control": "recorder", **traffic}) as sim:
            plan = assign(len(scenes), len(scenes), 0, "test")
            return run_episodes(sim, Constant(action), plan, observers=OBSERVERS)

    return run


def read(record, name):
    return METRICS[name].read(record)


def moved(scene, x, y=0.0):
    """Give the first agent of a log these positions."""
    positions = scene.log.positions.copy()
    positions[0, :, 0], positions[0, :, 1] = x, y
    return scene.replace(log=replace(scene.log, positions=positions))


@pytest.mark.parametrize("repeat", [1, 2, 3])
@pytest.mark.parametrize(("ahead", "aside", "harsh"), [(2.9, 0, 0), (2.1, 2.1, 0), (2.2, 2.2, 1)])
def test_harsh_is_over_three_in_any_direction(street, drive, repeat, ahead, aside, harsh):
    half_squares = (np.arange(91) / 10) ** 2 / 2
    scene = street.logged(street.agent(0, speed=5))
    scene = moved(scene, ahead * half_squares, aside * half_squares)
    [record] = drive(scene, options={"action_repeat": repeat}, **STAYS)
    assert read(record, "harsh_time") == harsh
    assert read(record, "jerk") == pytest.approx(0, abs=0.01)
    assert read(record, "speed_ratio") == pytest.approx(1, abs=1e-5)


def test_harsh_time_and_jerk_follow_their_definitions_across_a_gap_in_the_log(street, drive):
    times, seen = np.arange(91) / 10, np.r_[0:40, 44:91]
    x = 12 * times + 1.5 * np.sin(2 * times)
    [record] = drive(moved(street.logged(street.agent(0, speed=12, seen=seen)), x), **STAYS)
    known = {int(tick): x[tick] for tick in seen}

    def differences(*weights):
        spans = [[tick + 5 * k for k in range(len(weights))] for tick in known]
        whole = [[known[t] for t in span] for span in spans if set(span) <= set(known)]
        return np.abs(np.dot(whole, weights)) / 0.5 ** (len(weights) - 1)

    assert 0.3 < read(record, "harsh_time") == pytest.approx(np.mean(differences(1, -2, 1) > 3))
    assert read(record, "jerk") == pytest.approx(differences(-1, 3, -3, 1).mean(), 1e-3)


def test_being_put_back_after_a_collision_is_no_acceleration(street, drive):
    scene = street.logged(street.agent(0, speed=10), street.agent(30))
    [record] = drive(scene, (0, 0), on_collision="respawn")
    assert record.count("collision") >= 2
    assert read(record, "harsh_time") == 0
    assert read(record, "least_time_to_collision") == read(record, "nuplan_score") == 0


def test_the_speed_ratio_is_to_the_human_in_the_same_seconds(street, drive):
    scene = moved(street.logged(street.agent(0, speed=9)), 6 * np.arange(91) / 10)
    [record] = drive(scene, (0, 0))
    assert read(record, "speed_ratio") == pytest.approx(1.5, 0.01)


def test_a_drive_too_short_to_measure_has_no_harsh_time(street, drive):
    [record] = drive(street.logged(street.agent(0, speed=10), steps=10))
    assert read(record, "harsh_time") is read(record, "jerk") is None


def test_a_record_without_the_totals_has_none_of_the_metrics(record):
    old = record(0, success=True, progress_share=1.0, uncomfortable_seconds=0.0)
    assert "success" in summarise([old])
    assert not set(QUALITY) & set(summarise([old]))


def test_time_to_collision_agrees_with_linear_programming(street, drive):
    def overlap(*agents, seconds):
        """Two boxes overlap if some point lies within the sides of both."""
        normals, limits = [], []
        for x in agents:
            way = np.array([np.cos(x["heading"]), np.sin(x["heading"])])
            centre = (x["x"], x["y"]) + seconds * x["speed"] * way
            [corners] = box_outlines(centre[None], np.array([x["heading"]]), np.array([(4, 2)]))
            sides = np.diff(corners, axis=0)[:, ::-1] * (1, -1)
            normals, limits = [*normals, *sides], [*limits, *(sides * corners[:-1]).sum(axis=1)]
        near = np.hypot(*(centre - (seconds * own["speed"], 0))) < 5
        return near and linprog([0, 0], normals, limits, bounds=(None, None)).success

    # The log has two steps, and the other is seen only in the first.
    rng, own, others = np.random.default_rng(0), street.agent(0, speed=8, goal=(99, 0)), []
    for _ in range(16):
        speed, heading, seconds = rng.uniform((0, -3, 1.2), (6, 3, 3))
        place = (8 * seconds, 0) - speed * seconds * np.array([np.cos(heading), np.sin(heading)])
        others.append(street.agent(*place + rng.normal(0, 2, 2), speed, heading, seen=slice(1)))
    junction = street.road(lanes=(street.lane((-9, 0), (99, 0), junction=0),))
    records = drive([street.logged(own, x, steps=2, on=junction) for x in others])
    ticks = np.arange(1, 30) / 10
    wanted = [next((t for t in ticks if overlap(own, x, seconds=t)), 3.0) for x in others]
    assert [read(x, "least_time_to_collision") for x in records] == pytest.approx(wanted)
    assert 3.0 in wanted
    assert len(set(wanted)) > 6


@pytest.mark.parametrize(
    ("other", "junction", "seconds"),
    [
        ({"x": 20.2}, None, 1.7),
        ({"x": 20.2, "z": 6}, None, 3.0),  # on a bridge
        ({"x": -10, "speed": 20}, 0, 3.0),  # from behind
        ({"x": 10, "y": -12.5, "speed": 10, "heading": np.pi / 2}, None, 3.0),
        ({"x": 10, "y": -12.5, "speed": 10, "heading": np.pi / 2}, 0, 1.0),
    ],
)
def test_those_to_the_side_count_only_in_a_junction(street, drive, other, junction, seconds):
    road = street.road(lanes=(street.lane((-9, 0), (99, 0), junction=junction),))
    agents = street.agent(0, speed=10, goal=(90, 0)), street.agent(**other, seen=slice(1))
    [record] = drive(street.logged(*agents, steps=2, on=road))
    assert read(record, "least_time_to_collision") == seconds


@pytest.mark.parametrize(
    ("own", "score"),
    [
        ({"speed": 10}, 100),
        ({"speed": 11.115}, 100 * (5 + 5 + 4 * 0.5 + 2) / 16),  # half of the tolerated excess
        ({"speed": 1.5, "heading": np.pi}, 100),
        ({"speed": 4, "heading": np.pi}, 50),
        ({"speed": 7, "heading": np.pi}, 0),
        ({"speed": 7, "heading": np.pi, "y": 2.5}, 100),  # beside the lane
        ({"speed": 7, "heading": 0.2}, 0),  # over the edge
    ],
)
def test_the_score_multiplies_and_weighs_as_nuplan_does(street, drive, own, score):
    [record] = drive(street.logged(street.agent(200, **own)))
    assert read(record, "nuplan_score") == pytest.approx(score, abs=0.01)


@pytest.mark.parametrize(("speed", "score"), [(5, 100 * (5 * 0.5 + 11) / 16), (1.5, 0)])
def test_progress_is_along_the_humans_path(street, drive, speed, score):
    scene = moved(street.logged(street.agent(0, speed=speed, goal=(90, 0))), np.arange(91))
    [record] = drive(scene, (0, 0))
    assert read(record, "nuplan_score") == pytest.approx(score, abs=0.5)


def test_the_humans_of_real_scenes_are_seldom_harsh(data):
    found = hairpin.evaluate("builtin:log", maps=data / "waymo" / "val").metrics
    assert 0.015 < found["harsh_time"].mean < 0.035
    assert found["speed_ratio"].mean == pytest.approx(1)
    assert found["nuplan_score"].mean > 85


@pytest.mark.parametrize(("failures", "best"), [(1, 1), (60, 2)])
def test_a_smooth_checkpoint_beats_a_wild_one_unless_it_fails_far_more(record, failures, best):
    smooth, wild = Candidate(1), Candidate(2)
    for candidate, harsh, metres, failed in (smooth, 0.3, 100, failures), (wild, 3.7, 155, 0):
        totals = {"harsh_seconds": harsh, "harsh_judged_seconds": 10.0}
        totals |= {"compared_distance": metres, "human_distance": 100.0}
        candidate.add_wave([record(n, success=n >= failed, **totals) for n in range(100)], 100)
    assert choose_best([smooth, wild], 1).steps == best
    assert wild.metrics()["harsh_time"] == pytest.approx(0.37)
