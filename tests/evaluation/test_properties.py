"""What must hold of every interval and test, whatever the episodes."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hairpin import InputError
from hairpin.evaluation.comparison import Comparison, Side, holm, paired_difference
from hairpin.evaluation.metrics import METRICS, summarise
from hairpin.evaluation.statistics import share_estimate
from hairpin.evaluation.verdict import parse_rule

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

NAMES = "success", "collision", "infractions_per_km", "speed", "return", "progress"
OPPOSITE = {"better": "worse", "worse": "better", "higher": "lower", "lower": "higher"}
units = st.sampled_from(["episodes", "maps"])
drives = st.fixed_dictionaries(
    {
        "success": st.booleans(),
        "collisions": st.sampled_from([0, 0, 1, 2, 40]),
        "distance": st.sampled_from([0, 0, 0.01, 100, 2500.5]),
        "score": st.sampled_from([0, 0.1, 1e-9, -3, 1e6]),
        "progress_share": st.sampled_from([0, 0.1, 1]),
    }
)


def agents(sides):
    """Each has its episode, and a drive for each side."""
    return st.lists(st.tuples(st.integers(0, 7), *[drives] * sides), min_size=1, max_size=12)


def records_of(record, agents, side=0):
    records = []
    for slot, (episode, *sides) in enumerate(agents):
        drive = dict(sides[side])
        events = ["collision"] * drive.pop("collisions")
        records.append(record(episode, *events, agent=slot, scene=f"map-{episode % 3}", **drive))
    return records


@seeded
@given(agents(1), units)
def test_an_interval_holds_its_mean_and_stays_in_range(record, agents, unit):
    records = records_of(record, agents)
    figures = summarise(records, unit, NAMES)
    for name, figure in figures.items():
        least, most = METRICS[name].bounds
        assert least <= figure.low <= figure.mean <= figure.high <= most, name
    kilometres = sum(each.totals["distance"] for each in records) / 1000
    if kilometres:
        events = sum(each.count("collision") for each in records)
        assert figures["infractions_per_km"].mean == pytest.approx(events / kilometres)
    else:
        assert "infractions_per_km" not in figures


@seeded
@given(agents(1), units, st.randoms(use_true_random=False))
def test_the_order_of_the_records_does_not_matter(record, agents, unit, random):
    records = records_of(record, agents)
    shuffled = summarise(random.sample(records, len(records)), unit, NAMES)
    for name, figure in summarise(records, unit, NAMES).items():
        assert vars(shuffled[name]) == pytest.approx(vars(figure), abs=1e-6), name


@seeded
@given(agents(2), units)
def test_swapping_the_sides_mirrors_a_comparison(record, evaluation, agents, unit):
    a, b = (
        [evaluation(records_of(record, agents, side), metrics=NAMES, independent=unit)]
        for side in (0, 1)
    )
    forth, back = Comparison(a, b).metrics, Comparison(b, a).metrics
    assert forth.keys() == back.keys()
    for name, x in forth.items():
        y = back[name]
        assert x.low <= x.difference <= x.high, name
        assert 0 <= x.p <= x.p_holm <= 1
        assert x.a == pytest.approx(a[0].metrics[name].mean, abs=1e-6)
        assert (x.a, x.b, x.low, x.high, x.p) == pytest.approx((y.b, y.a, -y.high, -y.low, y.p))
        assert y.direction == OPPOSITE.get(x.direction, "unclear")
        assert x.episodes_needed is None or a[0].episodes < x.episodes_needed <= 10**6
    assert {(x.difference, x.p) for x in Comparison(a, a).metrics.values()} == {(0, 1)}


@seeded
@given(agents(4), units)
def test_the_order_of_a_sides_runs_does_not_matter(record, evaluation, agents, unit):
    first, *others = (
        evaluation(records_of(record, agents, side), metrics=NAMES, independent=unit)
        for side in range(4)
    )
    again = Comparison([first], others[::-1]).metrics
    for name, x in Comparison([first], others).metrics.items():
        assert x.low <= x.difference <= x.high, name
        assert (x.low, x.high) == pytest.approx((again[name].low, again[name].high), abs=1e-4)


def test_a_difference_too_slight_to_settle_names_no_number_of_episodes(record, evaluation):
    a, b = (
        [evaluation([record(i, score=x) for i, x in enumerate(scores)], metrics=["return"])]
        for scores in ([0.1, 0.2, 0.3], [0.3, 0.1, 0.2 + 1e-9])
    )
    found = Comparison(a, b).metrics["return"]
    assert (found.direction, found.episodes_needed) == ("unclear", None)


def test_rounding_is_no_evidence_of_a_difference(record, evaluation):
    a, b = (
        [evaluation([record(i, score=score) for i in range(8)], metrics=["return"])]
        for score in (0.3, 0.1 + 0.2)
    )
    assert Comparison(a, b).metrics["return"].direction == "unclear"


@seeded
@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_any_independent_outcomes_get_scipys_wilson_interval(outcomes):
    found = share_estimate(outcomes, range(len(outcomes)))
    expected = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("count", [1, 7, 35, 381])
def test_flawless_and_hopeless_policies_reach_the_very_ends(count):
    assert share_estimate(np.ones(count), range(count)).high == 1
    assert share_estimate(np.zeros(count), range(count)).low == 0


@seeded
@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(-50, 50)), min_size=2, max_size=30))
def test_any_paired_values_get_scipys_tests(pairs):
    def paired(values, kind):
        return paired_difference(*(Side(x[None], np.ones((1, len(x)))) for x in values), kind)

    a, b = np.array(pairs, float).T
    if np.ptp(b - a):
        assert paired([a, b], "mean").p == pytest.approx(stats.ttest_rel(b, a).pvalue)
    gained, lost = ((b > 0) & (a <= 0)).sum(), ((a > 0) & (b <= 0)).sum()
    expected = stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1
    assert paired([1.0 * (a > 0), 1.0 * (b > 0)], "share").p == pytest.approx(expected)


@seeded
@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_holms_p_keeps_the_order_and_is_at_most_bonferronis(p):
    corrected = np.array(holm(p))
    assert (p <= corrected).all()
    assert (corrected <= np.minimum(len(p) * np.array(p), 1)).all()
    assert (np.diff(corrected[np.argsort(p)]) >= 0).all()


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(["success", " return ", "speed", "Success", ""]),
    st.sampled_from([">=", "<", " <= ", ">", "=", "=>", "≥", ""]),
    st.one_of(st.floats().map(repr), st.text("0123456789.,e-+% _٣", max_size=6)),
)
def test_any_text_is_a_rule_that_can_be_written_out_or_is_refused(metric, sign, number):
    try:
        rule = parse_rule(metric + sign + number)
    except InputError:
        return
    assert (rule.metric, rule.sign, rule.threshold) == (metric.strip(), sign.strip(), float(number))
    assert math.isclose(parse_rule(str(rule)).threshold, rule.threshold, rel_tol=1e-9)
