"""How map files are interpreted."""

import re
from typing import Annotated, Literal

from pydantic import Field

from hairpin.config.base import Settings

Start = Annotated[
    tuple[Annotated[float, Field(gt=-1e9, lt=1e9)], ...], Field(min_length=2, max_length=3)
]


class ReaderSettings(Settings):
    scale: float | None = Field(None, gt=0, le=1000)
    """Multiplies a track file's coordinates. By default only model-scale tracks are enlarged."""
    width: float = Field(12.0, gt=0, le=100)
    """The road's width in metres, for tracks whose file gives none and enlarged model tracks."""
    verge: float = Field(3.0, ge=0, le=50)
    """The distance in metres between the edge of a track and its barriers."""
    start: Start | None = None
    """A point `[x, y]` on an occupancy grid's loop, in the grid's metres, which chooses the loop
    and starts the lap. A third number is the heading there, in radians."""
    max_megabytes: int = Field(128, gt=0, le=2000)
    """The largest map file, or record of a TFRecord, that is read, once decompressed."""
    ego: str = "Ego"
    """The entity of an OpenSCENARIO file that the policy drives."""


GeneratorName = Literal["tracks", "donkey", "towns", "narrow-towns", "logs"]


VariantName = Literal["mirrored", "reversed"]


DONKEY_SCENE = re.compile(r"donkey:(?![/\\])(.*?)(?::(\d{1,18}))?", re.DOTALL)


def names_donkey_scene(path: object) -> bool:
    return isinstance(path, str) and bool(DONKEY_SCENE.fullmatch(path))


LIBRARY = "scenario:"
NO_SCENARIO = "it is no scenario, which has an [ego] table"


def names_library(path: object) -> bool:
    return isinstance(path, str) and path.startswith(LIBRARY)


def is_built_in(path: object) -> bool:
    """Say whether a map's name is that of a Donkey scene or a scenario, rather than a path."""
    return names_donkey_scene(path) or names_library(path)


# Generator seeds of each purpose. They are the same for every run, as files would be.
MOST_GENERATED = 100_000


class MapSettings(ReaderSettings):
    train: tuple[str, ...] = ()
    """The files and folders to train on (`--maps`). With none, maps are generated."""
    validation: tuple[str, ...] = ()
    """The maps that choose the best checkpoint (`--val-maps`). By default, a tenth of `train`."""
    test: tuple[str, ...] = ()
    """The maps to test on (`--test-maps`). By default, a share of `train`, or generated maps."""
    test_share: float | None = Field(0.2, ge=0, le=0.5)
    """The share of your own maps that is held out for the test, unless `test` names maps.

    At 0, the test is on generated maps.
    """
    fewest_to_split: int = Field(0, ge=0)
    """With fewer own maps than this, all are trained on, and generated ones validate and test."""
    generator: GeneratorName = "tracks"
    """What is generated: race tracks, model tracks, towns, towns with narrow bends and varied
    junctions, or nine-second logs of town traffic."""
    generated: int = Field(256, ge=1, le=MOST_GENERATED)
    """How many maps are generated for training."""
    generated_validation: int = Field(64, ge=1, le=MOST_GENERATED)
    """How many maps are generated for validation."""
    generated_test: int = Field(200, ge=1, le=MOST_GENERATED)
    """How many maps are generated for the test. No more are made than there are episodes."""
    cones: int = Field(0, ge=0, le=1000)
    """How many cones stand on the road of each generated track."""
    routes: str | None = None
    """A CARLA route file for the `routes` suite (`--routes`). With none, routes are generated."""
    route_length: float = Field(800.0, ge=10, le=100_000)
    """The length in metres of each generated route."""
