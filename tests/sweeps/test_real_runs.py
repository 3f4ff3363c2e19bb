"""Sweeps that really train. Processes are slow to start, so few of these tests have any."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import filelock
import pytest

import hairpin
from hairpin.cli import main
from hairpin.distributed.child import Child
from hairpin.runs.folder import RunFolder
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sweeps import orders
from hairpin.sweeps.definition import definition_of
from hairpin.sweeps.errands import Errand, JobFailedError
from hairpin.sweeps.plan import load_plan
from hairpin.sweeps.standings import Job, Standings

SMALL = """
ppo = { worlds = 2, rollout_steps = 16, minibatch = 32, epochs = 2, learning_rate = 1e-6 }
network = { trunk = [8], heads = [] }
checkpoint.count = 2
validation = { screen = 2, episodes = 2 }
evaluation.episodes = 4
trackers.tensorboard = false
"""
HAZARD = f"{SMALL}env.id = '{Path(__file__).with_name('hazard_env.py')}:Hazard'\n"
RATE = '"ppo.learning_rate" = { low = 0.01, high = 0.03 }'
TINY = {"steps": 192, "seeds": 1, "leaders": 1}


@pytest.fixture
def start():
    """Starts the command, which is killed if it is still there when the test ends."""
    started = []

    def start(file):
        command = [sys.executable, "-m", "hairpin", "sweep", str(file), "--json"]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def errand(tmp_path):
    """Makes the errand of a trial, whose orders this process carries out unless given a child."""
    runner = orders.OrderRunner()

    class Here:
        scratch = tmp_path

        def attempt(self, name, folder, timeout):
            return runner.attempt(name, folder)

    def make(file, name, params, child=None, trust_code=True):
        plan, folder = load_plan(file, {}, trust_code), SweepFolder("sweep")
        folder.create(definition_of(plan), plan.setup)
        return Errand(child or Here(), folder, Standings(plan, {}, {}), Job("trial", name, params))

    return make


def test_a_kill_loses_no_finished_trial_and_leaves_no_process(sweep_file, start):
    file = sweep_file(RATE, HAZARD + "env.kwargs.fault = 'stall_once'", trials=3, **TINY)
    process = start(file)
    while not Path("stalled").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    with filelock.FileLock("alive", timeout=120):  # the system lets go of it when the child dies
        before = json.loads(Path("runs/search/summary.json").read_text())["trials"]
    assert [trial["state"] for trial in before] == ["complete", "running"]
    log = Path("runs/search/trials/000/metrics.jsonl").read_bytes()

    result = hairpin.sweep(file)
    assert [trial["state"] for trial in result.trials] == ["complete"] * 3
    assert [x["params"] for x in result.trials[:2]] == [x["params"] for x in before]
    assert result.trials[0]["value"] == before[0]["value"]
    assert (result.trials[0]["run"] / "metrics.jsonl").read_bytes() == log
    found = result.test["comparison"]["metrics"]["return"]
    assert (result.test["outcome"], found["b"] > found["a"] + 0.1) == ("better", True)
    assert len(list((result.champion / "evaluations").iterdir())) == 1
    assert "Test · suite unseen" in (result.champion / "report.html").read_text(encoding="utf-8")
    assert RunFolder(result.champion).read_config().seed == 1


def test_a_run_whose_process_is_killed_goes_on_from_its_saved_state(sweep_file):
    file = sweep_file(RATE, HAZARD + "env.kwargs.fault = 'die_once'", trials=1, prune=False, **TINY)
    (trial,) = (result := hairpin.sweep(file)).trials
    assert (Path("died").exists(), trial["state"]) == (True, "complete")
    logs = "".join(log.read_text() for log in (trial["run"] / "logs").iterdir())
    assert (logs.count("Training in"), logs.count("Resuming")) == (1, 1)
    assert result.test["outcome"] == "better"
    assert not [*trial["run"].glob("evaluations/*"), *trial["run"].rglob("*.mp4")]


def test_a_run_in_the_folder_imports_only_the_code_that_the_file_names(sweep_file, errand, capsys):
    file = sweep_file(RATE, HAZARD, timeout_minutes=99, **TINY)
    trial = errand(file, "trials/000", {}, trust_code=False)
    trial.begin()
    trial.finish()  # which resumes it, with the user's own environment
    Path("theirs.py").write_text("open('imported', 'w')")
    config = Path("sweep/trials/000/config.toml")
    theirs = json.dumps(f"{Path('theirs.py').resolve()}:Env")
    config.write_text(re.sub(r'".*hazard_env.py:Hazard"', lambda _: theirs, config.read_text()))

    assert main(["sweep", str(file), "--out", "sweep"]) == 2
    assert "--trust-code" in capsys.readouterr().err
    test = replace(trial._order(), sides=[[], ["sweep/trials/000"]])
    for job in trial.finish, lambda: trial._ask("test", test):
        with pytest.raises(JobFailedError, match="--trust-code"):
            job()
    assert not Path("imported").exists()
    with pytest.raises(JobFailedError):
        errand(file, "trials/000", {}, trust_code=True).finish()
    assert Path("imported").exists()


def test_two_processes_share_a_sweep_and_repeat_nothing(sweep_file, start):
    scales = '"env.kwargs.scale" = { choices = [1, 2, 3, 4] }'
    config = HAZARD.replace("1e-6", "0.03") + "env.kwargs.fault = 'meet'"
    file = sweep_file(scales, config, prune=False, **TINY)
    other = start(file)
    trials = hairpin.sweep(file).trials
    theirs = json.loads(other.communicate()[0])["trials"]
    assert [(x["params"], x["value"]) for x in theirs] == [
        (x["params"], x["value"]) for x in trials
    ]
    assert sorted(trial["params"]["env.kwargs.scale"] for trial in trials) == [1, 2, 3, 4]
    assert len(list(Path().glob("met-*"))) == 2
    runs = list(Path("runs/search").glob("*/*/logs"))
    begun = [log.read_text().count("Training in") for run in runs for log in run.iterdir()]
    assert begun == [1] * 6
    # Scored in the unswept environment, a larger reward is no advantage in itself.
    values = [trial["value"] for trial in trials]
    assert 0 < max(values) < 2 * min(values)


def test_the_early_look_changes_nothing_and_other_sensors_are_scored_alike(sweep_file, errand):
    race = SMALL + "sim = { sensor = 'vector', race.ticks = 20 }\n"
    race += "maps = { generated = 1, generated_validation = 1 }"
    file = sweep_file(RATE, race, timeout_minutes=99, **TINY)
    paused = errand(file, "paused", {"sim.sensor": "lidar"})
    assert paused.begin()["steps"]["mean"] == 20
    assert [row["step"] for row in RunFolder("sweep/paused").read_metrics()] == [32, 64]
    assert paused.finish() == errand(file, "whole", {"sim.sensor": "lidar"}).finish()
    assert errand(file, "short", {"sim.race.ticks": 5}).finish()["steps"]["mean"] == 20
    assert not Path("sweep/paused/report.html").exists()


def test_a_champion_without_a_rival_is_still_tested_in_the_unswept_world(sweep_file, errand):
    race = SMALL + "sim = { sensor = 'vector', race.ticks = 20 }\n"
    race += "maps = { generated = 1, generated_validation = 1 }"
    easy = errand(sweep_file(RATE, race, timeout_minutes=99, **TINY), "easy", {"sim.race.ticks": 5})
    easy.finish()
    found = easy._ask("test", replace(easy._order(), sides=[[], ["sweep/easy"]]))
    assert (found["champion"]["metrics"]["steps"]["mean"], found["comparison"]) == (20, None)


def test_a_remote_sweep_is_tested_on_its_simulator(sweep_file, errand, monkeypatch):
    def compare(*sides, env, **options):
        raise hairpin.HairpinError(f"Compared on {env}.")

    monkeypatch.setattr(orders, "compare", compare)
    address = "donkey://127.0.0.1:1/generated_track"  # which nothing here contacts
    test = errand(sweep_file(RATE, f"env.id = '{address}'", timeout_minutes=99), "test", {})
    with pytest.raises(JobFailedError, match=address):
        test._ask("test", replace(test._order(), sides=[["a"], ["b"]]))


def test_a_run_that_searches_is_scored_with_its_search(sweep_file, errand):
    file = sweep_file(RATE, HAZARD, timeout_minutes=99, **TINY)
    alone, aided = (
        errand(file, f"search-{n}", {"search.simulations": n}).finish()["return"] for n in (0, 16)
    )
    assert aided["mean"] > alone["mean"]


def test_runs_can_be_warm_started(sweep_file, errand):
    file = sweep_file(RATE, HAZARD, timeout_minutes=99, **TINY)
    learnt = errand(file, "first", {"ppo.learning_rate": 0.03}).finish()["return"]["mean"]
    Path("sweep").rename("earlier")
    file = sweep_file(RATE, HAZARD, timeout_minutes=99, warm_start="earlier/first", **TINY)
    assert learnt > 0.2
    assert errand(file, "warm", {}).finish()["return"]["mean"] == pytest.approx(learnt, abs=0.01)
    file = sweep_file('"network.lstm" = { choices = [0, 8] }', HAZARD, warm_start="earlier/first")
    with pytest.raises(hairpin.InputError, match="A warm start brings its own network"):
        load_plan(file, {})


def test_a_residual_is_scored_in_the_world_of_its_base(sweep_file, errand):
    errand(sweep_file(RATE, HAZARD, timeout_minutes=99, **TINY), "base", {}).finish()
    Path("sweep").rename("earlier")
    keys = {"setup": "residual", "warm_start": "earlier/base", "timeout_minutes": 99}
    file = sweep_file(RATE, "", **keys, **TINY)
    assert errand(file, "more", {"ppo.learning_rate": 0.03}).finish()["steps"]["mean"] == 1
    assert not Path("sweep/more/conclusion.json").exists()


def test_a_crash_and_a_missing_metric_are_failures(sweep_file, errand):
    file = sweep_file(RATE, HAZARD, timeout_minutes=99, metric="success", **TINY)
    with pytest.raises(JobFailedError, match=r"(?s)as asked.*in crash"):
        errand(file, "crash", {"env.kwargs.fault": "crash"}).begin()
    with pytest.raises(JobFailedError, match="No episode gave a figure for success"):
        errand(file, "silent", {}).finish()


@pytest.mark.parametrize(
    ("code", "minutes", "message"),
    [
        ("import os; os._exit(9)", None, "died with status 9"),
        ("import time; time.sleep(600)", 0.005, r"timed out after 0\.3 s"),
        (
            "import faulthandler as f, time; f.dump_traceback_later(0.1, exit=True); time.sleep(9)",
            None,
            "timed out, having stopped making progress",
        ),
    ],
    ids=["death", "time limit", "stall"],
)
def test_a_child_that_dies_or_hangs_is_a_failure(
    sweep_file, errand, tmp_path, monkeypatch, code, minutes, message
):
    (tmp_path / "faulty_child.py").write_text(code)
    (tmp_path / "scratch").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("hairpin.distributed.child._GRACE_SECONDS", 0)
    child = Child(["faulty_child"], tmp_path / "scratch")
    with pytest.raises(JobFailedError, match=message):
        errand(sweep_file(timeout_minutes=minutes), "trial", {}, child).finish()
    child.close()
