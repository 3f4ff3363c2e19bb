import csv
import re

import numpy as np
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from scipy import special, stats

from hairpin.errors import InputError
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.table import ComparisonTable, estimate_runs
from hairpin.evaluation.table_files import check_table_file, write_table

NAMES = ["=1+1;@A1", r"50% & $x_1^2$ #{\input} ~--", "<b>*a*|_b_ [c](d) `e`\n&amp;"]


@pytest.fixture
def runs_of(record):
    def make(returns):
        return [[record(n, score=x) for n, x in enumerate(run)] for run in returns]

    return make


@pytest.fixture
def table_of(runs_of, evaluation):
    def make(sides, **facts):
        facts = {"metrics": ("return", "steps", "pace"), "independent": "maps", **facts}
        runs = {k: [evaluation(x, **facts) for x in runs_of(xs)] for k, xs in sides.items()}
        return ComparisonTable(runs)

    return make


@pytest.fixture
def written(table_of, tmp_path):
    def write(name):
        returns = np.random.default_rng(0).normal([[[0]], [[-5]], [[0]]], size=(3, 3, 20))
        table = table_of(dict(zip(NAMES, returns, strict=True)), gaps=("A map_1 was seen.",))
        for _ in range(2):  # the second time, it replaces its own
            check_table_file(tmp_path / name, [])
            write_table(tmp_path / name, table)
        return table, (tmp_path / name).read_text(encoding="utf-8")

    return write


@pytest.mark.parametrize("axis", [0, 1])
def test_with_one_source_of_variation_the_interval_is_students(runs_of, axis):
    values = np.random.default_rng(0).normal(size=5)
    table = np.broadcast_to(np.expand_dims(values, axis), (5, 5))
    found = estimate_runs(METRICS["return"], runs_of(table), "maps")
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_on_alike_maps_the_test_between_methods_is_welchs(table_of):
    a, b = [0.1, 0.5, 0.2], [1.0, 0.6, 1.9, 1.2]
    table = table_of({"a": np.outer(a, np.ones(4)), "b": np.outer(b, np.ones(4))})
    wanted = stats.ttest_ind(b, a, equal_var=False).pvalue
    assert table.comparisons[0].metrics["return"].p == pytest.approx(wanted)


@pytest.mark.parametrize(("by_run", "by_map"), [(1.0, 0.2), (0.2, 1.0), (0.3, 0.3)])
def test_intervals_cover_the_truth_whether_seeds_or_maps_vary_more(record, by_run, by_map):
    rng = np.random.default_rng(0)
    records = [[record(n, success=won) for won in (False, True)] for n in range(20)]

    def chances(runs, maps):
        return special.expit(1 + rng.normal(0, by_run, (runs, 1)) + rng.normal(0, by_map, maps))

    truth, covered = chances(1000, 1000).mean(), []
    for _ in range(400):
        outcomes = (rng.random((3, 20)) < chances(3, 20)).tolist()
        runs = [[records[n][won] for n, won in enumerate(run)] for run in outcomes]
        found = estimate_runs(METRICS["success"], runs, "maps")
        covered.append(found.low <= truth <= found.high)
    assert np.mean(covered) > 0.93


def test_runs_that_never_fail_do_not_prove_perfection(record):
    runs = [[record(n, success=True) for n in range(20)]] * 3
    wilson = stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert estimate_runs(METRICS["success"], runs, "maps").low == pytest.approx(wilson.low)


def test_the_correction_spans_all_policies_and_metrics(table_of):
    returns = np.random.default_rng(1).normal([[[0]], [[0.3]], [[0.6]], [[2]]], size=(4, 1, 20))
    table = table_of(dict(zip("abcd", returns, strict=True)))
    found = [each.metrics["return"] for each in table.comparisons]
    raw = [stats.ttest_rel(each[0], returns[0, 0]).pvalue for each in returns[1:]]
    assert raw == sorted(raw, reverse=True)
    # The three tests of `steps` have a p of 1, so Holm's factors run from 6 down to 4.
    assert [x.p_holm for x in found] == pytest.approx(np.minimum(np.multiply(raw, [4, 5, 6]), 1))


def test_markdown_shows_names_as_they_were_given(written):
    table, text = written("table.md")
    page = BeautifulSoup(MarkdownIt().enable("table").render(text), "html.parser")
    headings = [cell.get_text() for cell in page.select("th")]
    assert [x for x in headings[1:] if x != "p"] == [
        f"{x} (3 runs)".replace("\n", " ") for x in NAMES
    ]
    assert not page.select("b, em, a, code")
    cells, estimate = [x.get_text() for x in page.select("td")], table.estimates["return"][NAMES[1]]
    wanted = f"{estimate.mean:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]"
    assert cells[2:4] == [wanted.replace("-", "\N{MINUS SIGN}"), "<0.001*"]
    assert len(cells) == 2 * 6  # `pace` was not measured
    assert page.p.get_text().endswith("A map_1 was seen.")


def test_csv_has_whole_numbers_and_no_formulas(written):
    table, text = written("table.csv")
    rows = list(csv.DictReader(text.splitlines(keepends=True)))
    assert [row["policy"] for row in rows[::2]] == ["'=1+1;'@A1", *NAMES[1:]]
    assert (rows[0]["p"], rows[2]["direction"]) == ("", "worse")
    assert float(rows[2]["low"]) == table.estimates["return"][NAMES[1]].low
    assert float(rows[2]["difference_high"]) == table.comparisons[0].metrics["return"].high


def test_latex_has_no_special_character_of_the_users(written):
    _, text = written("table.tex")
    assert r"50\% \& \$x\_1\textasciicircum{}2\$ \#\{\textbackslash{}input\} " in text
    assert r"\textasciitilde{}-{}-" in text
    rows = [line for line in text.splitlines() if line.endswith(r"\\")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [5, 5, 5]
    assert not re.search(r"(?<!\\)[%_#^<>|]", text[1:])


def test_a_table_replaces_nothing_else(tmp_path):
    (paper := tmp_path / "paper.tex").write_text(r"\documentclass{article}")
    with pytest.raises(InputError, match="would be lost"):
        check_table_file(paper, [])
