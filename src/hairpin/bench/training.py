"""The speed of training: of each learner, of its start, and at scale."""

import logging
import math
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hairpin.bench.simulator import time_steps
from hairpin.bench.timing import Measurement, Options
from hairpin.config.loading import load_config
from hairpin.distributed.helpers import count_helpers
from hairpin.distributed.process import HELPERS_VARIABLE, start_python
from hairpin.envs.simulators import make_simulator
from hairpin.errors import HairpinError
from hairpin.maps.generators.town import generate_town
from hairpin.maps.generators.track import generate_track
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.runs.folder import RunFolder
from hairpin.sim.kernel_cache import COMPILING
from hairpin.training.launch import train

logger = logging.getLogger("hairpin")

UNITS = {
    "race": "steps/s of PPO",
    "traffic": "agent-steps/s of PPO",
    "imitate": "samples/s",
    "residual": "agent-steps/s of PPO",
    "alphazero": "decisions/s, with their search",
}
# A preset is measured with fewer maps and next to no validation.
_BARE = {
    "threads": 1,
    "maps.generated": 32,
    "maps.generated_validation": 2,
    "teacher.enabled": False,
    "clone.enabled": False,
    "training.generated": {"logs": 0},
    "checkpoint.count": 1,
    "validation.screen": 1,
    "validation.episodes": 1,
    "background.mode": "off",
    "trackers.report": False,
    "imitate.samples": 10_000,
    "imitate.patience": 10**6,
}
_HAIRPIN = "-m", "hairpin"
_FULL_SCALE_SECONDS, _SCALE, _SCALING_MAPS = 3.0, 10, 16


def measure_learner(preset: str, options: Options) -> Iterator[Measurement]:
    rate = time_training(preset, options.seconds)
    yield Measurement(f"{preset} training", rate, f"{UNITS[preset]}, on one thread")


def time_training(preset: str, seconds: float, changes: Mapping[str, Any] = {}) -> float:
    with train_briefly(preset, seconds, {**_BARE, **changes}) as run:
        return _read_steady_rate(run)


@contextmanager
def train_briefly(preset: str, seconds: float, changes: Mapping[str, Any]) -> Iterator[RunFolder]:
    """Yield a finished run, in a folder that is then deleted."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING or record.msg == COMPILING

    logger.addFilter(is_warning)
    try:
        with tempfile.TemporaryDirectory() as folder:
            run, base = RunFolder(Path(folder) / "run"), None
            if preset == "residual":
                base = train("imitate", out=Path(folder) / "base", steps=1, overrides=_BARE).run
            train(preset, out=run.path, minutes=seconds / 60, warm_start=base, overrides=changes)
            yield run
    finally:
        logger.removeFilter(is_warning)


def _read_steady_rate(run: RunFolder) -> float:
    """Return steps a second after the first quarter of the run, which has all the warming up."""
    rows = [row for row in run.read_metrics() if "time/fps" in row]
    first, last = rows[len(rows) // 4], rows[-1]
    spent = last["time/time_elapsed"] - first["time/time_elapsed"]
    return float((last["step"] - first["step"]) / spent if spent else last["time/fps"])


def measure_background(options: Options) -> Iterator[Measurement]:
    """Measure what the `race` preset's scheduled evaluations and videos cost its training."""
    preset, rates = load_config("race"), {}
    for mode in "off", "process":
        changes = {"background.mode": mode, "background.wait_seconds": 0}
        changes["maps.generated_validation"] = preset.maps.generated_validation
        with train_briefly("race", options.seconds, _BARE | changes) as run:
            rows = run.read_metrics()
        end = max(index for index, row in enumerate(rows) if "time/fps" in row)
        rates[mode], minutes = rows[end]["time/fps"], rows[end]["time/time_elapsed"] / 60
    yield Measurement("without jobs", rates["off"], "steps/s of the race preset")
    yield Measurement("with jobs", rates["process"], "steps/s with its scheduled evaluations")
    yield Measurement("throughput kept", 100 * rates["process"] / rates["off"], "%")
    for name in preset.jobs:
        done = sum(f"{name}/episodes" in row for row in rows[:end])
        yield Measurement(f"{name} jobs", done / minutes, "completed a minute, during training")


def measure_workers(options: Options) -> Iterator[Measurement]:
    """Measure the gain from a second worker, and what each further one would cost."""
    for preset in "race", "traffic":
        ppo = load_config(preset).ppo
        with train_briefly(preset, options.seconds, _BARE) as run:
            alone, weights = _read_steady_rate(run), load_checkpoint(run.best).network.parameters()
        yield Measurement(f"{preset}, 1 worker", alone, "steps/s")
        for batches, name in (1, "2 workers"), (2, "2 workers, doubled batches"):
            sizes = {"ppo.worlds": batches * ppo.worlds, "ppo.minibatch": batches * ppo.minibatch}
            together = time_training(preset, options.seconds, {"workers": 2, **sizes})
            yield Measurement(f"{preset}, {name}", together / alone, "times that")
        step = 1000 * ppo.minibatch / ppo.epochs / alone
        yield Measurement(
            f"{preset} step", step, "ms a gradient, collecting included, for 1 worker"
        )
        yield Measurement(f"{preset} gradient", sum(each.nbytes for each in weights) / 1000, "kB")


def measure_startup(options: Options) -> Iterator[Measurement]:
    times: list[float] = []
    while sum(times) < options.seconds:
        began = time.perf_counter()
        with start_python([*_HAIRPIN, "--help"], stdout=subprocess.DEVNULL) as process:
            if process.wait():
                raise HairpinError("`hairpin --help` failed.")
            times.append(time.perf_counter() - began)
    yield Measurement("hairpin --help", 1000 * statistics.median(times), "ms")
    for preset in "race", "traffic":
        time_first_update(preset)  # This makes whatever kernels and maps the cache lacks.
        spent = time_first_update(preset)
        yield Measurement(f"{preset} start", spent, "s to the first update, once compiled")


def measure_compiling(options: Options) -> Iterator[Measurement]:
    for preset in "race", "traffic":
        with tempfile.TemporaryDirectory() as cache:
            spent = time_first_update(preset, HAIRPIN_CACHE=cache)
        unit = "s to the first update, with an empty cache"
        yield Measurement(f"{preset} first start", spent, unit)


def time_first_update(setup: str, **variables: str) -> float:
    """Return the seconds until `hairpin train`, in a new process, has logged an update."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        run, began = RunFolder(Path(folder) / "run"), time.perf_counter()
        command = [*_HAIRPIN, "train", setup, "--out", str(run.path), "--background.mode", "off"]
        variables[HELPERS_VARIABLE] = str(count_helpers())
        with start_python(command, variables=variables, stdout=output, stderr=output) as process:
            while process.poll() is None and not run.read_metrics():
                time.sleep(0.02)
            spent = time.perf_counter() - began
        if not run.read_metrics():
            output.seek(0)
            said = output.read().decode(errors="replace")
            raise HairpinError(f"Training did not start: {said.strip()}")
    return spent


def measure_scaling(options: Options) -> Iterator[Measurement]:
    """Measure the cost of each unit of work at ten times a preset's size, where 1 is linear.

    For a short measurement both sizes shrink, so that setting up stays brief too.
    """
    race, traffic, seconds = load_config("race"), load_config("traffic"), options.seconds

    def in_worlds(preset: str, worlds: int) -> dict[str, float]:
        few_maps = {"maps.generated": _SCALING_MAPS}
        with make_simulator(preset, worlds=worlds, threads=1, overrides=few_maps) as sim:
            return {"steps": time_steps(sim, seconds)}

    def in_learners_worlds(worlds: int) -> dict[str, float]:
        return {"steps": time_training("race", 2 * seconds, {"ppo.worlds": worlds})}

    def in_agents(count: int) -> dict[str, float]:
        crowd = {"sim.traffic": {"spawn": {"vehicles": [count, count]}, "most_controlled": count}}
        with make_simulator("traffic", [generate_town(0)], 64, threads=1, overrides=crowd) as sim:
            return {"steps": time_steps(sim, seconds)}

    def in_scenes(count: int) -> dict[str, float]:
        tracks = [generate_track(seed) for seed in range(_SCALING_MAPS)]
        # Copies have tables of their own, just as other tracks would.
        scenes = [tracks[index % _SCALING_MAPS].replace() for index in range(count)]
        make_simulator("race", tracks[:1], sensor="vector").close()  # This loads the kernels.
        began = time.perf_counter()
        with make_simulator("race", scenes, 256, sensor="vector", threads=1) as sim:
            spent = time.perf_counter() - began
            return {"set-up": count / spent, "steps": time_steps(sim, seconds)}

    cases: list[tuple[str, int, Callable[[int], dict[str, float]]]] = [
        ("race worlds", race.ppo.worlds, partial(in_worlds, "race")),
        ("traffic worlds", traffic.ppo.worlds, partial(in_worlds, "traffic")),
        ("race learner's worlds", race.ppo.worlds, in_learners_worlds),
        ("agents a world", traffic.sim.traffic.spawn.vehicles[1], in_agents),
        ("scenes", race.maps.generated, in_scenes),
    ]
    for name, size, measure in cases:
        size = math.ceil(size * min(seconds / _FULL_SCALE_SECONDS, 1))
        small, large = measure(size), measure(_SCALE * size)
        for unit, rate in small.items():
            title = f"{name}, {size} to {_SCALE * size}: {unit}"
            yield Measurement(title, rate / large[unit], "times the cost of each")
