"""A policy in one file, with what it observes, how it acts and how it was trained."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from hairpin.config.network import NetworkSettings
from hairpin.config.sim.sensors import FrameView
from hairpin.config.trust import untrusted_code
from hairpin.errors import DamagedError, InputError
from hairpin.policy.network import hash_weights, weight_limit
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import make_network
from hairpin.runs.tensor_file import CHECKPOINT, read_tensors, write_tensors
from hairpin.sharing import pack_settings, unpack_settings

_LARGEST_OBSERVATION, _SPARE_WEIGHTS = 2**26, 10**5
_MISFITS = ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError


def save_checkpoint(path: Path, policy: NetworkPolicy, steps: int) -> None:
    observes = {
        key: {"shape": space.shape, "dtype": str(space.dtype)}
        for key, space in policy.observation_space.items()
    }
    header = {
        "steps": steps,
        "observes": observes,
        "acts": _describe_actions(policy.action_space),
        "view": policy.view and policy.view.model_dump(),
        "network": pack_settings(policy.network.settings.model_dump(mode="json")),
        "setup": policy.setup and pack_settings(policy.setup),
        "trained_on": sorted(policy.trained_on),
        "held_out": sorted(policy.held_out),
    }
    write_tensors(path, CHECKPOINT, header, policy.network.state_dict())


def load_checkpoint(path: Path, *, trust_code: bool = False) -> NetworkPolicy:
    header, weights = read_tensors(path, CHECKPOINT)
    misfit = f"{path} does not hold the network it describes"
    try:
        settings = NetworkSettings.model_validate(
            unpack_settings(header["network"], path, "network")
        )
        if settings.imported_code and not trust_code:
            raise untrusted_code(str(path), settings.imported_code[0])
        observes = {key: _observation_box(**box) for key, box in header["observes"].items()}
        most = sum(weight.numel() for weight in weights.values()) + _SPARE_WEIGHTS
        # Loading should not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]), weight_limit(settings, most, f"{misfit}."):
            network = make_network(spaces.Dict(observes), _action_space(header["acts"]), settings)
        network.load_state_dict(weights)
        policy = NetworkPolicy(network, header["view"] and FrameView(**header["view"]))
        policy.setup = None if header["setup"] is None else unpack_settings(header["setup"], path)
        policy.trained_on = frozenset(map(str, header["trained_on"]))
        policy.held_out = frozenset(map(str, header.get("held_out", ())))  # which format 1 lacks
    except InputError:
        raise
    except (*_MISFITS, ValueError) as error:
        raise DamagedError(f"{misfit} ({' '.join(str(error).split())[:500]}).") from error
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise InputError(f"{path} holds weights that are NaN or infinite.")
    policy.name = str(path)
    return policy


def saved_weights_sha256(path: Path) -> str:
    """Give what `weights_sha256` would for a checkpoint's network, without building it."""
    return hash_weights(read_tensors(path, CHECKPOINT)[1])


def _observation_box(shape: list[int], dtype: str) -> spaces.Space[Any]:
    if not all(size > 0 for size in shape) or math.prod(shape) > _LARGEST_OBSERVATION:
        raise ValueError(f"an observation has from 1 to {_LARGEST_OBSERVATION:,} values")
    if dtype == "uint8":
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _describe_actions(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        # As text, since JSON has no infinity.
        low, high = space.low.astype(str).tolist(), space.high.astype(str).tolist()
        return {"type": "box", "low": low, "high": high, "dtype": str(space.dtype)}
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    choices = {"counts": counts.tolist(), "start": space.start.tolist()}
    return {"type": "discrete", **choices, "dtype": str(space.dtype)}


def _action_space(acts: dict[str, Any]) -> spaces.Space[Any]:
    dtype = np.dtype(acts["dtype"]).type
    if acts["type"] == "box":
        return spaces.Box(np.array(acts["low"], dtype), np.array(acts["high"], dtype), dtype=dtype)
    if isinstance(acts["counts"], int):
        space = spaces.Discrete(acts["counts"], start=acts["start"])
        space.dtype = np.dtype(dtype)  # not an argument in Gymnasium 1.1
        return space
    return spaces.MultiDiscrete(acts["counts"], start=acts["start"], dtype=dtype)
