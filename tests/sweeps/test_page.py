"""A sweep's page, in a browser and from the command."""

import json
import math
from pathlib import Path

import pytest

import hairpin
from hairpin.cli import main

NAME = """</script><img src=x onerror="document.title='ran'"> {{ 7 * 7 }}"""
PARAMETERS = f"""
"ppo.learning_rate" = {{ low = 1e-5, high = 1e-1, log = true }}
"env.kwargs.name" = {{ choices = ["plain", {json.dumps(NAME)}] }}
"""


@pytest.fixture
def result(sweep_file, landscape):
    def score(order):
        if order.run.endswith("005"):
            raise ArithmeticError(NAME)
        return 100 + 10 * math.log10(order.overrides.get("ppo", {}).get("learning_rate", 1e-3))

    landscape.score = score
    return hairpin.sweep(sweep_file(PARAMETERS, trials=16, seeds=2))


@pytest.fixture
def report(result):
    return result.report.resolve()


def test_in_a_browser(page, result):
    assert page.locator(".verdict h2").inner_text() == "Better"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    best = max((x for x in result.trials if x["rank"]), key=lambda x: x["value"])
    numbers = page.locator("#leaderboard td:nth-child(2)").all_inner_texts()
    assert (len(numbers), numbers[0]) == (16, str(best["number"]))
    assert page.locator("#finals tbody tr").count() == 4

    progress = page.locator("#progress .plot")
    progress.locator(".failed").hover(force=True)
    assert progress.locator(".tip b").inner_text() == "Trial 5: failed"
    pruned = sum(trial["state"] == "pruned" for trial in result.trials)
    assert progress.locator(".pruned").count() == pruned > 0
    assert progress.locator(".trial").count() == 16

    first, second = page.locator("#effects figure").all()
    assert first.locator("figcaption span").first.inner_text() == "ppo.learning_rate"
    assert "Trials did best at" in first.inner_text()
    assert (
        f"No clear effect: chance could give as much. Searched: plain, {NAME}"
        in second.inner_text()
    )
    assert page.locator("img").count() == 0


def test_the_command_needs_only_the_summary(result, capsys):
    moved = result.folder.rename("moved")
    for name in ("report.html", "journal.jsonl"):
        (moved / name).unlink()
    assert main(["report", "moved", "--out", "page.html"]) == 0
    assert f"moved/finals/{result.champion.name}" in Path("page.html").read_text(encoding="utf-8")
    assert main(["report", "moved", "other"]) == 2
    assert "needs a page to itself" in capsys.readouterr().err


def test_a_foreign_page_is_not_replaced(result, capsys):
    result.report.write_text("Mine")
    assert main(["report", str(result.folder)]) == 2
    assert "other than an earlier report" in capsys.readouterr().err
    assert result.report.read_text() == "Mine"


def test_the_page_holds_no_secret_and_no_absolute_path(sweep_file, landscape, tmp_path):
    def score(order):
        if order.run.endswith("001"):
            raise ArithmeticError(f"first-hush, second-hush and own-hush cannot open {tmp_path}/a")
        return 1.0

    landscape.score = score
    folders = json.dumps([f"{tmp_path}/{name}/data" for name in "ab"])
    parameters = '"env.kwargs.api_token" = { choices = ["first-hush", "second-hush"] }\n'
    parameters += f'"env.kwargs.folder" = {{ choices = {folders} }}'
    file, own = sweep_file(parameters, trials=4, seeds=1), {"env.kwargs.password": "own-hush"}
    text = hairpin.sweep(file, out=tmp_path / "sweep", overrides=own).report.read_text("utf-8")
    assert "hush" not in text
    assert str(tmp_path) not in text
    assert "Searched: &lt;secret&gt; (1), &lt;secret&gt; (2)" in text
    assert "cannot open &lt;folder&gt;/a" in text
