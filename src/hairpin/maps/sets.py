"""Which maps a run trains on, chooses its checkpoint on, and is tested on."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.generated import Generated, GeneratorName
from hairpin.maps.loading import index_scenes
from hairpin.maps.scene import Scene, map_fingerprint
from hairpin.maps.settings import ReaderSettings

logger = logging.getLogger("hairpin")

# Generator seeds of each purpose. They are the same for every run, as files would be.
_MOST_GENERATED = 100_000
_FIRST_TEST, _FIRST_VALIDATION, _FIRST_TRAINING = 0, _MOST_GENERATED, 2 * _MOST_GENERATED
_FEWEST_TO_SPLIT, _VALIDATION_SHARE, _MOST_HELD_OUT = 5, 0.1, 256
_NOTICES_SHOWN = 6


class MapSettings(ReaderSettings):
    train: tuple[str, ...] = ()
    """Files and folders to train on (`--maps`). With none, maps are generated."""
    validation: tuple[str, ...] = ()
    """To choose the best checkpoint on (`--val-maps`). By default, a tenth of `train`."""
    test: tuple[str, ...] = ()
    """For `hairpin eval` (`--test-maps`). With none, unseen maps are generated."""
    generator: GeneratorName = "tracks"
    """What is generated: race tracks, model tracks, towns, or nine-second logs of town traffic."""
    generated: int = Field(256, ge=1, le=_MOST_GENERATED)
    """How many maps are generated for training."""
    generated_validation: int = Field(64, ge=1, le=_MOST_GENERATED)
    """The same for validation."""
    generated_test: int = Field(200, ge=1, le=_MOST_GENERATED)
    """The same for testing, where no more are made than there are episodes."""
    cones: int = Field(0, ge=0, le=1000)
    """Cones standing on the road of each generated track."""
    routes: str | None = None
    """A CARLA route file for the `routes` suite (`--routes`). With none, routes are generated."""
    route_length: float = Field(800.0, ge=10, le=100_000)
    """Metres of each generated route."""


@dataclass(frozen=True)
class Split:
    training: Sequence[Scene]
    validation: Sequence[Scene]

    @property
    def shares_maps(self) -> bool:
        return bool(fingerprints(self.training) & fingerprints(self.validation))


def split_maps(settings: MapSettings) -> Split:
    """Maps for training and validation that, where there are enough, share none with the others."""
    tested = fingerprints(read_maps(settings.test, settings)) if settings.test else frozenset()
    training = _without(training_maps(settings), tested, "Training and testing")
    if settings.validation:
        given = read_maps(settings.validation, settings)
        validation = _without(given, tested, "Validation and testing")
    elif not settings.train:
        validation = _generated(settings, _FIRST_VALIDATION, settings.generated_validation)
    else:
        validation = _held_out(training)
    training = _without(training, fingerprints(validation), "Training and validation")
    return Split(training, validation)


def training_maps(settings: MapSettings) -> Sequence[Scene]:
    if settings.train:
        return read_maps(settings.train, settings)
    return _generated(settings, _FIRST_TRAINING, settings.generated)


def unseen_maps(settings: MapSettings, episodes: int) -> Sequence[Scene]:
    if settings.test:
        return read_maps(settings.test, settings)
    return _generated(settings, _FIRST_TEST, min(settings.generated_test, episodes))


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


def given_maps(
    maps: str | Path | Scene | Sequence[str | Path | Scene], settings: MapSettings
) -> Sequence[Scene]:
    """Scenes as they are, and paths read."""
    given = [maps] if isinstance(maps, str | Path | Scene) else maps
    groups = [[x] if isinstance(x, Scene) else read_maps([str(x)], settings) for x in given]
    return LazyScenes(entry for group in groups for entry in entries_of(group))


def fingerprints(scenes: Iterable[Scene]) -> frozenset[str]:
    return frozenset(map_fingerprint(entry.fingerprint) for entry in entries_of(scenes))


def _generated(settings: MapSettings, first_seed: int, count: int) -> Sequence[Scene]:
    seeds = range(first_seed, first_seed + count)
    return LazyScenes(Generated(settings.generator, seed, settings.cones) for seed in seeds)


def _held_out(scenes: Sequence[Scene]) -> Sequence[Scene]:
    """Chosen by content, so that neither names nor order matter."""
    distinct = sorted(fingerprints(scenes))
    if len(distinct) < _FEWEST_TO_SPLIT:
        return scenes
    count = min(max(round(len(distinct) * _VALIDATION_SHARE), 1), _MOST_HELD_OUT)
    chosen = set(distinct[:count])
    return LazyScenes(entry for entry in entries_of(scenes) if entry.fingerprint in chosen)


def _without(scenes: Sequence[Scene], taken: frozenset[str], purposes: str) -> Sequence[Scene]:
    left = LazyScenes(entry for entry in entries_of(scenes) if entry.fingerprint not in taken)
    if not left:
        logger.warning("%s have too few maps to keep apart, and differ by seed only.", purposes)
    return left or scenes
