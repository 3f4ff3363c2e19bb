"""AWS DeepRacer tracks: NumPy files of centre, inner and outer points."""

import io
import math
import tokenize
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.lib import format as npy

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.tracks.points import (
    TrackPoints,
    border_widths,
    build_track_scene,
    check_points,
)
from hairpin.maps.readers.validation import Limit
from hairpin.maps.scene import Scene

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


def recognises(file: MapFile) -> bool:
    return file.head.startswith(npy.MAGIC_PREFIX)


def read(file: MapFile) -> Iterator[Scene]:
    """Read [n, 6] waypoints, or the bare [n, 2] line that racing-line optimisers save."""
    rows = _read_array(file.content)
    check_points(rows)
    centre = rows[:, :2]
    widths = border_widths(centre, rows[:, 2:4], rows[:, 4:6]) if rows.shape[1] > 2 else None
    yield build_track_scene("", TrackPoints("deepracer", centre, widths), file.settings)


def _read_array(content: bytes) -> Floats:
    """Read the array without `np.load`, which allocates whatever the header claims."""
    stream = io.BytesIO(content)
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):  # of headers that Python 2 wrote
            shape, is_by_column, dtype = read_header(stream)
    except _HEADER_ERRORS as error:
        raise InputError("the NumPy header is truncated or corrupt") from error
    if dtype.hasobject:
        raise InputError("the NumPy file holds pickled objects, which are never loaded")
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[0] < 0 or shape[1] not in (2, 6):
        raise InputError(f"a DeepRacer track is n x 6 numbers, not {dtype} of shape {shape}")
    Limit.POINTS.check(shape[0])
    if len(content) - stream.tell() < math.prod(shape) * dtype.itemsize:
        raise InputError("the NumPy file is truncated")
    values = np.frombuffer(content, dtype, math.prod(shape), stream.tell()).astype(np.float64)
    return values.reshape([int(size) for size in shape], order="F" if is_by_column else "C")
