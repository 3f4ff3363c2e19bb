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
    text = json.dumps({"format": FORMAT, "kind": kind, **header})
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    packed = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(packed, {_KEY: text}))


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
