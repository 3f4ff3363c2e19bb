"""From a centre line with widths to a whole racing scene: paint, kerbs and barriers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats
from hairpin.maps.geometry import curvatures, interpolate, left_normals, stations
from hairpin.maps.scene import Cone, Edge, EdgeKind, Lane, Marking, MarkingKind, Scene

# Lengths below are in road widths, so that a track looks and drives alike at any scale.
_SPACING = 1 / 6
_LONGEST_CURVED_CHORD = 2.0
_KERB_RADIUS = 6.0
_PAINT, _KERB = 0.025, 0.07


def build_track(
    name: str, format: str, lane: Lane, *, verge: float, cones: tuple[Cone, ...] = ()
) -> Scene:
    """Build a race track along `lane`, with barriers `verge` metres beyond the road."""
    road = smooth_lane(lane)
    width = _typical_width(road)
    normals = left_normals(road.centre, road.closed)
    bends = np.abs(curvatures(road.centre, road.closed)) * width * _KERB_RADIUS > 1
    kerbed = maximum_filter1d(bends, 7, mode="wrap")
    tree = KDTree(road.centre)

    def lines(side: int, beyond: float, where: Bools | bool = True) -> Iterator[Floats]:
        """Yield the line `beyond` metres outside one border, less its parts on the road.

        Those arise inside very tight bends, and where a track crosses itself.
        """
        half = road.left_width if side > 0 else road.right_width
        points = road.centre + side * (half + beyond)[:, None] * normals
        distance, nearest = tree.query(points)
        on_left = ((points - road.centre[nearest]) * normals[nearest]).sum(axis=1) > 0
        outside = distance - np.where(on_left, road.left_width[nearest], road.right_width[nearest])
        clear = outside > min(beyond, beyond / 2) - _PAINT * width
        for run in _runs(points, clear & where, road.closed):
            yield run[::-side]  # the road is on an edge's left

    edges, markings = [], []
    for side in (1, -1):
        for kind, beyond in ((EdgeKind.BOUNDARY, 0.0), (EdgeKind.BARRIER, verge)):
            edges += [Edge(line, np.zeros(len(line)), kind) for line in lines(side, beyond)]
        for line in lines(side, -_PAINT * width / 2):
            markings.append(_paint(line, MarkingKind.SOLID_WHITE, _PAINT * width))
        for line in lines(side, _KERB * width / 2, kerbed):
            markings.append(_paint(line, MarkingKind.KERB, _KERB * width))
    middle = road.centre + ((road.left_width - road.right_width) / 2)[:, None] * normals
    markings.append(_paint(middle, MarkingKind.BROKEN_YELLOW, _PAINT * width * 0.7))
    across = road.centre[0] + np.outer([road.left_width[0], -road.right_width[0]], normals[0])
    markings.append(_paint(across, MarkingKind.START_LINE, width / 6))
    return Scene(name, format, (lane,), tuple(edges), tuple(markings), cones=cones, is_track=True)


def resize_track(track: Scene, factor: float) -> Scene:
    """Return the same track, `factor` times as large."""
    lane = track.lanes[0]
    lengths = (lane.centre, lane.left_width, lane.right_width, lane.elevation)
    centre, left, right, elevation = (each * factor for each in lengths)
    return track.replace(
        lanes=(Lane(centre, left, right, elevation, lane.closed),),
        edges=tuple(replace(x, points=x.points * factor) for x in track.edges),
        markings=tuple(
            replace(x, points=x.points * factor, width=x.width * factor) for x in track.markings
        ),
        cones=tuple(Cone(x.x * factor, x.y * factor, x.radius * factor) for x in track.cones),
    )


@lru_cache(1)  # several parts of a scene's table each ask for it
def smooth_lane(lane: Lane) -> Lane:
    """Return the road as it is driven and drawn: evenly spaced points on a smooth, level curve.

    Files give polygons, whose corners would count as bends of zero radius.
    """
    width = _typical_width(lane)
    rows = np.column_stack([lane.centre, lane.left_width, lane.right_width])
    if lane.closed:
        rows = np.vstack([rows, rows[:1]])
    # A long chord is a straight, which a spline through its ends alone would bow.
    along = stations(rows[:, :2])
    pieces = np.ceil(np.diff(along) / min(_LONGEST_CURVED_CHORD * width, along[-1] / 8)).astype(int)
    knots = np.interp(np.arange(pieces.sum() + 1), np.append(0, pieces.cumsum()), along)
    rows, length = interpolate(knots, along, rows), along[-1]
    if lane.closed:
        knots = np.concatenate([knots[-4:-1] - length, knots, knots[1:4] + length])
        rows = np.vstack([rows[-4:-1], rows, rows[1:4]])
    count = max(round(length / (_SPACING * width)), 16)
    even = np.linspace(0, length, count, endpoint=not lane.closed)
    rows = Akima1DInterpolator(knots, rows, method="makima")(even)

    def blur(values: Floats) -> Floats:
        mode = "wrap" if lane.closed else "nearest"
        return np.asarray(gaussian_filter1d(values, 1.25, axis=0, mode=mode))

    # Blurring pulls bends inwards; adding back the blurred difference undoes that.
    blurred = blur(rows)
    centre = (blurred + blur(rows - blurred))[:, :2]
    return Lane(centre, blurred[:, 2], blurred[:, 3], np.zeros(count), lane.closed)


def _typical_width(lane: Lane) -> float:
    return float(np.median(lane.left_width + lane.right_width))


def _paint(points: Floats, kind: MarkingKind, width: float) -> Marking:
    return Marking(points, np.zeros(len(points)), kind, width)


def _runs(points: Floats, keep: Bools, closed: bool) -> list[Floats]:
    """Return the unbroken stretches of kept points."""
    if closed and keep.all():
        return [np.vstack([points, points[:1]])]
    if closed:
        gap = int(np.argmin(keep))
        points, keep = np.roll(points, -gap, axis=0), np.roll(keep, -gap)
    bounds = np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(-1, 2)
    return [points[start:stop] for start, stop in bounds if stop - start > 1]
