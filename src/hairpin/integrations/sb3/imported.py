"""An SB3 model as a policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Floats
from hairpin.config.network import Convention
from hairpin.envs.contract import Environment
from hairpin.envs.gym_observer import SINGLE_KEY
from hairpin.errors import InputError
from hairpin.integrations.sb3.conversion import converted, own_actions
from hairpin.integrations.sb3.model import Model, read_model
from hairpin.policy.base import Decision
from hairpin.policy.network import ActorCritic, narrowed
from hairpin.policy.neural import HISTORY, NetworkPolicy

_Key = TypeVar("_Key", bound=str | None)


class SB3Policy(NetworkPolicy):
    """A zip has no name for its observation and no setup, so `bind` fits the network to one."""

    def __init__(self, name: str, model: Model, convention: Convention | None) -> None:
        """Without a `convention`, actions are the model's own until a setup gives it one."""
        self.name, self.model, self.convention = name, model, convention
        boxes = {key: _channels_last(box) for key, box in model.observations.items()}
        origins = {_usual_key(box) if key is None else key: key for key, box in boxes.items()}
        observed = spaces.Dict({key: boxes[origin] for key, origin in origins.items()})
        super().__init__(self._converted(observed, origins, None))

    def by_default(self, convention: Convention) -> "SB3Policy":
        return self if self.convention else SB3Policy(self.name, self.model, convention)

    def bind(self, env: Environment) -> None:
        given = env.observation_space
        shapes = {key: box.shape or () for key, box in given.items()}
        origins = self._match(self.model.observations, shapes, "the environment")
        observed, actions = spaces.Dict({key: given[key] for key in origins}), env.action_space
        self._check_actions(actions)
        clipped = narrowed(actions, self.network.settings.action_bounds)
        if (observed, clipped) != (self.observation_space, self.action_space):
            super().__init__(self._converted(observed, origins, actions).to(self.network.device))
        super().bind(env)

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        shapes = {key: np.shape(rows)[1:] for key, rows in obs.items()}
        wanted, named = dict(self.observation_space.spaces), {}
        if self.history_size and HISTORY not in obs:
            del wanted[HISTORY]  # the policy remembers its own
        for key, own in self._match(wanted, shapes, "the batch").items():
            rows, shape = np.asarray(obs[key]), self.observation_space[own].shape
            if rows.shape[1:] != shape:
                last = np.moveaxis(rows, 1, 3)
                rows = last if last.shape[1:] == shape else np.moveaxis(rows, 3, 1)
            named[own] = rows
        return super().forward(named, state)

    def _converted(
        self,
        observed: spaces.Dict,
        origins: Mapping[str, str | None],
        actions: spaces.Space[Any] | None,
    ) -> ActorCritic:
        mirrored = self.convention == "donkey"
        try:
            if actions is None:
                actions = own_actions(self.model, mirrored)
            return converted(self.model, observed, origins, actions, mirrored)
        except InputError as error:
            raise InputError(f"Cannot import {self.name}: {str(error).rstrip('.')}.") from error

    def _check_actions(self, given: spaces.Space[Any]) -> None:
        own = own_actions(self.model, self.convention == "donkey")
        if isinstance(own, spaces.Box) and isinstance(given, spaces.Box):
            fits = own.shape == given.shape
            fits = fits and bool(((own.low <= given.high) & (given.low <= own.high)).all())
        else:
            fits = type(own) is type(given) and own == given
        if not fits:
            raise InputError(f"{self.name} acts in {own}, but the environment takes {given}.")

    def _match(
        self,
        wanted: Mapping[_Key, spaces.Space[Any]],
        shapes: Mapping[str, tuple[int, ...]],
        source: str,
    ) -> dict[str, _Key]:
        """The key of `wanted` for each of `shapes` that is used.

        A vector in a dict is found by its name, and anything else by its shape if need be.
        """
        found: dict[str, _Key] = {}
        for own, box in wanted.items():
            fitting = [key for key, shape in shapes.items() if shape in _layouts(box)]
            if own in shapes or not (None in self.model.observations or _is_image(box)):
                fitting = [key for key in fitting if key == own]
            else:
                fitting = [key for key in fitting if key not in wanted and key not in found]
            if len(fitting) != 1:
                label = "one array" if None in self.model.observations else f"'{own}'"
                listed = ", ".join(f"'{key}' {shape}" for key, shape in shapes.items())
                shape = _channels_last(box).shape
                raise InputError(
                    f"{self.name} observes {label} {shape}, but {source} has {listed}."
                )
            found[fitting[0]] = own
        return found


def load_zip(path: Path, convention: Convention | None = None) -> SB3Policy:
    if convention not in (None, *get_args(Convention)):
        raise InputError(f"convention should be 'donkey' or 'hairpin', not {convention!r}.")
    return SB3Policy(str(path), read_model(path), convention)


def _is_image(box: spaces.Space[Any]) -> bool:
    return box.dtype == np.uint8 and len(box.shape or ()) == 3


def _layouts(box: spaces.Space[Any]) -> set[tuple[int, ...]]:
    """SB3 records an image with its channels first, wherever the environment had them."""
    last = _channels_last(box).shape or ()
    return {last, (last[2], *last[:2])} if _is_image(box) else {last}


def _channels_last(box: spaces.Space[Any]) -> spaces.Space[Any]:
    if not _is_image(box):
        return box
    first, middle, last = box.shape or ()
    shape = (middle, last, first) if first < last else (first, middle, last)
    return spaces.Box(0, 255, shape, np.uint8)


def _usual_key(box: spaces.Space[Any]) -> str:
    return "camera" if _is_image(box) and (box.shape or ())[2] == 3 else SINGLE_KEY
