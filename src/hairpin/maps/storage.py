"""A `Scene` as safetensors bytes, and back. Nothing is pickled.

A scene has hundreds of small arrays, so they share one tensor, and a second one holds JSON that
says how to put them together again.
"""

import dataclasses
import math
from enum import IntEnum
from typing import Any

import google_crc32c
import numpy as np
import orjson
import safetensors
import safetensors.numpy

from hairpin.errors import InputError
from hairpin.maps import scene as scene_types
from hairpin.maps.scene import Scene

_VERSION = 1
_ALIGNMENT = 8
# The only types that stored bytes can ask for.
_TYPES: dict[str, type] = {
    name: value
    for name, value in vars(scene_types).items()
    if isinstance(value, type) and value.__module__ == scene_types.__name__
}


def encode_scene(scene: Scene) -> bytes:
    buffer = bytearray()
    layout = orjson.dumps(_describe(scene, buffer))
    arrays = bytes(buffer)
    return safetensors.numpy.save(
        {
            "layout": np.frombuffer(layout, np.uint8),
            "arrays": np.frombuffer(arrays, np.uint8),
            "seal": np.array(_seal(layout, arrays), np.uint32),
        }
    )


def decode_scene(content: bytes) -> Scene:
    """The inverse of `encode_scene`. Raises `InputError` if the bytes have changed since."""
    try:
        tensors = safetensors.numpy.load(content)
        layout, arrays = tensors["layout"].tobytes(), tensors["arrays"].tobytes()
        seal = tensors["seal"].tolist()
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"the stored scene is damaged ({error})") from error
    if seal != _seal(layout, arrays):
        raise InputError("the stored scene is damaged, or from another version")
    scene: Scene = _build(orjson.loads(layout), arrays)
    return scene


def _seal(layout: bytes, arrays: bytes) -> list[int]:
    return [_VERSION, google_crc32c.value(layout), google_crc32c.value(arrays)]


def _describe(value: Any, buffer: bytearray) -> Any:
    """`value` as JSON data, with the content of its arrays appended to `buffer`."""
    if isinstance(value, np.ndarray):
        offset = len(buffer)
        buffer += value.tobytes() + bytes(-value.nbytes % _ALIGNMENT)
        return {"dtype": value.dtype.str, "shape": value.shape, "offset": offset}
    if isinstance(value, IntEnum):
        return {"enum": type(value).__name__, "value": value.value}
    if isinstance(value, tuple | list):
        return [_describe(item, buffer) for item in value]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        fields = {name: _describe(getattr(value, name), buffer) for name in names}
        return {"type": type(value).__name__, "fields": fields}
    return value.item() if isinstance(value, np.generic) else value


def _build(node: Any, arrays: bytes) -> Any:
    if isinstance(node, list):
        return tuple(_build(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "dtype" in node:
        shape = node["shape"]
        return np.frombuffer(arrays, node["dtype"], math.prod(shape), node["offset"]).reshape(shape)
    if "enum" in node:
        return _TYPES[node["enum"]](node["value"])
    fields = {name: _build(value, arrays) for name, value in node["fields"].items()}
    return _TYPES[node["type"]](**fields)
