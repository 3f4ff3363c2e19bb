"""What the simulator and its sensors need from a task."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.sim.jit import Records
from hairpin.sim.map_tables import Layer, MapTables, Table
from hairpin.sim.rewards import ViewOf
from hairpin.sim.step import Step


class Task(ABC):
    """A task is the rules of an episode, with the state that they act on.

    A world has `slots` places for agents that take actions, which are its first bodies. Methods
    that take a `span` work on those worlds only, and threads call them at once on different spans.
    """

    map_tables: MapTables
    dt: float  # seconds a tick
    scale = 1.0  # of cars and scenery, as a share of full size
    slots: int
    action_space: spaces.Space[Any]
    worlds: Records  # [worlds] of WORLD
    bodies: Records  # [worlds, bodies] of BODY
    state_arrays: tuple[Array, ...]  # [worlds, ...] all that changes, starting with `worlds`
    stop_lines: Table  # of STOP
    report: Records  # [worlds, slots] the last step: `terminated`, `truncated`, events and totals
    events: tuple[str, ...]
    totals: tuple[str, ...]
    measured: dict[str, str]  # the field that is zero where an event or total cannot be measured

    @property
    @abstractmethod
    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        """Return the tables whose rows the state refers to by number."""

    @abstractmethod
    def begin(self, span: slice, starting: Bools) -> None:
        """Start an episode in the `starting` worlds, whose seed and scene are already chosen."""

    @abstractmethod
    def advance(self, span: slice, actions: Array) -> None:
        """Apply `actions` [worlds, slots, ...] and fill in the report, which starts as zeros."""

    @abstractmethod
    def compute_rewards(self, acted: Ints, view_of: ViewOf) -> dict[str, Floats]:
        """Return each reward term [worlds * slots], which is zero but for agents that `acted`."""

    @abstractmethod
    def routes_ahead(
        self, span: slice, wanted: Bools, points: int, gap: float
    ) -> tuple[Floats, Ints]:
        """Return routes [worlds, slots, points, 2] and how many points each has [worlds, slots].

        The points are `gap` metres apart. An agent with a goal but no route gets only its goal.
        """

    def signal_states(self, span: slice, ticks_ago: int = 0) -> Ints:
        """Return [worlds, lines] a Light, or SIGN, for each of a world's `stop_lines`."""
        lines = np.diff(self.stop_lines.starts).max()
        return np.zeros((len(self.worlds[span]), lines), np.uint8)

    def count_bodies(self, span: slice) -> Ints:
        """Return [worlds] how many of each world's first bodies are in use."""
        return np.full(len(self.worlds[span]), self.slots)

    def annotate(self, step: Step) -> Step:
        """Add the events and totals that are not in the report."""
        return step
