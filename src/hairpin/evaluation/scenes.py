"""The scenes that a config is evaluated on, and those that records were driven on."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from hairpin.config.maps import MapSettings, names_donkey_scene
from hairpin.config.schema import Config
from hairpin.errors import InputError
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.loading import tell_apart
from hairpin.maps.routes import routes_through
from hairpin.maps.scene import Scene
from hairpin.maps.sets import are_generated, read_maps, split_maps, unseen_maps, with_fingerprints
from hairpin.runs.records import EpisodeRecord
from hairpin.sharing import is_withheld


def scenes_to_test(config: Config, held_out: Collection[str] = ()) -> Sequence[Scene]:
    """`held_out` is the policy's, and stays the same when maps are added to its folders."""
    if config.env.id:
        return scenes_in((), config)
    _check_given(config.maps)
    if held_out and holds_out(config.maps):
        return scenes_in(_held_out(config.maps, held_out), config)
    return scenes_in(unseen_maps(config.maps, config.evaluation.episodes), config)


def holds_out(settings: MapSettings) -> bool:
    return bool(settings.train and settings.test_share and not settings.test)


def scenes_in(maps: Sequence[Scene], config: Config) -> Sequence[Scene]:
    """The maps themselves, or routes through them, of which each named town gets one at least."""
    if config.sim.traffic.start != "route":
        if config.maps.routes:
            raise InputError("A route file is for --suite routes.")
        return maps
    if config.env.id:
        raise InputError(f"Routes are driven in Hairpin's simulator, not in {config.env.id}.")
    fewest = 0 if are_generated(maps) else len(maps)
    return routes_through(maps, config.maps, max(config.evaluation.episodes, fewest))


def validation_maps(settings: MapSettings) -> Sequence[Scene]:
    """They owe nothing to the generated training maps."""
    return split_maps(settings.model_copy(update={"generated": 1})).validation


def scenes_of(records: Sequence[EpisodeRecord], config: Config) -> Sequence[Scene]:
    """Found by content among the config's maps, whichever purpose they have there."""
    wanted = {record.fingerprint: record for record in records if record.fingerprint}
    if not wanted:
        return LazyScenes(())
    maps = {record.map for record in wanted.values()}
    driven = next(filter(None, (with_fingerprints(x, maps) for x in _candidates(config))), ())
    # Records of format 1 know maps that share a centre line only by their names.
    names = {record.scene for record in records}
    entries = entries_of(driven and scenes_in(driven, config))
    found = {x.fingerprint: x for x in sorted(entries, key=lambda entry: entry.name in names)}
    for fingerprint, record in wanted.items():
        if fingerprint not in found:
            where = ", ".join(config.maps.test or config.maps.train) or "the generated maps"
            raise InputError(f"The map {record.scene}, as it was driven, is not in {where}.")
    return LazyScenes(found[fingerprint] for fingerprint in wanted)


def _candidates(config: Config) -> Iterator[Sequence[Scene]]:
    settings = config.maps
    if config.env.id:
        return
    _check_given(settings)
    if named := settings.test or settings.train:
        yield read_maps(named, settings)
    if settings.validation:
        yield read_maps(settings.validation, settings)
    if not settings.test:
        yield unseen_maps(settings.model_copy(update={"train": ()}), config.evaluation.episodes)
    if not settings.validation:
        yield validation_maps(settings)


def _check_given(settings: MapSettings) -> None:
    for flag, paths in ("--maps", settings.test), ("--routes", [settings.routes or ""]):
        if lost := next(filter(is_withheld, paths), None):
            raise InputError(
                f"{lost} is not found, as checkpoints and records hold no folders. Say where it "
                f"is with {flag} PATH."
            )


def _held_out(settings: MapSettings, held_out: Collection[str]) -> Sequence[Scene]:
    lost = [x for x in settings.train if not (names_donkey_scene(x) or Path(x).exists())]
    found = () if lost else with_fingerprints(read_maps(settings.train, settings), held_out)
    if not found:
        raise InputError(
            "The maps that were held out for the test, at the scale they had, are not found in "
            f"{', '.join(lost or settings.train)}. Say where the training maps are with "
            f"--maps.train PATH, name others with --maps PATH, or test on generated ones with "
            f"--maps.generator {settings.generator}."
        )
    return LazyScenes(tell_apart(entries_of(found)))
