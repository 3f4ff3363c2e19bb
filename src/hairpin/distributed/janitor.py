"""A process that waits for its parent to end, however it does, and clears up after it.

A child cannot be relied on for that: it may be stuck in code that never lets go of the GIL.
This file is run by its path and imports nothing of Hairpin, so that it starts at once. Its argument
is the folder to remove, and each line of its input is the id of the present child, or 0.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path


def kill(leader: int) -> None:
    """End a process, with whatever it has started where the system has process groups."""
    with contextlib.suppress(OSError):  # it has ended already
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def main(scratch: Path) -> None:
    child = 0
    for line in sys.stdin:
        child = int(line)
    if child:
        kill(child)
    for _ in range(50):  # Windows keeps files until the process that holds them has gone
        shutil.rmtree(scratch, ignore_errors=True)
        if not scratch.exists():
            break
        time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
