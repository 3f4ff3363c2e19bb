from dataclasses import replace

import numpy as np
import pytest

import hairpin
from hairpin.evaluation.metrics import summarise
from hairpin.runs.records import EpisodeRecord, Event

WATCHED = ("collision_vehicle", "red_light", "route_completed")


def record(episode, covered, *events, astray=0.0):
    totals = {"route_length": 1000.0, "route_covered": covered}
    totals |= {"outside_lane_distance": astray, "wrong_lane_distance": astray}
    happened = tuple(Event(0, name, True) for name in events)
    facts = episode, 0, "town", "a+b", 0, "", False, 0.0
    return EpisodeRecord(*facts, totals, happened, np.zeros((1, 2)), WATCHED)


def test_the_two_rules_score_a_known_drive():
    found = summarise([record(0, 800, "collision_vehicle", "red_light")])
    assert found["driving_score"].mean == pytest.approx(33.6)
    assert found["driving_score_2_1"].mean == pytest.approx(38.1, abs=0.01)
    assert found["route_completion"].mean == 0.8


def test_scores_are_means_of_products_and_rates_are_of_totals():
    found = summarise(
        [record(0, 995, "route_completed"), record(1, 5, "collision_vehicle", astray=1)]
    )
    assert found["driving_score"].mean == pytest.approx((100 + 0.5 * 0.6 * 0.6) / 2)
    assert found["collision_vehicle_per_km"].mean == pytest.approx(1)


@pytest.mark.parametrize("routes", [5, 16, 50])
def test_the_interval_covers_a_driver_that_rarely_fails(routes):
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):
        drives = [record(i, 1000 * (random.random() > 0.08)) for i in range(routes)]
        found = summarise(drives, names=["driving_score"])["driving_score"]
        covered += found.low <= 92 <= found.high
    assert covered >= 186


def test_roachs_figures_are_only_for_routes():
    with pytest.raises(hairpin.InputError, match="not one of the routes suite"):
        hairpin.episode_stat(replace(record(0, 1), totals={}))
