"""How fast a video is made, and in how much memory."""

import logging
import math
import mmap
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from hairpin.bench.figures import Figure
from hairpin.config.loading import load_config
from hairpin.config.video import VideoSettings
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.maps.sets import unseen_maps
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.scripted import builtin_policy
from hairpin.render.video import choose_clips, render_driving
from hairpin.sim.simulator import Simulator

logger = logging.getLogger("hairpin")

_TILES, _FRAMES_A_SECOND = 4, 60  # about as many as are drawn in one
_PAGES = Path("/proc/self/statm")


def measure(seconds: float) -> Iterator[Figure]:
    """With the preset's network in the panel."""
    for preset, driver in ("race", "pure-pursuit"), ("town", "idm"):
        rate, megabytes = time_video(preset, driver, math.ceil(_FRAMES_A_SECOND * seconds))
        yield Figure(f"{preset} video", rate, f"times real time, for {_TILES} tiles")
        if megabytes is not None:
            yield Figure(f"{preset} video memory", megabytes, "MB added, at the most")


def time_video(preset: str, driver: str, steps: int) -> tuple[float, float | None]:
    """Times real time, and megabytes added. A scripted `driver` makes the episodes last."""
    config = load_config(preset, {"sim.race.ticks": steps, "sim.traffic.ticks": steps})
    scenes = unseen_maps(config.maps, _TILES)[:_TILES]
    with Simulator(scenes, config.sim, worlds=_TILES, policy_frames=True) as sim:
        records = run_episodes(sim, builtin_policy(driver), assign(_TILES, _TILES, 0, "video"))
        network = ActorCritic(sim.observation_space, sim.action_space, config.network)
    policy, clips = NetworkPolicy(network, config.sim.camera.view), choose_clips(records, _TILES)
    with tempfile.TemporaryDirectory() as folder:
        path, glimpse = Path(folder) / "video.mp4", VideoSettings(seconds=0.5, tile_width=320)
        render_driving(path, clips[:1], scenes, config.sim, glimpse, policy)  # compiles the kernels
        began = time.perf_counter()
        added = _memory_added(
            lambda: render_driving(path, clips, scenes, config.sim, VideoSettings(), policy)
        )
        spent = time.perf_counter() - began
    shown = max(len(clip.followed.actions) for clip in clips) * config.sim.step_seconds
    return shown / spent, added


def _memory_added(work: Callable[[], None]) -> float | None:
    """The most resident megabytes during `work`, less those before it."""
    if not _PAGES.exists():
        logger.info("Memory is not measured on this system.")
        work()
        return None

    def resident() -> float:
        return int(_PAGES.read_text().split()[1]) * mmap.PAGESIZE / 1e6

    before = most = resident()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        while not wait([job], timeout=0.05).done:
            most = max(most, resident())
        job.result()
    return most - before
