"""A simulator for users' own loops."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hairpin.config.loading import apply_overrides, load_config
from hairpin.errors import InputError
from hairpin.maps.scene import Scene
from hairpin.maps.sets import given_maps, training_maps
from hairpin.sim.simulator import Simulator


def make_simulator(
    setup: str | Path = "race",
    maps: str | Path | Scene | Sequence[str | Path | Scene] | None = None,
    worlds: int = 64,
    seed: int = 0,
    sensor: str | None = None,
    threads: int | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Simulator:
    """The simulator of a preset, TOML file or run folder, on `maps` or else its training maps.

    A run that names users' own code is refused unless `trust_code` allows the import.
    """
    config = load_config(setup, overrides, trust_code=trust_code)
    config = apply_overrides(config, {"sim.sensor": sensor} if sensor else {})
    if config.env.id:
        raise InputError(f"{setup} uses {config.env.id}, not Hairpin's simulator.")
    scenes = training_maps(config.maps) if maps is None else given_maps(maps, config.maps)
    return Simulator(scenes, config.sim, worlds=worlds, seed=seed, threads=threads)
