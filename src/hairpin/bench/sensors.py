"""Whole steps of the simulator through Python, on one thread, with scripted drivers."""

import time
from collections.abc import Iterator

from hairpin.bench.figures import Figure
from hairpin.envs.simulators import make_simulator
from hairpin.policy.scripted import builtin_policy
from hairpin.sim.simulator import Simulator

_IN_RACES, _IN_TRAFFIC = ("camera", "lidar", "vector"), ("vector", "points", "birdview")
SENSORS = tuple(dict.fromkeys(_IN_RACES + _IN_TRAFFIC))


def measure(sensor: str, seconds: float) -> Iterator[Figure]:
    if sensor in _IN_RACES:
        yield Figure(sensor, sensor_rate("race", sensor, seconds), "steps/s on one core")
    if sensor in _IN_TRAFFIC:
        name = f"{sensor} in traffic" if sensor in _IN_RACES else sensor
        yield Figure(name, sensor_rate("traffic", sensor, seconds), "agent-steps/s on one core")


def sensor_rate(preset: str, sensor: str, seconds: float) -> float:
    worlds = 64 if sensor in ("camera", "birdview") else 256
    few_maps = {"maps.generated": 32}
    with make_simulator(preset, worlds=worlds, sensor=sensor, threads=1, overrides=few_maps) as sim:
        return stepping_rate(sim, seconds)


def stepping_rate(sim: Simulator, seconds: float) -> float:
    """Steps a second of the agents that are active, leaving out the time that drivers take."""
    driver = builtin_policy("pure-pursuit" if sim.settings.task == "race" else "idm")
    driver.bind(sim)
    step = sim.step(driver.act(sim.reset().obs))
    deadline, spent, steps = time.perf_counter() + seconds, 0.0, 0
    while not steps or time.perf_counter() < deadline:
        actions = driver.act(step.obs)
        steps += int(step.active.sum())
        began = time.perf_counter()
        step = sim.step(actions)
        spent += time.perf_counter() - began
    return steps / spent
