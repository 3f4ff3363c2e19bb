"""Getting bytes and text out of a file that may be gzipped, damaged or far too large."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hairpin.errors import InputError

MEGABYTE = 1_000_000
_GZIP_MAGIC = b"\x1f\x8b"
# The little-endian UTF-32 mark starts with the UTF-16 one, so it has to be tried first.
_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def user_path(name: str | os.PathLike[str]) -> Path:
    """With `~` expanded, which no shell has done for a path in a config file."""
    if "\0" in os.fspath(name):
        raise InputError(f"{os.fspath(name)!r} is not a path.")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)


@contextmanager
def open_content(path: Path) -> Iterator[io.BufferedIOBase]:
    """The file as a stream, decompressed on the way if it is gzipped."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError("not a regular file")  # opening a pipe would wait for ever
    with path.open("rb") as file:
        # A TFRecord's length field can start like gzip, but not with this method byte as well.
        if not file.peek(3).startswith(_GZIP_MAGIC + b"\x08"):
            yield file
            return
        try:
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield unpacked
        except EOFError as error:
            raise InputError("the gzip file is truncated") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the gzip file is corrupt ({error})") from error


def read_content(path: Path, max_megabytes: int) -> bytes:
    """The whole file, decompressed if it is gzipped."""
    content = io.BytesIO()
    with open_content(path) as stream:
        check_size(path.stat().st_size, max_megabytes, "the file")
        # One read would reserve all that is allowed, however small the file.
        while piece := stream.read(MEGABYTE):
            check_size(content.tell() + len(piece), max_megabytes, "the decompressed file")
            content.write(piece)
    return content.getvalue()


def check_size(size: int, max_megabytes: int, what: str) -> None:
    if size > max_megabytes * MEGABYTE:
        raise InputError(f"{what} is over the limit of {max_megabytes} MB (maps.max_megabytes)")


def decode_text(content: bytes) -> str | None:
    """The text in whichever encoding an editor or spreadsheet saved it; None for binary data."""
    try:
        text = content.decode(_encoding(content))
    except UnicodeDecodeError:
        # Legacy code pages agree on digits and punctuation, which is all that matters here.
        text = content.decode("cp1252", errors="replace")
    return None if "\0" in text else text.lstrip("\ufeff")


def _encoding(content: bytes) -> str:
    for marks, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(marks):
            return encoding
    even, odd = content[:32:2], content[1:32:2]
    if all(even) and not any(odd):
        return "utf-16-le"
    if all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8"
