"""A process that waits for its parent to end, then kills the parent's child and removes a folder.

The child cannot be relied on for that: it may be stuck in code that never lets go of the GIL.
This file is run by its path and imports nothing of Hairpin, so that it starts at once.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path


def kill(pid: int) -> None:
    """End a process, with whatever it has started where the system has process groups."""
    with contextlib.suppress(OSError):  # it has ended already
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def main(pid: str, scratch: str = "") -> None:
    sys.stdin.read()  # the system closes the pipe however the parent ends
    kill(int(pid))
    for _ in range(50):  # Windows keeps files until the process that holds them has gone
        if not (scratch and Path(scratch).exists()):
            break
        shutil.rmtree(scratch, ignore_errors=True)
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
