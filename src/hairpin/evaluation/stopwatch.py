"""Wall time that leaves out compiling, which only a first use pays for."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from numba.core.event import TimingListener, install_listener


@dataclass
class Reading:
    seconds: float = 0.0


@contextmanager
def stopwatch() -> Iterator[Reading]:
    """The reading is made when the block ends."""
    reading, compiling, began = Reading(), TimingListener(), time.perf_counter()
    # Numba holds this lock to compile a kernel, and to load one from its cache.
    with install_listener("numba:compiler_lock", compiling):
        yield reading
    reading.seconds = time.perf_counter() - began - (compiling.duration if compiling.done else 0)
