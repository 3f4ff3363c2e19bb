"""From observations to features."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hairpin.config.network import NetworkSettings
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.errors import InputError
from hairpin.policy.convolutions import can_convolve, convolve

Layers = Sequence[tuple[int, int, int]]
CLIP, EPSILON = 10, 1e-6  # of standardised values, and of their variance
_IMAGES_SAMPLED, _ROWS_AT_ONCE, _MANY_OUTPUTS = 256, 512, 5
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "leaky_relu": nn.LeakyReLU,
    "silu": nn.SiLU,
}


def initialise(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def make_mlp(inputs: int, widths: Sequence[int], activation: str) -> nn.Sequential:
    layers = nn.Sequential()
    for width in widths:
        layers.append(initialise(nn.Linear(inputs, width)))
        layers.append(_ACTIVATIONS[activation]())
        inputs = width
    return layers


def has_channels_last(shape: Sequence[int]) -> bool:
    """Channels may come first or last: the shorter of those two axes is taken for them."""
    return shape[2] <= shape[0]


class Encoder(nn.Module):
    """Convolves images, pools sets and flattens all else, and puts the results side by side.

    With `separate_encoders` all of that comes twice: the actor's, and then the critic's.
    """

    def __init__(self, space: spaces.Dict, settings: NetworkSettings) -> None:
        super().__init__()
        self.keys = sorted(space) * (1 + settings.separate_encoders)
        if missing := set(settings.fixed_statistics) - set(space):
            raise InputError(f"network.fixed_statistics names '{min(missing)}', not observed.")
        self.fixed_keys = sorted(set(settings.fixed_statistics))
        self.fixed = nn.ModuleList(FixedStandardiser(space[x].shape or ()) for x in self.fixed_keys)
        self.parts = nn.ModuleList()
        for key in self.keys:
            shape = space[key].shape or ()
            if len(shape) == 3:
                is_bytes = space[key].dtype == np.uint8
                self.parts.append(ImageEncoder(key, shape, is_bytes, settings))
            elif len(shape) == 2 and key in settings.sets:
                self.parts.append(SetEncoder(shape[1], settings.set_features))
            else:
                size = math.prod(shape)
                self.parts.append(Standardiser(size) if settings.normalise else nn.Identity())

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        obs = self._apply_fixed(obs)
        features = [
            part(obs[key] if isinstance(part, ImageEncoder | SetEncoder) else _flatten(obs[key]))
            for key, part in zip(self.keys, self.parts, strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, 1)

    def update_statistics(
        self, obs: Mapping[str, Tensor], group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        obs = self._apply_fixed(obs)
        for key, part in zip(self.keys, self.parts, strict=True):
            if isinstance(part, Standardiser):
                part.update_statistics(_flatten(obs[key]), group)
            elif isinstance(part, ImageEncoder) and part.normalises:
                part.update_statistics(obs[key], group)

    def _apply_fixed(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        pairs = zip(self.fixed_keys, self.fixed, strict=True)
        return {**obs, **{key: part(obs[key]) for key, part in pairs}}


def _flatten(values: Tensor) -> Tensor:
    return values.reshape(values.shape[0], -1).float()  # len() would fix an export's batch size


class Standardiser(nn.Module):
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).mul_(torch.rsqrt(self.variance + EPSILON)).clamp_(-CLIP, CLIP)

    def update_statistics(self, values: Tensor, group: ProcessGroup = SINGLE_PROCESS) -> None:
        count = group.total(len(values))
        self.count += count
        share = count / int(self.count)
        mean = group.mean(values.mean(0), len(values))
        # A rollout is far larger than the processor's cache.
        squares = [(rows - mean).square_().sum(0) for rows in torch.split(values, _ROWS_AT_ONCE)]
        variance = group.mean(torch.stack(squares).sum(0) / len(values), len(values))
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share)
        self.mean.lerp_(mean, share)


class FixedStandardiser(nn.Module):
    """Standardises and clips by statistics that come from elsewhere, and that training keeps."""

    mean: Tensor
    deviation: Tensor
    limit: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))
        self.register_buffer("limit", torch.tensor(10.0))

    def forward(self, values: Tensor) -> Tensor:
        return ((values.float() - self.mean) / self.deviation).clamp(-self.limit, self.limit)


class SetEncoder(nn.Module):
    """Gives the largest response of any row to each feature. Rows of zeros are padding."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.rows = make_mlp(inputs, [width, width], "relu")

    def forward(self, rows: Tensor) -> Tensor:
        features: Tensor = self.rows(rows.float()) * rows.any(2, keepdim=True)
        return features.max(1).values


class ImageEncoder(nn.Module):
    """Convolves pixels that are standardised, or else merely brought into 0 to 1."""

    mean: Tensor
    scale: Tensor
    count: Tensor

    def __init__(
        self, key: str, shape: tuple[int, ...], is_bytes: bool, settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.channels_last, self.normalises = has_channels_last(shape), settings.normalise
        channels, height, width = (shape[2], *shape[:2]) if self.channels_last else shape
        layers = settings.convolutions
        self.convolutions = nn.Sequential()
        for filters, kernel, stride in (
            _choose_layers(min(height, width)) if layers is None else layers
        ):
            if min(height, width) < kernel:
                raise InputError(f"network.convolutions leave nothing of '{key}', a {shape} image.")
            rows, columns = (
                _fit_kernel(size, kernel, stride) if settings.fit_kernels else kernel
                for size in (height, width)
            )
            height, width = (height - rows) // stride + 1, (width - columns) // stride + 1
            layer = nn.Conv2d(channels, filters, (rows, columns), stride)
            self.convolutions.append(initialise(layer))
            self.convolutions.append(nn.ReLU(inplace=True))
            channels = filters
        mean, scale = (127.5, 1 / 64) if settings.normalise else (0.0, 1 / 255)
        self.register_buffer("mean", torch.full(shape, mean if is_bytes else 0.0))
        self.register_buffer("scale", torch.tensor(scale if is_bytes else 1.0))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        widths = [settings.image_features] if settings.image_features else []
        self.dense = make_mlp(channels * height * width, widths, "relu")

    def forward(self, images: Tensor) -> Tensor:
        if self.channels_last and can_convolve(images, self.convolutions):
            maps = convolve(images, self.mean, self.scale, self.convolutions)
        else:
            images = images.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale)
            # Channels stay last in memory throughout, which is what CPUs convolve fastest.
            maps = self.convolutions(images.permute(0, 3, 1, 2) if self.channels_last else images)
            maps = maps.permute(0, 2, 3, 1)
        features: Tensor = self.dense(maps.flatten(1))
        return features

    def update_statistics(self, images: Tensor, group: ProcessGroup = SINGLE_PROCESS) -> None:
        """Each pixel has its own mean, but all share one scale, which keeps their contrast."""
        sample = images[:: max(len(images) // _IMAGES_SAMPLED, 1) | 1].float()
        self.count += 1
        share = 1 / int(self.count)
        self.mean.lerp_(group.mean(sample.mean(0), len(images)), share)
        variance = group.mean((sample - self.mean).square().mean(), len(images)) + 1e-6
        self.scale.copy_(self.scale.pow(-2).lerp(variance, share).rsqrt())


def _fit_kernel(size: int, kernel: int, stride: int) -> int:
    """Give a kernel length near `kernel` whose last stride ends on the last of `size` pixels.

    A shorter kernel has one more output. That costs less than a longer one, unless they are few.
    """
    outputs, missed = (size - kernel) // stride + 1, (size - kernel) % stride
    longer, shorter = kernel + missed, kernel + missed - stride
    return shorter if missed and shorter >= stride and outputs >= _MANY_OUTPUTS else longer


def _choose_layers(size: int) -> Layers:
    if size >= 64:
        return (16, 8, 4), (32, 4, 2), (32, 3, 2)
    if size >= 16:
        return (16, 4, 2), (32, 3, 2)
    return ((16, min(size, 3), 1),)
