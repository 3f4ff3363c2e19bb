"""A recorded driving action, set against the distribution that the policy had for it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy.special import betaln, log_ndtr, logsumexp

from hairpin.arrays import Array, Floats

_GRID = (np.arange(47) - 23) / 23.5
_WIDEST = spaces.Box(-1, 1, (2,))


class Choice(NamedTuple):
    controls: Floats
    """[2] steering and throttle, from -1 to 1."""
    densities: Floats | None = None
    """[2, n] of each control over even steps from -1 to 1, with a peak of 1."""
    parameters: tuple[str, ...] = ("", "")
    log_probability: float | None = None


def describe(
    action: Array,
    distribution: Mapping[str, Floats],
    levels: tuple[int, int] | None,
    bounds: spaces.Box = _WIDEST,
) -> Choice:
    """`distribution` is one agent's, and `levels` those of discrete steering and throttle.

    Within a continuous distribution, -1 and 1 stand for the `bounds` of the actions.
    """
    if levels is not None:
        return _discrete(int(action), distribution.get("probabilities"), levels)
    controls = np.clip(action, bounds.low, bounds.high)
    low, high = bounds.low[:, None].astype(float), bounds.high[:, None].astype(float)
    at = 2 * (np.column_stack([controls, np.tile(_GRID, (2, 1))]) - low) / (high - low) - 1
    if "std" in distribution:
        mean, std = distribution["mean"][:, None], distribution["std"][:, None]
        logs = -0.5 * ((at - mean) / std) ** 2 - np.log(std * np.sqrt(2 * np.pi))
        # An action on a bound stands for all the draws that are clipped to it.
        beyond = log_ndtr((mean[:, 0] * at[:, 0] - 1) / std[:, 0])
        logs[:, 0] = np.where(np.abs(at[:, 0]) == 1, beyond, logs[:, 0])
        mean, std = low + (mean + 1) * (high - low) / 2, std * (high - low) / 2
        labels = [f"μ {m:+z.2f}  σ {s:.2f}" for m, s in zip(mean.flat, std.flat, strict=True)]  # noqa: RUF001
    elif "alpha" in distribution:
        alpha, beta = distribution["alpha"][:, None], distribution["beta"][:, None]
        unit = np.clip((at + 1) / 2, 1e-6, 1 - 1e-6)
        logs = (alpha - 1) * np.log(unit) + (beta - 1) * np.log1p(-unit)
        logs -= betaln(alpha, beta) + np.log(2)
        labels = [f"α {a:.1f}  β {b:.1f}" for a, b in zip(alpha.flat, beta.flat, strict=True)]  # noqa: RUF001
    elif "centres" in distribution:
        logs = _squashed_logs(at, distribution)
        labels = ["", ""]
    else:
        return Choice(controls)
    densities = np.exp(logs[:, 1:] - logs[:, 1:].max(axis=1, keepdims=True)) * (
        np.abs(at[:, 1:]) <= 1
    )
    return Choice(controls, densities, tuple(labels), float(logs[:, 0].sum()))


def _squashed_logs(at: Floats, distribution: Mapping[str, Floats]) -> Floats:
    """Log densities at `at` [2, n]: of each control alone, but column 0 sums to the joint."""
    at = np.clip(at, -1 + 1e-6, 1 - 1e-6, dtype=float)
    centres, spreads = distribution["centres"][..., None], distribution["spreads"][..., None]
    each = -0.5 * ((np.arctanh(at) - centres) / spreads) ** 2
    each -= np.log(spreads * np.sqrt(2 * np.pi) * (1 - at**2))
    logs: Floats = logsumexp(each, axis=0, b=distribution["weights"][:, None, None])
    logs[:, 0] = logsumexp(each[..., 0].sum(axis=1), b=distribution["weights"]) / 2
    return logs


def _discrete(action: int, probabilities: Floats | None, levels: tuple[int, int]) -> Choice:
    chosen = np.array(divmod(action, levels[0])[::-1])
    controls = 2 * chosen / (np.array(levels) - 1) - 1
    if probabilities is None:
        return Choice(controls)
    table = probabilities.reshape(levels[::-1])
    marginals = table.sum(axis=0), table.sum(axis=1)
    nearest = [np.rint((_GRID + 1) / 2 * (count - 1)).astype(int) for count in levels]
    densities = np.array([p[at] / p.max() for p, at in zip(marginals, nearest, strict=True)])
    labels = tuple(f"p {p[index]:.2f}" for p, index in zip(marginals, chosen, strict=True))
    return Choice(controls, densities, labels, float(np.log(max(probabilities[action], 1e-30))))
