"""PPO's loss on a minibatch: the clipped objective, the critic's error, entropy and bounds."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.base import Tensors
from hairpin.arrays import Floats
from hairpin.policy.distributions import Distribution, Gaussian

_TERMS = "policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction"


class Targets(NamedTuple):
    """Each has a row for every sample of the rollout."""

    samples: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    weights: Tensor


class Coefficients(NamedTuple):
    clip: float
    value: float
    entropy: float
    bound: float


def compute_loss(
    distribution: Distribution,
    output: Tensor,
    value: Tensor,
    targets: Targets,
    rows: Tensor,
    factors: Coefficients,
) -> tuple[Tensor, Tensors]:
    """Give the loss of the network's `output` and `value` for `rows`, and terms to log."""
    samples, log_probs, advantages, returns, weights = (each[rows] for each in targets)
    weights = weights / len(rows)
    log_ratio = distribution.log_prob(output, samples) - log_probs
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - factors.clip, 1 + factors.clip)
    policy_loss = -torch.min(ratio * advantages, clipped * advantages) @ weights
    value_loss = (value - returns).square() @ weights
    entropy_loss = -distribution.entropy(output).mean()
    loss = policy_loss + factors.value * value_loss + factors.entropy * entropy_loss
    if factors.bound:
        loss = loss + factors.bound * distribution.overshoot(output).mean()
    with torch.no_grad():
        moved = (ratio - 1 - log_ratio) @ weights, (ratio != clipped).float() @ weights
    return loss, dict(zip(_TERMS, (policy_loss, value_loss, entropy_loss, *moved), strict=True))


def compute_gaussian_loss(
    distribution: Gaussian,
    output: Tensor,
    value: Tensor,
    targets: Targets,
    rows: Tensor,
    factors: Coefficients,
) -> tuple[Tensor, Tensors]:
    """Do as `compute_loss` does on the processor, in a fifth of the time, with NumPy."""
    inputs, chosen = (output, value, distribution.log_std), rows.numpy()
    mean, estimate, log_std = (each.detach().numpy() for each in inputs)
    samples, log_probs, advantages, returns, weights = (
        each.numpy().take(chosen, axis=0) for each in targets
    )
    weights /= len(chosen)
    with np.errstate(all="ignore"):  # What is not finite is refused with the gradient.
        # Actions come first, since NumPy is slow along an axis as short as theirs.
        mean, precision = np.ascontiguousarray(mean.T), np.exp(-log_std)[:, None]
        deviations = (np.ascontiguousarray(samples.T) - mean) * precision
        squares, constant = deviations**2, log_std.sum() + len(mean) * math.log(2 * math.pi) / 2
        log_ratio = -0.5 * squares.sum(0) - constant - log_probs
        ratio = np.exp(log_ratio)
        clipped = ratio.clip(1 - factors.clip, 1 + factors.clip)
        gains, clipped_gains = ratio * advantages, clipped * advantages
        error = estimate - returns
        beyond = (mean - mean.clip(-1, 1)) * distribution.bounded.reshape(-1, 1)
        terms = np.array(
            [
                -np.minimum(gains, clipped_gains) @ weights,
                error**2 @ weights,
                -constant - len(mean) / 2,
                (ratio - 1 - log_ratio) @ weights,
                (ratio != clipped) @ weights,
            ],
            np.float32,
        )
        bound = factors.bound / len(chosen)
        loss = terms[0] + factors.value * terms[1] + factors.entropy * terms[2]
        loss += bound * (beyond**2).sum()
        of_log_prob = -gains * weights * (gains <= clipped_gains)
        gradients = (
            (of_log_prob * deviations * precision + 2 * bound * beyond).T,
            2 * factors.value * error * weights,
            ((squares - 1) * of_log_prob).sum(1) - factors.entropy,
        )
    total = _Differentiated.apply(loss, gradients, *inputs)  # type: ignore[no-untyped-call]
    return total, dict(zip(_TERMS, torch.from_numpy(terms).unbind(), strict=True))


class _Differentiated(torch.autograd.Function):
    """A number whose gradients with respect to some tensors are already known."""

    @staticmethod
    def forward(ctx: Any, value: float, gradients: tuple[Floats, ...], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.from_numpy(np.array(value, np.float32))

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(torch.from_numpy(x * float(given[0])) for x in ctx.gradients)
