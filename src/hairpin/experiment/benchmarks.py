"""Speed measurements. They mean something only on a machine that is otherwise idle."""

import importlib.util
import logging
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium

from hairpin.errors import InputError, suggestion
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.search_benchmark import simulation_rate
from hairpin.experiment.serve_benchmark import lockstep_rate, real_time_rate
from hairpin.experiment.setups import load_config
from hairpin.experiment.simulators import make_simulator
from hairpin.experiment.training import train
from hairpin.experiment.video_benchmark import time_video
from hairpin.experiment.workers.benchmark import training_pace
from hairpin.policy.scripted import PurePursuit

logger = logging.getLogger("hairpin")


class Figure(NamedTuple):
    name: str
    value: float
    unit: str


def run_benchmarks(name: str | None, seconds: float) -> list[Figure]:
    if name is not None and name not in _BENCHMARKS:
        raise InputError(f"There is no benchmark '{name}'. {suggestion(name, _BENCHMARKS)}")
    if not 0 < seconds <= 3600:
        raise InputError(f"seconds should be above 0 and at most 3600, not {seconds}.")
    figures: list[Figure] = []
    on_request = "background", "video", "workers", "serve"
    quick = [each for each in _BENCHMARKS if each not in on_request]
    for each in [name] if name else quick:
        logger.info("Measuring %s.", each)
        figures += _BENCHMARKS[each](seconds)
    return figures


def _sensor(sensor: str, seconds: float) -> Iterator[Figure]:
    """Whole steps through Python, on one thread, with cars lapping between the barriers."""
    few_maps = {"maps.generated": 64}
    with make_simulator("race", worlds=64, sensor=sensor, threads=1, overrides=few_maps) as sim:
        driver = PurePursuit()
        driver.bind(sim)
        step, spent, steps = sim.reset(), 0.0, 0
        step = sim.step(driver.act(step.obs))
        while spent < seconds:
            actions = driver.act(step.obs)
            began = time.perf_counter()
            step = sim.step(actions)
            spent += time.perf_counter() - began
            steps += sim.num_agents
    yield Figure(sensor, steps / spent, "steps/s on one core")


def _search(seconds: float) -> Iterator[Figure]:
    for name, env_id in ("Pendulum", "Pendulum-v1"), ("racing", None):
        for trees in 64, 256:
            rate = simulation_rate(env_id, trees, seconds)
            yield Figure(f"{name} search, {trees} trees", rate, "simulations/s on one core")


def _training(seconds: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        rate = train("race", out=Path(folder) / "run", minutes=seconds / 10).steps_per_second
    yield Figure("training", rate, "steps/s of the race preset, validation included")
    if importlib.util.find_spec("stable_baselines3") is None:
        logger.info("To compare with Stable-Baselines3: pip install stable-baselines3")
        return
    theirs = _stable_baselines_rate()
    yield Figure("sb3", theirs, "steps/s of its default PPO on hairpin/Race-v0")
    yield Figure("training / sb3", rate / theirs, "times")


def _stable_baselines_rate() -> float:
    """Over one whole rollout and update."""
    from stable_baselines3 import PPO

    logger.info("Measuring one update of Stable-Baselines3, which takes a minute or two.")
    with closing(gymnasium.make("hairpin/Race-v0")) as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        model = PPO("CnnPolicy", env, device="cpu")
        began = time.perf_counter()
        model.learn(model.n_steps)
        return float(model.num_timesteps / (time.perf_counter() - began))


def _background(seconds: float) -> Iterator[Figure]:
    """The race preset without its scheduled jobs and with them, each for 36 times `seconds`."""
    jobs, rates = load_config("race").jobs, {}
    with tempfile.TemporaryDirectory() as folder:
        for mode in ("off", "process"):
            # Validation would blur the rates, and jobs that finish after training do not count.
            bare = {"checkpoint.count": 1, "validation.screen": 1, "validation.episodes": 1}
            changes = bare | {"background.mode": mode, "background.wait_seconds": 0}
            run = RunFolder(Path(folder) / mode)
            train("race", out=run.path, minutes=0.6 * seconds, overrides=changes)
            rows = run.read_metrics()
            end = max(index for index, row in enumerate(rows) if "time/fps" in row)
            rates[mode], minutes = rows[end]["time/fps"], rows[end]["time/time_elapsed"] / 60
    yield Figure("without jobs", rates["off"], "steps/s of the race preset")
    yield Figure("with jobs", rates["process"], "steps/s with its scheduled evaluations")
    yield Figure("throughput kept", 100 * rates["process"] / rates["off"], "%")
    for name in jobs:
        done = sum(f"{name}/episodes" in row for row in rows[:end])
        yield Figure(f"{name} jobs", done / minutes, "completed a minute, during training")


def _video(seconds: float) -> Iterator[Figure]:
    """Four tiles of 600 steps for each of `seconds`, with the preset's network in the panel."""
    for preset, driver in ("race", "pure-pursuit"), ("town", "idm"):
        rate, megabytes = time_video(preset, driver, math.ceil(600 * seconds))
        yield Figure(f"{preset} video", rate, "times real time, for 4 tiles")
        if megabytes is not None:
            yield Figure(f"{preset} video memory", megabytes, "MB added, at the most")


def _workers(seconds: float) -> Iterator[Figure]:
    """Two single-threaded workers against one, each for 4 times `seconds`."""
    for preset in "race", "traffic":
        one = training_pace(preset, 1, 4 * seconds)
        yield Figure(f"{preset}, 1 worker", one.steps_per_second, "steps/s")
        for batches, words in (
            (1, "sharing the preset's batches"),
            (2, "with batches twice the size"),
        ):
            two = training_pace(preset, 2, 4 * seconds, batches).steps_per_second
            yield Figure(f"{preset}, 2 workers", two / one.steps_per_second, f"times that, {words}")
        yield Figure(
            f"{preset} step", 1000 * one.seconds_per_gradient, "ms a gradient, for 1 worker"
        )
        yield Figure(f"{preset} gradient", one.gradient_bytes / 1000, "kB")


def _serve(seconds: float) -> Iterator[Figure]:
    yield Figure("lock-step", lockstep_rate(seconds), "JPEG frames/s to one client")
    yield Figure("real time", real_time_rate(16, seconds), "frames/s to each of 16 cars")
    yield Figure("flat out", real_time_rate(16, seconds, 1000), "the same, at any time scale")


_BENCHMARKS: dict[str, Callable[[float], Iterator[Figure]]] = {
    **{sensor: partial(_sensor, sensor) for sensor in ("camera", "lidar", "vector")},
    "search": _search,
    "training": _training,
    "background": _background,
    "video": _video,
    "workers": _workers,
    "serve": _serve,
}
