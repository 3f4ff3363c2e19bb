"""Plans set against what logged humans went on to do, without ever being driven."""

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.sim.jit import Records
from hairpin.sim.traffic.state import TICK_SECONDS
from hairpin.sim.traffic.task import Traffic


def seen_from(bodies: Records, places: Floats) -> Floats:
    """[n, m, 2] places as metres ahead of each of `bodies` [n] and to its left."""
    dx, dy = places[..., 0] - bodies["x"][:, None], places[..., 1] - bodies["y"][:, None]
    cos, sin = bodies["cos"][:, None], bodies["sin"][:, None]
    return np.stack([dx * cos + dy * sin, dy * cos - dx * sin], axis=2).astype(np.float32)


def between(steps: Floats) -> tuple[Ints, Ints, Floats]:
    """The whole steps before and after each of `steps`, and its share of the way, as a column."""
    steps = np.round(steps, 4)
    before = np.floor(steps).astype(int)
    return before, np.ceil(steps).astype(int), (steps - before)[:, None]


def logged_waypoints(task: Traffic, agents: Ints, times: Floats) -> tuple[Floats, Bools]:
    """[agents, times, 2] where their humans were that many seconds on, and which are known."""
    before, after, share = between(times / TICK_SECONDS)
    (early, has_early), (late, has_late) = (_logged(task, agents, x) for x in (before, after))
    bodies = task.bodies[np.divmod(agents, task.slots)]
    known = has_early & has_late & bodies["present"][:, None]
    return seen_from(bodies, early + share * (late - early)) * known[..., None], known


def constant_velocity(task: Traffic, agents: Ints, times: Floats) -> Floats:
    ahead = task.bodies["speed"][np.divmod(agents, task.slots)][:, None] * times
    return np.stack([ahead, np.zeros_like(ahead)], axis=2)


def straight_line(task: Traffic, agents: Ints, times: Floats) -> Floats:
    """To the goal at an even speed, arriving as the human's log ends, which no policy is told."""
    who = np.divmod(agents, task.slots)
    drivers, ticks = task.crowd.drivers[who], np.arange(task.crowd.episodes["ticks"].max() + 1)
    last = (_logged(task, agents, ticks)[1] * ticks).max(axis=1).clip(min=1)
    goals = np.column_stack([drivers["goal_x"], drivers["goal_y"]])[:, None]
    shares = np.minimum(times / (last[:, None] * TICK_SECONDS), 1)
    return np.asarray(seen_from(task.bodies[who], goals) * shares[..., None])


def _logged(task: Traffic, agents: Ints, ticks: Ints) -> tuple[Floats, Bools]:
    """[agents, ticks, 2] places in the scene that many ticks from now, and which the log has."""
    worlds, slots = np.divmod(agents, task.slots)
    scenes, roles = task.worlds["scene"][worlds], task.bodies["role"][worlds, slots][:, None]
    now = task.crowd.episodes["first_step"][worlds] + task.worlds["tick"][worlds]
    frames, cast = task.map.frames, np.diff(task.map.roles.starts)[scenes][:, None]
    rows = frames.starts[scenes][:, None] + (now[:, None] + ticks) * cast + roles
    exists = (roles >= 0) & (rows < frames.starts[scenes + 1][:, None])
    found = frames.rows[np.where(exists, rows, 0)]
    return np.stack([found["x"], found["y"]], axis=2), exists & found["valid"]


BASELINES = {"builtin:constant-velocity": constant_velocity, "builtin:straight-line": straight_line}
