"""Action distributions, as functions of a network's output [n, size].

A sample is in the distribution's own units; `to_action` turns it into the environment's. All
randomness comes from a NumPy generator, whose state is small, portable and easy to save.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike, DTypeLike
from scipy import special
from torch import Tensor, nn

from hairpin.arrays import Array, Floats
from hairpin.errors import InputError

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def subkeys(keys: Array, indices: ArrayLike) -> Array:
    """Derive uint64 keys unrelated to `keys` and to each other (SplitMix64). Shapes broadcast."""
    value = keys + (np.atleast_1d(indices).astype(np.uint64) + np.uint64(1)) * _INCREMENT
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(value ^ (value >> np.uint64(31)))


class RowRandom:
    """Gives each row its own stream of random numbers, so that batching cannot change them.

    It has the part of NumPy's `Generator` that distributions use. Shapes begin with `len(keys)`.
    """

    def __init__(self, keys: Array) -> None:
        self.keys, self.used = keys[:, None], 0

    def random(self, size: Sequence[int]) -> Floats:
        """Draw strictly between 0 and 1."""
        first, self.used = self.used, self.used + math.prod(size[1:])
        bits = subkeys(self.keys, np.arange(first, self.used)) >> np.uint64(12)
        return ((bits + 0.5) * 2.0**-52).reshape(size)

    def standard_normal(self, size: Sequence[int], dtype: DTypeLike = np.float64) -> Floats:
        return np.asarray(special.ndtri(self.random(size)), dtype)

    def gumbel(self, *, size: Sequence[int]) -> Floats:
        return -np.log(-np.log(self.random(size)))

    def beta(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(special.betaincinv(a, b, self.random(a.shape)))

    def standard_gamma(self, shape: Floats) -> Floats:
        return np.asarray(special.gammaincinv(shape, self.random(shape.shape)))


Continuous = Literal["gaussian", "beta", "squashed", "mixture"]
Randomness = np.random.Generator | RowRandom

ILLEGAL = -1e9
"""The logit of an action that is masked. Infinity would make entropies NaN."""
_LOG_STD_RANGE = (-5.0, 1.0)
_QUADRATURE_POINTS = 5


class Distribution(nn.Module, ABC):
    size: int

    @abstractmethod
    def sample(self, output: Tensor, rng: Randomness) -> Tensor: ...

    @abstractmethod
    def sample_described(self, parameters: Mapping[str, Floats], rng: np.random.Generator) -> Array:
        """Sample by what `describe` gave, as evaluation does."""

    @abstractmethod
    def best(self, output: Tensor) -> Tensor:
        """Return the sample that a deterministic policy takes."""

    @abstractmethod
    def log_prob(self, output: Tensor, sample: Tensor) -> Tensor:
        """Return [n] values, summed over the action's dimensions, as is `entropy`."""

    @abstractmethod
    def entropy(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def describe(self, output: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def to_action(self, sample: Array) -> Array: ...

    @abstractmethod
    def from_action(self, action: Array) -> Array:
        """Return the sample that stands for an action, or for the nearest one in the space."""

    def overshoot(self, output: Tensor) -> Tensor:
        """Return [n] the squared distance of the best sample beyond the action's bounds."""
        return output.new_zeros(len(output))

    def divergence(
        self, output: Tensor, other: "Distribution", its_output: Tensor, samples: Tensor
    ) -> Tensor:
        """Return [n] the KL divergence from `other`, which is of the same kind.

        This is Schulman's estimate k2 from this one's own `samples`, whose gradient has no bias.
        """
        return (self.log_prob(output, samples) - other.log_prob(its_output, samples)).square() / 2


def make_distribution(
    space: spaces.Space[Any], continuous: Continuous, std: float, components: int = 2
) -> Distribution:
    if isinstance(space, spaces.Box):
        if continuous == "gaussian":
            return Gaussian(space, std)
        if not space.is_bounded():
            raise InputError(
                f"network.distribution = '{continuous}' needs actions with finite bounds. "
                "Use 'gaussian'."
            )
        if continuous == "beta":
            return Beta(space)
        return Squashed(space, std, components if continuous == "mixture" else 1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Categorical(space)
    raise InputError(f"There is no policy for {type(space).__name__} actions.")


def log_softmax(logits: Floats) -> Floats:
    """Do for search's small arrays [n, choices] what `Categorical` does in torch, but quicker."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def mask_logits(logits: Tensor, legal: Tensor) -> Tensor:
    return logits.masked_fill(legal == 0, ILLEGAL)


class _InBox(Distribution):
    """-1 and 1 stand for the box's bounds. Dimensions that lack one are taken as they are."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.space, self.dimensions = space, math.prod(space.shape)
        self.bounded = np.isfinite(space.low) & np.isfinite(space.high)
        low, high = np.where(self.bounded, space.low, -1), np.where(self.bounded, space.high, 1)
        self.middle, self.reach = (high + low) / 2, (high - low) / 2

    def to_action(self, sample: Array) -> Array:
        action = self.middle + self.reach * sample.reshape(-1, *self.space.shape)
        return np.asarray(action.clip(self.space.low, self.space.high), self.space.dtype)

    def from_action(self, action: Array) -> Array:
        offset = action.clip(self.space.low, self.space.high) - self.middle
        sample = offset / np.where(self.reach > 0, self.reach, 1)
        return np.asarray(sample, np.float32).reshape(-1, self.dimensions)


class Gaussian(_InBox):
    """Its spread is learnt, and does not depend on the observation."""

    def __init__(self, space: spaces.Box, std: float) -> None:
        super().__init__(space)
        self.size = self.dimensions
        self.log_std = nn.Parameter(torch.full((self.size,), math.log(std)))

    def sample(self, output: Tensor, rng: Randomness) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(output.shape, np.float32))
        return output + noise.to(output.device) * self.log_std.exp()

    def sample_described(self, parameters: Mapping[str, Floats], rng: np.random.Generator) -> Array:
        return rng.normal(parameters["mean"], parameters["std"])

    def best(self, output: Tensor) -> Tensor:
        return output

    def log_prob(self, output: Tensor, sample: Tensor) -> Tensor:
        deviations = (sample - output) * torch.exp(-self.log_std)
        constant = self.log_std.sum() + self.size * math.log(2 * math.pi) / 2
        return -0.5 * deviations.square().sum(1) - constant

    def entropy(self, output: Tensor) -> Tensor:
        entropy = self.log_std.sum() + self.size * math.log(2 * math.pi * math.e) / 2
        return entropy.expand(len(output))

    def describe(self, output: Tensor) -> dict[str, Tensor]:
        return {"mean": output, "std": self.log_std.exp().expand_as(output)}

    def overshoot(self, output: Tensor) -> Tensor:
        beyond = (output.abs() - 1).relu() * output.new_tensor(self.bounded.ravel())
        return beyond.square().sum(1)

    def divergence(
        self, output: Tensor, other: Distribution, its_output: Tensor, samples: Tensor
    ) -> Tensor:
        assert isinstance(other, Gaussian)
        log_ratio = self.log_std - other.log_std
        spreads = ((2 * log_ratio).exp() - 1 - 2 * log_ratio).sum()
        return ((output - its_output).square() @ (-2 * other.log_std).exp() + spreads) / 2


class Beta(_InBox):
    """It is stretched over [-1, 1]. Both parameters exceed 1, so it has a single peak."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.size = 2 * self.dimensions

    def on_unit_interval(self, output: Tensor) -> Any:
        alpha, beta = (1 + nn.functional.softplus(output)).chunk(2, dim=1)
        return torch.distributions.Beta(alpha, beta, validate_args=False)

    def sample(self, output: Tensor, rng: Randomness) -> Tensor:
        alpha, beta = self.describe(output).values()
        unit = rng.beta(alpha.numpy(force=True), beta.numpy(force=True)).clip(1e-6, 1 - 1e-6)
        return output.new_tensor(2 * unit - 1)

    def sample_described(self, parameters: Mapping[str, Floats], rng: np.random.Generator) -> Array:
        return 2 * rng.beta(parameters["alpha"], parameters["beta"]) - 1

    def best(self, output: Tensor) -> Tensor:
        alpha, beta = self.describe(output).values()
        return (alpha - beta) / (alpha + beta)

    def log_prob(self, output: Tensor, sample: Tensor) -> Tensor:
        log_density: Tensor = self.on_unit_interval(output).log_prob((sample + 1) / 2)
        return (log_density - math.log(2)).sum(1)

    def entropy(self, output: Tensor) -> Tensor:
        entropy: Tensor = self.on_unit_interval(output).entropy()
        return (entropy + math.log(2)).sum(1)

    def describe(self, output: Tensor) -> dict[str, Tensor]:
        unit = self.on_unit_interval(output)
        return {"alpha": unit.concentration1, "beta": unit.concentration0}


class Squashed(_InBox):
    """A mixture of normals, or a single one, pressed into the box by tanh.

    Spreads depend on the observation. Samples are from before the tanh, which rounds far ones
    alike, but densities are those of actions from -1 to 1.
    """

    offsets: Tensor
    points: Tensor
    point_weights: Tensor

    def __init__(self, space: spaces.Box, std: float, components: int) -> None:
        super().__init__(space)
        self.components, self.log_std = components, math.log(std)
        self.size = components * (1 + 2 * self.dimensions)
        # Components that began alike would stay alike.
        offsets = (np.arange(components) - (components - 1) / 2) / components
        points, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
        constants = {"offsets": offsets, "points": points, "point_weights": weights / weights.sum()}
        for name, values in constants.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def _parts(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits [n, components], and centres and log spreads [n, components, dims]."""
        rows = torch.unflatten(output, 1, (self.components, -1))
        logits, centres, log_stds = rows.split_with_sizes([1, self.dimensions, self.dimensions], 2)
        log_stds = (log_stds + self.log_std).clamp(*_LOG_STD_RANGE)
        return logits.squeeze(2), centres + self.offsets[:, None], log_stds

    @staticmethod
    def _draw(logits: Tensor, centres: Tensor, spreads: Tensor, rng: Randomness) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(centres[:, 0].shape, np.float32))
        draws = centres + spreads * noise.to(centres)[:, None]
        if logits.shape[1] == 1:
            return draws[:, 0]
        return _of_largest(logits + logits.new_tensor(rng.gumbel(size=logits.shape)), draws)

    def sample(self, output: Tensor, rng: Randomness) -> Tensor:
        logits, centres, log_stds = self._parts(output)
        return self._draw(logits, centres, log_stds.exp(), rng)

    def sample_described(self, parameters: Mapping[str, Floats], rng: np.random.Generator) -> Array:
        weights, centres, spreads = map(torch.from_numpy, parameters.values())
        return self._draw(weights.log(), centres, spreads, rng).numpy()

    def best(self, output: Tensor) -> Tensor:
        return _of_largest(*self._parts(output)[:2])

    def log_prob(self, output: Tensor, sample: Tensor) -> Tensor:
        return self._log_densities(output, sample[:, None])[:, 0]

    def _log_densities(self, output: Tensor, samples: Tensor) -> Tensor:
        """Return [n, k] log densities of `samples` [n, k, dimensions]."""
        logits, centres, log_stds = (part[:, None] for part in self._parts(output))
        deviations = (samples[:, :, None] - centres) * torch.exp(-log_stds)
        normals = (-0.5 * deviations.square() - log_stds - math.log(2 * math.pi) / 2).sum(3)
        slopes = 2 * (math.log(2) - samples - nn.functional.softplus(-2 * samples))
        return (logits.log_softmax(2) + normals).logsumexp(2) - slopes.sum(2)

    def entropy(self, output: Tensor) -> Tensor:
        """It has no closed form, so this is Gauss-Hermite quadrature along each component."""
        logits, centres, log_stds = self._parts(output)
        points = centres[:, :, None] + log_stds.exp()[:, :, None] * self.points[:, None]
        weights = logits.softmax(1)[:, :, None] * self.point_weights
        return -(weights.flatten(1) * self._log_densities(output, points.flatten(1, 2))).sum(1)

    def describe(self, output: Tensor) -> dict[str, Tensor]:
        logits, centres, log_stds = self._parts(output)
        return {"weights": logits.softmax(1), "centres": centres, "spreads": log_stds.exp()}

    def to_action(self, sample: Array) -> Array:
        return super().to_action(np.tanh(sample))


def _of_largest(scores: Tensor, rows: Tensor) -> Tensor:
    """Take from `rows` [n, components, dimensions] the component with the largest score."""
    # take_along_dim would fix the batch size of an export.
    return rows.gather(1, scores.argmax(1)[:, None, None].expand(-1, 1, rows.shape[2]))[:, 0]


class Categorical(Distribution):
    """Chooses independently in each dimension. Samples are [n, dimensions], counted from 0."""

    def __init__(self, space: "spaces.Discrete[Any] | spaces.MultiDiscrete[Any]") -> None:
        super().__init__()
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        self.space, self.counts = space, [int(count) for count in np.ravel(counts)]
        self.size = sum(self.counts)

    def _log_probs(self, output: Tensor) -> list[Tensor]:
        return [logits.log_softmax(1) for logits in output.split_with_sizes(self.counts, 1)]

    def sample(self, output: Tensor, rng: Randomness) -> Tensor:
        return self.best(output + torch.from_numpy(rng.gumbel(size=output.shape)).to(output))

    def sample_described(self, parameters: Mapping[str, Floats], rng: np.random.Generator) -> Array:
        return self.sample(torch.from_numpy(parameters["probabilities"]).log(), rng).numpy()

    def best(self, output: Tensor) -> Tensor:
        return torch.stack([each.argmax(1) for each in output.split_with_sizes(self.counts, 1)], 1)

    def log_prob(self, output: Tensor, sample: Tensor) -> Tensor:
        chosen = [each.gather(1, sample[:, [i]]) for i, each in enumerate(self._log_probs(output))]
        return torch.cat(chosen, 1).sum(1)

    def entropy(self, output: Tensor) -> Tensor:
        log_probs = torch.cat(self._log_probs(output), 1)
        return -(log_probs.exp() * log_probs).sum(1)

    def describe(self, output: Tensor) -> dict[str, Tensor]:
        return {"probabilities": torch.cat(self._log_probs(output), 1).exp()}

    def to_action(self, sample: Array) -> Array:
        action = sample.reshape(-1, *(self.space.shape or ())) + self.space.start
        return np.asarray(action, self.space.dtype)

    def from_action(self, action: Array) -> Array:
        return np.asarray(action - self.space.start, np.int64).reshape(-1, len(self.counts))
