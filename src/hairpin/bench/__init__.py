"""Speed measurements. They mean something only on an otherwise idle machine."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hairpin.bench import donkey, live, peers, simulator, success, training
from hairpin.bench.timing import Measurement, Options
from hairpin.errors import InputError, suggest

logger = logging.getLogger("hairpin")


class _Benchmark(NamedTuple):
    measure: Callable[[Options], Iterator[Measurement]]
    seconds: float = 3.0
    only_by_name: bool = False


_BENCHMARKS = {
    **{name: _Benchmark(partial(simulator.measure_sensor, name)) for name in simulator.SENSORS},
    **{name: _Benchmark(partial(training.measure_learner, name), 6) for name in training.UNITS},
    **{name: _Benchmark(partial(success.measure_preset, name), 6) for name in success.SUCCESS},
    "search": _Benchmark(simulator.measure_search),
    "realism": _Benchmark(simulator.measure_realism),
    "startup": _Benchmark(training.measure_startup),
    "scaling": _Benchmark(training.measure_scaling),
    "peers": _Benchmark(peers.measure_peers, 6),
    "compile": _Benchmark(training.measure_compiling, only_by_name=True),
    # This is long enough for the preset's first video to come due and be made.
    "background": _Benchmark(training.measure_background, 180, only_by_name=True),
    "video": _Benchmark(simulator.measure_video, 10, only_by_name=True),
    "serve": _Benchmark(donkey.measure_server, only_by_name=True),
    "live": _Benchmark(live.measure_live_page, 6, only_by_name=True),
    "laps": _Benchmark(donkey.measure_laps, 300, only_by_name=True),
    "workers": _Benchmark(training.measure_workers, 10, only_by_name=True),
}


def run_benchmarks(
    name: str | None, seconds: float | None, maps: Sequence[str] = (), onnx: Path | None = None
) -> list[Measurement]:
    """Run the named benchmark, or else all but the slow ones."""
    if name is not None and name not in _BENCHMARKS:
        raise InputError(f"There is no benchmark '{name}'. {suggest(name, _BENCHMARKS)}")
    if seconds is not None and not 0 < seconds <= 3600:
        raise InputError(f"seconds should be above 0 and at most 3600, not {seconds}.")
    if maps and name not in simulator.SENSORS:
        raise InputError("--maps is for the benchmark of a sensor, such as `bench points`.")
    if (name == "laps") != (onnx is not None):
        raise InputError("`bench laps` needs --onnx, and no other benchmark takes it.")
    results: list[Measurement] = []
    for each, benchmark in _BENCHMARKS.items():
        if each == name or not (name or benchmark.only_by_name):
            logger.info("Measuring %s.", each)
            results += benchmark.measure(Options(seconds or benchmark.seconds, maps, onnx))
    return results
