"""The speed of the simulator, and of search, realism scores and videos, on one thread."""

import importlib.util
import itertools
import logging
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from hairpin.algorithms.alphazero import AlphaZero
from hairpin.algorithms.memory import resident_bytes
from hairpin.bench.timing import Measurement, Options, measure_rate
from hairpin.config.loading import load_config
from hairpin.config.video import VideoSettings
from hairpin.envs.simulators import make_simulator
from hairpin.errors import InputError
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.loading.environments import make_training_environment
from hairpin.maps.generators.log import generate_log
from hairpin.maps.loading import load_scenes
from hairpin.maps.scene import Scene
from hairpin.maps.sets import training_maps, unseen_maps
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.scripted import builtin_policy
from hairpin.render.video import choose_clips, render_driving
from hairpin.sim.simulator import Simulator

logger = logging.getLogger("hairpin")

SENSORS = {
    "camera": ("race",),
    "lidar": ("race",),
    "vector": ("race", "traffic"),
    "points": ("traffic",),
    "birdview": ("traffic",),
}
_DRIVERS = {"race": "pure-pursuit", "traffic": "idm"}
_FEW_MAPS = {"maps.generated": 32}
_SCORED_AGENTS = 8  # Waymo's scenes score up to that many, besides the recording car.
_TILES, _FRAMES_DRAWN_A_SECOND = 4, 60


def measure_sensor(sensor: str, options: Options) -> Iterator[Measurement]:
    scenes = load_scenes(options.maps) if options.maps else []
    presets = [x for x in SENSORS[sensor] if all(y.is_track == (x == "race") for y in scenes)]
    if not presets:
        raise InputError(f"`bench {sensor}` needs maps for {' or '.join(SENSORS[sensor])} alone.")
    for preset in presets:
        name = sensor if preset == SENSORS[sensor][0] else f"{sensor} in traffic"
        unit = "steps/s on one core" if preset == "race" else "agent-steps/s on one core"
        yield Measurement(name, time_sensor(preset, sensor, options.seconds, scenes), unit)


def time_sensor(preset: str, sensor: str, seconds: float, scenes: Sequence[Scene] = ()) -> float:
    worlds = 64 if sensor in ("camera", "birdview") else 256
    with make_simulator(
        preset, scenes or None, worlds, sensor=sensor, threads=1, overrides=_FEW_MAPS
    ) as sim:
        return time_steps(sim, seconds)


def time_steps(sim: Simulator, seconds: float) -> float:
    """Return steps a second of active agents, without the time that their scripted driver takes."""
    driver = builtin_policy(_DRIVERS[sim.settings.task])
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


def measure_search(options: Options) -> Iterator[Measurement]:
    for name, env_id in ("Pendulum", "Pendulum-v1"), ("racing", None):
        for trees in 64, 256:
            rate = _time_search(env_id, trees, options.seconds)
            yield Measurement(f"{name} search, {trees} trees", rate, "simulations/s on one core")


def _time_search(env_id: str | None, trees: int, seconds: float) -> float:
    """Return simulations a second, with the real steps between searches counted in."""
    config = load_config("alphazero", {"env.id": env_id, **_FEW_MAPS})
    scenes = () if env_id else training_maps(config.maps)
    with closing(make_training_environment(config, scenes, trees)) as env:
        network = ActorCritic(env.observation_space, env.action_space, config.network)
        learner = AlphaZero(env, NetworkPolicy(network), config.alphazero, config.search, 0, 1)
        decisions = measure_rate(lambda: len(learner.collect(4)["returns"]), seconds)
    return decisions * config.search.simulations


def measure_realism(options: Options) -> Iterator[Measurement]:
    if importlib.util.find_spec("hairpin.evaluation.wosac") is None:  # Users may delete it.
        logger.info("This installation lacks realism.")
        return
    from hairpin.evaluation.wosac import BASELINES, score_scene

    cases = []
    for scene in map(generate_log, range(4)):
        assert scene.log is not None
        scored = tuple(range(len(scene.log.ids))[:_SCORED_AGENTS])
        marked = scene.replace(log=replace(scene.log, to_predict=scored))
        cases.append((marked, BASELINES["constant-velocity"](marked)))
    turns = itertools.cycle(cases)
    rate = measure_rate(lambda: score_scene(*next(turns)) is not None, options.seconds)
    agents = sum(len(rollouts.agent_ids) for _, rollouts in cases) / len(cases)
    yield Measurement("realism", 1000 / rate, f"ms a scene of {agents:.0f} agents")


def measure_video(options: Options) -> Iterator[Measurement]:
    for preset in "race", "town":
        rate, megabytes = time_video(preset, math.ceil(_FRAMES_DRAWN_A_SECOND * options.seconds))
        yield Measurement(f"{preset} video", rate, f"times real time, for {_TILES} tiles")
        if megabytes is not None:
            yield Measurement(f"{preset} video memory", megabytes, "MB added, at the most")


def time_video(preset: str, steps: int) -> tuple[float, float | None]:
    """Return times real time, and the megabytes added.

    The preset's network fills the panel, and a scripted driver makes the episodes last.
    """
    config = load_config(preset, {"sim.race.ticks": steps, "sim.traffic.ticks": steps})
    scenes, driver = unseen_maps(config.maps, _TILES)[:_TILES], _DRIVERS[config.sim.task]
    with Simulator(scenes, config.sim, worlds=_TILES, policy_frames=True) as sim:
        records = run_episodes(sim, builtin_policy(driver), assign(_TILES, _TILES, 0, "video"))
        network = ActorCritic(sim.observation_space, sim.action_space, config.network)
    policy, clips = NetworkPolicy(network, config.sim.camera.view), choose_clips(records, _TILES)
    with tempfile.TemporaryDirectory() as folder:

        def render(settings: VideoSettings) -> None:
            render_driving(Path(folder) / "video.mp4", clips, scenes, config.sim, settings, policy)

        render(VideoSettings(seconds=0.5, tile_width=320))  # This compiles the kernels.
        began = time.perf_counter()
        added = _measure_memory(lambda: render(VideoSettings()))
        spent = time.perf_counter() - began
    shown = max(len(clip.followed.actions) for clip in clips) * config.sim.step_seconds
    return shown / spent, added


def _measure_memory(work: Callable[[], None]) -> float | None:
    """Return the most resident megabytes during `work`, less those before it."""
    if sys.platform != "linux":
        logger.info("Memory is not measured on this system.")
        work()
        return None

    before = most = resident_bytes()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        while not wait([job], timeout=0.05).done:
            most = max(most, resident_bytes())
        job.result()
    return (most - before) / 1e6
