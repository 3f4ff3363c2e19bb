"""Generated maps as stored ones: made only when needed, so that their tables can be cached."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hairpin.config.maps import GeneratorName
from hairpin.maps.cache import Summary, reader_version, remembered_summary
from hairpin.maps.collection import loaded
from hairpin.maps.generators.log import generate_log
from hairpin.maps.generators.town import generate_town
from hairpin.maps.generators.track import generate_donkey_track, generate_track
from hairpin.maps.scene import Scene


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
