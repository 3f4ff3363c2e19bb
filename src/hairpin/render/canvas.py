"""Smooth shapes and text on an RGB array, quickly enough for every frame of a video.

Pillow does not smooth the edges of shapes, and Matplotlib takes many frames' time for one.
"""

import math
import re
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from hairpin.arrays import Floats, Pixels
from hairpin.sim.jit import kernel

Colour = tuple[int, int, int]
BACKGROUND, WELL, DIM, TEXT = (20, 23, 29), (34, 39, 48), (150, 158, 172), (238, 240, 244)
GOOD, BAD, ACCENT, COOL = (84, 208, 128), (248, 88, 76), (252, 192, 40), (96, 200, 250)
_SQUARE = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) / 2
_CIRCLE = np.column_stack([f(np.linspace(0, 2 * np.pi, 25)) for f in (np.cos, np.sin)])


class Canvas:
    """Places and sizes are in units of `zoom` pixels, from the top left corner."""

    def __init__(self, width: float, height: float, zoom: float, colour: Colour = BACKGROUND):
        self.width, self.height, self.zoom = width, height, zoom
        shape = 2 * round(height * zoom / 2), 2 * round(width * zoom / 2), 3
        self.pixels: Pixels = np.full(shape, colour, np.uint8)
        self._backdrop = self.pixels.copy()

    def keep(self) -> None:
        """Make the picture so far the one that `clear` goes back to."""
        self._backdrop = self.pixels.copy()

    def clear(self) -> None:
        self.pixels[:] = self._backdrop

    def quads(
        self, corners: Floats, colours: ArrayLike, opacity: float = 1.0, grow: float = 0.0
    ) -> None:
        """Convex `corners` [n, 4, 2], in order. Half a pixel to `grow` hides the seams between."""
        tints = np.array(colours, np.uint8, ndmin=2)
        _fill_quads(
            self.pixels, np.ascontiguousarray(corners, float), self.zoom, tints, opacity, grow
        )

    def rectangle(
        self, box: tuple[float, float, float, float], colour: Colour, opacity: float = 1.0
    ) -> None:
        left, top, right, bottom = box
        corners = np.array([[(left, top), (right, top), (right, bottom), (left, bottom)]], float)
        self.quads(corners, colour, opacity)

    def segments(
        self, starts: Floats, ends: Floats, width: float, colours: ArrayLike, opacity: float = 1.0
    ) -> None:
        corners = np.empty((len(ends), 4, 2))
        corners[:, 0], corners[:, 3] = starts, ends
        _widen(corners, float(width))
        self.quads(corners, colours, opacity)

    def line(self, points: Floats, width: float, colour: Colour, opacity: float = 1.0) -> None:
        self.segments(points[:-1], points[1:], width, colour, opacity)

    def ring(self, centre: Floats, radius: float, width: float, colour: Colour) -> None:
        inner, outer = (centre + (radius + side * width / 2) * _CIRCLE for side in (-1, 1))
        corners = np.stack([inner[:-1], outer[:-1], outer[1:], inner[1:]], axis=1)
        self.quads(corners, colour, grow=0.3)

    def dot(self, centre: Floats, radius: float, colour: Colour) -> None:
        _fill_disc(
            self.pixels, centre[0] * self.zoom, centre[1] * self.zoom, radius * self.zoom, colour
        )

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: Colour = TEXT,
        size: int = 11,
        *,
        align: float = 0.0,
        bold: bool = False,
    ) -> float:
        """`align` is the share of the text that lies left of `x`. Returns where it ends."""
        mask = _lettering(text, round(size * self.zoom), bold)
        left = round(x * self.zoom - align * mask.shape[1])
        _stamp(self.pixels, mask, left, round(y * self.zoom), colour)
        return float((left + mask.shape[1]) / self.zoom)

    def measure(self, text: str, size: int = 11, bold: bool = False) -> float:
        return float(_lettering(text, round(size * self.zoom), bold).shape[1] / self.zoom)

    def paste(self, picture: Pixels, x: float, y: float) -> None:
        left, top = round(x * self.zoom), round(y * self.zoom)
        room = self.pixels[top : top + picture.shape[0], left : left + picture.shape[1]]
        room[:] = picture[: room.shape[0], : room.shape[1]]


def box_corners(boxes: Floats, shape: Floats = _SQUARE) -> Floats:
    """[n, 4, 2] for `boxes` [n, 6] of x, y, cosine, sine, length and width.

    Or [n, k, 2] for the points `shape` [k, 2] of each, given from -0.5 to 0.5 ahead and left.
    """
    x, y, cos, sin, length, width = boxes.T[:, :, None]
    ahead, left = length * shape[:, 0], width * shape[:, 1]
    return np.stack([x + ahead * cos - left * sin, y + ahead * sin + left * cos], axis=2)


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has no Greek."""
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(str(Path(matplotlib.get_data_path(), "fonts", "ttf", name)), size)


@lru_cache(2048)
def _lettering(text: str, size: int, bold: bool) -> Pixels:
    """Numbers change with every frame, so they are put together from digits drawn before."""
    if len(pieces := [piece for piece in re.split(r"(\d)", text) if piece]) > 1:
        return np.concatenate([_lettering(piece, size, bold) for piece in pieces], axis=1)
    font, text = _font(size, bold), text.replace("\n", " ")
    image = Image.new("L", (round(font.getlength(text)), sum(font.getmetrics())))
    ImageDraw.Draw(image).text((0, 0), text, 255, font)
    return np.array(image)


@kernel
def _blend(pixels: Pixels, row: int, column: int, colour: Colour, share: float) -> None:
    weight = int(share * 256)
    for channel in range(3):
        old = np.int64(pixels[row, column, channel])
        pixels[row, column, channel] = old + ((np.int64(colour[channel]) - old) * weight >> 8)


@kernel
def _stamp(pixels: Pixels, mask: Pixels, left: int, top: int, colour: Colour) -> None:
    for row in range(max(-top, 0), min(mask.shape[0], pixels.shape[0] - top)):
        for column in range(max(-left, 0), min(mask.shape[1], pixels.shape[1] - left)):
            if mask[row, column]:
                _blend(pixels, top + row, left + column, colour, mask[row, column] / 255)


@kernel
def _share(inside: float) -> float:
    """How much of a pixel is covered when its centre lies this far inside an edge."""
    return min(max(inside + 0.5, 0.0), 1.0)


@kernel
def _span(low: float, high: float, size: int) -> range:
    return range(int(min(max(low, 0.0), size)), int(min(max(high + 1, 0.0), size)))


@kernel
def _fill_disc(pixels: Pixels, x: float, y: float, radius: float, colour: Colour) -> None:
    for row in _span(y - radius - 1, y + radius + 1, pixels.shape[0]):
        for column in _span(x - radius - 1, x + radius + 1, pixels.shape[1]):
            inside = radius - math.sqrt((column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2)
            _blend(pixels, row, column, colour, _share(inside))


@kernel
def _widen(corners: Floats, width: float) -> None:
    """Make a rectangle round each line from corner 0 to corner 3."""
    for quad in corners:
        ax, ay, bx, by = quad[0, 0], quad[0, 1], quad[3, 0], quad[3, 1]
        scale = width / 2 / (math.hypot(bx - ax, by - ay) + 1e-9)
        x, y = (ay - by) * scale, (bx - ax) * scale
        quad[0, 0], quad[0, 1], quad[1, 0], quad[1, 1] = ax + x, ay + y, ax - x, ay - y
        quad[2, 0], quad[2, 1], quad[3, 0], quad[3, 1] = bx - x, by - y, bx + x, by + y


@kernel
def _side(
    quad: Floats, corner: int, zoom: float, turn: float, grow: float
) -> tuple[float, float, float]:
    """How far a pixel's centre lies inside one side, per column, per row, and at the first."""
    x, y, onward = quad[corner, 0] * zoom, quad[corner, 1] * zoom, (corner + 1) % 4
    dx, dy = quad[onward, 0] * zoom - x, quad[onward, 1] * zoom - y
    length = math.sqrt(dx * dx + dy * dy)
    if length < 1e-9:
        return 0.0, 0.0, 1.0
    a, b = -dy * turn / length, dx * turn / length
    return a, b, a * (0.5 - x) + b * (0.5 - y) + grow


@kernel
def _fill_quads(
    pixels: Pixels, corners: Floats, zoom: float, colours: Pixels, opacity: float, grow: float
) -> None:
    for index in range(len(corners)):
        quad, tint = corners[index], colours[index % len(colours)]
        xs = quad[0, 0], quad[1, 0], quad[2, 0], quad[3, 0]
        ys = quad[0, 1], quad[1, 1], quad[2, 1], quad[3, 1]
        area = (xs[2] - xs[0]) * (ys[3] - ys[1]) - (ys[2] - ys[0]) * (xs[3] - xs[1])
        left = max(min(xs) * zoom - grow - 1, 0.0)
        right = min(max(xs) * zoom + grow, pixels.shape[1] - 1)
        if area == 0 or left > right:
            continue
        turn, colour = math.copysign(1.0, area), (int(tint[0]), int(tint[1]), int(tint[2]))
        first, second = _side(quad, 0, zoom, turn, grow), _side(quad, 1, zoom, turn, grow)
        sides = first, second, _side(quad, 2, zoom, turn, grow), _side(quad, 3, zoom, turn, grow)
        for row in _span(min(ys) * zoom - grow, max(ys) * zoom + grow, pixels.shape[0]):
            _fill_row(pixels, row, sides, left, right, colour, opacity)


@kernel
def _within(
    sides: tuple[tuple[float, float, float], ...], row: int, left: float, right: float, by: float
) -> tuple[int, int]:
    """The first column that lies inside every side `by` so much, and the one after the last."""
    low, high = left, right
    for a, b, c in sides:
        room = b * row + c - by
        if a > 1e-9:
            low = max(low, -room / a)
        elif a < -1e-9:
            high = min(high, -room / a)
        elif room < 0:
            high = -1.0
    return (math.ceil(low), int(high) + 1) if low <= high else (0, 0)


@kernel
def _fill_run(run: Pixels, colour: Colour, opacity: float) -> None:
    red, green, blue = colour
    if opacity == 1:
        for index in range(len(run) // 3):
            run[3 * index], run[3 * index + 1], run[3 * index + 2] = red, green, blue
        return
    # In 16 bits, so that many pixels are worked on at once.
    weight = np.uint16(opacity * 256)
    rest = np.uint16(256 - weight)
    for index in range(len(run) // 3):
        run[3 * index] = np.uint16(run[3 * index] * rest + np.uint16(red * weight)) >> 8
        run[3 * index + 1] = np.uint16(run[3 * index + 1] * rest + np.uint16(green * weight)) >> 8
        run[3 * index + 2] = np.uint16(run[3 * index + 2] * rest + np.uint16(blue * weight)) >> 8


@kernel
def _fill_row(
    pixels: Pixels,
    row: int,
    sides: tuple[tuple[float, float, float], ...],
    left: float,
    right: float,
    colour: Colour,
    opacity: float,
) -> None:
    column, stop = _within(sides, row, left, right, -0.5)
    solid, solid_stop = _within(sides, row, left, right, 0.5)
    while column < stop:
        if column == solid < solid_stop:
            _fill_run(pixels[row, solid:solid_stop].reshape(-1), colour, opacity)
            column = solid_stop
            continue
        a, b = sides[0], sides[1]
        c, d = sides[2], sides[3]
        # Opposite sides are taken together, which gives lines thinner than a pixel their weight.
        one = _share(a[0] * column + a[1] * row + a[2]) + _share(c[0] * column + c[1] * row + c[2])
        two = _share(b[0] * column + b[1] * row + b[2]) + _share(d[0] * column + d[1] * row + d[2])
        _blend(pixels, row, column, colour, opacity * max(one - 1, 0.0) * max(two - 1, 0.0))
        column += 1
