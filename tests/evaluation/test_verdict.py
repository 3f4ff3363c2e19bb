import json
import math

import pytest

from hairpin import InputError
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.statistics import Estimate
from hairpin.evaluation.verdict import parse_rule, parse_rules


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        ("success>=0.8", "pass"),
        ("success > 0.8", "inconclusive"),
        ("success>=0.85", "inconclusive"),
        ("success>=0.96", "fail"),
        ("success<=.95", "pass"),
        ("success<92e-2", "inconclusive"),
        ("success<0.8", "fail"),
    ],
)
def test_a_rule_is_judged_by_the_interval(rule, outcome):
    assert parse_rule(rule).judge(Estimate(0.9, 0.8, 0.95)) == outcome


def test_a_metric_that_is_missing_or_not_a_number_settles_nothing():
    for estimate in None, Estimate(math.nan, math.nan, math.nan):
        assert parse_rule("return>0").judge(estimate) == "inconclusive"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("success", "quotes"),
        ("success=1", "not a rule"),
        ("success>=95%", "not a rule"),
        ("return>=1e999", "not a rule"),
        ("success>=95", "from 0 to 1"),
        ("sucess>=0.9", "Did you mean 'success'"),
    ],
)
def test_bad_rules_are_explained(rule, cause):
    with pytest.raises(InputError, match=cause):
        parse_rule(rule)


@pytest.mark.parametrize("unit", ["episodes", "maps"])
def test_five_failures_of_five_never_pass(record, evaluation, unit):
    failures = [record(i, scene="one", success=False, distance=1e5) for i in range(5)]
    assert evaluation(failures, independent=unit).verdict.outcome == "fail"
    for threshold in 1e-9, 0.01, 0.5, 1:
        strict = evaluation(failures, f"success>={threshold}", independent=unit)
        assert strict.verdict.outcome != "pass"


def test_five_successes_of_five_are_too_few_to_pass(record, evaluation):
    successes = [record(i, success=True) for i in range(40)]
    assert evaluation(successes[:5]).verdict.outcome == "inconclusive"
    assert evaluation(successes).verdict.outcome == "pass"


def test_every_requirement_must_pass_and_one_failure_fails(record, evaluation):
    records = [record(i, success=True) for i in range(40)]
    rules = "success>=0.9", "ade<1", "speed>11"
    outcomes = [evaluation(records, *rules[:count]).verdict.outcome for count in (1, 2, 3)]
    assert outcomes == ["pass", "inconclusive", "fail"]


def test_a_town_is_judged_by_its_infractions_and_its_speed(record, evaluation):
    verdict = evaluation([record(i, distance=1000) for i in range(5)]).summary()["verdict"]
    assert (verdict["outcome"], verdict["required"]) == ("pass", False)
    assert [each["rule"] for each in verdict["requirements"]] == [
        "infractions_per_km<=1",
        "speed>=2",
    ]
    crawling = evaluation([record(i, distance=1000, seconds=1000) for i in range(5)])
    assert crawling.verdict.outcome == "fail"


def test_one_episode_repeated_on_a_map_is_one_draw_there(record, evaluation):
    same = [record(i, scene="log", success=True) for i in range(50)]
    varied = [record(50 + i, scene="town", success=True, score=i) for i in range(50)]
    log, town = evaluation(same + varied, independent="maps").summary()["per_map"]
    assert log["metrics"]["success"]["low"] < 0.3 < 0.9 < town["metrics"]["success"]["low"]


def test_a_comparison_names_the_direction_of_each_metric(record, evaluation):
    def run(change):
        records = [
            record(i, success=i >= 20 * change, ade=3 - change + i % 2, distance=100 + 50 * change)
            for i in range(40)
        ]
        return [evaluation(records, metrics=("success", "ade", "speed", "collision"))]

    result = Comparison(run(0), run(1), parse_rules(["ade<0", "success>=-0.1"]))
    directions = [each.direction for each in result.metrics.values()]
    assert directions == ["worse", "better", "higher", "unclear"]
    success = result.metrics["success"]
    assert (success.a, success.b, success.difference, success.percent) == (1, 0.5, -0.5, -50)
    verdict = json.loads(json.dumps(result.summary(), allow_nan=False))["verdict"]
    assert [each["outcome"] for each in verdict["requirements"]] == ["pass", "fail"]


def test_a_finding_that_the_correction_undoes_is_left_open(record, evaluation):
    a, b = (
        [evaluation([record(i, success=i >= failures) for i in range(100)])] for failures in (6, 0)
    )
    success = Comparison(a, b).metrics["success"]
    assert success.p == pytest.approx(2 * 0.5**6)
    assert success.p_holm > 0.05
    assert success.direction == "unclear"
    assert 100 < success.episodes_needed < 1000


def test_only_agents_that_both_sides_have_a_reading_for_are_compared(record, evaluation):
    a = [record(0, ade=1), record(1, ade=2), record(2, ade=90)]
    b = [record(0, ade=2), record(1, ade=3), record(2)]
    ade = Comparison([evaluation(a)], [evaluation(b)]).metrics["ade"]
    assert (ade.a, ade.b) == (1.5, 2.5)


def test_driving_the_same_scenes_again_proves_nothing_more(record, evaluation):
    def upper_ends(repeats):
        events = [("collision",) * (i % 10 == 0) for i in range(10 * repeats)]
        records = [record(i, *each, scene=f"log-{i % 10}") for i, each in enumerate(events)]
        result = evaluation(records, independent="maps")
        same = Comparison([result], [result]).metrics
        names = "offroad_per_km", "collision_per_km"
        return [each[name].high for each in (result.metrics, same) for name in names]

    assert upper_ends(20) == pytest.approx(upper_ends(1))
