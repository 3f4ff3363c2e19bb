"""What the page's headline rests on, and what a page may hold, import and contact."""

import html
import json
import re
import shutil
import socket

import pytest

import hairpin
from hairpin.cli import main
from hairpin.evaluation.stored import RECORDS, SCORES, SUMMARY, stored_evaluations
from hairpin.policy.checkpoint import saved_weights_sha256
from hairpin.report.write import write_report
from hairpin.runs.folder import RunFolder

TINY = {"threads": 1, "background.mode": "off", "checkpoint.count": 2, "ppo.worlds": 8}
TINY |= {"validation.screen": 2, "validation.episodes": 2, "evaluation.training_episodes": 0}
TINY |= {"trackers": {"tensorboard": False, "report": False}}
RACE = TINY | {"sim.sensor": "vector", "sim.race.ticks": 100, "ppo.rollout_steps": 16}
RACE |= {"maps.generated": 2, "maps.generated_validation": 2, "maps.generated_test": 3}
RACE |= {"sim.car.acceleration": 0.1}  # whatever it learns, it stalls after 3 seconds
CODE = """
from pathlib import Path
import numpy as np
Path(__file__).with_name("imported").touch()
def term(report):
    return np.zeros(len(report))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return hairpin.train("race", out=tmp_path_factory.mktemp("run"), steps=512, overrides=RACE).run


@pytest.fixture
def run(trained, tmp_path):
    return RunFolder(shutil.copytree(trained, tmp_path / "my run"))


def page_of(run, **options):
    """Return the text of the headline's card, that of each other evaluation, and the whole."""
    page = write_report(run.path, **options).read_text(encoding="utf-8")
    headline = page[page.index('<div class="card verdict') : page.index('<div class="advice">')]
    others = re.findall(r'<article class="card stored">.*?</article>', page, re.DOTALL)
    return text_of(headline), list(map(text_of, others)), html.unescape(page)


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def evaluate_earlier_weights(run, **options):
    """Do as an evaluation during training does, when another checkpoint is the best."""
    best = run.best.read_bytes()
    other = next(x for x in (run.path / "checkpoints").iterdir() if x.read_bytes() != best)
    shutil.copy(other, run.best)
    hairpin.evaluate(run.path, **options)
    run.best.write_bytes(best)
    return f"step {int(other.stem[5:])}, SHA-256 {saved_weights_sha256(other)[:12]}"


def edit_summaries(run, edit):
    for each in stored_evaluations(run.path):
        summary = each.summary
        edit(summary)
        (each.folder / SUMMARY).write_text(json.dumps({"format": 1} | summary))


def as_format_1(summary):
    del summary["weights_sha256"], summary["overrides"], summary["verdict"]["gaps"]


def test_the_headline_is_an_unmodified_test_of_the_best_weights(run):
    hairpin.evaluate(run.path, episodes=4)
    hairpin.evaluate(run.path, episodes=12)
    earlier = evaluate_earlier_weights(run, episodes=5)
    hairpin.evaluate(run.path, episodes=6, overrides={"sim.race.ticks": 2})
    hairpin.evaluate(run.path, episodes=7, maps="donkey:generated_track")
    headline, others, _ = page_of(run)
    assert "Fail It succeeded in 0 of 12 episodes on 3 unseen maps" in headline
    assert f"SHA-256 {saved_weights_sha256(run.best)[:12]}. Overrides: none." in headline
    assert 'Overrides: maps.test = ["donkey:generated_track"]' in others[0]
    assert re.search(r"Weights: the best, .* Overrides: sim.race.ticks = 2\.", others[1])
    assert f"5 episodes Weights: {earlier}. Overrides: none." in others[2]
    assert "4 episodes Weights: the best" in others[3]


def test_no_smaller_sample_or_chosen_seed_displaces_the_runs_own_test(run):
    hairpin.evaluate(run.path, episodes=6)
    hairpin.evaluate(run.path, episodes=1)
    hairpin.evaluate(run.path, episodes=7, overrides={"maps.generated_test": 1})
    hairpin.evaluate(run.path, episodes=8, seed=5)
    headline, others, _ = page_of(run)
    assert "It succeeded in 0 of 6 episodes on 3 unseen maps" in headline
    assert "Seed: 5." in others[0]


def test_trying_seeds_does_not_change_the_headline(run):
    for seed in 1, 2:
        hairpin.evaluate(run.path, episodes=3, seed=seed)
    assert "suite unseen · seed 1" in page_of(run)[0]


def test_other_requirements_do_not_change_the_verdict(run):
    assert hairpin.evaluate(run.path, episodes=12, require="speed>=0").verdict.outcome == "pass"
    headline, _, page = page_of(run)
    assert "Fail It succeeded in 0 of 12 episodes" in headline
    assert "required speed>=0 (pass), which is not the run's own" in page
    (stored_evaluations(run.path)[0].folder / RECORDS).write_text("{broken")
    assert "No verdict" in page_of(run)[0]


def test_the_runs_own_scene_and_requirements_decide(tmp_path):
    own = {"test": {"scene": "generated_track", "episodes": 2, "require": ["speed>=50"]}}
    run = RunFolder(hairpin.train("race", out=tmp_path, steps=128, overrides=RACE | own).run)
    hairpin.evaluate(run.path, episodes=6)
    assert re.search("Fail .* 2 episodes on 1 unseen map. Speed must be", page_of(run)[0])
    shutil.rmtree(stored_evaluations(run.path)[0].folder)
    assert re.search("Fail .* 6 episodes on 3 unseen maps. Speed must be", page_of(run)[0])


@pytest.mark.parametrize("stored", [dict, as_format_1], ids=["format 2", "format 1"])
def test_a_page_says_so_where_no_evaluation_qualifies(run, stored):
    evaluate_earlier_weights(run, episodes=3)
    hairpin.evaluate(run.path, episodes=3, overrides={"sim.race.ticks": 2})
    edit_summaries(run, stored)
    headline, others, _ = page_of(run)
    assert headline.startswith("Validation only Not tested It succeeded in 0 of 2 episodes")
    assert "No evaluation below is known to be an unmodified test of the best weights" in headline
    assert re.search(r"Weights: the best, .* Overrides: sim.race.ticks = 2\.", others[0])
    assert "the best" not in others[1]


def test_an_evaluation_of_format_1_is_the_headline_if_the_best_weights_repeat_it(run):
    hairpin.evaluate(run.path, episodes=12)
    evaluate_earlier_weights(run, episodes=3)
    edit_summaries(run, as_format_1)
    headline, (other,), _ = page_of(run)
    assert "Fail It succeeded in 0 of 12 episodes" in headline
    assert "Weights: not recorded. Overrides: none." in other


def test_a_pass_of_format_1_on_maps_that_were_seen_is_inconclusive(run):
    def passed(summary):
        as_format_1(summary)
        summary["seen_maps"], summary["verdict"]["outcome"] = 3, "pass"

    hairpin.evaluate(run.path, episodes=3)
    edit_summaries(run, passed)
    assert re.search("Inconclusive .* was trained or chosen on", page_of(run)[0])


def test_gaps_are_shown_once_beside_the_verdict(run, tmp_path):
    maps = tmp_path / "maps"
    maps.mkdir()
    (maps / "square.csv").write_text("0,0\n400,0\n400,400\n0,400\n0,0\n")
    (maps / "damaged.csv").write_text("0,0\n1,one\n")
    (gap,) = hairpin.evaluate(run.path, episodes=2, maps=maps).verdict.gaps
    headline, _, page = page_of(run)
    assert "Inconclusive" in headline
    assert gap[:20] in headline
    assert page.count(gap[:20]) == 1
    assert 'Overrides: maps.test = ["<folder>/maps"]' in headline
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    ("stored", "facts", "is_labelled"),
    [
        (dict, {"comparable": True}, False),
        (dict, {"comparable": False}, True),
        (as_format_1, {"notes": ["It was given each agent's true goal."]}, True),
    ],
)
def test_a_score_with_true_goals_is_labelled(run, stored, facts, is_labelled):
    hairpin.evaluate(run.path, episodes=1)
    (folder,) = (run.path / "evaluations").iterdir()
    (folder / RECORDS).rename(folder / SCORES)
    edit_summaries(run, stored)
    edit_summaries(run, lambda summary: summary.update(facts))
    assert ("Not comparable" in page_of(run)[1][0]) == is_labelled


def test_what_was_not_measured_is_absent(run):
    def without_pace(summary):
        summary["baselines"] = {"rival": {"metrics": dict(summary["metrics"])}}
        del summary["baselines"]["rival"]["metrics"]["pace"]

    hairpin.evaluate(run.path, episodes=3)
    edit_summaries(run, without_pace)
    page = page_of(run)[2]
    assert re.search(r'<td>Pace</td>.*</td>\s*<td [^>]*><span [^>]*"Not measured">\u2013<', page)
    assert "<td>Red light" not in page


def test_the_page_holds_no_secret_and_no_absolute_path(tmp_path):
    source = tmp_path / "my code" / "locked.py"
    source.parent.mkdir()
    source.write_text(
        "import gymnasium\ndef make(api_token, data):\n    return gymnasium.make('CartPole-v1')\n"
    )
    own = {"env.kwargs": {"api_token": "first-hush", "data": str(source.parent)}}
    out, env = tmp_path / "my run", f"{source}:make"
    run = RunFolder(hairpin.train("gym", env=env, out=out, steps=256, overrides=TINY | own).run)
    for overrides in ({}, {"env.kwargs.api_token": "second-hush"}):
        hairpin.evaluate(out, episodes=2, trust_code=True, overrides=overrides)
    facts = run.read_facts() | {
        "command": f"hairpin train gym --env.kwargs.api_token first-hush {out}"
    }
    run.facts_file.write_text(json.dumps({"format": 1} | facts))
    run.final_metrics_file.write_text("{broken")
    _, (other,), page = page_of(run)
    assert "hush" not in page
    assert str(tmp_path) not in page
    assert 'env.kwargs = {"api_token": "<secret>", "data": "<folder>/my code"}' in other
    assert "<folder>/my run/conclusion.json is missing or damaged" in page


@pytest.mark.parametrize("stored", [dict, as_format_1], ids=["format 2", "format 1"])
def test_code_that_an_evaluation_names_is_imported_only_if_trusted(run, tmp_path, stored):
    hairpin.evaluate(run.path, episodes=2)
    edit_summaries(run, stored)
    (tmp_path / "terms.py").write_text(CODE)
    config = stored_evaluations(run.path)[0].folder / "config.toml"
    heading, term = "[sim.race.rewards.custom]\n", json.dumps(f"{tmp_path / 'terms.py'}:term")
    config.write_text(config.read_text().replace(heading, f"{heading}{term} = 1.0\n"))
    assert "needs the code <folder>/terms.py:term" in page_of(run)[2]
    assert not (tmp_path / "imported").exists()
    assert "needs the code" not in page_of(run, trust_code=True)[2]
    assert (tmp_path / "imported").exists()


@pytest.mark.parametrize("stored", [dict, as_format_1], ids=["format 2", "format 1"])
def test_no_host_that_a_run_names_is_contacted(run, stored):
    hairpin.evaluate(run.path, episodes=2)
    edit_summaries(run, stored)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"donkey://127.0.0.1:{server.getsockname()[1]}/generated_track"
        for config in run.path.rglob("config.toml"):
            config.write_text(config.read_text().replace("[env]\n", f'[env]\nid = "{address}"\n'))
        assert main(["report", str(run.path), "--trust-code"]) == 0
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert address in (run.path / "report.html").read_text(encoding="utf-8")
