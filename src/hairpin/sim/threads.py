"""Sharing worlds out among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

from hairpin.distributed.cores import available_cores

_FEWEST_WORLDS = 8  # below this, waking a thread costs more than it saves


class WorldThreads:
    """Plain threads over kernels that release the GIL.

    Unlike Numba's own thread pool, they tolerate several simulators running at once.
    """

    def __init__(self, worlds: int, threads: int | None) -> None:
        count = threads or max(min(available_cores(), worlds // _FEWEST_WORLDS), 1)
        count = min(count, worlds)
        bounds = [worlds * index // count for index in range(count + 1)]
        self.spans = [slice(start, stop) for start, stop in pairwise(bounds)]
        self.pool = ThreadPoolExecutor(max(count - 1, 1), "hairpin-sim")

    def run(self, work: Callable[[slice], None]) -> None:
        futures = [self.pool.submit(work, span) for span in self.spans[1:]]
        try:
            work(self.spans[0])
        finally:
            if futures:
                wait(futures)
        for future in futures:
            future.result()

    def close(self) -> None:
        self.pool.shutdown()
