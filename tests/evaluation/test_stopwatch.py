import time

from numba.core.compiler_lock import global_compiler_lock

from hairpin.evaluation.stopwatch import stopwatch


def test_time_under_the_compilers_lock_is_left_out():
    began = time.perf_counter()
    with stopwatch() as took:
        time.sleep(0.02)
        with global_compiler_lock:
            time.sleep(0.1)
    assert 0.01 < took.seconds < time.perf_counter() - began - 0.09
