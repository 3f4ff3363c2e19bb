"""Background evaluation and trackers, with real processes and the trackers' real libraries."""

import json
import os
import shlex
import struct
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import av
import filelock
import numpy as np
import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import hairpin
from hairpin import InputError
from hairpin.config.command_line import train_command
from hairpin.config.loading import load_config
from hairpin.runs.folder import RunFolder
from hairpin.training import tracking

pytestmark = pytest.mark.usefixtures("forked_children")

SMALL = {"ppo.worlds": 4, "ppo.rollout_steps": 16, "ppo.epochs": 1, "threads": 1, "steps": 384}
SMALL |= {"validation.screen": 1, "validation.episodes": 1, "checkpoint.every_steps": 64}
# On a machine that is busy with other tests, an idle process would get no time at all.
SMALL |= {"background.priority": "normal", "background.wait_seconds": 300}
SMALL |= {"env.id": f"{Path(__file__).with_name('faulty_env.py')}:Faulty"}


def train(out, on_progress=None, **changes):
    return hairpin.train("gym", out=out, overrides=SMALL | changes, on_progress=on_progress)


def job(every_steps, fault=None, file=None, **settings):
    kwargs = {name: str(x) for name, x in {"fault": fault, "file": file}.items() if x}
    overrides = {"env": {"kwargs": kwargs}}
    return {"every_steps": every_steps, "episodes": 2, "overrides": overrides, **settings}


def in_jsonl(run, name):
    return [(row["step"], row[name]) for row in RunFolder(run).read_metrics() if name in row]


def in_tensorboard(run, name):
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars(name)
    return [(event.step, event.value) for event in events]


def wandb_records(run):
    """Its offline file is a log of chunks, in blocks of 32 KiB."""
    (file,) = run.glob("wandb/offline-run-*/run-*.wandb")
    content, at, message = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        message += content[at + 7 : (at := at + 7 + length)]
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(message)
            message = b""


def by_name(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def in_wandb(run, name):
    rows = [by_name(record.history.item) for record in wandb_records(run)]
    return [(row["global_step"], row[name]) for row in rows if name in row]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module", autouse=True)
def _offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield
        wandb.teardown()


@pytest.fixture(scope="module")
def unwatched(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unwatched"))


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Its first evaluation lasts until training is over, and three later ones go wrong."""
    gate = tmp_path_factory.mktemp("troubled") / "gate"

    def on_progress(progress):
        if progress.activity.startswith("waiting"):
            gate.touch()

    schedule = {
        "eval": job(64, "dawdle", gate),
        "crash": job(192, "crash", suite="unseen"),
        "render": job(192),
        "hang": job(192, "hang", suite="unseen", timeout_seconds=2),
        "die": job(192, "die", suite="unseen"),
    }
    return train(gate.with_name("run"), on_progress, schedule=schedule, trackers={"wandb": "test"})


def test_training_neither_waits_for_jobs_nor_learns_otherwise(troubled, unwatched):
    assert (troubled.interrupted, troubled.weights_sha256) == (False, unwatched.weights_sha256)
    assert not list(troubled.run.glob(".scratch*"))
    assert not [x for x in threading.enumerate() if x.name in ("hairpin-jobs", "TensorBoard")]


@pytest.mark.parametrize("read", [in_jsonl, in_tensorboard, in_wandb])
def test_each_result_is_logged_once_under_the_step_of_its_weights(troubled, read):
    def pay(steps):
        policy = hairpin.load_policy(RunFolder(troubled.run).checkpoint(steps))
        return pytest.approx(3 * float(policy.act(np.ones((1, 1), np.float32))[0, 0]))

    logged = partial(read, troubled.run)

    # Steps 128 to 256 gave way to newer weights, and step 192's jobs came after step 320's.
    assert logged("eval/return") == [(64, pay(64)), (320, pay(320))]
    assert logged("eval/skipped") == [(128, 1), (192, 1), (256, 1)]
    assert logged("render/return") == [(192, pay(192))]
    for name in ("crash", "hang", "die"):
        assert logged(f"{name}/failed") == [(192, 1)]
    assert [steps for steps, _ in logged("train/loss")] == [64, 128, 192, 256, 320, 384]


@pytest.mark.parametrize(
    ("name", "signs"),
    [
        ("crash", ["Traceback", "in crash", "ZeroDivisionError: as asked"]),
        ("hang", ["timed out after 2 s", "faulty_env.py", "in hang"]),
        ("die", ["died with status", "Chatter"]),
    ],
)
def test_a_failure_is_reported_in_full(troubled, name, signs):
    (log,) = (troubled.run / "logs").iterdir()
    error = (RunFolder(troubled.run).job_result(name, 192) / "error.txt").read_text()
    assert error in log.read_text()
    assert [sign for sign in signs if sign not in error] == []


def test_a_video_is_kept_with_its_episodes_and_reaches_wandb(troubled):
    kept = RunFolder(troubled.run).job_result("render", 192)
    assert {file.name for file in kept.iterdir()} == {"episodes.jsonl", "summary.json", "video.mp4"}
    with av.open(str(kept / "video.mp4")) as video:
        assert len(list(video.decode(video=0))) >= 3
    (copy,) = troubled.run.glob("wandb/offline-run-*/files/media/**/*.mp4")
    assert copy.read_bytes() == (kept / "video.mp4").read_bytes()
    assert [steps for steps, _ in in_wandb(troubled.run, "render/video.sha256")] == [192]


def test_resuming_keeps_late_results_and_rewinds_tensorboard(tmp_path):
    def power_cut(progress):
        if progress.steps == 320:
            raise SystemExit

    rarely = {"checkpoint": {"every_steps": 1000}, "background": {"mode": "inline"}}
    with pytest.raises(SystemExit):
        train(tmp_path, power_cut, schedule={"eval": job(192)}, **rarely)
    assert len(in_tensorboard(tmp_path, "train/loss")) == 5
    hairpin.resume(tmp_path, trust_code=True)
    hairpin.resume(tmp_path, trust_code=True)
    for read in (in_jsonl, in_tensorboard):
        assert [steps for steps, _ in read(tmp_path, "eval/return")] == [192]
        assert [steps for steps, _ in read(tmp_path, "train/loss")] == list(range(64, 385, 64))


def test_one_figure_may_arrive_out_of_order(tmp_path):
    run, config = RunFolder(tmp_path), load_config("race", {"trackers.wandb": "test"})
    run.create(config, {"training": [], "validation": [], "inherited": []}, "")
    logs, arrivals = tracking.Tracking(run, config), [(400, 4.0), (50, 0.5), (200, 2.0)]
    for steps, value in arrivals:
        logs.log(steps, {"eval/success": value, "eval/pace": float("nan")})
    logs.close()
    assert "NaN" not in run.metrics_file.read_text()
    assert in_jsonl(tmp_path, "eval/success") == in_wandb(tmp_path, "eval/success") == arrivals
    assert in_tensorboard(tmp_path, "eval/success") == sorted(arrivals)
    summary = by_name(x for record in wandb_records(tmp_path) for x in record.summary.update)
    assert summary["eval/success"] == 4


@pytest.mark.parametrize("method", ["__init__", "log", "close"])
def test_a_failing_tracker_gets_one_warning(tmp_path, monkeypatch, caplog, unwatched, method):
    monkeypatch.setattr(tracking.TensorBoard, method, lambda *arguments: 1 / 0)
    assert train(tmp_path).weights_sha256 == unwatched.weights_sha256
    assert caplog.text.count("TensorBoard failed (ZeroDivisionError") == 1
    assert len(in_jsonl(tmp_path, "train/loss")) == 6


def test_a_hanging_tracker_is_left_behind(tmp_path, monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(tracking.TensorBoard, "log", lambda *arguments: released.wait())
    monkeypatch.setattr(tracking, "_CLOSING_SECONDS", 0.01)
    assert train(tmp_path).steps == 384
    released.set()
    assert "TensorBoard did not finish in time" in caplog.text


def test_inline_jobs_all_run_and_change_nothing(tmp_path, unwatched):
    schedule = {"eval": job(128, "gamble"), "render": job(64, enabled=False)}
    schedule["slow"] = job(256, suite="unseen", timeout_seconds=1e-9)
    result = train(tmp_path, schedule=schedule, background={"mode": "inline"})
    assert result.weights_sha256 == unwatched.weights_sha256
    assert [steps for steps, _ in in_jsonl(tmp_path, "eval/return")] == [128, 256]
    assert in_jsonl(tmp_path, "slow/failed") == [(256, 1)]
    assert {folder.name for folder in (tmp_path / "background").iterdir()} == {"eval", "slow"}


def test_the_wait_at_the_end_is_bounded(tmp_path):
    train(tmp_path, schedule={"eval": job(192, "hang")}, background={"wait_seconds": 0.1})
    assert in_jsonl(tmp_path, "eval/failed") == [(192, 1)]
    assert "not finished" in (RunFolder(tmp_path).job_result("eval", 192) / "error.txt").read_text()
    assert not list(tmp_path.glob(".scratch*"))


@pytest.mark.skipif(os.name != "posix", reason="the environment asks for its niceness")
def test_jobs_that_starve_are_finished_when_training_ends_or_logged_as_skipped(tmp_path):
    schedule = {"eval": job(64, "starve"), "render": job(192, "starve")}
    train(tmp_path, schedule=schedule, background={"priority": "idle"})
    done, skipped = (dict(in_jsonl(tmp_path, f"eval/{name}")) for name in ("return", "skipped"))
    assert 320 in done
    assert sorted([*done, *skipped]) == [64, 128, 192, 256, 320]
    assert (RunFolder(tmp_path).job_result("render", 192) / "video.mp4").exists()
    assert not list(tmp_path.glob(".scratch*"))
    assert f"eval ({len(skipped)} times), since" in (tmp_path / "report.html").read_text("utf-8")


def test_nothing_is_started_before_a_job_falls_due(tmp_path, monkeypatch):
    monkeypatch.setattr("hairpin.training.jobs.scheduler.JobProcess", None)
    assert train(tmp_path, schedule={"eval": {"every_seconds": 1000}}).steps == 384
    assert not (tmp_path / "background").exists()


def test_jobs_drive_the_validation_maps_unless_they_name_others(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    for name, radius in {"tested": 100, "named": 120}.items():
        np.savetxt(tmp_path / f"{name}.csv", radius * circle, delimiter=",")
    changes = {key: value for key, value in SMALL.items() if key != "env.id"}
    changes |= {"sim.sensor": "vector", "sim.race.ticks": 7, "background.mode": "inline"}
    changes |= {"maps.generated": 2, "maps.generated_validation": 2, "steps": 128}
    changes["schedule.eval"] = {"every_steps": 64, "episodes": 2}
    changes["schedule.ring"] = job(64, suite="unseen", maps=str(tmp_path / "named.csv"))
    run = RunFolder(tmp_path / "run")
    hairpin.train("race", out=run.path, test_maps=tmp_path / "tested.csv", overrides=changes)
    usual, named = (
        hairpin.read_records(run.job_result(name, 64) / "episodes.jsonl")
        for name in ("eval", "ring")
    )
    assert [record.fingerprint for record in usual] == run.read_facts()["maps"]["validation"]
    assert {record.scene for record in named} == {"named"}
    assert {len(record.actions) for record in usual} == {7}


@pytest.mark.skipif(os.name != "posix", reason="holding the GIL needs the C library's sleep")
def test_nothing_outlives_a_trainer_that_is_killed(tmp_path):
    run, lock, report = tmp_path / "run", tmp_path / "alive.lock", tmp_path / "alive.txt"
    changes = SMALL | {"schedule.eval": job(192, "seize", lock), "background.priority": "low"}
    _, *arguments = shlex.split(train_command("gym", changes, trust_code=False))
    with subprocess.Popen([sys.executable, "-m", "hairpin", *arguments, "--out", run]) as trainer:
        try:
            wait_until(lambda: report.exists() or trainer.poll() is not None)
        finally:
            trainer.kill()
    niceness, temporary = report.read_text().split(maxsplit=1)
    assert int(niceness) == min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19)
    assert Path(temporary).is_relative_to(run.resolve())
    with filelock.FileLock(lock, timeout=120):  # the system lets go of it when the evaluator dies
        wait_until(lambda: not list(run.glob(".scratch*")))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"schedule.eval.episods": 2}, "no setting 'episods'. Did you mean 'episodes'"),
        ({"schedule.eval.every_seconds": 0}, "greater than 0"),
        ({"schedule.evl.enabled": False}, "schedule.evl: There is no suite 'evl'"),
        ({"schedule.eval.suite": "unsen"}, "Did you mean 'unseen'"),
        ({"schedule.eval.overrides.sim.sensr": 1}, "Did you mean 'sim.sensor'"),
        ({"schedule.train.suite": "unseen"}, "choose another name"),
        ({"schedule": {"../up": {}}}, "small letters"),
    ],
)
def test_a_bad_schedule_is_refused_before_any_work(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_wandb_without_its_extra_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match='pip install "wandb>='):
        train(tmp_path / "run", trackers={"wandb": "test"})
