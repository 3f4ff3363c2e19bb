"""Helper processes, which fill the disk cache on the cores that a start would leave idle.

Nothing depends on them. This process still does all of its work in order, and finds in the cache
whatever a helper has done first. So a helper returns nothing, and its errors need no handling: this
process meets the same ones, and reports them.
"""

import base64
import logging
import math
import multiprocessing
import os
import pickle
import statistics
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from hairpin.activity import end_activity, report_activity
from hairpin.distributed.cores import available_cores
from hairpin.distributed.process import HELPERS_VARIABLE, ChildProcess
from hairpin.errors import InputError
from hairpin.garbage import paused_collector

logger = logging.getLogger("hairpin")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_HELPERS = 3  # by default, since each takes some 300 MB
_IDLE_SECONDS = 3.0  # after which a helper ends
_START_SECONDS = 1.0  # that a helper takes to start
_LONGEST_JOB_SECONDS = 5.0
_UNNOTICED_SECONDS = 0.2
_RECENT = 9  # items, by which the time for the rest is estimated

_jobs: deque[tuple[Future[None], Callable[[], object]]] = deque()
_changed = threading.Condition()
_threads: set[threading.Thread] = set()


def count_helpers() -> int:
    """Count the helpers that may run. A process that is one of many has none."""
    if given := os.environ.get(HELPERS_VARIABLE):
        if not given.strip().isdecimal():
            raise InputError(f"{HELPERS_VARIABLE} must be a whole number, not {given!r}.")
        return int(given)
    if multiprocessing.parent_process() or os.environ.get("LOCAL_RANK", "0") != "0":
        return 0
    return min(available_cores() - 1, _MOST_HELPERS)


def delegate(work: Callable[[], object]) -> Future[None]:
    """Have the next free helper do some picklable work, unless the future is cancelled first."""
    job: Future[None] = Future()
    if not (most := count_helpers()):
        job.cancel()
        return job
    with _changed:
        _jobs.append((job, work))
        _changed.notify()
        if len(_threads) < most:
            _threads.add(thread := threading.Thread(target=_feed_helper, daemon=True))
            thread.start()
    return job


def map_with_helpers(
    work: Callable[[_Item], _Result], items: Sequence[_Item], activity: str
) -> Iterator[_Result]:
    """Map `work`, which caches its results. If it proves slow, helpers start from the far end."""
    recent: deque[float] = deque(maxlen=_RECENT)
    jobs: dict[int, Future[None]] = {}
    shown_from = time.monotonic() + _UNNOTICED_SECONDS
    try:
        for index, item in enumerate(items):
            if time.monotonic() > shown_from:
                report_activity(f"{activity}: {index:,} of {len(items):,}", index / len(items))
            if index in jobs:
                jobs[index].cancel()
            began = time.thread_time()  # A busy machine would gain nothing from helpers.
            result = work(item)
            recent.append(time.thread_time() - began)
            each, left = statistics.median_low(recent), len(items) - index - 1
            worthwhile = _UNNOTICED_SECONDS if _threads else _START_SECONDS
            if index and not jobs and each * left > worthwhile:
                # A few large jobs keep helpers busier, since feeding them has to wait for the GIL.
                size = math.ceil(min(left / (2 * count_helpers() + 2), _LONGEST_JOB_SECONDS / each))
                for first in reversed(range(index + 1, len(items), size)):
                    share = items[first : first + size]
                    jobs[first] = delegate(partial(_work_backwards, work, share))
            yield result
    finally:
        for job in jobs.values():
            job.cancel()
        if time.monotonic() > shown_from:
            end_activity()


@paused_collector()
def _work_backwards(work: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Going against the parent, a helper repeats at most one item where the two meet."""
    for item in reversed(items):
        work(item)


def _feed_helper() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="hairpin-", ignore_cleanup_errors=True) as scratch,
        closing(ChildProcess(Path(scratch))) as helper,
    ):
        for job, work in iter(_wait_for_job, None):
            if not job.set_running_or_notify_cancel():
                continue
            try:
                helper.call(_run_job, {"pickled": base64.b64encode(pickle.dumps(work)).decode()})
            except Exception as error:  # noqa: BLE001 (see the top of this file)
                logger.debug("A helper failed: %s", error)
                job.set_exception(error)
            else:
                job.set_result(None)


def _wait_for_job() -> tuple[Future[None], Callable[[], object]] | None:
    with _changed:
        if _changed.wait_for(lambda: _jobs, _IDLE_SECONDS):
            return _jobs.popleft()
        _threads.remove(threading.current_thread())
        return None


def _run_job(pickled: str) -> None:
    """Do the work that has come down the pipe from this process's parent."""
    pickle.loads(base64.b64decode(pickled))()
