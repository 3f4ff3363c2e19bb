"""The Donkey simulator's messages, and its units, signs and frames, for both ends of the wire.

Unity's frame is left-handed with y up, so seen from above its x and z are Hairpin's x and y. Its
angles are degrees clockwise from +z, and its steering and `cte` are positive to the right. A world
unit is an eighth of a metre of a real Donkey car. Telemetry gives `cte`, lidar ranges and nodes
in world units, and recent builds divide position, speed and acceleration by 8, which makes metres.
"""

import io
import json
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import orjson
from PIL import Image

from hairpin.errors import HairpinError
from hairpin.maps.generators.donkey import UNITS_PER_METRE

NO_HIT = "none"
LONGEST_REQUEST = 16 * 1024  # bytes of one message to a simulator
LONGEST_REPLY = 8 * 1024 * 1024  # and from one: two raw 512x512 frames and a dense lidar fit
_LARGEST_MEASURE, _LONGEST_TEXT = 100_000, 200
_MOST_PIXELS = 4096**2

Message = dict[str, Any]

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_STRING_OR_BRACE = re.compile(_STRING + rb'|[{}"]', re.DOTALL)
_STRING_OR_DECIMAL_COMMA = re.compile(rb"(" + _STRING + rb'|".*)|(?<=\d),(?=\d)', re.DOTALL)
# This can only be a message's start, so it recovers the stream after one that was cut short.
_BEFORE_MESSAGE = re.compile(rb'(?=\{"msg_type")')


class ProtocolError(HairpinError):
    """A message cannot be used. The text is a clause, for the catcher to say who sent it."""


class MessageReader:
    """Cuts a stream into messages, however it was split and whatever lies between them."""

    def __init__(self, longest: int, on_dropped: Callable[[str], None]) -> None:
        """`on_dropped` is told of each piece that is not a message."""
        self._longest, self._on_dropped = longest, on_dropped
        self._pending = b""

    def feed(self, data: bytes) -> list[Message]:
        """Return the messages that `data` completes. After `ProtocolError` it is beyond use."""
        messages: list[Message] = []
        *finished, last = _BEFORE_MESSAGE.split(self._pending + data)
        for piece in finished:
            if self._take(piece, messages):
                self._on_dropped("a message was cut short")
        self._pending = self._take(last, messages)
        self._check_length(len(self._pending))
        return messages

    def _take(self, piece: bytes, messages: list[Message]) -> bytes:
        """Add the whole objects of `piece` to `messages`, and return the unfinished one."""
        end = 0
        while True:
            start = piece.find(b"{", end)
            if piece[end : start if start >= 0 else None].strip():
                self._on_dropped("there was text outside any message")
            if start < 0:
                return b""
            if not (end := _end_of_object(piece, start)):
                return piece[start:]
            self._check_length(end - start)
            try:
                messages.append(_parse(piece[start:end]))
            except ProtocolError as error:
                self._on_dropped(str(error))

    def _check_length(self, length: int) -> None:
        if length > self._longest:
            raise ProtocolError(f"a message is longer than the limit of {self._longest} bytes")


def _end_of_object(piece: bytes, start: int) -> int:
    """Find the end of the brace that closes the one at `start`, or 0 if that is yet to come."""
    depth = 0
    for token in _STRING_OR_BRACE.finditer(piece, start):
        if token[0] == b'"':
            break
        depth += (token[0] == b"{") - (token[0] == b"}")
        if depth == 0:
            return token.end()
    return 0


def _parse(piece: bytes) -> Message:
    try:
        message: Message = orjson.loads(piece)
    except orjson.JSONDecodeError:
        # Unity writes 1,5 under some locales. No message has an array of bare numbers.
        repaired = _STRING_OR_DECIMAL_COMMA.sub(lambda match: match[1] or b".", piece)
        try:
            message = json.loads(repaired.decode())  # which, unlike orjson, takes NaN
        except (ValueError, RecursionError):
            raise ProtocolError("a message is not valid JSON") from None
    if not isinstance(message.get("msg_type"), str):
        raise ProtocolError("a message has no msg_type")
    return message


def request(kind: str, **fields: object) -> bytes:
    """Encode for a simulator. Unity takes only strings, and nothing after the closing brace."""
    return orjson.dumps({"msg_type": kind} | {key: str(value) for key, value in fields.items()})


def reply(kind: str, **fields: object) -> bytes:
    """Encode for a client as one line of ASCII, since gym-donkeycar decodes each read alone."""
    message = {"msg_type": kind} | fields
    line = orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
    return (line if line.isascii() else json.dumps(orjson.loads(line)).encode()) + b"\n"


def number(message: Message, key: str, default: float | None = None) -> float:
    """Read a finite number, whether bare or quoted, and with either decimal mark."""
    given = message.get(key, default)
    if given is None:
        raise ProtocolError(f"{key} is missing")
    try:
        value = float(given.replace(",", ".") if isinstance(given, str) else given)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise ProtocolError(f"{key} is not a finite number")
    return value


def number_within(
    message: Message, key: str, low: float, high: float, default: float | None = None
) -> float:
    """A field that is missing takes the `default`, which need not be within the bounds."""
    value = number(message, key, default)
    if value != default and not low <= value <= high:
        raise ProtocolError(f"{key} should be from {low:g} to {high:g}, not {value:g}")
    return value


def measure(message: Message, key: str) -> float:
    """Read a coordinate or a speed, which unchecked kernels must be able to square in float32."""
    return number_within(message, key, -_LARGEST_MEASURE, _LARGEST_MEASURE)


def text(message: Message, key: str, default: str = "") -> str:
    if not isinstance(given := message.get(key, default), str):
        raise ProtocolError(f"{key} is not text")
    return given[:_LONGEST_TEXT]


def control(steering: float, throttle: float, brake: float = 0.0) -> bytes:
    """Encode Hairpin's `steering`. On the wire, negative throttle is reverse torque."""
    return request("control", steering=mirror(steering), throttle=throttle, brake=brake)


def mirror(value: float) -> float:
    """Turn steering or a yaw rate from positive left to positive right, or back."""
    return 0.0 - value  # which is never -0.0


def cte_of(offset: float) -> float:
    """Convert metres left of the path to world units right of it."""
    return mirror(offset) * UNITS_PER_METRE


def yaw_of(heading: float) -> float:
    """Convert radians anticlockwise from +x to degrees clockwise from +z, within 0 to 360."""
    return (90.0 - math.degrees(heading)) % 360.0


def heading_of(yaw: float) -> float:
    return math.remainder(math.radians(90.0 - yaw), math.tau)


def pose_fields(x: float, y: float, heading: float) -> dict[str, float]:
    """Write a pose as `node_position` and `set_position` do: world units and a quaternion."""
    half = math.radians(yaw_of(heading)) / 2
    place = {"pos_x": x * UNITS_PER_METRE, "pos_y": 0.5, "pos_z": y * UNITS_PER_METRE}
    return place | {"Qx": 0.0, "Qy": math.sin(half), "Qz": 0.0, "Qw": math.cos(half)}


def pose_of(message: Message) -> tuple[float, float, float]:
    """Undo `pose_fields`. Without a whole quaternion, the pose faces +z."""
    keys, yaw = ("Qx", "Qy", "Qz", "Qw"), 0.0
    if all(key in message for key in keys):
        x, y, z, w = (number(message, key) for key in keys)
        yaw = math.degrees(math.atan2(2 * (x * z + w * y), w * w + z * z - x * x - y * y))
    if math.isnan(yaw):
        raise ProtocolError("the quaternion is out of range")
    east, north = (number(message, key) / UNITS_PER_METRE for key in ("pos_x", "pos_z"))
    return east, north, heading_of(yaw)


def decode_image(content: bytes) -> Image.Image | None:
    """Decode a JPEG or PNG as RGB. Return None if it is damaged, or too large for a camera's."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes and damage, which are seen to
            image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
            return image.convert("RGB") if image.width * image.height <= _MOST_PIXELS else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
