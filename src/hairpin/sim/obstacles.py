"""The fixed things that can be touched or hit by a ray, all as line segments."""

from functools import lru_cache

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.maps.geometry import simplify
from hairpin.maps.scene import Edge, EdgeKind, Scene
from hairpin.sim.jit import Records, record_type
from hairpin.sim.map_tables import origin_of
from hairpin.sim.state import HIT_BARRIER, HIT_CONE, HIT_EDGE

# The free side is on the left of a -> b. `kind` indexes HIT_NAMES.
SEGMENT = record_type(ax="f4", ay="f4", bx="f4", by="f4", az="f4", bz="f4", kind="i4")
TOLERANCE = 0.03
_CONE_BASE = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1], [1, 1]])


def obstacles(scene: Scene, tolerance: float = TOLERANCE) -> Records:
    """Cones by their square bases, barriers, and road edges except a track's, which are paint."""
    origin = origin_of(scene)
    parts = [np.empty(0, SEGMENT)]
    for edge in scene.edges:
        barrier = edge.kind == EdgeKind.BARRIER
        if barrier or not scene.is_track:
            kept = _corners(edge, tolerance)
            kind = HIT_BARRIER if barrier else HIT_EDGE
            parts.append(segments(edge.points[kept] - origin, edge.elevation[kept], kind))
    for cone in scene.cones:
        base = np.array([cone.x, cone.y]) - origin + cone.radius * _CONE_BASE
        parts.append(segments(base, np.zeros(5), HIT_CONE))
    return np.concatenate(parts)


@lru_cache(64)  # generated logs come in runs that share a town
def _corners(edge: Edge, tolerance: float) -> Ints:
    # Height only has to tell bridges apart, so it gets ten times the tolerance.
    return simplify(np.column_stack([edge.points, edge.elevation / 10]), tolerance)


def segments(points: Floats, elevation: Floats, kind: int) -> Records:
    rows = np.zeros(len(points) - 1, SEGMENT)
    rows["ax"], rows["ay"], rows["az"] = *points[:-1].T, elevation[:-1]
    rows["bx"], rows["by"], rows["bz"] = *points[1:].T, elevation[1:]
    rows["kind"] = kind
    return rows
