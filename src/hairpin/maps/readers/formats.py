"""Recognising a file's format from its content, and handing it to that format's reader.

Readers raise `InputError` with the cause alone; their caller knows the file and names it.
"""

import errno
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson

from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.readers.source import check_size, decode_text, open_content, read_content
from hairpin.maps.readers.tracks import cones as cone_files
from hairpin.maps.readers.tracks import deepracer, gpx_kml
from hairpin.maps.readers.tracks.centre_line import read_centre_line
from hairpin.maps.readers.tracks.geojson import is_geojson, read_geojson
from hairpin.maps.readers.tracks.points import build_track_scene
from hairpin.maps.readers.validation import Limit
from hairpin.maps.readers.waymo import scenario as tfrecord
from hairpin.maps.readers.waymo.pufferdrive import read_pufferdrive
from hairpin.maps.readers.waymo.scenario import read_scenarios
from hairpin.maps.readers.waymo.scene_json import is_scene_json, read_scene_json
from hairpin.maps.scene import Scene

_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer; run 'git lfs pull' to fetch the file",
}


def check_file_size(path: Path, settings: ReaderSettings) -> None:
    """Refuse an oversized file from its first bytes. TFRecords are limited by the record."""
    if not _is_tfrecord(path):
        check_size(path.stat().st_size, settings.max_megabytes, "the file")


def read_file(path: Path, name: str, settings: ReaderSettings) -> Iterator[Scene | InputError]:
    """Yield the file's scenes, called `name` unless they are records that name themselves.

    An intact record that makes no scene is yielded as its error, since the rest are still good.
    """
    try:
        if _is_tfrecord(path):
            with open_content(path) as stream:
                yield from read_scenarios(tfrecord.read_records(stream, settings.max_megabytes))
        else:
            yield _scene(name, read_content(path, settings.max_megabytes), settings)
    except MemoryError as error:
        # Not an InputError, which the cache would remember as a fault of the file.
        raise OSError(errno.ENOMEM, "there is not enough memory to read it") from error


def _is_tfrecord(path: Path) -> bool:
    with open_content(path) as stream:
        return tfrecord.is_record_header(stream.read(tfrecord.HEADER_SIZE))


@np.errstate(all="ignore")  # what overflows is refused later, with its cause
def _scene(name: str, content: bytes, settings: ReaderSettings) -> Scene:
    for magic, description in _FOREIGN.items():
        if content.startswith(magic):
            raise InputError(f"not a map but {description}")
    if content.startswith(deepracer.MAGIC):
        return build_track_scene(name, deepracer.read_deepracer(content), settings)
    if content.startswith(gpx_kml.ZIP_MAGIC):
        kml = gpx_kml.unpack_kmz(content, settings.max_megabytes)
        return build_track_scene(name, gpx_kml.read_kml(kml), settings)
    text = decode_text(content)
    if text is None:
        if scene := read_pufferdrive(name, content):
            return scene
        raise InputError("not a map: binary data in no known format")
    start = text.lstrip()[:1]
    if not start:
        raise InputError("the file is empty")
    if root := gpx_kml.gpx_or_kml(text):
        read = gpx_kml.read_gpx if root == "gpx" else gpx_kml.read_kml
        return build_track_scene(name, read(content), settings)
    if start == "<":
        return read_opendrive(name, content)
    if start in "{[":
        return _read_json(name, text, settings)
    if cone_files.is_cone_yaml(text):
        return build_track_scene(name, cone_files.read_cone_yaml(text), settings)
    return build_track_scene(name, read_centre_line(text), settings)


def _read_json(name: str, text: str, settings: ReaderSettings) -> Scene:
    Limit.VALUES.check(sum(map(text.count, ",[{")))
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"the JSON is truncated or corrupt ({error})") from error
    if isinstance(document, dict) and is_scene_json(document):
        return read_scene_json(name, document)
    if isinstance(document, dict) and is_geojson(document):
        return build_track_scene(name, read_geojson(document), settings)
    if cone_files.is_cone_document(document):
        return build_track_scene(name, cone_files.read_cone_document(document), settings)
    raise InputError("not a map: the JSON is neither a Waymo scene nor GeoJSON nor a cone map")
