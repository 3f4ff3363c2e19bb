import csv
import io
import shutil
import sys
from pathlib import Path

import pytest

import hairpin
from hairpin.cli import main
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.scenes import scenes_of
from hairpin.evaluation.stored import stored_evaluations

pytestmark = pytest.mark.usefixtures("runs")

PILOT = "eval builtin:pure-pursuit --sim.sensor vector --sim.race.ticks 30"


def test_json_has_the_metrics_and_the_run_stores_them(command):
    summary = command("eval vector --episodes 6 --maps.generated_test 3 --json")
    assert (summary["suite"], summary["episodes"], summary["maps"]) == ("unseen", 6, 3)
    for estimate in summary["metrics"].values():
        assert estimate["low"] <= estimate["mean"] <= estimate["high"]
    assert (summary["seen_maps"], summary["notes"], summary["independent"]) == (0, [], "maps")
    assert (summary["verdict"]["outcome"], summary["verdict"]["required"]) == ("fail", False)
    returns = [each["metrics"]["return"]["mean"] for each in summary["per_map"]]
    assert sum(returns) / 3 == pytest.approx(summary["metrics"]["return"]["mean"])
    training = summary["training_maps"]
    assert (training["maps"], set(training["metrics"])) == (2, set(summary["metrics"]))

    (stored,) = stored_evaluations("vector")
    assert stored.summary == summary
    assert (len(stored.records), stored.config.evaluation.episodes) == (6, 6)
    assert [scene.name for scene in scenes_of(stored.records, stored.config)] == [
        each["name"] for each in summary["per_map"]
    ]


def test_the_seed_decides_the_metrics_and_the_worlds_do_not(command):
    lines = "", "--evaluation.worlds 3", "--seed 1"
    first, same, other = (command(f"eval lidar --json {x}")["metrics"] for x in lines)
    assert first == same != other


def test_overlap_with_training_is_found_by_content(command, circle):
    circle("old/ring.csv", 200)
    circle("new/fresh.csv", 300)
    shutil.copy("old/ring.csv", "new/renamed.csv")
    command("train vector/config.toml --maps old --out ring")
    out = command("eval ring --maps new")
    assert "trained or chosen on 1 of these 2 maps" in out
    assert "renamed (seen)" in out
    assert "fresh (seen)" not in out
    assert "training maps" in out

    shutil.rmtree("old")
    summary = command("eval ring --maps new/fresh.csv --json")
    assert summary["training_maps"] is None
    assert "No metrics for the training maps" in summary["notes"][0]


@pytest.mark.parametrize(
    ("settings", "draws"),
    [("", 12), ("--sim.race.start line", 1), ("--evaluation.independent maps", 1)],
)
def test_episodes_on_a_named_circuit_are_draws_unless_they_repeat(command, circle, settings, draws):
    circle("ring.csv", 200)
    summary = command(f"{PILOT} --maps ring.csv --episodes 12 {settings} --json")
    assert summary["metrics"]["success"]["low"] == pytest.approx(draws / (draws + 3.84), abs=1e-3)


@pytest.mark.parametrize(
    ("rules", "outcome", "status"),
    [
        ("--require success>=0.5", "pass", 0),
        ("--require success>=0.95", "inconclusive", 3),
        ("--require success>=0.5 --require=speed>100", "fail", 3),
    ],
)
def test_requirements_set_the_exit_status(command, rules, outcome, status):
    assert f"Verdict: {outcome}" in command(f"{PILOT} --episodes 5 {rules}", status)
    summary = command(f"{PILOT} --episodes 5 {rules} --json", status)
    assert summary["verdict"]["outcome"] == outcome


def test_five_failures_fail(command):
    line = "eval builtin:stationary --sim.sensor vector --episodes 5"
    assert "by the suite's thresholds: fail" in command(line)
    assert "Failed episodes: 0, 1, 2, 3, 4" in command(f"{line} --require success>0", 3)


def test_a_suite_file_extends_another_and_flags_win(command, circle):
    circle("suites/ring.csv", 200)
    Path("suites/base.toml").write_text(
        'maps = "ring.csv"\nepisodes = 3\nbaselines = ["builtin:stationary"]\n'
        "[config.sim.race]\ncars = 2\nticks = 9\n"
    )
    Path("suites/duel.toml").write_text(
        'extends = "base.toml"\nmetrics = ["steps", "speed"]\nrequire = ["steps>=6"]\n'
        "[config]\nsim.race.ticks = 7\n"
    )
    summary = command("eval vector --suite suites/duel.toml --json")
    assert (summary["suite"], summary["episodes"], summary["agents"]) == ("duel", 3, 6)
    assert list(summary["metrics"]) == ["steps", "speed"]
    assert summary["metrics"]["steps"]["mean"] == 7
    assert summary["baselines"]["builtin:stationary"]["metrics"]["speed"]["mean"] == 0
    flagged = command("eval vector --suite suites/duel.toml --sim.race.ticks 5 --episodes 2", 3)
    assert "2 episodes on 1 map" in flagged
    assert "builtin:stationary" in flagged
    assert [each.summary["episodes"] for each in stored_evaluations("vector")] == [3, 2]


def test_what_was_left_out_or_cut_short_is_said(command, circle):
    for radius in 200, 300, 400:
        circle(f"maps/{radius}.csv", radius)
    out = command(f"{PILOT} --maps maps --episodes 2 --evaluation.max_steps 4")
    assert "fewer episodes than maps, so the seed chose 2 of the 3." in out
    assert "cut short by evaluation.max_steps (4): 2." in out
    assert command(f"{PILOT} --maps maps --evaluation.most_per_map 2 --json")["episodes"] == 6


def test_a_gymnasium_run_has_returns_and_a_table_of_records(command):
    summary = command("eval cartpole --records out/records.csv --json")
    assert list(summary["metrics"]) == ["return", "steps"]
    assert (summary["per_map"], summary["verdict"]["requirements"]) == ([], [])
    with Path("out/records.csv").open(newline="") as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    assert sum(returns) / 4 == summary["metrics"]["return"]["mean"]
    assert "no episode gave this metric" in command("eval cartpole --require success>0.1", 3)


def test_traffic_is_judged_by_the_scene(command):
    summary = command("eval builtin:log --setup traffic --episodes 2 --json")
    assert summary["agents"] > summary["episodes"] == summary["maps"] == 2
    assert summary["metrics"]["ade"]["mean"] < 1
    assert summary["metrics"]["success"]["low"] < 0.5
    assert {"offroad", "collision_per_km", "goals_per_km"} <= set(summary["metrics"])
    assert "red_light" not in summary["metrics"]  # generated logs have no lights


def test_python_takes_a_policy_and_reports_progress():
    heard = []
    policy = hairpin.load_policy("vector")
    result = hairpin.evaluate(policy, require="steps>1", on_progress=lambda *x: heard.append(x))
    assert result.verdict.outcome == "pass"
    assert heard == sorted(heard)
    assert heard[-1] == (8, 8)
    assert not stored_evaluations("vector")


def test_python_names_the_option_that_was_meant():
    with pytest.raises(TypeError, match="Did you mean 'episodes'"):
        hairpin.evaluate("vector", episode=3)


def test_a_console_without_a_letter_still_gets_the_results(circle, monkeypatch):
    circle("les pistes/Nürburg 環.csv", 200)
    Path("vector").rename("première")
    console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    for _ in range(2):  # records may replace records
        assert main(["eval", "première", "--maps", "les pistes", "--records", "é è/x.csv"]) == 0
    assert rb"premi\xe8re: suite unseen" in console.buffer.getvalue()
    assert "Nürburg 環" in Path("é è/x.csv").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.usefixtures("_no_work")
def test_names_that_the_system_or_a_config_cannot_take_are_refused(circle, command):
    assert "Did you mean ~/no-such-user/first" in command("eval ~no-such-user/first", 2)
    circle("caf\udce9.csv", 200)
    with pytest.raises(hairpin.InputError, match="not Unicode"):
        hairpin.evaluate("vector", maps="caf\udce9.csv")


@pytest.fixture
def _no_work(monkeypatch):
    monkeypatch.setattr(Evaluator, "run", lambda *_: pytest.fail("episodes were run"))


@pytest.mark.usefixtures("_no_work")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere", "no such run"),
        ("builtin:randm", "Did you mean 'random'"),
        ("cut.safetensors", "cut.safetensors"),
        ("vector --suite unsen", "Did you mean 'unseen'"),
        ("vector --suite gone.toml", "no suite 'gone.toml'"),
        ("vector --episodes 0", "evaluation.episodes"),
        ("vector --seed -1", "seed should be"),
        ("vector --maps gone.csv", "gone.csv"),
        ("vector --sim.race.tiks 5", "Did you mean 'sim.race.ticks'"),
        ("vector --require success", "quotes"),
        ("vector --require ade<1", "This task has no 'ade'"),
        ("vector --conditioning safe", "is for traffic, and race has none"),
        ("vector --require driving_score>101", "from 0 to 100"),
        ("vector --records lidar", "is a folder"),
        ("vector --records x --video x", "cannot both be"),
        ("vector --records vector/metrics.jsonl", "holds something other than records"),
        ("vector --video x.gif", "must end in .mp4"),
        ("vector --maps.generator towns", "vector is set up for racing"),
        ("pure-pursuit", "builtin:NAME"),
        ("cartpole --maps vector", "takes none"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, arguments, cause):
    Path("cut.safetensors").write_bytes(Path("vector/best.safetensors").read_bytes()[:-99])
    assert cause in command(f"eval {arguments}", 2)


@pytest.mark.parametrize("arguments", ["vector --sim.sensor lidar", "cartpole --env Acrobot-v1"])
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(command, arguments):
    assert f"{arguments.split()[0]} observes" in command(f"eval {arguments}", 2)
    assert not list(Path().glob("*/evaluations"))


@pytest.mark.usefixtures("_no_work")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("episodes = ", "not valid TOML"),
        ("metrix = []", "Did you mean 'metrics'"),
        ('metrics = ["sped"]', "Did you mean 'speed'"),
        ('metrics = ["fde"]', "This task has no 'fde'"),
        ('require = "success>=2"', "from 0 to 1"),
        ('extends = "suite.toml"', "extends itself"),
        ("maps = 3", "maps should be"),
        ('baselines = ["cartpole"]', "cartpole observes"),
        ("[config.sim]\nsensr = 1", "Did you mean 'sim.sensor'"),
    ],
)
def test_a_bad_suite_is_refused_before_any_work(command, content, cause):
    Path("suite.toml").write_text(content)
    assert cause in command("eval vector --suite suite.toml", 2)
