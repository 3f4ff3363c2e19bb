"""What a pickle says, as plain data. Nothing that it names is imported, built or called."""

import base64
import pickletools
import struct
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array
from hairpin.errors import InputError

_MOST_OPCODES = 200_000  # the weights of a large policy take a few thousand
_MOST_KEYS, _MOST_CHOICES = 64, 2**20
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_NUMBERS = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
MALFORMED = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError),
    *(OSError, struct.error, zipfile.BadZipFile, zlib.error),
)


@dataclass(eq=False, repr=False)
class Call:
    """Stands for an object that unpickling would have made by calling `target`."""

    target: Any
    """It is a dotted name, or another call."""
    arguments: tuple[Any, ...]
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Leave out the module, which differs between versions of a library."""
        return self.target.rpartition(".")[2] if isinstance(self.target, str) else "object"


def read_pickle(content: bytes | IO[bytes]) -> Any:
    """Globals become dotted names, sets lists, and objects `Call`s. Flaws raise ValueError."""
    interpreter, instructions = _Interpreter(), _instructions(content, _MOST_OPCODES + 1)
    if len(instructions) > _MOST_OPCODES:
        raise ValueError(f"a pickle has over {_MOST_OPCODES:,} instructions")
    try:
        for opcode, argument in instructions:
            interpreter.follow(opcode, argument)
        return interpreter.stack.pop()
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("a pickle's instructions do not fit together") from error


def cause_of(error: Exception) -> str:
    """Word one of the `MALFORMED` errors for a user."""
    if isinstance(error, AttributeError | IndexError | TypeError):
        return "its contents are not laid out as SB3 saves them"
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return " ".join(cause[:200].split()).rstrip(".") or "it ends early"


def texts_in(content: bytes) -> list[str]:
    """List the strings near the start of a pickle, which may be of any kind."""
    return [argument for _, argument in _instructions(content, 100) if isinstance(argument, str)]


def items_of(mapping: Any) -> dict[Any, Any]:
    """Return the items of a dict or an OrderedDict."""
    items = mapping.items if isinstance(mapping, Call) else mapping
    if not isinstance(items, dict):
        raise ValueError(f"a pickle has a {type(mapping).__name__} in place of a dict")
    return items


def array_of(pickled: Call) -> Array:
    """NumPy has three ways to pickle numbers."""
    if pickled.name == "scalar":
        (dtype, content), shape, order = pickled.arguments, (), "C"
    elif pickled.name == "_frombuffer":
        content, dtype, shape, order, *_ = pickled.arguments
    else:
        _, shape, dtype, is_fortran, content = pickled.state
        order = "F" if is_fortran else "C"
    code, byte_order = dtype.arguments[0], ">" if dtype.state[1] == ">" else "<"
    if code not in _NUMBERS:
        raise ValueError("an array does not hold numbers")
    values = np.frombuffer(content, byte_order + code).astype(code)
    return values.reshape(shape, order="F" if order == "F" else "C")


def _instructions(content: bytes | IO[bytes], most: int) -> list[tuple[str, Any]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of bad escapes in garbled text
            found = islice(pickletools.genops(content), most)
            return [(opcode.name, argument) for opcode, argument, _ in found]
    except ValueError as error:
        raise ValueError("a pickle is garbled or cut short") from error


class _Interpreter:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def follow(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self.marked.append(self.stack)
                self.stack = []
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                added = self._take(1 if opcode == "APPEND" else None)
                self.stack[-1].extend(added)
            case "SETITEM" | "SETITEMS":
                added = self._take(2 if opcode == "SETITEM" else None)
                # Hashing a deeply nested tuple would overflow the interpreter's own stack.
                if not all(isinstance(key, str | int) for key in added[::2]):
                    raise ValueError("a pickle has a key that is neither text nor a number")
                items_of(self.stack[-1]).update(zip(added[::2], added[1::2], strict=True))
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case _ if opcode in _LITERALS:
                return argument
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "GET" | "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._take(None if opcode == "TUPLE" else int(opcode[-1]))
            case "GLOBAL":
                return argument.replace(" ", ".")
            case "STACK_GLOBAL":
                return ".".join(part[:200] for part in self._take(2))
            case "REDUCE" | "NEWOBJ":
                return Call(*self._take(2))
            case "BINPERSID":
                return self.stack.pop()
        raise ValueError(f"a pickle has the instruction {opcode}, which no model needs")

    def _take(self, count: int | None) -> tuple[Any, ...]:
        """Pop that many values off the stack, or else all since the last mark."""
        if count is not None:
            return tuple(reversed([self.stack.pop() for _ in range(count)]))
        values, self.stack = self.stack, self.marked.pop()
        return tuple(values)


def read_actions(entry: Mapping[str, Any]) -> spaces.Space[Any]:
    space = _read_space(entry)
    state = items_of(space.state)
    if space.name == "Box":
        low, high = array_of(state["low"]), array_of(state["high"])
        if not (low.size and np.isfinite(low).all() and np.isfinite(high).all()):
            raise InputError("its actions have no finite bounds")
        return spaces.Box(low, high, dtype=low.dtype.type)
    if space.name == "Discrete":
        return spaces.Discrete(int(_counts(state["n"])))
    if space.name == "MultiDiscrete":
        return spaces.MultiDiscrete(_counts(state["nvec"]))
    raise InputError(f"its actions are {space.name}, not Box, Discrete or MultiDiscrete")


def read_observations(entry: Mapping[str, Any]) -> dict[str | None, spaces.Box]:
    """Read them in the order that SB3 joins them. Unless they are a dict, the one key is None.

    Choices are one-hot, as both SB3 and Hairpin give them to a network.
    """
    return {key: _observation(part) for key, part in _read_parts(entry).items()}


def read_choices(entry: Mapping[str, Any]) -> dict[str | None, Array]:
    """Give the numbers of choices [k] of each Discrete or MultiDiscrete observation."""
    names = {"Discrete": "n", "MultiDiscrete": "nvec"}
    parts = {key: x for key, x in _read_parts(entry).items() if x.name in names}
    return {key: _counts(items_of(x.state)[names[x.name]]).ravel() for key, x in parts.items()}


def read_bounds(entry: Mapping[str, Any]) -> dict[str | None, tuple[Array, Array]]:
    """Give the low and the high of each observation that is a Box."""
    states = {key: items_of(x.state) for key, x in _read_parts(entry).items() if x.name == "Box"}
    return {key: (array_of(x["low"]), array_of(x["high"])) for key, x in states.items()}


def _read_parts(entry: Mapping[str, Any]) -> dict[str | None, Call]:
    space = _read_space(entry)
    if space.name != "Dict":
        return {None: space}
    parts = items_of(items_of(space.state)["spaces"])
    if not 0 < len(parts) <= _MOST_KEYS:
        raise InputError(f"it has {len(parts)} observations, not from 1 to {_MOST_KEYS}")
    return {str(key): part for key, part in parts.items()}


def _observation(space: Call) -> spaces.Box:
    state = items_of(space.state)
    if space.name == "Box":
        low, high = array_of(state["low"]), array_of(state["high"])
        if low.dtype == np.uint8:  # the bounds decide whether SB3 divides by 255
            return spaces.Box(int(low.max()), int(high.min()), low.shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, low.shape)
    if space.name not in ("Discrete", "MultiDiscrete", "MultiBinary"):
        raise InputError(f"it observes a {space.name} space")
    counts = _counts(state["nvec" if space.name == "MultiDiscrete" else "n"])
    return spaces.Box(-np.inf, np.inf, (int(counts.sum()),))


def _read_space(entry: Mapping[str, Any]) -> Call:
    space = read_pickle(base64.b64decode(entry[":serialized:"]))
    if not isinstance(space, Call):
        raise ValueError(f"a space is a {type(space).__name__}")
    return space


def _counts(value: Any) -> Array:
    counts = np.array(value, np.int64) if isinstance(value, int) else array_of(value)
    if counts.min() < 1 or counts.sum(dtype=float) > _MOST_CHOICES:
        raise InputError(f"it has a space with no choices, or over {_MOST_CHOICES:,}")
    return counts.astype(np.int64)
