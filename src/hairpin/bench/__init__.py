"""Speed measurements on generated maps. They mean something only on an otherwise idle machine."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from hairpin.bench import (
    background,
    learners,
    peers,
    realism,
    scaling,
    search,
    sensors,
    serve,
    startup,
    video,
    workers,
)
from hairpin.bench.figures import Figure
from hairpin.errors import InputError, suggestion

logger = logging.getLogger("hairpin")


class _Benchmark(NamedTuple):
    measure: Callable[[float], Iterator[Figure]]
    """Takes the seconds that each of its measurements is to last, once it is set up."""
    seconds: float = 3.0
    only_by_name: bool = False


_BENCHMARKS = {
    **{name: _Benchmark(partial(sensors.measure, name)) for name in sensors.SENSORS},
    **{name: _Benchmark(partial(learners.measure, name), 6) for name in learners.PRESETS},
    "search": _Benchmark(search.measure),
    "realism": _Benchmark(realism.measure),
    "startup": _Benchmark(startup.measure),
    "scaling": _Benchmark(scaling.measure),
    "peers": _Benchmark(peers.measure, 6),
    "compile": _Benchmark(startup.measure_compiling, only_by_name=True),
    # Long enough for the preset's first video to come due and be made.
    "background": _Benchmark(background.measure, 180, only_by_name=True),
    "video": _Benchmark(video.measure, 10, only_by_name=True),
    "serve": _Benchmark(serve.measure, only_by_name=True),
    "workers": _Benchmark(workers.measure, 10, only_by_name=True),
}


def run_benchmarks(name: str | None, seconds: float | None) -> list[Figure]:
    if name is not None and name not in _BENCHMARKS:
        raise InputError(f"There is no benchmark '{name}'. {suggestion(name, _BENCHMARKS)}")
    if seconds is not None and not 0 < seconds <= 3600:
        raise InputError(f"seconds should be above 0 and at most 3600, not {seconds}.")
    figures: list[Figure] = []
    for each, benchmark in _BENCHMARKS.items():
        if each == name or not (name or benchmark.only_by_name):
            logger.info("Measuring %s.", each)
            figures += benchmark.measure(seconds or benchmark.seconds)
    return figures
