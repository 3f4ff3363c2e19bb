"""Collecting experience in other threads while the calling one learns."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from threading import Event

from hairpin.algorithms.base import RunContext
from hairpin.config.schema import Config
from hairpin.envs.contract import Environment
from hairpin.loading.environments import make_training_environment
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


def open_training_environments(
    context: RunContext, config: Config, worlds: int
) -> list[Environment]:
    """Open this rank's `worlds`, in two halves if collecting is to overlap learning.

    With halves, a thread that has finished its update can take over some of the collecting. Only
    Hairpin's own simulator is known to be safe in any thread, and Apple's GPU is not.
    """
    threads, device, group = config.threads or 1, context.device.type, context.group
    can_overlap = config.env.capabilities.takes_maps and device != "mps"
    # All ranks overlap or none does, or they would wait for each other in different places.
    can_overlap &= config.ppo.worlds >= 2 * group.size
    can_overlap &= not config.checkpoint.fresh_layout
    sizes = [worlds]
    if config.ppo.overlap and can_overlap and (threads > 1 or device == "cuda"):
        sizes = [worlds // 2, worlds - worlds // 2]
        training = config.training.model_copy(update={"pool": -(-config.training.pool // 2)})
        each = {"threads": max(threads // 2, 1), "training": training}
        config = config.model_copy(update=each)
    envs = []
    for half, count in enumerate(sizes):
        shard = group.rank * len(sizes) + half, group.size * len(sizes)
        env = make_training_environment(config, context.split.training, count, *shard)
        envs.append(context.stack.enter_context(closing(env)))
    return envs
