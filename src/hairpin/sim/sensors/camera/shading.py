"""From a canvas to RGB: sky, hills, ground and haze, a random style's effects, and shrinking.

Numba widens integer arithmetic to 64 bits; the casts back to 32 are what let these loops work on
eight pixels at once. A shaded pixel is red | green << 8 | blue << 16.
"""

import math

import numpy as np
from numpy import float32, int32, uint32, uint64

from hairpin.arrays import Floats, Ints, Pixels
from hairpin.sim.jit import Record, inlined, kernel
from hairpin.sim.sensors.camera.randomisation import LAMPS, PATTERNS, SIDE
from hairpin.sim.sensors.camera.rasterising import FIRST_UPRIGHT_RANK, Eye, haze_at
from hairpin.sim.simd import PIXEL_BLOCK, pack_pixels

_GRAINS, _GRAIN_SIGHT, _MEAN_GRAIN = 8.0, 12.0, 3.5  # per metre; metres; colour levels
_FIXED_ONE = 2.0**17  # a metre of ground; a grain is 2**14 across and a mown stripe 2**19

_Walk = tuple[int32, float32, float32, float32, float32]  # a pattern's start; u, v; their steps
_FURTHEST = 400.0  # metres, which keeps places in a pattern within 32 bits
_LAMP_CELLS = 3 * SIDE / np.pi  # a radian; whole repeats go round the horizon
_STREAKING = 4.0  # A floor's reflections are so many times as tall as they are wide.
_BEARINGS = 1024


def _skyline() -> Floats:
    """Return the tangent of the hills' elevation at even bearings, all the way round."""
    bearing = np.linspace(0, 2 * np.pi, _BEARINGS, endpoint=False)
    waves = sum(np.sin(count * bearing + count**2) / count**0.8 for count in (2, 3, 7, 13, 29))
    return np.asarray(0.045 + 0.03 * waves, np.float32)


SKYLINE = _skyline()


@kernel
def trace_skyline(heading: float, bearings: Floats, hills: Floats) -> None:
    """Fill in the hills' elevation for each column, which looks `bearings` left of `heading`."""
    places = hills.view(int32)  # found apart from the look-ups, which would stop vectorising
    for column in range(len(places)):
        turns = (heading + bearings[column]) / (2 * np.pi) + 4
        places[column] = int32(turns * _BEARINGS) & _BEARINGS - 1
    for column in range(len(hills)):
        hills[column] = SKYLINE[uint32(places[column])]


@kernel
def row_direction(lens: Record, row: int) -> tuple[float, float]:
    """Return how far ahead and down the middle of a row looks, for each unit of depth."""
    slant = (row - lens.centre_row) / lens.focal
    return lens.cos_pitch - slant * lens.sin_pitch, lens.sin_pitch + slant * lens.cos_pitch


@kernel
def shade_row(pixels: Ints, row: int, lens: Record, eye: Eye, hills: Floats, style: Record) -> None:
    """Replace one row of a canvas with its colours."""
    ahead, down = row_direction(lens, row)
    if down < 1e-4:
        _shade_sky(pixels, -down / max(abs(ahead), 1e-3), hills, style)
    else:
        depth = lens.mount_z * lens.zoom / down
        eye = eye[0] * lens.zoom, eye[1] * lens.zoom, eye[2], eye[3]
        _shade_ground(pixels, depth * ahead, depth / lens.focal, lens.centre_column, eye, style)


@kernel
def _expand(pixel: uint32) -> uint32:
    return uint32(pixel >> 8 & 0xF8 | pixel << 5 & 0xF800 | pixel << 19 & 0xF80000)


@kernel
def _shade_sky(pixels: Ints, elevation: float, hills: Floats, style: Record) -> None:
    blue = min(math.sqrt(max(elevation, 0.0) * 1.8), 1.0)
    sky = 0
    for channel in range(3):
        air = style.air[channel]
        sky |= int(air + blue * (style.zenith[channel] - air)) << 8 * channel
    level, far = np.float32(elevation / style.skyline), uint32(style.hills)
    for column in range(len(pixels)):
        behind = far if hills[column] > level else uint32(sky)
        pixels[column] = _expand(pixels[column]) if pixels[column] else behind


@kernel
def _shade_ground(
    pixels: Ints, ahead: float, pixel_size: float, centre: float, eye: Eye, style: Record
) -> None:
    """Near ground has grain, which further off would only flicker; far ground has haze."""
    x = eye[0] + ahead * eye[2] - centre * pixel_size * eye[3]
    y = eye[1] + ahead * eye[3] + centre * pixel_size * eye[2]
    u, du = uint32(int(x * _FIXED_ONE)), uint32(int(pixel_size * eye[3] * _FIXED_ONE))
    bare = uint32(style.ground), uint32(style.stripes)
    if abs(ahead) < _GRAIN_SIGHT:
        v = np.float32(y * _GRAINS % 4096 + 4096)
        dv = np.float32(-pixel_size * eye[2] * _GRAINS)
        for column in range(len(pixels)):
            here = uint32(np.int32(v + dv * np.float32(np.int32(column))))
            cell = uint32(uint32(u & 0xFFFFC000 | here & 0xFFF) * 0x9E3779B1)
            grain = uint32(uint32(cell * cell) >> 29)
            pixels[column] = _ground_colour(pixels[column], u, bare) + uint32(grain * 0x010101)
            u = uint32(u + du)
        return
    haze = haze_at(abs(ahead) - _GRAIN_SIGHT)
    clear, air = uint32(256 * (1 - haze)), 0
    for channel in range(3):
        air |= int(style.air[channel] * haze + _MEAN_GRAIN * (1 - haze)) << 8 * channel
    for column in range(len(pixels)):
        colour = _ground_colour(pixels[column], u, bare)
        red_blue = uint32(uint32(uint32(colour & 0xFF00FF) * clear) & 0xFF00FF00)
        green = uint32(uint32(uint32(colour & 0xFF00) * clear) & 0xFF0000)
        hazy = uint32(uint32(uint32(red_blue | green) >> 8) + air)
        pixels[column] = colour if pixels[column] >= uint32(FIRST_UPRIGHT_RANK << 16) else hazy
        u = uint32(u + du)


@kernel
def _ground_colour(pixel: uint32, u: uint32, bare: tuple[uint32, uint32]) -> uint32:
    """No channel exceeds 248, so that grain cannot overflow it."""
    mown = uint32(bare[0] + (bare[1] if u & 0x80000 else uint32(0)))
    return _expand(pixel) if pixel else mown


@kernel
def write_pixels(pixels: Ints, out: Pixels) -> None:
    """Write shaded `pixels` [n] to `out` [3 * n]."""
    whole = len(pixels) - len(pixels) % PIXEL_BLOCK
    for index in range(0, whole, PIXEL_BLOCK):
        pack_pixels(pixels, out, index)
    for index in range(whole, len(pixels)):
        for channel in range(3):
            out[3 * index + channel] = pixels[index] >> 8 * channel


@kernel
def shrink(canvas: Ints, down: int, across: int, sums: Ints, spare: Ints, out: Pixels) -> None:
    """Average a shaded canvas in blocks into `out`, which is flat, rounding halves up.

    `sums` is uint16 room for four channels of one row, and `spare` is room for a row of pixels.
    """
    by_pixel, columns = sums.view(uint64), len(sums) // 4 // across
    half, inverse = float32(down * across // 2 + 0.5), float32(1 / (down * across))
    means = spare[:columns].view(np.uint8)
    for top in range(len(canvas) // down):
        sums[:] = 0
        for row in range(top * down, (top + 1) * down):
            channels = canvas[row].view(np.uint8)
            for index in range(len(sums)):
                sums[index] += channels[index]
        # One pass for each place in the blocks, since those are too short to loop over.
        for offset in range(1, across):
            for left in range(0, len(by_pixel), across):
                by_pixel[uint64(left)] += by_pixel[uint64(left + offset)]
        for column in range(columns):
            by_pixel[column] = by_pixel[uint64(column * across)]
        for index in range(len(means)):
            means[index] = int32((float32(sums[index]) + half) * inverse)
        write_pixels(spare[:columns], out[3 * columns * top :])


@kernel
def apply_effects(
    pixels: Ints, drawn: Ints, row: int, lens: Record, eye: Eye, heading: float, style: Record
) -> None:
    """Change one row of shaded `pixels`, which was `drawn` before it was shaded."""
    ahead, down = row_direction(lens, row)
    if down < 1e-4:
        cells = math.hypot(style.backdrop.cos, style.backdrop.sin)
        texture = shade = _horizon_walk(style.backdrop.pattern, lens, heading, down, cells)
        on_road, on_ground, in_shade = float32(0), float32(style.backdrop_depth), float32(0)
        lamps, shine = _horizon_walk(LAMPS, lens, heading, down, _LAMP_CELLS), float32(style.lamps)
    else:
        lamps = _horizon_walk(LAMPS, lens, heading, -down / _STREAKING, _LAMP_CELLS / 2)
        shine = float32(style.gloss * max(1 - down, 0.0))
        depth = min(lens.mount_z * lens.zoom / down, _FURTHEST)
        texture = _ground_walk(style.texture, lens, eye, depth * ahead, depth / lens.focal)
        shade = _ground_walk(style.shade, lens, eye, depth * ahead, depth / lens.focal)
        fade = 1 / (1 + (depth / 20) ** 2)  # far texture would only flicker
        on_road = float32(style.road_texture * fade)
        on_ground = float32(style.ground_texture * fade)
        in_shade = float32(style.shade_depth)
    red, green, blue, veil = style.gain[0], style.gain[1], style.gain[2], style.veil
    for column in range(len(pixels)):
        pixel, is_flat = pixels[column], drawn[column] < uint32(FIRST_UPRIGHT_RANK << 16)
        rough = float32(1) + _at(texture, column) * (on_road if drawn[column] else on_ground)
        light = rough * (float32(1) + _at(shade, column) * in_shade) if is_flat else float32(1)
        added = veil + (_at(lamps, column) * shine if shine and is_flat else float32(0))
        pixels[column] = (
            _apply_gain(pixel, light * red, added)
            | uint32(_apply_gain(uint32(pixel >> 8), light * green, added) << 8)
            | uint32(_apply_gain(uint32(pixel >> 16), light * blue, added) << 16)
        )


@inlined
def _horizon_walk(pattern: int, lens: Record, heading: float, down: float, cells: float) -> _Walk:
    """Walk along a row of what is so far away that it moves only as the camera turns."""
    step = cells / lens.focal
    return _walk(pattern, -heading * cells - lens.centre_column * step, down * cells, step, 0.0)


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
def _apply_gain(pixel: uint32, gain: float32, veil: float32) -> uint32:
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
