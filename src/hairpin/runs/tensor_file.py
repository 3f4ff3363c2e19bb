"""Safetensors files with a versioned JSON header: the container of checkpoints and run state."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from hairpin.errors import DamagedError, InputError
from hairpin.files import write_atomically
from hairpin.formats import check_format, seal, unseal
from hairpin.sharing import unpack_settings

_KEY = "hairpin"


def write_tensors(
    path: Path, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    sealed = seal({"kind": kind, **header}, _contents(tensors))
    write_atomically(path, pack_tensors(sealed, tensors))


def pack_tensors(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    """Serialise tensors and a JSON header, with no trace of their device."""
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
        raise DamagedError(f"{path}: no such file.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, "null"))
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise DamagedError(f"{path} is not a Hairpin {kind}.")
            check_format(header.get("format"), path)
            # Copies, since a mapped file could not be replaced on Windows.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, RuntimeError) as error:
        raise DamagedError(f"{path} is truncated, damaged or not a {kind} ({error}).") from error
    return unseal(header, path, _contents(tensors)), tensors


def _contents(tensors: Mapping[str, Tensor]) -> Iterator[memoryview]:
    for name, tensor in sorted(tensors.items()):
        dtype = str(tensor.dtype).removeprefix("torch.")
        yield memoryview(json.dumps([name, dtype, tensor.shape]).encode())
        if tensor.numel():
            yield tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


CHECKPOINT = "checkpoint"


def saved_steps(path: Path) -> int | None:
    """Return the step at which a checkpoint was made, or None if it is missing or damaged."""
    try:
        return read_tensors(path, CHECKPOINT)[0].get("steps")
    except DamagedError:
        return None


def saved_settings(path: Path) -> dict[str, Any]:
    """Give a checkpoint's `network` and `setup` as loading finds them, or nothing if damaged."""
    try:
        header = read_tensors(path, CHECKPOINT)[0]
    except DamagedError:
        return {}
    sections = {"network": "network", "setup": ""}
    stored = {name: x for name in sections if isinstance(x := header.get(name), dict)}
    return {name: unpack_settings(each, path, sections[name]) for name, each in stored.items()}
