"""The world round one agent, from above."""

import math
from collections import deque
from functools import partial

import numpy as np

from hairpin.arrays import Bools, Floats, Pixels
from hairpin.config.sim.terms import GOAL_RADIUS
from hairpin.config.video import HEIGHT, WIDTH, VideoSettings
from hairpin.maps.scene import AgentKind, EdgeKind, Scene
from hairpin.render.canvas import (
    ACCENT,
    BACKGROUND,
    BAD,
    GOOD,
    TEXT,
    Canvas,
    box_corners,
)
from hairpin.render.observations import Shapes
from hairpin.sim.contact import LEVEL_GAP, STEEPEST_SLOPE
from hairpin.sim.jit import Record, Records
from hairpin.sim.map_tables import MapTables, origin_of, rows_of
from hairpin.sim.sensors.camera.drawing import SIGNAL_COLOURS
from hairpin.sim.sensors.camera.scenery import (
    CLUSTER,
    PAINT,
    PAVEMENT,
    ROAD,
    UPRIGHT,
    build_scenery,
)
from hairpin.sim.sensors.surfaces import long_line
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.task import Traffic

_GROUND, _SURFACES = (44, 62, 54), {ROAD: (66, 70, 80), PAVEMENT: (104, 108, 112)}
_BARRIER, _CONE, _HUMAN = (120, 160, 232), (250, 112, 16), (232, 150, 255)
# By AgentKind, and then a vehicle that the policy drives.
_PAINTWORK = np.array([(176, 182, 192), (250, 110, 210), (60, 220, 200), (70, 140, 245)], np.uint8)
_BODY_PARTS = np.array(
    [
        [(0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)],
        [(0.27, 0.42), (0.08, 0.34), (0.08, -0.34), (0.27, -0.42)],  # windscreen
        [(-0.25, 0.34), (-0.37, 0.38), (-0.37, -0.38), (-0.25, -0.34)],  # rear window
    ]
).reshape(-1, 2)
_MARK_SECONDS = 2.0


class Overhead:
    """North is up. Shapes are drawn afresh for each frame, and so are sharp at any scale."""

    def __init__(
        self, sim: Simulator, world: int, slot: int, canvas: Canvas, settings: VideoSettings
    ) -> None:
        self.sim, self.world, self.slot, self.canvas = sim, world, slot, canvas
        self.overlays, self.span = settings.overlays, settings.span
        self.scale = np.array([1, -1]) * WIDTH / self.span
        self.scene = int(sim.task.worlds[world]["scene"])
        self.lead, self.centre = np.zeros(2), np.zeros(2)
        self.marks: deque[Floats] = deque(maxlen=math.ceil(_MARK_SECONDS / sim.step_seconds))
        self.last_places = _places(sim.task.bodies[world, : sim.task.slots])
        map_tables, size = MapTables(sim.scenes[self.scene : self.scene + 1]), sim.task.scale
        clusters = map_tables.table(partial(build_scenery, scale=size), CLUSTER).rows
        self.ground = _Ground(sim.scenes[self.scene], clusters, size)
        canvas.rectangle((0, 0, WIDTH + 2, HEIGHT + 2), _GROUND)
        canvas.keep()

    def draw(self, seen: Shapes | Pixels, step: Step) -> None:
        task, canvas = self.sim.task, self.canvas
        body = task.bodies[self.world, self.slot]
        place, facing = np.array([body["x"], body["y"]]), np.array([body["cos"], body["sin"]])
        self.lead += (0.12 * self.span * facing - self.lead) * min(self.sim.step_seconds, 1)
        self.centre = place + self.lead
        canvas.clear()
        self.ground.draw(canvas, self.centre, self.scale, 0.66 * self.span)
        self._draw_stops()
        if "route" in self.overlays:
            self._draw_route()
        if "log" in self.overlays and isinstance(task, Traffic):
            self._draw_log(task, body)
        self._draw_others(body)
        if "observed" in self.overlays and isinstance(seen, Shapes):
            axes = np.array([facing, (-facing[1], facing[0])]) * self.scale
            seen.draw(canvas, self._shown(place), axes)
        own = task.bodies[self.world, self.slot : self.slot + 1]
        self._draw_bodies(_boxes(own), own["kind"] == AgentKind.VEHICLE, np.array([ACCENT]))
        self._draw_incidents(step)
        self._draw_scale()

    def on_canvas(self, points: Floats) -> Floats:
        """[n, 2] metres ahead of the agent and to its left, as places in the frame last drawn."""
        body = self.sim.task.bodies[self.world, self.slot]
        axes = np.array([(body["cos"], body["sin"]), (-body["sin"], body["cos"])])
        return self._shown(points @ axes + (body["x"], body["y"]))

    def _shown(self, points: Floats) -> Floats:
        return np.asarray((points - self.centre) * self.scale + (WIDTH / 2, HEIGHT / 2))

    def _draw_stops(self) -> None:
        if len(stops := rows_of(self.sim.task.stop_lines, self.scene)):
            shown = self.sim.task.signal_states(slice(self.world, self.world + 1))[0, : len(stops)]
            left, right = (self._shown(_places(stops, end)) for end in "ab")
            colours = np.array(SIGNAL_COLOURS)[shown]
            self.canvas.segments(left, right, max(0.6 * self.scale[0], 1.5), colours)

    def _draw_route(self) -> None:
        task, wanted = self.sim.task, np.arange(self.slot + 1)[None] == self.slot
        if not isinstance(task, Traffic):
            return
        driver = task.state.drivers[self.world, self.slot]
        points = int(np.clip(driver["remaining"], 0, 400) / 1.5) + 2
        gap = max(float(driver["remaining"]), 0.0) / (points - 1)
        lines, counts = task.routes_ahead(slice(self.world, self.world + 1), wanted, points, gap)
        route = self._shown(lines[0, self.slot, : counts[0, self.slot]])
        self.canvas.line(route, max(1.2 * self.scale[0], 1.5), GOOD, 0.3)
        goal = self._shown(np.array([driver["goal_x"], driver["goal_y"]]))
        # One that is out of sight is pinned to the border, in its direction.
        middle = np.array([WIDTH / 2, HEIGHT / 2])
        beyond = np.abs((goal - middle) / (middle - (8, 32))).max()
        if beyond > 1:
            self.canvas.dot(middle + (goal - middle) / beyond, 3.5, GOOD)
        radius = task.state.coefficients[self.world, self.slot, GOAL_RADIUS] * self.scale[0]
        self.canvas.ring(goal, max(radius, 4), 1.5, GOOD)

    def _draw_log(self, task: Traffic, body: Record) -> None:
        """The path that the human took, and where on it they were by now."""
        if (role := body["log_index"]) < 0:
            return
        roles = len(rows_of(task.map.logged_agents, self.scene))
        frames = rows_of(task.map.frames, self.scene)[role::roles]
        self.canvas.line(self._shown(_places(frames[frames["valid"]])), 1.2, _HUMAN, 0.8)
        now = task.state.episodes[self.world]["first_step"] + task.worlds[self.world]["tick"]
        if now < len(frames) and (frame := frames[now])["valid"]:
            box = [
                *(frame[name] for name in ("x", "y", "cos", "sin")),
                body["length"],
                body["width"],
            ]
            self.canvas.quads(self._shown(box_corners(np.array([box]))), _HUMAN, 0.5)

    def _draw_others(self, own: Record) -> None:
        """Those on a bridge above, or on a road below, are faint."""
        bodies = self.sim.task.bodies[self.world]
        boxes, vehicle = _boxes(bodies), bodies["kind"] == AgentKind.VEHICLE
        driven = vehicle & bodies["active"]
        colours = _PAINTWORK[np.where(driven, -1, bodies["kind"].astype(int))]
        distances = np.hypot(bodies["x"] - own["x"], bodies["y"] - own["y"])
        near = bodies["present"] & (distances < self.span)
        near[self.slot] = False
        level = np.abs(bodies["z"] - own["z"]) < LEVEL_GAP + STEEPEST_SLOPE * distances
        if (faint := near & ~level).any():
            self.canvas.quads(self._shown(box_corners(boxes[faint])), colours[faint], 0.3)
        if (near := near & level).any():
            self._draw_bodies(boxes[near], vehicle[near], colours[near])

    def _draw_bodies(self, boxes: Floats, vehicle: Bools, colours: Pixels) -> None:
        parts = self._shown(box_corners(boxes, _BODY_PARTS)).reshape(-1, 3, 4, 2)
        self.canvas.quads(parts[:, 0], BACKGROUND, 0.6, grow=1.2 * self.canvas.zoom)
        self.canvas.quads(parts[:, 0], colours, grow=0.3)
        self.canvas.quads(parts[vehicle, 1:].reshape(-1, 4, 2), BACKGROUND, 0.7)

    def _draw_incidents(self, step: Step) -> None:
        """Rings where other agents crashed, since they vanish from there at once."""
        slots = self.sim.task.slots
        own = slice(self.world * slots, (self.world + 1) * slots)
        crashed = step.events["collision"][own] | step.events["offroad"][own]
        self.marks.append(self.last_places[crashed])
        self.last_places = _places(self.sim.task.bodies[self.world, :slots])
        for places in self.marks:
            for place in places:
                self.canvas.ring(self._shown(place), max(3.5 * self.scale[0], 6), 2.0, BAD)

    def _draw_scale(self) -> None:
        decade = 10 ** math.floor(math.log10(self.span / 6))
        metres = max(step * decade for step in (1, 2, 5) if step * decade <= self.span / 6)
        right, bottom = WIDTH - 10, HEIGHT - 9
        self.canvas.rectangle((right - metres * self.scale[0], bottom - 2, right, bottom), TEXT)
        self.canvas.text(right, bottom - 17, f"{metres:,g} m", align=1)


class _Ground:
    """What the camera would draw flat, in the order of its coats, then barriers and cones."""

    def __init__(self, scene: Scene, clusters: Records, size: float) -> None:
        """`size` is that of the world, as a share of full size."""
        used = np.arange(clusters["coats"].shape[1]) < clusters["count"][:, None]
        used &= clusters["coats"] != UPRIGHT
        coats, colours = clusters["coats"][used], clusters["colours"][used]
        for coat, colour in _SURFACES.items():
            colours[coats == coat] = colour
        order = np.argsort(coats, kind="stable")
        parts = [(clusters["corners"][used][order, :, :2], colours[order])]
        walls = [edge for edge in scene.edges if edge.kind == EdgeKind.BARRIER]
        props = [
            (long_line(x.points / size, x.elevation, 0.5).corners * size, _BARRIER) for x in walls
        ]
        cones = np.array([(c.x, c.y, 1, 0, 2 * c.radius, 2 * c.radius) for c in scene.cones])
        props.append((box_corners(cones.reshape(-1, 6)), _CONE))
        parts += [(x - origin_of(scene), np.tile(tint, (len(x), 1))) for x, tint in props]
        self.corners, self.colours = (np.concatenate(each) for each in zip(*parts, strict=True))
        self.surfaces = int((coats < PAINT).sum())
        (self.left, self.bottom), (self.right, self.top) = (
            np.ascontiguousarray(bound(self.corners, axis=1).T) for bound in (np.min, np.max)
        )

    def draw(self, canvas: Canvas, centre: Floats, scale: Floats, reach: float) -> None:
        across = (self.right > centre[0] - reach) & (self.left < centre[0] + reach)
        up = (self.top > centre[1] - reach) & (self.bottom < centre[1] + reach)
        near = np.flatnonzero(across & up)
        corners = (self.corners[near] - centre) * scale + (WIDTH / 2, HEIGHT / 2)
        colours, paint_at = self.colours[near], np.searchsorted(near, self.surfaces)
        canvas.quads(corners[:paint_at], colours[:paint_at], grow=0.5)
        canvas.quads(corners[paint_at:], colours[paint_at:])


def _boxes(bodies: Records) -> Floats:
    return np.column_stack([bodies[name] for name in ("x", "y", "cos", "sin", "length", "width")])


def _places(rows: Records, prefix: str = "") -> Floats:
    return np.column_stack([rows[f"{prefix}x"], rows[f"{prefix}y"]])
