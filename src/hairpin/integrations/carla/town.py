"""The server's town as a `Scene`, and its traffic lights as that scene's signals."""

import math
from collections.abc import Sequence

import carla
import numpy as np

from hairpin.arrays import Ints
from hairpin.integrations.carla.frames import pose_of
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.scene import Light
from hairpin.sim.jit import Record
from hairpin.sim.map_tables import origin_of
from hairpin.sim.traffic.stops import before_line, stop_lines

_COLOURS = {
    carla.TrafficLightState.Green: Light.GREEN,
    carla.TrafficLightState.Yellow: Light.YELLOW,
    carla.TrafficLightState.Red: Light.RED,
}
# CARLA stops cars some way short of the junction, where the file has the line.
_FURTHEST_AHEAD, _FURTHEST_ASIDE, _WIDEST_ANGLE = 25.0, 6.0, math.radians(40)
_LONGEST_CYCLE = 180.0  # seconds: clients hold a light by giving it an endless time


class Town:
    def __init__(self, name: str, opendrive: str, lights: Sequence[carla.TrafficLight]) -> None:
        self.scene = read_opendrive(name, opendrive.encode())
        self._origin, self._lights = origin_of(self.scene), lights
        self._stops = [
            (index, pose_of(waypoint.transform))
            for index, light in enumerate(lights)
            for waypoint in light.get_stop_waypoints()
        ]
        lines = stop_lines(self.scene)[: len(self.scene.signals)]
        self._governors = np.array([self._governor(line) for line in lines], int)
        self.cycle_seconds = min(max(map(_cycle_seconds, lights), default=0.0), _LONGEST_CYCLE)
        """The longest that a junction's lights take to come round."""

    @property
    def unlit(self) -> int:
        """Signals of the file for which the server has no light."""
        return int((self._governors == len(self._lights)).sum())

    def colours(self) -> Ints:
        """[signals] of Light."""
        shown = [_COLOURS.get(light.get_state(), Light.UNKNOWN) for light in self._lights]
        return np.asarray(np.array([*shown, Light.UNKNOWN])[self._governors])

    def _governor(self, line: Record) -> int:
        """The index of the light that stops cars nearest to a line, or the number of lights."""
        found = [(math.inf, len(self._lights))]
        for index, pose in self._stops:
            ahead, aside = before_line(line, pose.x - self._origin[0], pose.y - self._origin[1])
            alignment = math.cos(pose.heading - math.atan2(line["sin"], line["cos"]))
            is_near = abs(ahead) < _FURTHEST_AHEAD and aside < _FURTHEST_ASIDE
            if is_near and alignment > math.cos(_WIDEST_ANGLE):
                found.append((math.hypot(ahead, aside), index))
        return min(found)[1]


def _cycle_seconds(light: carla.TrafficLight) -> float:
    """A junction's lights take turns, each being green, then yellow, then red with all the rest."""
    group = light.get_group_traffic_lights()
    return float(sum(x.get_green_time() + x.get_yellow_time() + x.get_red_time() for x in group))
