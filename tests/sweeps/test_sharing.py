"""Several workers on one sweep, some of them dead, in this process."""

import sqlite3
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import hairpin
from hairpin.config.sweep import Parameter
from hairpin.sweeps import liveness
from hairpin.sweeps.ledger import Ledger, TakenOverError
from hairpin.sweeps.liveness import Presence
from hairpin.sweeps.space import Space
from hairpin.sweeps.storage import open_database, open_journal, without_secrets

SECRET = "s3cr3t"


@pytest.fixture(params=["journal", "database"])
def ledgers(request, tmp_path):
    def opened():
        if request.param == "journal":
            return open_journal(tmp_path / "journal")
        return open_database(f"sqlite:///{tmp_path}/study.db")

    space = Space({"x": Parameter(low=0, high=9)})
    return [Ledger(opened(), "study", True, space) for _ in range(2)]


def test_of_two_claims_to_a_job_or_a_point_the_earlier_stands(ledgers):
    ours, theirs = ledgers
    first = ours.claim("a", {"x": 1}, None, "us", "here")
    assert theirs.claim("a", {"x": 2}, None, "them", "there") is None
    assert theirs.claim("b", {"x": 1}, None, "them", "there") is None
    assert theirs.claim("b", {"x": 2}, None, "them", "there").worker == "them"

    theirs.release(first)
    second = theirs.claim("a", {"x": 1}, first, "them", "there")
    assert ours.claim("a", {"x": 1}, first, "us", "here") is None
    with pytest.raises(TakenOverError):
        ours.end(first, "complete", 1.0)
    theirs.end(second, "complete", 1.0)
    ours.release(second)
    assert {job: x.state for job, x in ours.read().items()} == {"a": "complete", "b": "running"}


def test_half_a_line_from_a_killed_writer_is_mended(tmp_path):
    journal = tmp_path / "journal"
    survivor = Ledger(open_journal(journal), "study", True)
    survivor.claim("a", {}, None, "us", "here")
    with journal.open("a") as file:
        file.write('{"op_code":4,"wor')
    survivor.claim("b", {}, None, "us", "here")
    assert list(Ledger(open_journal(journal), "study", True).read()) == ["a", "b"]


def test_the_dead_are_known_by_their_lock_here_and_by_their_silence_elsewhere(
    tmp_path, monkeypatch
):
    ledger, clock = Ledger(open_journal(tmp_path / "journal"), "study", True), [0.0]
    monkeypatch.setattr(liveness, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    watcher, neighbour = Presence(tmp_path, 60), Presence(tmp_path, 60)
    near = ledger.claim("near", {}, None, neighbour.worker, neighbour.machine)
    with neighbour.held():
        assert not watcher.has_lost(near)
    (tmp_path / neighbour.worker).touch()  # as a kill leaves it
    assert watcher.has_lost(near)

    far = ledger.claim("far", {}, None, "stranger", "another machine")
    (tmp_path / "stranger").touch()  # a lock that this machine cannot see to be held
    for clock[0], beat, is_lost in [
        (0, 0, False),
        (100, 1, False),
        (159, 1, False),
        (161, 1, True),
    ]:
        ledger.note(far, beat=beat)
        assert watcher.has_lost(ledger.read()["far"]) == is_lost


@pytest.fixture
def machines(monkeypatch):
    """Runs sweeps at once, each as if on a machine of its own."""
    monkeypatch.setattr(liveness.platform, "node", lambda: threading.current_thread().name)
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


def test_a_silent_machine_is_taken_over_and_a_slow_one_is_not(sweep_file, landscape, machines):
    file = sweep_file(trials=1, seeds=1, prune=False, lost_seconds=1)
    hairpin.sweep(file)
    journal = open_journal(Path("runs/search/journal.jsonl"))
    space = Space({"ppo.learning_rate": Parameter(low=1e-5, high=0.1, log=True)})
    point = {"ppo.learning_rate": 2e-5}
    Ledger(journal, "sweep", True, space).claim("trials/001", point, None, "gone", "far away")

    def score(order):
        time.sleep(2.5 if order.run.endswith("002") else 0)
        return 1

    landscape.score = score
    file = sweep_file(trials=3, seeds=1, prune=False, lost_seconds=2, leaders=1)
    for result in [machines(file), machines(file)]:
        assert [trial["state"] for trial in result.result().trials] == ["complete"] * 3
        assert result.result().trials[1]["params"] == point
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
    assert without_secrets(text, url) == "***: no entry for *** with *** or ***, a keyword"


def test_a_storage_that_fails_midway_stops_the_sweep_with_a_message(sweep_file, landscape):
    def score(order):
        with closing(sqlite3.connect("study.db")) as database:
            database.execute("DROP TABLE trial_user_attributes")
        return 1

    landscape.score = score
    with pytest.raises(hairpin.HairpinError, match=r"storage failed.*no such table.*same command"):
        hairpin.sweep(sweep_file(storage="sqlite:///study.db"))
