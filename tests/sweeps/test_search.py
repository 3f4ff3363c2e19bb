"""Whole sweeps over a known landscape, in place of training."""

import errno
import json
import signal
import statistics
import threading
from pathlib import Path

import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.env import Address
from hairpin.distributed.process import CallError, ChildDiedError
from hairpin.files import explaining_full_disk
from hairpin.integrations.donkey.connection import OccupiedError

RATES = '"ppo.learning_rate" = { choices = [1e-5, 1e-4, 1e-3, 1e-2] }'


def rate(order):
    return order.overrides.get("ppo", {}).get("learning_rate")


def rates(trials):
    return [trial["params"]["ppo.learning_rate"] for trial in trials]


def test_the_command_and_its_second_run(sweep_file, landscape, capsys):
    file = sweep_file(RATES, prune=False, leaders=2, seeds=2)
    assert main(["sweep", str(file), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    outcomes = {x["params"]["ppo.learning_rate"]: (x["state"], x["value"]) for x in found["trials"]}
    assert outcomes == {10.0**-n: ("complete", 100 - 10 * (n - 2) ** 2) for n in (2, 3, 4, 5)}
    best = rates(found["trials"]).index(1e-2)
    assert Path(found["champion"]) == Path(f"runs/search/finals/trial-00{best}-seed-1")
    assert found["test"]["outcome"] == "better"
    seeds = [order.overrides.get("seed") for name, order in landscape.asked if name == "finish"]
    assert seeds == [None] * 4 + [1, 2] * 3
    (test,) = [order for name, order in landscape.asked if name == "test"]
    assert [[Path(run).name for run in side] for side in test.sides] == [
        [f"{name}-seed-{seed}" for seed in (1, 2)] for name in ("unswept", f"trial-00{best}")
    ]

    landscape.asked.clear()
    assert main(["sweep", str(file)]) == 0
    assert "--ppo.learning_rate 0.01" in capsys.readouterr().out
    assert landscape.asked == []


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_a_model_closes_in_on_the_best(sweep_file, landscape, sampler):
    trials = hairpin.sweep(sweep_file(sampler=sampler, trials=12, prune=False, seeds=1)).trials
    values = [trial["value"] for trial in trials]
    assert max(values) > 99
    assert statistics.median(values[4:]) > 95  # at random it would be about 90


def test_a_lucky_trial_loses_on_fresh_seeds(sweep_file, landscape):
    honest = landscape.score
    landscape.score = lambda x: honest(x) + 50 * (rate(x) == 1e-4 and "seed" not in x.overrides)
    result = hairpin.sweep(sweep_file(RATES, prune=False, seeds=1))
    leader = next(trial for trial in result.trials if trial["rank"] == 1)
    assert rates([leader, result.trials[result.details["champion_trial"]]]) == [1e-4, 1e-2]


def test_lower_is_better_for_some_metrics_and_ties_go_by_others(sweep_file, landscape):
    def metrics(name, order):
        collisions = {"mean": float(rate(order) == 1e-2), "low": 0, "high": 1}
        return {"collision": collisions, "return": {"mean": landscape.score(order)}}

    landscape.metrics = metrics
    trials = hairpin.sweep(sweep_file(RATES, metric="collision", seeds=1)).trials
    assert rates(sorted(trials, key=lambda x: x["rank"])) == [1e-3, 1e-4, 1e-5, 1e-2]


def test_only_the_hopeless_are_pruned(sweep_file, landscape):
    # Each give or take 1. Of those that end well, trial 1 is the slowest to start.
    early, final = [10, 30, 70, 28.5, 29.5, 60], [20, 90, 80, None, 85, 50]

    def metrics(name, order):
        mean = (early if name == "begin" else final)[int(order.run[-1])]
        return {"return": {"mean": mean, "low": mean - 1, "high": mean + 1}}

    landscape.metrics = metrics
    trials = hairpin.sweep(sweep_file(seeds=1, leaders=1)).trials
    assert [trial["value"] for trial in trials] == final
    assert (trials[3]["state"], trials[3]["early"]) == ("pruned", 28.5)
    assert "003" not in landscape.runs("finish")


def test_a_failure_is_no_score_even_where_0_would_win(sweep_file, landscape):
    honest = landscape.score
    landscape.score = lambda x: 1 / 0 if rate(x) == 1e-2 else honest(x) - 200
    result = hairpin.sweep(sweep_file(RATES, seeds=1))
    (failed,) = [trial for trial in result.trials if trial["state"] == "failed"]
    assert (failed["value"], failed["rank"]) == (None, None)
    assert failed["error"].startswith("division by zero")
    assert rates([result.trials[result.details["champion_trial"]]]) == [1e-3]


@pytest.mark.parametrize(
    ("fails", "status", "message"),
    [
        (lambda order: True, 1, "No run came through. The first to fail said: division by zero"),
        (lambda order: order.draw, 1, "No run came through"),
        (lambda order: "unswept" in order.run, 0, "the unswept setup gave no return"),
        (lambda order: order.draw == 2, 0, "2 runs in the finals, 1 failed"),
    ],
)
def test_a_sweep_ends_however_much_fails(sweep_file, landscape, capsys, fails, status, message):
    landscape.score = lambda order: 1 / (not fails(order))
    assert main(["sweep", str(sweep_file(trials=2, seeds=2))]) == status
    assert message in capsys.readouterr().out
    assert message in Path("runs/search/report.html").read_text()


@pytest.mark.parametrize("mean", [None, float("nan")])
def test_a_run_without_the_metric_fails(sweep_file, landscape, mean):
    landscape.metrics = lambda name, order: {"return": {"mean": mean}}
    (trial,) = hairpin.sweep(sweep_file(trials=1, prune=False)).trials
    assert (trial["state"], trial["error"]) == ("failed", "No episode gave a value for return.")


def test_a_failed_test_is_tried_again_by_the_next_command(sweep_file, landscape, monkeypatch):
    file, usual = sweep_file(trials=1, seeds=1), type(landscape).__call__
    with monkeypatch.context() as patch:
        patch.setattr(type(landscape), "__call__", lambda *x: 1 / (x[1] != "test") and usual(*x))
        assert main(["sweep", str(file)]) == 1
    assert hairpin.sweep(file).test["outcome"] == "better"


def test_ctrl_c_leaves_the_trial_in_hand_to_go_on(sweep_file, landscape):
    file, honest, pressed = sweep_file(trials=3, seeds=1), landscape.score, threading.Event()

    def score(order):
        if landscape.runs("finish") == ["000", "001"]:
            pressed.set()
            raise ArithmeticError("It was stopped by a signal.")
        return honest(order)

    def on_progress(done, total):
        if pressed.is_set():
            signal.raise_signal(signal.SIGINT)

    landscape.score = score
    stopped = hairpin.sweep(file, on_progress=on_progress)
    assert [trial["state"] for trial in stopped.trials] == ["complete", "interrupted"]
    assert (stopped.finished, stopped.champion) == (False, None)
    resumed = hairpin.sweep(file)
    assert rates(resumed.trials[:2]) == rates(stopped.trials)
    assert landscape.runs("begin") == ["000", "001", "002"]
    assert landscape.runs("finish")[:4] == ["000", "001", "001", "002"]


@pytest.mark.parametrize("run", ["001", "unswept-seed-1"])
@pytest.mark.parametrize(("kills", "state"), [(2, "complete"), (99, "failed")])
@pytest.mark.parametrize(
    "cause", [ChildDiedError("Its process died."), CallError("It was stopped by a signal.")]
)
def test_a_killed_run_is_tried_three_times(sweep_file, landscape, run, kills, state, cause):
    def score(order):
        if Path(order.run).name == run and landscape.runs("finish").count(run) <= kills:
            raise cause
        return 1

    landscape.score = score
    result = hairpin.sweep(sweep_file(trials=2, seeds=1, leaders=1, prune=False))
    runs = [*result.trials, *(x for each in result.details["finals"] for x in each["runs"])]
    (killed,) = [each for each in runs if each["run"].name == run]
    assert (killed["state"], landscape.runs("finish").count(run)) == (state, 3)
    assert (str(cause) in (killed["error"] or "")) == (state == "failed")


def test_a_simulator_that_is_in_use_stops_the_sweep_and_fails_no_trial(sweep_file, landscape):
    def score(order):
        raise OccupiedError(Address("donkey", "127.0.0.1", 1, "waveshare"))

    landscape.score, file = score, sweep_file(trials=1, seeds=1)
    with pytest.raises(hairpin.HairpinError, match="in use by another client"):
        hairpin.sweep(file)
    landscape.score = lambda order: 1
    assert hairpin.sweep(file).trials[0]["state"] == "complete"


def test_a_full_disk_stops_the_sweep_and_fails_no_trial(sweep_file, landscape):
    def score(order):
        if order.run.endswith("001"):
            with explaining_full_disk(Path(order.run), lambda: "resume"):
                raise OSError(errno.ENOSPC, "No space left on device")
        return 1

    landscape.score, file = score, sweep_file(trials=2, seeds=1, leaders=1)
    with pytest.raises(hairpin.HairpinError, match="Make room, then give the same command again"):
        hairpin.sweep(file)
    landscape.score = lambda order: 1
    assert [trial["state"] for trial in hairpin.sweep(file).trials] == ["complete", "complete"]
    assert landscape.runs("finish").count("000") == 1


def test_more_trials_extend_a_sweep_but_other_changes_are_refused(sweep_file, landscape):
    landscape.score = lambda order: 2 if "002" in order.run else 1
    first = hairpin.sweep(sweep_file(trials=2, seeds=1, leaders=1))
    second = hairpin.sweep(sweep_file(trials=3, seeds=1, leaders=1))
    assert rates(second.trials[:2]) == rates(first.trials)
    assert (second.champion.name, second.test["earlier_tests"]) == ("trial-002-seed-1", 1)
    assert landscape.runs("finish").count("unswept-seed-1") == 1
    with pytest.raises(hairpin.InputError, match=r"config\.ppo\.gamma = 0\.\d+, not 0\.5"):
        hairpin.sweep(sweep_file(seeds=1), overrides={"ppo.gamma": 0.5})
    with pytest.raises(hairpin.InputError, match="neither a sweep nor empty"):
        hairpin.sweep(sweep_file(seeds=1), out=".")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sweep.json", lambda text: text.replace('"format": ', '"format": 9', 1), "has format 9"),
        ("sweep.json", lambda text: text[:40], "sweep.json is missing or damaged"),
        ("journal.jsonl", lambda text: "{broken\n" + text, "journal.jsonl is damaged"),
        ("journal.jsonl", lambda text: text.replace('"mean":', '"mean":1'), "has changed since"),
        ("journal.jsonl", lambda text: "", "trials that the storage knows nothing of"),
    ],
)
def test_a_damaged_folder_is_refused(sweep_file, landscape, name, change, message):
    file = sweep_file(trials=1, seeds=1)
    damaged = hairpin.sweep(file).folder / name
    damaged.write_text(change(damaged.read_text()))
    with pytest.raises(hairpin.InputError, match=message):
        hairpin.sweep(file)
