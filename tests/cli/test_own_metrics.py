import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hairpin
from hairpin.config.trust import named_code
from hairpin.evaluation.metrics.quality import OBSERVED_TOTALS
from hairpin.runs.records import read_settings, write_records

CODE = """
import numpy as np

def metres(episode):
    assert episode.ego.present.all()
    return np.linalg.norm(np.diff(episode.ego.positions, axis=0), axis=1).sum()

def seconds(episode): return episode.times[-1]
def never(episode): return False
def unknown(episode): return None
def nan(episode): return np.nan
def many(episode): return episode.times
def broken(episode): return 1 / 0
def two(episode, other): return 0
"""
FLAGS = "--suite own/suite.toml --trust-code"


@pytest.fixture(autouse=True)
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parents[2] / "examples", "own")
    Path("own/mine.py").write_text(CODE)

    def write(*names, extends="human-replay", **functions):
        functions = {name: name for name in names} | functions
        lines = [f'{name} = "mine.py:{function}"' for name, function in functions.items()]
        head = [f'extends = "{extends}"', "episodes = 2", "[custom_metrics]"]
        Path("own/suite.toml").write_text("\n".join(head + lines))

    return write


def mean(summary, name):
    return summary["metrics"][name]["mean"]


@pytest.mark.parametrize("policy", ["builtin:idm", "builtin:pure-pursuit --sim.race.ticks 30"])
def test_a_function_sees_the_whole_drive_and_is_judged_like_any_metric(command, suite, policy):
    suite(
        "metres",
        "seconds",
        "never",
        "unknown",
        extends="unseen" if "race" in policy else "human-replay",
    )
    summary = command(f"eval {policy} {FLAGS} --require never<0.5 --records r.jsonl --json", 3)
    for record in hairpin.read_records("r.jsonl"):
        assert record.totals["custom.metres"] == pytest.approx(
            record.totals["distance"], 0.05 if "race" in policy else 1e-4
        )
        assert record.totals["custom.seconds"] == pytest.approx(record.totals["seconds"])
    assert summary["verdict"]["outcome"] == "inconclusive"  # two episodes do not show "never"
    assert summary["metrics"]["metres"]["low"] < mean(summary, "metres")
    assert "unknown" not in summary["metrics"]


def test_the_example_is_compared(command):
    flags = "--suite own/own_metric.toml --trust-code --episodes 2 --require nearest>-999 --json"
    summary = command(f"compare builtin:log builtin:idm {flags}")
    assert list(summary["metrics"]) == ["success", "harsh_time", "reverses", "nearest"]
    assert summary["metrics"]["nearest"]["a"] > 2


def test_stored_records_give_what_a_new_evaluation_would(command, suite):
    suite("metres")
    fresh = command(f"eval builtin:idm {FLAGS} --records new.jsonl --json")
    later = (*OBSERVED_TOTALS, "custom.metres")
    old = [
        replace(x, totals={k: v for k, v in x.totals.items() if k not in later}, simulator=1)
        for x in hairpin.read_records("new.jsonl")
    ]
    write_records(Path("old.jsonl"), old, settings := read_settings(Path("new.jsonl")))
    assert command(f"score old.jsonl {FLAGS} --json")["metrics"] == fresh["metrics"]

    old[0] = replace(old[0], actions=np.zeros_like(old[0].actions))
    write_records(Path("changed.jsonl"), old, settings)
    summary = command(f"score changed.jsonl {FLAGS} --require metres>-1 --json", 3)
    assert mean(summary, "metres") == pytest.approx(old[1].totals["distance"], 1e-4)
    assert "1 of the 2 episodes no longer play out" in summary["verdict"]["gaps"][0]
    lost = command("score old.jsonl --maps nowhere --json")
    assert "success" in lost["metrics"]
    assert "harsh_time" not in lost["metrics"]
    assert "Only the records were read" in lost["notes"][-1]


def test_cross_play_is_scored_among_the_drivers_that_it_had(command, suite):
    suite("seconds", extends="cross-play")
    fresh = command(f"eval builtin:idm {FLAGS} --sim.traffic.ticks 20 --records r.jsonl --json")
    again = command(f"score r.jsonl {FLAGS} --json")
    assert not again["verdict"]["gaps"]
    assert mean(again, "seconds") == mean(fresh, "seconds")


def test_a_suites_code_is_not_run_without_trust(command, suite):
    suite("metres")
    Path("own/mine.py").write_text("raise SystemExit")
    assert "--trust-code" in command("eval builtin:idm --suite own/suite.toml", 2)
    [reference] = named_code({"schedule.check.suite": "own/suite.toml"})
    assert reference.endswith("mine.py:metres")


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ({"x": "nan"}, "The metric x returned nan in episode 0"),
        ({"x": "many"}, "should return one finite number"),
        ({"x": "two"}, "a function of one episode"),
        ({"x": "missing"}, "defines nothing called 'missing'"),
        ({"speed": "never"}, "built-in metric"),
        ({"a-b": "never"}, "letters, digits"),
        ({"x": "never", "extends": "wosac"}, "drives episodes"),
    ],
)
def test_a_bad_metric_gets_a_message(command, suite, functions, cause):
    suite(**functions)
    assert cause in command(f"eval builtin:idm {FLAGS}", 2)


def test_an_exception_keeps_its_traceback(suite):
    suite("broken")
    with pytest.raises(ZeroDivisionError) as raised:
        hairpin.evaluate("builtin:idm", suite="own/suite.toml", trust_code=True)
    assert raised.traceback[-1].name == "broken"


def test_a_scene_is_drawn_with_the_paths_of_two_policies(command):
    command("compare builtin:idm builtin:log --suite human-replay --episodes 2 --records r.jsonl")
    command("plot r-a.jsonl r-b.jsonl --episode 1 --names '_$x^$' '<b>&' --out scene.svg")
    texts = {each.text for each in ElementTree.parse("scene.svg").findall(".//{*}text")}
    assert {"_$x^$", "<b>&", "humans", "goal"} <= texts
    assert "no episode 2" in command("plot r-a.jsonl --episode 2 --out scene.svg", 2)
    assert "would be lost" in command(
        "plot r-a.jsonl --episode 0 --out " + shutil.copy("r-a.jsonl", "x.pdf"), 2
    )
