"""Logged road users: their tables, which of them the policy controls, and replaying the rest."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.traffic import TICK_SECONDS, TrafficSettings
from hairpin.errors import InputError
from hairpin.maps.collection import Entry, entries_of
from hairpin.maps.polylines import owners_of
from hairpin.maps.scene import LaneKind, Log, Scene
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.map_tables import load_or_build, origin_of, split_segments
from hairpin.sim.state import VEHICLE, wrap_angle
from hairpin.sim.traffic.network import movers

# One for each agent of the log, in its order.
LOGGED_AGENT = record_type(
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
# One for each step and log_index, steps first.
FRAME = record_type(
    x="f4", y="f4", z="f4", heading="f4", cos="f4", sin="f4", speed="f4", valid="?", outside="?"
)
ARRIVED = 2.0  # metres from its goal within which an agent has nowhere to go
CONTROL_MODES = ("vehicles", "agents", "recorder", "everyone")
VEHICLES, AGENTS, RECORDER, EVERYONE = range(4)
_LAST_ROLL = 0.5  # metres, which a car that is coming to a halt covers by itself

_UNLOGGED = -1


def build_logged_agents(scene: Scene) -> Records:
    log = scene.log
    if log is None:
        return np.empty(0, LOGGED_AGENT)
    if not math.isclose(log.interval, TICK_SECONDS, rel_tol=0.05):
        raise InputError(f"{scene.name} is logged every {log.interval} s; traffic needs 0.1 s.")
    rows = np.zeros(len(log.ids), LOGGED_AGENT)
    rows["length"], rows["width"], rows["height"] = log.sizes.T
    rows["goal_x"], rows["goal_y"] = (log.goals - origin_of(scene)).T
    rows["kind"], rows["expert"] = log.kinds, log.expert
    rows["recorder"] = np.arange(len(rows)) == log.recorder
    rows["moves"][movers(log)] = True
    return rows


def build_frames(scene: Scene) -> Records:
    log = scene.log
    if log is None:
        return np.empty(0, FRAME)
    rows, judged = build_poses(scene, log), log.valid & (log.kinds == VEHICLE)[:, None]
    rows["outside"][judged] = _beyond_edges(scene, log.positions[judged])
    return rows.T.ravel()


def build_poses(scene: Scene, log: Log) -> Records:
    """Return a log's frames [agents, steps], all but whether they are outside the road."""
    rows = np.zeros(log.valid.shape, FRAME)
    rows["x"], rows["y"] = np.moveaxis(log.positions[..., :2] - origin_of(scene), 2, 0)
    rows["z"] = log.positions[..., 2] - log.sizes[:, 2:] / 2
    rows["heading"] = log.headings
    rows["cos"], rows["sin"] = np.cos(log.headings), np.sin(log.headings)
    rows["speed"] = log.velocities[..., 0] * rows["cos"] + log.velocities[..., 1] * rows["sin"]
    rows["valid"] = log.valid
    return rows


def _beyond_edges(scene: Scene, points: Floats) -> Bools:
    """Return whether each of `points` [n, 3] is on the right of the edge nearest to it."""
    if not scene.edges:
        return np.zeros(len(points), bool)
    heights = np.concatenate([edge.elevation for edge in scene.edges])
    corners = np.column_stack([np.concatenate([edge.points for edge in scene.edges]), heights])
    firsts = np.flatnonzero(np.diff(owners_of(np.array([len(x.points) for x in scene.edges]))) == 0)
    starts, steps = corners[firsts], corners[firsts + 1] - corners[firsts]
    # Long segments are cut up, so that the nearest middle belongs to the nearest segment.
    pieces = np.ceil(np.linalg.norm(steps, axis=1) + 1e-9).astype(int)
    middles, owners = split_segments(starts, steps, pieces)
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
    """Do as `replay` does, with the accelerations that the move implies."""
    speed = body.speed if body.present else frame.speed
    replay(body, frame)
    if frame.valid:
        turn = wrap_angle(body.heading - body.last_heading)
        body.acceleration = (body.speed - speed) / TICK_SECONDS
        body.lateral_acceleration = body.speed * turn / TICK_SECONDS


@inlined
def record_log_error(body: Record, driver: Record, frame: Record, report: Record) -> None:
    """Add one step to the distance between a body and its log."""
    if frame.valid:
        driver.last_error = math.sqrt((body.x - frame.x) ** 2 + (body.y - frame.y) ** 2)
        driver.error_sum += driver.last_error
        driver.error_steps += 1
        report.step_log_distance += driver.last_error * TICK_SECONDS


@kernel
def is_controlled(agent: Record, frame: Record, control: int) -> bool:
    if control == EVERYONE or not frame.valid:
        return bool(frame.valid)
    squared = (frame.x - agent.goal_x) ** 2 + (frame.y - agent.goal_y) ** 2
    if control == RECORDER:
        undriven = ARRIVED + _LAST_ROLL + TICK_SECONDS * abs(frame.speed)
        return bool(agent.recorder and squared > undriven**2)
    far = squared > ARRIVED**2
    return bool(far and not agent.expert and (agent.kind == VEHICLE or control == AGENTS))


def most_controlled(scenes: Sequence[Scene], settings: TrafficSettings) -> int:
    """Count the controlled agents of the busiest scene, up to `settings.most_controlled`."""
    most = 0
    for entry in entries_of(scenes):
        if (most := max(most, int(_count_agents(entry, settings)[0]))) >= settings.most_controlled:
            return settings.most_controlled
    return most


def has_someone_to_control(entry: Entry, settings: TrafficSettings) -> bool:
    """Return whether a scene has a logged agent to control, or a lane to spawn one on."""
    logged, has_lanes = _count_agents(entry, settings)
    return bool(has_lanes if logged == _UNLOGGED or settings.start != "log" else logged)


def has_humans(entry: Entry, settings: TrafficSettings) -> bool:
    """Return whether a scene has a controlled agent whose human could be imitated."""
    return settings.start == "log" and bool(_count_agents(entry, settings)[0] > 0)


def _count_agents(entry: Entry, settings: TrafficSettings) -> Ints:
    first, last = settings.start_step, settings.start_step + settings.variety.latest_start
    control = CONTROL_MODES.index(settings.control)

    def count(scene: Scene) -> list[Ints]:
        logged, log = _UNLOGGED, scene.log
        if log is not None and len(log.ids):
            stop = min(max(log.valid.shape[1] - 1, 1), last + 1)
            starts = build_poses(scene, log)[:, first:stop].copy()
            logged = _count_busiest_step(build_logged_agents(scene), starts, control)
        has_lanes = any(lane.kind == LaneKind.DRIVING for lane in scene.lanes)
        return [np.array([logged, has_lanes], np.int64)]

    return load_or_build(entry, f"agent count {control} {first} {last}", count, [np.int64])[0]


@kernel
def _count_busiest_step(agents: Records, frames: Records, control: int) -> int:
    most = 0
    for step in range(frames.shape[1]):
        count = 0
        for index in range(len(agents)):
            count += is_controlled(agents[index], frames[index, step], control)
        most = max(most, count)
    return most
