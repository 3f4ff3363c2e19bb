"""Reading the TOML files that users write: setups, sweeps and suites."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hairpin.config.base import Tree
from hairpin.errors import InputError
from hairpin.files import decode_text

LARGEST_FILE = 4 * 2**20
_DEEPEST, _MOST_KEYS = 32, 5000
_TOO_DEEP = f"nests more than {_DEEPEST} deep"
# The parser's memory grows with the square of a key's parts, so these are found beforehand.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_DEEPEST}}}"""
)
_BACKSLASHES = "Put a Windows path in 'single quotes', or write it with /."


def read_toml(path: Path) -> Tree:
    text = _read_text(path)
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        tree = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} {_TOO_DEEP}.") from None
    except ValueError as error:
        hint = f" {_BACKSLASHES}" if re.search(r"Unescaped|hex value", str(error)) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error
    if _count_keys(tree, path, 0) > _MOST_KEYS:
        raise InputError(f"{path} has over {_MOST_KEYS:,} keys, too many for a config.")
    return tree


def path_in(folder: Path, given: str | Path) -> Path:
    """Resolve a path that is written in a file in `folder`."""
    text = str(given)
    if re.search(r"[\0-\x1f]", text):  # as TOML reads "maps\tracks"
        raise InputError(f"The path {text[:200]!r} has a control character. {_BACKSLASHES}")
    try:
        path = folder / Path(text).expanduser()
        path.resolve().exists()
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"The path {text[:200]} cannot be used: {cause}.") from error
    return path


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise InputError(f"{path} is over {LARGEST_FILE >> 20} MB, too large for a config.")
        return decode_text(content, unicode_only=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not valid TOML, which must be saved as UTF-8.") from error


def _count_keys(value: Any, path: Path, depth: int) -> int:
    """Count the keys, and refuse any value that no message could quote."""
    if depth > _DEEPEST:
        raise InputError(f"{path} {_TOO_DEEP}.")
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError(f"{path} is not valid TOML: it has a whole number of over 64 bits.")
    if isinstance(value, dict):
        return sum(1 + _count_keys(each, path, depth + 1) for each in value.values())
    if isinstance(value, list):
        return sum(_count_keys(each, path, depth + 1) for each in value)
    return 0
