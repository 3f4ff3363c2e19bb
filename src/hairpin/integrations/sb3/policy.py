"""An SB3 model as a policy, which finds what it observes among what it is given."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import torch
from gymnasium import spaces

from hairpin.arrays import Array, Floats, Ints
from hairpin.config.loading import apply_overrides
from hairpin.config.network import Convention
from hairpin.config.schema import Config
from hairpin.envs.contract import SINGLE_KEY, Environment
from hairpin.errors import InputError
from hairpin.integrations.sb3.convert import action_signs, convert_model, own_actions
from hairpin.integrations.sb3.model import Model, read_model
from hairpin.integrations.sb3.zoo import CONFIG
from hairpin.policy.base import Decision
from hairpin.policy.network import ActorCritic, narrow_space
from hairpin.policy.neural import HISTORY, NetworkPolicy
from hairpin.policy.stacking import Stacking

_Key = TypeVar("_Key", bound=str | None)


class SB3Policy(NetworkPolicy):
    """A zip has no name for its observation and no setup, so `bind` fits the network to one.

    It stacks frames and history as its wrappers did, unless it is given them stacked already.
    """

    is_imported = True

    def __init__(self, name: str, model: Model, convention: Convention | None) -> None:
        """Without a `convention`, actions are the model's own until a setup gives it one."""
        self.name, self.model, self.convention = name, model, convention
        self.discount, self.can_sample = model.gamma, model.network.has_distribution
        self.has_values, self.lacking = bool(model.network.critic), model.wrappers.lacking
        if convention == "donkey":
            self.evaluation_notes += (f"{name} was taken to steer by --convention donkey.",)
        if model.normalisation.may_be_missing:
            note = "has no vecnormalize.pkl beside it, and was taken to have learnt without one"
            self.evaluation_notes += (f"{name} {note}.",)
        self.wrapped = {key: _channels_last(box) for key, box in model.observations.items()}
        self.unwrapped = self._unwrap() if model.wrappers.stacks else {}
        boxes = self.unwrapped or self.wrapped
        origins = {_usual_key(box) if key is None else key: key for key, box in boxes.items()}
        self._build(
            {key: boxes[x] for key, x in origins.items()}, origins, None, bool(self.unwrapped)
        )

    def adapt_to(self, config: Config) -> tuple["SB3Policy", Config]:
        """The world may be another policy's, whose sensor a zip need not share."""
        if config.env.capabilities.has_maps and self.takes_whole_frames(config.sim.camera):
            config = apply_overrides(config, {"sim.sensor": "camera"})
        policy = (
            self if self.convention else SB3Policy(self.name, self.model, convention_of(config))
        )
        return policy, config

    def bind(self, env: Environment) -> None:
        # An environment that is named as `module:Name` is the user's own, and may wrap itself.
        if ":" not in (getattr(getattr(env, "settings", None), "id", None) or ""):
            self.check_complete()
        given, actions = env.observation_space, env.action_space
        shapes = {key: box.shape or () for key, box in given.items()}
        stacks = bool(self.unwrapped) and not self._fits(self.wrapped, shapes)
        wanted = self.unwrapped if stacks else self.model.observations
        origins = self._match(wanted, shapes, "the environment")
        observed = {key: given[key] for key in origins}
        self._check_actions(actions)
        clipped = narrow_space(actions, self.network.settings.action_bounds)
        if (spaces.Dict(observed), clipped) != (self.observation_space, self.action_space):
            self._build(observed, origins, actions, stacks)
        super().bind(env)

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        obs = {key: self._one_hot(key, np.asarray(rows)) for key, rows in obs.items()}
        shapes = {key: rows.shape[1:] for key, rows in obs.items()}
        wanted, no_memory = dict(self.network.observation_space.spaces), state[:, :0]
        if self.stacking is None:
            if self.history_size and HISTORY not in obs:
                del wanted[HISTORY]  # the policy remembers its own
            decision = super().forward(self._arrange(wanted, obs), state)
        elif self._fits(wanted, shapes):
            decision = replace(self._decide(self._arrange(wanted, obs), no_memory), state=state)
        else:
            given = self._arrange({key: self.unwrapped[x] for key, x in self.origins.items()}, obs)
            tensors = {key: torch.tensor(rows.copy()) for key, rows in given.items()}
            stacked, kept = self.stacking.observe(tensors, torch.tensor(state))
            rows = {key: x.numpy().astype(wanted[key].dtype) for key, x in stacked.items()}
            decision = self._decide(rows, no_memory)
            memory = self.stacking.remember(kept, torch.from_numpy(decision.action))
            decision = replace(decision, state=memory.numpy())
        if not self.can_sample:
            decision = replace(decision, distribution={})
        return decision if self.has_values else replace(decision, value=None)

    def sample_actions(self, decision: Decision, agents: Ints, rng: np.random.Generator) -> Array:
        if self.can_sample:
            return super().sample_actions(decision, agents, rng)
        return np.asarray(decision.action[agents])

    def _unwrap(self) -> dict[str | None, spaces.Box]:
        wrappers, actions = self.model.wrappers, self.model.actions
        is_flat = isinstance(actions, spaces.Box) and len(actions.shape) == 1
        try:
            if wrappers.horizon and not (is_flat and wrappers.history_key in self.wrapped):
                raise InputError(f"the history in {wrappers.file} does not fit its spaces")
            size = spaces.flatdim(actions)
            return {key: wrappers.unwrap(key, box, size) for key, box in self.wrapped.items()}
        except InputError as error:
            raise InputError(f"Cannot import {self.name}: {error}.") from error

    def _build(
        self,
        observed: Mapping[str, spaces.Space[Any]],
        origins: Mapping[str, str | None],
        actions: spaces.Space[Any] | None,
        stacks: bool,
    ) -> None:
        """Make the network for what is `observed`, which `origins` names as the model does."""
        boxes = {key: self.wrapped[x] for key, x in origins.items()} if stacks else observed
        network = self._convert(spaces.Dict(dict(boxes)), origins, actions)
        super().__init__(network.to(self.network.device) if actions is not None else network)
        self.origins, self.stacking = origins, None
        if not stacks:
            return
        wrappers, history, means = self.model.wrappers, None, {}
        if wrappers.horizon:
            signs = torch.from_numpy(action_signs(self.model, self.convention == "donkey"))
            key = next(key for key, origin in origins.items() if origin == wrappers.history_key)
            history = key, wrappers.horizon, signs
        if wrappers.stacks_normalised:
            encoder: Any = network.encoder
            means = {
                k: x.mean.cpu() for k, x in zip(encoder.fixed_keys, encoder.fixed, strict=True)
            }
        self.stacking = Stacking(network.observation_space, wrappers.frames, means, history)
        self.observation_space = spaces.Dict(dict(observed))
        self.state_size, self.history_size = self.stacking.size, 0

    def _one_hot(self, key: str, rows: Array) -> Array:
        """Take a discrete observation as numbers too, as `model.predict` does."""
        choices = self.model.choices
        counts = choices.get(None, choices.get(key))
        if counts is None or rows.size != len(rows) * len(counts) or len(counts) == counts.sum():
            return rows
        numbers = rows.reshape(len(rows), -1)
        if not ((numbers >= 0) & (numbers < counts) & (numbers % 1 == 0)).all():
            raise InputError(f"{self.name} observes choices among {counts.tolist()}, from 0.")
        encoded = np.zeros((len(rows), counts.sum()), np.float32)
        np.put_along_axis(encoded, numbers.astype(int) + counts.cumsum() - counts, 1, axis=1)
        return encoded

    def _arrange(
        self, wanted: Mapping[str, spaces.Space[Any]], obs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Give the observations the names of `wanted`, and images their channels where it has."""
        named, shapes = {}, {key: rows.shape[1:] for key, rows in obs.items()}
        for key, own in self._match(wanted, shapes, "the batch").items():
            rows, shape = obs[key], wanted[own].shape
            if rows.shape[1:] != shape:
                last = np.moveaxis(rows, 1, 3)
                rows = last if last.shape[1:] == shape else np.moveaxis(rows, 3, 1)
            named[own] = rows
        return named

    def _fits(
        self, wanted: Mapping[_Key, spaces.Space[Any]], shapes: Mapping[str, tuple[int, ...]]
    ) -> bool:
        try:
            return bool(self._match(wanted, shapes, ""))
        except InputError:
            return False

    def _convert(
        self,
        observed: spaces.Dict,
        origins: Mapping[str, str | None],
        actions: spaces.Space[Any] | None,
    ) -> ActorCritic:
        mirrored = self.convention == "donkey"
        try:
            if actions is None:
                actions = own_actions(self.model, mirrored)
            return convert_model(self.model, observed, origins, actions, mirrored)
        except InputError as error:
            raise InputError(f"Cannot import {self.name}: {str(error).rstrip('.')}.") from error

    def _check_actions(self, given: spaces.Space[Any]) -> None:
        own = own_actions(self.model, self.convention == "donkey")
        if isinstance(own, spaces.Box) and isinstance(given, spaces.Box):
            fits = own.shape == given.shape
            fits = fits and bool(((own.low <= given.high) & (given.low <= own.high)).all())
        else:
            fits = own == given
        if not fits:
            raise InputError(f"{self.name} acts in {own}, but the environment takes {given}.")

    def _match(
        self,
        wanted: Mapping[_Key, spaces.Space[Any]],
        shapes: Mapping[str, tuple[int, ...]],
        source: str,
    ) -> dict[str, _Key]:
        """Find the key of `wanted` for each of `shapes` that is used.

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
                hint = f" If it learnt on stacked frames, say so in a {CONFIG} beside it."
                raise InputError(
                    f"{self.name} observes {label} {shape}, but {source} has {listed}."
                    + hint * any(_is_stack_of(shape or (), x) for x in shapes.values())
                )
            found[fitting[0]] = own
        return found


def convention_of(config: Config) -> Convention:
    """Say how a zip is taken to steer. A Gymnasium environment gets its actions unchanged."""
    named = config.env.id
    is_donkey = named.startswith("donkey://") if named else config.maps.generator == "donkey"
    return config.convention or ("donkey" if is_donkey else "hairpin")


def load_zip(path: Path, convention: Convention | None = None) -> SB3Policy:
    if convention not in (None, *get_args(Convention)):
        raise InputError(f"convention should be 'donkey' or 'hairpin', not {convention!r}.")
    return SB3Policy(str(path), read_model(path), convention)


def _is_image(box: spaces.Space[Any]) -> bool:
    return box.dtype == np.uint8 and len(box.shape or ()) == 3


def _is_stack_of(stack: tuple[int, ...], frame: tuple[int, ...]) -> bool:
    is_alike = len(stack) == len(frame) > 0 and stack[:-1] == frame[:-1]
    return is_alike and stack[-1] > frame[-1] > 0 and stack[-1] % frame[-1] == 0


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
