"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import logging
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hairpin.errors import HairpinError, InputError

PARTIAL_SUFFIX = ".partial"
NO_ROOM = "There is no room to write"
_RETRIES, _RETRY_SECONDS = (50 if sys.platform == "win32" else 0), 0.1


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds.

    Unless `durable`, a power cut may leave it damaged. That suits a cache that checks its entries.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        move_over(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move_over(source: Path, target: Path) -> None:
    """Replace `target`, with retries, since Windows refuses while either file is being read."""
    for _ in range(_RETRIES):
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(_RETRY_SECONDS)
        else:
            return
    source.replace(target)


def write_atomically(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def decode_text(content: bytes, *, unicode_only: bool = False) -> str:
    """Decode text by its byte-order mark, or else as UTF-8, or else in Windows' Western code page.

    Code pages agree on digits and punctuation but not on letters. Where letters matter,
    `unicode_only` raises UnicodeError for them.
    """
    from bs4 import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns of every empty file.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    if unicode_only and not str(decoded.original_encoding).startswith("utf"):
        raise UnicodeError("the text is not Unicode")
    return decoded.unicode_markup or ""


def check_writable(path: Path) -> None:
    """Raise InputError now for a file that could not be written after the work is done."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def explaining_full_disk(folder: Path, remedy: Callable[[], str]) -> Iterator[None]:
    """Turn a full disk into a message, in which `remedy` says how to go on."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise HairpinError(
            f"{NO_ROOM} to {error.filename or folder} ({error.strerror}). What was saved is "
            f"intact. Make room, then {remedy()}."
        ) from error
