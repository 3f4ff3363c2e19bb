"""Convolutions and linear layers on NumPy arrays, with their gradients."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import nn

from hairpin.algorithms.fused.kernels import NO_FLOOR, mask_and_sum, multiply
from hairpin.arrays import Floats, Ints
from hairpin.sim.simd import SIMD_WIDTH

Shape = tuple[int, int, int]  # height, width and channels
Gradients = dict[nn.Parameter, Floats]
Backward = Callable[[Floats, Gradients], Floats]
"""Takes the gradient of a pass's outputs, notes its weights', and gives that of its inputs."""
_NO_BIAS, _ZERO = np.empty(0, np.float32), np.float32(0)


class Layer:
    """A linear layer is a convolution whose kernel covers its whole input.

    Channels are last, and padded to whole SIMD vectors wherever a product writes them.
    """

    def __init__(
        self, module: nn.Linear | nn.Conv2d, shape: Shape, has_relu: bool, is_first: bool
    ) -> None:
        """The first layer of a network gives no gradient of its inputs."""
        self.weight, self.bias = module.parameters()
        self._weight, self._bias = self.weight.detach().numpy(), self.bias.detach().numpy()
        self.floor, self.is_first = _ZERO if has_relu else NO_FLOOR, is_first
        self.is_convolution, self.shape = isinstance(module, nn.Conv2d), shape
        height, width, channels = shape
        rows, columns = self.weight.shape[2:] if self.is_convolution else shape[:2]
        stride = module.stride[0] if isinstance(module, nn.Conv2d) else 1
        self.kernel, self.filters = (rows, columns, channels), len(self.bias)
        self.channels = channels if is_first else _round_up(channels)
        places = np.arange(height * width * self.channels).reshape(height, width, -1)
        corners = places[: height - rows + 1 : stride, : width - columns + 1 : stride, 0]
        self.output_shape: Shape = corners.shape[0], corners.shape[1], self.filters
        self._patch = places[:rows, :columns].ravel()
        self._patch_vectors = self._patch[::SIMD_WIDTH].copy()
        self._vectors = np.arange(0, self.filters, SIMD_WIDTH)
        self._width = _round_up(self.filters)
        self._patch_rows = np.arange(len(self._patch)) * self._width
        self._filters = np.arange(self.filters)
        self._corners, self._size = corners.ravel(), places.size
        self._offsets: tuple[Ints, Ints] = np.empty(0, int), np.empty(0, int)

    def read_weights(self) -> None:
        """Lay out the module's present weights for the products."""
        weight = self._weight.transpose(0, 2, 3, 1) if self.is_convolution else self._weight
        weight = _pad(weight.reshape(-1, *self.kernel), self.channels)
        self._by_filter = weight.reshape(self.filters, -1)
        self._by_input = _pad(self._by_filter.T, self._width)
        self._padded_bias = _pad(self._bias, self._width)

    def __call__(self, values: Floats) -> tuple[Floats, Backward]:
        """Pass on `values` [n, ...], which have `shape`. Give outputs [n, *output_shape]."""
        count = len(values)
        if self.channels != self.shape[2]:
            values = _pad(values.reshape(count, *self.shape), self.channels)
        inputs, (patches, rows) = values.ravel(), self._find_rows(count)
        outputs = np.empty((len(rows), self._width), np.float32)
        target = outputs.ravel(), rows, self._vectors, self._padded_bias, self.floor
        multiply(inputs, patches, self._patch, self._by_input, *target)

        def backward(gradient: Floats, gradients: Gradients) -> Floats:
            gradient = _pad(gradient.reshape(len(rows), self.filters), self._width)
            sums = np.zeros((len(self._patch) + 1, self._width), np.float32)  # the bias is last
            mask_and_sum(gradient, outputs, self.floor, sums[-1])
            target = sums.ravel(), self._patch_rows, self._vectors, _NO_BIAS, NO_FLOOR
            multiply(inputs, self._patch, patches, gradient, *target)
            own: Floats = sums[:-1].T[: self.filters].reshape(-1, *self.kernel[:2], self.channels)
            own = own[..., : self.shape[2]]
            own = own.transpose(0, 3, 1, 2) if self.is_convolution else own.reshape(len(own), -1)
            gradients[self.weight], gradients[self.bias] = own, sums[-1, : self.filters]
            if self.is_first:
                return _NO_BIAS
            passed = np.zeros((count, *self.shape[:2], self.channels), np.float32)
            onward = passed.ravel(), patches, self._patch_vectors, _NO_BIAS, NO_FLOOR
            multiply(gradient.ravel(), rows, self._filters, self._by_filter, *onward)
            return passed[..., : self.shape[2]]

        return outputs[:, : self.filters].reshape(count, *self.output_shape), backward

    def _find_rows(self, count: int) -> tuple[Ints, Ints]:
        """Give the offset of each patch in a batch of `count` inputs, and of its outputs."""
        length, (patches, rows) = count * len(self._corners), self._offsets
        if length > len(rows):
            patches = (np.arange(count)[:, None] * self._size + self._corners).ravel()
            rows = np.arange(length) * self._width
            self._offsets = patches, rows
        return patches[:length], rows[:length]


class Chain:
    """Layers that follow one another, each with or without a ReLU."""

    def __init__(self, modules: Sequence[nn.Module], shape: Shape, is_first: bool) -> None:
        self.layers: list[Layer] = []
        for module, following in zip(modules, [*modules[1:], None], strict=False):
            if isinstance(module, nn.Linear | nn.Conv2d):
                has_relu = isinstance(following, nn.ReLU)
                self.layers.append(Layer(module, shape, has_relu, is_first and not self.layers))
                shape = self.layers[-1].output_shape
        self.size = shape[0] * shape[1] * shape[2]

    def __call__(self, values: Floats) -> tuple[Floats, Backward]:
        """Give outputs [n, size]."""
        backwards = []
        for layer in self.layers:
            values, undo = layer(values)
            backwards.append(undo)

        def backward(gradient: Floats, gradients: Gradients) -> Floats:
            for undo in reversed(backwards):
                gradient = undo(gradient, gradients)
            return gradient

        return values.reshape(len(values), self.size), backward


def _round_up(count: int) -> int:
    return count + -count % SIMD_WIDTH


def _pad(values: Floats, width: int) -> Floats:
    """Give a contiguous array whose last axis is filled up to `width` with zeros."""
    if values.shape[-1] == width:
        return np.ascontiguousarray(values)
    padded = np.zeros((*values.shape[:-1], width), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded
