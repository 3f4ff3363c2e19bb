"""One world of a simulator as plain arrays: its road users, lanes, routes and signals.

Positions are metres in the map file's own frame, and headings are radians counter-clockwise
from +x. An `agent` is a slot of the world, which is also its index among the road users.
"""

from typing import NamedTuple

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.terms import GOAL_RADIUS
from hairpin.errors import InputError
from hairpin.maps.scene import Scene
from hairpin.sim.jit import Records
from hairpin.sim.map_tables import rows_of
from hairpin.sim.task import Task
from hairpin.sim.traffic.task import Traffic


class RoadUsers(NamedTuple):
    """The road users of a world. Each keeps its index throughout an episode."""

    positions: Floats  # [n, 2] m, of the centres
    elevations: Floats  # [n] m
    headings: Floats  # [n] rad
    speeds: Floats  # [n] m/s, negative in reverse
    sizes: Floats  # [n, 2] m, length and width
    kinds: Ints  # [n] of AgentKind
    present: Bools  # [n]; where it is false, the other values mean nothing
    controlled: Bools  # [n], true for those that await an action


class StopLines(NamedTuple):
    """The stop lines of a world's traffic lights and stop signs."""

    ends: Floats  # [n, 2, 2] m, the left end and then the right
    states: Ints  # [n], the Light that each shows, or 4 for a stop sign


class Goal(NamedTuple):
    position: Floats  # [2] m
    radius: float  # m, within which it counts as reached
    distance: float  # m still to go, along the route if there is one


class LoggedPath(NamedTuple):
    """What the human in an agent's place did, at each step of the log."""

    positions: Floats  # [steps, 2] m
    headings: Floats  # [steps] rad
    valid: Bools  # [steps]
    now: int  # the step that the world has reached, which may lie past the end of the log


class WorldView:
    """Shows one world of a simulator, live and read-only. `sim.view(world)` returns one.

    Every call reads the world as it is then, and returns copies that later steps leave alone.
    """

    def __init__(self, task: Task, world: int) -> None:
        if not 0 <= world < len(task.worlds):
            raise InputError(f"world must be from 0 to {len(task.worlds) - 1}, not {world}.")
        self._task, self._world, self._span = task, world, slice(world, world + 1)
        self._traffic = task if isinstance(task, Traffic) else None

    @property
    def scene(self) -> Scene:
        """The map of the current episode, with its `lanes`, edges and markings."""
        return self._task.map_tables.scenes[self._scene_index]

    def road_users(self) -> RoadUsers:
        return _road_users(self._task.bodies[self._world].copy(), self._origin)

    def stop_lines(self) -> StopLines:
        stops = rows_of(self._task.stop_lines, self._scene_index)
        if not len(stops):
            return StopLines(np.empty((0, 2, 2)), np.empty(0, int))
        ends = _columns(stops, "ax", "ay", "bx", "by").reshape(-1, 2, 2) + self._origin
        return StopLines(ends, self._task.signal_states(self._span)[0, : len(stops)])

    def goal(self, agent: int) -> Goal | None:
        """Return where an agent is bound, or None in a race."""
        if self._traffic is None:
            return None
        state = self._traffic.state
        driver = state.drivers[self._world, agent]
        radius = float(state.coefficients[self._world, agent, GOAL_RADIUS])
        position = _columns(driver, "goal_x", "goal_y") + self._origin
        return Goal(position, radius, max(float(driver["remaining"]), 0))

    def route(self, agent: int, distance: float, points: int) -> Floats:
        """Return up to `points` evenly spaced positions [n, 2] on the next `distance` metres.

        A racer's route is the centre line. An agent with a goal but no route gets only its goal.
        """
        wanted, gap = np.arange(agent + 1)[None] == agent, distance / max(points - 1, 1)
        lines, counts = self._task.routes_ahead(self._span, wanted, points, gap)
        return np.asarray(lines[0, agent, : counts[0, agent]] + self._origin)

    def logged_path(self, agent: int) -> LoggedPath | None:
        """Return the path of the human whose place an agent took, or None if it took none."""
        index = self._task.bodies[self._world, agent]["log_index"]
        if self._traffic is None or index < 0:
            return None
        tables, episode = self._traffic.map, self._traffic.state.episodes[self._world]
        count = len(rows_of(tables.logged_agents, self._scene_index))
        frames = rows_of(tables.frames, self._scene_index)[index::count].copy()
        now = int(episode["first_step"] + self._task.worlds[self._world]["tick"])
        positions = _columns(frames, "x", "y") + self._origin
        return LoggedPath(positions, frames["heading"], frames["valid"], now)

    @property
    def _scene_index(self) -> int:
        return int(self._task.worlds[self._world]["scene"])

    @property
    def _origin(self) -> Floats:
        """The point of the map from which the simulator measures, as float32 is too coarse."""
        return np.asarray(self._task.map_tables.origins[self._scene_index])


def select_agents(task: Task, agents: Ints) -> RoadUsers:
    """Read agents of any worlds at once, by their indices in a `Step`."""
    worlds, slots = np.divmod(agents, task.slots)
    origins = task.map_tables.origins[task.worlds["scene"][worlds]]
    return _road_users(task.bodies[worlds, slots], origins)


def _road_users(bodies: Records, origin: Floats) -> RoadUsers:
    return RoadUsers(
        positions=_columns(bodies, "x", "y") + origin,
        elevations=bodies["z"],
        headings=bodies["heading"],
        speeds=bodies["speed"],
        sizes=_columns(bodies, "length", "width"),
        kinds=bodies["kind"],
        present=bodies["present"],
        controlled=bodies["active"],
    )


def _columns(rows: Records, *names: str) -> Floats:
    return np.array([rows[name] for name in names], float).T
