"""Sweeps that really train. Processes are slow to start, so few of these tests have any."""

import json
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import filelock
import pytest

import hairpin
from hairpin.cli import main
from hairpin.distributed.process import start_python
from hairpin.runs.folder import RunFolder
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sweeps.definition import define_sweep
from hairpin.sweeps.plan import load_plan
from hairpin.sweeps.trial import compare_runs, score_checkpoint, train_run

pytestmark = pytest.mark.usefixtures("forked_children")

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

    def start(file):
        code = f"from hairpin.cli import main; main(['sweep', '{file}', '--json'])"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return stack.enter_context(start_python(["-c", code], **pipes))

    with ExitStack() as stack:
        yield start


def run(file, name, params, early=False, trust_code=True):
    """Train and score one run of a sweep in this process."""
    plan, folder = load_plan(file, {}, trust_code), SweepFolder("sweep")
    folder.create(define_sweep(plan), plan.setup)
    setup, out = str(folder.setup_file), f"sweep/{name}"
    checkpoint = train_run(setup, out, plan.overrides(params), plan.trusted, early)
    return score_checkpoint(checkpoint, plan.unswept_tree, plan.episodes, 0)


def compare(file, *sides, trust_code=True):
    plan = load_plan(file, {}, trust_code)
    return compare_runs(list(sides), plan.unswept_tree, plan.trusted)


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


def test_a_run_in_the_folder_imports_only_the_code_that_the_file_names(sweep_file, capsys):
    file = sweep_file(RATE, HAZARD, **TINY)
    run(file, "trials/000", {}, early=True, trust_code=False)
    run(file, "trials/000", {}, trust_code=False)  # which resumes it, with the user's environment
    Path("theirs.py").write_text("open('imported', 'w')")
    config = Path("sweep/trials/000/config.toml")
    theirs = json.dumps(f"{Path('theirs.py').resolve()}:Env")
    config.write_text(re.sub(r'".*hazard_env.py:Hazard"', lambda _: theirs, config.read_text()))

    assert main(["sweep", str(file), "--out", "sweep"]) == 2
    assert "--trust-code" in capsys.readouterr().err
    with pytest.raises(hairpin.InputError, match="--trust-code"):
        run(file, "trials/000", {}, trust_code=False)
    with pytest.raises(hairpin.InputError, match="--trust-code"):
        compare(file, [], ["sweep/trials/000"], trust_code=False)
    assert not Path("imported").exists()
    with pytest.raises(hairpin.InputError):
        run(file, "trials/000", {})
    assert Path("imported").exists()


def test_two_processes_share_a_sweep_and_repeat_nothing(sweep_file, start):
    scales = '"env.kwargs.scale" = { choices = [1, 2, 3, 4] }'
    config = HAZARD.replace("1e-6", "0.03") + "env.kwargs.fault = 'meet'"
    file = sweep_file(scales, config, prune=False, **TINY)
    other = start(file)
    trials = hairpin.sweep(file).trials
    theirs = json.loads(other.stdout.read())["trials"]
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


def test_the_early_look_changes_nothing_and_other_sensors_are_scored_alike(sweep_file):
    race = SMALL + "sim = { sensor = 'vector', race.ticks = 20 }\n"
    race += "maps = { generated = 1, generated_validation = 1 }"
    file = sweep_file(RATE, race, **TINY)
    lidar = {"sim.sensor": "lidar"}
    assert run(file, "paused", lidar, early=True)["steps"]["mean"] == 20
    assert [row["step"] for row in RunFolder("sweep/paused").read_metrics()] == [32, 64]
    assert run(file, "paused", lidar) == run(file, "whole", lidar)
    assert run(file, "short", {"sim.race.ticks": 5})["steps"]["mean"] == 20
    assert not Path("sweep/paused/report.html").exists()


def test_a_champion_without_a_rival_is_still_tested_in_the_unswept_world(sweep_file):
    race = SMALL + "sim = { sensor = 'vector', race.ticks = 20 }\n"
    race += "maps = { generated = 1, generated_validation = 1 }"
    run(file := sweep_file(RATE, race, **TINY), "easy", {"sim.race.ticks": 5})
    found = compare(file, [], ["sweep/easy"])
    assert (found["champion"]["metrics"]["steps"]["mean"], found["comparison"]) == (20, None)


def test_a_remote_sweep_is_tested_on_its_simulator(sweep_file, monkeypatch):
    def tell_address(*sides, env, **options):
        raise hairpin.HairpinError(f"Compared on {env}.")

    monkeypatch.setattr("hairpin.sweeps.trial.compare", tell_address)
    address = "donkey://127.0.0.1:1/generated_track"  # which nothing here contacts
    with pytest.raises(hairpin.HairpinError, match=address):
        compare(sweep_file(RATE, f"env.id = '{address}'"), ["a"], ["b"])


def test_a_run_that_searches_is_scored_with_its_search(sweep_file):
    file = sweep_file(RATE, HAZARD, **TINY)
    alone, aided = (run(file, f"search-{n}", {"search.simulations": n})["return"] for n in (0, 16))
    assert aided["mean"] > alone["mean"]


def test_runs_can_be_warm_started(sweep_file):
    file = sweep_file(RATE, HAZARD, **TINY)
    learnt = run(file, "first", {"ppo.learning_rate": 0.03})["return"]["mean"]
    Path("sweep").rename("earlier")
    file = sweep_file(RATE, HAZARD, warm_start="earlier/first", **TINY)
    assert learnt > 0.2
    assert run(file, "warm", {})["return"]["mean"] == pytest.approx(learnt, abs=0.01)
    file = sweep_file('"network.lstm" = { choices = [0, 8] }', HAZARD, warm_start="earlier/first")
    with pytest.raises(hairpin.InputError, match="A warm start brings its own network"):
        load_plan(file, {})


def test_a_residual_is_scored_in_the_world_of_its_base(sweep_file):
    run(sweep_file(RATE, HAZARD, **TINY), "base", {})
    Path("sweep").rename("earlier")
    keys = {"setup": "residual", "warm_start": "earlier/base"}
    file = sweep_file(RATE, "", **keys, **TINY)
    assert run(file, "more", {"ppo.learning_rate": 0.03})["steps"]["mean"] == 1
    assert not Path("sweep/more/conclusion.json").exists()
