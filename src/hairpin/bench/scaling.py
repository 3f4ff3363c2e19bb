"""The cost of each unit of work at ten times a preset's size, over that at its own size.

At 1, cost is linear. Under `_FULL_SECONDS` both sizes shrink, so that setting up stays brief too.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

from hairpin.bench.figures import Figure
from hairpin.bench.learners import training_rate
from hairpin.bench.sensors import stepping_rate
from hairpin.config.loading import load_config
from hairpin.envs.simulators import make_simulator
from hairpin.maps.generators.town import generate_town
from hairpin.maps.generators.track import generate_track

_FULL_SECONDS, _TIMES, _MAPS = 3.0, 10, 16


def measure(seconds: float) -> Iterator[Figure]:
    race, traffic = load_config("race"), load_config("traffic")
    cases: list[tuple[str, int, Callable[[int, float], dict[str, float]]]] = [
        ("race worlds", race.ppo.worlds, partial(_in_worlds, "race")),
        ("traffic worlds", traffic.ppo.worlds, partial(_in_worlds, "traffic")),
        ("race learner's worlds", race.ppo.worlds, _in_learners_worlds),
        ("agents a world", traffic.sim.traffic.spawn.vehicles[1], _in_agents),
        ("scenes", race.maps.generated, _in_scenes),
    ]
    for name, size, rates in cases:
        size = math.ceil(size * min(seconds / _FULL_SECONDS, 1))
        small, large = rates(size, seconds), rates(_TIMES * size, seconds)
        for unit, rate in small.items():
            title = f"{name}, {size} to {_TIMES * size}: {unit}"
            yield Figure(title, rate / large[unit], "times the cost of each")


def _in_worlds(preset: str, worlds: int, seconds: float) -> dict[str, float]:
    few_maps = {"maps.generated": _MAPS}
    with make_simulator(preset, worlds=worlds, threads=1, overrides=few_maps) as sim:
        return {"steps": stepping_rate(sim, seconds)}


def _in_learners_worlds(worlds: int, seconds: float) -> dict[str, float]:
    return {"steps": training_rate("race", 2 * seconds, {"ppo.worlds": worlds})}


def _in_agents(agents: int, seconds: float) -> dict[str, float]:
    """In the same town, which is then ten times as crowded."""
    crowd = {"sim.traffic.spawn.vehicles": [agents, agents], "sim.traffic.most_controlled": agents}
    with make_simulator("traffic", [generate_town(0)], 64, threads=1, overrides=crowd) as sim:
        return {"steps": stepping_rate(sim, seconds)}


def _in_scenes(count: int, seconds: float) -> dict[str, float]:
    """Copies have tables of their own, just as other tracks would."""
    tracks = [generate_track(seed) for seed in range(_MAPS)]
    scenes = [tracks[index % _MAPS].replace() for index in range(count)]
    make_simulator("race", tracks[:1], sensor="vector").close()  # loads the kernels
    began = time.perf_counter()
    with make_simulator("race", scenes, 256, sensor="vector", threads=1) as sim:
        spent = time.perf_counter() - began
        return {"set-up": count / spent, "steps": stepping_rate(sim, seconds)}
