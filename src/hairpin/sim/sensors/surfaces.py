"""The ground that a scene covers, as convex quadrilaterals that may overlap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats, Ints
from hairpin.maps.geometry import interpolate, left_normals, simplify, stations
from hairpin.maps.scene import Crosswalk, Edge, Lane, LaneKind, Scene
from hairpin.maps.track import smooth_lane

_LONGEST_PANEL, _TOLERANCE = 20.0, 0.06
_SAMPLE_GAP = 1.5  # metres along an edge
_WIDEST = 14.0  # metres from an edge to the middle of the road
_ROUGHNESS = 0.25  # metres that an edge may wander without narrowing the road beside it
_REACH, _SLACK = 1.5, 0.8  # a share of the way to the middle, and metres that it may be off by
_HEIGHT_WEIGHT = 3.0  # which puts the edges of a bridge out of reach of those below
_ZEBRA = 0.6  # metres across a stripe


class Patch(NamedTuple):
    corners: Floats  # [n, 4, 2], in order around each
    elevation: Floats  # [n]


def lanes_of(scene: Scene) -> list[Lane]:
    return [smooth_lane(scene.lanes[0])] if scene.is_track else list(scene.lanes)


def road_surfaces(scene: Scene) -> Iterator[Patch]:
    """Yield the lanes, and all else between the road's edges, such as junctions."""
    yield from (lane_surface(lane) for lane in lanes_of(scene) if lane.kind != LaneKind.SIDEWALK)
    if scene.edges and not scene.is_track:
        lines = [resample(edge.points, edge.elevation, _SAMPLE_GAP) for edge in scene.edges]
        tree = KDTree(np.vstack(lines) * (1, 1, _HEIGHT_WEIGHT))
        yield from (_apron(edge, tree) for edge in scene.edges)


def strip(left: Floats, right: Floats) -> Floats:
    return np.stack([left[:-1], right[:-1], right[1:], left[1:]], axis=1)


def simplify_bounded(points: Floats) -> Ints:
    """Return the indices of points that keep a line's shape, in stretches of bounded length."""
    cuts = np.flatnonzero(np.diff(stations(points[:, :2]) // _LONGEST_PANEL))
    return np.union1d(simplify(points, _TOLERANCE), cuts)


def resample(points: Floats, elevation: Floats, length: float) -> Floats:
    """Return points with elevation [n, 3] that cut a line into equal pieces of about `length`."""
    along = stations(points)
    even = np.linspace(0, along[-1], max(round(along[-1] / length), 1) + 1)
    return interpolate(even, along, np.column_stack([points, elevation]))


def lane_surface(lane: Lane) -> Patch:
    normals = left_normals(lane.centre, lane.closed)
    left = lane.centre + np.maximum(lane.left_width, 0.01)[:, None] * normals
    right = lane.centre - np.maximum(lane.right_width, 0.01)[:, None] * normals
    order = np.arange(len(left) + lane.closed) % len(left)
    kept = order[simplify_bounded(np.hstack([left, right])[order])]
    return Patch(strip(left[kept], right[kept]), lane.elevation[kept[1:]])


def long_line(points: Floats, elevation: Floats, width: float, aside: float = 0.0) -> Patch:
    """Return a band `aside` metres left of a line, in as few rectangles as keep its shape."""
    kept = simplify_bounded(points)
    along = stations(points)
    pieces = np.append(0, np.ceil(np.diff(along[kept]) / _LONGEST_PANEL).cumsum())
    cuts = np.interp(np.arange(pieces[-1] + 1), pieces, along[kept])
    ends = interpolate(cuts, along, np.column_stack([points, elevation]))
    start, end = ends[:-1, :2], ends[1:, :2]
    lengths = np.maximum(np.linalg.norm(end - start, axis=1, keepdims=True), 1e-9)
    normals = (end - start)[:, ::-1] * (-1, 1) / lengths
    left, right = (aside + width / 2) * normals, (aside - width / 2) * normals
    corners = start + left, start + right, end + right, end + left
    return Patch(np.stack(corners, axis=1), ends[1:, 2])


def zebra(crossing: Crosswalk) -> Floats:
    """Return stripes [n, 4, 2] across the outline's longest side."""
    starts = crossing.outline
    sides = np.roll(starts, -1, axis=0) - starts
    lengths = np.linalg.norm(sides, axis=1)
    along = sides[lengths.argmax()] / max(lengths.max(), 1e-9)
    frame = np.array([along, (-along[1], along[0])])
    (u, v), (du, dv) = (starts @ frame.T).T, (sides @ frame.T).T
    borders = np.arange(u.min() + _ZEBRA / 2, min(u.max(), u.min() + 100), _ZEBRA)
    borders = borders[: len(borders) // 2 * 2]
    shares = (borders[:, None] - u) / np.where(du == 0, 1e-12, du)
    cut, heights = (shares >= 0) & (shares <= 1), v + shares * dv
    low = np.column_stack([borders, np.where(cut, heights, v.max()).min(axis=1)])
    high = np.column_stack([borders, np.where(cut, heights, v.min()).max(axis=1)])
    return np.asarray(strip(low, high)[::2] @ frame)


def _apron(edge: Edge, edges: KDTree) -> Patch:
    """Cover the ground from an edge to beyond the road's middle, where it meets the other's."""
    along = stations(edge.points)
    even = np.linspace(0, along[-1], int(along[-1] / _SAMPLE_GAP) + 2)
    at = np.union1d(even.round(3), along[simplify(edge.points, _TOLERANCE)].round(3))
    if len(at) < 2:
        return Patch(np.empty((0, 4, 2)), np.empty(0))
    points = interpolate(at, along, np.column_stack([edge.points, edge.elevation]))
    # Over a few metres, so that they fan out round a corner instead of jumping at it.
    chords = interpolate(at + 1, along, edge.points) - interpolate(at - 1, along, edge.points)
    normals = chords[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*chords.T), 1e-9)[:, None]
    radii = _inscribed_radii(points * (1, 1, _HEIGHT_WEIGHT), normals, edges)
    outer, inner = points[:, :2], points[:, :2] + _REACH * radii[:, None] * normals
    # The ends are splayed, to close the crack where one edge takes over from another.
    inner[[0, -1]] += (0.6 * radii[:, None] * normals)[[0, -1], ::-1] * ((-1, 1), (1, -1))
    kept = simplify_bounded(np.hstack([outer, inner * _TOLERANCE / _SLACK]))
    return _make_convex(Patch(strip(inner[kept], outer[kept]), points[kept[1:], 2]))


def _inscribed_radii(points: Floats, normals: Floats, edges: KDTree) -> Floats:
    """Return radii [n] of the largest empty balls that touch each point on its left."""
    normals = np.column_stack([normals, np.zeros(len(normals))])
    has_side = np.linalg.norm(normals, axis=1) > 0.999  # a tiny loop has no left
    radii: Floats = _WIDEST * has_side
    shrinking = np.flatnonzero(has_side)
    while len(shrinking):
        centres = points[shrinking] + radii[shrinking, None] * normals[shrinking]
        distances, nearest = edges.query(centres)
        inside = distances < radii[shrinking] - _ROUGHNESS
        shrinking = shrinking[inside]
        spokes = edges.data[nearest[inside]] - points[shrinking]
        radii[shrinking] = (spokes**2).sum(axis=1) / (2 * spokes * normals[shrinking]).sum(axis=1)
    return radii


def _make_convex(patch: Patch) -> Patch:
    """Replace each quadrilateral whose far sides cross over in a bend with two triangles."""
    sides = np.roll(patch.corners, -1, axis=1) - patch.corners
    onward = np.roll(sides, -1, axis=1)
    turns = sides[..., 0] * onward[..., 1] - sides[..., 1] * onward[..., 0]
    is_convex = (turns > 0).all(axis=1)
    a, b, c, d = patch.corners[~is_convex].transpose(1, 0, 2)
    halves = [np.stack([far, b, (b + c) / 2, c], axis=1) for far in (a, d)]
    heights = [patch.elevation[is_convex], patch.elevation[~is_convex], patch.elevation[~is_convex]]
    return Patch(np.concatenate([patch.corners[is_convex], *halves]), np.concatenate(heights))
