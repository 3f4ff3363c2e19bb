"""The surroundings from above, as masks with a history: the observation of the Roach expert."""

import math
from functools import partial

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats, Ints, Pixels
from hairpin.config.sim.sensors import HISTORY_AT, BirdviewSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.maps.scene import MarkingKind, Scene
from hairpin.sim.contact import LEVEL_GAP, STEEPEST_SLOPE
from hairpin.sim.jit import Record, Records, as_record, kernel, record_type
from hairpin.sim.map_tables import Layer, Table, cell_at, members_of, origin_of, rows_of
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.sensors.surfaces import Patch, long_line, road_surfaces
from hairpin.sim.state import PEDESTRIAN, to_body_frame, wrap_angle
from hairpin.sim.step import Observation
from hairpin.sim.task import Task
from hairpin.sim.traffic.signals import SIGN, before_line, has_stopped_for
from hairpin.sim.traffic.task import Traffic

ROAD, ROUTE, MARKINGS = range(HISTORY_AT)  # then vehicles, pedestrians and stop lines by age
BROKEN_WHITE = 120
LIGHT_VALUES = (0, 80, 170, 255)  # by Light

_TILE = record_type(
    x="f4", y="f4", z="f4", radius="f4", channel="u1", value="u1", corners=("f4", (4, 2))
)
_POSE = record_type(x="f4", y="f4", z="f4", heading="f4", present="?")
_ROUTE_POINTS, _ROUTE_GAP = 41, 2.0
_ROUTE_WIDTH, _STOP_WIDTH, _SMALLEST, _SIGN_SIGHT = 3.2, 1.2, 1.6, 20.0  # metres
_BACKGROUND, _ASPHALT, _ROUTE_GREEN = (34, 39, 48), (70, 76, 88), (62, 122, 92)
_WHITE, _GREY, _BLUE, _PINK = (238, 240, 244), (150, 158, 172), (96, 200, 250), (250, 110, 210)
_GREEN, _YELLOW, _RED = (84, 208, 128), (252, 192, 40), (248, 88, 76)

Point = tuple[float, float]  # column and row; pixel centres have whole coordinates


def make_sensor(task: Task, settings: SimSettings, policy_frames: bool) -> Sensor:
    return Birdview(task, settings.birdview, settings.action_repeat)


class Birdview(Sensor):
    def __init__(self, task: Task, settings: BirdviewSettings, repeat: int) -> None:
        """Take `repeat` ticks to pass between one observation and the next."""
        self.task, self.settings, self.repeat = task, settings, repeat
        shape = settings.channels, settings.size, settings.size
        self.spaces = {"birdview": spaces.Box(0, 255, shape, np.uint8)}
        self.ages = np.array([round(seconds / task.dt) for seconds in settings.history])
        worlds, bodies = task.bodies.shape
        self.past = np.zeros((worlds, self.ages.max() + 1, bodies), _POSE)  # a ring, by tick
        self.state_arrays = (self.past,)
        scale, half = settings.size / settings.span, settings.span / 2
        tiles = partial(_build_tiles, line_width=1 / scale)
        self.tiles = task.map_tables.layer(tiles, _TILE, cell=16, reach=0)
        self.view = as_record(
            scale=scale,
            route_gap=_ROUTE_GAP * task.scale,
            route_width=_ROUTE_WIDTH * task.scale,
            smallest=_SMALLEST * task.scale,
            column=half * scale - 0.5,
            row=(settings.span - settings.behind) * scale - 0.5,
            middle=half - settings.behind,
            radius=half * math.sqrt(2),
            largest_tile=float(self.tiles.rows["radius"].max(initial=0)),
        )

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        task, view, images = self.task, self.view, out["birdview"]
        worlds, bodies, past = task.worlds[span], task.bodies[span], self.past[span]
        _record_poses(worlds, bodies, self.repeat, past)
        images[wanted] = 0
        routes = task.routes_ahead(span, wanted, _ROUTE_POINTS, view["route_gap"])
        _draw_views(worlds, bodies, wanted, view, self.tiles, *routes, past, self.ages, images)
        if isinstance(task, Traffic):
            shown = np.stack([task.signal_states(span, age) for age in self.ages], axis=1)
            state = worlds, bodies, task.state.drivers[span]
            _draw_stops(*state, wanted, view, task.stop_lines, shown, images)

    def picture(self, obs: Observation, length: float, width: float) -> Pixels:
        masks, settings = obs["birdview"], self.settings
        image = np.full((*masks.shape[1:], 3), _BACKGROUND, np.uint8)
        image[masks[ROAD] > 0], image[masks[ROUTE] > 0] = _ASPHALT, _ROUTE_GREEN
        image[masks[MARKINGS] > 0], image[masks[MARKINGS] == BROKEN_WHITE] = _WHITE, _GREY
        wheels, feet, stops = masks[HISTORY_AT:].reshape(3, -1, *masks.shape[1:])
        for rank, age in enumerate(np.argsort(settings.history)[::-1], start=1):
            for value, colour in zip(LIGHT_VALUES[1:], (_GREEN, _YELLOW, _RED), strict=True):
                image[stops[age] == value] = colour
            strength = 0.35 + 0.65 * (rank / len(wheels)) ** 2  # the older, the fainter
            image[wheels[age] > 0] = np.multiply(_BLUE, strength)
            image[feet[age] > 0] = np.multiply(_PINK, strength)
        metres = (np.arange(settings.size) + 0.5) * settings.span / settings.size
        rows = np.abs(settings.span - settings.behind - metres) < length / 2
        image[np.ix_(rows, np.abs(metres - settings.span / 2) < width / 2)] = _YELLOW  # the agent
        return image


def _build_tiles(scene: Scene, line_width: float) -> Records:
    """Tile all that never moves. Cones are marked like the lines that are not to be crossed."""
    patches = [(patch, ROAD, 255) for patch in road_surfaces(scene)]
    for marking in scene.markings:
        value = BROKEN_WHITE if marking.kind == MarkingKind.BROKEN_WHITE else 255
        patches.append((long_line(marking.points, marking.elevation, line_width), MARKINGS, value))
    for cone in scene.cones:
        square = np.array([[(1, 1), (-1, 1), (-1, -1), (1, -1)]]) * max(cone.radius, line_width)
        patches.append((Patch(square + np.array([cone.x, cone.y]), np.zeros(1)), MARKINGS, 255))
    parts, origin = [np.empty(0, _TILE)], origin_of(scene)
    for patch, channel, value in patches:
        rows, corners = np.zeros(len(patch.corners), _TILE), patch.corners - origin
        centres = corners.mean(axis=1)
        (rows["x"], rows["y"]), rows["z"], rows["corners"] = centres.T, patch.elevation, corners
        rows["radius"] = np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1)
        rows["channel"], rows["value"] = channel, value
        parts.append(rows)
    return np.concatenate(parts, dtype=_TILE)


@kernel
def _record_poses(worlds: Records, bodies: Records, repeat: int, past: Records) -> None:
    """Record poses, tracing unobserved ticks back from the last. Doing it twice is harmless."""
    depth = past.shape[1]
    for w in range(len(worlds)):
        tick = worlds[w].tick
        for age in range(min(repeat, tick, depth) if tick else depth):
            back = age if tick else 0  # the start stands in for all that came before it
            for index in range(bodies.shape[1]):
                body, pose = bodies[w, index], past[w, (tick - age) % depth, index]
                pose.x = body.x - back * (body.x - body.last_x)
                pose.y = body.y - back * (body.y - body.last_y)
                pose.heading = body.heading - back * wrap_angle(body.heading - body.last_heading)
                pose.z, pose.present = body.z, body.present


@kernel
def _draw_views(
    worlds: Records,
    bodies: Records,
    wanted: Bools,
    view: Record,
    tiles: Layer,
    routes: Floats,
    counts: Ints,
    past: Records,
    ages: Ints,
    images: Pixels,
) -> None:
    for w in range(len(worlds)):
        for slot in range(wanted.shape[1]):
            if wanted[w, slot]:
                body, image = bodies[w, slot], images[w, slot]
                _draw_ground(image, view, body, tiles, worlds[w].scene)
                _draw_route(image[ROUTE], view, body, routes[w, slot, : counts[w, slot]])
                for age in range(len(ages)):
                    poses = past[w, (worlds[w].tick - ages[age]) % past.shape[1]]
                    on_wheels, on_foot = HISTORY_AT + age, HISTORY_AT + len(ages) + age
                    _draw_others(image[on_wheels], image[on_foot], view, bodies[w], slot, poses)


@kernel
def _in_view(view: Record, body: Record, x: float, y: float, z: float, radius: float) -> bool:
    dx, dy = x - body.x, y - body.y
    off_x, off_y = dx - view.middle * body.cos, dy - view.middle * body.sin
    if off_x * off_x + off_y * off_y > (view.radius + radius) ** 2:
        return False
    return bool(abs(z - body.z) < LEVEL_GAP + STEEPEST_SLOPE * math.sqrt(dx * dx + dy * dy))


@kernel
def _draw_ground(image: Pixels, view: Record, body: Record, tiles: Layer, scene: int) -> None:
    grid, reach = tiles.grids[scene], view.radius + view.largest_tile
    x, y = body.x + view.middle * body.cos, body.y + view.middle * body.sin
    left, bottom = cell_at(grid, x - reach, y - reach)
    right, top = cell_at(grid, x + reach, y + reach)
    for row in range(bottom, top + 1):
        start = members_of(tiles, grid, left, row)[0]
        for member in range(start, members_of(tiles, grid, right, row)[1]):
            tile = tiles.rows[tiles.members[member]]
            if _in_view(view, body, tile.x, tile.y, tile.z, tile.radius):
                a = _to_pixel(view, body, tile.corners[0, 0], tile.corners[0, 1])
                b = _to_pixel(view, body, tile.corners[1, 0], tile.corners[1, 1])
                c = _to_pixel(view, body, tile.corners[2, 0], tile.corners[2, 1])
                d = _to_pixel(view, body, tile.corners[3, 0], tile.corners[3, 1])
                _fill(image[tile.channel], (a, b, c, d), tile.value)


@kernel
def _draw_route(channel: Pixels, view: Record, body: Record, route: Floats) -> None:
    width = view.route_width * view.scale
    if len(route) == 1:
        column, row = _to_pixel(view, body, route[0, 0], route[0, 1])
        _stroke(channel, (column, row - width / 2), (column, row + width / 2), width, 255)
    # Each piece spans two gaps, and so covers the crack between its neighbours in a bend.
    for index in range(len(route) - 1):
        ahead = route[min(index + 2, len(route) - 1)]
        start = _to_pixel(view, body, route[index, 0], route[index, 1])
        _stroke(channel, start, _to_pixel(view, body, ahead[0], ahead[1]), width, 255)


@kernel
def _draw_others(
    on_wheels: Pixels, on_foot: Pixels, view: Record, bodies: Records, own: int, poses: Records
) -> None:
    body = bodies[own]
    for index in range(len(poses)):
        pose, other = poses[index], bodies[index]
        if index == own or not pose.present:
            continue
        if _in_view(view, body, pose.x, pose.y, pose.z, other.length + other.width):
            growth = 2.0 if other.kind == PEDESTRIAN else 1.0
            half = max(other.length * growth, view.smallest, 1 / view.scale) / 2
            dx, dy = half * math.cos(pose.heading), half * math.sin(pose.heading)
            back = _to_pixel(view, body, pose.x - dx, pose.y - dy)
            front = _to_pixel(view, body, pose.x + dx, pose.y + dy)
            width = max(other.width * growth, view.smallest) * view.scale
            _stroke(on_foot if other.kind == PEDESTRIAN else on_wheels, back, front, width, 255)


@kernel
def _draw_stops(
    worlds: Records,
    bodies: Records,
    drivers: Records,
    wanted: Bools,
    view: Record,
    stops: Table,
    shown: Ints,
    images: Pixels,
) -> None:
    ages = shown.shape[1]
    for w in range(len(worlds)):
        lines = rows_of(stops, worlds[w].scene)
        for slot in range(wanted.shape[1]):
            body, channels = bodies[w, slot], images[w, slot, HISTORY_AT + 2 * ages :]
            for index in range(len(lines) if wanted[w, slot] else 0):
                line = lines[index]
                if not _in_view(view, body, line.ax, line.ay, line.z, 2 * line.half_width):
                    continue
                heeded = has_stopped_for(line, drivers[w, slot])
                if line.is_sign and (heeded or not _faces(body, line)):
                    continue
                left = _to_pixel(view, body, line.ax, line.ay)
                right = _to_pixel(view, body, line.bx, line.by)
                width = (2 * line.half_width if line.is_sign else _STOP_WIDTH) * view.scale
                for age in range(ages):
                    light = shown[w, age, index]
                    value = 255 if light == SIGN else LIGHT_VALUES[light]
                    _stroke(channels[age], left, right, width, value)


@kernel
def _faces(body: Record, sign: Record) -> bool:
    """Return whether a stop sign is the one that a body is coming to."""
    gap, aside = before_line(sign, body.x, body.y)
    aligned = body.cos * sign.cos + body.sin * sign.sin > 0.5
    return bool(aligned and body.length / 2 < gap < _SIGN_SIGHT and aside < sign.half_width)


@kernel
def _to_pixel(view: Record, body: Record, x: float, y: float) -> Point:
    ahead, left = to_body_frame(body, x, y)
    return view.column - left * view.scale, view.row - ahead * view.scale


@kernel
def _fill(channel: Pixels, corners: tuple[Point, Point, Point, Point], value: int) -> None:
    """Raise the pixels whose centres lie in a convex quadrilateral to `value`."""
    a, b, c, d = corners
    height, width = channel.shape
    if max(a[0], b[0], c[0], d[0]) < 0 or min(a[0], b[0], c[0], d[0]) > width:
        return
    top, bottom = max(min(a[1], b[1], c[1], d[1]), 0.0), min(max(a[1], b[1], c[1], d[1]), height)
    for row in range(math.ceil(top), math.ceil(bottom)):
        left, right = float(width), 0.0
        for start, end in ((a, b), (b, c), (c, d), (d, a)):
            if (start[1] <= row) != (end[1] <= row):
                column = start[0] + (row - start[1]) / (end[1] - start[1]) * (end[0] - start[0])
                left, right = min(left, column), max(right, column)
        pixels = channel[row, math.ceil(max(left, 0.0)) : math.ceil(min(right, width))]
        for index in range(len(pixels)):
            pixels[index] = max(pixels[index], value)


@kernel
def _stroke(channel: Pixels, start: Point, end: Point, width: float, value: int) -> None:
    """Fill a rectangle from the middle of one end to that of the other, `width` pixels wide."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    scale = max(width, 1.0) / 2 / (math.hypot(dx, dy) + 1e-9)
    x, y = -dy * scale, dx * scale
    a, b = (start[0] + x, start[1] + y), (start[0] - x, start[1] - y)
    _fill(channel, (a, b, (end[0] - x, end[1] - y), (end[0] + x, end[1] + y)), value)
