import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import hairpin
from hairpin.cli.arguments import name_groups
from hairpin.report.curves import Curve
from hairpin.report.learning_curves import band_over


@pytest.fixture
def seeds(tmp_path):
    stored, runs = Path(__file__).parents[1] / "formats" / "format-1" / "traffic", []
    for seed in range(3):
        runs.append(shutil.copytree(stored, tmp_path / f"run-{seed}"))
        rows = [{"step": 100 * n, "validation/success": n / (5 + seed)} for n in range(1, 5)]
        (runs[-1] / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return runs


def test_the_band_is_students_interval_where_all_runs_have_been():
    slopes, steps = np.array([1.0, 2.0, 4.0]), [[0, 10, 20, 30], [5, 25], [2, 12, 40]]
    curves = [Curve(np.array(x), k * np.array(x)) for k, x in zip(slopes, steps, strict=True)]
    band = band_over("ppo", curves)
    assert band.steps.tolist() == [5, 10, 20, 25]
    low, high = stats.ttest_1samp(np.outer(slopes, band.steps), 0).confidence_interval()
    assert band.mean - band.margin == pytest.approx(low)
    assert band.mean + band.margin == pytest.approx(high)


def test_names_stay_text_and_a_figure_replaces_its_like(seeds, tmp_path):
    methods = {r"_$\nonsense{$": seeds[:2], "<a>\x01&": seeds[2]}
    svg = ElementTree.parse(hairpin.plot_curves(methods, tmp_path / "curves.svg"))
    texts = {each.text for each in svg.findall(".//{*}text")}
    assert {r"_$\nonsense{$ (2 seeds)", "<a> &", "Success in validation"} <= texts
    for _ in range(2):
        assert b"/Type3" not in hairpin.plot_curves(methods, tmp_path / "curves.pdf").read_bytes()


def test_bad_input_gets_a_message(seeds, tmp_path):
    with pytest.raises(hairpin.InputError, match=r"logged no validation/sucess.*success"):
        hairpin.plot_curves({"a": seeds}, tmp_path / "a.pdf", metrics=["sucess"])
    with pytest.raises(hairpin.InputError, match="twice"):
        hairpin.plot_curves({"a": seeds * 2}, tmp_path / "a.pdf")


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        ([["runs/ppo-10", "runs/ppo-11"], ["runs/sac_seed0", "runs/sac_seed1"]], ["ppo", "sac"]),
        ([["old/0", "old/1/"], ["new/0", "new/1"]], ["old", "new"]),
        ([["runs/ppo-1"], ["builtin:idm"]], ["ppo-1", "builtin:idm"]),
        ([["x", "y"], ["z"]], ["A", "B"]),
    ],
)
def test_a_method_is_named_after_its_runs(groups, names):
    assert list(name_groups(groups, None)) == names
