"""The `hairpin train` command that does what a call of `train` does."""

import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hairpin.config.base import nest

_PATH_FLAGS = {
    "maps.train": "--maps",
    "maps.validation": "--val-maps",
    "maps.test": "--test-maps",
    "imitate.data": "--data",
    "training.scenarios": "--failures",
}
_TEXT_FLAGS = {"warm_start": "--from", "env.id": "--env"}


def train_command(setup: str | Path, overrides: Mapping[str, Any], trust_code: bool) -> str:
    """Write the command for a POSIX shell, in the folder from which the run was begun."""
    words = ["hairpin", "train", str(setup)]
    for key, value in _flatten(nest(overrides)):
        if key in _PATH_FLAGS and value:
            paths = [value] if isinstance(value, str | Path) else value
            words += [_PATH_FLAGS[key], *map(str, paths)]
        elif key in _TEXT_FLAGS and value:
            words += [_TEXT_FLAGS[key], str(value)]
        elif "." in key or value is not None:
            words += [f"--{key}", value if _is_plain_word(value) else _as_toml(value)]
    return shlex.join(words + ["--trust-code"] * trust_code)


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict) and all(map(str.isidentifier, value)):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _is_plain_word(value: Any) -> bool:
    constants = ("true", "false", "none", "null", "inf", "nan")
    return isinstance(value, str) and value.isidentifier() and value.lower() not in constants


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_toml(k)} = {_as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False, default=str)
