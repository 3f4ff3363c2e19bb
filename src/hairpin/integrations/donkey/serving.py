"""A Donkey server with the car, camera and way of reading maps of a setup."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hairpin.config.base import validate
from hairpin.config.loading import load_config
from hairpin.integrations.donkey.server import Server, ServerSettings
from hairpin.maps.scene import Scene
from hairpin.maps.sets import given_maps


def make_server(
    setup: str | Path = "donkey",
    maps: Sequence[str | Path | Scene] = (),
    overrides: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Server:
    """`settings` are those of ServerSettings. Tests use `with server.in_thread() as port`."""
    serving = validate(ServerSettings, settings)
    config = load_config(setup, overrides, trust_code=True)  # a server imports none of it
    return Server(config.sim, serving, given_maps(maps, config.maps))
