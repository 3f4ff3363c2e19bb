"""Drawing into one channel of a view from above, in which the agent faces up."""

import math

from hairpin.arrays import Pixels
from hairpin.sim.jit import Record, kernel
from hairpin.sim.state import to_body_frame

Point = tuple[float, float]  # column and row; pixel centres have whole coordinates


@kernel
def to_pixel(view: Record, body: Record, x: float, y: float) -> Point:
    ahead, left = to_body_frame(body, x, y)
    return view.column - left * view.scale, view.row - ahead * view.scale


@kernel
def fill(channel: Pixels, corners: tuple[Point, Point, Point, Point], value: int) -> None:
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
def stroke(channel: Pixels, start: Point, end: Point, width: float, value: int) -> None:
    """A rectangle from the middle of one end to the middle of the other, `width` pixels wide."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    scale = max(width, 1.0) / 2 / (math.hypot(dx, dy) + 1e-9)
    x, y = -dy * scale, dx * scale
    a, b = (start[0] + x, start[1] + y), (start[0] - x, start[1] - y)
    fill(channel, (a, b, (end[0] - x, end[1] - y), (end[0] + x, end[1] + y)), value)
