import re
from dataclasses import replace
from pathlib import Path

import pytest

from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.metrics import METRICS, possible_metrics, summarise
from hairpin.evaluation.metrics.base import Metric, total


def means(records):
    return {name: estimate.mean for name, estimate in summarise(records).items()}


def test_a_town_counts_every_incident_over_all_the_distance(record):
    busy = "collision", "at_fault", "collision", "red_light", "overspeed", "goal", "goal"
    found = means(
        [
            record(0, *busy, distance=1500, seconds=100, overspeed_seconds=20),
            record(1, "offroad", "goal", distance=500, seconds=250, overspeed_seconds=0),
            record(1, "collision", agent=1, distance=0, seconds=50, overspeed_seconds=0),
        ]
    )
    expected = {"infractions_per_km": 2.5, "collision_per_km": 1.5, "at_fault_per_km": 0.5}
    expected |= {"goals_per_km": 1.5, "goals": 1, "speed": 5, "overspeed_time": 0.05}
    expected |= {"collision": 2 / 3, "red_light": 1 / 3, "overspeed": 1 / 3}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert not {"success", "pace", "ade", "laps"} & set(found)


def test_a_metric_counts_only_the_episodes_and_the_time_that_could_measure_it(record):
    signed = replace(record(0, "stop_sign", distance=500), watched=("collision", "stop_sign"))
    limited = record(1, "collision", distance=1500, overspeed_seconds=1, speed_limit_seconds=4)
    found = means([signed, limited])
    expected = {"stop_sign": 1, "stop_sign_per_km": 2, "infractions_per_km": 1}
    expected |= {"overspeed_time": 0.25}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert not {"red_light", "red_light_per_km", "overspeed", "offroad"} & set(means([signed]))


def test_logged_metrics_are_means_over_the_agents_that_have_them(record):
    found = means([record(0, ade=1, fde=4, progress_share=1), record(1, ade=2, fde=2), record(2)])
    assert (found["ade"], found["fde"], found["progress"]) == (1.5, 3, 1)


def test_standing_still_has_no_rate_per_kilometre(record):
    parked = record(0, "collision", distance=0)
    assert "infractions_per_km" not in means([parked])
    assert METRICS["infractions_per_km"].read(parked) is None
    assert METRICS["speed"].read(record(0)) == 10


def test_intervals_stay_within_what_is_possible(record):
    records = [record(0, ade=0, uncomfortable_seconds=0), record(1, ade=9, uncomfortable_seconds=9)]
    found = summarise(records)
    assert found["ade"].low == 0
    assert (found["uncomfortable_time"].low, found["uncomfortable_time"].high) == (0, 1)


def test_agents_of_an_episode_and_episodes_of_a_map_can_be_one_draw(record):
    records = [
        record(episode, agent=agent, scene=f"map-{episode % 5}", success=True)
        for episode in range(20)
        for agent in range(8)
    ]
    for unit, draws in ("episodes", 20), ("maps", 5):
        low = summarise(records, unit)["success"].low
        assert low == pytest.approx(draws / (draws + 1.96**2), abs=1e-4)


def test_what_a_task_can_give_is_known_from_its_events_and_totals():
    found = possible_metrics(["collision", "lap_time"], ["seconds", "distance", "laps"])
    expected = {"speed", "collision", "infractions_per_km", "laps", "lap_time", "return", "steps"}
    assert set(found) == expected


def test_a_registered_metric_gets_an_interval_rules_and_comparisons(
    record, evaluation, monkeypatch
):
    monkeypatch.setitem(METRICS, "jerk", Metric("m/s³", total("jerk"), False))
    a, b = ([record(i, jerk=level + i % 2) for i in range(20)] for level in (3, 1))
    rough, smooth = evaluation(a, "jerk<2"), evaluation(b, "jerk<2")
    assert 1 < smooth.metrics["jerk"].low < 1.5 < smooth.metrics["jerk"].high < 2
    assert (rough.verdict.outcome, smooth.verdict.outcome) == ("fail", "pass")
    assert Comparison([rough], [smooth]).metrics["jerk"].direction == "better"


def test_the_manual_defines_every_metric_with_its_direction():
    page = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \| .+ \| .+ \| (\w+) \|$", page, re.MULTILINE)
    documented = {name: way for names, way in rows for name in re.findall(r"\w+", names)}
    words = {True: "higher", False: "lower", None: "neither"}
    assert documented == {name: words[x.higher_is_better] for name, x in METRICS.items()}
