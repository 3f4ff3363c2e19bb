"""The scenes that a config is evaluated on, and those that records were driven on."""

from collections.abc import Sequence

from hairpin.errors import InputError
from hairpin.evaluation.records import EpisodeRecord
from hairpin.experiment.setups.config import Config
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.routes import routes_through
from hairpin.maps.scene import Scene
from hairpin.maps.sets import MapSettings, split_maps, unseen_maps


def scenes_to_test(config: Config) -> Sequence[Scene]:
    maps = () if config.env.id else unseen_maps(config.maps, config.evaluation.episodes)
    return scenes_in(maps, config)


def scenes_in(maps: Sequence[Scene], config: Config) -> Sequence[Scene]:
    """The maps themselves, or routes through them."""
    if config.sim.traffic.start != "route":
        if config.maps.routes:
            raise InputError("A route file is for --suite routes.")
        return maps
    if config.env.id:
        raise InputError(f"Routes are driven in Hairpin's simulator, not in {config.env.id}.")
    return routes_through(maps, config.maps, config.evaluation.episodes)


def validation_maps(settings: MapSettings) -> Sequence[Scene]:
    """They owe nothing to the generated training maps."""
    return split_maps(settings.model_copy(update={"generated": 1})).validation


def scenes_of(records: Sequence[EpisodeRecord], config: Config) -> Sequence[Scene]:
    """Found by content among the config's test maps, or else its validation maps."""
    wanted = {record.fingerprint: record.scene for record in records if record.fingerprint}
    found = {entry.fingerprint: entry for entry in entries_of(scenes_to_test(config))}
    if not wanted.keys() & found.keys() and not (config.env.id or config.maps.routes):
        others = scenes_in(validation_maps(config.maps), config)
        found = {entry.fingerprint: entry for entry in entries_of(others)}
    for fingerprint, name in wanted.items():
        if fingerprint not in found:
            where = ", ".join(config.maps.test or config.maps.train) or "the generated maps"
            raise InputError(f"The map {name}, as it was driven, is not in {where}.")
    return LazyScenes(found[fingerprint] for fingerprint in wanted)
