"""The README and the guides, followed from top to bottom in an empty folder, at tiny budgets."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import hairpin
from hairpin.cli import main

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
TRAINING = {
    "threads": 1,
    "maps": {"generated": 1, "generated_validation": 1, "generated_test": 2},
    "sim.race.ticks": 10,
    "sim.traffic": {"ticks": 10, "spawn": {"vehicles": 4}},
    "ppo": {"worlds": 2, "rollout_steps": 4},
    "alphazero": {"worlds": 2, "rollout_steps": 4},
    "env.max_steps": 3,
    "imitate.samples": 64,
    "checkpoint.count": 1,
    "validation": {"screen": 1, "episodes": 1},
    "evaluation": {"episodes": 2, "training_episodes": 0},
    "video": {"tiles": 1, "tile_width": 320, "seconds": 0.2},
}
# By suite, what it sets anew.
TESTING = {"safe": {"sim.traffic.ticks": 10}}


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a page's commands and Python, and gives what they printed."""
    train = hairpin.train

    def brief_training(setup, *, overrides=None, **options):
        # The page takes longer than the training. A residual saves its base along with it.
        changes = {**TRAINING, "trackers.report": "own_planner" in setup, **(overrides or {})}
        return train(setup, **{**options, "minutes": None, "steps": 8}, overrides=changes)

    def brief(test):
        def brief_test(*policies, overrides=None, **options):
            changes = {**TESTING.get(options.get("suite"), {}), **(overrides or {})}
            return test(*policies, **{**options, "episodes": 2}, overrides=changes)

        return brief_test

    monkeypatch.setattr(hairpin, "train", brief_training)
    monkeypatch.setattr(hairpin, "evaluate", brief(hairpin.evaluate))
    monkeypatch.setattr(hairpin, "compare", brief(hairpin.compare))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page, until=None):
        text = (ROOT / page).read_text(encoding="utf-8")
        for language, code in CODE.findall(text[: text.index(until)] if until else text):
            if language == "python":
                exec(code, {})
            for line in re.findall(r"^hairpin (.*)", code, re.MULTILINE) * (language == "sh"):
                # Two episodes of an untrained policy meet no requirement.
                expected = 3 if "--require" in line else 0
                assert main(shlex.split(line, comments=True)) == expected, line
        return capsys.readouterr().out

    return run


def test_the_readme(follow):
    assert "success>=0.95" in follow("README.md")
    assert Path("first.mp4").stat().st_size
    assert "track-0" in Path("runs/first/report.html").read_text(encoding="utf-8")


def test_the_guide_for_donkeycar_users(follow):
    # The rest needs a zip and a server, and is in envs/donkey/test_workflow.py.
    printed = follow("docs/donkey.md", until="## Fine-tune")
    assert "mini_monaco" in printed
    assert {path.name for path in Path("car").glob("*.*")} == {"pilot.onnx", "hairpin_pilot.py"}


def test_the_guide_for_researchers(follow):
    printed = follow("docs/for-researchers.md")
    for name in "not_at_fault", "realism", "stationary", "driving_score", "infractions_per_km":
        assert name in printed
    assert printed.endswith("unclear\n")


def test_the_guide_for_planners(follow):
    printed = follow("docs/for-planners.md")
    assert "open_loop_ade" in printed
    assert "ade<0" in printed
    assert Path("base.mp4").stat().st_size


def test_the_guide_to_alphazero(follow):
    assert "return>=9" in follow("docs/for-alphazero.md")
    assert "validation/return" in Path("runs/catch/metrics.jsonl").read_text(encoding="utf-8")
