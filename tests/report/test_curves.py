import numpy as np

from hairpin.report.curves import MOST_POINTS, Curve, charts, curves_of, downsample
from hairpin.report.wording import amount


def test_rows_are_sorted_and_the_later_figure_of_a_step_stands():
    rows = [{"step": 9, "a": 1}, {"step": 3, "a": 2}, {"step": 9, "a": 3}]
    curves = curves_of([*rows, {"step": 5, "a": float("nan"), "video": "x.mp4"}])
    assert {name: np.array(curve).tolist() for name, curve in curves.items()} == {
        "a": [[3, 9], [2, 3]]
    }


def test_thinning_keeps_the_ends_and_the_spikes():
    values = np.zeros(50_000)
    values[[12_345, 40_001]] = 7, -3
    steps, shown = downsample(Curve(np.arange(50_000.0), values))
    assert len(steps) <= MOST_POINTS
    assert {(0, 0), (12_345, 7), (40_001, -3), (49_999, 0)} <= set(zip(steps, shown, strict=True))


def test_one_chart_overlays_all_runs_and_sources_of_a_quantity():
    first = curves_of([{"step": 1, "rollout/success_rate": 0.1, "validation/success": 0.2}])
    second = curves_of([{"step": 2, "eval/success": 0.3, "train/entropy_loss": -1.5}])
    success, entropy = charts([first, second])
    lines = [(line["run"], line["source"], *line["y"]) for line in success["lines"]]
    assert lines == [(0, "training", 0.1), (0, "validation", 0.2), (1, "background", 0.3)]
    assert (entropy["title"], entropy["lines"][0]["y"]) == ("Entropy", [1.5])


def titles(rows, **options):
    found = charts([curves_of(rows)], **options)
    return [(each["title"], len(each["lines"])) for each in found]


def test_returns_of_unlike_episodes_are_not_overlaid_and_a_flat_curve_gives_way():
    rows = [
        {"step": n, "rollout/ep_rew_mean": n, "validation/return": n, "validation/pace": 1}
        | {"train/entropy": n}
        for n in (1, 2)
    ]
    assert titles(rows) == [("Return", 2), ("Entropy", 1), ("Pace", 1)]
    assert titles(rows, apart=True)[:2] == [("Return", 1), ("Return in training's own episodes", 1)]
    assert charts([curves_of(rows)])[1]["lines"][0]["y"] == [1, 2]


def test_a_loss_leads_only_where_it_is_also_validated():
    row = {"step": 1, "train/loss": 2, "validation/success": 1}
    assert titles([row, {"step": 2, "train/loss": 1}]) == [("Success", 1), ("Loss", 1)]
    assert titles([row | {"validation/loss": 3}]) == [("Loss", 2), ("Success", 1)]


def test_search_is_shown_beside_its_absence_and_a_videos_episodes_are_not_charted():
    row = {"step": 1, "validation/return": 5, "validation/return_without_search": 3}
    (chart,) = charts([curves_of([row | {"render/success": 1, "eval/seconds": 2}])])
    assert {x["source"]: x["y"] for x in chart["lines"]} == {"validation": [5], "unaided": [3]}


def test_a_rare_failure_is_not_rounded_away():
    shown = [amount(x, "success").split()[0] for x in (0, 0.0001, 0.5, 0.9999, 1)]
    assert shown == ["0", "0.1", "50", "99.9", "100"]
