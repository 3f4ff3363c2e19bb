"""The README, the tutorial and the guides, followed in an empty folder at tiny budgets."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import hairpin
from hairpin.cli import main
from hairpin.evaluation import stress
from hairpin.runs.folder import RunFolder
from hairpin.training.mending import compare_with_start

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
    "training.generated": {"towns": 0, "narrow-towns": 0, "logs": 0},
    "checkpoint.count": 1,
    "validation": {"screen": 1, "episodes": 1},
    "evaluation": {"episodes": 2, "training_episodes": 0},
    "video": {"tiles": 1, "tile_width": 320, "seconds": 0.2},
}
# By suite, what it sets anew.
TESTING = {
    "safe": {"sim.traffic": {"ticks": 10, "spawn": {"vehicles": 4}}},
    "cross-play": {"sim.traffic": {"ticks": 10, "spawn": {"vehicles": 4}}},
    "routes": {
        "maps": {"route_length": 100, "generated_test": 1},
        "sim.traffic.route": {"vehicles": 2, "pedestrians": 0, "blocked_seconds": 1},
    },
}
# The reader's own maps give way to generated ones, as the guides allow.
OWN_MAPS = re.compile(r" --maps( waymo/\w+| \w+\.xodr)+")


def expected_status(line):
    if line == "eval runs/slow":  # shown to be refused without --trust-code
        return 2
    # Two episodes of an untrained policy meet no requirement.
    return 3 if "--require" in line else 0


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a page's commands and Python, and gives what they printed."""
    train = hairpin.train

    def brief_training(setup, *, overrides=None, **options):
        # The page takes longer than the training.
        changes = {**TRAINING, "trackers.report": False, **(overrides or {})}
        return train(setup, **{**options, "minutes": None, "steps": 8}, overrides=changes)

    def brief(test):
        def brief_test(*policies, overrides=None, **options):
            changes = {**TESTING.get(options.get("suite"), {}), **(overrides or {})}
            return test(*policies, **{**options, "episodes": 2}, overrides=changes)

        return brief_test

    monkeypatch.setattr(hairpin, "train", brief_training)
    monkeypatch.setattr(hairpin, "evaluate", brief(hairpin.evaluate))
    monkeypatch.setattr(hairpin, "compare", brief(hairpin.compare))
    monkeypatch.setattr(hairpin, "compare_all", brief(hairpin.compare_all))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page, since="", until=None):
        text = (ROOT / page).read_text(encoding="utf-8")
        for language, code in CODE.findall(text[text.index(since) : until and text.index(until)]):
            if language == "python":
                exec(code, {})
            for line in re.findall(r"^hairpin (.*)", code, re.MULTILINE) * (language == "sh"):
                brief_line = re.sub(r"--episode \d+", "--episode 0", OWN_MAPS.sub("", line))
                assert main(shlex.split(brief_line, comments=True)) == expected_status(line), line
        return capsys.readouterr().out

    return run


def test_the_readme(follow):
    assert "success>=0.95" in follow("README.md")
    assert Path("first.mp4").stat().st_size


def test_the_tutorial_and_the_guides_that_go_on_from_it(follow):
    assert "success>=0.9" in follow("docs/tutorial.md")
    assert Path("tracks.png").stat().st_size
    assert Path("failure.mp4").stat().st_size
    assert "track-0" in Path("runs/first/report.html").read_text(encoding="utf-8")
    follow("docs/guides/training.md", until="## Make a script")
    assert "lidar" in Path("runs/lidar/config.toml").read_text(encoding="utf-8")
    printed = follow("docs/guides/evaluation.md", until="A comparison's rules")
    assert "sim.car.grip" in printed
    assert "builtin:pure-pursuit" in printed


def test_the_guide_to_your_own_metrics(follow):
    printed = follow("docs/guides/evaluation.md", since="## Add a metric")
    fresh, stored = re.findall(r"^ nearest +(\S+)", printed, re.MULTILINE)
    assert fresh == stored


def test_the_guide_to_donkey_cars(follow):
    assert "mini_monaco" in follow("docs/guides/donkey.md", until="## Put it on the car")
    assert {path.name for path in Path("car").glob("*.*")} == {"pilot.onnx", "hairpin_pilot.py"}


def test_the_guide_to_traffic(follow):
    printed = follow("docs/guides/traffic.md")
    for name in "not_at_fault", "realism", "stationary", "driving_score", "erratic":
        assert name in printed


def test_the_guide_to_imitation(follow):
    assert "open_loop_ade" in follow("docs/guides/imitation.md")
    assert "train/delta_loss" in Path("runs/residual/metrics.jsonl").read_text(encoding="utf-8")


def test_the_guide_to_planners(follow):
    printed = follow("docs/guides/planners.md")
    assert all(name in printed for name in ("nuplan_score", "driving_score", "{'success': 2}"))
    assert Path("planner.mp4").stat().st_size


def test_the_guide_to_alphazero(follow):
    assert "return>=9" in follow("docs/guides/alphazero.md")
    assert "validation/return" in Path("runs/catch/metrics.jsonl").read_text(encoding="utf-8")


def test_the_guide_to_python(follow):
    assert "pace is" in follow("docs/guides/python.md", until="## Use a policy")
    assert "m away" in follow("docs/guides/python.md", since="## Look inside")


def test_the_guide_to_your_own_code(follow):
    follow("docs/guides/own-code.md", until="## A reward term for traffic")
    assert "reward/speeding" in Path("runs/slow/metrics.jsonl").read_text(encoding="utf-8")


def test_the_guide_to_scenarios(follow, monkeypatch):
    def brief_stress(**options):
        return search(**options | {"maps": ["cut_in.toml"], "episodes": 10, "videos": 0})

    search, page = stress.stress, "docs/guides/scenarios.md"
    monkeypatch.setattr(stress, "stress", brief_stress)
    scenario = re.search(r"```toml\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]
    # An untrained policy does not get that far in three seconds, and so has failures to train on.
    brief = scenario.replace("seconds = 12", "seconds = 3\nsuccess.progress = 39")
    Path("cut_in.toml").write_text(brief, encoding="utf-8")
    follow(page, until="Failures that no")
    assert "different failures" in follow(page, "## Search", until="The run ends")

    def evaluate(_, policies):
        return [hairpin.evaluate(each) for each in policies]

    run = RunFolder("runs/mended")
    found = compare_with_start(run, run.read_config(), evaluate)
    assert found["a"] == found["ordinary"]["a"] != found["b"]
    assert "success" in found["metrics"]
