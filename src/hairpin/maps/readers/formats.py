"""The list of readers. A file's content decides which of them reads it."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Protocol

from hairpin.errors import InputError
from hairpin.maps.readers.source import MapFile
from hairpin.maps.scene import Scene

# These are modules of this package. The first that recognises a file reads it, so a narrow test
# stands above a wide one.
READERS = (
    "waymo.scenario",
    "tracks.deepracer",
    "tracks.gpx_kml",
    "argoverse",
    "tracks.occupancy_grid",
    "tracks.plan",
    "waymo.pufferdrive",  # any other binary data
    "opendrive",  # any other XML
    "waymo.scene_json",
    "tracks.geojson",
    "tracks.cones",
    "tracks.centre_line",  # any other text but JSON
)
# These also have `companions(file)`, which names the other files that they open.
_WITH_COMPANIONS = ("argoverse", "tracks.occupancy_grid", "tracks.plan")
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"\x89PNG": "a PNG image; name a YAML file that gives its scale",
    b"\xff\xd8\xff": "a JPEG image; name a YAML file that gives its scale",
    b"P5\n": "a PGM image; for an occupancy grid, name its YAML file",
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer; run 'git lfs pull' to fetch the file",
}


class Reader(Protocol):
    """A reader is a module with these two functions.

    One that opens other files is also named in `_WITH_COMPANIONS`, so that the cache knows a scene
    by their bytes too. Its `recognises` is then asked of every file, and has to be quick.
    """

    def recognises(self, file: MapFile) -> bool:
        """Tell whether the file is of this format, even if it is damaged."""

    def read(self, file: MapFile) -> Iterator[Scene | InputError]:
        """Yield scenes that have passed `validate_scene`. One without a name gets the file's.

        Raise `InputError` with the cause alone, since the caller names the file. Yield it instead
        for a record that makes no scene, where the other records are still good.
        """


def companions_of(file: MapFile) -> list[Path]:
    """Name the other files that reading this one would open, whether or not they exist."""
    for name in _WITH_COMPANIONS:
        reader = import_module(f"{__package__}.{name}")
        if reader.recognises(file):
            return list(reader.companions(file))
    return []


def read_file(file: MapFile) -> Iterator[Scene | InputError]:
    for magic, description in _FOREIGN.items():
        if file.head.startswith(magic):
            raise InputError(f"not a map but {description}")
    for name in READERS:
        reader: Reader = import_module(f"{__package__}.{name}")
        if reader.recognises(file):
            return reader.read(file)
    if isinstance(file.json, dict) and "lane_segments" in file.json:
        raise InputError(
            "this is the map of an Argoverse 2 scenario; name the scenario's Parquet file, or the "
            "folder that holds both"
        )
    raise InputError("not a map: the JSON is neither a Waymo scene nor GeoJSON nor a cone map")
