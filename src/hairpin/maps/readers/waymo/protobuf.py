"""Protobuf messages that are declared at run time, and whose cost is bounded before they are built.

This needs neither generated code nor TensorFlow. An empty part of a message takes two bytes in a
file and up to a hundred in memory, and the library has no limit of its own. So the parts of a large
message are first counted on the wire.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from hairpin.maps.readers.validation import Limit

_PACKAGE = "hairpin"

VARINT, DELIMITED = 0, 2  # wire types
FIXED_SIZES = {1: 8, 5: 4}  # bytes, by wire type
LONGEST_VARINT = 10  # bytes

_VALUES_A_PART = 10  # as many as a state of an object has
_MOST_PARTS = Limit.VALUES.value[0] // _VALUES_A_PART
_SMALLEST_PART = 2  # bytes


def declare(messages: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Make a class for each message from fields "number type name". `type[]` is repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="waymo.proto", package=_PACKAGE, syntax="proto2")
    for name, fields in messages.items():
        file.message_type.add(name=name, field=[_field(*field.split()) for field in fields])
    # A private pool, so that Waymo's own package can be imported beside this one.
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"{_PACKAGE}.{name}"] for name in messages}


def _field(number: str, declared: str, name: str) -> Any:
    kind = declared.removesuffix("[]")
    label = "LABEL_OPTIONAL" if kind == declared else "LABEL_REPEATED"
    if kind[0].isupper():
        typing = {"type": "TYPE_MESSAGE", "type_name": f".{_PACKAGE}.{kind}"}
    else:
        typing = {"type": f"TYPE_{kind.upper()}"}
    field = descriptor_pb2.FieldDescriptorProto(
        name=name, number=int(number), label=label, **typing
    )
    if declared == "float[]":
        field.options.packed = True  # for writing; either form is read
    return field


def parse_bounded(message_type: Any, content: bytes) -> Any:
    """Parse a message. Raise InputError if it has too many parts, and DecodeError if corrupt."""
    if len(content) > _SMALLEST_PART * _MOST_PARTS:
        parts = _count_parts(message_type.DESCRIPTOR, content, 0, len(content), 0)
        Limit.VALUES.check(_VALUES_A_PART * parts)
    return message_type.FromString(content)


def read_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the number at `offset`, and the offset after it."""
    value = 0
    for place, byte in enumerate(content[offset : offset + LONGEST_VARINT]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, offset + place + 1
    raise DecodeError("a number does not end")


def _count_parts(descriptor: Any, content: bytes, offset: int, end: int, parts: int) -> int:
    """Add a message's fields to `parts`, and stop once there are too many."""
    nested, packed = _costly_fields(descriptor)
    while offset < end and parts <= _MOST_PARTS:
        tag, offset = read_varint(content, offset)
        number, wire_type = divmod(tag, 8)
        parts += 1
        if wire_type in FIXED_SIZES:
            offset += FIXED_SIZES[wire_type]
        elif wire_type == VARINT:
            offset = read_varint(content, offset)[1]
        elif wire_type == DELIMITED:
            size, start = read_varint(content, offset)
            offset = start + size
            if number in nested and size:
                parts = _count_parts(nested[number], content, start, min(offset, end), parts)
            elif number in packed:
                parts += min(size, end - start)
        else:
            raise DecodeError("a field is of no known wire type")
    return parts


@functools.cache
def _costly_fields(descriptor: Any) -> tuple[dict[int, Any], set[int]]:
    """Return by number the fields whose messages have parts, and the lists of integers."""

    def has_parts(message: Any) -> bool:
        return any(x.message_type or _is_list(x) for x in message.fields)

    fields = descriptor.fields
    nested = {
        x.number: x.message_type for x in fields if x.message_type and has_parts(x.message_type)
    }
    return nested, {x.number for x in fields if x.type == x.TYPE_INT64 and _is_list(x)}


def _is_list(field: Any) -> bool:
    return isinstance(field.default_value, list)
