"""Safetensors files with a versioned JSON header: the container of checkpoints and run state."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from hairpin.errors import InputError
from hairpin.files import write_atomically

FORMAT = 1
_KEY = "hairpin"


def write_tensors(
    path: Path, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    write_atomically(path, pack_tensors({"format": FORMAT, "kind": kind, **header}, tensors))


def pack_tensors(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    """They keep no trace of their device."""
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {
        name: each.detach().to("cpu", copy=True).contiguous() for name, each in tensors.items()
    }
    return safetensors.torch.save(copies, {_KEY: json.dumps(header)})


def unpack_tensors(data: bytes) -> tuple[dict[str, Any], dict[str, Tensor]]:
    # Safetensors gives the metadata of files only.
    contents = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return json.loads(contents["__metadata__"][_KEY]), safetensors.torch.load(data)


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, "null"))
            # Copies, since a mapped file could not be replaced on Windows.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise InputError(f"{path} is truncated, damaged or not a {kind} ({error}).") from error
    if not isinstance(header, dict) or header.get("kind") != kind:
        raise InputError(f"{path} is not a Hairpin {kind}.")
    if header.get("format") != FORMAT:
        raise InputError(
            f"{path} is a {kind} of format {header.get('format')}, and this version of Hairpin "
            f"reads format {FORMAT}. Upgrade Hairpin."
        )
    return header, tensors
