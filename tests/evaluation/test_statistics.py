import math

import numpy as np
import pytest
from scipy import stats

from hairpin.evaluation.statistics import mean_estimate, rate_estimate, share_estimate

TRIALS = 1000


def ends(estimate):
    return estimate.low, estimate.high


def coverage(truth, experiment):
    rng = np.random.default_rng(0)
    estimates = [experiment(rng) for _ in range(TRIALS)]
    return np.mean([each.low <= truth <= each.high for each in estimates])


@pytest.mark.parametrize(("wins", "count"), [(0, 5), (5, 5), (1, 1), (7, 20), (970, 1000)])
def test_independent_shares_have_wilsons_interval(wins, count):
    expected = stats.binomtest(wins, count).proportion_ci(method="wilson")
    found = share_estimate(np.arange(count) < wins, np.arange(count))
    assert ends(found) == pytest.approx(tuple(expected))


def test_independent_means_have_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert ends(mean_estimate(values, range(7))) == pytest.approx(tuple(expected))


def test_repeating_every_sample_adds_no_certainty():
    values, groups = np.random.default_rng(0).normal(size=7), np.arange(7)
    repeated = mean_estimate(values.repeat(30), groups.repeat(30))
    assert ends(repeated) == pytest.approx(ends(mean_estimate(values, groups)))
    successes = share_estimate(np.ones(210), groups.repeat(30))
    assert successes == share_estimate(np.ones(7), groups)


def test_one_draw_says_nothing_of_the_spread():
    assert ends(mean_estimate([1, 2], [0, 0])) == (-math.inf, math.inf)
    assert ends(rate_estimate([3], [0], [2.0])) == (0, math.inf)
    assert mean_estimate([1], [0]).summary() == {"mean": 1, "low": None, "high": None}


def test_no_events_give_the_exact_upper_bound():
    found = rate_estimate([0, 0, 0], range(3), [1.0, 2.0, 7.0])
    assert (found.mean, found.low) == (0, 0)
    assert stats.poisson.pmf(0, 10 * found.high) == pytest.approx(0.025)


def test_single_events_have_nearly_the_exact_poisson_interval():
    found = rate_estimate(np.arange(5000) < 6, range(5000), 0.002)
    exact = stats.chi2.ppf([0.025, 0.975], [12, 14]) / 2 / 10
    assert ends(found) == pytest.approx(exact, rel=0.01)


def test_one_more_failure_never_raises_the_lower_bound():
    groups = np.tile(np.arange(200), 5)
    lows = [share_estimate(np.arange(1000) >= failures, groups).low for failures in range(40)]
    assert (np.diff(lows) < 0).all()


@pytest.mark.parametrize(("share", "count"), [(0.5, 30), (0.9, 100), (0.97, 400)])
def test_shares_of_episodes_are_covered(share, count):
    found = coverage(share, lambda rng: share_estimate(rng.random(count) < share, range(count)))
    assert 0.93 < found < 0.98


@pytest.mark.parametrize(("alpha", "beta"), [(2, 2), (4, 1), (0.9, 0.1)])
def test_shares_of_agents_in_scenes_are_covered_only_by_grouping_them(alpha, beta):
    def experiment(rng, grouped=True):
        scenes = np.arange(60).repeat(rng.integers(1, 25, 60))
        outcomes = rng.random(len(scenes)) < rng.beta(alpha, beta, 60)[scenes]
        return share_estimate(outcomes, scenes if grouped else range(len(scenes)))

    truth = alpha / (alpha + beta)
    assert 0.93 < coverage(truth, experiment) < 0.99
    assert coverage(truth, lambda rng: experiment(rng, grouped=False)) < 0.8


def test_ratios_over_scenes_are_covered():
    def experiment(rng):
        scenes = np.arange(30).repeat(4)
        seconds, speeds = rng.uniform(1, 9, 120), rng.normal(10, 2, 30)[scenes]
        return mean_estimate(seconds * (speeds + rng.normal(size=120)), scenes, seconds)

    assert 0.93 < coverage(10, experiment) < 0.97


@pytest.mark.parametrize(("rate", "evenness"), [(0.05, 100), (2, 100), (0.3, 1), (2, 1)])
def test_rates_are_covered_whether_events_come_singly_or_by_the_scene(rate, evenness):
    def experiment(rng):
        kilometres = rng.uniform(0.5, 1.5, 80)
        counts = rng.poisson(rate * kilometres * rng.gamma(evenness, 1 / evenness, 80))
        return rate_estimate(counts, range(80), kilometres)

    assert 0.93 < coverage(rate, experiment) < 0.995
