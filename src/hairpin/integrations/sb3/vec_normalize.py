"""The statistics of SB3's `VecNormalize`, which it pickles into a file of their own."""

import base64
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Floats
from hairpin.errors import InputError
from hairpin.integrations.sb3.pickles import (
    MALFORMED,
    Call,
    array_of,
    cause_of,
    items_of,
    read_bounds,
    read_pickle,
)

logger = logging.getLogger("hairpin")

_NAMES = "vecnormalize.pkl", "vec_normalize.pkl"  # RL Zoo's, and that on Hugging Face's hub
_LARGEST_FILE = 256 * 2**20  # bytes
_SLACK = 0.1  # of its range, by which an environment may itself overstep a bound
_Boxes = Mapping[str | None, spaces.Box]


class Statistics(NamedTuple):
    """Both have the shape of the model's own observation."""

    mean: Floats
    deviation: Floats


@dataclass(frozen=True)
class Normalisation:
    observations: dict[str | None, Statistics] = field(default_factory=dict)
    """Those that were normalised, by the model's own keys."""
    clip: float = 10.0
    """A normalised observation lies within this many deviations of the mean."""
    reward_scale: float = 1.0
    """Rewards were divided by this, and so are the critic's values."""
    may_be_missing: bool = False
    """No statistics were found, and nothing shows whether the model learnt with any."""


def read_normalisation(
    path: Path, data: Mapping[str, Any], boxes: _Boxes, is_used: bool | None
) -> Normalisation:
    """Find and read the file that belongs to the zip at `path`, whose attributes are `data`.

    `is_used` is what RL Zoo's config says of `VecNormalize`, if there is one.
    """
    originals, last = (_stored_arrays(data.get(x)) for x in ("_last_original_obs", "_last_obs"))
    # An on-policy algorithm keeps originals only under VecNormalize. The others always do.
    is_off_policy = "buffer_size" in data
    if (not originals and data.get("num_timesteps")) or (is_off_policy and is_used is False):
        return Normalisation()
    # A zip does not record `norm_obs`, but whole numbers have not been through it.
    has_floats = any(np.dtype(each.dtype).kind == "f" for each in (last or boxes).values())
    is_certain = is_used or (_leaves_bounds(last, data) if is_off_policy else bool(originals))
    if (file := _find_file(path)) is None:
        if is_certain and has_floats:
            raise InputError(
                "it was trained under VecNormalize, whose statistics are not in the zip. Put the "
                f"file that VecNormalize.save wrote beside it, as {path.stem}/{_NAMES[0]} or "
                f"{_NAMES[0]}"
            )
        return Normalisation(may_be_missing=is_off_policy and has_floats)
    try:
        normalisation = _read_file(file, boxes, originals)
    except InputError as error:
        raise InputError(f"{file} {error}") from error
    except MALFORMED as error:
        raise InputError(f"{file} is damaged, or no VecNormalize: {cause_of(error)}") from error
    logger.info("%s is normalised by %s.", path.name, file.relative_to(path.parent))
    return normalisation


def _find_file(path: Path) -> Path | None:
    for candidates in _places(path):
        if len(found := [each for each in candidates if each.is_file()]) > 1:
            raise InputError(
                f"its VecNormalize statistics could be {found[0]} or {found[1]}. Keep the right "
                f"one alone, as {path.stem}/{_NAMES[0]}"
            )
        if found:
            return found[0]
    return None


def _places(path: Path) -> Iterator[list[Path]]:
    """List files that are named after the model before those that any in the folder might own."""
    folder, stem = path.parent, path.stem
    if periodic := re.fullmatch(r"(.+)_(\d+_steps)", stem):  # by SB3's CheckpointCallback
        yield [folder / f"{periodic[1]}_vecnormalize_{periodic[2]}.pkl"]
    for prefix in (f"{stem}/", f"{stem}_", ""):
        yield [folder / f"{prefix}{name}" for name in _NAMES]
    if periodic or stem == "best_model":  # RL Zoo names the folder after the environment
        yield sorted(folder.glob(f"*/{_NAMES[0]}"))


def _leaves_bounds(last: Mapping[str | None, Array], data: Mapping[str, Any]) -> bool:
    """Say whether the last observation lies well outside its space, as a normalised one may."""
    for key, (low, high) in read_bounds(data["observation_space"]).items():
        if key in last and last[key].shape[1:] == low.shape:
            slack = _SLACK * (high.astype(float) - low)
            slack = np.where(np.isfinite(slack), slack, 0)
            if ((last[key] < low - slack) | (last[key] > high + slack)).any():
                return True
    return False


def _stored_arrays(entry: Mapping[str, Any] | None) -> dict[str | None, Array]:
    """Read a batch of observations from an attribute of the model."""
    if not entry:
        return {}
    stored = read_pickle(base64.b64decode(entry[":serialized:"]))
    if isinstance(stored, Call) and stored.name != "OrderedDict":
        return {None: array_of(stored)}
    return {str(key): array_of(each) for key, each in items_of(stored).items()}


def _read_file(file: Path, boxes: _Boxes, originals: Mapping[str | None, Array]) -> Normalisation:
    if file.stat().st_size > _LARGEST_FILE:
        raise InputError(f"has over {_LARGEST_FILE >> 20} MB")
    content = file.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise InputError("is a pointer of Git LFS. Fetch the file with `git lfs pull`")
    wrapper = read_pickle(content)
    if (kind := getattr(wrapper, "name", type(wrapper).__name__)) != "VecNormalize":
        raise InputError(f"holds a {kind[:100]}, not SB3's own VecNormalize")
    state, observations = items_of(wrapper.state), {}
    epsilon, clip = _number(state["epsilon"]), _number(state["clip_obs"])
    if not clip > 0:
        raise ValueError("its clip_obs is not above 0")
    for key, running in _normalised_parts(state).items():
        mean, deviation = _statistics(running, epsilon)
        if key not in boxes:
            which = "one array" if key is None else f"'{key[:100]}'"
            raise InputError(f"belongs to another model: it normalises {which}")
        own = originals[key].shape[1:] if originals else boxes[key].shape
        if mean.shape != own:
            raise InputError(
                f"belongs to another model: it normalises observations of {mean.shape}, not {own}"
            )
        observations[key] = Statistics(*(_as_seen(x, boxes[key]) for x in (mean, deviation)))
    scale = _statistics(state["ret_rms"], epsilon).deviation.item() if state["norm_reward"] else 1.0
    return Normalisation(observations, min(clip, float(np.finfo(np.float32).max)), scale)


def _normalised_parts(state: Mapping[str, Any]) -> dict[str | None, Call]:
    if not state["norm_obs"]:
        return {}
    if getattr(running := state["obs_rms"], "name", None) == "RunningMeanStd":
        return {None: running}
    parts = items_of(running)
    keys = state.get("norm_obs_keys")  # which SB3 has had since version 1.4
    return {str(key): parts[key] for key in (parts if keys is None else keys)}


def _statistics(running: Call, epsilon: float) -> Statistics:
    mean, variance = (array_of(items_of(running.state)[name]) for name in ("mean", "var"))
    if mean.shape != variance.shape:
        raise ValueError("its means and variances differ in shape")
    if not (np.isfinite([mean, variance]).all() and (variance + epsilon > 0).all()):
        raise InputError("has statistics that are NaN or infinite, or no variance")
    return Statistics(mean, np.sqrt(variance + epsilon))


def _number(value: Any) -> float:
    return float(array_of(value) if isinstance(value, Call) else value)


def _as_seen(values: Floats, box: spaces.Box) -> Floats:
    """Follow the wrappers that may come after it: VecFrameStack and VecTransposeImage."""
    if values.ndim == 3 and box.dtype == np.uint8 and values.shape[1:] != box.shape[1:]:
        values = values.transpose(2, 0, 1)
    axis = 0 if values.ndim == 3 and values.shape[1:] == box.shape[1:] else -1
    stacked = np.concatenate([values] * max(box.low.size // values.size, 1), axis)
    if stacked.shape != box.shape:
        raise InputError(f"normalises observations of {values.shape}, and the model's differ")
    return stacked
