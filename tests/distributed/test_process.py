"""Calls in a child process. These import nothing heavy, and so start at once."""

import importlib
import os
import subprocess
from contextlib import closing

import filelock
import pytest

from hairpin.distributed import process
from hairpin.distributed.process import CallError, ChildDiedError, ChildProcess, start_python

CALLEES = """
import os, time
from hairpin.distributed import process
from hairpin.errors import InputError

def pid(path=None):
    print("Chatter")
    return [os.getpid(), path]

def refuse():
    raise InputError("No.")

def crash():
    raise ZeroDivisionError("as asked")

def die():
    print("Last words")
    os._exit(9)

def hang():
    time.sleep(600)

def stall():
    process._STALL_SECONDS, process._progress_at = 0.1, 0
    process.report_progress()
    hang()
"""
PARENT = """
import sys
from hairpin.distributed.process import start_python

hold = "import filelock, time; lock = filelock.FileLock('alive'); lock.acquire(); print(flush=True)"
with start_python(["-c", f"{hold}; time.sleep(600)"], scratch="scratch"):
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def callees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callees")
    (folder / "callees.py").write_text(CALLEES)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("callees")


@pytest.fixture
def child(tmp_path):
    with closing(ChildProcess(tmp_path)) as child:
        yield child


def test_the_process_is_kept_after_an_error_and_replaced_after_its_death(child, callees, tmp_path):
    first, path = child.call(callees.pid, {"path": tmp_path})
    assert (first != os.getpid(), path) == (True, str(tmp_path))
    with pytest.raises(CallError, match=r"^No\.$"):
        child.call(callees.refuse, {})
    with pytest.raises(CallError, match=r"(?s)^ZeroDivisionError: as asked\n.*in crash"):
        child.call(callees.crash, {})
    assert child.call(callees.pid, {})[0] == first
    with pytest.raises(ChildDiedError, match=r"^Its process died with status 9\.\nLast words$"):
        child.call(callees.die, {})
    assert child.call(callees.pid, {})[0] != first
    child.kill()
    with pytest.raises(ChildDiedError):
        child.call(callees.pid, {})


@pytest.mark.parametrize(
    ("name", "timeout", "message"),
    [("hang", 60, "timed out after 60 s"), ("stall", None, "having stopped making progress")],
)
def test_a_timeout_says_where_the_call_hung(child, callees, name, timeout, message):
    child.call(callees.pid, {})
    with pytest.raises(CallError, match=f"(?s){message}.*in hang") as raised:
        child.call(getattr(callees, name), {}, timeout, spent=59.9)
    assert not isinstance(raised.value, ChildDiedError)


def test_the_parent_ends_a_call_that_does_not_time_out_by_itself(child, callees, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0)
    with pytest.raises(CallError, match=r"timed out after 0\.01 s"):
        child.call(callees.hang, {}, 0.01)


def test_a_child_and_its_scratch_folder_end_with_a_killed_parent(tmp_path):
    (tmp_path / "scratch").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start_python(["-c", PARENT], cwd=tmp_path, **pipes) as parent:
        parent.stdout.readline()
        parent.kill()
        parent.stdout.read()  # the watchdog shares this pipe, and is the last to close it
    with filelock.FileLock(tmp_path / "alive", timeout=60):
        assert not (tmp_path / "scratch").exists()
