"""An SB3 model as a policy, with an ordinary ActorCritic that computes the same function."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hairpin.arrays import Array, Floats, Ints
from hairpin.config.base import validate
from hairpin.config.loading import apply_overrides
from hairpin.config.network import Convention, NetworkSettings
from hairpin.config.schema import Config
from hairpin.envs.contract import SINGLE_KEY, Environment
from hairpin.errors import InputError
from hairpin.integrations.sb3.model import NATURE_CNN, Layer, Model, map_shape, read_model
from hairpin.policy.base import Decision
from hairpin.policy.distributions import Gaussian
from hairpin.policy.encoders import Encoder, FixedStandardiser, ImageEncoder, has_channels_last
from hairpin.policy.network import ActorCritic, narrow_space
from hairpin.policy.neural import HISTORY, NetworkPolicy

_Key = TypeVar("_Key", bound=str | None)


class SB3Policy(NetworkPolicy):
    """A zip has no name for its observation and no setup, so `bind` fits the network to one."""

    is_imported = True

    def __init__(self, name: str, model: Model, convention: Convention | None) -> None:
        """Without a `convention`, actions are the model's own until a setup gives it one."""
        self.name, self.model, self.convention = name, model, convention
        self.discount = model.gamma
        if convention == "donkey":
            self.evaluation_notes = (f"{name} was taken to steer by --convention donkey.",)
        boxes = {key: _channels_last(box) for key, box in model.observations.items()}
        origins = {_usual_key(box) if key is None else key: key for key, box in boxes.items()}
        observed = spaces.Dict({key: boxes[origin] for key, origin in origins.items()})
        super().__init__(self._convert(observed, origins, None))

    def adapt_to(self, config: Config) -> tuple["SB3Policy", Config]:
        """The world may be another policy's, whose sensor a zip need not share."""
        if config.env.capabilities.has_maps and self.takes_whole_frames(config.sim.camera):
            config = apply_overrides(config, {"sim.sensor": "camera"})
        policy = (
            self if self.convention else SB3Policy(self.name, self.model, convention_of(config))
        )
        return policy, config

    def bind(self, env: Environment) -> None:
        given = env.observation_space
        shapes = {key: box.shape or () for key, box in given.items()}
        origins = self._match(self.model.observations, shapes, "the environment")
        observed, actions = spaces.Dict({key: given[key] for key in origins}), env.action_space
        self._check_actions(actions)
        clipped = narrow_space(actions, self.network.settings.action_bounds)
        if (observed, clipped) != (self.observation_space, self.action_space):
            super().__init__(self._convert(observed, origins, actions).to(self.network.device))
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
                raise InputError(
                    f"{self.name} observes {label} {shape}, but {source} has {listed}."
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


def convert_model(
    model: Model,
    observed: spaces.Dict,
    origins: Mapping[str, str | None],
    actions: spaces.Space[Any],
    mirrored: bool,
) -> ActorCritic:
    """`origins` has the model's own key for each that is `observed`.

    Actions are clipped to both the model's bounds and those of `actions`. If `mirrored`, the first
    of them changes sign.
    """
    settings = _network_settings(model, origins, mirrored)
    with torch.random.fork_rng(devices=[]):  # loading should not disturb the caller's numbers
        network = ActorCritic(observed, actions, settings)
    encoder = network.encoder
    assert isinstance(encoder, Encoder)
    for index, (key, part) in enumerate(zip(encoder.keys, encoder.parts, strict=True)):
        if isinstance(part, ImageEncoder):
            _fill_image_encoder(part, model, index // len(observed), origins[key])
    for key, fixed in zip(encoder.fixed_keys, encoder.fixed, strict=True):
        assert isinstance(fixed, FixedStandardiser)
        _fill_standardiser(fixed, model, origins[key])
    _copy(network.value_scale, np.array(model.normalisation.reward_scale))

    trunk, actor, critic = list(model.trunk), list(model.actor), list(model.critic)
    order = _feature_order(model, observed, origins)
    for layers in [trunk] if trunk else [actor, critic]:
        layers[0] = Layer(layers[0].weight[:, order], layers[0].bias)
    if isinstance(gaussian := network.distribution, Gaussian) and model.log_std is not None:
        # SB3's outputs are the actions themselves, and ours are -1 and 1 at the bounds.
        middle, reach = gaussian.middle.ravel(), gaussian.reach.ravel()
        reach, signs = np.where(reach > 0, reach, 1), np.ones(gaussian.size)
        signs[0] = -1 if mirrored else 1
        weight, bias = actor[-1]
        actor[-1] = Layer(weight * (signs / reach)[:, None], (signs * bias - middle) / reach)
        _copy(gaussian.log_std, model.log_std - np.log(reach))
    _fill([*network.trunk, *network.actor, *network.critic], [*trunk, *actor, *critic])
    return network


def own_actions(model: Model, mirrored: bool) -> spaces.Space[Any]:
    space = model.actions
    if not mirrored:
        return space
    if not isinstance(space, spaces.Box):
        raise InputError("its actions are discrete, and --convention donkey needs steering")
    low, high = space.low.copy(), space.high.copy()
    low.flat[0], high.flat[0] = 0 - space.high.flat[0], 0 - space.low.flat[0]
    return spaces.Box(low, high, dtype=low.dtype.type)


def _network_settings(
    model: Model, origins: Mapping[str, str | None], mirrored: bool
) -> NetworkSettings:
    widths = {
        len(layers[-1].bias) if layers else 0
        for key, layers in model.extractors[0].items()
        if len(model.observations[key].shape) == 3
    }
    if len(widths) > 1:
        raise InputError("it treats its observations of three dimensions in different ways")
    features, space = max(widths, default=0), own_actions(model, mirrored)
    bounds, normalised = None, model.normalisation.observations
    if isinstance(space, spaces.Box):
        bounds = np.column_stack([space.low.ravel(), space.high.ravel()]).tolist()
    values = {
        "observes": sorted(origins),
        "action_bounds": bounds,
        "convolutions": NATURE_CNN if features else (),
        "image_features": features,
        "sets": (),
        "normalise": False,
        "fixed_statistics": [x for x in sorted(origins) if origins[x] in normalised],
        "separate_encoders": len(model.extractors) > 1,
        "trunk": [len(layer.bias) for layer in model.trunk],
        "heads": [len(layer.bias) for layer in model.actor[:-1]],
        "critic_head": [len(layer.bias) for layer in model.critic[:-1]],
        "activation": model.activation,
    }
    return validate(NetworkSettings, values)


def _fill_image_encoder(part: ImageEncoder, model: Model, owner: int, key: str | None) -> None:
    box, layers = model.observations[key], list(model.extractors[owner][key])
    is_image = box.dtype == np.uint8 and box.low.max() == 0 and box.high.min() == 255
    part.scale.fill_(1 / 255 if is_image and model.divides_images else 1)
    if layers:
        order = _positions(map_shape(box.shape)).transpose(1, 2, 0).ravel()
        layers[-1] = Layer(layers[-1].weight[:, order], layers[-1].bias)
        _fill([*part.convolutions, *part.dense], layers)


def _fill_standardiser(part: FixedStandardiser, model: Model, key: str | None) -> None:
    statistics = model.normalisation.observations[key]
    for buffer, values in zip((part.mean, part.deviation), statistics, strict=True):
        _copy(buffer, values if values.shape == buffer.shape else values.transpose(1, 2, 0))
    part.limit.fill_(model.normalisation.clip)


def _feature_order(model: Model, observed: spaces.Dict, origins: Mapping[str, str | None]) -> Ints:
    """Find where each of our encoder's features lies among those of SB3's extractor."""
    blocks, start = {}, 0
    for origin, layers in model.extractors[0].items():
        shape = layers[-1].bias.shape if layers else model.observations[origin].shape
        blocks[origin] = start + _positions(shape)
        start += math.prod(shape)
    order = []
    for key in sorted(observed):
        block, shape = blocks[origins[key]], observed[key].shape or ()
        if block.ndim == 3:
            block = block if block.shape == shape else block.transpose(1, 2, 0)
            block = block if has_channels_last(shape) else block.transpose(1, 2, 0)
        order.append(block.ravel())
    return np.concatenate(order)


def _positions(shape: tuple[int, ...]) -> Ints:
    return np.arange(math.prod(shape)).reshape(shape)


def _fill(modules: Iterable[nn.Module], layers: Iterable[Layer]) -> None:
    weighted = [each for each in modules if isinstance(each, nn.Linear | nn.Conv2d)]
    for module, layer in zip(weighted, layers, strict=True):
        assert module.bias is not None
        _copy(module.weight, layer.weight)
        _copy(module.bias, layer.bias)


@torch.no_grad()
def _copy(parameter: Tensor, values: Floats) -> None:
    if parameter.shape != values.shape:
        raise InputError("one of its images has more channels than columns")
    parameter.copy_(torch.from_numpy(values.astype(np.float32)))
    if not parameter.isfinite().all():
        raise InputError("its weights, bounds or statistics are too large for float32")
