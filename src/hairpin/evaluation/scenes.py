"""Which scenes a config is tested on, which episodes each gets, and which ones records name."""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from hairpin.config.maps import MapSettings, is_built_in
from hairpin.config.schema import Config
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.traffic import DriverSettings, TrafficSettings, VarietySettings
from hairpin.errors import InputError
from hairpin.evaluation.rollout import Assignment, assign
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.loading import distinguish_variants
from hairpin.maps.routes import routes_through
from hairpin.maps.scene import Scene
from hairpin.maps.sets import are_generated, read_maps, split_maps, unseen_maps, with_fingerprints
from hairpin.runs.records import EpisodeRecord
from hairpin.sharing import is_withheld
from hairpin.sim.traffic import logs

_MOST_IN_MEMORY = 512


def scenes_to_test(config: Config, held_out: Collection[str] = ()) -> Sequence[Scene]:
    """Find the test scenes. A policy's `held_out` stays the same when its folders gain maps."""
    settings = config.maps
    if not config.env.capabilities.takes_maps:
        return scenes_in((), config)
    _check_paths_given(settings)
    if not (held_out and holds_out(settings)):
        return scenes_in(unseen_maps(settings, config.evaluation.episodes), config)
    lost = [x for x in settings.train if not (is_built_in(x) or Path(x).exists())]
    found = () if lost else with_fingerprints(read_maps(settings.train, settings), held_out)
    if not found:
        raise InputError(
            "The maps that were held out for the test, at the scale they had, are not found in "
            f"{', '.join(lost or settings.train)}. Say where the training maps are with "
            f"--maps.train PATH, name others with --maps PATH, or test on generated ones with "
            f"--maps.generator {settings.generator}."
        )
    return scenes_in(LazyScenes(distinguish_variants(entries_of(found))), config)


def holds_out(settings: MapSettings) -> bool:
    return bool(settings.train and settings.test_share and not settings.test)


def scenes_in(maps: Sequence[Scene], config: Config) -> Sequence[Scene]:
    """Return the maps themselves, or routes through them, at least one for each named town."""
    if config.sim.traffic.start != "route":
        if config.maps.routes:
            raise InputError("A route file is for --suite routes.")
        return maps
    if not config.env.capabilities.takes_maps:
        raise InputError(f"Routes are driven in Hairpin's simulator, not in {config.env.id}.")
    fewest = 0 if are_generated(maps) else len(maps)
    return routes_through(maps, config.maps, max(config.evaluation.episodes, fewest))


def validation_maps(settings: MapSettings) -> Sequence[Scene]:
    # The generated training maps have no bearing on them, so one is enough.
    return split_maps(settings.model_copy(update={"generated": 1})).validation


def scenes_of(records: Sequence[EpisodeRecord], config: Config) -> Sequence[Scene]:
    """Find the records' scenes by content among the config's maps, of whichever purpose."""
    wanted = {record.fingerprint: record for record in records if record.fingerprint}
    if not wanted:
        return LazyScenes(())
    maps = {record.map for record in wanted.values()}
    driven = next(filter(None, (with_fingerprints(x, maps) for x in _map_sets(config))), ())
    # Records of format 1 know maps that share a centre line only by their names.
    names = {record.scene for record in records}
    entries = entries_of(driven and scenes_in(driven, config))
    found = {x.fingerprint: x for x in sorted(entries, key=lambda entry: entry.name in names)}
    for fingerprint, record in wanted.items():
        if fingerprint not in found:
            where = ", ".join(config.maps.test or config.maps.train) or "the generated maps"
            raise InputError(f"The map {record.scene}, as it was driven, is not in {where}.")
    return LazyScenes(found[fingerprint] for fingerprint in wanted)


def _map_sets(config: Config) -> Iterator[Sequence[Scene]]:
    settings = config.maps
    if not config.env.capabilities.takes_maps:
        return
    _check_paths_given(settings)
    for paths in filter(None, [settings.test or settings.train, settings.validation]):
        yield read_maps(paths, settings)
    if not settings.test:
        yield unseen_maps(settings.model_copy(update={"train": ()}), config.evaluation.episodes)
    if not settings.validation:
        yield validation_maps(settings)


def _check_paths_given(settings: MapSettings) -> None:
    for flag, paths in ("--maps", settings.test), ("--routes", [settings.routes or ""]):
        if lost := next(filter(is_withheld, paths), None):
            raise InputError(
                f"{lost} is not found, as checkpoints and records hold no folders. Say where it "
                f"is with {flag} PATH."
            )


def sample_scenes(scenes: Sequence[Scene], count: int, seed: int) -> list[int]:
    """Choose the indices of `count` scenes by the seed and their content, whatever their order."""
    if are_generated(scenes):  # these are a sample already
        return list(range(count))
    lots = [hashlib.sha256(f"{seed} {x.fingerprint}".encode()).digest() for x in entries_of(scenes)]
    return sorted(sorted(range(len(lots)), key=lots.__getitem__)[:count])


def plan_episodes(scenes: Sequence[Scene], count: int, seed: int, purpose: str) -> list[Assignment]:
    """Give the scenes episodes in turn. Those that do not fill a round go to a sample of them."""
    plan = assign(count, len(scenes), seed, purpose)
    if scenes and (rest := count % len(scenes)):
        last = zip(plan[-rest:], sample_scenes(scenes, rest, seed), strict=True)
        plan[-rest:] = [each._replace(scene=index) for each, index in last]
    return plan


def split_plan(
    scenes: Sequence[Scene], plan: list[Assignment]
) -> Iterator[tuple[Sequence[Scene], list[Assignment]]]:
    """Divide a plan into batches whose scenes fit in memory. Each batch indexes its own."""
    entries, parts = entries_of(scenes), math.ceil(len(scenes) / _MOST_IN_MEMORY) or 1
    for first in range(parts):
        if own := [x._replace(scene=x.scene // parts) for x in plan if x.scene % parts == first]:
            yield LazyScenes(entries[first::parts]), own


def starts_as_logged(scenes: Iterable[Scene], sim: SimSettings) -> bool:
    """Say whether every agent of every episode has a human to be compared with."""
    spawns = sim.traffic.start != "log" or sim.traffic.variety.spawned_share > 0
    return sim.task == "traffic" and not spawns and all(scene.log for scene in scenes)


def repeats_exactly(scenes: Iterable[Scene], sim: SimSettings) -> bool:
    """Say whether the simulator draws nothing, so that all seeds give a scene the same episode."""
    traffic = sim.traffic
    ranges = traffic.custom_rewards or any(low < high for _, (low, high) in traffic.rewards)
    if (ranges and traffic.conditioning is None) or traffic.at_goal == "new_goal":
        return False
    if traffic.others == "idm" and traffic.drivers != DriverSettings():
        return False
    return traffic.variety == VarietySettings() and all(
        starts_as_logged([scene], sim) and all(each.states is not None for each in scene.signals)
        for scene in scenes
    )


def recorder_problem(scene: Scene, traffic: TrafficSettings) -> str | None:
    """Say why the recording car cannot be tested, where it is the only one to be driven."""
    if (log := scene.log) is None or (traffic.control, traffic.start) != ("recorder", "log"):
        return None
    if log.recorder is None:
        return "no recording car"
    agent = logs.build_logged_agents(scene)[log.recorder]
    start = logs.build_poses(scene, log)[log.recorder, traffic.start_step :][:1]
    if any(
        logs.is_controlled(agent, frame, logs.CONTROL_MODES.index("recorder")) for frame in start
    ):
        return None
    return (
        f"a recording car that is absent at the start, or within {logs.ARRIVED:g} m of its goal "
        "or about to be"
    )
