"""What a benchmark takes and gives, and how work is timed."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple


class Options(NamedTuple):
    seconds: float
    """Each measurement lasts this long, once it is set up."""
    maps: Sequence[str] = ()
    onnx: Path | None = None


class Measurement(NamedTuple):
    name: str
    value: float
    unit: str


def measure_rate(work: Callable[[], float], seconds: float) -> float:
    """Return units a second, where `work` says how many it did. Its first call is not timed."""
    work()
    began, units = time.perf_counter(), work()
    while (spent := time.perf_counter() - began) < seconds:
        units += work()
    return units / spent
