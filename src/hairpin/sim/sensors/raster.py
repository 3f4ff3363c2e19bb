"""Drawing convex quadrilaterals into a canvas that sorts them by itself.

A canvas pixel is a uint32: a rank in its upper half and a colour of five bits a channel in its
lower. Drawing takes the maximum, so order does not matter and occlusion costs one instruction.
Ground coats have the ranks below FIRST_UPRIGHT_RANK, upright things are ranked by nearness, and 0
is background.
"""

import numpy as np

from hairpin.arrays import Ints
from hairpin.sim.jit import kernel
from hairpin.sim.sensors.simd import LANES, raise_pixels

FIRST_UPRIGHT_RANK = 16
_RANK_PER_NEARNESS = 20000.0  # tells depths 0.3 m apart at 80 m, and saturates at 0.3 m away
_NEAR = 0.02
_FAR_OFF = 1e9

Vertex = tuple[float, float, float]
"""Column times depth, row times depth, and depth. Pixel centres have whole coordinates."""


def blank_canvas(height: int, width: int) -> Ints:
    """[height, width], followed in memory by the spare pixels that `raise_pixels` needs."""
    return np.zeros(height * width + LANES, np.uint32)[:-LANES].reshape(height, width)


@kernel
def pack_colour(red: float, green: float, blue: float) -> int:
    return (int(red) >> 3 << 11) | (int(green) >> 3 << 6) | (int(blue) >> 3)


@kernel
def fill_quad(
    canvas: Ints, a: Vertex, b: Vertex, c: Vertex, d: Vertex, colour: int, coat: int
) -> None:
    """Draw a ground `coat`, or with 0, something upright.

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
    scale = 0.0 if coat else _RANK_PER_NEARNESS / volume
    slope, base = normal[0] * scale, normal[2] * scale + (coat or FIRST_UPRIGHT_RANK) + 0.5
    for row in range(first, stop):
        left = max(ab[0] + ab[2] * row, bc[0] + bc[2] * row, cd[0] + cd[2] * row)
        right = min(ab[1] + ab[2] * row, bc[1] + bc[2] * row, cd[1] + cd[2] * row)
        left = min(max(left, da[0] + da[2] * row, 0.0), width)
        right = max(min(right, da[1] + da[2] * row, width - 1), -1.0)
        column, end = int(np.ceil(left)), int(right + 1)
        while column < end:
            rank = base + normal[1] * scale * row + slope * column
            raise_pixels(canvas, row * width + column, end - column, rank, slope, colour)
            column += LANES


@kernel
def _bounds(a: Vertex, b: Vertex, facing: float) -> tuple[float, float, float]:
    """Leftmost and rightmost column that one side allows on row 0, and their change per row."""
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
