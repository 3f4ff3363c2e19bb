"""Exact contact of full-size oriented boxes with each other and with obstacles.

A tick's motion is tested at poses so close together that nothing fits between two of them.
Every reported contact is therefore a real overlap, and no speed carries a body through anything.
"""

import math
from functools import lru_cache

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.maps.polylines import find_corners, owners_of
from hairpin.maps.scene import Edge, EdgeKind, Scene
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.map_tables import Layer, cell_at, members_of, origin_of, project
from hairpin.sim.state import HIT_BARRIER, HIT_BODY, HIT_CONE, HIT_EDGE, HIT_NOTHING, wrap_angle

# The free side is on the left of a -> b. `kind` indexes HIT_NAMES.
SEGMENT = record_type(ax="f4", ay="f4", bx="f4", by="f4", az="f4", bz="f4", kind="i4")
TOLERANCE = 0.03
_CONE_BASE = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1], [1, 1]])

LEVEL_GAP = 3.0  # metres of height between things that pass over and under each other
STEEPEST_SLOPE = 0.12  # of a road; what is higher or lower than it allows is on another level

Pose = tuple[float, float, float, float]  # x, y, and the cosine and sine of the heading


def build_obstacles(scene: Scene, tolerance: float = TOLERANCE) -> Records:
    """Return the segments of cones' bases, barriers, and road edges but a track's painted ones."""
    origin = origin_of(scene)
    edges = tuple(x for x in scene.edges if x.kind == EdgeKind.BARRIER or not scene.is_track)
    parts = [_edge_segments(edges, tuple(origin), tolerance) if edges else np.empty(0, SEGMENT)]
    for cone in scene.cones:
        base = np.array([cone.x, cone.y]) - origin + cone.radius * _CONE_BASE
        parts.append(segments(base, np.zeros(5), HIT_CONE))
    return np.concatenate(parts)


@lru_cache(1)  # generated logs come in runs that share a town
def _edge_segments(edges: tuple[Edge, ...], origin: tuple[float, ...], tolerance: float) -> Records:
    counts = np.array([len(edge.points) for edge in edges])
    points = np.concatenate([edge.points for edge in edges])
    elevation = np.concatenate([edge.elevation for edge in edges])
    # Height only has to tell bridges apart, so it gets ten times the tolerance.
    kept = find_corners(np.column_stack([points, elevation / 10]), counts, tolerance)
    owners = owners_of(counts)[kept]
    kinds = np.array([HIT_BARRIER if x.kind == EdgeKind.BARRIER else HIT_EDGE for x in edges])
    rows = segments(points[kept] - origin, elevation[kept], kinds[owners[1:]])
    return np.asarray(rows[owners[:-1] == owners[1:]])


def segments(points: Floats, elevation: Floats, kind: int | Ints) -> Records:
    rows = np.zeros(len(points) - 1, SEGMENT)
    rows["ax"], rows["ay"], rows["az"] = *points[:-1].T, elevation[:-1]
    rows["bx"], rows["by"], rows["bz"] = *points[1:].T, elevation[1:]
    rows["kind"] = kind
    return rows


@inlined
def pose_during_tick(body: Record, share: float) -> Pose:
    if share >= 1.0:
        return float(body.x), float(body.y), float(body.cos), float(body.sin)
    heading = body.last_heading + share * wrap_angle(body.heading - body.last_heading)
    x = body.last_x + share * (body.x - body.last_x)
    y = body.last_y + share * (body.y - body.last_y)
    return x, y, math.cos(heading), math.sin(heading)


@inlined
def box_overlaps_segment(pose: Pose, length: float, width: float, segment: Record) -> bool:
    """Run the separating-axis test on the box's two axes and the segment's normal."""
    x, y, cos, sin = pose
    dx, dy = (segment.ax + segment.bx) / 2 - x, (segment.ay + segment.by) / 2 - y
    ex, ey = (segment.bx - segment.ax) / 2, (segment.by - segment.ay) / 2
    dx, dy = dx * cos + dy * sin, dy * cos - dx * sin
    ex, ey = ex * cos + ey * sin, ey * cos - ex * sin
    return bool(
        abs(dy) <= width / 2 + abs(ey)
        and abs(dx) <= length / 2 + abs(ex)
        and abs(dx * ey - dy * ex) <= (length * abs(ey) + width * abs(ex)) / 2
    )


@kernel
def boxes_overlap(a: Record, a_pose: Pose, b: Record, b_pose: Pose) -> bool:
    """Run the separating-axis test on the four axes of two bodies."""
    ax, ay, a_cos, a_sin = a_pose
    bx, by, b_cos, b_sin = b_pose
    dx, dy = 2 * (bx - ax), 2 * (by - ay)
    cos, sin = abs(a_cos * b_cos + a_sin * b_sin), abs(a_cos * b_sin - a_sin * b_cos)
    return bool(
        abs(dy * a_cos - dx * a_sin) <= a.width + b.length * sin + b.width * cos
        and abs(dx * a_cos + dy * a_sin) <= a.length + b.length * cos + b.width * sin
        and abs(dy * b_cos - dx * b_sin) <= b.width + a.length * sin + a.width * cos
        and abs(dx * b_cos + dy * b_sin) <= b.length + a.length * cos + a.width * sin
    )


@inlined
def _poses_needed(dx: float, dy: float, thickness: float) -> int:
    """Count the poses to test when two things, together `thickness` thick, shift by (dx, dy)."""
    return min(int(math.sqrt(dx * dx + dy * dy) / max(thickness / 2, 0.05)) + 1, 1000)


@inlined
def bodies_touch(a: Record, b: Record) -> bool:
    """Return whether two bodies overlapped during the last tick."""
    dx = (a.x - a.last_x) - (b.x - b.last_x)
    dy = (a.y - a.last_y) - (b.y - b.last_y)
    reach = (a.length + a.width + b.length + b.width) / 2 + abs(dx) + abs(dy)
    if abs(a.x - b.x) > reach or abs(a.y - b.y) > reach or abs(a.z - b.z) > LEVEL_GAP:
        return False
    poses = _poses_needed(dx, dy, min(a.length, a.width) + min(b.length, b.width))
    for index in range(poses, 0, -1):
        share = 1.0 if index == poses else index / poses
        if boxes_overlap(a, pose_during_tick(a, share), b, pose_during_tick(b, share)):
            return True
    return False


@kernel
def find_touched_body(bodies: Records, index: int) -> int:
    """Return the HIT code of a body that `bodies[index]` touched during the last tick."""
    body = bodies[index]
    for other in range(len(bodies)):
        if bodies[other].present and other != index and bodies_touch(body, bodies[other]):
            return int(HIT_BODY + bodies[other].kind)
    return HIT_NOTHING


@inlined
def on_same_level(body: Record, segment: Record) -> bool:
    if abs(segment.az - body.z) < LEVEL_GAP and abs(segment.bz - body.z) < LEVEL_GAP:
        return True
    share = project(body.x, body.y, segment.ax, segment.ay, segment.bx, segment.by)[0]
    return bool(abs(segment.az + share * (segment.bz - segment.az) - body.z) < LEVEL_GAP)


@inlined
def find_touched_obstacle(obstacles: Layer, scene: int, body: Record) -> int:
    """Return the HIT code of an obstacle that a body touched during the last tick."""
    grid = obstacles.grids[scene]
    poses = _poses_needed(body.x - body.last_x, body.y - body.last_y, min(body.length, body.width))
    for index in range(1, poses + 1):
        pose = pose_during_tick(body, 1.0 if index == poses else index / poses)
        x, y, cos, sin = pose
        reach_x = (body.length * abs(cos) + body.width * abs(sin)) / 2
        reach_y = (body.length * abs(sin) + body.width * abs(cos)) / 2
        left, bottom = cell_at(grid, x - reach_x, y - reach_y)
        right, top = cell_at(grid, x + reach_x, y + reach_y)
        for row in range(bottom, top + 1):
            start = members_of(obstacles, grid, left, row)[0]
            for member in range(start, members_of(obstacles, grid, right, row)[1]):
                segment = obstacles.rows[obstacles.members[member]]
                meets = box_overlaps_segment(pose, body.length, body.width, segment)
                if meets and on_same_level(body, segment):
                    return int(segment.kind)
    return HIT_NOTHING
