import re
import shutil
from pathlib import Path

import pytest

import hairpin
from hairpin.evaluation.evaluator import Evaluator

pytestmark = pytest.mark.usefixtures("runs")

PILOTS = "--sim.sensor vector --sim.race.ticks 70 --episodes 12"


def test_each_side_has_the_metrics_that_eval_gives_it(command):
    summary = command("compare vector lidar --episodes 5 --records both.jsonl --json")
    assert (summary["episodes"], summary["notes"]) == (5, [])
    estimate = summary["metrics"]["return"]
    for side, run in ("a", "vector"), ("b", "lidar"):
        alone = hairpin.evaluate(run, episodes=5).metrics["return"].mean
        assert estimate[side] == pytest.approx(alone)
    assert estimate["difference"] == pytest.approx(estimate["b"] - estimate["a"])
    assert estimate["low"] < estimate["difference"] < estimate["high"]
    assert 0 <= estimate["p"] <= estimate["p_holm"] <= 1
    a, b = (hairpin.read_records(f"both-{side}.jsonl") for side in "ab")
    assert [(r.seed, r.fingerprint) for r in a] == [(r.seed, r.fingerprint) for r in b]


def test_a_policy_does_not_differ_from_itself():
    result = hairpin.compare("cartpole", hairpin.load_policy("cartpole"))
    found = {(x.difference, x.p, x.direction) for x in result.metrics.values()}
    assert found == {(0, 1, "unclear")}


def test_the_worse_policy_is_called_worse_and_fails_a_requirement(command):
    rule = "--require success>=-0.1"
    out = command(f"compare builtin:pure-pursuit builtin:stationary {PILOTS} {rule}", 3)
    assert "B is worse in success, pace" in out
    assert "B - A in success>=-0.1: fail" in out
    out = command(f"compare builtin:stationary builtin:pure-pursuit {PILOTS} {rule}")
    assert "B is better in success, pace" in out


def test_an_open_question_says_how_many_episodes_it_needs(command):
    out = command(f"compare builtin:stationary builtin:pure-pursuit {PILOTS} --episodes 3")
    assert "would settle differences of this size, with maps in proportion: success" in out


def test_a_built_in_policy_drives_in_its_opponents_world(command):
    summary = command("compare builtin:pure-pursuit lidar --json")
    assert summary["metrics"]["steps"]["a"] == 70
    assert command("compare builtin:random cartpole --json")["metrics"]["return"]["a"] > 8


def test_the_first_setup_decides_the_world_and_the_other_is_told(command):
    command("train lidar/config.toml --sim.race.ticks 8 --maps.test_share 0 --out short")
    summary = command("compare short vector --json")
    assert summary["metrics"]["steps"]["b"] == 8
    assert summary["notes"] == ["vector drove with the sim.race.ticks of short, not its own."]


def test_runs_that_disagree_widen_the_interval(command):
    shutil.copytree("vector", "twin")
    alike, unlike = (
        command(f"compare builtin:stationary --versus vector {other} --episodes 8 --json")
        for other in ("twin", "builtin:pure-pursuit")
    )
    assert unlike["b"] == ["vector", "builtin:pure-pursuit"]
    narrow, wide = (each["metrics"]["speed"] for each in (alike, unlike))
    assert wide["high"] - wide["low"] > 10 * (narrow["high"] - narrow["low"])
    assert (wide["direction"], wide["episodes_needed"]) == ("unclear", None)
    out = command("compare builtin:stationary --versus vector builtin:pure-pursuit --episodes 8")
    assert re.search("would not settle .*speed.*, but more runs might", out)


def test_three_methods_make_one_table_and_each_has_to_meet_a_rule(command):
    shutil.copytree("vector", "vector-2")
    line = f"compare vector vector-2 {PILOTS} --versus builtin:pure-pursuit --versus "
    line += "builtin:stationary"
    summary = command(f"{line} --metrics pace --require speed>0.5 --table t.md --json", 3)
    names = ["vector", "builtin:pure-pursuit", "builtin:stationary"]
    assert [each["name"] for each in summary["policies"]] == names
    judged = {x["policy"]: x["outcome"] for x in summary["verdict"]["requirements"]}
    assert judged == {names[1]: "pass", names[2]: "fail"}
    assert list(summary["policies"][1]["metrics"]) == ["pace", "speed"]
    assert "| pace" in Path("t.md").read_text(encoding="utf-8")
    assert "B is better than A in" in command(f"{line} --table t.md")


def test_one_episode_leaves_the_interval_unbounded(command):
    estimate = command("compare vector lidar --episodes 1 --json")["metrics"]["return"]
    assert (estimate["low"], estimate["high"], estimate["p"]) == (None, None, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("vector", "Name two policies"),
        ("vector lidar --names one", "needs 2 different names"),
        ("vector lidar --table table.txt", "must end in"),
        ("vector lidar --table t-a.csv --records t.csv", "cannot both be"),
        ("vector lidar --metrics pase", "pace"),
        ("vector ./vector --versus lidar", "names a run twice"),
        ("vector nowhere", "no such run"),
        ("vector cartpole", "cartpole observes"),
        ("vector lidar --require fde<0", "This task has no 'fde'"),
        ("vector lidar --video lidar", "is a folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, monkeypatch, arguments, cause):
    monkeypatch.setattr(Evaluator, "run", lambda *_: pytest.fail("episodes were run"))
    assert cause in command(f"compare {arguments}", 2)
    assert not list(Path().glob("*/evaluations"))


def test_a_narrow_terminal_gets_every_metric_whole(command, monkeypatch):
    wide = command("compare vector lidar")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    narrow = re.sub(r"\x1b\[[\d;]*m", "", command("compare vector lidar"))
    assert narrow.count("collision ") > wide.count("collision ") == 1
    intervals = re.findall(r"\S+ to \S+", wide)
    assert intervals
    assert all(interval in narrow for interval in intervals)


def test_a_run_without_an_evaluation_has_nothing_to_score(command):
    assert "no evaluation to score" in command("score vector", 2)
