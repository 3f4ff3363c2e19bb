"""An SB3 model as an ordinary ActorCritic that computes the same function."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hairpin.arrays import Floats, Ints
from hairpin.config.base import validate
from hairpin.config.network import NetworkSettings
from hairpin.errors import InputError
from hairpin.integrations.sb3.model import NATURE_CNN, Layer, Model, map_shape
from hairpin.policy.distributions import Gaussian
from hairpin.policy.encoders import Encoder, FixedStandardiser, ImageEncoder, has_channels_last
from hairpin.policy.network import ActorCritic, Squash

_STD = 0.2  # with which fine-tuning explores, for a model whose own noise is of another kind
_SATURATED = 20.0  # from here on, tanh is 1 in float32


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
        torch.manual_seed(0)  # a critic that the model lacks is then always the same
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

    own, order = model.network, _feature_order(model, observed, origins)
    trunk, actor, critic = list(own.trunk), list(own.actor), list(own.critic)
    for layers in filter(None, [trunk] if trunk else [actor, critic]):
        layers[0] = Layer(layers[0].weight[:, order], layers[0].bias)
    if isinstance(gaussian := network.distribution, Gaussian):
        # SB3's outputs are the actions themselves, and ours are -1 and 1 at the bounds.
        middle, reach = gaussian.middle.ravel(), gaussian.reach.ravel()
        reach, signs = np.where(reach > 0, reach, 1), action_signs(model, mirrored)
        if isinstance(squash := network.actor[-1], Squash):
            assert isinstance(model.actions, spaces.Box)
            low, high = model.actions.low.ravel(), model.actions.high.ravel()
            _copy(squash.scale, signs * (high - low) / 2 / reach)
            _copy(squash.shift, (signs * (high + low) / 2 - middle) / reach)
            squash.limit.fill_(min(own.squash or _SATURATED, _SATURATED))
        else:
            weight, bias = actor[-1]
            actor[-1] = Layer(weight * (signs / reach)[:, None], (signs * bias - middle) / reach)
        if own.log_std is not None:
            _copy(gaussian.log_std, own.log_std - np.log(reach))
    _fill([*network.trunk, *network.actor], [*trunk, *actor])
    if critic:
        _fill(network.critic, critic)
    return network


def action_signs(model: Model, mirrored: bool) -> Floats:
    signs = np.ones(spaces.flatdim(model.actions), np.float32)
    signs[0] = -1 if mirrored else 1
    return signs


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
        for key, layers in model.network.extractors[0].items()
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
        "separate_encoders": len(model.network.extractors) > 1,
        "trunk": [len(layer.bias) for layer in model.network.trunk],
        "heads": [len(layer.bias) for layer in model.network.actor[:-1]],
        "critic_head": [len(x.bias) for x in (model.network.critic or model.network.actor)[:-1]],
        "squash": model.network.squash is not None,
        "activation": model.activation,
    }
    if not model.network.has_distribution:
        values["initial_std"] = _STD
    return validate(NetworkSettings, values)


def _fill_image_encoder(part: ImageEncoder, model: Model, owner: int, key: str | None) -> None:
    box, layers = model.observations[key], list(model.network.extractors[owner][key])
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
    for origin, layers in model.network.extractors[0].items():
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
