"""How a run ends: with a test and a verdict, and never with status 0 for a requirement unmet."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin.algorithms.ppo import PPO
from hairpin.cli import main
from hairpin.config.loading import load_config
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.stored import stored_evaluations
from hairpin.policy.checkpoint import saved_weights_sha256
from hairpin.runs.folder import RunFolder
from hairpin.training import final_test
from hairpin.training.interrupts import deferred_interrupts
from hairpin.training.jobs.scheduler import Scheduler

SMALL = "--steps 32 --threads 1 --ppo.worlds 2 --ppo.rollout_steps 8 --checkpoint.count 1"
SMALL += " --validation.screen 2 --validation.episodes 6 --background.mode off"
CARTPOLE = f"train gym --env CartPole-v1 {SMALL} --test.episodes 8 --trackers.report false"
HOLDS, FAILS = '["return>=2"]', '["return>=400"]'
SIGNALS = ["SIGINT", "SIGTERM", *["SIGHUP"] * (sys.platform != "win32")]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(capsys, line):
    status = main([*line.split(), "--json"])
    return status, json.loads(capsys.readouterr().out)


def signal_before(patch, owner, method, name):
    usual = getattr(owner, method)

    def signalling(*arguments, **options):
        signal.raise_signal(getattr(signal, name))
        return usual(*arguments, **options)

    patch.setattr(owner, method, signalling)


def draw_ovals(*lengths):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    Path("ovals").mkdir()
    for length in lengths:
        oval = np.column_stack([length * np.cos(angles), 100 * np.sin(angles)])
        np.savetxt(f"ovals/{length}.csv", oval, delimiter=",")


def test_a_default_run_ends_with_a_verdict_on_its_own_held_out_maps(tmp_path, capsys):
    draw_ovals(100, 150, 200, 300)
    stalling = "--sim.race.ticks 90 --sim.race.throttle_max 0.001"
    assert main(f"train race --maps ovals {SMALL} {stalling} --out run".split()) == 0
    printed, folder = capsys.readouterr().out, RunFolder("run")
    (kept,), maps = stored_evaluations("run"), folder.read_facts()["maps"]
    assert [len(maps[each]) for each in ("training", "validation", "held_out")] == [2, 1, 1]
    assert [each["fingerprint"] for each in kept.summary["per_map"]] == maps["held_out"]
    assert (kept.summary["suite"], kept.summary["overrides"]) == ("unseen", {})
    assert kept.summary["weights_sha256"] == saved_weights_sha256(folder.best)
    assert "by the suite's thresholds: fail\n  success>=0.9: fail (0.000, interval" in printed
    assert (tmp_path / "run" / "report.html").exists()
    # It drew small frames only, and is still the very test that `hairpin eval` makes.
    again = hairpin.evaluate("run", episodes=6, overrides={"evaluation.training_episodes": 0})
    for ours, theirs in zip(kept.records, again.records, strict=True):
        np.testing.assert_array_equal(ours.actions, theirs.actions)


@pytest.mark.parametrize(
    ("preset", "changes", "episodes"),
    [
        ("race", {}, 64),
        ("race", {"test.require": ["success>=0.99"]}, 200),
        ("race", {"test.scene": "mini_monaco"}, 20),
        ("traffic", {}, 200),
    ],
)
def test_only_a_test_that_nobody_asked_for_is_shortened(preset, changes, episodes):
    config = load_config(preset, changes | {"evaluation.episodes": 200})
    asked = final_test._make_request(config).value_of("evaluation.episodes")
    assert (asked or 200) == episodes


@pytest.mark.parametrize(
    ("flags", "driven", "note"),
    [
        ("--test-maps ovals", 6, ""),
        ("--maps ovals --maps.test_share 0.5", 3, "These maps were held out"),
        ("--test-maps ovals --test.episodes 4", 4, "the seed chose 4 of the 6"),
    ],
    ids=["named", "held out", "a number of episodes"],
)
def test_every_named_or_held_out_map_is_driven_or_else_the_result_says_so(
    capsys, monkeypatch, flags, driven, note
):
    monkeypatch.setattr("hairpin.report.write.write_final_report", lambda *_: None)
    draw_ovals(100, 150, 200, 300, 400, 600)
    brief = "--sim.sensor vector --sim.race.ticks 5 --validation.episodes 2 --maps.generated 1"
    line = f"train race {SMALL} {brief} --maps.generated_validation 1 {flags} --out run"
    test = run(capsys, line)[1]["test"]
    assert (test["maps"], test["episodes"]) == (driven, driven)
    assert note in " ".join(test["notes"])


@pytest.mark.parametrize(("rules", "status"), [(HOLDS, 0), (FAILS, 3)])
def test_resuming_a_finished_run_repeats_its_verdict_without_another_try(capsys, rules, status):
    first = run(capsys, f"{CARTPOLE} --test.require {rules} --out run")
    assert (first[0], first[1]["unmet"]) == (status, json.loads(rules) * bool(status))
    assert run(capsys, "resume run") == first
    assert len(stored_evaluations("run")) == 1


def test_another_evaluation_that_passed_does_not_stand_in_for_the_test(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        signal_before(patch, Evaluator, "run_in", "SIGINT")
        assert run(capsys, f"{CARTPOLE} --test.require {HOLDS} --out run")[0] == 3
    assert main(["eval", "run", "--episodes", "9", "--require", "return>=2"]) == 0
    capsys.readouterr()
    assert run(capsys, "resume run")[1]["test"]["episodes"] == 8


@pytest.mark.parametrize("name", SIGNALS)
@pytest.mark.parametrize(
    "moment", [(PPO, "iterate"), (Scheduler, "finish"), (Evaluator, "run_in")], ids=lambda x: x[1]
)
def test_a_signal_leaves_a_requirement_unmet_until_the_run_is_resumed(
    capsys, monkeypatch, name, moment
):
    usual = signal.getsignal(getattr(signal, name))
    if name == "SIGHUP" and usual == signal.SIG_IGN:
        pytest.skip("the tests run under nohup")
    with monkeypatch.context() as patch:
        signal_before(patch, *moment, name)
        status, stopped = run(capsys, f"{CARTPOLE} --test.require {HOLDS} --out run")
    assert (status, stopped["interrupted"], stopped["unmet"]) == (3, True, ["return>=2"])
    assert signal.getsignal(getattr(signal, name)) == usual
    status, resumed = run(capsys, "resume run")
    assert (status, resumed["steps"], resumed["test"]["verdict"]["outcome"]) == (0, 32, "pass")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGHUP")
def test_a_hang_up_under_nohup_does_not_stop_a_run():
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with deferred_interrupts() as requested:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert not requested.is_set()


def test_a_test_that_breaks_changes_the_status_only_if_it_was_required(capsys, monkeypatch):
    def broken(*_):
        raise hairpin.HairpinError("It broke.")

    monkeypatch.setattr(Evaluator, "run_in", broken)
    assert main(f"{CARTPOLE} --test.require {HOLDS} --out required".split()) == 1
    assert main(f"{CARTPOLE} --trackers.report true --out plain".split()) == 0
    assert "without a test. It broke." in capsys.readouterr().err
