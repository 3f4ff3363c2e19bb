"""The road between two rows of cones, which may be listed in any order.

In the cones' Delaunay triangulation, a gate is an edge from a left cone to a right one. A triangle
has two gates or none, so gates form chains, and the longest chain runs along the road.
"""

from itertools import pairwise

import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.spatial import Delaunay, KDTree, QhullError

from hairpin.arrays import Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.geometry import interpolate, stations, turns
from hairpin.maps.readers.limits import Limit
from hairpin.maps.readers.track_points import TrackPoints, check_points

_NO_CONES = np.empty((0, 2))
_LONGEST_GATE = 4.0  # times the usual one
_LEAST_USED = 0.85  # as a share of the cones; mapping leaves some stray ones
_MOST_SAMPLES = 20_000
_NO_SINGLE_ROAD = (
    "the cones do not line one road, as where a track crosses itself, or cones are "
    "missing or on the wrong side; give its centre line as x,y,right_width,left_width"
)


def road_between(
    left: Floats, right: Floats, orange: Floats = _NO_CONES, start: Floats = _NO_CONES
) -> TrackPoints:
    """Find the centre line and widths. All arguments are [n, 2] places.

    Orange cones join the border that they stand on. A lap begins nearest to the middle of `start`,
    or else to the origin, where a car that maps a track sets off.
    """
    Limit.POINTS.check(len(left) + len(right) + len(orange))
    check_points(np.vstack([left, right, orange, start]))
    left, right = np.unique(left, axis=0), np.unique(right, axis=0)
    if min(len(left), len(right)) < 2:
        raise InputError(
            f"a cone map needs both borders, but this has {len(left)} blue or left cones and "
            f"{len(right)} yellow or right ones; list both in one file, with the columns tag,x,y"
        )
    if skidpad := _skidpad(left, right):
        return skidpad
    gates, closed = _gates(left, right)
    coloured = np.vstack([left, right])
    if len(orange):
        left, right = _with_orange(left, right, orange, gates, closed)
        gates, closed = _gates(left, right)
    cones = np.vstack([left, right])
    unused = np.count_nonzero(KDTree(cones[gates.ravel()]).query(coloured)[0])
    centre, widths = _middle(cones, gates, closed)
    if unused > (1 - _LEAST_USED) * len(coloured) or not _is_one_road(centre, widths, closed):
        raise InputError(_NO_SINGLE_ROAD)
    if closed:
        line = start.mean(axis=0) if len(start) else np.zeros(2)
        first = np.linalg.norm(centre - line, axis=1).round(6).argmin()
        order = (first + np.arange(len(centre) + 1)) % len(centre)
        centre, widths = centre[order], widths[order]
    notices = [f"{unused} cone(s) away from the road's borders were left out."] * bool(unused)
    return TrackPoints("cones", centre, widths, notices=tuple(notices))


def _skidpad(left: Floats, right: Floats) -> TrackPoints | None:
    """The figure of eight, if the cones stand on two rings that touch."""
    cones = np.vstack([left, right])
    middle = cones.mean(axis=0)
    axis = np.linalg.svd(cones - middle, full_matrices=False)[2][0]
    rings = []
    for half in (1, -1):
        blue, yellow = (_circle(x[half * (x - middle) @ axis > 0]) for x in (left, right))
        if not (blue and yellow) or abs(blue[0] - yellow[0]) > 0.1 * blue[1]:
            return None
        rings.append((yellow[1] - blue[1], (blue[0] + yellow[0]) / 2, (blue[1] + yellow[1]) / 2))
    # The clockwise ring has its yellow cones inside, and is driven first.
    (clockwise, first, radius), (width, second, other_radius) = sorted(rings, key=lambda x: x[0])
    if not clockwise < 0 < width or abs(abs(second - first) - radius - other_radius) > width / 4:
        return None
    crossing = first + (second - first) * radius / (radius + other_radius)
    turn = np.exp(2j * np.pi * np.arange(49) / 48)
    line = np.append(first + (crossing - first) / turn[:-1], second + (crossing - second) * turn)
    widths = np.full((len(line), 2), (width - clockwise) / 4)
    notice = "A skidpad: a lap is once round each circle, without the entry and exit."
    return TrackPoints("cones", np.column_stack([line.real, line.imag]), widths, notices=(notice,))


def _circle(points: Floats) -> tuple[complex, float] | None:
    """The centre and radius of the circle on which the points lie, if they do."""
    if len(points) < 6:
        return None
    offsets = points - points.mean(axis=0)
    terms = np.column_stack([2 * offsets, np.ones(len(points))])
    centre = np.linalg.lstsq(terms, (offsets**2).sum(axis=1))[0][:2] + points.mean(axis=0)
    radii = np.linalg.norm(points - centre, axis=1)
    return (complex(*centre), radii.mean()) if radii.std() < 0.05 * radii.mean() else None


def _with_orange(
    left: Floats, right: Floats, orange: Floats, gates: Ints, closed: bool
) -> tuple[Floats, Floats]:
    """Add the orange cones that fill a gap in a border, or carry an open road straight on."""
    cones = np.vstack([left, right])
    orange = orange[KDTree(cones).query(orange)[0] > _spacing(left, right) / 3]
    distances = []
    for side in gates.T:
        border = _border(cones, side, closed)
        distance = KDTree(border).query(orange)[0]
        for end, before in [] if closed else (border[[0, 32]], border[[-1, -33]]):
            onward = (end - before) / np.linalg.norm(end - before)
            abreast = end + np.outer(((orange - end) @ onward).clip(min=0), onward)
            distance = np.minimum(distance, np.linalg.norm(orange - abreast, axis=1))
        distances.append(distance)
    to_left, to_right = distances
    return (
        np.unique(np.vstack([left, orange[to_left < to_right / 2]]), axis=0),
        np.unique(np.vstack([right, orange[to_right < to_left / 2]]), axis=0),
    )


def _spacing(left: Floats, right: Floats) -> float:
    """The usual distance from a cone to the next, on the side that has fewer."""
    return float(max(np.median(KDTree(side).query(side, k=2)[0][:, 1]) for side in (left, right)))


def _is_one_road(centre: Floats, widths: Floats, closed: bool) -> bool:
    """Whether the line has no corner, and does not end at a junction with itself."""
    if turns(centre).max() > np.pi / 2:
        return False
    width, along = np.median(widths.sum(axis=1)), stations(centre)
    inner = centre[(along > 4 * width) & (along < along[-1] - 4 * width)]
    return closed or not len(inner) or bool(KDTree(inner).query(centre[[0, -1]])[0].min() > width)


def _gates(left: Floats, right: Floats) -> tuple[Ints, bool]:
    """[n, 2] left and right cones of the gates in driving order, and whether they make a lap."""
    cones = np.vstack([left, right])
    try:
        triangles = Delaunay(cones - cones.mean(axis=0)).simplices
    except QhullError as error:
        raise InputError("the cones stand in one line, with no road between them") from error
    across = np.median(KDTree(right).query(left)[0])
    longest = _LONGEST_GATE * np.hypot(across, _spacing(left, right) / 2)
    # SciPy lists corners counter-clockwise, so a car enters by the edge from left to right.
    onward = {}
    for a, b, c in triangles.tolist():
        edges = (a, b), (b, c), (c, a)
        entries = [(one, other) for one, other in edges if one < len(left) <= other]
        exits = [(other, one) for one, other in edges if other < len(left) <= one]
        if entries and all(np.hypot(*cones[i] - cones[j]) < longest for i, j in entries + exits):
            onward[entries[0]] = exits[0]
    chains = []
    for gate in [*sorted(onward.keys() - onward.values()), *sorted(onward)]:
        chain = [gate]
        while chain[-1] in onward:
            chain.append(onward.pop(chain[-1]))
        chains.append(chain)
    gates = np.array(max(chains, key=len, default=[]))
    if len(gates) < 3 or min(len(np.unique(side)) for side in gates.T) < 2:
        raise InputError(_NO_SINGLE_ROAD)
    return gates, bool((gates[0] == gates[-1]).all())


def _border(cones: Floats, indices: Ints, closed: bool) -> Floats:
    """Dense points on a smooth curve through one side's cones."""
    points = cones[indices[np.append(True, np.diff(indices) != 0)]]
    along = stations(points)
    dense = np.concatenate([np.linspace(*ends, 32, endpoint=False) for ends in pairwise(along)])
    length = along[-1]
    if closed:
        along = np.concatenate([along[-3:-1] - length, along, along[1:3] + length])
        points = np.vstack([points[-3:-1], points, points[1:3]])
    if len(points) < 3:
        return interpolate(np.append(dense, length), along, points)
    return np.asarray(Akima1DInterpolator(along, points, method="makima")(np.append(dense, length)))


def _middle(cones: Floats, gates: Ints, closed: bool) -> tuple[Floats, Floats]:
    """[n, 2] points half-way between the borders, and [n, 2] their distances from each."""
    borders = [_border(cones, side, closed) for side in gates.T]
    trees = [KDTree(border) for border in borders]
    centre = cones[gates].mean(axis=1)
    width = np.median(sum(tree.query(centre)[0] for tree in trees))
    if not width > 0:
        raise InputError(_NO_SINGLE_ROAD)
    for _ in range(3):
        along = stations(centre)
        count = int(np.clip(3 * along[-1] / width, 32, _MOST_SAMPLES))
        centre = interpolate(np.linspace(0, along[-1], count), along, centre)
        centre = np.mean([tree.data[tree.query(centre)[1]] for tree in trees], axis=0)
        if closed:
            centre[-1] = centre[0]
    centre = centre[:-1] if closed else centre
    return centre, np.column_stack([tree.query(centre)[0] for tree in trees])
