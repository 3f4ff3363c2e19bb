"""Scenery, road users and signals as the quadrilaterals that a camera has in view."""

import math
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.sim.contact import LEVEL_GAP, STEEPEST_SLOPE
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, cell_at, members_of
from hairpin.sim.prefetching import prefetch
from hairpin.sim.sensors.camera.randomisation import HAZE, Colour
from hairpin.sim.sensors.camera.rasterising import (
    Canvas,
    Eye,
    Point,
    add_quad,
    haze_at,
    mix_with_air,
    reserve,
)
from hairpin.sim.sensors.camera.scenery import SHADOW, SIGHT, TOP_PAINT, UPRIGHT
from hairpin.sim.state import CYCLIST, VEHICLE

_PAINTWORK = (
    (214.0, 40.0, 40.0),
    (250.0, 190.0, 30.0),
    (30.0, 110.0, 230.0),
    (240.0, 240.0, 240.0),
    (150.0, 60.0, 200.0),
    (20.0, 180.0, 170.0),
)
_GLASS, _TYRE, _LAMP = (44.0, 58.0, 76.0), (26.0, 26.0, 28.0), (255.0, 70.0, 50.0)
_SKIN, _SHADOW_COLOUR = (224.0, 176.0, 140.0), (44.0, 46.0, 52.0)
_SIGN, _WHITE = (200.0, 24.0, 32.0), (236.0, 236.0, 232.0)
# By Light, and then for a stop sign.
SIGNAL_COLOURS = (_WHITE, (24.0, 232.0, 96.0), (248.0, 200.0, 16.0), (248.0, 32.0, 32.0), _WHITE)
_LAMP_BEYOND, _SIGNAL_SIGHT = 9.0, 60.0  # metres; a car that waits at the line still sees its lamp
_LEAD = 4  # clusters between asking for one's memory and reading it


class Scenery(NamedTuple):
    layer: Layer  # of CLUSTER
    spheres: Floats  # [members, 4] x, y, radius and sight, side by side so that culling is quick


def index_scenery(layer: Layer) -> Scenery:
    columns = [layer.rows[name][layer.members] for name in ("x", "y", "radius", "sight")]
    return Scenery(layer, np.column_stack(columns))


@inlined
def _haze_colour(colour: Colour, light: float, haze: float) -> Colour:
    return mix_with_air(HAZE, colour, light * (1 - haze), haze)


@inlined
def _in_view(lens: Record, eye: Eye, x: float, y: float, radius: float, sight: float) -> bool:
    """Return whether a sphere on the ground is within sight and between the frame's sides."""
    dx, dy = x - eye[0], y - eye[1]
    ahead, left = dx * eye[2] + dy * eye[3], dy * eye[2] - dx * eye[3]
    depth = ahead * lens.cos_pitch + lens.mount_z * lens.sin_pitch
    outside = abs(left) * lens.cos_half_view - depth * lens.sin_half_view
    return bool((outside < radius) & (dx * dx + dy * dy < (sight + radius) ** 2))


@kernel
def _on_another_level(eye: Eye, x: float, y: float, above: float) -> bool:
    distance = math.sqrt((x - eye[0]) ** 2 + (y - eye[1]) ** 2)
    return abs(above) > LEVEL_GAP + STEEPEST_SLOPE * distance


@kernel
def draw_scenery(
    canvas: Canvas,
    lens: Record,
    eye: Eye,
    scenery: Scenery,
    scene: int,
    z: float,
    style: Record,
    seen: Ints,
) -> None:
    """`seen` is room for the indices of all the scene's clusters."""
    layer = scenery.layer
    grid, sight, count = layer.grids[scene], SIGHT / lens.zoom, np.uint64(0)
    left, bottom = cell_at(grid, eye[0] - sight, eye[1] - sight)
    right, top = cell_at(grid, eye[0] + sight, eye[1] + sight)
    cell_radius = 0.71 * grid.size + lens.largest_cluster
    for row in range(bottom, top + 1):
        for column in range(left, right + 1):
            x, y = grid.x + (column + 0.5) * grid.size, grid.y + (row + 0.5) * grid.size
            if _in_view(lens, eye, x, y, cell_radius, sight):
                start, stop = members_of(layer, grid, column, row)
                for member in range(np.uint64(start), np.uint64(stop)):
                    ball, seen[count] = scenery.spheres[member], layer.members[member]
                    count += np.uint64(_in_view(lens, eye, ball[0], ball[1], ball[2], ball[3]))
    found = int(np.int64(count))
    for place in range(min(found, _LEAD)):
        prefetch(layer.rows, seen[place], 1)
    for place in range(found):
        prefetch(layer.rows, seen[min(place + _LEAD, found - 1)], 1)
        cluster = layer.rows[seen[place]]
        if not _on_another_level(eye, cluster.x, cluster.y, cluster.elevation - z):
            _queue_cluster(canvas.queue, reserve(canvas, lens, eye, cluster.count), cluster, style)


@inlined
def _queue_cluster(queue: Record, at: np.uint64, cluster: Record, style: Record) -> None:
    for index in range(np.uint64(cluster.count)):
        finish, corners = style.finishes[cluster.materials[index]], cluster.corners[index]
        for corner in range(4):
            queue.corners[corner, 0, at] = corners[corner, 0]
            queue.corners[corner, 1, at] = corners[corner, 1]
            queue.corners[corner, 2, at] = corners[corner, 2] * finish.height
        for channel in range(3):
            own = cluster.colours[index, channel]
            queue.colours[channel, at] = own * finish.kept + finish.added[channel]
        z_order = cluster.coats[index]
        queue.z_orders[at] = z_order
        queue.haziness[at] = z_order == UPRIGHT  # the ground's haze comes by rows
        at += np.uint64(finish.height != 0)
    queue.count = at


@kernel
def draw_bodies(canvas: Canvas, lens: Record, eye: Eye, bodies: Records, own: int) -> None:
    """Draw the road users, and the camera's own car only if it is mounted behind that."""
    hidden = own if lens.mount_x > -bodies[own].length / 2 else -1
    for index in range(len(bodies)):
        body = bodies[index]
        if not body.present or index == hidden:
            continue
        if _on_another_level(eye, body.x, body.y, body.z - bodies[own].z):
            continue
        if not _in_view(lens, eye, body.x, body.y, body.length + body.height, SIGHT / lens.zoom):
            continue
        paint = _PAINTWORK[index % len(_PAINTWORK)]
        a, b = _corner(body, -1.05, -1.1, 0.0), _corner(body, -1.05, 1.1, 0.0)
        c, d = _corner(body, 1.05, 1.1, 0.0), _corner(body, 1.05, -1.1, 0.0)
        add_quad(canvas, lens, eye, (a, b, c, d), _SHADOW_COLOUR, SHADOW)
        if body.kind != VEHICLE:
            _draw_person(canvas, lens, eye, body, paint)
            continue
        _draw_box(canvas, lens, eye, body, (-0.97, 1.0, -0.95, 0.95, 0.17, 0.6), 0.02, paint)
        _draw_box(canvas, lens, eye, body, (-0.72, 0.48, -0.86, 0.86, 0.6, 0.95), 0.2, _GLASS)
        _draw_box(canvas, lens, eye, body, (-0.52, 0.28, -0.78, 0.78, 0.95, 1.0), 0.02, paint)
        for side in (-0.8, 0.8):
            right, left = side - 0.2, side + 0.2
            for axle in (-0.6, 0.6):
                wheel = (axle - 0.15, axle + 0.15, right, left, 0.0, 0.4)
                _draw_box(canvas, lens, eye, body, wheel, 0.0, _TYRE)
            lamp = (-1.0, -0.9, right * 0.85, left * 0.85, 0.42, 0.53)
            _draw_box(canvas, lens, eye, body, lamp, 0.0, _LAMP)


@kernel
def _draw_person(canvas: Canvas, lens: Record, eye: Eye, body: Record, clothes: Colour) -> None:
    rides = body.kind == CYCLIST
    deep = 0.3 if rides else 0.6
    _draw_box(canvas, lens, eye, body, (-deep, deep, -0.9, 0.9, 0.46, 0.85), 0.05, clothes)
    _draw_box(canvas, lens, eye, body, (-deep / 2, deep / 2, -0.35, 0.35, 0.85, 1.0), 0.0, _SKIN)
    for side in (-1.0, 1.0):
        leg = (-deep / 2, deep / 2, 0.4 * side - 0.3, 0.4 * side + 0.3, 0.15 * rides, 0.46)
        _draw_box(canvas, lens, eye, body, leg, 0.0, _GLASS)
        if rides:
            wheel = (0.62 * side - 0.38, 0.62 * side + 0.38, -0.2, 0.2, 0.0, 0.4)
            _draw_box(canvas, lens, eye, body, wheel, 0.1, _TYRE)


@kernel
def draw_stops(
    canvas: Canvas, lens: Record, eye: Eye, stops: Records, shown: Ints, z: float
) -> None:
    """Draw stop lines in their lights' colours, and the lamps and signs that face the camera."""
    for index in range(len(stops)):
        stop, colour = stops[index], SIGNAL_COLOURS[shown[index]]
        if not _in_view(lens, eye, stop.ax, stop.ay, 2 * _LAMP_BEYOND, _SIGNAL_SIGHT):
            continue
        if _on_another_level(eye, stop.ax, stop.ay, stop.z - z):
            continue
        half = float(stop.half_width)
        a = _by_line(stop, 0.0, half, 0.0)
        b = _by_line(stop, 0.0, -half, 0.0)
        c = _by_line(stop, 0.7, -half, 0.0)
        d = _by_line(stop, 0.7, half, 0.0)
        add_quad(canvas, lens, eye, (a, b, c, d), colour, TOP_PAINT)
        if eye[2] * stop.cos + eye[3] * stop.sin < 0.5:
            continue
        if stop.is_sign:
            _draw_board(canvas, lens, eye, stop, (0.1, -half - 0.5, 0.05, 0.0, 1.6), _TYRE)
            _draw_board(canvas, lens, eye, stop, (0.0, -half - 0.5, 0.45, 1.5, 2.4), _SIGN)
            _draw_board(canvas, lens, eye, stop, (-0.3, -half - 0.5, 0.3, 1.87, 2.03), colour)
        elif shown[index]:
            _draw_board(canvas, lens, eye, stop, (_LAMP_BEYOND, 0.0, half, 5.3, 5.45), _TYRE)
            _draw_board(canvas, lens, eye, stop, (_LAMP_BEYOND, 0.0, 0.62, 4.1, 5.35), _TYRE)
            _draw_board(canvas, lens, eye, stop, (_LAMP_BEYOND - 0.5, 0.0, 0.45, 4.2, 5.1), colour)


@kernel
def _by_line(stop: Record, beyond: float, left: float, up: float) -> Point:
    """Return the point that is given in metres from the middle of a stop line."""
    x = (stop.ax + stop.bx) / 2 + beyond * stop.cos - left * stop.sin
    return x, (stop.ay + stop.by) / 2 + beyond * stop.sin + left * stop.cos, up


@kernel
def _draw_board(
    canvas: Canvas,
    lens: Record,
    eye: Eye,
    stop: Record,
    extent: tuple[float, float, float, float, float],
    colour: Colour,
) -> None:
    """Draw an upright rectangle that faces the traffic, placed as for `_by_line`."""
    beyond, middle, half, foot, top = extent
    a = _by_line(stop, beyond, middle + half, foot)
    b = _by_line(stop, beyond, middle - half, foot)
    c = _by_line(stop, beyond, middle - half, top)
    d = _by_line(stop, beyond, middle + half, top)
    add_quad(canvas, lens, eye, (a, b, c, d), colour, UPRIGHT)


@kernel
def _corner(body: Record, ahead: float, left: float, up: float) -> Point:
    """Return a point of a body's box, from -1 to 1 `ahead` and `left`, and from 0 to 1 `up`."""
    ahead, left = ahead * body.length / 2, left * body.width / 2
    x, y = body.x + ahead * body.cos - left * body.sin, body.y + ahead * body.sin + left * body.cos
    return x, y, up * body.height


@kernel
def _draw_box(
    canvas: Canvas,
    lens: Record,
    eye: Eye,
    body: Record,
    extent: tuple[float, float, float, float, float, float],
    taper: float,
    colour: Colour,
) -> None:
    """Draw part of a body, in the coordinates of `_corner`, with its top shrunk by `taper`."""
    back, front, right, left, foot, top = extent
    a = _corner(body, back, right, foot)
    b = _corner(body, back, left, foot)
    c = _corner(body, front, left, foot)
    d = _corner(body, front, right, foot)
    back, front, right, left = back + taper, front - taper, right + taper / 2, left - taper / 2
    e = _corner(body, back, right, top)
    f = _corner(body, back, left, top)
    g = _corner(body, front, left, top)
    h = _corner(body, front, right, top)
    haze = haze_at(math.hypot(body.x - eye[0], body.y - eye[1]) * lens.zoom)
    ends, sides = _haze_colour(colour, 0.82, haze), _haze_colour(colour, 0.66, haze)
    add_quad(canvas, lens, eye, (e, f, g, h), _haze_colour(colour, 1.0, haze), UPRIGHT)
    add_quad(canvas, lens, eye, (a, b, f, e), ends, UPRIGHT)
    add_quad(canvas, lens, eye, (c, d, h, g), ends, UPRIGHT)
    add_quad(canvas, lens, eye, (b, c, g, f), sides, UPRIGHT)
    add_quad(canvas, lens, eye, (d, a, e, h), sides, UPRIGHT)
