"""Generated maps as stored ones: made only when needed, so that their tables can be cached."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np

from hairpin.maps.cache import Summary, reader_version, remembered_summary
from hairpin.maps.collection import loaded
from hairpin.maps.log_generator import generate_log
from hairpin.maps.scene import Scene
from hairpin.maps.town_generator import generate_town
from hairpin.maps.track_generator import generate_donkey_track, generate_track

GeneratorName = Literal["tracks", "donkey", "towns", "logs"]


@dataclass(frozen=True)
class Generated:
    generator: GeneratorName
    seed: int
    cones: int

    @property
    def name(self) -> str:
        return self._summary.name

    @property
    def fingerprint(self) -> str:
        return self._summary.fingerprint

    @property
    def is_track(self) -> bool:
        return self._summary.is_track

    @property
    def identity(self) -> str:
        """NumPy may change its random streams from one version to the next."""
        return f"{reader_version()}-{np.__version__}-{self.generator}-{self.seed}-{self.cones}"

    def load(self) -> Scene:
        generators: dict[str, Callable[[int], Scene]] = {
            "tracks": partial(generate_track, cones=self.cones),
            "donkey": partial(generate_donkey_track, cones=self.cones),
            "towns": generate_town,
            "logs": generate_log,
        }
        return generators[self.generator](self.seed)

    @cached_property
    def _summary(self) -> Summary:
        return remembered_summary(self.identity, partial(loaded, self))
