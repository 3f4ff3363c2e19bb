"""Finding the road in a drawing of a track, or in a photograph from above."""

import io
import warnings

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

from hairpin.arrays import Bools, Floats
from hairpin.errors import InputError
from hairpin.maps.readers.tracks.mask import Loop, find_loop
from hairpin.maps.readers.validation import Limit

_LONGEST_SIDE = 800  # pixels, to which a picture is reduced
_NOISE = 25  # a distance between colours that grain and JPEG can make
_FLOOR_SIDE, _FLOOR_WINDOW = 64, 9  # pixels of the miniature in which lines vanish


class _SeveralLoopsError(InputError):
    pass


def find_road(content: bytes, start: tuple[float, float] | None) -> tuple[Loop, int]:
    """Return the road in the picture's pixels, and how many of those it is wide.

    The road may be a band of its own colour, the floor between two lines, or a single line.
    """
    image = _open(content)
    columns = image.width
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.BOX)
    zoom, pixels = columns / image.width, np.asarray(image, np.float32)
    point = None if start is None else (np.array(start) + 0.5) / zoom - 0.5

    def ask(examples: Floats) -> str:
        places = " or ".join(f"'start: [{x:.0f}, {y:.0f}]'" for x, y in examples * zoom)
        raise _SeveralLoopsError(f"it has several loops; name a pixel on yours, as {places}")

    rim = np.vstack([pixels[[0, -1]].reshape(-1, 3), pixels[:, [0, -1]].reshape(-1, 3)])
    marks = _stands_out(pixels, np.median(rim, axis=0))
    # Under uneven light, lines stand out only from the floor right beside them.
    floor = image.resize((_FLOOR_SIDE, _FLOOR_SIDE)).filter(ImageFilter.MedianFilter(_FLOOR_WINDOW))
    lines = _stands_out(pixels, np.asarray(floor.resize(image.size), np.float32))
    thickened = ndimage.binary_dilation(marks, iterations=2)
    errors: list[InputError] = []
    for masks in ([~marks, marks], [~lines], [thickened]):
        loops = []
        for free in masks:
            try:
                loops.append(find_loop(free, point, ask=ask))
            except InputError as error:
                errors.append(error)
        if loops:  # the lines along a road are loops too, but narrower ones
            road = max(loops, key=lambda each: each.half_width)
            return Loop((road.centre + 0.5) * zoom - 0.5, road.half_widths * zoom), columns
    raise next(
        (each for each in errors if isinstance(each, _SeveralLoopsError)),
        InputError(
            f"no closed road was found{' through the start' * bool(start)}; draw it as a dark band "
            "on white, with a margin all round"
        ),
    )


def _open(content: bytes) -> Image.Image:
    """Decode it upright as RGB, with white where it is transparent."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of a size that is refused below
            image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "BMP", "GIF", "WEBP"])
            Limit.CELLS.check(image.width * image.height)
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):  # of 16 bits, which a conversion would clip
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        paper = Image.new("RGBA", upright.size, "white")
        return Image.alpha_composite(paper, upright.convert("RGBA")).convert("RGB")
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError("it is damaged, too large, or no PNG, JPEG, BMP, GIF or WebP") from error


def _stands_out(pixels: Floats, background: Floats) -> Bools:
    """Mark the pixels [rows, columns, 3] that differ most from the background, by Otsu's method."""
    distances = np.linalg.norm(pixels - background, axis=2).astype(int)
    shares = np.bincount(distances.ravel()) / distances.size
    below, moments = shares.cumsum(), (shares * np.arange(len(shares))).cumsum()
    separation = (moments[-1] * below - moments) ** 2 / np.maximum(below * (1 - below), 1e-9)
    return np.asarray(distances > max(int(separation.argmax()), _NOISE))
