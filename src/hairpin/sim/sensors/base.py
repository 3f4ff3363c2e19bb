"""What every sensor offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from hairpin.arrays import Array, Bools, Floats, Ints, Pixels
from hairpin.sim.step import Observation


class Shapes(NamedTuple):
    """Shapes show what an observation stands for, in metres ahead of the agent and to its left."""

    rays: Floats = np.empty((0, 2))  # [n, 2] where each ends
    others: Floats = np.empty((0, 6))  # [n, 6] road users: x, y, cos, sin, length and width
    route: Floats = np.empty((0, 2))  # [n, 2] points of the road ahead
    segments: Floats = np.empty((0, 2, 2))  # [n, 2, 2] the ends of pieces of road
    segment_kinds: Ints = np.empty(0, int)  # [n] 0 for paint, 1 for a lane and 2 for an edge


class Sensor(ABC):
    spaces: Mapping[str, Box]
    """These are one agent's arrays, by their key in the observation."""
    state_arrays: tuple[Array, ...] = ()
    """A sensor that remembers lists its arrays [worlds, ...] here, so that snapshots hold them.

    It must clear a world's at tick 0, and bear being asked about the same tick more than once.
    """
    includes_own_state = False
    """Unless this is set, the agent's own `state` is observed too."""

    @abstractmethod
    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        """Fill `out` [worlds, slots, ...] for the `wanted` [worlds, slots] agents of `span`.

        `wanted` and `out` are already cut to `span`. Threads call this at once on other spans.
        """

    def picture(self, obs: Observation, length: float, width: float) -> Shapes | Pixels:
        """Decode for videos what an agent of this size (m) observed, as shapes or RGB [h, w, 3].

        By default, the first array is shown in shades of grey, with its last axis across.
        """
        values = np.atleast_2d(obs[next(iter(self.spaces))]).astype(float)
        grey = 255 * (values - values.min()) / (np.ptp(values) or 1)
        return np.asarray(grey.reshape(-1, values.shape[-1], 1).repeat(3, axis=2), np.uint8)
