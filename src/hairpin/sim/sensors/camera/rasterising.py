"""Filling quadrilaterals on a canvas that sorts them by itself.

A canvas pixel is a uint32: a rank in its upper half and a colour of five bits a channel in its
lower. Drawing takes the maximum, so order does not matter and occlusion costs one instruction.
What lies on the ground has its z-order as its rank, upright things are ranked by nearness from
FIRST_UPRIGHT_RANK up, and 0 is background.

Most quadrilaterals cover a few pixels or none, so the work is in projecting them. They are
queued, and projected in one loop without branches, which LLVM vectorises.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hairpin.arrays import Ints
from hairpin.sim.jit import Record, inlined, kernel, record_type
from hairpin.sim.sensors.camera.randomisation import Colour
from hairpin.sim.sensors.camera.scenery import SIGHT
from hairpin.sim.simd import PIXEL_BLOCK, multiply_add, raise_pixels

Eye = tuple[float, float, float, float]  # x, y, and the cosine and sine of the way it faces
Point = tuple[float, float, float]  # x, y, and metres above the ground
_Vertex = tuple[float, float, float]  # column * depth, row * depth, depth; pixel centres are whole
_Optics = tuple[float, ...]

FIRST_UPRIGHT_RANK = 16
_RANK_PER_NEARNESS = 20000.0  # tells depths 0.3 m apart at 80 m, and saturates at 0.3 m away
_NEAR = 0.02
_FAR_OFF = 1e9
_ROOM = 32

# One record of one type of number, so that the compiler can see that no two fields overlap.
QUEUE = record_type(
    count="i8",
    corners=("f8", (4, 3, _ROOM)),
    colours=("f8", (3, _ROOM)),
    z_orders=("f8", (_ROOM,)),
    haziness=("f8", (_ROOM,)),
    # Projected:
    rows=("f8", (2, _ROOM)),  # the first, and one past the last
    sides=("f8", (4, 3, _ROOM)),  # as `_bounds` gives them
    ranks=("f8", (3, _ROOM)),  # for each column, for each row, and at pixel 0
    packed=("f8", (_ROOM,)),  # colours
)


class Canvas(NamedTuple):
    pixels: Ints  # from `blank_pixels`
    queue: Record
    air: Colour


def blank_pixels(height: int, width: int) -> Ints:
    """Allocate pixels [height, width], followed by the spare ones of `raise_pixels`."""
    return np.zeros(height * width + PIXEL_BLOCK, np.uint32)[:-PIXEL_BLOCK].reshape(height, width)


@inlined
def haze_at(distance: float) -> float:
    """Return the share of a colour that the air replaces at a `distance` in metres."""
    return min(distance / SIGHT, 1.0) * 0.55


@inlined
def mix_with_air(air: Colour, colour: Colour, clear: float, haze: float) -> Colour:
    """A channel as bright as the air's falls right between two levels, where the last bit decides.

    So the order of operations is fixed, here and in the depth that `haze` comes from.
    """
    red = multiply_add(colour[0], clear, air[0] * haze)
    green = multiply_add(colour[1], clear, air[1] * haze)
    return red, green, multiply_add(colour[2], clear, air[2] * haze)


@kernel
def add_quad(
    canvas: Canvas,
    lens: Record,
    eye: Eye,
    corners: tuple[Point, Point, Point, Point],
    colour: Colour,
    z_order: int,
) -> None:
    """Queue a convex shape of a ground `z_order`, or with 0, an upright one."""
    queue, index = canvas.queue, reserve(canvas, lens, eye, 1)
    for axis in range(3):
        queue.colours[axis, index] = colour[axis]
        for corner in range(4):
            queue.corners[corner, axis, index] = corners[corner][axis]
    queue.z_orders[index], queue.haziness[index] = z_order, 0.0
    queue.count += 1


@inlined
def reserve(canvas: Canvas, lens: Record, eye: Eye, count: int) -> np.uint64:
    """Make room in the queue for `count` more, and return the index of the first."""
    if canvas.queue.count + count > _ROOM:
        flush(canvas, lens, eye)
    return np.uint64(canvas.queue.count)


@kernel
def flush(canvas: Canvas, lens: Record, eye: Eye) -> None:
    """Draw all that is queued."""
    pixels, queue = canvas.pixels, canvas.queue
    height, width = pixels.shape
    # Copies, which the compiler knows that writing to the queue cannot change.
    optics = lens.zoom, lens.mount_z, lens.cos_pitch, lens.sin_pitch, lens.focal
    centred = optics + (lens.centre_column, lens.centre_row)  # noqa: RUF005 (Numba has no *)
    for index in range(_ROOM):
        _project_quad(queue, index, centred, eye, canvas.air, float(height), float(width))
    visible = 0
    for index in range(queue.count):
        visible |= int(queue.rows[0, index] < queue.rows[1, index]) << index
    while visible:
        _fill(pixels, queue, np.uint64(trailing_zeros(visible)))
        visible &= visible - 1
    queue.count = 0


@inlined
def _project_quad(
    queue: Record, index: int, optics: _Optics, eye: Eye, air: Colour, height: float, width: float
) -> None:
    """Each side spans a plane with the eye, and bounds every row from the left or from the right.

    This holds for corners behind the camera too, so nothing needs to be clipped.
    """
    a, b = _project(queue, 0, index, optics, eye), _project(queue, 1, index, optics, eye)
    c, d = _project(queue, 2, index, optics, eye), _project(queue, 3, index, optics, eye)
    x, y, w = _cross(_minus(c, a), _minus(d, b))
    volume = x * a[0] + y * a[1] + w * a[2]
    ab, bc = _bounds(queue, 0, index, a, b, volume), _bounds(queue, 1, index, b, c, volume)
    cd, da = _bounds(queue, 2, index, c, d, volume), _bounds(queue, 3, index, d, a, volume)
    top, bottom = min(ab[0], bc[0], cd[0], da[0]), max(ab[1], bc[1], cd[1], da[1])
    hidden = abs(volume) < 1e-9  # seen edge on
    hidden |= max(a[0] + a[2], b[0] + b[2], c[0] + c[2], d[0] + d[2]) < 0
    leftmost = min(a[0] - width * a[2], b[0] - width * b[2])
    hidden |= min(leftmost, c[0] - width * c[2], d[0] - width * d[2]) > 0
    queue.rows[0, index] = np.ceil(max(top, 0.0))
    queue.rows[1, index] = 0.0 if hidden else np.floor(min(bottom + 1, height))

    z_order = queue.z_orders[index]
    scale = 0.0 if z_order else _RANK_PER_NEARNESS / volume
    queue.ranks[0, index], queue.ranks[1, index] = x * scale, y * scale
    queue.ranks[2, index] = w * scale + (z_order if z_order else FIRST_UPRIGHT_RANK) + 0.5
    haze = haze_at(max(a[2], 0.0)) if queue.haziness[index] else 0.0
    own = queue.colours[0, index], queue.colours[1, index], queue.colours[2, index]
    red, green, blue = mix_with_air(air, own, 1 - haze, haze)
    queue.packed[index] = np.floor(red / 8) * 2048 + np.floor(green / 8) * 64 + np.floor(blue / 8)


@inlined
def _project(queue: Record, corner: int, index: int, optics: _Optics, eye: Eye) -> _Vertex:
    """Project a corner, with the depth that it would have at full size."""
    zoom, mount_z, cos_pitch, sin_pitch, focal, centre_column, centre_row = optics
    dx = (queue.corners[corner, 0, index] - eye[0]) * zoom
    dy = (queue.corners[corner, 1, index] - eye[1]) * zoom
    below = (mount_z - queue.corners[corner, 2, index]) * zoom
    ahead, left = multiply_add(dx, eye[2], dy * eye[3]), dy * eye[2] - dx * eye[3]
    depth = multiply_add(ahead, cos_pitch, below * sin_pitch)
    down = below * cos_pitch - ahead * sin_pitch
    return centre_column * depth - focal * left, centre_row * depth + focal * down, depth


@inlined
def _bounds(
    queue: Record, side: int, index: int, a: _Vertex, b: _Vertex, facing: float
) -> tuple[float, float]:
    """Store the first and last column that one side allows on row 0, and their slope.

    Return the least and the greatest row of its start and of where it passes behind the camera.
    """
    x, y, w = _cross(a, b)
    least = 1e-7 * abs(y) + 1e-30  # a level side is leant by far less than a pixel
    x = least if abs(x) < least else x
    column, slope = -w / x, -y / x
    unbounded, is_left = _FAR_OFF * (1 + abs(slope)), x * facing > 0
    queue.sides[side, 0, index] = column if is_left else -unbounded
    queue.sides[side, 1, index] = unbounded if is_left else column
    queue.sides[side, 2, index] = slope

    in_front = a[2] > _NEAR
    passes = in_front != (b[2] > _NEAR)
    row = a[1] / max(a[2], _NEAR)
    cut = (a[1] + (_NEAR - a[2]) / (b[2] - a[2] if passes else 1.0) * (b[1] - a[1])) / _NEAR
    top = min(row if in_front else _FAR_OFF, cut if passes else _FAR_OFF)
    return top, max(row if in_front else -_FAR_OFF, cut if passes else -_FAR_OFF)


@inlined
def _fill(pixels: Ints, queue: Record, index: np.uint64) -> None:
    width, colour = pixels.shape[1], int(queue.packed[index])
    ab, bc = _triple(queue.sides[0], index), _triple(queue.sides[1], index)
    cd, da = _triple(queue.sides[2], index), _triple(queue.sides[3], index)
    slope, rise, base = _triple(queue.ranks, index)
    for row in range(int(queue.rows[0, index]), int(queue.rows[1, index])):
        left = max(ab[0] + ab[2] * row, bc[0] + bc[2] * row, cd[0] + cd[2] * row)
        right = min(ab[1] + ab[2] * row, bc[1] + bc[2] * row, cd[1] + cd[2] * row)
        left = min(max(left, da[0] + da[2] * row, 0.0), width)
        right = max(min(right, da[1] + da[2] * row, width - 1), -1.0)
        column = int(np.ceil(left))
        end = max(int(right + 1), column)
        while True:  # drawing no pixels is quicker than mispredicting whether there are any
            rank = base + rise * row + slope * column
            raise_pixels(pixels, row * width + column, end - column, rank, slope, colour)
            column += PIXEL_BLOCK
            if column >= end:
                break


@inlined
def _triple(rows: Record, index: np.uint64) -> tuple[float, float, float]:
    return rows[0, index], rows[1, index], rows[2, index]


@inlined
def _cross(a: _Vertex, b: _Vertex) -> _Vertex:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _minus(a: _Vertex, b: _Vertex) -> _Vertex:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]
