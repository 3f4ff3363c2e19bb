"""Parsed scenes kept on disk, so that a map file is parsed once.

Under the cache folder, `scenes/<reader version>/` has a listing for each distinct file and
settings, and a safetensors file for each of its scenes. A generated map has only a listing.
`digests/` remembers which content a path had. Anything there may be missing or damaged at any time,
which only costs a new parse.
"""

import functools
import hashlib
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from hairpin.config.maps import ReaderSettings
from hairpin.errors import HairpinError, InputError
from hairpin.files import begin_cache_version, cache_folder, write_atomically
from hairpin.maps.readers.formats import check_file_size, read_file
from hairpin.maps.scene import Scene
from hairpin.maps.shapes import shape_of, surroundings_of
from hairpin.maps.storage import decode_scene, encode_scene

logger = logging.getLogger("hairpin")

# Some file systems keep times to two seconds, so a newer file could change again unnoticed.
_SETTLED_SECONDS = 2.0
_LONGEST_CAUSE = 300  # characters


class Summary(BaseModel):
    name: str  # empty for a scene that is called after its file, which copies need not share
    fingerprint: str
    is_track: bool
    notices: tuple[str, ...]
    shape: str
    surroundings: str


class Listing(BaseModel):
    """What came of reading one file."""

    key: str
    scenes: list[Summary] = []
    problems: list[str] = []  # why the file, or some of its records, gave no scene


def list_file(path: Path, settings: ReaderSettings, *, refresh: bool = False) -> Listing:
    """The scenes in `path`, which is parsed and stored unless it has been before."""
    check_file_size(path, settings)
    # Settings may be a subclass, whose other fields have no bearing on parsing.
    chosen = settings.model_dump_json(include=set(ReaderSettings.model_fields))
    key = _hash(f"{_content_digest(path)} {chosen}".encode())
    return _listing(key, lambda: _parse(path, settings, key), refresh)


def remembered_summary(identity: str, make: Callable[[], Scene]) -> Summary:
    """Of a scene that is not stored, since it can be made again."""
    key = _hash(identity.encode())
    return _listing(key, lambda: Listing(key=key, scenes=[_summary(make())])).scenes[0]


def stored_scene(key: str, position: int) -> Scene | None:
    """The scene at `position` in a listing, or None if its entry is missing or damaged."""
    try:
        return decode_scene(_read(_scene_entry(key, position)))
    except InputError as error:
        logger.debug("Cache entry %s cannot be used: %s", key, error)
        return None


def _listing(key: str, make: Callable[[], Listing], refresh: bool = False) -> Listing:
    entry = f"scenes/{reader_version()}/{key}.listing"
    listing = None if refresh else _unsealed(_read(entry), key)
    if listing is None:
        listing = make()
        _write(entry, _sealed(listing))
    return listing


def _summary(scene: Scene) -> Summary:
    facts = {name: getattr(scene, name) for name in ("name", "fingerprint", "is_track", "notices")}
    return Summary(**facts, shape=shape_of(scene), surroundings=surroundings_of(scene))


def _parse(path: Path, settings: ReaderSettings, key: str) -> Listing:
    listing = Listing(key=key)
    try:
        for scene in read_file(path, "", settings):
            if isinstance(scene, InputError):
                listing.problems.append(_cause(scene))
                continue
            _write(_scene_entry(key, len(listing.scenes)), encode_scene(scene))
            listing.scenes.append(_summary(scene))
    except InputError as error:
        return Listing(key=key, problems=[_cause(error)])
    return listing


def _cause(error: InputError) -> str:
    """One short line, whatever it quotes from the file."""
    cause = str(error)
    shown = "".join(x if x.isprintable() else " " for x in cause[:_LONGEST_CAUSE])
    return shown + "..." * (len(cause) > _LONGEST_CAUSE)


def _sealed(listing: Listing) -> bytes:
    """Under its hash, since one wrong digit of a fingerprint would still be valid JSON."""
    content = listing.model_dump_json()
    return f"{_hash(content.encode())}\n{content}".encode()


def _unsealed(stored: bytes, key: str) -> Listing | None:
    seal, _, content = stored.partition(b"\n")
    listing = Listing.model_validate_json(content) if seal == _hash(content).encode() else None
    return listing if listing and listing.key == key else None


def _scene_entry(key: str, position: int) -> str:
    return f"scenes/{reader_version()}/{key}-{position}.safetensors"


def _content_digest(path: Path) -> str:
    """The hash of a file's bytes, remembered for as long as its size and times stay the same."""
    status = path.stat()
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    entry = f"digests/{_hash(bytes(path.absolute()))}"
    known_stamp, _, digest = _read(entry).decode(errors="replace").partition("\n")
    if known_stamp == stamp and len(digest) == 2 * hashlib.sha256().digest_size:
        return digest
    is_settled = time.time() - status.st_mtime > _SETTLED_SECONDS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled:
        _write(entry, f"{stamp}\n{digest}".encode())
    return digest


@functools.cache
def reader_version() -> str:
    """Changes with the source of this package, any part of which a reader may rely on."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return _hash(b"".join(source.read_bytes() for source in sources))[:12]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


# For a cache folder that cannot be written to, a stand-in that lasts as long as this process.
_stand_ins: dict[Path, tempfile.TemporaryDirectory[str]] = {}


def _read(entry: str) -> bytes:
    """The content of an entry; empty if there is none."""
    folder = cache_folder()
    stand_in = [Path(_stand_ins[folder].name)] if folder in _stand_ins else []
    for root in (*stand_in, folder):
        try:
            return (root / entry).read_bytes()
        except OSError:
            continue
    return b""


def _write(entry: str, content: bytes) -> None:
    folder = cache_folder()
    if folder not in _stand_ins:
        try:
            return _write_under(folder, entry, content)
        except OSError as error:
            logger.warning(
                "Cannot write to the cache %s (%s), so maps will be prepared again next time. "
                "HAIRPIN_CACHE names another folder.",
                folder,
                error.strerror,
            )
    try:
        if folder not in _stand_ins:
            _stand_ins[folder] = tempfile.TemporaryDirectory(prefix="hairpin-")
        return _write_under(Path(_stand_ins[folder].name), entry, content)
    except OSError as error:
        raise HairpinError(f"Nowhere to keep parsed maps: {error}") from error


def _write_under(root: Path, entry: str, content: bytes) -> None:
    path = root / entry
    begin_cache_version(root / "scenes" / reader_version())
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content, durable=False)
