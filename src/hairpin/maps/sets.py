"""Which maps a run trains on, chooses its checkpoint on, and is tested on."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import orjson

from hairpin.config.base import Settings
from hairpin.config.maps import MOST_GENERATED, GeneratorName, MapSettings
from hairpin.distributed.helpers import map_with_helpers
from hairpin.errors import InputError
from hairpin.formats import map_fingerprint
from hairpin.maps.cache import CACHE, SceneRef
from hairpin.maps.collection import Entry, LazyScenes, Routed, by_kind, entries_of, load_entry
from hairpin.maps.generators.log import generate_log
from hairpin.maps.generators.town import generate_town
from hairpin.maps.generators.track import generate_donkey_track, generate_track
from hairpin.maps.loading import distinguish_variants, index_scenes, mark_variant
from hairpin.maps.scene import Scene, base_fingerprint
from hairpin.maps.shapes import group_shapes, is_shape, known_shapes, shape_of

if TYPE_CHECKING:
    from hairpin.config.scenario import Scenario

logger = logging.getLogger("hairpin")
_FIRST_TEST, _FIRST_VALIDATION, _FIRST_TRAINING, _FIRST_EXTRA = (
    MOST_GENERATED * each for each in range(4)
)
_VALIDATION_SHARE, _MOST_HELD_OUT = 0.1, 256
_FEWEST_TO_SPLIT, _FEWEST_IN_FORMAT_1 = 3, 5  # maps, for validation to have its own
_NOTICES_SHOWN = 6


@dataclass(frozen=True)
class Generated:
    """A generated map is made only when needed. The cache remembers its name and fingerprint."""

    generator: GeneratorName
    seed: int
    cones: int

    @property
    def name(self) -> str:
        return self._name_and_fingerprint[0]

    @property
    def fingerprint(self) -> str:
        return self._name_and_fingerprint[1]

    @property
    def is_track(self) -> bool:
        return self.generator in ("tracks", "donkey")

    @property
    def identity(self) -> str:
        # NumPy may change its random streams from one version to the next.
        return f"{CACHE.version}-{np.__version__}-{self.generator}-{self.seed}-{self.cones}"

    def load(self) -> Scene:
        if self.is_track:
            generate = generate_track if self.generator == "tracks" else generate_donkey_track
            return generate(self.seed, cones=self.cones)
        if self.generator == "logs":
            return generate_log(self.seed)
        return generate_town(self.seed, narrow=self.generator == "narrow-towns")

    @cached_property
    def _name_and_fingerprint(self) -> list[str]:
        if (stored := CACHE.read(self.identity)) is None:
            scene = load_entry(self)
            CACHE.write(self.identity, stored := orjson.dumps([scene.name, scene.fingerprint]))
        return list(orjson.loads(stored))


@dataclass(frozen=True)
class Split:
    training: Sequence[Scene]
    validation: Sequence[Scene]
    held_out: Sequence[Scene] = ()
    """These maps of `maps.train` are kept for the test."""

    @property
    def shares_maps(self) -> bool:
        return bool(seen_among(self.validation, signatures_of(self.training)))

    @property
    def trained_on(self) -> frozenset[str]:
        """Return what a policy remembers of the maps that shaped it, for `seen_among`."""
        signatures = signatures_of(self.training) | signatures_of(self.validation)
        if scenarios := entries_of(by_kind(self.training)[1]):
            from hairpin.maps.scenarios.stage import as_staged  # other maps need none of it

            # A failure is trained on over all the ranges of its source, and on that one's road.
            for staged in map(as_staged, scenarios):
                signatures |= {staged.source.fingerprint, *filter(None, [staged.stage.of_map])}
        return signatures

    def with_scenarios(self, scenarios: Sequence[Scene]) -> "Split":
        """Add scenarios to train on. None is held out, since each gives endless fresh draws."""
        if others := by_kind(scenarios)[0]:
            raise InputError(f"{entries_of(others)[0].name} is no scenario, nor a failure in one.")
        training = LazyScenes([*entries_of(self.training), *entries_of(scenarios)])
        return Split(training, self.validation, self.held_out)


def split_maps(settings: MapSettings) -> Split:
    """Split the maps by content, so that neither names nor order matter.

    From three maps on, no two purposes share one. Of two, one is held out for the test, and the
    other also validates. A single map trains and validates. All of that applies only from
    `fewest_to_split` maps on.
    """
    # A run of format 1 has no test share, and has to find the split that it began with.
    by_shape = settings.test_share is not None

    def without(scenes: Sequence[Scene], taken: Sequence[Scene], purposes: str) -> Sequence[Scene]:
        shared = seen_among(scenes, signatures_of(taken) if by_shape else fingerprints(taken))
        left = LazyScenes(x for x in entries_of(scenes) if x.fingerprint not in shared)
        if not left:
            message = "%s have too few maps to keep apart, and differ by seed only."
            logger.warning(message, purposes)
        return left or scenes

    training, scenarios = by_kind(training_maps(settings))
    splits = bool(settings.train) and not 0 < len(training) < settings.fewest_to_split
    if not training:
        training, scenarios = scenarios, ()
    if not settings.train:  # It takes a generated map to know its fingerprint.
        list(map_with_helpers(attrgetter("fingerprint"), entries_of(training), "generating maps"))
    tested = read_maps(settings.test, settings) if settings.test else ()
    validation = read_maps(settings.validation, settings) if settings.validation else ()
    training = without(training, tested, "Training and testing")
    if not (validation or splits):
        validation = _generate(settings, _FIRST_VALIDATION, settings.generated_validation)
    if validation:
        validation = without(validation, tested, "Validation and testing")
        training = without(training, validation, "Training and validation")

    places = _group_copies(training, by_shape) if splits else []
    held_out: Sequence[Scene] = ()
    if settings.test_share and len(places) > 1 and not tested:
        spare = len(places) - (1 if validation or len(places) < _FEWEST_TO_SPLIT else 2)
        count = min(_held_out_count(len(places), settings.test_share), spare)
        held_out = with_fingerprints(training, set().union(*places[-count:]))
        training = without(training, held_out, "Training and testing")
        validation = validation and without(validation, held_out, "Validation and testing")
    if not validation:
        is_enough = len(places) >= (_FEWEST_TO_SPLIT if by_shape else _FEWEST_IN_FORMAT_1)
        chosen = places[: _held_out_count(len(places), _VALIDATION_SHARE)] if is_enough else places
        validation = with_fingerprints(training, set().union(*chosen))
        training = without(training, validation, "Training and validation")
    return Split(training, validation, held_out).with_scenarios(scenarios)


def training_maps(settings: MapSettings) -> Sequence[Scene]:
    if settings.train:
        return read_maps(settings.train, settings)
    return _generate(settings, _FIRST_TRAINING, settings.generated)


def extra_maps(counts: Mapping[GeneratorName, int], cones: int) -> Sequence[Scene]:
    """Generate maps to train on, with seeds that no other purpose has."""
    return LazyScenes(
        Generated(generator, _FIRST_EXTRA + index, cones)
        for generator, count in sorted(counts.items())
        for index in range(count)
    )


def unseen_maps(settings: MapSettings, episodes: int) -> Sequence[Scene]:
    """Return the named test maps, or else those held out of training, or else generated ones."""
    if settings.test:
        return read_maps(settings.test, settings)
    held_out = split_maps(settings).held_out if settings.train and settings.test_share else ()
    return held_out or _generate(settings, _FIRST_TEST, min(settings.generated_test, episodes))


def read_maps(paths: Iterable[str], settings: MapSettings) -> Sequence[Scene]:
    """List maps, and pass on what their readers had to assume."""
    scenes = index_scenes(paths, settings)
    notices = [f"{scene.name}: {notice}" for scene in scenes for notice in scene.notices]
    for notice in notices[:_NOTICES_SHOWN]:
        logger.warning("%s", notice)
    if len(notices) > _NOTICES_SHOWN:
        more = len(notices) - _NOTICES_SHOWN
        logger.warning("`hairpin maps` lists %d more such notices.", more)
    return LazyScenes(scenes)


def resolve_maps(
    maps: "str | Path | Scene | Scenario | Sequence[str | Path | Scene | Scenario]",
    settings: MapSettings,
) -> Sequence[Scene]:
    """Read the maps that are given as paths, and keep those that are given as scenes."""
    given = [maps] if isinstance(maps, str | Path | Scene | Settings) else maps
    groups = [_resolve(each, settings) for each in given]
    return LazyScenes(
        distinguish_variants(entry for group in groups for entry in entries_of(group))
    )


def _resolve(given: "str | Path | Scene | Scenario", settings: MapSettings) -> Sequence[Scene]:
    if isinstance(given, str | os.PathLike):
        return read_maps([str(given)], settings)
    if isinstance(given, Scene):
        return [given]
    from hairpin.maps.scenarios.stage import stage_on_each_road  # other maps need none of it

    return LazyScenes(stage_on_each_road(given, "scenario", settings))


def fingerprints(scenes: Iterable[Scene]) -> frozenset[str]:
    return frozenset(map_fingerprint(entry.fingerprint) for entry in entries_of(scenes))


def with_fingerprints(scenes: Sequence[Scene], wanted: Collection[str]) -> Sequence[Scene]:
    """Find maps by fingerprints that they had alone, or beside others with their centre line."""
    bases, found = set(map(base_fingerprint, wanted)), []
    for entry in (x for x in entries_of(scenes) if base_fingerprint(x.fingerprint) in bases):
        if entry.fingerprint not in wanted:
            entry = mark_variant(entry, entry.fingerprint == base_fingerprint(entry.fingerprint))
        if entry.fingerprint in wanted:
            found.append(entry)
    return LazyScenes(found)


def signatures_of(scenes: Sequence[Scene]) -> frozenset[str]:
    """Give the fingerprints and shapes by which these maps are recognised, also in other files."""
    return fingerprints(scenes) | set(filter(None, map(_shape, entries_of(scenes))))


def seen_among(scenes: Sequence[Scene], signatures: Collection[str]) -> frozenset[str]:
    """Give the fingerprints of those `scenes` that are a map with such signatures, or its copy."""
    if not signatures:
        return frozenset()
    shapes = {map_fingerprint(entry.fingerprint): _shape(entry) for entry in entries_of(scenes)}
    copies = known_shapes(list(filter(None, shapes.values())), list(filter(is_shape, signatures)))
    bases = set(map(base_fingerprint, signatures))
    return frozenset(k for k, x in shapes.items() if base_fingerprint(k) in bases or x in copies)


def are_generated(scenes: Sequence[Scene]) -> bool:
    maps = [x.town if isinstance(x, Routed) else x for x in entries_of(scenes)]
    return bool(maps) and all(isinstance(each, Generated) for each in maps)


def _generate(settings: MapSettings, first_seed: int, count: int) -> Sequence[Scene]:
    seeds = range(first_seed, first_seed + count)
    return LazyScenes(Generated(settings.generator, seed, settings.cones) for seed in seeds)


def _shape(entry: Entry) -> str:
    """Return a track's shape. Generated maps have none, since their seeds keep them apart."""
    if isinstance(entry, Scene):
        return shape_of(entry)
    return entry.shape if isinstance(entry, SceneRef) else ""


def _group_copies(scenes: Sequence[Scene], by_shape: bool) -> list[set[str]]:
    """Group the fingerprints of each map and its copies, in an order that their content decides."""
    shapes = {x.fingerprint: _shape(x) if by_shape else "" for x in entries_of(scenes)}
    tracks = [key for key, shape in shapes.items() if shape]
    labels = dict(zip(tracks, group_shapes([shapes[key] for key in tracks]), strict=True))
    groups = defaultdict(set)
    for key in shapes:
        groups[labels.get(key, base_fingerprint(key))].add(key)
    return sorted(groups.values(), key=min)


def _held_out_count(maps: int, share: float) -> int:
    return min(max(round(maps * share), 1), _MOST_HELD_OUT)
