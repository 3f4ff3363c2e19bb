"""Recognising a track at another scale, start, direction or width, and telling widths apart."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.maps.geometry import interpolate, stations
from hairpin.maps.scene import Scene

_POINTS, _HARMONICS = 512, 8
# Of the radius of a circle as long as the lap. Different circuits lie 0.05 or more apart.
_TOLERANCE, _PLAIN_TOLERANCE = 2e-3, 1e-4
_STEPS = 10  # of the stored numbers, to one tolerance
_PREFIX = "shape:"
_SHAPE = re.compile(rf"{_PREFIX}(\d{{1,9}},){{{2 * _HARMONICS}}}-?\d{{1,9}}")


def shape_of(scene: Scene) -> str:
    """Describe a track's centre line by its Fourier magnitudes. Other maps give an empty text.

    The size counts only for open roads and for plain shapes, such as rings and ovals, where a
    match is no sign of a copy.
    """
    if not scene.is_track:
        return ""
    lane = scene.lanes[0]
    loop = np.vstack([lane.centre, lane.centre[:1] if lane.closed else lane.centre[-2::-1]])
    along = stations(loop)
    even = interpolate(np.linspace(0, along[-1], _POINTS, endpoint=False), along, loop)
    spectrum = np.abs(np.fft.fft(even @ np.array([1, 1j]))) * 2 * np.pi / (_POINTS * along[-1])
    forward, backward = spectrum[1 : _HARMONICS + 1], spectrum[: -_HARMONICS - 1 : -1]
    sums = forward + backward
    is_plain = not lane.closed or sums[1:6].min() < _TOLERANCE
    values = np.r_[sums, np.abs(forward - backward), np.log(along[-1]) * is_plain]
    steps = np.round(values * _STEPS / (_PLAIN_TOLERANCE if is_plain else _TOLERANCE))
    return _PREFIX + ",".join(str(int(step)) for step in steps)


def surroundings_of(scene: Scene) -> str:
    """Digest what a map's fingerprint leaves out: widths, edges, lights, signs and cones.

    A logged scene has none, since formats differ in what they keep of one recording.
    """
    if scene.log is not None:
        return ""
    parts = [
        *(np.r_[x.left_width, x.right_width, x.closed, x.speed_limit or 0] for x in scene.lanes),
        *(edge.points for edge in scene.edges),
        *([(x.lane, x.station) for x in stops] for stops in (scene.signals, scene.stop_signs)),
        [(cone.x, cone.y) for cone in scene.cones],
    ]
    millimetres = (np.round(np.asarray(part) * 1000).astype("<i8").tobytes() for part in parts)
    return hashlib.sha256(b"|".join(millimetres)).hexdigest()[:8]


def group_shapes(shapes: Sequence[str]) -> list[int]:
    """Give each shape a number that it shares with those of the same track."""
    if not shapes:
        return []
    pairs = KDTree(_values(shapes)).query_pairs(_STEPS, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(shapes),) * 2)
    return list(connected_components(links, directed=False)[1])


def known_shapes(shapes: Sequence[str], known: Sequence[str]) -> set[str]:
    """Find those of `shapes` that are of the same track as one of `known`."""
    if not (shapes and known):
        return set()
    distances, _ = KDTree(_values(known)).query(_values(shapes))
    return {shape for shape, distance in zip(shapes, distances, strict=True) if distance <= _STEPS}


def is_shape(text: str) -> bool:
    return _SHAPE.fullmatch(text) is not None


def _values(shapes: Sequence[str]) -> Floats:
    return np.array([shape.removeprefix(_PREFIX).split(",") for shape in shapes], float)
