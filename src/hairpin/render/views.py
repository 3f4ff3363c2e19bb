"""The two views of a world that a video has: from above, and from behind one car."""

import math
from collections import deque

import numpy as np
from PIL.ImageColor import getrgb

from hairpin.arrays import Bools, Floats, Pixels
from hairpin.config.sim.sensors import CameraSettings
from hairpin.config.video import HEIGHT, WIDTH, VideoSettings
from hairpin.maps.geometry import interpolate, stations
from hairpin.maps.polylines import simplify_lines
from hairpin.maps.scene import AgentKind, Scene
from hairpin.render.canvas import (
    ACCENT,
    BACKGROUND,
    BAD,
    COOL,
    GOOD,
    TEXT,
    Canvas,
    Colour,
    join_lines,
)
from hairpin.render.map_layers import (
    RECTANGLE,
    STOP_LINE_COLOURS,
    Layer,
    box_outlines,
    map_layers,
    scale_bar_length,
)
from hairpin.sim.contact import LEVEL_GAP, STEEPEST_SLOPE
from hairpin.sim.sensors.base import Shapes
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.sensors.surfaces import road_surfaces, zebra
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.world_view import Goal, LoggedPath, RoadUsers

_GROUND, _ROAD, _HUMAN = (44, 62, 54), "#424650", (232, 150, 255)
_DARK_THEME = {"lane sidewalk": "#686c70", "edge boundary": "#c4c2bc", "edge barrier": "#78a0e8"}
_SEGMENT_COLOURS = TEXT, (92, 102, 120), BAD  # paint, lane, edge
# By AgentKind, and then a vehicle that the policy drives.
_BODY_COLOURS = (176, 182, 192), (250, 110, 210), (60, 220, 200), (70, 140, 245)
_WINDSCREEN = [(0.27, 0.42), (0.08, 0.34), (0.08, -0.34), (0.27, -0.42)]
_WINDOWS = np.array([*_WINDSCREEN, (-0.25, 0.34), (-0.37, 0.38), (-0.37, -0.38), (-0.25, -0.34)])
_MIDDLE = np.array([WIDTH / 2, HEIGHT / 2])
_CRASH_SECONDS = 2.0  # for which its place stays marked
_LONGEST_ROUTE, _ROUTE_SPACING = 400.0, 1.5  # metres
_BEHIND, _ABOVE = 1.75, 0.72  # car lengths
_LAG_SECONDS, _WIDEST_SWING = 0.25, 0.5  # the camera swings out in bends, by up to these radians
_MAP_SIZE, _MAP_MARGIN = 96, 6


def draw_shapes(canvas: Canvas, shapes: Shapes, origin: Floats, axes: Floats) -> None:
    """Draw an observation picture. `axes` [2, 2] are a metre ahead and a metre to the left."""
    for kind, colour in enumerate(_SEGMENT_COLOURS):
        canvas.stroke(origin + shapes.segments[shapes.segment_kinds == kind] @ axes, 1, colour, 0.9)
    ends = origin + shapes.rays[:, None] @ axes
    canvas.stroke(np.hstack([np.broadcast_to(origin, ends.shape), ends]), 0.8, ACCENT, 0.3)
    canvas.fill(ends + 2 * RECTANGLE, ACCENT)
    centres, directions, sizes = np.hsplit(shapes.others, 3)
    boxes = box_outlines(centres, np.arctan2(directions[:, 1], directions[:, 0]), sizes)
    canvas.stroke(origin + boxes @ axes, 1.2, COOL)
    canvas.dots(origin + shapes.route @ axes, 1.8, GOOD)


class Overhead:
    """Follows an agent with north up. Each frame is drawn afresh, and so is sharp at any scale."""

    def __init__(
        self, sim: Simulator, world: int, slot: int, canvas: Canvas, settings: VideoSettings
    ) -> None:
        self.view, self.slot, self.canvas = sim.view(world), slot, canvas
        self.agents = slice(world * sim.task.slots, (world + 1) * sim.task.slots)
        self.overlays, self.span, self.seconds = settings.overlays, settings.span, sim.step_seconds
        self.metre = WIDTH / self.span
        self.users, self.lead = self.view.road_users(), np.zeros(2)
        self.crashes: deque[Floats] = deque(maxlen=math.ceil(_CRASH_SECONDS / self.seconds))
        self.ground = [_Ground(x) for x in _ground_layers(self.view.scene, sim.task.scale)]
        canvas.rectangle((0, 0, WIDTH + 2, HEIGHT + 2), _GROUND)
        canvas.save_backdrop()

    def draw(self, picture: Shapes | Pixels, step: Step) -> None:
        # Agents vanish as soon as they crash, so the places are those of the frame before.
        crashed = step.events["collision"][self.agents] | step.events["offroad"][self.agents]
        self.crashes.append(self.users.positions[np.flatnonzero(crashed)])
        self.users = users = self.view.road_users()
        canvas, place, heading = self.canvas, users.positions[self.slot], users.headings[self.slot]
        cos, sin = math.cos(heading), math.sin(heading)
        self.axes = np.array([(cos, sin), (-sin, cos)])
        self.lead += (0.12 * self.span * self.axes[0] - self.lead) * min(self.seconds, 1)
        self.centre = place + self.lead

        canvas.clear()
        for layer in self.ground:
            layer.draw(self)
        lines = self.view.stop_lines()
        for state in np.unique(lines.states):
            ends = self.project(lines.ends[lines.states == state])
            canvas.stroke(ends, max(0.6 * self.metre, 1.5), getrgb(STOP_LINE_COLOURS[state]))
        if "route" in self.overlays and (goal := self.view.goal(self.slot)):
            self._draw_route(goal)
        if "log" in self.overlays and (log := self.view.logged_path(self.slot)):
            self._draw_log(log)
        is_own = np.arange(len(users.present)) == self.slot
        self._draw_others(users, users.present & ~is_own)
        if "observed" in self.overlays and isinstance(picture, Shapes):
            draw_shapes(canvas, picture, self.project(place), self.axes * (1, -1) * self.metre)
        self._draw_bodies(is_own, ACCENT)
        canvas.rings(self.project(np.vstack(self.crashes)), max(3.5 * self.metre, 6), 2.0, BAD)
        metres, right, bottom = scale_bar_length(self.span / 6), WIDTH - 10, HEIGHT - 9
        canvas.rectangle((right - metres * self.metre, bottom - 2, right, bottom), TEXT)
        canvas.text(right, bottom - 17, f"{metres:,g} m", align=1)

    def project(self, points: Floats) -> Floats:
        """Convert [..., 2] metres on the map to places in the frame last drawn."""
        return np.asarray((points - self.centre) * (self.metre, -self.metre) + _MIDDLE)

    def project_local(self, points: Floats) -> Floats:
        """Do the same for [n, 2] metres ahead of the agent and to its left."""
        return self.project(self.users.positions[self.slot] + points @ self.axes)

    def _draw_route(self, goal: Goal) -> None:
        distance = min(goal.distance, _LONGEST_ROUTE)
        route = self.view.route(self.slot, distance, int(distance / _ROUTE_SPACING) + 2)
        self.canvas.stroke(self.project(route), max(1.2 * self.metre, 1.5), GOOD, 0.3)
        place = self.project(goal.position)
        # A goal that is out of sight is pinned to the border, in its direction.
        if (beyond := np.abs((place - _MIDDLE) / (_MIDDLE - (8, 32))).max()) > 1:
            self.canvas.dots(_MIDDLE + (place - _MIDDLE) / beyond, 3.5, GOOD)
        self.canvas.rings(place, max(goal.radius * self.metre, 4), 1.5, GOOD)

    def _draw_log(self, log: LoggedPath) -> None:
        """Draw the path that the human took, and where on it they were by now."""
        self.canvas.stroke(self.project(log.positions[log.valid]), 1.2, _HUMAN, 0.8)
        now = log.valid & (np.arange(len(log.valid)) == log.now)
        box = box_outlines(log.positions[now], log.headings[now], self.users.sizes[[self.slot]])
        self.canvas.fill(self.project(box), _HUMAN, 0.5)

    def _draw_others(self, users: RoadUsers, others: Bools) -> None:
        """Draw road users near by, faintly if they are on a bridge above or a road below."""
        distances = np.linalg.norm(users.positions - users.positions[self.slot], axis=1)
        heights = np.abs(users.elevations - users.elevations[self.slot])
        is_level = heights < LEVEL_GAP + STEEPEST_SLOPE * distances
        near = others & (distances < self.span)
        groups = np.where(users.controlled & (users.kinds == AgentKind.VEHICLE), 3, users.kinds)
        for group in np.unique(groups[near]):
            chosen, colour = near & (groups == group), _BODY_COLOURS[group]
            if (faint := chosen & ~is_level).any():
                self.canvas.fill(self._outlines(faint), colour, 0.3)
            self._draw_bodies(chosen & is_level, colour)

    def _draw_bodies(self, chosen: Bools, colour: Colour) -> None:
        outlines = self._outlines(chosen)
        self.canvas.stroke(outlines, 2.4, BACKGROUND, 0.6)
        self.canvas.fill(outlines, colour)
        windows = self._outlines(chosen & (self.users.kinds == AgentKind.VEHICLE), _WINDOWS)
        self.canvas.fill(windows.reshape(-1, 4, 2), BACKGROUND, 0.7)

    def _outlines(self, chosen: Bools, shape: Floats = RECTANGLE) -> Floats:
        users = self.users
        boxes = users.positions[chosen], users.headings[chosen], users.sizes[chosen]
        return self.project(box_outlines(*boxes, shape))


def _ground_layers(scene: Scene, scale: float) -> list[Layer]:
    """Restyle a map's layers for video, with the camera's paving and its zebra crossings."""
    layers = []
    for layer in map_layers(scene):
        lines, colour = layer.lines, _DARK_THEME.get(layer.name, layer.colour)
        if layer.name in ("lane bike", "lane driving"):
            continue
        if layer.name == "edge boundary" and scene.is_track:
            continue  # a track has paint there
        if layer.name == "crosswalk":
            lines = [stripe for walk in scene.crosswalks for stripe in zebra(walk)]
        elif layer.dash:  # Agg's own dashes would crawl, since it clips a line first
            if layer.gap_colour:
                layers.append(layer._replace(colour=layer.gap_colour))
            lines = [x for line in lines for x in _cut_dashes(line, layer.dash * layer.width)]
        width = layer.width * (scale if layer.name.startswith("edge") else 1)
        layers.append(layer._replace(lines=lines, colour=colour, width=width))
    paving = [quad for patch in road_surfaces(scene) for quad in patch.corners]
    layers.insert(bool(layers) and layers[0].name == "lane sidewalk", Layer("road", paving, _ROAD))
    return [layer for layer in layers if layer.lines]


def _cut_dashes(line: Floats, length: float) -> Floats:
    along = stations(line)
    count = max(round(along[-1] / length / 2), 1)
    return interpolate(np.linspace(0, along[-1], 2 * count, False), along, line).reshape(-1, 2, 2)


class _Ground:
    """Draws only those lines of a layer that come near the view."""

    def __init__(self, layer: Layer) -> None:
        self.width, self.colour = layer.width, getrgb(layer.colour)
        self.points = join_lines(layer.lines)
        self.counts = np.array([len(line) + 1 for line in layer.lines])
        starts = np.cumsum(self.counts) - self.counts
        self.low, self.high = (f.reduceat(self.points, starts) for f in (np.fmin, np.fmax))

    def draw(self, view: Overhead) -> None:
        low, high = view.centre - 0.6 * view.span, view.centre + 0.6 * view.span
        near = ((self.high > low) & (self.low < high)).all(axis=1)
        points = view.project(self.points.compress(near.repeat(self.counts), axis=0))
        if self.width:
            view.canvas.stroke(points, self.width * view.metre, self.colour)
        else:
            view.canvas.fill(points, self.colour)


class Chase:
    """Follows a car from behind, with a map in the corner, as in a racing game."""

    def __init__(self, sim: Simulator, world: int, slot: int, canvas: Canvas) -> None:
        self.view, self.slot, self.canvas = sim.view(world), slot, canvas
        self.worlds, self.wanted = slice(world, world + 1), np.arange(slot + 1)[None] == slot
        self.seconds, self.length = sim.step_seconds, sim.settings.car.length
        height, width, _ = canvas.pixels.shape
        lens = CameraSettings(
            height=height, width=width, field_of_view=1.3, mount_z=_ABOVE * self.length, pitch=0.17
        )
        self.camera = Camera(sim.task, lens)
        self.frames = np.zeros((1, slot + 1, height, width, 3), np.uint8)
        self.heading: float | None = None
        self.map = _CornerMap(self.view.scene, canvas)

    def draw(self, picture: Shapes | Pixels, step: Step) -> None:
        users = self.view.road_users()
        self._swing(float(users.headings[self.slot]))
        self.camera.observe(self.worlds, self.wanted, {"camera": self.frames})
        self.canvas.paste(self.frames[0, self.slot])
        self.map.draw(users.positions[users.present], users.positions[self.slot])

    def project_local(self, points: Floats) -> Floats:
        """Convert [n, 2] metres ahead of the car and to its left to places in the last frame.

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
        lag *= math.exp(-self.seconds / _LAG_SECONDS)
        lag = min(max(lag, -_WIDEST_SWING), _WIDEST_SWING)
        self.heading, lens, behind = heading + lag, self.camera.lens, _BEHIND * self.length
        lens["mount_x"], lens["mount_y"] = -behind * math.cos(lag), -behind * math.sin(lag)
        lens["yaw"] = lag


class _CornerMap:
    def __init__(self, scene: Scene, canvas: Canvas) -> None:
        self.canvas, self.line_width = canvas, 2.0 if scene.is_track else 0.5
        lanes = [np.vstack([x.centre, x.centre[: int(x.closed)]]) for x in scene.lanes]
        lanes = lanes or [np.zeros((2, 2))]
        low, high = np.vstack(lanes).min(axis=0), np.vstack(lanes).max(axis=0)
        right, bottom = canvas.width - _MAP_MARGIN, canvas.height - _MAP_MARGIN
        self.box = right - _MAP_SIZE, bottom - _MAP_SIZE, right, bottom
        extent = max(*(high - low), 1.0 if scene.is_track else 100.0)
        self.scale = np.array([1, -1]) * (_MAP_SIZE - 2 * _MAP_MARGIN) / extent
        self.origin = np.array([right, bottom]) - _MAP_SIZE / 2 - (low + high) / 2 * self.scale
        lines = [self.origin + lane * self.scale for lane in lanes]
        corners = simplify_lines(lines, 0.15)
        self.lines = join_lines(line[kept] for line, kept in zip(lines, corners, strict=True))

    def draw(self, everyone: Floats, own: Floats) -> None:
        self.canvas.rectangle(self.box, BACKGROUND, 0.6)
        self.canvas.stroke(self.lines, self.line_width, TEXT)
        self.canvas.dots(self.origin + everyone * self.scale, 1 + self.line_width / 2, COOL)
        self.canvas.dots(self.origin + own * self.scale, 5.0, BACKGROUND)
        self.canvas.dots(self.origin + own * self.scale, 3.8, ACCENT)
