"""What every benchmark gives, and how work is timed."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str


def rate_of(work: Callable[[], float], seconds: float) -> float:
    """Units a second, where `work` says how many it did. Its first call may compile, untimed."""
    work()
    began, units = time.perf_counter(), work()
    while (spent := time.perf_counter() - began) < seconds:
        units += work()
    return units / spent
