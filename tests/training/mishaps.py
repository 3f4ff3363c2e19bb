"""Runs commands to which something happens, each in a fork of this warmed-up process.

Each line of input is an order, and each line of output what came of it. A mishap strikes at the
command's `at`-th change to a file under the working folder.
"""

import errno
import json
import os
import resource
import signal
import sys
import threading
import traceback
from pathlib import Path

from hairpin.cli import main

CHANGES = {"open", "os.mkdir", "os.remove", "os.rename", "os.truncate"}


def strike(mishap, amount):
    if mishap == "fill":  # from now on, the system refuses to let a file grow beyond `amount`
        resource.setrlimit(resource.RLIMIT_FSIZE, (amount, amount))
    elif amount:
        threading.Timer(amount, os.kill, [os.getpid(), signal.SIGKILL]).start()
    else:
        os.kill(os.getpid(), signal.SIGKILL)


def watch(changes, mishap=None, at=None, amount=0):
    def on_event(event, details):
        if event not in CHANGES or isinstance(details[0], int):
            return
        if event == "open" and not details[2] & (os.O_WRONLY | os.O_RDWR):
            return
        path = os.path.relpath(details[0])
        if path.startswith(".."):
            return
        changes.append(f"{event} {path}")
        if len(changes) - 1 == at:
            strike(mishap, amount)
        is_full = mishap == "fill" and len(changes) > at and not amount
        if is_full and event == "os.mkdir" and not Path(path).exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    sys.addaudithook(on_event)


def in_a_fork(folder, arguments, **mishap):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        status, changes = 70, []
        try:
            os.dup2(writing, 2)
            sys.stdout = sys.stderr = os.fdopen(writing, "w", 1, encoding="utf-8")
            os.chdir(folder)
            watch(changes, **mishap)
            status = main(arguments)
            print("\0" + json.dumps(changes), flush=True)
        except BaseException:  # noqa: BLE001 (a fork must never return)
            traceback.print_exc()
        os._exit(status)
    os.close(writing)
    with os.fdopen(reading, encoding="utf-8") as pipe:
        output, _, changes = pipe.read().partition("\0")
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {"status": status, "output": output, "changes": changes}


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    assert main(sys.argv[1:]) == 0
    sys.stdout.flush()
    for line in sys.stdin:
        print(json.dumps(in_a_fork(**json.loads(line))), file=replies, flush=True)
    os._exit(0)  # unloading torch takes a second
