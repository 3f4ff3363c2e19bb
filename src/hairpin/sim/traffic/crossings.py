"""Where pedestrians cross the road, and how they look out for vehicles."""

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Ints
from hairpin.maps.scene import AgentKind, LaneKind
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import project
from hairpin.sim.state import to_body_frame

CROSSING = 3  # a kind of node, after those of lanes
_PEDESTRIAN = int(AgentKind.PEDESTRIAN)
_SPACING, _NARROWEST, _WIDEST = 40.0, 6.0, 22.0  # metres
_AT_KERB, _STRIDE = 0.8, 0.7  # metres
_CLEARANCE, _SECONDS_CLEAR = 6.0, 3.0


def crossing_places(nodes: Records) -> Ints:
    """[n, 2] sidewalk nodes at whose ends to leave, and those across the road whose starts to join.

    There is at most one for every 40 m of sidewalk.
    """
    walks = np.flatnonzero(nodes["kind"] == LaneKind.SIDEWALK)
    starts, ends = (np.column_stack([nodes[end + axis] for axis in "xyz"]) for end in "ab")
    forward = np.column_stack([nodes["cos"], nodes["sin"], np.zeros(len(nodes))])
    spaced = walks[np.unique(nodes["length"][walks].cumsum() // _SPACING, return_index=True)[1]]
    spaced = spaced[nodes["branches"][spaced] == 1]
    if not len(spaced):
        return np.empty((0, 2), int)
    roads, places = KDTree(ends[nodes["kind"] == LaneKind.DRIVING]), []
    for node, found in zip(
        spaced, KDTree(starts[walks]).query_ball_point(ends[spaced], _WIDEST), strict=True
    ):
        near = walks[sorted(found)]
        across = starts[near] - ends[node]
        widths = np.linalg.norm(across, axis=1)
        fits = (forward[near] @ forward[node] < -0.95) & (widths > _NARROWEST)
        fits &= (np.abs(across @ forward[node]) < 0.4 * widths) & (np.abs(across[:, 2]) < 1)
        fits &= roads.query(ends[node] + across / 2)[0] < widths / 2 - 1
        if fits.any():
            places.append((node, near[fits][widths[fits].argmin()]))
    return np.array(places, int).reshape(-1, 2)


@kernel
def must_wait(bodies: Records, index: int, node: Record, along: float) -> bool:
    """Whether a pedestrian has a vehicle in its way, or at a crossing's kerb sees one coming."""
    body, at_kerb = bodies[index], node.kind == CROSSING and along < _AT_KERB
    room = (body.length + body.width) / 2
    for other in bodies:
        if other.kind == _PEDESTRIAN or not other.present or abs(other.z - body.z) > LEVEL_GAP:
            continue
        ahead, left = to_body_frame(other, body.x + _STRIDE * body.cos, body.y + _STRIDE * body.sin)
        if abs(ahead) < other.length / 2 + room and abs(left) < other.width / 2 + room:
            return True
        if at_kerb and other.speed > 0.5 and ahead > 0:
            squared = project(other.x, other.y, node.ax, node.ay, node.bx, node.by)[1]
            if squared < (_CLEARANCE + _SECONDS_CLEAR * other.speed) ** 2:
                return True
    return False
