"""What a batched environment takes and returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Bools, Floats
from hairpin.errors import InputError

Observation = dict[str, Array]
_LARGEST = float(np.finfo(np.float32).max)  # anything larger would become infinite


@dataclass(frozen=True)
class Step:
    """Every array has agents first, and is valid until the next step or reset.

    `obs`, `first` and `active` look ahead to the next action. The rest describes the action just
    taken, and is zero for agents that were not active.
    """

    obs: Observation
    """Where an episode just ended and another began, this belongs to the new one."""
    reward: Floats
    terminated: Bools
    """The episode ended by the task's own rules, and nothing more could have been earned."""
    truncated: Bools
    """The episode was cut short, as by a time limit."""
    first: Bools
    """`obs` is the first of an episode."""
    active: Bools
    """`obs` is meaningful and the next action will be used. Other agents wait for their world."""
    events: dict[str, Array]
    """Each event is true, non-zero or non-empty where it happened."""
    reward_terms: dict[str, Floats]
    """These parts add up to `reward`."""
    final_obs: Observation
    """This is the last observation of each episode that just ended. Other rows are of no use."""
    totals: dict[str, Array]
    """These are the metrics of the episode so far, such as the distance driven."""
    measured: dict[str, Array] = field(default_factory=dict)
    """These are false or zero where the episode so far could not measure the event or total of that
    name, as with red lights on a map that has none. Those not listed are always measured."""

    @property
    def ended(self) -> Bools:
        return self.terminated | self.truncated


class NotFiniteError(InputError):
    """Actions were NaN or infinite, and were not applied."""


def as_array(values: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be an array, with rows of one shape.") from error


def check_actions(actions: ArrayLike, space: spaces.Space[Any], agents: int) -> Array:
    """Return `actions` as a contiguous array of the space's type. Box bounds are not checked."""
    given, shape = as_array(actions, "Actions"), (agents, *(space.shape or ()))
    if given.shape != shape or given.dtype.kind not in "biuf":
        raise InputError(f"Expected actions of shape {shape}, not {given.dtype} {given.shape}.")
    if not np.isfinite(given).all():
        raise NotFiniteError("An action is NaN or infinite.")
    if isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
        if given.min() < low or given.max() > high or (given % 1).any():
            raise InputError(f"Actions must be whole numbers from {low} to {high}.")
    if given.dtype == np.float64 and space.dtype == np.float32:
        given = given.clip(-_LARGEST, _LARGEST)
    return np.require(given, space.dtype, ["C", "W"])
