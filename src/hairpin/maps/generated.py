"""Generated maps as stored ones: made only when needed, so that their tables can be cached."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import orjson

from hairpin.config.maps import GeneratorName
from hairpin.maps.cache import CACHE
from hairpin.maps.collection import loaded
from hairpin.maps.generators.log import generate_log
from hairpin.maps.generators.town import generate_town
from hairpin.maps.generators.track import generate_donkey_track, generate_track
from hairpin.maps.scene import Scene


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
        return generate_town(self.seed) if self.generator == "towns" else generate_log(self.seed)

    @cached_property
    def _name_and_fingerprint(self) -> list[str]:
        if (stored := CACHE.read(self.identity)) is None:
            scene = loaded(self)
            CACHE.write(self.identity, stored := orjson.dumps([scene.name, scene.fingerprint]))
        return list(orjson.loads(stored))
