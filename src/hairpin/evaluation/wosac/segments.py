"""Finding the nearest of many segments, exactly as the reference measures it.

Kernels here call none from another file, so Numba's own check keeps their cache up to date.
"""

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.sim.jit import kernel

_BLOCK = 64  # consecutive segments under one bounding box


def nearest_segments(
    points: Floats, starts: Floats, chords: Floats, *, reflected: bool = False
) -> Ints:
    """[points] index of the nearest segment, the first on ties. Arguments are [n, 3].

    A point is projected in plan, and its distance measured in space. If `reflected`, the
    projection is laid off backwards from the segment's start, as the reference does for lanes.
    The search is fastest when each point is near the one before.
    """
    points, starts, chords = (np.array(a, float, order="C") for a in (points, starts, chords))
    # A reflected projection is never nearer than the start, so the starts alone bound it.
    ends = starts if reflected else starts + chords
    blocks = np.arange(0, len(starts), _BLOCK)
    lows = np.minimum.reduceat(np.minimum(starts, ends), blocks)
    highs = np.maximum.reduceat(np.maximum(starts, ends), blocks)
    nearest = np.empty(len(points), np.int64)
    _search(points, starts, chords, lows, highs, -1.0 if reflected else 1.0, nearest)
    return nearest


@kernel
def _search(
    points: Floats,
    starts: Floats,
    chords: Floats,
    lows: Floats,
    highs: Floats,
    sense: float,
    nearest: Ints,
) -> None:
    best = 0
    for index in range(len(points)):
        point = points[index]
        least = _squared_distance(point, starts[best], chords[best], sense)
        for block in range(len(lows)):
            bound = 0.0
            for axis in range(3):
                below, above = lows[block, axis] - point[axis], point[axis] - highs[block, axis]
                bound += max(below, above, 0.0) ** 2
            if bound > least:
                continue
            for segment in range(block * _BLOCK, min((block + 1) * _BLOCK, len(starts))):
                squared = _squared_distance(point, starts[segment], chords[segment], sense)
                if squared < least or (squared == least and segment < best):
                    best, least = segment, squared
        nearest[index] = best


@kernel
def _squared_distance(point: Floats, start: Floats, chord: Floats, sense: float) -> float:
    x, y, z = point[0] - start[0], point[1] - start[1], point[2] - start[2]
    share = (x * chord[0] + y * chord[1]) / max(chord[0] ** 2 + chord[1] ** 2, 1e-30)
    share = sense * min(max(share, 0.0), 1.0)
    x, y, z = x - share * chord[0], y - share * chord[1], z - share * chord[2]
    return float(x * x + y * y + z * z)
