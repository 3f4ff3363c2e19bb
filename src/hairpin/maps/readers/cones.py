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
from hairpin.maps.readers.survey import Survey, check_points

_NO_CONES = np.empty((0, 2))
_LONGEST_GATE = 3.0  # times the usual one
_LEAST_USED = 0.85  # as a share of the cones; mapping leaves some stray ones
_MOST_SAMPLES = 20_000
_NO_SINGLE_ROAD = (
    "the cones do not line one road, as where a track crosses itself like a skidpad, or cones are "
    "missing or on the wrong side; give its centre line as x,y,right_width,left_width"
)


def road_between(
    left: Floats, right: Floats, orange: Floats = _NO_CONES, start: Floats = _NO_CONES
) -> Survey:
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
    cones = np.vstack([left, right])
    gates, closed = _gates(left, right)
    if len(orange):
        borders = [_border(cones, side, closed) for side in gates.T]
        to_left, to_right = (KDTree(border).query(orange)[0] for border in borders)
        left = np.unique(np.vstack([left, orange[to_left < to_right / 3]]), axis=0)
        right = np.unique(np.vstack([right, orange[to_right < to_left / 3]]), axis=0)
        cones = np.vstack([left, right])
        gates, closed = _gates(left, right)
    unused = len(cones) - len(np.unique(gates))
    if unused > (1 - _LEAST_USED) * len(cones):
        raise InputError(_NO_SINGLE_ROAD)
    centre, widths = _middle(cones, gates, closed)
    if closed:
        line = start.mean(axis=0) if len(start) else np.zeros(2)
        first = np.linalg.norm(centre - line, axis=1).round(6).argmin()
        order = (first + np.arange(len(centre) + 1)) % len(centre)
        centre, widths = centre[order], widths[order]
    if turns(centre).max(initial=0) > np.pi / 2:
        raise InputError(_NO_SINGLE_ROAD)
    notices = [f"{unused} cone(s) away from the road's borders were left out."] * bool(unused)
    return Survey("cones", centre, widths, notices=tuple(notices))


def _gates(left: Floats, right: Floats) -> tuple[Ints, bool]:
    """[n, 2] left and right cones of the gates in driving order, and whether they make a lap."""
    cones = np.vstack([left, right])
    try:
        triangles = Delaunay(cones - cones.mean(axis=0)).simplices
    except QhullError as error:
        raise InputError("the cones stand in one line, with no road between them") from error
    across = np.median(KDTree(right).query(left)[0])
    along = max(np.median(KDTree(side).query(side, k=2)[0][:, 1]) for side in (left, right))
    longest = _LONGEST_GATE * np.hypot(across, along / 2)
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
        count = int(np.clip(2 * along[-1] / width, 8, _MOST_SAMPLES))
        centre = interpolate(np.linspace(0, along[-1], count), along, centre)
        centre = np.mean([tree.data[tree.query(centre)[1]] for tree in trees], axis=0)
        if closed:
            centre[-1] = centre[0]
    centre = centre[:-1] if closed else centre
    return centre, np.column_stack([tree.query(centre)[0] for tree in trees])
