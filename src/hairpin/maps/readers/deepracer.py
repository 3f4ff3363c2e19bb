"""AWS DeepRacer tracks: NumPy files of centre, inner and outer points."""

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.survey import Survey, check_points

MAGIC = b"\x93NUMPY"


def read_deepracer(content: bytes) -> Survey:
    """Read [n, 6] waypoints, or the bare [n, 2] line that racing-line optimisers save."""
    rows = _array(content)
    centre = rows[:, :2]
    if rows.shape[1] == 2:
        return Survey("deepracer", centre)
    check_points(rows)
    inner, outer = rows[:, 2:4] - centre, rows[:, 4:6] - centre
    widths = np.linalg.norm([inner, outer], axis=2).T
    # The inner border is on the left only when the lap runs counter-clockwise.
    ahead = np.diff(centre, axis=0)
    leftwards = ahead[:, 0] * inner[:-1, 1] - ahead[:, 1] * inner[:-1, 0]
    return Survey("deepracer", centre, widths if leftwards.sum() > 0 else widths[:, ::-1])


def _array(content: bytes) -> Floats:
    """The header is checked first, since `np.load` allocates whatever it claims."""
    stream = io.BytesIO(content)
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise InputError("the NumPy header is truncated or corrupt") from error
    if dtype.hasobject:
        raise InputError("the NumPy file holds pickled objects, which are never loaded")
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[0] < 0 or shape[1] not in (2, 6):
        raise InputError(f"a DeepRacer track is n x 6 numbers, not {dtype} of shape {shape}")
    if len(content) - stream.tell() < math.prod(shape) * dtype.itemsize:
        raise InputError("the NumPy file is truncated")
    try:
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"the NumPy file is corrupt ({error})") from error
