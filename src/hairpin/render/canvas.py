"""Smooth shapes and text on an RGBA array, quickly enough for every frame of a video.

Shapes go straight to Matplotlib's Agg renderer: Pillow does not smooth their edges, and a
Matplotlib figure takes many frames' time to draw.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D
from PIL import Image, ImageDraw, ImageFont

from hairpin.arrays import Floats, Pixels
from hairpin.render.map_layers import CIRCLE

Colour = tuple[int, ...]
BACKGROUND, WELL, DIM, TEXT = (20, 23, 29), (34, 39, 48), (150, 158, 172), (238, 240, 244)
GOOD, BAD, ACCENT, COOL = (84, 208, 128), (248, 88, 76), (252, 192, 40), (96, 200, 250)


class Canvas:
    """Places and sizes are in units of `zoom` pixels, from the top left corner.

    Shapes are [n, k, 2], or else [m, 2] with a row of NaN between one shape and the next.
    """

    def __init__(self, width: float, height: float, zoom: float, colour: Colour = BACKGROUND):
        self.width, self.height, self.zoom = width, height, zoom
        columns, rows = 2 * round(width * zoom / 2), 2 * round(height * zoom / 2)
        # At 72 dots an inch, the unit of line widths is a pixel.
        self._renderer: Any = RendererAgg(columns, rows, dpi=72)  # type: ignore[no-untyped-call]
        self._to_pixels = Affine2D().scale(zoom, -zoom).translate(0, rows)
        self._pen = self._renderer.new_gc()
        self._pen.set_snap(False)
        self._pen.set_joinstyle("bevel")  # the quickest
        buffer = self._renderer.buffer_rgba()  # type: ignore[no-untyped-call]
        self.pixels: Pixels = np.asarray(buffer)
        self.pixels[:] = (*colour, 255)
        self.save_backdrop()

    def save_backdrop(self) -> None:
        """Make the picture so far the one that `clear` goes back to."""
        self._backdrop = self.pixels.copy()

    def clear(self) -> None:
        self.pixels[:] = self._backdrop

    def fill(self, shapes: Floats, colour: Colour, opacity: float = 1.0) -> None:
        if len(shapes):
            self._pen.set_linewidth(0)
            outline = _outline(shapes)
            outline.should_simplify = False  # which would dent filled shapes
            self._renderer.draw_path(self._pen, outline, self._to_pixels, _rgba(colour, opacity))

    def stroke(self, shapes: Floats, width: float, colour: Colour, opacity: float = 1.0) -> None:
        if len(shapes):
            self._pen.set_linewidth(width * self.zoom)
            self._pen.set_foreground(_rgba(colour, opacity), isRGBA=True)
            self._renderer.draw_path(self._pen, _outline(shapes), self._to_pixels)

    def rectangle(self, box: Iterable[float], colour: Colour, opacity: float = 1.0) -> None:
        left, top, right, bottom = box
        corners = (left, top), (right, top), (right, bottom), (left, bottom)
        self.fill(np.array(corners), colour, opacity)

    def dots(self, centres: Floats, radius: float, colour: Colour) -> None:
        self.fill(centres.reshape(-1, 1, 2) + radius * CIRCLE, colour)

    def rings(self, centres: Floats, radius: float, width: float, colour: Colour) -> None:
        self.stroke(centres.reshape(-1, 1, 2) + radius * CIRCLE, width, colour)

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
    ) -> None:
        """Write a line whose top is at `y`, with the share `align` of it to the left of `x`."""
        image = _render_text(text, round(size * self.zoom), bold, colour)
        left, bottom = x * self.zoom - align * image.shape[1], y * self.zoom + len(image)
        self._renderer.draw_image(self._pen, round(left), len(self.pixels) - round(bottom), image)

    def measure(self, text: str, size: int = 11, bold: bool = False) -> float:
        return float(_render_text(text, round(size * self.zoom), bold, TEXT).shape[1] / self.zoom)

    def paste(self, picture: Pixels, x: float = 0, y: float = 0) -> None:
        """Copy in a picture, RGB or RGBA, as far as it fits."""
        left, top = round(x * self.zoom), round(y * self.zoom)
        room = self.pixels[top : top + picture.shape[0], left : left + picture.shape[1]]
        for channel in range(3):  # many times quicker than all three at once
            room[..., channel] = picture[: room.shape[0], : room.shape[1], channel]


def join_lines(lines: Iterable[Floats]) -> Floats:
    """Join lines of any lengths into one array [m, 2], with a row of NaN after each."""
    return np.concatenate([part for line in lines for part in (line, [(np.nan, np.nan)])])


def _outline(shapes: Floats) -> Outline:
    if shapes.ndim == 3:
        shapes = np.concatenate([shapes, np.full((len(shapes), 1, 2), np.nan)], axis=1)
    return Outline(shapes.reshape(-1, 2))


def _rgba(colour: Colour, opacity: float) -> tuple[float, float, float, float]:
    return colour[0] / 255, colour[1] / 255, colour[2] / 255, opacity


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    """Load Matplotlib's font, since Pillow's own has no Greek."""
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(str(Path(matplotlib.get_data_path(), "fonts", "ttf", name)), size)


@lru_cache(512)
def _render_text(text: str, size: int, bold: bool, colour: Colour) -> Pixels:
    """Return RGBA with the bottom row first. Numbers change often, so digits are cached apart."""
    if len(pieces := [piece for piece in re.split(r"(\d)", text) if piece]) > 1:
        return np.hstack([_render_text(piece, size, bold, colour) for piece in pieces])
    font, text = _font(size, bold), text.replace("\n", " ")
    image = Image.new("RGBA", (round(font.getlength(text)), sum(font.getmetrics())), (*colour, 0))
    ImageDraw.Draw(image).text((0, 0), text, colour, font)
    return np.array(image)[::-1].copy()
