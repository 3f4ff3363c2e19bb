"""Each way of learning, as its preset has it, but with fewer maps and next to no validation."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hairpin.bench.figures import Figure
from hairpin.runs.folder import RunFolder
from hairpin.sim.kernel_cache import COMPILING
from hairpin.training.launch import train

logger = logging.getLogger("hairpin")

_UNITS = {
    "race": "steps/s of PPO",
    "traffic": "agent-steps/s of PPO",
    "imitate": "samples/s",
    "residual": "agent-steps/s of PPO",
    "alphazero": "decisions/s, with their search",
}
PRESETS = tuple(_UNITS)
_BARE = {
    "threads": 1,
    "maps.generated": 32,
    "maps.generated_validation": 2,
    "checkpoint.count": 1,
    "validation.screen": 1,
    "validation.episodes": 1,
    "background.mode": "off",
    "trackers.report": False,
    "imitate.samples": 10_000,
    "imitate.patience": 10**6,
}


def measure(preset: str, seconds: float) -> Iterator[Figure]:
    rate = training_rate(preset, seconds)
    yield Figure(f"{preset} training", rate, f"{_UNITS[preset]}, on one thread")


def training_rate(preset: str, seconds: float, changes: Mapping[str, Any] | None = None) -> float:
    with bare_run(preset, seconds, changes) as run:
        return steady_rate(run)


@contextmanager
def bare_run(
    preset: str, seconds: float, changes: Mapping[str, Any] | None = None
) -> Iterator[RunFolder]:
    """A finished run, in a folder that is then deleted."""
    with tempfile.TemporaryDirectory() as folder, _only_warnings():
        run, base = RunFolder(Path(folder) / "run"), None
        if preset == "residual":
            base = train("imitate", out=Path(folder) / "base", steps=1, overrides=_BARE).run
        overrides = {**_BARE, **(changes or {})}
        train(preset, out=run.path, minutes=seconds / 60, warm_start=base, overrides=overrides)
        yield run


@contextmanager
def _only_warnings() -> Iterator[None]:
    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING or record.msg == COMPILING

    logger.addFilter(is_warning)
    try:
        yield
    finally:
        logger.removeFilter(is_warning)


def steady_rate(run: RunFolder) -> float:
    """Steps a second after the first quarter of the run, which has all the warming up."""
    rows = [row for row in run.read_metrics() if "time/fps" in row]
    first, last = rows[len(rows) // 4], rows[-1]
    spent = last["time/time_elapsed"] - first["time/time_elapsed"]
    return float((last["step"] - first["step"]) / spent if spent else last["time/fps"])
