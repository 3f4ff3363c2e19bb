"""What a random look lays over a shaded frame: textures, shadows, light and blur."""

import numpy as np
from numpy import float32, int32, uint32

from hairpin.arrays import Ints
from hairpin.sim.jit import Record, inlined, kernel
from hairpin.sim.sensors.drawing import Eye
from hairpin.sim.sensors.patterns import PATTERNS, SIDE, TILES
from hairpin.sim.sensors.raster import FIRST_UPRIGHT_RANK
from hairpin.sim.sensors.shading import row_direction

_Walk = tuple[int32, float32, float32, float32, float32]  # a pattern's start; u, v; their steps
_FURTHEST = 400.0  # metres, which keeps places in a pattern within 32 bits
_BACKDROP_CELLS = 4 * SIDE / np.pi  # a radian; whole repeats go round the horizon


@kernel
def weather_row(
    pixels: Ints, drawn: Ints, row: int, lens: Record, eye: Eye, heading: float, look: Record
) -> None:
    """Change one row of shaded `pixels`, which was `drawn` before it was shaded."""
    ahead, down = row_direction(lens, row)
    if down < 1e-4:
        step = _BACKDROP_CELLS / lens.focal
        left = -heading * _BACKDROP_CELLS - lens.centre_column * step
        texture = shade = _walk(TILES, left, down * _BACKDROP_CELLS, step, 0.0)
        on_road, on_ground, in_shade = float32(0), float32(look.backdrop_depth), float32(0)
    else:
        depth = min(lens.mount_z * lens.zoom / down, _FURTHEST)
        texture = _ground_walk(look.texture, lens, eye, depth * ahead, depth / lens.focal)
        shade = _ground_walk(look.shade, lens, eye, depth * ahead, depth / lens.focal)
        fade = 1 / (1 + (depth / 20) ** 2)  # far texture would only flicker
        on_road, on_ground = float32(look.road_texture * fade), float32(look.ground_texture * fade)
        in_shade = float32(look.shade_depth)
    red, green, blue, veil = look.gain[0], look.gain[1], look.gain[2], look.veil
    for column in range(len(pixels)):
        pixel, is_flat = pixels[column], drawn[column] < uint32(FIRST_UPRIGHT_RANK << 16)
        rough = float32(1) + _at(texture, column) * (on_road if drawn[column] else on_ground)
        light = rough * (float32(1) + _at(shade, column) * in_shade) if is_flat else float32(1)
        pixels[column] = (
            _lit(pixel, light * red, veil)
            | uint32(_lit(uint32(pixel >> 8), light * green, veil) << 8)
            | uint32(_lit(uint32(pixel >> 16), light * blue, veil) << 16)
        )


@inlined
def _ground_walk(layer: Record, lens: Record, eye: Eye, ahead: float, pixel_size: float) -> _Walk:
    dx, dy = pixel_size * eye[3], -pixel_size * eye[2]
    x = eye[0] * lens.zoom + ahead * eye[2] - lens.centre_column * dx
    y = eye[1] * lens.zoom + ahead * eye[3] - lens.centre_column * dy
    cos, sin = layer.cos, layer.sin
    u, v = x * cos + y * sin, y * cos - x * sin
    return _walk(layer.pattern, u, v, dx * cos + dy * sin, dy * cos - dx * sin)


@inlined
def _walk(pattern: int, u: float, v: float, du: float, dv: float) -> _Walk:
    """Places are wrapped and start well above 0, where casting them rounds down."""
    u, v = u - SIDE * (np.floor(u / SIDE) - 64), v - SIDE * (np.floor(v / SIDE) - 64)
    return int32(pattern * SIDE * SIDE), float32(u), float32(v), float32(du), float32(dv)


@inlined
def _at(walk: _Walk, column: int) -> float32:
    start, u, v, du, dv = walk
    steps = float32(int32(column))
    across, along = int32(u + du * steps) & SIDE - 1, int32(v + dv * steps) & SIDE - 1
    return float32(PATTERNS[uint32(start + along * SIDE + across)])


@inlined
def _lit(pixel: uint32, gain: float32, veil: float32) -> uint32:
    level = float32(int32(pixel & 0xFF)) * gain + veil
    return uint32(int32(min(max(level, float32(0)), float32(255))))


@kernel
def blur(canvas: Ints, spare: Ints, down: int, across: int) -> None:
    """Weigh each pixel and its neighbours 1:2:1, so many times in each direction.

    `spare` is room for a row. As many rows as `down` are spoilt at the top and at the bottom.
    """
    for _ in range(down):
        for row in range(len(canvas) - 1):
            _blend(canvas[row], canvas[row + 1])
        for row in range(len(canvas) - 1, 0, -1):
            _blend_up(canvas[row], canvas[row - 1])
    for row in range(len(canvas)):
        pixels = canvas[row]
        inner, left, right = pixels[1:], spare[:-1], spare[1:]
        for _ in range(across):
            for column in range(len(inner)):
                left[column] = _mean(pixels[column], inner[column])
            for column in range(len(inner) - 1):
                inner[column] = _mean_up(left[column], right[column])


@inlined
def _blend(pixels: Ints, others: Ints) -> None:
    for column in range(len(pixels)):
        pixels[column] = _mean(pixels[column], others[column])


@inlined
def _blend_up(pixels: Ints, others: Ints) -> None:
    for column in range(len(pixels)):
        pixels[column] = _mean_up(pixels[column], others[column])


@inlined
def _mean(a: uint32, b: uint32) -> uint32:
    """Of each channel, rounded down. Taking turns with `_mean_up` keeps the frame's brightness."""
    return uint32((a & b) + (uint32((a ^ b) & 0xFEFEFE) >> 1))


@inlined
def _mean_up(a: uint32, b: uint32) -> uint32:
    return uint32((a | b) - (uint32((a ^ b) & 0xFEFEFE) >> 1))
