"""The files of a folder, a tar archive or a zip, read within limits and never extracted."""

import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from hairpin.errors import InputError

MOST_FILES, MOST_BYTES, LARGEST_FILE = 2_000_000, 2**36, 2**26
_LARGEST_HEADER = 2**20
_MOST_EXPANSION = 200  # of a whole archive, which mostly holds images that hardly compress
# RuntimeError is also for a password, a newer version of zip, and an endless chain of headers.
_DAMAGE = (
    *(EOFError, IndexError, OSError, OverflowError, RuntimeError, ValueError, struct.error),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class _File(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


@dataclass(frozen=True)
class Archive:
    path: Path
    files: dict[PurePosixPath, _File]
    """They are in their stored order. No name that is not among them is ever opened."""

    def read(self, names: Iterable[PurePosixPath]) -> Iterator[tuple[PurePosixPath, bytes]]:
        """Read those that exist, in their stored order, since a compressed tar cannot go back."""
        wanted = set(names)
        for name, file in self.files.items():
            if name not in wanted:
                continue
            if file.size > LARGEST_FILE:
                raise InputError(f"{self.path}: {name} is over {LARGEST_FILE >> 20} MB.")
            try:
                stream = file.open()
                assert stream is not None
                with stream:
                    content = stream.read(file.size)
            except _DAMAGE as error:
                raise InputError(f"{self.path}: cannot read {name} ({error}).") from error
            yield name, content


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    if path.is_dir():
        found = (each for each in path.rglob("*") if each.is_file())
        files = (
            _File(x.relative_to(path).as_posix(), x.stat().st_size, partial(io.FileIO, x))
            for x in found
        )
        yield _list_files(path, files, None)
        return
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder.")
    room = min(MOST_BYTES, LARGEST_FILE + _MOST_EXPANSION * path.stat().st_size)
    archive, files_in = _open(path)
    with archive:
        yield _list_files(path, files_in, room)


def _open(path: Path) -> tuple[tarfile.TarFile | zipfile.ZipFile, Iterator[_File]]:
    """Links are left out, so that an archive cannot lead to other files."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        if is_zip:
            zipped = zipfile.ZipFile(path)
            entries = (x for x in zipped.infolist() if not x.is_dir())
            return zipped, (
                _File(x.filename, x.file_size, partial(_unzip, zipped, x)) for x in entries
            )
        tar = tarfile.open(path, tarinfo=_BoundedHeader)  # noqa: SIM115
    except _DAMAGE as error:
        raise InputError(
            f"{path} is neither a folder nor a readable tar or zip archive."
        ) from error
    return tar, (
        _File(x.name if x.isreg() else "", x.size, partial(tar.extractfile, x)) for x in tar
    )


def _unzip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python unpacks the others without a bound.
        raise zipfile.BadZipFile("it is compressed by another method than deflate")
    return archive.open(entry)


def _list_files(path: Path, files: Iterator[_File], room: int | None) -> Archive:
    listing, total = {}, 0
    try:
        for count, file in enumerate(files):
            if file.size < 0:  # which would send tarfile back, to go round for ever
                raise tarfile.ReadError("a negative size")
            total += file.size
            if count == MOST_FILES:
                raise InputError(f"{path} holds over {MOST_FILES:,} files.")
            if room is not None and total > room:
                raise InputError(f"{path} unpacks to over {room >> 20:,} MB. Unpack it yourself.")
            name = PurePosixPath(file.name.replace("\\", "/"))
            if file.name and not name.name.startswith("._"):  # which macOS adds
                listing[name] = file
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated or damaged ({error}).") from error
    return Archive(path, listing)


class _BoundedHeader(tarfile.TarInfo):
    """tarfile takes a long name or an extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if not self.isreg() and not 0 <= self.size <= _LARGEST_HEADER:
            raise tarfile.ReadError(f"a header of {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]
