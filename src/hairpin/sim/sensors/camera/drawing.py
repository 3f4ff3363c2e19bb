"""Projecting scenery and bodies onto a canvas that sorts them by itself.

A canvas pixel is a uint32: a rank in its upper half and a colour of five bits a channel in its
lower. Drawing takes the maximum, so order does not matter and occlusion costs one instruction.
What lies on the ground has its z-order as its rank, upright things are ranked by nearness from
FIRST_UPRIGHT_RANK up, and 0 is background.
"""

import math

import numpy as np

from hairpin.arrays import Ints
from hairpin.sim.contact import LEVEL_GAP, STEEPEST_SLOPE
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, cell_at, members_of
from hairpin.sim.sensors.camera.randomisation import HAZE, Colour
from hairpin.sim.sensors.camera.scenery import SHADOW, SIGHT, TOP_PAINT, UPRIGHT
from hairpin.sim.simd import PIXEL_BLOCK, raise_pixels
from hairpin.sim.state import CYCLIST, VEHICLE

Eye = tuple[float, float, float, float]  # x, y, and the cosine and sine of the way it faces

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

FIRST_UPRIGHT_RANK = 16
_RANK_PER_NEARNESS = 20000.0  # tells depths 0.3 m apart at 80 m, and saturates at 0.3 m away
_NEAR = 0.02
_FAR_OFF = 1e9

Vertex = tuple[float, float, float]  # column * depth, row * depth, depth; pixel centres are whole


@kernel
def haze_at(distance: float) -> float:
    """Return the share of a colour that the air replaces at a `distance` in metres."""
    return min(distance / SIGHT, 1.0) * 0.55


@kernel
def _haze_colour(colour: Colour, light: float, haze: float) -> int:
    return _mix_with_air(HAZE, colour, light * (1 - haze), haze)


@kernel
def _mix_with_air(air: Colour, colour: Colour, clear: float, haze: float) -> int:
    red, green = colour[0] * clear + air[0] * haze, colour[1] * clear + air[1] * haze
    return pack_colour(red, green, colour[2] * clear + air[2] * haze)


@kernel
def _project(lens: Record, eye: Eye, x: float, y: float, z: float) -> Vertex:
    """Project a point, with the depth that it would have at full size."""
    dx, dy = (x - eye[0]) * lens.zoom, (y - eye[1]) * lens.zoom
    below = (lens.mount_z - z) * lens.zoom
    ahead, left = dx * eye[2] + dy * eye[3], dy * eye[2] - dx * eye[3]
    depth = ahead * lens.cos_pitch + below * lens.sin_pitch
    down = below * lens.cos_pitch - ahead * lens.sin_pitch
    column = lens.centre_column * depth - lens.focal * left
    return column, lens.centre_row * depth + lens.focal * down, depth


@kernel
def _in_view(lens: Record, eye: Eye, x: float, y: float, radius: float, sight: float) -> bool:
    """Return whether a sphere on the ground is within sight and between the frame's sides."""
    dx, dy = x - eye[0], y - eye[1]
    ahead, left = dx * eye[2] + dy * eye[3], dy * eye[2] - dx * eye[3]
    depth = ahead * lens.cos_pitch + lens.mount_z * lens.sin_pitch
    outside = abs(left) * lens.cos_half_view - depth * lens.sin_half_view
    return bool(outside < radius and dx * dx + dy * dy < (sight + radius) ** 2)


@kernel
def _on_another_level(eye: Eye, x: float, y: float, above: float) -> bool:
    distance = math.sqrt((x - eye[0]) ** 2 + (y - eye[1]) ** 2)
    return abs(above) > LEVEL_GAP + STEEPEST_SLOPE * distance


@kernel
def draw_scenery(
    canvas: Ints, lens: Record, eye: Eye, layer: Layer, scene: int, z: float, style: Record
) -> None:
    grid, sight = layer.grids[scene], SIGHT / lens.zoom
    left, bottom = cell_at(grid, eye[0] - sight, eye[1] - sight)
    right, top = cell_at(grid, eye[0] + sight, eye[1] + sight)
    cell_radius = 0.71 * grid.size + lens.largest_cluster
    for row in range(bottom, top + 1):
        for column in range(left, right + 1):
            x, y = grid.x + (column + 0.5) * grid.size, grid.y + (row + 0.5) * grid.size
            if _in_view(lens, eye, x, y, cell_radius, sight):
                start, stop = members_of(layer, grid, column, row)
                for member in range(start, stop):
                    cluster = layer.rows[layer.members[member]]
                    if _in_view(lens, eye, cluster.x, cluster.y, cluster.radius, cluster.sight):
                        _draw_cluster(canvas, lens, eye, cluster, z, style)


@kernel
def _draw_cluster(
    canvas: Ints, lens: Record, eye: Eye, cluster: Record, z: float, style: Record
) -> None:
    if _on_another_level(eye, cluster.x, cluster.y, cluster.elevation - z):
        return
    air = style.air[0], style.air[1], style.air[2]
    for index in range(cluster.count):
        finish = style.finishes[cluster.materials[index]]
        height, kept, added = finish.height, finish.kept, finish.added
        if height == 0:
            continue
        corners, rgb, z_order = cluster.corners[index], cluster.colours[index], cluster.coats[index]
        a = _project(lens, eye, corners[0, 0], corners[0, 1], corners[0, 2] * height)
        b = _project(lens, eye, corners[1, 0], corners[1, 1], corners[1, 2] * height)
        c = _project(lens, eye, corners[2, 0], corners[2, 1], corners[2, 2] * height)
        d = _project(lens, eye, corners[3, 0], corners[3, 1], corners[3, 2] * height)
        haze = haze_at(max(a[2], 0.0)) if z_order == UPRIGHT else 0.0  # the ground's comes by rows
        own = rgb[0] * kept + added[0], rgb[1] * kept + added[1], rgb[2] * kept + added[2]
        fill_quad(canvas, a, b, c, d, _mix_with_air(air, own, 1 - haze, haze), int(z_order))


@kernel
def draw_bodies(canvas: Ints, lens: Record, eye: Eye, bodies: Records, own: int) -> None:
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
        a, b = _corner(lens, eye, body, -1.05, -1.1, 0.0), _corner(lens, eye, body, -1.05, 1.1, 0.0)
        c, d = _corner(lens, eye, body, 1.05, 1.1, 0.0), _corner(lens, eye, body, 1.05, -1.1, 0.0)
        fill_quad(canvas, a, b, c, d, _haze_colour(_SHADOW_COLOUR, 1.0, 0.0), SHADOW)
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
def _draw_person(canvas: Ints, lens: Record, eye: Eye, body: Record, clothes: Colour) -> None:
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
def draw_stops(canvas: Ints, lens: Record, eye: Eye, stops: Records, shown: Ints, z: float) -> None:
    """Draw stop lines in their lights' colours, and the lamps and signs that face the camera."""
    for index in range(len(stops)):
        stop, colour = stops[index], SIGNAL_COLOURS[shown[index]]
        if not _in_view(lens, eye, stop.ax, stop.ay, 2 * _LAMP_BEYOND, _SIGNAL_SIGHT):
            continue
        if _on_another_level(eye, stop.ax, stop.ay, stop.z - z):
            continue
        half = float(stop.half_width)
        a = _line_vertex(lens, eye, stop, 0.0, half, 0.0)
        b = _line_vertex(lens, eye, stop, 0.0, -half, 0.0)
        c = _line_vertex(lens, eye, stop, 0.7, -half, 0.0)
        d = _line_vertex(lens, eye, stop, 0.7, half, 0.0)
        fill_quad(canvas, a, b, c, d, _haze_colour(colour, 1.0, 0.0), TOP_PAINT)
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
def _line_vertex(
    lens: Record, eye: Eye, stop: Record, beyond: float, left: float, up: float
) -> Vertex:
    """Project a point that is given in metres from the middle of a stop line."""
    x = (stop.ax + stop.bx) / 2 + beyond * stop.cos - left * stop.sin
    return _project(lens, eye, x, (stop.ay + stop.by) / 2 + beyond * stop.sin + left * stop.cos, up)


@kernel
def _draw_board(
    canvas: Ints,
    lens: Record,
    eye: Eye,
    stop: Record,
    extent: tuple[float, float, float, float, float],
    colour: Colour,
) -> None:
    """Draw an upright rectangle that faces the traffic, placed as for `_line_vertex`."""
    beyond, middle, half, foot, top = extent
    a = _line_vertex(lens, eye, stop, beyond, middle + half, foot)
    b = _line_vertex(lens, eye, stop, beyond, middle - half, foot)
    c = _line_vertex(lens, eye, stop, beyond, middle - half, top)
    d = _line_vertex(lens, eye, stop, beyond, middle + half, top)
    fill_quad(canvas, a, b, c, d, _haze_colour(colour, 1.0, 0.0), UPRIGHT)


@kernel
def _corner(lens: Record, eye: Eye, body: Record, ahead: float, left: float, up: float) -> Vertex:
    """Project a point of a body's box, from -1 to 1 `ahead` and `left`, and from 0 to 1 `up`."""
    ahead, left = ahead * body.length / 2, left * body.width / 2
    x, y = body.x + ahead * body.cos - left * body.sin, body.y + ahead * body.sin + left * body.cos
    return _project(lens, eye, x, y, up * body.height)


@kernel
def _draw_box(
    canvas: Ints,
    lens: Record,
    eye: Eye,
    body: Record,
    extent: tuple[float, float, float, float, float, float],
    taper: float,
    colour: Colour,
) -> None:
    """Draw part of a body, in the coordinates of `_corner`, with its top shrunk by `taper`."""
    back, front, right, left, foot, top = extent
    a = _corner(lens, eye, body, back, right, foot)
    b = _corner(lens, eye, body, back, left, foot)
    c = _corner(lens, eye, body, front, left, foot)
    d = _corner(lens, eye, body, front, right, foot)
    back, front, right, left = back + taper, front - taper, right + taper / 2, left - taper / 2
    e = _corner(lens, eye, body, back, right, top)
    f = _corner(lens, eye, body, back, left, top)
    g = _corner(lens, eye, body, front, left, top)
    h = _corner(lens, eye, body, front, right, top)
    haze = haze_at(math.hypot(body.x - eye[0], body.y - eye[1]) * lens.zoom)
    ends, sides = _haze_colour(colour, 0.82, haze), _haze_colour(colour, 0.66, haze)
    fill_quad(canvas, e, f, g, h, _haze_colour(colour, 1.0, haze), UPRIGHT)
    fill_quad(canvas, a, b, f, e, ends, UPRIGHT)
    fill_quad(canvas, c, d, h, g, ends, UPRIGHT)
    fill_quad(canvas, b, c, g, f, sides, UPRIGHT)
    fill_quad(canvas, d, a, e, h, sides, UPRIGHT)


def blank_canvas(height: int, width: int) -> Ints:
    """Allocate a canvas [height, width], followed by the spare pixels of `raise_pixels`."""
    return np.zeros(height * width + PIXEL_BLOCK, np.uint32)[:-PIXEL_BLOCK].reshape(height, width)


@kernel
def pack_colour(red: float, green: float, blue: float) -> int:
    return (int(red) >> 3 << 11) | (int(green) >> 3 << 6) | (int(blue) >> 3)


@kernel
def fill_quad(
    canvas: Ints, a: Vertex, b: Vertex, c: Vertex, d: Vertex, colour: int, z_order: int
) -> None:
    """Draw a ground `z_order`, or with 0, something upright.

    Each side spans a plane with the eye, and bounds every row from the left or from the right.
    This holds for corners behind the camera too, so nothing needs to be clipped.
    """
    height, width = canvas.shape
    top, bottom = _rows_spanned(a, b, c, d)
    first, stop = int(np.ceil(max(top, 0.0))), int(min(bottom + 1, height))
    past_left = max(a[0] + a[2], b[0] + b[2], c[0] + c[2], d[0] + d[2]) < 0
    past_right = min(a[0] - width * a[2], b[0] - width * b[2]) > 0
    past_right &= min(c[0] - width * c[2], d[0] - width * d[2]) > 0
    if (first >= stop) | past_left | past_right:
        return
    normal = _cross(_minus(c, a), _minus(d, b))
    volume = normal[0] * a[0] + normal[1] * a[1] + normal[2] * a[2]
    if abs(volume) < 1e-9:  # seen edge on
        return
    ab, bc = _bounds(a, b, volume), _bounds(b, c, volume)
    cd, da = _bounds(c, d, volume), _bounds(d, a, volume)
    scale = 0.0 if z_order else _RANK_PER_NEARNESS / volume
    slope, base = normal[0] * scale, normal[2] * scale + (z_order or FIRST_UPRIGHT_RANK) + 0.5
    for row in range(first, stop):
        left = max(ab[0] + ab[2] * row, bc[0] + bc[2] * row, cd[0] + cd[2] * row)
        right = min(ab[1] + ab[2] * row, bc[1] + bc[2] * row, cd[1] + cd[2] * row)
        left = min(max(left, da[0] + da[2] * row, 0.0), width)
        right = max(min(right, da[1] + da[2] * row, width - 1), -1.0)
        column, end = int(np.ceil(left)), int(right + 1)
        while column < end:
            rank = base + normal[1] * scale * row + slope * column
            raise_pixels(canvas, row * width + column, end - column, rank, slope, colour)
            column += PIXEL_BLOCK


@kernel
def _bounds(a: Vertex, b: Vertex, facing: float) -> tuple[float, float, float]:
    """Return the first and last column that one side allows on row 0, and their slope."""
    x, y, w = _cross(a, b)
    least = 1e-7 * abs(y) + 1e-30  # a level side is leant by far less than a pixel
    x = least if abs(x) < least else x
    column, slope = -w / x, -y / x
    unbounded = _FAR_OFF * (1 + abs(slope))
    return (column, unbounded, slope) if x * facing > 0 else (-unbounded, column, slope)


@kernel
def _rows_spanned(a: Vertex, b: Vertex, c: Vertex, d: Vertex) -> tuple[float, float]:
    if min(a[2], b[2], c[2], d[2]) > _NEAR:
        rows = a[1] / a[2], b[1] / b[2], c[1] / c[2], d[1] / d[2]
        return min(rows), max(rows)
    top, bottom = _FAR_OFF, -_FAR_OFF
    for start, end in ((a, b), (b, c), (c, d), (d, a)):
        if start[2] > _NEAR:
            top, bottom = min(top, start[1] / start[2]), max(bottom, start[1] / start[2])
        if (start[2] > _NEAR) != (end[2] > _NEAR):
            share = (_NEAR - start[2]) / (end[2] - start[2])
            row = (start[1] + share * (end[1] - start[1])) / _NEAR
            top, bottom = min(top, row), max(bottom, row)
    return top, bottom


@kernel
def _cross(a: Vertex, b: Vertex) -> Vertex:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _minus(a: Vertex, b: Vertex) -> Vertex:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]
