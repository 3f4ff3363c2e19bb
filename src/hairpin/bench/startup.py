"""How long a new process takes to answer, and to begin training."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hairpin.bench.figures import Figure
from hairpin.errors import HairpinError
from hairpin.runs.folder import RunFolder

_HAIRPIN = sys.executable, "-m", "hairpin"
_PRESETS = "race", "traffic"


def measure(seconds: float) -> Iterator[Figure]:
    yield Figure("hairpin --help", 1000 * help_seconds(seconds), "ms")
    for preset in _PRESETS:
        first_step(preset)  # compiles whatever kernels and maps the cache lacks
        yield Figure(f"{preset} start", first_step(preset), "s to the first update, once compiled")


def measure_compiling(seconds: float) -> Iterator[Figure]:
    """These take as long as they take."""
    for preset in _PRESETS:
        with tempfile.TemporaryDirectory() as cache:
            spent = first_step(preset, HAIRPIN_CACHE=cache)
        yield Figure(f"{preset} first start", spent, "s to the first update, with an empty cache")


def help_seconds(seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        subprocess.run([*_HAIRPIN, "--help"], stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def first_step(setup: str, **variables: str) -> float:
    """Seconds until `hairpin train` has logged an update."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        run, began = RunFolder(Path(folder) / "run"), time.perf_counter()
        command = [*_HAIRPIN, "train", setup, "--out", str(run.path), "--background.mode", "off"]
        environment = os.environ | variables
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
            try:
                while process.poll() is None and not _has_logged(run):
                    time.sleep(0.02)
                spent = time.perf_counter() - began
            finally:
                process.kill()
        if not _has_logged(run):
            output.seek(0)
            said = output.read().decode(errors="replace")
            raise HairpinError(f"Training did not start: {said.strip()}")
    return spent


def _has_logged(run: RunFolder) -> bool:
    return run.metrics_file.exists() and run.metrics_file.stat().st_size > 0
