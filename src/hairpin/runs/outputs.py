"""An output that a user names replaces only an earlier output of its own kind."""

import re
from pathlib import Path
from typing import Literal

from hairpin.errors import InputError
from hairpin.files import check_writable

Kind = Literal["video", "plot", "report", "export", "track", "records", "submission", "table"]

MAKER = "Made by Hairpin"
"""This goes into the metadata of videos, plots and submissions, whose formats others write too."""

_MAKER = re.escape(MAKER.encode())
_PATTERNS: dict[Kind, bytes] = {
    "video": rb".{4}ftyp.*" + _MAKER,
    "plot": rb"(\x89PNG|\xff\xd8|RIFF|<\?xml|%PDF).*" + _MAKER,
    "report": rb"<!doctype html>.{0,4000}Hairpin report</title>",
    "export": rb'\x08.*\n\x07hairpin\x12.{1,2}\{"format"',
    "track": rb"# Hairpin Donkey track \(format ",
    "records": rb'\{"format": \d+, "episode"|(\xef\xbb\xbf)?episode[,;]agent',
    "table": rb"(% |<!-- )" + _MAKER + rb"|(\xef\xbb\xbf)?policy[,;]runs[,;]metric[,;]",
    "submission": rb"\n.*" + _MAKER,
}
_END_BYTES = 1 << 18  # these formats keep their metadata near one end or the other


def check_output(path: Path, kind: Kind) -> None:
    """Raise InputError now if `path` cannot be written, or if writing it would lose something."""
    check_writable(path)
    if not path.exists():
        return
    if not (path.is_file() and (not path.stat().st_size or is_output(path, kind))):
        what = "records" if kind == "records" else f"an earlier {kind}"
        raise InputError(
            f"{path} holds something other than {what} of Hairpin's, which would be lost. "
            "Name another file, or delete it first."
        )
    if kind == "records" and _is_stored_result(path.resolve()):
        raise InputError(
            f"{path} holds the records that a run or an evaluation rests on. Name another file."
        )


def is_output(path: Path, kind: Kind) -> bool:
    """Tell by its content whether Hairpin wrote `path` as an output of this kind."""
    try:
        with path.open("rb") as file:
            ends = file.read(_END_BYTES)
            file.seek(max(path.stat().st_size - _END_BYTES, len(ends)))
            ends += file.read(_END_BYTES)
    except OSError as error:
        raise InputError(f"Cannot tell what {path} holds: {error.strerror}.") from error
    return re.match(_PATTERNS[kind], ends, re.DOTALL) is not None


def one_line(name: str) -> str:
    """Put a space for each character that a table or a figure cannot show, such as a newline."""
    return "".join(char if char.isprintable() else " " for char in name)


def _is_stored_result(path: Path) -> bool:
    if path.name in ("episodes.jsonl", "scores.jsonl"):
        return path.with_name("summary.json").exists()
    return re.fullmatch(r"step-\d+-wave-\d+\.jsonl", path.name) is not None
