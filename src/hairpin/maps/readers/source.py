"""Getting bytes, records, text and JSON out of a file that may be gzipped, damaged or too large."""

import gzip
import io
import itertools
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import google_crc32c
import orjson
import yaml

from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.files import decode_text
from hairpin.maps.readers.validation import Limit

MEGABYTE = 1_000_000
# A TFRecord's length field can start like gzip, but not with the third, method byte as well.
_GZIP_MAGIC = b"\x1f\x8b\x08"
_HEAD_BYTES = 64
_LARGEST_YAML = 1_000_000  # characters; it is parsed a thousand times more slowly than JSON
# Each record of a TFRecord file is its length, that length's checksum, and a payload with its own.
_RECORD_HEADER, _RECORD_FOOTER = struct.Struct("<QI"), struct.Struct("<I")


@dataclass(frozen=True)
class MapFile:
    """A reader looks at a file through these views, each of which is made at most once."""

    path: Path
    settings: ReaderSettings

    @cached_property
    def head(self) -> bytes:
        """Return the first bytes of the content, without reading the rest."""
        with open_content(self.path) as stream:
            return stream.read(_HEAD_BYTES)

    @cached_property
    def content(self) -> bytes:
        """Return the whole file, decompressed if it is gzipped."""
        content = io.BytesIO()
        with open_content(self.path) as stream:
            self.check_size(self.path.stat().st_size, "the file")
            # One read would reserve all that is allowed, however small the file.
            while piece := stream.read(MEGABYTE):
                self.check_size(content.tell() + len(piece), "the decompressed file")
                content.write(piece)
        return content.getvalue()

    @cached_property
    def text(self) -> str:
        """Return the content as text, which has a NUL character in it if the data is binary."""
        return decode_text(self.content)

    @cached_property
    def json(self) -> Any:
        """Return the parsed document, or None if the text does not begin like one."""
        if not self.text.lstrip().startswith(("{", "[")):
            return None
        Limit.VALUES.check(sum(map(self.text.count, ",[{")))
        try:
            return orjson.loads(self.text)
        except orjson.JSONDecodeError as error:
            raise InputError(f"the JSON is truncated or corrupt ({error})") from error

    @property
    def is_tfrecord(self) -> bool:
        return _is_record_header(self.head[: _RECORD_HEADER.size])

    def read_records(self) -> Iterator[bytes]:
        """Yield each verified payload of a TFRecord file. Only one is in memory at a time."""
        with open_content(self.path) as stream:
            for number in itertools.count(1):
                record = f"record {number}"
                if not (header := stream.read(_RECORD_HEADER.size)):
                    return
                if len(header) < _RECORD_HEADER.size:
                    raise InputError(f"the TFRecord is truncated in {record}")
                if not _is_record_header(header):
                    raise InputError(f"the TFRecord is corrupt: {record} fails its length checksum")
                length, _ = _RECORD_HEADER.unpack(header)
                self.check_size(length, record)
                payload, footer = stream.read(length), stream.read(_RECORD_FOOTER.size)
                if len(footer) < _RECORD_FOOTER.size:
                    raise InputError(f"the TFRecord is truncated in {record}")
                if _RECORD_FOOTER.unpack(footer)[0] != _checksum(payload):
                    raise InputError(f"the TFRecord is corrupt: {record} fails its checksum")
                yield payload

    def check_size(self, size: int, what: str) -> None:
        if size > (most := self.settings.max_megabytes) * MEGABYTE:
            raise InputError(f"{what} is over the limit of {most} MB (maps.max_megabytes)")


def parse_yaml(text: str) -> Any:
    if len(text) > _LARGEST_YAML:
        raise InputError(f"it is over the limit of {_LARGEST_YAML:,} characters of YAML")
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"the YAML is malformed ({' '.join(str(error).split())})") from error


def file_beside(path: Path, name: str) -> Path:
    """Find a file that `path` names. A path from another machine gives way to the bare name."""
    written = PureWindowsPath(name)  # which takes both kinds of slash
    named, is_remote = path.parent / written.as_posix(), written.drive.startswith("\\\\")
    return named if not is_remote and named.exists() else path.parent / written.name


def user_path(name: str | os.PathLike[str]) -> Path:
    """Expand `~`, which no shell has done for a path in a config file."""
    if "\0" in os.fspath(name):
        raise InputError(f"{os.fspath(name)!r} is not a path.")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)


@contextmanager
def open_content(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open the file as a stream, which is decompressed on the way if it is gzipped."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError("not a regular file")  # opening a pipe would wait for ever
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(3).startswith(_GZIP_MAGIC) else file
        except EOFError as error:
            raise InputError("the gzip file is truncated") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the gzip file is corrupt ({error})") from error


def _is_record_header(head: bytes) -> bool:
    is_whole = len(head) == _RECORD_HEADER.size
    return is_whole and _RECORD_HEADER.unpack(head)[1] == _checksum(head[:8])


def _checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
