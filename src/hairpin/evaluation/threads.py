"""Driving episodes in several threads, each with a simulator of its own.

Drawing frames and convolving them both release the GIL, and threads that never wait for each other
keep every core at work, also on a busy machine.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from threading import Event
from typing import NamedTuple

from hairpin.config.schema import Config
from hairpin.distributed.cores import available_cores
from hairpin.distributed.group import ProcessGroup
from hairpin.envs.contract import Environment
from hairpin.evaluation.rollout import Assignment, OnStep
from hairpin.loading.environments import make_environment
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.devices import find_device, torch_threads
from hairpin.policy.neural import BATCH
from hairpin.runs.records import EpisodeRecord

Job = Callable[[OnStep], list[EpisodeRecord]]
_SECONDS_BETWEEN_REPORTS = 0.05


class Share(NamedTuple):
    """These are the episodes of one thread, and where it drives them."""

    env: Environment
    plan: list[Assignment]


@contextmanager
def open_shares(
    config: Config,
    scenes: Sequence[Scene],
    plan: list[Assignment],
    driver: Policy,
    group: ProcessGroup,
    is_cropped: bool,
) -> Iterator[list[Share]]:
    """Open an environment for each thread that is of use. Its camera may draw cropped frames."""
    cores, parts = config.threads or available_cores(), [(scenes, plan)]
    threads = min(cores, math.ceil(len(plan) / BATCH))  # a smaller batch takes a network as long
    if threads > 1 and group.size == 1 and _suits_threads(config, driver):
        config = config.model_copy(update={"threads": cores // threads})
        parts = list(_divide_plan(scenes, plan, threads))
    with ExitStack() as stack:
        shares = []
        for used, own in parts:
            # Waves of one size, since the spare worlds of a short one are simulated all the same.
            episodes = max(group.share(len(own)), 1)
            worlds = math.ceil(episodes / math.ceil(episodes / config.evaluation.worlds))
            env = make_environment(config, used, worlds, learning=is_cropped)
            shares.append(Share(stack.enter_context(closing(env)), own))
        yield shares


def _suits_threads(config: Config, driver: Policy) -> bool:
    """Other sensors spend most of their time in Python, and users' code may expect one thread."""
    is_camera_race = driver.view is not None and config.task == "race" and not config.env.id
    has_own_code = config.imported_code or config.network.imported_code
    return is_camera_race and not has_own_code and find_device(config.device).type == "cpu"


def _divide_plan(
    scenes: Sequence[Scene], plan: list[Assignment], count: int
) -> Iterator[tuple[Sequence[Scene], list[Assignment]]]:
    """Yield even parts of a plan. Each has only the scenes that it needs, and indexes those."""
    entries, by_scene = entries_of(scenes), sorted(plan, key=lambda each: each.scene)
    for part in range(count):
        own = by_scene[len(plan) * part // count : len(plan) * (part + 1) // count]
        places = {scene: place for place, scene in enumerate(dict.fromkeys(x.scene for x in own))}
        used = LazyScenes(entries[scene] for scene in places)
        yield used, [each._replace(scene=places[each.scene]) for each in own]


def run_in_threads(jobs: Sequence[Job], on_step: OnStep) -> list[EpisodeRecord]:
    """Run the jobs at once. `on_step` is called in this thread, and an error anywhere stops all."""
    if len(jobs) == 1:
        return jobs[0](on_step)
    finished, stopping = [0] * len(jobs), Event()

    def note(job: int, count: int) -> None:
        if stopping.is_set():
            raise CancelledError
        finished[job] = count

    with torch_threads(1), ThreadPoolExecutor(len(jobs), "hairpin-evaluation") as pool:
        try:
            futures = [pool.submit(job, partial(note, index)) for index, job in enumerate(jobs)]
            running = set(futures)
            while running:
                done, running = wait(running, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                on_step(sum(finished))
        finally:
            stopping.set()
    return [record for future in futures for record in future.result()]
