import os
import time
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import pytest

from hairpin import activity
from hairpin.distributed import helpers
from hairpin.distributed.process import CallError
from hairpin.errors import InputError


@pytest.fixture
def slow(monkeypatch):
    """Makes each item seem to take a second, and gives the jobs that are then delegated."""
    jobs, clock = [], iter(range(10**6))
    monkeypatch.setattr(time, "thread_time", lambda: next(clock))
    monkeypatch.setattr(helpers, "delegate", lambda x: jobs.append((x, job := Future())) or job)
    return jobs


def test_a_helper_works_in_another_process_and_outlasts_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_HELPERS", "1")
    monkeypatch.setattr(helpers, "_IDLE_SECONDS", 0.01)
    code = f"import os; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    failed, done = helpers.delegate(partial(int, "x")), helpers.delegate(partial(exec, code))
    threads = list(helpers._threads)
    done.result(60)
    assert isinstance(failed.exception(), CallError)
    assert int(Path(tmp_path / "pid").read_text()) != os.getpid()
    for thread in threads:
        thread.join(60)
    assert not helpers._threads


def test_slow_work_is_offered_from_the_far_end_and_still_all_done_in_order(slow):
    done = []
    results = helpers.map_with_helpers(lambda x: done.append(x) or -x, range(6), "counting")
    assert list(results) == [0, -1, -2, -3, -4, -5]
    assert all(job.cancelled() for _, job in slow)
    for work, _ in slow:
        work()
    assert done == [0, 1, 2, 3, 4, 5, 5, 4, 3, 2]


def test_an_error_is_raised_here_and_withdraws_the_jobs(slow):
    with pytest.raises(ZeroDivisionError):
        list(helpers.map_with_helpers(lambda x: 1 / (x - 3), range(9), "dividing"))
    assert len(slow) == 2
    assert all(job.cancelled() for _, job in slow)


def test_quick_work_starts_no_helper(monkeypatch):
    monkeypatch.setattr(helpers, "delegate", pytest.fail)
    assert sum(helpers.map_with_helpers(abs, range(100), "adding")) == 4950


def test_a_long_wait_is_reported_to_its_end(monkeypatch):
    heard = []
    monkeypatch.setattr(activity, "listeners", [lambda *said: heard.append(said)])
    monkeypatch.setattr(helpers, "_UNNOTICED_SECONDS", -1)
    list(helpers.map_with_helpers(abs, range(2), "reading"))
    assert heard == [(0, "reading: 0 of 2"), (0.5, "reading: 1 of 2"), (None, "")]


@pytest.mark.parametrize(
    ("cores", "variables", "count"),
    [
        (1, {}, 0),
        (2, {}, 1),
        (64, {}, 3),
        (64, {"LOCAL_RANK": "1"}, 0),
        (1, {"HAIRPIN_HELPERS": "5"}, 5),
    ],
)
def test_helpers_take_the_spare_cores(monkeypatch, cores, variables, count):
    monkeypatch.setattr(helpers, "available_cores", lambda: cores)
    for name, value in ({"HAIRPIN_HELPERS": ""} | variables).items():
        monkeypatch.setenv(name, value)
    assert helpers.count_helpers() == count


def test_a_number_of_helpers_that_is_none_is_refused(monkeypatch):
    monkeypatch.setenv("HAIRPIN_HELPERS", "many")
    with pytest.raises(InputError, match="HAIRPIN_HELPERS must be a whole number"):
        helpers.count_helpers()
