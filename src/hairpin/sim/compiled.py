"""Scenes' tables kept on disk, so that each is built once. They are read by memory mapping."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import google_crc32c
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import DTypeLike

from hairpin.arrays import Array
from hairpin.maps.collection import Entry, loaded
from hairpin.maps.scene import Scene
from hairpin.sim.kernel_cache import keep, versioned_folder


def compiled(
    entry: Entry, recipe: str, build: Callable[[Scene], Sequence[Array]], types: Sequence[DTypeLike]
) -> Sequence[Array]:
    """The flat arrays of `types` that `build` makes of a scene. `recipe` identifies `build`."""
    if isinstance(entry, Scene):
        return build(loaded(entry))
    name = hashlib.sha256(f"{entry.identity} {recipe}".encode()).hexdigest()[:32]
    path = versioned_folder() / "scenes" / name[:2] / name
    if (stored := _read(path, len(types))) is not None:
        return [part.view(dtype) for part, dtype in zip(stored, types, strict=True)]
    arrays = build(loaded(entry))
    parts = [np.frombuffer(array.tobytes(), np.uint8) for array in arrays]
    keep(path, safetensors.numpy.save({str(i): x for i, x in enumerate(parts)}, _seal(parts)))
    return arrays


def _read(path: Path, count: int) -> list[Array] | None:
    """None for an entry that is missing or damaged, which kernels must never be given."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            parts = [file.get_tensor(str(index)) for index in range(count)]
            return parts if file.metadata() == _seal(parts) else None
    except (OSError, safetensors.SafetensorError):
        return None


def _seal(parts: Sequence[Array]) -> dict[str, str]:
    return {"crc32c": " ".join(str(google_crc32c.value(part.tobytes())) for part in parts)}
