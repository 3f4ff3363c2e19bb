"""A planar lidar at the centre of the car, and the ray casting that the vector sensors share.

Results are kept as nearness, the inverse of distance. That needs one division a segment instead
of one a ray, and leaves a loop over rays that compiles to a few vector instructions.
"""

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats
from hairpin.config.sim.sensors import LidarSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.sim.contact import LEVEL_GAP, SEGMENT, build_obstacles, on_same_level
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, members_near
from hairpin.sim.sensors.base import Sensor, Shapes
from hairpin.sim.simd import Simd, larger, zero_where_positive
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation
from hairpin.sim.task import Task

Ends = tuple[float, float, float, float]  # of a segment, in a body's frame: ax, ay, bx, by


def make_sensor(task: Task, settings: SimSettings, policy_frames: bool) -> Sensor:
    return Lidar(task, settings.lidar)


class Lidar(Sensor):
    def __init__(self, task: Task, settings: LidarSettings) -> None:
        self.task, self.range = task, settings.range
        self.spaces = {"lidar": spaces.Box(0, 1, (settings.rays,))}
        self.directions = ray_directions(settings.rays, settings.field_of_view)
        cell = max(self.range / 3, 8)
        self.obstacles = task.map_tables.layer(
            build_obstacles, SEGMENT, cell=cell, reach=self.range
        )

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        state = self.task.worlds[span], self.task.bodies[span]
        _scan(*state, wanted, self.obstacles, self.directions, self.range, out["lidar"])

    def picture(self, obs: Observation, length: float, width: float) -> Shapes:
        return Shapes(rays=(self.directions * obs["lidar"] * self.range).T)


@kernel
def _scan(
    worlds: Records,
    bodies: Records,
    wanted: Bools,
    obstacles: Layer,
    directions: Floats,
    reach: float,
    out: Floats,
) -> None:
    for w in range(len(worlds)):
        for slot in range(wanted.shape[1]):
            if not wanted[w, slot]:
                continue
            body, nearness = bodies[w, slot], out[w, slot]
            nearness[:] = 0.5 / reach
            start, stop = members_near(obstacles, worlds[w].scene, body.x, body.y)
            for member in range(start, stop):
                segment = obstacles.rows[obstacles.members[member]]
                if on_same_level(body, segment):
                    cast_at_segment(body, segment, directions, nearness)
            cast_at_bodies(bodies[w], slot, reach, directions, nearness)
            for ray in range(len(nearness)):
                nearness[ray] = min(1 / (nearness[ray] * reach), 1.0)


def ray_directions(count: int, field_of_view: float) -> Floats:
    """Return cosines and sines [2, count] from right to left. Ray `count // 2` points ahead."""
    angles = (np.arange(count) - count // 2) * field_of_view / count
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


@inlined
def cast(ax: float, ay: float, bx: float, by: float, directions: Floats, nearness: Floats) -> None:
    """Raise the `nearness` of the rays that meet a segment given in the body's frame."""
    area = ax * by - ay * bx
    if abs(area) < np.float32(1e-9):  # seen edge on
        return
    scale = np.float32(1) / area
    cosines, sines = directions[0], directions[1]
    for ray in range(len(nearness)):
        side_a = cosines[ray] * ay - sines[ray] * ax
        side_b = cosines[ray] * by - sines[ray] * bx
        # A crossing behind the origin comes out negative, and so never wins.
        hit = (side_b - side_a) * scale if side_a * side_b <= 0 else np.float32(0)
        nearness[ray] = max(nearness[ray], hit)


@inlined
def cast_simd(ends: Ends, cos: Simd, sin: Simd, nearness: Simd) -> Simd:
    """Do as `cast` does, for rays that are kept in registers."""
    ax, ay, bx, by = ends
    area = ax * by - ay * bx
    scale = area / (area * area + np.float32(1e-12))
    side_a, side_b = cos * ay - sin * ax, cos * by - sin * bx
    return larger(zero_where_positive((side_b - side_a) * scale, side_a * side_b), nearness)


@kernel
def cast_at_segment(body: Record, segment: Record, directions: Floats, nearness: Floats) -> None:
    ax, ay = to_body_frame(body, segment.ax, segment.ay)
    bx, by = to_body_frame(body, segment.bx, segment.by)
    cast(ax, ay, bx, by, directions, nearness)


@kernel
def cast_at_bodies(
    bodies: Records, index: int, reach: float, directions: Floats, nearness: Floats
) -> None:
    """Cast from `bodies[index]` at the outlines of the others."""
    body = bodies[index]
    for other_index in range(len(bodies)):
        other = bodies[other_index]
        if not other.present or other_index == index or abs(other.z - body.z) > LEVEL_GAP:
            continue
        x, y = to_body_frame(body, other.x, other.y)
        if x * x + y * y <= (reach + other.length + other.width) ** 2:
            for ax, ay, bx, by in nearer_sides(body, other):
                cast(ax, ay, bx, by, directions, nearness)


@inlined
def nearer_sides(body: Record, other: Record) -> tuple[Ends, Ends]:
    """Return the two sides of `other` that hide the rest from `body`."""
    x, y = to_body_frame(body, other.x, other.y)
    cos = (other.cos * body.cos + other.sin * body.sin) * np.float32(0.5)
    sin = (other.sin * body.cos - other.cos * body.sin) * np.float32(0.5)
    # From its centre towards its nearer end, and towards its nearer flank.
    length = other.length if x * cos + y * sin < 0 else -other.length
    width = other.width if y * cos - x * sin < 0 else -other.width
    ex, ey, fx, fy = length * cos, length * sin, -width * sin, width * cos
    x, y = x + ex + fx, y + ey + fy
    return (x, y, x - fx - fx, y - fy - fy), (x, y, x - ex - ex, y - ey - ey)
