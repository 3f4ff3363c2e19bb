"""Sharing a simulator's worlds among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

from hairpin.distributed.cores import available_cores

_FEWEST_WORLDS = 8  # for a thread; below this, waking it costs more than it saves


class Threads:
    """Plain threads share out the worlds, since kernels release the GIL.

    Unlike Numba's own thread pool, they tolerate several simulators running at once.
    """

    def __init__(self, worlds: int, threads: int | None) -> None:
        count = threads or max(min(available_cores(), worlds // _FEWEST_WORLDS), 1)
        count = min(count, worlds)
        bounds = [worlds * index // count for index in range(count + 1)]
        self.spans = [slice(start, stop) for start, stop in pairwise(bounds)]
        self.pool = ThreadPoolExecutor(max(count - 1, 1), "hairpin-sim")

    def run(self, work: Callable[[slice], None]) -> None:
        """Do the work on every span. On a busy machine, this thread takes any that none began."""
        if len(self.spans) == 1:
            work(self.spans[0])
            return
        given = [(self.pool.submit(work, span), span) for span in self.spans[1:]]
        try:
            work(self.spans[0])
            for future, span in reversed(given):
                if future.cancel():
                    work(span)
        finally:
            begun = [future for future, _ in given if not future.cancel()]
            wait(begun)
        for future in begun:
            future.result()

    def close(self) -> None:
        self.pool.shutdown()
