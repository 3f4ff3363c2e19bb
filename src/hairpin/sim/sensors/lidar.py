"""A planar lidar at the centre of the car."""

from collections.abc import Mapping

from gymnasium import spaces

from hairpin.arrays import Bools, Floats
from hairpin.config.sim.sensors import LidarSettings
from hairpin.sim.contact import on_same_level
from hairpin.sim.jit import Records, kernel
from hairpin.sim.map_tables import Layer, members_near
from hairpin.sim.obstacles import SEGMENT, obstacles
from hairpin.sim.sensors.rays import cast_at_bodies, cast_at_segment, ray_directions
from hairpin.sim.step import Observation
from hairpin.sim.task import Task


class Lidar:
    def __init__(self, task: Task, settings: LidarSettings) -> None:
        self.task, self.range = task, settings.range
        self.spaces: Mapping[str, spaces.Box] = {"lidar": spaces.Box(0, 1, (settings.rays,))}
        self.directions = ray_directions(settings.rays, settings.field_of_view)
        cell = max(self.range / 3, 8)
        self.obstacles = task.map_tables.layer(obstacles, SEGMENT, cell=cell, reach=self.range)

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        state = self.task.worlds[span], self.task.bodies[span]
        _scan(*state, wanted, self.obstacles, self.directions, self.range, out["lidar"])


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
