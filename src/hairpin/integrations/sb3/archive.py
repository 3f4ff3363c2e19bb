"""The two members of a zip that matter: `data`, which is JSON, and the policy's weights.

Every size is checked before it is read or allocated. Other flaws surface as built-in exceptions.
"""

import io
import json
import math
import zipfile
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.integrations.sb3.pickles import items_of, read_pickle

LARGEST_DATA, LARGEST_WEIGHTS = 64 * 2**20, 256 * 2**20  # bytes, unpacked
_LARGEST_LISTING = 2**20
_EARLY_MAGIC = 0x1950A86A20F9469CFC6C
_SHARERS = 3  # names under which SB3 lists one features extractor
_STORAGES = {"torch.FloatStorage": "f4", "torch.DoubleStorage": "f8", "torch.HalfStorage": "f2"}


def is_zip(path: Path) -> bool:
    """Go by its name too, so that a damaged one is reported as what it was meant to be."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" or path.suffix.lower() == ".zip"


def read_archive(path: Path) -> tuple[dict[str, Any], bytes]:
    """Return the model's attributes, and the file of its weights."""
    with path.open("rb") as file, _open_zip(file) as archive:
        if (folder := _folder_of(archive, "policy.pth")) is None:
            if _folder_of(archive, "parameter_list") is not None:
                raise InputError("it is from Stable Baselines 2, for TensorFlow")
            raise InputError("it has no policy.pth, and so is not from Stable-Baselines3")
        data = json.loads(_read_member(archive, folder + "data", LARGEST_DATA))
        return items_of(data), _read_member(archive, folder + "policy.pth", LARGEST_WEIGHTS)


def read_weights(content: bytes) -> dict[str, Floats]:
    """Return read-only arrays by name, from what `torch.save` made of a state dict."""
    if content.startswith(b"\x80"):
        return _read_early_weights(content)
    with _open_zip(io.BytesIO(content)) as archive:
        if sum(each.file_size for each in archive.infolist()) > LARGEST_WEIGHTS:
            raise InputError(f"its weights unpack to over {LARGEST_WEIGHTS >> 20} MB")
        folder = _folder_of(archive, "data.pkl") or ""

        @cache
        def member(name: str) -> bytes:
            return _read_member(archive, folder + name, LARGEST_WEIGHTS)

        is_big_endian = folder + "byteorder" in archive.namelist() and member("byteorder") == b"big"
        tensors = _list_tensors(read_pickle(member("data.pkl")), "<>"[is_big_endian])
        return {name: x.view(name, member("data/" + x.storage)) for name, x in tensors.items()}


def _read_early_weights(content: bytes) -> dict[str, Floats]:
    """Before PyTorch 1.6, five pickles were followed by each storage's length and numbers."""
    stream = io.BytesIO(content)
    if read_pickle(stream) != _EARLY_MAGIC:
        raise ValueError("its weights are not from PyTorch")
    _version, _system, state, keys = (read_pickle(stream) for _ in range(4))
    tensors, storages = _list_tensors(state, "<"), {}
    sizes = {each.storage: each.dtype.itemsize for each in tensors.values()}
    for key in keys:
        count = int.from_bytes(stream.read(8), "little")
        storages[key] = stream.read(min(count * sizes[key], len(content)))
    return {name: each.view(name, storages[each.storage]) for name, each in tensors.items()}


class _Tensor(NamedTuple):
    storage: str
    dtype: np.dtype[Any]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, name: str, stored: bytes) -> Floats:
        size = self.dtype.itemsize
        if math.prod(self.shape) * size > len(stored):
            raise ValueError(f"the weight '{name}' is larger than its data")
        steps = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, stored, self.offset * size, steps)


def _list_tensors(state: Any, byte_order: str) -> dict[str, _Tensor]:
    tensors, numbers = {}, 0
    for name, tensor in items_of(state).items():
        if getattr(tensor, "name", None) != "_rebuild_tensor_v2":
            raise ValueError(f"the weight '{name}' is not a tensor")
        (_, kind, key, *_), offset, shape, strides = tensor.arguments[:4]
        is_named = isinstance(kind, str) and isinstance(key, str)
        if not (is_named and _are_counts(offset, *shape, *strides)):
            raise ValueError(f"the weight '{name}' has no valid layout")
        if (numbers := numbers + math.prod(shape[:64])) > _SHARERS * LARGEST_WEIGHTS // 4:
            raise InputError(f"its weights unpack to over {LARGEST_WEIGHTS >> 20} MB")
        # Batch norm counts in integers, and only a custom network has it, which is named later.
        dtype = np.dtype(byte_order + _STORAGES.get(kind.replace(".cuda", ""), "i8"))
        tensors[str(name)] = _Tensor(key, dtype, offset, shape, strides)
    return tensors


def _are_counts(*values: Any) -> bool:
    return all(isinstance(value, int) and 0 <= value < 2**32 for value in values)


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Python parses the whole listing first, which for millions of members takes minutes."""
    file.seek(max(file.seek(0, io.SEEK_END) - 2**16 - 22, 0))
    _, found, end_record = file.read().rpartition(b"PK\x05\x06")
    if not found:
        raise ValueError("it is cut short, or not a zip")
    if int.from_bytes(end_record[8:12], "little") > _LARGEST_LISTING:
        raise InputError("it has thousands of members, and a model has a few")
    return zipfile.ZipFile(file)


def _folder_of(archive: zipfile.ZipFile, member: str) -> str | None:
    """A model that was unpacked and zipped again lies in a folder."""
    names = [name for name in archive.namelist() if name.rpartition("/")[2] == member]
    if len(names) > 1:
        raise InputError(f"it holds {len(names)} models. Zip one at a time")
    return names[0].removesuffix(member) if names else None


def _read_member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    try:
        entry = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"'{name}' is missing") from None
    if entry.file_size > limit:
        raise InputError(f"its '{name}' unpacks to over {limit >> 20} MB")
    if entry.flag_bits & 1:
        raise InputError("it is protected by a password")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python unpacks the other methods without a bound.
        raise InputError(f"its '{name}' is compressed by another method than deflate")
    with archive.open(entry) as file:
        return file.read(entry.file_size)
