import numpy as np
import pytest

from hairpin.report.sweep import progress_chart, strength


def sweep(xs, values, metric="return", **parameter):
    """A value that is text is the state of a trial without a score."""
    trials = [
        {"number": number, "params": {"x": x}, "early": -5.0, "error": "It broke."}
        | ({"state": y, "value": None} if isinstance(y, str) else {"state": "complete", "value": y})
        for number, (x, y) in enumerate(zip(xs, values, strict=True))
    ]
    facts = {"metric": metric, "planned": len(trials), "champion_trial": None}
    return facts | {"trials": trials, "parameters": {"x": parameter}}


def test_a_choice_that_decides_everything_has_the_whole_share():
    decided = sweep("aaaabbbb", [1, 1, 1, 1, 2, 2, 2, 2], choices=["a", "b"])
    assert strength(decided, "x") == {"share": pytest.approx(1), "text": "Trials did best at b."}
    assert strength(decided | {"metric": "collision"}, "x")["text"] == "Trials did best at a."


def test_a_peak_inside_a_range_is_found_even_if_its_sides_were_pruned():
    values = ["pruned"] * 5 + [7, 8, 9, 8, 7] + ["pruned"] * 5
    assert (
        strength(sweep(range(15), values, low=0, high=14), "x")["text"]
        == "Trials did best at 5 to 9."
    )


def test_an_effect_is_found_when_the_sampler_has_crowded_into_the_best_part():
    xs = [1e-5, 2e-5, 3e-5, 2e-4, *np.linspace(1e-3, 2e-3, 15), 3e-2]
    values = [0, 0, 0, 0.1, *[1, 0.9, 1] * 5, 0.1]
    found = strength(sweep(xs, values, low=1e-5, high=0.1, log=True), "x")
    assert found["text"] == "Trials did best at 0.001 to 0.002."


def test_noise_is_seldom_taken_for_an_effect():
    rng = np.random.default_rng(0)
    found = [strength(sweep(*rng.random((2, 20)), low=0, high=1), "x") for _ in range(100)]
    assert sum("did best" in each["text"] for each in found) <= 8
    assert np.mean([each["share"] for each in found]) < 0.1


@pytest.mark.parametrize("values", [[1] * 8, [1, 2, *["failed"] * 6]])
def test_nothing_is_made_of_equal_scores_or_of_failures(values):
    assert strength(sweep(range(8), values, low=0, high=7), "x")["share"] is None


def test_progress_keeps_the_best_so_far_and_gives_a_failure_no_height():
    chart = progress_chart(sweep(range(5), [-3, "failed", -4, "pruned", -1]))
    assert chart["best"] == [[0, -3], [4, -1]]
    assert [point["y"] for point in chart["points"]] == [-3, None, -4, -5, -1]
