"""A whole actor-critic network as one operation of autograd."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hairpin.algorithms.fused.kernels import NO_FLOOR, standardise
from hairpin.algorithms.fused.layers import Chain, Gradients
from hairpin.arrays import Array, Floats, Ints
from hairpin.policy.encoders import CLIP, EPSILON, Encoder, ImageEncoder, Standardiser
from hairpin.policy.network import ActorCritic

_MOST_WEIGHTS = 500_000  # beyond which PyTorch's overhead is small, and its threads pay
_FEWEST_PRODUCTS = 2e7  # for a thread, which would otherwise do little but wait for the GIL
_KNOWN = {ActorCritic, Encoder, ImageEncoder, Standardiser}
_KNOWN |= {nn.Conv2d, nn.Identity, nn.Linear, nn.ModuleList, nn.ReLU, nn.Sequential}


def fuse(network: ActorCritic, threads: int = 1) -> "FusedNetwork | None":
    """Give None unless the network is small, on the processor, and only of layers with ReLUs."""
    modules = set(network.modules()) - set(network.distribution.modules())
    is_plain = (
        {type(each) for each in modules} <= _KNOWN
        and all(each.channels_last for each in modules if isinstance(each, ImageEncoder))
        and all(each.dtype in (np.float32, np.uint8) for each in network.observation_space.values())
        and not (network.settings.separate_encoders or network.masks)
    )
    is_small = sum(each.numel() for each in network.parameters()) <= _MOST_WEIGHTS
    is_fusable = is_plain and is_small and isinstance(network.encoder, Encoder)
    return FusedNetwork(network, threads) if is_fusable and network.device.type == "cpu" else None


class FusedNetwork:
    """Computes what the network did at the last `read_weights`."""

    def __init__(self, network: ActorCritic, threads: int) -> None:
        """Up to `threads` share out the rows of a minibatch."""
        assert isinstance(network.encoder, Encoder)
        self.network = network
        self.parts: list[tuple[str, nn.Module, Chain]] = []
        for key, part in zip(network.encoder.keys, network.encoder.parts, strict=True):
            shape: Any = network.observation_space[key].shape
            chain = Chain([], (1, 1, math.prod(shape)), True)
            if isinstance(part, ImageEncoder):
                chain = Chain([*part.convolutions, *part.dense], shape, True)
            self.parts.append((key, part, chain))
        sizes = [chain.size for *_, chain in self.parts]
        self.ends = np.cumsum(sizes[:-1], dtype=int)
        self.has_images = any(chain.layers for *_, chain in self.parts)
        self.trunk = Chain([*network.trunk], (1, 1, sum(sizes)), not self.has_images)
        are_first = not (self.has_images or self.trunk.layers)
        self.actor, self.critic = (
            Chain([*head], (1, 1, self.trunk.size), are_first)
            for head in (network.actor, network.critic)
        )
        chains = *(chain for *_, chain in self.parts), self.trunk, self.actor, self.critic
        self.layers = [layer for chain in chains for layer in chain.layers]
        self.weights = [each for layer in self.layers for each in (layer.weight, layer.bias)]
        products = sum(x.weight.numel() * math.prod(x.output_shape[:2]) for x in self.layers)
        self.threads, self.fewest_rows = threads, math.ceil(_FEWEST_PRODUCTS / products)
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "hairpin-learner")

        # One pass now, so that compiling kernels is not charged to the run.
        self.read_weights()
        space = network.observation_space
        blank = {key: np.zeros((1, *(box.shape or ())), box.dtype) for key, box in space.items()}
        output, value, backward = self.run(blank, np.arange(1))
        backward(output, value)

    def call_together(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        futures = [self._pool.submit(each) for each in calls[1:]]
        return [calls[0](), *(each.result() for each in futures)]

    def read_weights(self) -> None:
        network, space = self.network, self.network.observation_space
        for layer in self.layers:
            layer.read_weights()
        self.statistics = {
            key: _read_statistics(part, math.prod(space[key].shape or ()))
            for key, part, _ in self.parts
        }
        self.value_units = network.value_scale.item(), network.value_mean.item()

    def __call__(self, obs: Mapping[str, Tensor], rows: Tensor) -> tuple[Tensor, Tensor]:
        """Give the output [n, size] and value [n] for `rows` of `obs`, ready for autograd."""
        self.read_weights()
        arrays = {key: values.numpy() for key, values in obs.items()}
        count = max(min(len(rows) // self.fewest_rows, self.threads), 1)
        apply: Any = _Pass.apply
        output, value = apply(self, arrays, np.array_split(rows.numpy(), count), *self.weights)
        return output, value

    def run(
        self, obs: Mapping[str, Array], rows: Ints
    ) -> tuple[Floats, Floats, Callable[[Floats, Floats], Gradients]]:
        """Give the same as arrays, and a function from their gradients to the weights'."""
        encoded = [chain(self._standardise(key, obs[key], rows)) for key, _, chain in self.parts]
        parts = [values for values, _ in encoded]
        features, undo_trunk = self.trunk(np.concatenate(parts, 1) if len(parts) > 1 else parts[0])
        (output, undo_actor), (value, undo_critic) = self.actor(features), self.critic(features)
        scale, mean = self.value_units

        def backward(of_output: Floats, of_value: Floats) -> Gradients:
            gradients: Gradients = {}
            shared = undo_actor(of_output.copy(), gradients)  # which it may write to
            shared += undo_critic(of_value * scale, gradients)
            passed = undo_trunk(shared, gradients)
            if self.has_images:
                columns = np.split(passed.reshape(len(rows), -1), self.ends, axis=1)
                for (_, undo), own in zip(encoded, columns, strict=True):
                    undo(own, gradients)
            return gradients

        return np.ascontiguousarray(output), value[:, 0] * scale + mean, backward

    def _standardise(self, key: str, values: Array, rows: Ints) -> Floats:
        values = np.ascontiguousarray(values).reshape(len(values), -1)
        out = np.empty((len(rows), values.shape[1]), np.float32)
        standardise(values, rows, *self.statistics[key], out)
        return out


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fused: FusedNetwork, obs: Mapping[str, Array], parts: list[Ints], *_: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.fused, ctx.ends = fused, np.cumsum([len(rows) for rows in parts[:-1]], dtype=int)
        calls = [partial(fused.run, obs, rows) for rows in parts]
        outputs, values, ctx.undos = zip(*fused.call_together(calls), strict=True)
        return torch.from_numpy(np.concatenate(outputs)), torch.from_numpy(np.concatenate(values))

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        parts = zip(ctx.undos, *(np.split(x.numpy(), ctx.ends) for x in given), strict=True)
        first, *others = ctx.fused.call_together([partial(undo, *own) for undo, *own in parts])
        del ctx.undos  # and with them the activations
        sums = (sum((other[x] for other in others), first[x]) for x in ctx.fused.weights)
        return None, None, None, *map(torch.from_numpy, sums)


def _read_statistics(part: nn.Module, size: int) -> tuple[Floats, Floats, np.float32]:
    """Give the mean, scale and limit by which a part of the encoder standardises its inputs."""
    if isinstance(part, Standardiser):
        return part.mean.numpy(), 1 / np.sqrt(part.variance.numpy() + EPSILON), np.float32(CLIP)
    if isinstance(part, ImageEncoder):
        return part.mean.numpy().ravel(), np.full(size, part.scale.numpy()), -NO_FLOOR
    return np.zeros(size, np.float32), np.ones(size, np.float32), -NO_FLOOR
