"""Logged road users as tables, and replaying them."""

import math

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.errors import InputError
from hairpin.maps.scene import AgentKind, Log, Scene
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.map_tables import origin_of
from hairpin.sim.state import wrap_angle
from hairpin.sim.traffic.network import movers

# One for each agent of the log, in its order.
ROLE = record_type(
    length="f4",
    width="f4",
    height="f4",
    goal_x="f4",
    goal_y="f4",
    kind="u1",
    expert="?",
    recorder="?",
    moves="?",
)
# One for each step and role, steps first.
FRAME = record_type(
    x="f4", y="f4", z="f4", heading="f4", cos="f4", sin="f4", speed="f4", valid="?", outside="?"
)
ARRIVED = 2.0  # metres from its goal within which an agent has nowhere to go
VEHICLE, PEDESTRIAN, CYCLIST = map(int, AgentKind)


def roles(scene: Scene) -> Records:
    log = scene.log
    if log is None:
        return np.empty(0, ROLE)
    if not math.isclose(log.interval, TICK_SECONDS, rel_tol=0.05):
        raise InputError(f"{scene.name} is logged every {log.interval} s; traffic needs 0.1 s.")
    rows = np.zeros(len(log.ids), ROLE)
    rows["length"], rows["width"], rows["height"] = log.sizes.T
    rows["goal_x"], rows["goal_y"] = (log.goals - origin_of(scene)).T
    rows["kind"], rows["expert"] = log.kinds, log.expert
    rows["recorder"] = np.arange(len(rows)) == log.recorder
    rows["moves"][movers(log)] = True
    return rows


def frames(scene: Scene) -> Records:
    log = scene.log
    if log is None:
        return np.empty(0, FRAME)
    rows, judged = poses(scene, log), log.valid & (log.kinds == VEHICLE)[:, None]
    rows["outside"][judged] = _beyond_edges(scene, log.positions[judged])
    return rows.T.ravel()


def poses(scene: Scene, log: Log) -> Records:
    """[agents, steps] frames, all but whether they are outside the road."""
    rows = np.zeros(log.valid.shape, FRAME)
    rows["x"], rows["y"] = np.moveaxis(log.positions[..., :2] - origin_of(scene), 2, 0)
    rows["z"] = log.positions[..., 2] - log.sizes[:, 2:] / 2
    rows["heading"], rows["cos"], rows["sin"] = (
        f(log.headings) for f in (np.array, np.cos, np.sin)
    )
    rows["speed"] = log.velocities[..., 0] * rows["cos"] + log.velocities[..., 1] * rows["sin"]
    rows["valid"] = log.valid
    return rows


def _beyond_edges(scene: Scene, points: Floats) -> Bools:
    """Whether each of `points` [n, 3] is on the right of the edge nearest to it."""
    if not scene.edges:
        return np.zeros(len(points), bool)
    lines = [np.column_stack([edge.points, edge.elevation]) for edge in scene.edges]
    # Long segments are cut up, so that the nearest middle belongs to the nearest segment.
    starts, steps = (
        np.vstack([x[:-1] for x in lines]),
        np.vstack([np.diff(x, axis=0) for x in lines]),
    )
    pieces = np.ceil(np.linalg.norm(steps, axis=1) + 1e-9).astype(int)
    owners = np.repeat(np.arange(len(steps)), pieces)
    shares = (np.arange(len(owners)) - (pieces.cumsum() - pieces)[owners] + 0.5) / pieces[owners]
    middles = starts[owners] + shares[:, None] * steps[owners]
    nearest = KDTree(middles).query(points)[1]
    offsets, along = points - middles[nearest], steps[owners[nearest]]
    return np.asarray(along[:, 0] * offsets[:, 1] < along[:, 1] * offsets[:, 0])


@inlined
def replay(body: Record, frame: Record) -> None:
    """Move a body to a frame of its log. One that has just appeared has come from nowhere."""
    if frame.valid:
        if body.present:
            body.last_x, body.last_y, body.last_heading = body.x, body.y, body.heading
        else:
            body.last_x, body.last_y, body.last_heading = frame.x, frame.y, frame.heading
        body.x, body.y, body.z, body.speed = frame.x, frame.y, frame.z, frame.speed
        body.heading, body.cos, body.sin = frame.heading, frame.cos, frame.sin
    body.present = frame.valid


@kernel
def replay_as_driven(body: Record, frame: Record) -> None:
    """Like `replay`, with the accelerations that the move implies."""
    speed = body.speed if body.present else frame.speed
    replay(body, frame)
    if frame.valid:
        turn = wrap_angle(body.heading - body.last_heading)
        body.acceleration = (body.speed - speed) / TICK_SECONDS
        body.lateral_acceleration = body.speed * turn / TICK_SECONDS


@inlined
def note_error(body: Record, driver: Record, frame: Record, report: Record) -> None:
    """Add one step to the distance between a body and its log."""
    if frame.valid:
        driver.last_error = math.sqrt((body.x - frame.x) ** 2 + (body.y - frame.y) ** 2)
        driver.error_sum += driver.last_error
        driver.error_steps += 1
        report.step_log_distance += driver.last_error * TICK_SECONDS
