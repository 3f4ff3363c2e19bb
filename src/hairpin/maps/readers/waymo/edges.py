"""Turning road edges so that the road lies on their left.

Waymo's edges run that way. PufferDrive only asks whether a car crosses an edge, so the edges of
its own maps run either way.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats, Ints
from hairpin.maps.scene import Edge, LaneKind, Scene

_SPACING = 2.0  # m between the places on a line that are compared
_MOST_PLACES = 100_000
_REACH = 8.0  # m from a lane to an edge that bounds it
_MOST_STRAY = 0.15  # the share of lanes beyond an edge; in Waymo's scenes it reaches 0.04


def orient_edges(scene: Scene) -> Scene:
    """Reverse the edges that have the lanes on their right, unless nearly all edges are right."""
    lanes = [np.c_[x.centre, x.elevation] for x in scene.lanes if x.kind == LaneKind.DRIVING]
    if not (lanes and scene.edges):
        return scene
    middles, steps, owners = _places([np.c_[x.points, x.elevation] for x in scene.edges])
    on_lanes = _places(lanes)[0]
    distances, nearest = KDTree(middles).query(on_lanes, distance_upper_bound=_REACH)
    on_lanes, nearest = on_lanes[distances < _REACH], nearest[distances < _REACH]
    offsets, along = on_lanes - middles[nearest], steps[nearest]
    on_right = along[:, 0] * offsets[:, 1] < along[:, 1] * offsets[:, 0]
    if on_right.sum() <= _MOST_STRAY * len(on_right):
        return scene
    votes = np.bincount(owners[nearest], on_right - 0.5, len(scene.edges))
    wrong = np.where(votes == 0, votes.sum(), votes) > 0  # one far from any lane follows the rest
    if not wrong.any():
        return scene
    edges = tuple(
        Edge(edge.points[::-1], edge.elevation[::-1], edge.kind) if turned else edge
        for edge, turned in zip(scene.edges, wrong, strict=True)
    )
    notice = f"Road edges reversed, as they had the road on their right: {wrong.sum()}."
    return scene.replace(edges=edges, notices=(*scene.notices, notice))


def _places(lines: Sequence[Floats]) -> tuple[Floats, Floats, Ints]:
    """Evenly spaced points [n, 3] on `lines`, with the segment [n, 3] and the line [n] of each."""
    starts = np.vstack([line[:-1] for line in lines])
    steps = np.vstack([line[1:] for line in lines]) - starts
    owners = np.repeat(np.arange(len(lines)), [len(line) - 1 for line in lines])
    lengths = np.linalg.norm(steps, axis=1)
    ends = lengths.cumsum()
    count = int(min(ends[-1] / _SPACING, _MOST_PLACES)) + 1
    at = (np.arange(count) + 0.5) * ends[-1] / count
    segments = np.searchsorted(ends, at)
    shares = 1 - (ends[segments] - at) / lengths[segments]
    return starts[segments] + shares[:, None] * steps[segments], steps[segments], owners[segments]
