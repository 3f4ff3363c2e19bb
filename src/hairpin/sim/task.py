"""What the simulator needs from a task, and from a sensor."""

from collections.abc import Mapping
from typing import Any, Protocol

from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.sim.jit import Records
from hairpin.sim.map_tables import Layer, MapTables, Table
from hairpin.sim.step import Observation


class Sensor(Protocol):
    spaces: Mapping[str, spaces.Box]

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        """Fill `out` [worlds, slots, ...] for the `wanted` agents of the worlds in `span`.

        `wanted` and `out` are already cut to `span`. Threads call this at once on other spans.
        """


class Task(Protocol):
    """The rules of an episode, with the state that they act on.

    A world has `slots` places for agents that take actions, which are its first bodies.
    """

    map_tables: MapTables
    dt: float
    """Seconds a tick."""
    slots: int
    action_space: spaces.Space[Any]
    worlds: Records
    """[worlds] of WORLD."""
    bodies: Records
    """[worlds, bodies] of BODY."""
    state: tuple[Array, ...]
    """Every array that changes while worlds run, worlds first, including the two above.

    A sensor that remembers adds its own.
    """
    report: Records
    """[worlds, slots]: the last step. Has `terminated`, `truncated` and the fields named below."""
    events: tuple[str, ...]
    totals: tuple[str, ...]
    measured: dict[str, str]
    """For events and totals that some episodes cannot measure, the field that is then zero."""

    def advance(self, span: slice, actions: Array) -> None:
        """Apply `actions` [worlds in span, slots, ...] and fill in the report, which is zeroed."""

    def begin(self, span: slice, starting: Bools) -> None:
        """Start an episode in the `starting` worlds, whose seed and scene are already chosen."""

    def reward_terms(self, acted: Ints) -> dict[str, Floats]:
        """[worlds * slots] for each term, from the report; zero but for those that `acted`."""

    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        """Those whose rows the state refers to by number."""

    def own_state(self) -> Sensor:
        """What an agent knows of itself, to go with a sensor that only looks outwards."""

    def vector(self) -> Sensor:
        """The task's compact observation, complete in itself."""
