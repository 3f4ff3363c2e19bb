"""The one way to start a child process, and to call functions in one.

`multiprocessing` does not serve: it runs the user's script again, and its children outlive a
parent that is killed.
"""

import faulthandler
import json
import logging
import os
import pkgutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hairpin.distributed import watchdog
from hairpin.errors import HairpinError

logger = logging.getLogger("hairpin")

HELPERS_VARIABLE = "HAIRPIN_HELPERS"
_GRACE_SECONDS = 5.0  # for the process to start, and to say by itself where it hangs
_STALL_SECONDS = 600.0
_LONGEST_OUTPUT = 20_000
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_progress_at: float | None = None  # in a child, during a call without a timeout


@contextmanager
def start_python(
    arguments: Sequence[str],
    *,
    priority: str = "normal",
    scratch: Path | None = None,
    variables: Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator["subprocess.Popen[Any]"]:
    """Run Python with this process's import path, until the block ends or this process dies.

    The folder `scratch` is removed if this process dies. `variables` are added to the
    environment, and `options` go to `subprocess.Popen`.
    """
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    env |= {HELPERS_VARIABLE: "0", **(variables or {})}  # Children already share the cores.
    with _popen(["-P", *arguments], priority, env=env, **options) as process, ExitStack() as stack:
        try:
            watch = ["-I", watchdog.__file__, str(process.pid), str(scratch or "")]
            guard = stack.enter_context(_popen(watch, "normal", stdin=subprocess.PIPE))
            stack.callback(guard.kill)
            yield process
        finally:
            watchdog.kill(process.pid)


def _popen(arguments: list[str], priority: str, **options: Any) -> "subprocess.Popen[Any]":
    """Start Python in a process group of its own, which a Ctrl-C meant for this one does not reach.

    It gets no session of its own: Linux shares time equally among those, whatever their priority.
    """
    command = [sys.executable, *arguments]
    if sys.platform == "win32":
        idle, low = subprocess.IDLE_PRIORITY_CLASS, subprocess.BELOW_NORMAL_PRIORITY_CLASS
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | {"idle": idle, "low": low}.get(priority, 0)
        return subprocess.Popen(command, creationflags=flags, **options)
    process = subprocess.Popen(command, process_group=0, **options)
    try:
        if priority != "normal":
            low = min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19)
            os.setpriority(os.PRIO_PROCESS, process.pid, 19 if priority == "idle" else low)
        # A merely nice process still takes turns on a core, while torch's other threads spin.
        if priority == "idle" and hasattr(os, "SCHED_IDLE"):
            os.sched_setscheduler(process.pid, os.SCHED_IDLE, os.sched_param(0))
    except OSError as error:
        logger.warning("A child process's priority could not be lowered: %s.", error.strerror)
    return process


def send_json(process: "subprocess.Popen[bytes]", message: Any) -> None:
    """Write a line of JSON to a child's unbuffered input."""
    assert process.stdin is not None
    with suppress(OSError):  # a dead child is noticed by whoever waits for it
        process.stdin.write(json.dumps(message, default=os.fspath).encode() + b"\n")


def describe_error(error: Exception) -> str:
    """Say what went wrong in the first line. An unexpected error also gets its traceback."""
    if isinstance(error, HairpinError):
        return str(error)
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error))}".strip()


class CallError(HairpinError):
    """A call in a child process failed or timed out. The first line has the gist."""


class ChildDiedError(CallError):
    """The process ended during a call, which need not be the call's doing."""


class ChildProcess:
    """A process that calls functions, one at a time. Being slow to start, it is kept between calls.

    One thread uses `call` and `close`. Any other may use `kill`.
    """

    def __init__(self, scratch: Path, priority: str = "normal") -> None:
        """The process keeps its output and its temporary files in the folder `scratch`."""
        self.scratch, self.priority = scratch, priority
        self.output = scratch / f"output-{priority}.txt"
        self.process: subprocess.Popen[bytes] | None = None
        self.is_killed, self.lock, self.stack = False, threading.Lock(), ExitStack()

    def call(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any],
        timeout: float | None = None,
        spent: float = 0.0,
    ) -> Any:
        """Return what a module's function returns for keyword `arguments`, both as JSON.

        Of the `timeout`, in seconds, earlier calls may have `spent` some. Without one, the call
        times out after 10 minutes in which it has not used `report_progress`.
        """
        process, printed = self._start(), self.output.stat().st_size
        began, left = time.monotonic(), timeout and max(timeout - spent, 0.01)
        deadline = threading.Timer((left or 0) + _GRACE_SECONDS, watchdog.kill, [process.pid])
        deadline.daemon = True
        if left:
            deadline.start()
        send_json(process, [f"{function.__module__}:{function.__name__}", arguments, left])
        assert process.stdout is not None
        reply = process.stdout.readline()
        deadline.cancel()
        if reply.endswith(b"\n"):
            result, error = json.loads(reply)
            if error is not None:
                raise CallError(error)
            return result
        self.close()
        output = self.output.read_bytes()[printed:][-_LONGEST_OUTPUT:].decode(errors="replace")
        if left and time.monotonic() - began >= left:
            raise CallError(f"It timed out after {timeout:g} s.\n{output}".strip())
        if "Timeout (" in output:  # which faulthandler prints
            raise CallError(f"It timed out, having stopped making progress.\n{output}".strip())
        cause = f"Its process died with status {process.returncode}."
        raise ChildDiedError(f"{cause}\n{output}".strip())

    def kill(self) -> None:
        """Make the present call and all later ones raise ChildDiedError."""
        with self.lock:
            self.is_killed = True
            if self.process is not None:
                watchdog.kill(self.process.pid)

    def close(self) -> None:
        with self.lock:
            self.process = None
        self.stack.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        if self.process is not None and self.process.poll() is not None:
            self.close()
        with self.lock:
            if self.is_killed:
                raise ChildDiedError("It was not begun.")
            if self.process is None:
                temporary = dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(self.scratch))
                child = start_python(
                    ["-u", "-c", f"from {__name__} import serve_calls; serve_calls()"],
                    priority=self.priority,
                    scratch=self.scratch,
                    variables=_ONE_THREAD | temporary,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self.stack.enter_context(self.output.open("ab")),
                )
                self.process = self.stack.enter_context(child)
            return self.process


def serve_calls() -> None:
    """Answer a `ChildProcess`, with a line of JSON out for each line of JSON in."""
    global _progress_at
    # The pipes are for calls alone, whatever users' environments read or print.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    for function, arguments, timeout in map(json.loads, requests):
        _progress_at = None if timeout else time.monotonic()
        # This timer needs no GIL, so it can tell where any hang is.
        faulthandler.dump_traceback_later(timeout or _STALL_SECONDS, exit=True)
        try:
            reply = [pkgutil.resolve_name(function)(**arguments), None]
        except Exception as error:  # noqa: BLE001 (the parent raises it)
            reply = [None, describe_error(error)]
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply, default=os.fspath), file=replies, flush=True)


def report_progress(*_: object) -> None:
    """Put off the timeout of a call that was given none. Outside such a call, do nothing."""
    global _progress_at
    if _progress_at is not None and time.monotonic() - _progress_at > 1:
        _progress_at = time.monotonic()
        faulthandler.dump_traceback_later(_STALL_SECONDS, exit=True)
