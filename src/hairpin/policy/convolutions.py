"""Convolving small frames in a kernel, for networks that only act.

With so few channels, PyTorch spends most of its time outside the arithmetic. Here each output is
summed in the order that oneDNN has with AVX2, where the two therefore agree to the bit.
"""

import numpy as np
import torch
from torch import Tensor, nn

from hairpin.arrays import Floats, Ints, Pixels
from hairpin.sim.jit import kernel
from hairpin.sim.simd import SIMD_WIDTH, larger, load, multiply_add, store

_FEWEST_IMAGES = 32  # A car that drives in real time should not wait for the kernel to load.


def can_convolve(images: Tensor, layers: nn.Sequential) -> bool:
    """Say whether `convolve` can stand in for `layers`, which are convolutions and ReLUs."""
    if not (torch.is_inference_mode_enabled() and images.is_cpu and images.dtype == torch.uint8):
        return False
    filters = [each.out_channels for each in layers if isinstance(each, nn.Conv2d)]
    return len(images) >= _FEWEST_IMAGES and not any(count % SIMD_WIDTH for count in filters)


def convolve(images: Tensor, mean: Tensor, scale: Tensor, layers: nn.Sequential) -> Tensor:
    """Standardise `images` [n, height, width, channels], and return the last maps likewise."""
    maps = np.empty(images.shape, np.float32)
    pixels = images.contiguous().numpy().reshape(len(maps), -1)
    _standardise(
        pixels, mean.numpy().ravel(), np.float32(scale.item()), maps.reshape(len(maps), -1)
    )
    for layer in (each for each in layers if isinstance(each, nn.Conv2d)):
        assert layer.bias is not None
        weights = np.ascontiguousarray(layer.weight.numpy(force=True).transpose(2, 3, 1, 0))
        stride, (down, across, _, filters) = layer.stride[0], weights.shape
        rows, columns = (maps.shape[1] - down) // stride + 1, (maps.shape[2] - across) // stride + 1
        out = np.empty((len(maps), rows, columns, filters), np.float32)
        corners = np.add.outer(np.arange(rows) * maps.shape[2], np.arange(columns)).ravel()
        bias = layer.bias.numpy(force=True)
        _convolve(maps, weights, bias, corners * (stride * maps.shape[3]), out)
        maps = out
    return torch.from_numpy(maps)


@kernel
def _standardise(pixels: Pixels, mean: Floats, scale: np.float32, out: Floats) -> None:
    for image in range(len(pixels)):
        for index in range(len(mean)):
            out[image, index] = (np.float32(pixels[image, index]) - mean[index]) * scale


@kernel
def _convolve(maps: Floats, weights: Floats, bias: Floats, corners: Ints, out: Floats) -> None:
    """Apply `weights` [rows, columns, channels, filters], the `bias` and a ReLU.

    `corners` says where in an image the inputs of each place of `out` begin. Four places are done
    at once, which share each load of weights.
    """
    down, across, channels, filters = weights.shape
    places, line = out.shape[1] * out.shape[2], maps.shape[2] * channels
    values = maps.reshape(-1)
    for image in range(len(maps)):
        for a in range(0, places, 4):
            b, c, d = min(a + 1, places - 1), min(a + 2, places - 1), min(a + 3, places - 1)
            at_a, at_b, at_c, at_d = corners[a], corners[b], corners[c], corners[d]
            for group in range(0, filters, SIMD_WIDTH):
                sum_a = sum_b = sum_c = sum_d = larger(0, 0)
                for row in range(down):
                    start = (image * maps.shape[1] + row) * line
                    for tap in range(across * channels):
                        weight = load(weights, (row * across * channels + tap) * filters + group)
                        sum_a = multiply_add(weight, values[np.uint64(start + at_a + tap)], sum_a)
                        sum_b = multiply_add(weight, values[np.uint64(start + at_b + tap)], sum_b)
                        sum_c = multiply_add(weight, values[np.uint64(start + at_c + tap)], sum_c)
                        sum_d = multiply_add(weight, values[np.uint64(start + at_d + tap)], sum_d)
                offsets, base = load(bias, group), image * places * filters + group
                store(out, base + a * filters, larger(0, sum_a + offsets))
                store(out, base + b * filters, larger(0, sum_b + offsets))
                store(out, base + c * filters, larger(0, sum_c + offsets))
                store(out, base + d * filters, larger(0, sum_d + offsets))
