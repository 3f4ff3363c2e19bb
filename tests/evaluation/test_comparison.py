import numpy as np
import pytest
from scipy import stats

from hairpin.evaluation.comparison import Side, holm, paired_difference

TRIALS = 1000


def side(amounts, exposures=1.0):
    return Side(*np.broadcast_arrays(np.atleast_2d(amounts).astype(float), exposures))


def returns(rng, shift, runs=1, draws=30):
    """Scenes differ more than policies do, and so may the runs of one method."""
    scenes, spread = rng.normal(0, 3, draws), 0.3 * (runs > 1)
    a, b = scenes + rng.normal(size=(2, runs, draws)) + rng.normal(0, spread, (2, runs, 1))
    return paired_difference(side(a), side(b + shift), "mean")


def returns_of_runs(rng, shift):
    return returns(rng, shift, runs=3)


def episodes(rng, shift):
    chances = rng.uniform(0.5, 0.9, 300)
    a, b = rng.random(300) < chances, rng.random(300) < chances + shift
    return paired_difference(side(a), side(b), "share")


def agents(rng, shift):
    """Each policy is at home in some scenes and not in others."""
    sizes, chances = rng.integers(2, 25, 40), rng.uniform(0.4, 0.8, (2, 40))
    a, b = rng.binomial(sizes, chances[0]), rng.binomial(sizes, chances[1] + shift)
    return paired_difference(side(a, sizes), side(b, sizes), "share")


def rates(rng, shift):
    kilometres, danger = rng.uniform(0.5, 1.5, (2, 60)), rng.gamma(2, 0.5, 60)
    a, b = rng.poisson(kilometres * danger * [[2], [2 + shift]])
    return paired_difference(side(a, kilometres[0]), side(b, kilometres[1]), "rate")


WORSE = {returns: -1.0, returns_of_runs: -1.5, episodes: -0.15, agents: -0.17, rates: -1.0}


@pytest.mark.parametrize("experiment", WORSE)
def test_equal_policies_differ_about_one_time_in_twenty(experiment):
    rng = np.random.default_rng(0)
    assert 0.02 < np.mean([experiment(rng, 0).p < 0.05 for _ in range(TRIALS)]) < 0.07


@pytest.mark.parametrize("experiment", WORSE)
def test_a_worse_policy_is_found_worse_and_its_loss_is_covered(experiment):
    rng, loss = np.random.default_rng(1), WORSE[experiment]
    found = [experiment(rng, loss) for _ in range(TRIALS)]
    assert np.mean([each.p < 0.05 and each.difference.mean < 0 for each in found]) > 0.9
    covered = [each.difference.low <= loss <= each.difference.high for each in found]
    assert 0.93 < np.mean(covered) < 0.985


def test_more_episodes_do_not_hide_the_luck_of_training():
    rng = np.random.default_rng(2)
    found = [returns(rng, 0, runs=3, draws=1000) for _ in range(400)]
    assert np.mean([each.p < 0.05 for each in found]) < 0.07
    assert np.mean([each.growth_needed() is None for each in found]) > 0.8


def test_means_get_the_paired_t_test():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    found, expected = paired_difference(side(a), side(b), "mean"), stats.ttest_rel(b, a)
    assert found.p == pytest.approx(expected.pvalue)
    interval = found.difference.low, found.difference.high
    assert interval == pytest.approx(tuple(expected.confidence_interval()))


def test_independent_outcomes_get_mcnemars_exact_test():
    a, b = [1] * 50 + [1] * 9 + [0] * 2, [1] * 50 + [0] * 9 + [1] * 2
    found = paired_difference(side(a), side(b), "share")
    assert found.p == pytest.approx(stats.binomtest(2, 11).pvalue)
    assert found.difference.mean == pytest.approx(-7 / 61)


@pytest.mark.parametrize(("kind", "exposure"), [("share", 1), ("share", 4), ("rate", 0.5)])
def test_no_events_on_either_side_do_not_prove_equality(kind, exposure):
    found = paired_difference(side([0] * 5, exposure), side([0] * 5, exposure), kind)
    assert found.p == 1
    assert found.difference.low < -0.1 < 0.1 < found.difference.high


def test_the_draws_said_to_be_needed_find_the_difference_four_times_in_five():
    rng = np.random.default_rng(3)
    pilot = stats.zscore(rng.normal(size=50), ddof=1) * np.sqrt(2) + 0.2
    growth = paired_difference(side(np.zeros(50)), side(pilot), "mean").growth_needed()
    found = [returns(rng, 0.2, draws=round(50 * growth)).p < 0.05 for _ in range(TRIALS)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.04)


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []
