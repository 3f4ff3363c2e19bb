"""AWS DeepRacer tracks: NumPy files of centre, inner and outer points."""

import io
import math
import tokenize
import warnings
from typing import Any

import numpy as np
from numpy.lib import format as npy

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.tracks.points import TrackPoints, border_widths, check_points
from hairpin.maps.readers.validation import Limit

MAGIC = b"\x93NUMPY"
# A header is a Python literal, and NumPy passes on whatever its parser makes of a damaged one.
_HEADER_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    RecursionError,
    MemoryError,
    tokenize.TokenError,
)


def read_deepracer(content: bytes) -> TrackPoints:
    """Read [n, 6] waypoints, or the bare [n, 2] line that racing-line optimisers save."""
    rows = _array(content)
    centre = rows[:, :2]
    if rows.shape[1] == 2:
        return TrackPoints("deepracer", centre)
    check_points(rows)
    return TrackPoints("deepracer", centre, border_widths(centre, rows[:, 2:4], rows[:, 4:6]))


def _array(content: bytes) -> Floats:
    """Not by `np.load`, which allocates whatever the header claims."""
    stream = io.BytesIO(content)
    shape, is_by_column, dtype = _header(stream)
    if dtype.hasobject:
        raise InputError("the NumPy file holds pickled objects, which are never loaded")
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[0] < 0 or shape[1] not in (2, 6):
        raise InputError(f"a DeepRacer track is n x 6 numbers, not {dtype} of shape {shape}")
    Limit.POINTS.check(shape[0])
    if len(content) - stream.tell() < math.prod(shape) * dtype.itemsize:
        raise InputError("the NumPy file is truncated")
    values = np.frombuffer(content, dtype, math.prod(shape), stream.tell()).astype(np.float64)
    return values.reshape([int(size) for size in shape], order="F" if is_by_column else "C")


def _header(stream: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):  # of headers that Python 2 wrote
            return read_header(stream)
    except _HEADER_ERRORS as error:
        raise InputError("the NumPy header is truncated or corrupt") from error
