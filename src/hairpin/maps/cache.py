"""Scenes in the disk cache, so that a map file is parsed once. Nothing is pickled.

A file is known by its content, that of the files that its reader opens with it, and the readers'
settings. It has one entry that lists its scenes, and one for each of them.
"""

import dataclasses
import hashlib
import math
import time
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hairpin.cache import Cache, hash_sources
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.extras import MissingExtraError
from hairpin.garbage import paused_collector
from hairpin.maps import scene as scene_types
from hairpin.maps.readers.formats import companions_of, read_file
from hairpin.maps.readers.source import MapFile
from hairpin.maps.scene import Scene
from hairpin.maps.shapes import shape_of, surroundings_of

CACHE = Cache("scenes", hash_sources("maps/**/*.py", "files.py"))

# Some file systems keep times to two seconds, so a newer file could change again unnoticed.
_SETTLED_SECONDS = 2.0
_LONGEST_CAUSE = 300  # characters
_ALIGNMENT = 8  # bytes
# Stored bytes can ask for these types and no others.
_TYPES: dict[str, type] = {
    name: value
    for name, value in vars(scene_types).items()
    if isinstance(value, type) and value.__module__ == scene_types.__name__
}


@dataclass(frozen=True, slots=True)
class SceneRef:
    """A reference knows enough about a scene to choose and split by, without holding it."""

    name: str
    fingerprint: str
    is_track: bool
    notices: tuple[str, ...]
    shape: str = field(repr=False)
    surroundings: str = field(repr=False)
    identity: str = field(repr=False)  # also the scene's key in the cache
    path: Path
    settings: ReaderSettings = field(repr=False, compare=False)  # the identity stands for them

    def load(self) -> Scene:
        """Load the scene from the cache, or from its file again if the cache has lost it."""
        if (stored := CACHE.read(self.identity)) is None:
            index_file(self.path, self.settings, refresh=True)
            stored = CACHE.read(self.identity)
        if stored is None:
            raise InputError(f"{self.path}: the file has changed or gone since it was first read")
        variant = self.fingerprint.partition("~")[2]
        return decode_scene(stored).replace(name=self.name, variant=variant)


@paused_collector()
def index_file(
    path: Path, settings: ReaderSettings, *, refresh: bool = False
) -> tuple[list[SceneRef], list[str]]:
    """Return a file's scenes, and the reasons why it or some of its records gave none."""
    file = MapFile(path, settings)
    try:
        key = _file_key(file)
        if refresh or (listing := CACHE.read(key)) is None:
            CACHE.write(key, listing := orjson.dumps(_parse_and_store(file, key)))
    except InputError as error:
        return [], [str(error)]
    except OSError as error:
        return [], [(error.strerror or str(error)).lower()]
    except MemoryError:  # This is no fault of the file, so the cache does not remember it.
        return [], ["there is not enough memory to read it"]
    unzipped = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    # A name that is not valid Unicode could be neither printed nor written to JSON.
    stem = unzipped.stem.encode(errors="replace").decode()
    summaries, problems = orjson.loads(listing)
    refs = []
    for name, fingerprint, is_track, notices, shape, surroundings, identity in summaries:
        facts = name or stem, fingerprint, is_track, tuple(notices), shape, surroundings
        refs.append(SceneRef(*facts, identity, path.absolute(), settings))
    return refs, problems


def _file_key(file: MapFile) -> str:
    digest = _hash_file(file)
    for path in companions_of(file):
        try:
            digest += _hash_file(MapFile(path, file.settings))
        except (OSError, InputError) as error:
            cause = (error.strerror or "").lower() if isinstance(error, OSError) else error
            raise InputError(_shorten(f"it needs {path.name}: {cause}")) from error
    # Settings may be a subclass, whose other fields have no bearing on parsing.
    chosen = file.settings.model_dump_json(include=set(ReaderSettings.model_fields))
    return f"{CACHE.version}-{hashlib.sha256(digest + chosen.encode()).hexdigest()[:32]}"


def _hash_file(file: MapFile) -> bytes:
    """Hash a file's bytes, or recall their hash while its size and times stay the same."""
    status = file.path.stat()
    if not file.is_tfrecord:  # which is limited by the record
        file.check_size(status.st_size, "the file")
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    if (digest := CACHE.read(known := f"{file.path.absolute()} {stamp}")) is None:
        is_settled = time.time() - status.st_mtime > _SETTLED_SECONDS
        with file.path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest()
        if is_settled:
            CACHE.write(known, digest)
    return digest


@np.errstate(all="ignore")  # What overflows is refused later, with its cause.
def _parse_and_store(file: MapFile, key: str) -> tuple[list[tuple[Any, ...]], list[str]]:
    """Store a file's scenes. Return the first fields of each one's `SceneRef`, and the problems."""
    summaries: list[tuple[Any, ...]] = []
    problems = []
    try:
        for scene in read_file(file):
            if isinstance(scene, InputError):
                problems.append(_shorten(str(scene)))
                continue
            CACHE.write(identity := f"{key}-{len(summaries)}", encode_scene(scene))
            facts = scene.name, scene.fingerprint, scene.is_track, scene.notices
            summaries.append((*facts, shape_of(scene), surroundings_of(scene), identity))
    except MissingExtraError:  # Installing it must not leave the refusal in the cache.
        raise
    except InputError as error:
        return [], [_shorten(str(error))]
    return summaries, problems


def _shorten(cause: str) -> str:
    """Make one short line of a message, whatever it quotes from the file."""
    shown = "".join(x if x.isprintable() else " " for x in cause[:_LONGEST_CAUSE])
    return shown + "..." * (len(cause) > _LONGEST_CAUSE)


def encode_scene(scene: Scene) -> bytes:
    """Return JSON that says how to assemble the scene, a NUL, and the bytes of all its arrays."""
    arrays = bytearray()
    return orjson.dumps(_describe(scene, arrays)) + b"\0" + arrays


def decode_scene(content: bytes) -> Scene:
    layout, _, arrays = content.partition(b"\0")
    scene: Scene = _assemble(orjson.loads(layout), arrays)
    return scene


def _describe(value: Any, arrays: bytearray) -> Any:
    """Return `value` as JSON data, and append the content of its arrays to `arrays`."""
    if value is None or type(value) in (bool, int, float, str):  # the commonest, so first
        return value
    if isinstance(value, np.ndarray):
        offset = len(arrays)
        arrays += value.tobytes() + bytes(-value.nbytes % _ALIGNMENT)
        return {"dtype": value.dtype.str, "shape": value.shape, "offset": offset}
    if isinstance(value, IntEnum):
        return {"type": type(value).__name__, "fields": [value.value]}
    if isinstance(value, tuple | list):
        return [_describe(item, arrays) for item in value]
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, each.name) for each in dataclasses.fields(value)]
        return {"type": type(value).__name__, "fields": _describe(fields, arrays)}
    return value.item() if isinstance(value, np.generic) else value


def _assemble(node: Any, arrays: bytes) -> Any:
    if isinstance(node, list):
        return tuple(_assemble(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "dtype" in node:
        shape = node["shape"]
        return np.frombuffer(arrays, node["dtype"], math.prod(shape), node["offset"]).reshape(shape)
    return _TYPES[node["type"]](*_assemble(node["fields"], arrays))
