"""Which maps get which episodes, and which maps were asked for but could not be had."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence

from hairpin.config.maps import MapSettings
from hairpin.evaluation.rollout import Assignment, assign
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.loading import unusable_files
from hairpin.maps.scene import Scene
from hairpin.maps.sets import are_generated

_MOST_IN_MEMORY = 512


def sample_maps(scenes: Sequence[Scene], count: int, seed: int) -> Sequence[Scene]:
    """Give all the scenes, or else `count` of them that the seed chooses, in their order."""
    if count >= len(scenes):
        return scenes
    entries = entries_of(scenes)
    return LazyScenes(entries[index] for index in _sample(scenes, count, seed))


def plan_episodes(
    scenes: Sequence[Scene], episodes: int, seed: int, purpose: str
) -> list[Assignment]:
    """Episodes take the scenes in turn. Those that do not fill a round go to a sample of them."""
    plan = assign(episodes, len(scenes), seed, purpose)
    if scenes and (rest := episodes % len(scenes)):
        last = zip(plan[-rest:], _sample(scenes, rest, seed), strict=True)
        plan[-rest:] = [each._replace(scene=index) for each, index in last]
    return plan


def in_batches(
    scenes: Sequence[Scene], plan: list[Assignment]
) -> Iterator[tuple[Sequence[Scene], list[Assignment]]]:
    """Divide a plan so that its scenes fit in memory. Each part indexes its own."""
    if len(scenes) <= _MOST_IN_MEMORY:
        yield scenes, plan
        return
    entries, parts = entries_of(scenes), math.ceil(len(scenes) / _MOST_IN_MEMORY)
    for first in range(parts):
        own = [x._replace(scene=x.scene // parts) for x in plan if x.scene % parts == first]
        if own:
            yield LazyScenes(entries[first::parts]), own


def unread_maps(settings: MapSettings) -> Mapping[str, list[str]]:
    """Name the files among the test maps that give no scene, by the reason."""
    causes = unusable_files(settings.test, settings)
    return {f"an unusable file or record: {cause}": names for cause, names in causes.items()}


def _sample(scenes: Sequence[Scene], count: int, seed: int) -> list[int]:
    """Choose by content, whatever the names and order. Generated maps are a sample already."""
    if are_generated(scenes):
        return list(range(count))
    lots = [hashlib.sha256(f"{seed} {x.fingerprint}".encode()).digest() for x in entries_of(scenes)]
    return sorted(sorted(range(len(lots)), key=lots.__getitem__)[:count])
