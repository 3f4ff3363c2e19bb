"""The world from behind one car, with a map in the corner, as in a racing game."""

import math

import numpy as np

from hairpin.arrays import Floats, Pixels
from hairpin.config.sim.sensors import CameraSettings
from hairpin.maps.geometry import simplify
from hairpin.maps.scene import Scene
from hairpin.render.canvas import ACCENT, BACKGROUND, COOL, TEXT, Canvas
from hairpin.render.observations import Shapes
from hairpin.sim.map_tables import origin_of
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step

_BEHIND, _ABOVE = 1.75, 0.72  # car lengths
_LAG_SECONDS, _WIDEST_SWING = 0.25, 0.5  # the camera swings out in bends, by up to these radians
_MAP_SIZE, _MAP_MARGIN = 96, 6


class Chase:
    def __init__(self, sim: Simulator, world: int, slot: int, canvas: Canvas) -> None:
        self.sim, self.world, self.slot, self.canvas = sim, world, slot, canvas
        length, (height, width, _) = sim.settings.car.length, canvas.pixels.shape
        lens = CameraSettings(
            height=height, width=width, field_of_view=1.3, mount_z=_ABOVE * length, pitch=0.17
        )
        self.camera = Camera(sim.task, lens)
        self.heading: float | None = None
        self.wanted = np.arange(slot + 1)[None] == slot
        self.frames = np.zeros((1, slot + 1, height, width, 3), np.uint8)
        canvas.pixels = self.frames[0, slot]
        self.map = _Map(sim.scenes[sim.task.worlds[world]["scene"]], canvas)

    def draw(self, seen: Shapes | Pixels, step: Step) -> None:
        bodies = self.sim.task.bodies[self.world]
        self._swing(float(bodies[self.slot]["heading"]))
        self.camera.observe(slice(self.world, self.world + 1), self.wanted, {"camera": self.frames})
        places = np.column_stack([bodies["x"], bodies["y"]])
        self.map.draw(places[bodies["present"]], places[self.slot])

    def on_canvas(self, points: Floats) -> Floats:
        """[n, 2] metres ahead of the car and to its left, as places in the frame last drawn.

        They are taken to be on level ground. Any behind the camera are left out.
        """
        lens = self.camera.lens
        cos, sin = math.cos(lens["yaw"]), math.sin(lens["yaw"])
        offsets = points - (lens["mount_x"], lens["mount_y"])
        ahead, left = (offsets @ np.array([(cos, -sin), (sin, cos)])).T
        depth = ahead * lens["cos_pitch"] + lens["mount_z"] * lens["sin_pitch"]
        down = lens["mount_z"] * lens["cos_pitch"] - ahead * lens["sin_pitch"]
        seen = depth > 0.1 * lens["mount_z"]
        pixels = lens["focal"] * np.column_stack([-left, down])[seen] / depth[seen, None]
        centre = np.array([lens["centre_column"], lens["centre_row"]])
        return np.asarray((pixels + centre) / self.canvas.zoom)

    def _swing(self, heading: float) -> None:
        lag = 0.0 if self.heading is None else math.remainder(self.heading - heading, math.tau)
        lag *= math.exp(-self.sim.step_seconds / _LAG_SECONDS)
        lag = min(max(lag, -_WIDEST_SWING), _WIDEST_SWING)
        self.heading, lens = heading + lag, self.camera.lens
        behind = _BEHIND * self.sim.settings.car.length
        lens["mount_x"], lens["mount_y"] = -behind * math.cos(lag), -behind * math.sin(lag)
        lens["yaw"] = lag


class _Map:
    def __init__(self, scene: Scene, canvas: Canvas) -> None:
        self.canvas, self.line_width = canvas, 2.0 if scene.is_track else 0.5
        lanes = [np.vstack([x.centre, x.centre[: int(x.closed)]]) for x in scene.lanes]
        lines = [line - origin_of(scene) for line in lanes] or [np.zeros((2, 2))]
        low, high = np.vstack(lines).min(axis=0), np.vstack(lines).max(axis=0)
        right, bottom = canvas.width - _MAP_MARGIN, canvas.height - _MAP_MARGIN
        self.box = right - _MAP_SIZE, bottom - _MAP_SIZE, right, bottom
        extent = max(*(high - low), 1.0 if scene.is_track else 100.0)
        self.scale = np.array([1, -1]) * (_MAP_SIZE - 2 * _MAP_MARGIN) / extent
        self.origin = np.array([right, bottom]) - _MAP_SIZE / 2 - (low + high) / 2 * self.scale
        lines = [self.origin + line * self.scale for line in lines]
        lines = [line[simplify(line, 0.15)] for line in lines]
        starts, ends = np.vstack([x[:-1] for x in lines]), np.vstack([x[1:] for x in lines])
        overlap = 0.4 * (ends - starts) / (np.hypot(*(ends - starts).T)[:, None] + 1e-9)
        self.starts, self.ends = starts - overlap, ends + overlap

    def draw(self, everyone: Floats, own: Floats) -> None:
        self.canvas.rectangle(self.box, BACKGROUND, 0.6)
        self.canvas.segments(self.starts, self.ends, self.line_width, TEXT)
        for place in self.origin + everyone * self.scale:
            self.canvas.dot(place, 1 + self.line_width / 2, COOL)
        self.canvas.dot(self.origin + own * self.scale, 5.0, BACKGROUND)
        self.canvas.dot(self.origin + own * self.scale, 3.8, ACCENT)
