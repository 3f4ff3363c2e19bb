"""Joins sidewalks into walks round each block.

Files give sidewalks no direction and often no links, so their geometry decides.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.maps.readers.limits import check_joints
from hairpin.maps.readers.opendrive.network import WIDEST_JOINT
from hairpin.maps.scene import Lane, LaneKind


def join_sidewalks(lanes: Sequence[Lane]) -> tuple[Lane, ...]:
    """Sidewalks run with the traffic beside them; those at junctions are turned to fit."""
    joined = list(lanes)
    walks = [index for index, lane in enumerate(lanes) if lane.kind == LaneKind.SIDEWALK]
    tips = KDTree(np.reshape([_point(lanes[i], end) for i in walks for end in (0, -1)], (-1, 3)))
    check_joints(tips, tips, WIDEST_JOINT)
    along_roads = [lanes[index] for index in walks if lanes[index].junction is None]
    for end in (0, -1):
        like_ends = _tree(along_roads, end)
        for index in walks:
            lane = lanes[index]
            if lane.junction is not None and _near(like_ends, lane, end):
                joined[index] = lane.reversed()

    starts = _tree([joined[index] for index in walks], 0)
    for index in walks:
        onward = {walks[found] for found in _near(starts, joined[index], -1)} - {index}
        successors = onward or set(lanes[index].successors) & {index}  # a ring follows itself
        joined[index] = replace(joined[index], successors=tuple(sorted(successors)))
    return tuple(joined)


def _tree(lanes: Sequence[Lane], end: int) -> KDTree:
    return KDTree(np.reshape([_point(lane, end) for lane in lanes], (-1, 3)))


def _near(tree: KDTree, lane: Lane, end: int) -> list[int]:
    return list(tree.query_ball_point(_point(lane, end), WIDEST_JOINT))


def _point(lane: Lane, end: int) -> Floats:
    return np.append(lane.centre[end], lane.elevation[end])
