"""Spaces of Gym and Gymnasium from their pickles, which alone hold exact bounds and dict keys."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array
from hairpin.errors import InputError
from hairpin.integrations.sb3.pickles import Call, array_of, items_of, read_pickle

_MOST_KEYS, _MOST_CHOICES = 64, 2**20


def read_actions(entry: Mapping[str, Any]) -> spaces.Space[Any]:
    space = _unwrapped(entry)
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
    """In the order that SB3 joins them. Unless they are a dict, the one key is None.

    Choices are one-hot, as both SB3 and Hairpin give them to a network.
    """
    space = _unwrapped(entry)
    if space.name != "Dict":
        return {None: _observation(space)}
    parts = items_of(items_of(space.state)["spaces"])
    if not 0 < len(parts) <= _MOST_KEYS:
        raise InputError(f"it has {len(parts)} observations, not from 1 to {_MOST_KEYS}")
    return {str(key): _observation(part) for key, part in parts.items()}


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


def _unwrapped(entry: Mapping[str, Any]) -> Call:
    space = read_pickle(base64.b64decode(entry[":serialized:"]))
    if not isinstance(space, Call):
        raise ValueError(f"a space is a {type(space).__name__}")
    return space


def _counts(value: Any) -> Array:
    counts = np.array(value, np.int64) if isinstance(value, int) else array_of(value)
    if counts.min() < 1 or counts.sum(dtype=float) > _MOST_CHOICES:
        raise InputError(f"it has a space with no choices, or over {_MOST_CHOICES:,}")
    return counts.astype(np.int64)
