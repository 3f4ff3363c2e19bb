"""The list of readers. A file's content decides which of them reads it."""

from collections.abc import Iterator
from importlib import import_module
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
    "waymo.pufferdrive",  # any other binary data
    "opendrive",  # any other XML
    "waymo.scene_json",
    "tracks.geojson",
    "tracks.cones",
    "tracks.centre_line",  # any other text but JSON
)
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer; run 'git lfs pull' to fetch the file",
}


class Reader(Protocol):
    """A reader is a module with these two functions.

    The cache knows a file by its own bytes. For a reader that opens other files beside
    `file.path`, `maps.cache` has to make those part of the key.
    """

    def recognises(self, file: MapFile) -> bool:
        """Tell whether the file is of this format, even if it is damaged."""

    def read(self, file: MapFile) -> Iterator[Scene | InputError]:
        """Yield scenes that have passed `validate_scene`. One without a name gets the file's.

        Raise `InputError` with the cause alone, since the caller names the file. Yield it instead
        for a record that makes no scene, where the other records are still good.
        """


def read_file(file: MapFile) -> Iterator[Scene | InputError]:
    for magic, description in _FOREIGN.items():
        if file.head.startswith(magic):
            raise InputError(f"not a map but {description}")
    for name in READERS:
        reader: Reader = import_module(f"{__package__}.{name}")
        if reader.recognises(file):
            return reader.read(file)
    raise InputError("not a map: the JSON is neither a Waymo scene nor GeoJSON nor a cone map")
