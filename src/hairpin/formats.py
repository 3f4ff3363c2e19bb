"""The version and the checksum that stored things carry. docs/formats.md describes the formats."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hairpin.errors import DamagedError, InputError
from hairpin.files import write_atomically

FORMAT = 2
"""All stored things share one version, since nearly all hold a config."""


def check_format(version: Any, owner: str | Path) -> None:
    if type(version) is not int or version < 1:
        raise DamagedError(f"{owner} is damaged: it does not say which format it has.")
    if version > FORMAT:
        raise InputError(
            f"{owner} has format {version}, and this version of Hairpin reads up to format "
            f"{FORMAT}. Upgrade Hairpin."
        )


def seal(facts: Mapping[str, Any], payload: Iterable[memoryview] = ()) -> dict[str, Any]:
    """Add the format to `facts`, and a checksum of them and of the bytes that they describe."""
    versioned = {"format": FORMAT, **facts}
    return versioned | {"checksum": _checksum(versioned, payload)}


def unseal(stored: Any, owner: str | Path, payload: Iterable[memoryview] = ()) -> dict[str, Any]:
    """Check and remove what `seal` added. A file that is edited on purpose drops its checksum."""
    facts = dict(stored) if isinstance(stored, dict) else {}
    check_format(facts.get("format"), owner)
    if "checksum" in facts and facts.pop("checksum") != _checksum(facts, payload):
        raise DamagedError(f"{owner} is damaged: it has changed since it was written.")
    del facts["format"]
    return facts


def write_json(path: Path, facts: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(seal(facts), indent=1))


def read_json(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}).") from error
    return unseal(stored, path)


def _checksum(facts: Mapping[str, Any], payload: Iterable[memoryview]) -> int:
    checksum = zlib.crc32(json.dumps(facts).encode())
    for part in payload:
        checksum = zlib.crc32(part, checksum)
    return checksum


SIMULATOR_VERSION = 2
"""Records and training states carry it. Raise it when rules, rewards or generators change."""


def map_fingerprint(fingerprint: str) -> str:
    """Return the fingerprint that a scene has without its route."""
    return fingerprint.partition("+")[0]
