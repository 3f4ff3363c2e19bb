"""Several workers on one sweep, some of them dead, in this process."""

import sqlite3
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import filelock
import pytest
from optuna.exceptions import UpdateFinishedTrialError

import hairpin
from hairpin.sweeps import study as studies
from hairpin.sweeps.plan import load_plan
from hairpin.sweeps.storage import hide_credentials, open_database, open_journal
from hairpin.sweeps.study import Study, Trial

SECRET = "s3cr3t"


@pytest.fixture
def join(sweep_file):
    """Opens the same study as one more worker."""
    plan = load_plan(sweep_file(), {})

    def join(storage="journal", machine="here"):
        opened = open_database(storage) if "://" in storage else open_journal(Path(storage))
        study = Study(opened, "sweep", plan, Path())
        study.machine = machine
        return study

    return join


def waiting(number, rate=1e-3):
    return Trial(f"trials/{number:03d}", {"ppo.learning_rate": rate})


@pytest.mark.parametrize("storage", ["journal", "sqlite:///study.db"])
def test_of_two_claims_to_a_name_or_a_point_the_earlier_stands(join, storage):
    ours, theirs = join(storage), join(storage)
    first = ours.claim(waiting(0))
    assert theirs.claim(waiting(0, 0.01)) is None
    assert theirs.claim(waiting(1)) is None
    assert theirs.claim(waiting(1, 0.01))
    assert ours.read()["trials/001"].claim["worker"] == theirs.worker

    trial = theirs.read()["trials/000"]
    theirs.release(trial, trial.number)
    second = theirs.claim(trial)
    assert ours.claim(trial) is None
    with pytest.raises(UpdateFinishedTrialError):
        first.set_user_attr("figures", {})
    theirs.search.tell(second, 1.0)
    ours.release(trial, second.number)
    assert [trial.state for trial in ours.read().values()] == ["complete", "running"]


def test_half_a_line_from_a_killed_writer_is_mended(join):
    survivor = join()
    survivor.claim(waiting(0))
    with Path("journal").open("a") as file:
        file.write('{"op_code":4,"wor')
    survivor.claim(waiting(1, 0.01))
    assert list(join().read()) == ["trials/000", "trials/001"]


def test_the_dead_are_known_by_their_lock_here_and_by_their_silence_elsewhere(join, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(studies, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    watcher, neighbour, stranger = join(), join(), join(machine="far away")
    neighbour.claim(waiting(0))
    with filelock.FileLock(neighbour.lock):
        assert not watcher.is_lost(watcher.read()["trials/000"])
    neighbour.lock.touch()  # as a kill leaves it
    assert watcher.is_lost(watcher.read()["trials/000"])

    far = stranger.claim(waiting(1, 0.01))
    stranger.lock.touch()  # which this machine cannot see to be held
    for clock[0], beat, is_lost in [
        (0, 0, False),
        (100, 1, False),
        (159, 1, False),
        (161, 1, True),
    ]:
        far.set_user_attr("beat", beat)
        assert watcher.is_lost(watcher.read()["trials/001"]) == is_lost


@pytest.fixture
def machines(monkeypatch):
    """Runs sweeps at once, each as if on a machine of its own."""
    monkeypatch.setattr(studies.platform, "node", lambda: threading.current_thread().name)
    with ThreadPoolExecutor(2) as pool:
        yield lambda file, **options: pool.submit(hairpin.sweep, file, **options)


def test_machines_with_no_folder_in_common_share_a_database(sweep_file, landscape, machines):
    url = f"sqlite:///{Path.cwd()}/study.db?timeout=${{WAIT}}"
    file = sweep_file(trials=4, seeds=1, leaders=1, prune=False, storage=url)
    honest, meeting = landscape.score, threading.Barrier(2, timeout=60)
    landscape.score = lambda order: meeting.wait() * 0 + honest(order) if is_new(order) else 0

    def is_new(order):
        return landscape.runs("finish").count(Path(order.run).name) == 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAIT", "77.125")
        one, other = (x.result() for x in [machines(file, out=name) for name in ("one", "other")])
    assert [x["params"] for x in one.trials] == [x["params"] for x in other.trials]
    assert sorted(landscape.runs("finish")[:4]) == ["000", "001", "002", "003"]
    assert len({trial["machine"] for trial in one.trials}) == 2
    (test,) = [order for name, order in landscape.asked if name == "test"]
    assert all(Path(run).is_dir() for side in test.sides for run in side)
    for stored in filter(Path.is_file, Path().rglob("*")):
        assert b"77.125" not in stored.read_bytes()
    with pytest.raises(hairpin.InputError, match="The study search holds a sweep with seeds = 1"):
        hairpin.sweep(sweep_file(seeds=2), out="third", storage="sqlite:///study.db")


def test_a_silent_machine_is_taken_over_but_not_a_slow_one(sweep_file, landscape, machines, join):
    file = sweep_file(trials=1, seeds=1, prune=False, lost_seconds=1)
    hairpin.sweep(file)
    gone = waiting(1, 2e-5)
    join("runs/search/journal.jsonl", "far away").claim(gone)

    def score(order):
        time.sleep(2.5 if order.run.endswith("002") else 0)
        return 1

    landscape.score = score
    file = sweep_file(trials=3, seeds=1, prune=False, lost_seconds=2, leaders=1)
    for result in [machines(file), machines(file)]:
        assert [trial["state"] for trial in result.result().trials] == ["complete"] * 3
        assert result.result().trials[1]["params"] == gone.params
    assert sorted(run for run in landscape.runs("finish") if run.isdigit()) == ["000", "001", "002"]


@pytest.mark.parametrize(
    "url",
    [
        f"absent://name:{SECRET}@localhost/study",
        f"sqlite://name:{SECRET}@/study.db",
        f"sqlite://name:a@b:{SECRET}@/study.db",
        f"sqlite:///absent/study.db?timeout={SECRET}",
        f"name:{SECRET}@localhost",
        [f"sqlite://name:{SECRET}@/study.db"],
    ],
)
def test_a_storage_that_cannot_be_used_keeps_its_password(sweep_file, landscape, url):
    file = sweep_file(storage=url)
    with pytest.raises(hairpin.InputError, match="storage") as raised:
        hairpin.sweep(file)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert not Path("runs").exists()


def test_secrets_are_hidden_however_they_are_quoted():
    url = "postgresql://ann:p%40ss@db/study?sslpassword=key"
    text = f"{url}: no entry for ann with p@ss or key, a keyword"
    assert hide_credentials(text, url) == "***: no entry for *** with *** or ***, a keyword"


def test_a_storage_that_fails_midway_stops_the_sweep_with_a_message(sweep_file, landscape):
    def score(order):
        with closing(sqlite3.connect("study.db")) as database:
            database.execute("DROP TABLE trial_user_attributes")
        return 1

    landscape.score = score
    with pytest.raises(hairpin.HairpinError, match=r"storage failed.*no such table.*same command"):
        hairpin.sweep(sweep_file(storage="sqlite:///study.db"))
