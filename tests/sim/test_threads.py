import threading

import pytest

from hairpin.sim.threads import Threads


def test_the_caller_does_the_work_of_threads_that_get_no_turn():
    threads, release, done = Threads(9, 3), threading.Event(), []
    for _ in range(2):
        threads.pool.submit(release.wait)
    threads.run(lambda span: done.append((span.start, span.stop, threading.get_ident())))
    release.set()
    threads.close()
    assert sorted(done) == [(start, start + 3, threading.get_ident()) for start in (0, 3, 6)]


def test_an_error_in_another_thread_reaches_the_caller():
    threads, meeting = Threads(2, 2), threading.Barrier(2)

    def work(span):
        meeting.wait()
        if span.start:
            raise KeyError

    with pytest.raises(KeyError):
        threads.run(work)
    threads.close()
