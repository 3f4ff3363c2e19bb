"""What a cheap camera does to a shaded frame: distortion, vignetting, glare and noise."""

from numpy import float32, int32, uint32, uint64

from hairpin.arrays import Ints
from hairpin.sim.jit import Record, inlined, kernel
from hairpin.sim.state import mix

_BLOCK_BITS = 3  # JPEG codes blocks of 8 by 8 pixels


@kernel
def distort(canvas: Ints, straight: Ints, places: Ints, lens: Record, bulge: float) -> None:
    """Fill `canvas` with `straight`, enlarged towards the middle as through a wide lens.

    The frame's corners stay where they are. `places` is room for a row.
    """
    source, width = straight.reshape(-1), int32(canvas.shape[1])
    across, down = float32(lens.centre_column), float32((lens.height - 1) / 2)
    top = int32(down - lens.centre_row)  # the frame's row at which the canvas begins
    growth, least = (
        float32(bulge) / (across * across + down * down + float32(1)),
        float32(1 - bulge),
    )
    last = int32(len(canvas) - 1)
    for row in range(len(canvas)):
        y, pixels = float32(row - lens.centre_row), canvas[row]
        for column in range(len(pixels)):
            x = float32(int32(column)) - across
            factor = min(least + growth * (x * x + y * y), float32(1))
            above = min(max(int32(int32(down + y * factor + float32(0.5)) - top), int32(0)), last)
            places[column] = int32(above * width) + int32(across + x * factor + float32(0.5))
        for column in range(len(pixels)):
            pixels[column] = source[places[column]]


@kernel
def cover_with_car(canvas: Ints, lens: Record, style: Record) -> None:
    """Draw the car's own nose, as half an ellipse that stands on the frame's lower edge."""
    for row in range(len(canvas)):
        up = (lens.centre_row + lens.height / 2 - row) / (style.nose_height * lens.height)
        if up < 1:
            half = style.nose_width * lens.width / 2 * (1 - max(up, 0.0) ** 2) ** 0.5
            first = max(int(lens.centre_column + 1 - half), 0)
            canvas[row, first : int(lens.centre_column + 1 + half)] = style.nose


@kernel
def expose(canvas: Ints, lens: Record, style: Record, tick: int) -> None:
    """Darken and tint the corners, add glare, and add noise to each pixel and each block."""
    across, down = float32(lens.centre_column), float32((lens.height - 1) / 2)
    unit = float32(1) / (across * across + down * down + float32(1))
    red, green, blue = style.vignette[0] * unit, style.vignette[1] * unit, style.vignette[2] * unit
    sun_x, sun_y = float32(style.glare_x * across), float32(style.glare_y * down)
    reach, glare = float32(unit / style.glare_radius**2), float32(style.glare)
    grain, blocky = float32(style.noise / 128), float32(style.blockiness / 128)
    salt = uint32(mix(style.rng + uint64(tick)))
    for row in range(len(canvas)):
        y, pixels = float32(row - lens.centre_row), canvas[row]
        line = int32(y + down)
        of_row, of_blocks = uint32(salt + (line << 12)), uint32(~salt + (line >> _BLOCK_BITS << 12))
        for column in range(len(pixels)):
            x, pixel = float32(int32(column)) - across, pixels[column]
            squared, dx, dy = x * x + y * y, x - sun_x, y - sun_y
            near = max(float32(1) - reach * (dx * dx + dy * dy), float32(0))
            fine = _scramble(uint32(of_row + uint32(column)))
            coarse = _scramble(uint32(of_blocks + uint32(uint32(column) >> _BLOCK_BITS)))
            added, noise = glare * near * near, (fine, grain, coarse, blocky)
            pixels[column] = (
                _expose_channel(pixel, 0, red * squared, added, noise)
                | _expose_channel(pixel, 8, green * squared, added, noise)
                | _expose_channel(pixel, 16, blue * squared, added, noise)
            )


@inlined
def _scramble(bits: uint32) -> uint32:
    bits = uint32(bits * uint32(0x9E3779B1))
    return uint32(uint32(uint32(bits ^ uint32(bits >> 15)) * uint32(0x85EBCA6B)) >> 8)


@inlined
def _channel(bits: uint32, shift: int) -> float32:
    return float32(int32(uint32(bits >> shift) & 0xFF))


@inlined
def _expose_channel(
    pixel: uint32,
    shift: int,
    loss: float32,
    added: float32,
    noise: tuple[uint32, float32, uint32, float32],
) -> uint32:
    level = _channel(pixel, shift) * (float32(1) - loss) + added
    level += (_channel(noise[0], shift) - float32(127.5)) * noise[1]
    level += (_channel(noise[2], shift) - float32(127.5)) * noise[3]
    return uint32(uint32(int32(min(max(level, float32(0)), float32(255)))) << shift)
