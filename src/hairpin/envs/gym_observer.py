"""What a Gymnasium environment shows, as arrays by name, and which actions it allows."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array
from hairpin.errors import InputError
from hairpin.sim.step import Observation

Info = Mapping[str, Any]
SINGLE_KEY, MASK_KEY = "obs", "action_mask"


class Observer:
    """Puts observations into rows of arrays, with the legal actions if the environment has any."""

    def __init__(self, env: gymnasium.Env[Any, Any], first_info: Info) -> None:
        given, actions = env.observation_space, env.action_space
        self._parts = dict(given) if isinstance(given, spaces.Dict) else {SINGLE_KEY: given}
        self._is_dict = isinstance(given, spaces.Dict)
        boxes = {key: _as_box(key, part) for key, part in self._parts.items()}
        may_mask = not isinstance(actions, spaces.Box) and MASK_KEY not in boxes
        self._asks = may_mask and env.has_wrapper_attr("action_masks")
        self._masks = self._asks or (may_mask and MASK_KEY in first_info)
        if self._masks:
            boxes[MASK_KEY] = spaces.Box(0, 1, (spaces.flatdim(actions),), np.float32)
        elif MASK_KEY in boxes and not isinstance(actions, spaces.Box):
            _check_mask(boxes[MASK_KEY].shape, actions)
        self.space = spaces.Dict(dict(boxes))

    def buffers(self, rows: int) -> Observation:
        return {k: np.zeros((rows, *(x.shape or ())), x.dtype) for k, x in self.space.items()}

    def store(
        self, into: Observation, row: int, env: gymnasium.Env[Any, Any], obs: Any, info: Info
    ) -> None:
        for key, part in self._parts.items():
            try:
                value: Any = obs[key] if self._is_dict else obs
                value = value if isinstance(part, spaces.Box) else spaces.flatten(part, value)
                if np.shape(value) != into[key].shape[1:]:  # which NumPy might broadcast
                    raise ValueError(f"its shape is {np.shape(value)}")
                into[key][row] = value
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"The observation '{key}' does not fit its space, {part}: "
                    f"{type(error).__name__}: {error}."
                ) from error
        if self._masks:
            slot = into[MASK_KEY][row]
            mask = env.get_wrapper_attr("action_masks")() if self._asks else info.get(MASK_KEY)
            if mask is not None:
                _check_mask(np.shape(mask), env.action_space)
            slot[:] = 1 if mask is None else np.asarray(mask, bool)


def random_action(space: spaces.Space[Any], obs: Mapping[str, Array], row: int) -> Any:
    """From the space's own generator, among those that any mask in that row of `obs` allows."""
    if MASK_KEY not in obs or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.sample()
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    merits = (obs[MASK_KEY][row] != 0) + space.np_random.random(spaces.flatdim(space))
    choices = [each.argmax() for each in np.split(merits, np.cumsum(counts)[:-1])]
    return space.start + np.reshape(choices, space.shape or ())


def _check_mask(shape: tuple[int, ...], actions: spaces.Space[Any]) -> None:
    if shape != (wanted := (spaces.flatdim(actions),)):
        raise InputError(f"The action mask has shape {shape}, but {actions} needs {wanted}.")


def _as_box(key: str, space: spaces.Space[Any]) -> spaces.Box:
    """Bytes stay bytes; all else becomes float32, with discrete values one-hot."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return space
    if not space.is_np_flattenable:
        raise InputError(f"The observation '{key}' is a {space}, which has no fixed size.")
    shape = space.shape if isinstance(space, spaces.Box) else (spaces.flatdim(space),)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
