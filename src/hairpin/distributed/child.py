"""A process that does jobs and never outlives this one. Slow to start, it is kept between jobs."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from hairpin.distributed import janitor

logger = logging.getLogger("hairpin")

_GRACE_SECONDS = 5.0  # for the process to start, and to say by itself where it hangs
_LONGEST_OUTPUT = 20_000
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Child:
    """One thread calls `attempt` and `close`. Any other may call `abandon`."""

    def __init__(self, command: list[str], scratch: Path, priority: str = "normal") -> None:
        """`command` is a module that calls `worker.serve`, and its arguments."""
        self.command, self.scratch, self.priority = command, scratch, priority
        self.output = scratch / "output.txt"
        self.process: subprocess.Popen[bytes] | None = None
        self.abandoned, self.lock = False, threading.RLock()
        self.janitor = _spawn(["-I", janitor.__file__, str(scratch)])

    def attempt(self, name: str, folder: Path, timeout: float) -> str | None:
        """Run a job, and return what went wrong if anything did."""
        with self.lock:
            if self.abandoned:
                return "It was not begun."
            if self.process is not None and self.process.poll() is not None:
                self._reap()
            process = self.process = self.process or self._start()
        began, printed = time.monotonic(), self.output.stat().st_size
        deadline = threading.Timer(timeout + _GRACE_SECONDS, janitor.kill, [process.pid])
        deadline.daemon = True
        deadline.start()
        _tell(process, json.dumps({"name": name, "folder": str(folder), "timeout": timeout}))
        assert process.stdout is not None
        reply = process.stdout.readline()
        deadline.cancel()
        if reply.endswith(b"\n"):
            error: str | None = json.loads(reply)["error"]
            return error
        status = self._reap()
        cause = f"Its process died with status {status}."
        if time.monotonic() - began >= timeout:
            cause = f"It timed out after {timeout:g} s."
            if self.priority != "normal":
                cause += f" At background.priority {self.priority}, it may have had little of them."
        last_words = self.output.read_bytes()[printed:][-_LONGEST_OUTPUT:].decode(errors="replace")
        return f"{cause}\n{last_words}".strip()

    def abandon(self) -> None:
        with self.lock:
            self.abandoned = True
            if self.process is not None:
                janitor.kill(self.process.pid)

    def close(self) -> None:
        """Also removes the scratch folder."""
        if self.process is not None:
            self._reap()
        self.janitor.communicate()

    def _start(self) -> "subprocess.Popen[bytes]":
        variables = dict.fromkeys(_THREAD_LIMITS, "1")
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        variables["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        with self.output.open("ab") as output:
            process = _spawn(
                ["-P", "-u", "-m", *self.command],
                self.priority,
                stdout=subprocess.PIPE,
                stderr=output,
                env=os.environ | variables,
            )
        _tell(self.janitor, str(process.pid))
        return process

    def _reap(self) -> int:
        with self.lock:
            process, self.process = self.process, None
        assert process is not None
        janitor.kill(process.pid)
        _tell(self.janitor, "0")
        with process:
            return process.wait()


def _spawn(
    arguments: list[str], priority: str = "normal", **options: Any
) -> "subprocess.Popen[bytes]":
    """Python in a process group of its own, which a Ctrl-C meant for this one does not reach.

    Not in a session of its own: Linux shares time equally among those, whatever their priority.
    """
    if sys.platform == "win32":
        classes = {
            "idle": subprocess.IDLE_PRIORITY_CLASS,
            "low": subprocess.BELOW_NORMAL_PRIORITY_CLASS,
        }
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP | classes.get(priority, 0)
    else:
        options["process_group"] = 0
    command = [sys.executable, *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, **options)
    if sys.platform != "win32" and priority != "normal":
        _lower_priority(process.pid, priority)
    return process


def _lower_priority(pid: int, priority: str) -> None:
    """A merely nice process still takes turns on a core, while torch's other threads spin."""
    try:
        own = os.getpriority(os.PRIO_PROCESS, 0)
        os.setpriority(os.PRIO_PROCESS, pid, 19 if priority == "idle" else min(own + 10, 19))
        if priority == "idle" and hasattr(os, "SCHED_IDLE"):
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
    except OSError as error:
        logger.warning("A child process's priority could not be lowered: %s.", error.strerror)


def _tell(process: "subprocess.Popen[bytes]", line: str) -> None:
    assert process.stdin is not None
    with contextlib.suppress(OSError):  # a dead child is noticed by its silence
        process.stdin.write(line.encode() + b"\n")
