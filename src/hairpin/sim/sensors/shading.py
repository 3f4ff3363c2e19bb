"""From rows of a canvas to RGB: sky, hills, the ground's texture and haze, and shrinking.

Numba widens integer arithmetic to 64 bits; the casts back to 32 are what let these loops work on
eight pixels at once. A shaded pixel is red | green << 8 | blue << 16.
"""

import math

import numpy as np
from numpy import uint32, uint64

from hairpin.arrays import Floats, Ints, Pixels
from hairpin.sim.jit import Record, kernel
from hairpin.sim.sensors.drawing import Eye, haze_at
from hairpin.sim.sensors.raster import FIRST_UPRIGHT_RANK
from hairpin.sim.sensors.simd import LANES, pack_pixels

_GRAINS, _GRAIN_SIGHT, _MEAN_GRAIN = 8.0, 12.0, 3.5  # per metre; metres; colour levels
_FIXED_ONE = 2.0**17  # a metre of ground; a grain is 2**14 across and a mown stripe 2**19


def _skyline() -> Floats:
    """[1024] tangent of the hills' elevation, all the way round."""
    bearing = np.linspace(0, 2 * np.pi, 1024, endpoint=False)
    waves = sum(np.sin(count * bearing + count**2) / count**0.8 for count in (2, 3, 7, 13, 29))
    return np.asarray(0.045 + 0.03 * waves, np.float32)


SKYLINE = _skyline()


@kernel
def trace_skyline(heading: float, bearings: Floats, hills: Floats) -> None:
    """The hills' elevation in each column, which looks `bearings` left of `heading`."""
    for column in range(len(hills)):
        turns = (heading + bearings[column]) / (2 * np.pi) + 4
        hills[column] = SKYLINE[int(turns * len(SKYLINE)) % len(SKYLINE)]


@kernel
def row_direction(lens: Record, row: int) -> tuple[float, float]:
    """How far ahead and down the middle of a row looks, for each unit of depth."""
    slant = (row - lens.centre_row) / lens.focal
    return lens.cos_pitch - slant * lens.sin_pitch, lens.sin_pitch + slant * lens.cos_pitch


@kernel
def shade_row(pixels: Ints, row: int, lens: Record, eye: Eye, hills: Floats, look: Record) -> None:
    """Replace one row of a canvas with its colours."""
    ahead, down = row_direction(lens, row)
    if down < 1e-4:
        _shade_sky(pixels, -down / max(abs(ahead), 1e-3), hills, look)
    else:
        depth = lens.mount_z * lens.zoom / down
        eye = eye[0] * lens.zoom, eye[1] * lens.zoom, eye[2], eye[3]
        _shade_ground(pixels, depth * ahead, depth / lens.focal, lens.centre_column, eye, look)


@kernel
def _expand(pixel: uint32) -> uint32:
    return uint32(pixel >> 8 & 0xF8 | pixel << 5 & 0xF800 | pixel << 19 & 0xF80000)


@kernel
def _shade_sky(pixels: Ints, elevation: float, hills: Floats, look: Record) -> None:
    blue = min(math.sqrt(max(elevation, 0.0) * 1.8), 1.0)
    sky = 0
    for channel in range(3):
        air = look.air[channel]
        sky |= int(air + blue * (look.zenith[channel] - air)) << 8 * channel
    level, far = np.float32(elevation / look.skyline), uint32(look.hills)
    for column in range(len(pixels)):
        behind = far if hills[column] > level else uint32(sky)
        pixels[column] = _expand(pixels[column]) if pixels[column] else behind


@kernel
def _shade_ground(
    pixels: Ints, ahead: float, pixel_size: float, centre: float, eye: Eye, look: Record
) -> None:
    """Near ground has grain, which further off would only flicker; far ground has haze."""
    x = eye[0] + ahead * eye[2] - centre * pixel_size * eye[3]
    y = eye[1] + ahead * eye[3] + centre * pixel_size * eye[2]
    u, du = uint32(int(x * _FIXED_ONE)), uint32(int(pixel_size * eye[3] * _FIXED_ONE))
    bare = uint32(look.ground), uint32(look.stripes)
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
        air |= int(look.air[channel] * haze + _MEAN_GRAIN * (1 - haze)) << 8 * channel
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
def store(pixels: Ints, out: Pixels) -> None:
    """Write shaded `pixels` [n] to `out` [3 * n]."""
    whole = len(pixels) - len(pixels) % LANES
    for index in range(0, whole, LANES):
        pack_pixels(pixels, out, index)
    for index in range(whole, len(pixels)):
        for channel in range(3):
            out[3 * index + channel] = pixels[index] >> 8 * channel


@kernel
def shrink(canvas: Ints, down: int, across: int, sums: Ints, out: Pixels) -> None:
    """Average a shaded canvas in blocks into `out`, which is flat, rounding halves up.

    `sums` is uint16 room for four channels of one row.
    """
    by_pixel, count = sums.view(uint64), down * across
    inverse = (1 << 32) // count + 1  # divides anything below 2**16 exactly
    written = uint64(0)
    for top in range(0, len(canvas), down):
        sums[:] = 0
        for row in range(top, top + down):
            channels = canvas[row].view(np.uint8)
            for index in range(len(sums)):
                sums[index] += channels[index]
        for left in range(0, len(by_pixel), across):
            total, column = np.int64(count // 2 * 0x100010001), uint64(left)
            while column < uint64(left + across):
                total += np.int64(by_pixel[column])
                column += uint64(1)
            for channel in range(3):
                out[written] = (total >> 16 * channel & 0xFFFF) * inverse >> 32
                written += uint64(1)
