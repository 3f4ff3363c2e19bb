"""The disk cache of compiled kernels, parsed scenes and map tables.

An entry may be missing or damaged at any time, which only costs the time to make it again. Kernels
are machine code, so an entry that another user could have written is never read.
"""

import hashlib
import logging
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import google_crc32c
import platformdirs

from hairpin.errors import HairpinError
from hairpin.files import replacing

logger = logging.getLogger("hairpin")

_STALE_SECONDS = 30 * 24 * 3600
_MOST_WAIT_SECONDS = 90
_CHECKSUM_BYTES = 4
# A cache folder that cannot be used is replaced by one that lasts as long as this process.
_temporary: dict[Path, tempfile.TemporaryDirectory[str]] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("HAIRPIN_CACHE") or platformdirs.user_cache_dir("hairpin"))


def hash_sources(*patterns: str) -> str:
    """Hash the package's files that match glob `patterns`, to serve as a cache's version."""
    package = Path(__file__).parent
    paths = [path for pattern in patterns for path in sorted(package.glob(pattern))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16]


@dataclass(frozen=True)
class Cache:
    """A cache holds bytes by key, in the folder `<kind>/<version>`."""

    kind: str
    version: str

    def read(self, key: str) -> bytes | None:
        """Return what was written under `key`, or None if it is missing or damaged."""
        folder = cache_folder()
        roots = [Path(_temporary[folder].name), folder] if folder in _temporary else [folder]
        for root in roots:
            with suppress(OSError), self._path(root, key).open("rb") as file:
                if not _is_private(os.fstat(file.fileno())):
                    _warn_once(folder, "other users can change it")
                    continue
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == _checksum(key, content):
                    return content
        return None

    def write(self, key: str, content: bytes) -> None:
        folder = cache_folder()
        if folder not in _temporary:
            try:
                return self._write_under(folder, key, content)
            except OSError as error:
                _warn_once(folder, str(error.strerror))
        try:
            if folder not in _temporary:
                _temporary[folder] = tempfile.TemporaryDirectory(prefix="hairpin-")
            return self._write_under(Path(_temporary[folder].name), key, content)
        except OSError as error:
            raise HairpinError(f"There is nowhere to keep the cache: {error}") from error

    @contextmanager
    def lock(self, key: str, on_wait: Callable[[], None]) -> Iterator[None]:
        """Wait until no other process is making an entry that is still missing.

        This only saves work. So it goes on without the lock where there can be none, and after a
        time in which the other process must have been suspended.
        """
        path, deadline = self._path(cache_folder(), key), time.monotonic() + _MOST_WAIT_SECONDS
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                while not path.exists() and time.monotonic() < deadline:
                    import filelock

                    _make_folder(path.parent)
                    with suppress(filelock.Timeout):
                        stack.enter_context(filelock.FileLock(path.with_suffix(".lock"), 0.2))
                        break
                    on_wait()
            yield

    def _path(self, root: Path, key: str) -> Path:
        name = hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
        return root / self.kind / self.version / name

    def _write_under(self, root: Path, key: str, content: bytes) -> None:
        path = self._path(root, key)
        _make_folder(path.parent)
        with replacing(path, durable=False) as partial:
            partial.touch(0o644)  # The umask might let others write.
            partial.write_bytes(_checksum(key, content) + content)


def _make_folder(version: Path) -> None:
    if not version.is_dir():
        version.mkdir(parents=True, exist_ok=True)
        _delete_stale_versions(version.parent)


def _checksum(key: str, content: bytes) -> bytes:
    checksum: int = google_crc32c.extend(google_crc32c.value(os.fsencode(key)), content)
    return checksum.to_bytes(_CHECKSUM_BYTES)


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # Owners and modes say nothing there.
        return True
    return status.st_uid in {0, os.geteuid()} and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _delete_stale_versions(folder: Path) -> None:
    for version in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process has just deleted it.
            is_stale = time.time() - version.stat().st_mtime > _STALE_SECONDS
            if is_stale and re.fullmatch("[0-9a-f]{12,16}", version.name):
                shutil.rmtree(version, ignore_errors=True)


@cache
def _warn_once(folder: Path, reason: str) -> None:
    logger.warning(
        "The cache %s cannot be used (%s), so the next run will compile kernels and read maps "
        "again. HAIRPIN_CACHE names another folder.",
        folder,
        reason,
    )
