"""Collecting experience in other threads while the calling one learns."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

from hairpin.policy.devices import torch_threads


class Overlap:
    """Shares jobs among threads a step at a time, so that none idles while there is work.

    Threads wait by sleeping and never in step with each other, so a busy machine only slows them
    in proportion. Jobs that share nothing which changes give the same results in any order.
    """

    def __init__(self, threads: int) -> None:
        """`threads` counts the calling one."""
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "hairpin-collector")

    def run(
        self, jobs: Sequence[Iterator[None]], meanwhile: Callable[[], None] | None = None
    ) -> None:
        """Exhaust every job. This thread first calls `meanwhile`, and then helps with the jobs."""
        waiting, failed = deque(jobs), Event()

        def work(first: Callable[[], None] | None = None) -> None:
            try:
                if first is not None:
                    first()
                with torch_threads(1):
                    while not failed.is_set() and (job := take()):
                        if next(job, job) is not job:
                            waiting.append(job)
            except BaseException:
                failed.set()
                raise

        def take() -> Iterator[None] | None:
            try:
                return waiting.popleft()
            except IndexError:  # any job that is left has a thread
                return None

        helpers = min(self.threads - 1, len(jobs) - (meanwhile is None))
        futures = [self._pool.submit(work) for _ in range(helpers)]
        try:
            work(meanwhile)
        finally:
            wait(futures)
        for future in futures:
            future.result()
