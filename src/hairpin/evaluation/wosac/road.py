"""Agents against the map: the distance to the road's edge, and red lights."""

from collections.abc import Sequence

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.evaluation.wosac.segments import nearest_segments
from hairpin.maps.scene import Edge, Lane, LaneKind, Light, Scene

_HEIGHT_STRETCH = np.array([1.0, 1.0, 3.0])  # keeps a bridge apart from the road below it
_CLOSED = 1.0  # metres between the ends of a loop
_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


def box_edge_distances(poses: Floats, sizes: Floats, edges: Sequence[Edge]) -> Floats:
    """[rollouts, agents, steps] `edge_distances` of the bottom corner that is furthest out.

    `poses` is [rollouts, agents, steps, 4] and `sizes` [agents, 3].
    """
    x, y, z, heading = np.moveaxis(poses, -1, 0)[..., None]
    length, width, height = sizes.T[..., None, None] / 2
    forward, left = length * _CORNERS[:, 0], width * _CORNERS[:, 1]
    cos, sin = np.cos(heading), np.sin(heading)
    axes = x + forward * cos - left * sin, y + forward * sin + left * cos, z - height
    corners = np.stack(np.broadcast_arrays(*axes), axis=-1)
    distances = edge_distances(corners.reshape(-1, 3), edges).reshape(corners.shape[:-1])
    furthest: Floats = distances.max(axis=-1)
    return furthest


def edge_distances(points: Floats, edges: Sequence[Edge]) -> Floats:
    """[n] metres in plan from points [n, 3] to the nearest edge; negative is on the road."""
    lines = [np.column_stack([edge.points, edge.elevation]) for edge in edges]
    starts = np.vstack([line[:-1] for line in lines])
    chords = np.vstack([np.diff(line, axis=0) for line in lines])
    nearest = nearest_segments(*(array * _HEIGHT_STRETCH for array in (points, starts, chords)))
    offset, chord = (points - starts[nearest])[:, :2], chords[nearest, :2]
    share = (offset * chord).sum(axis=1) / np.maximum((chord * chord).sum(axis=1), 1e-30)
    distances: Floats = np.linalg.norm(offset - share.clip(0, 1)[:, None] * chord, axis=1)
    # Beyond a segment's end, the side depends on both segments that meet there.
    previous, following = _neighbours(lines)
    earlier = np.where(share < 0, previous[nearest], nearest)
    later = np.where(share > 1, following[nearest], nearest)
    first, second = (np.sign(_cross(points - starts[i], chords[i])) for i in (earlier, later))
    turns_left = _cross(chords[earlier], chords[later]) > 0
    return distances * np.where(turns_left, np.maximum(first, second), np.minimum(first, second))


def _neighbours(lines: list[Floats]) -> tuple[Ints, Ints]:
    """The segment before and after each one, which at an open end is itself."""
    counts = np.array([len(line) - 1 for line in lines])
    lasts = counts.cumsum() - 1
    firsts = lasts - counts + 1
    # The reference pads its lines, with the effect that only the longest can be loops.
    closed = np.array([np.linalg.norm(line[0] - line[-1]) < _CLOSED for line in lines])
    closed &= counts == counts.max()
    previous, following = np.arange(counts.sum()) - 1, np.arange(counts.sum()) + 1
    previous[firsts] = np.where(closed, lasts, firsts)
    following[lasts] = np.where(closed, firsts, lasts)
    return previous, following


def _cross(a: Floats, b: Floats) -> Floats:
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]


def red_light_violations(positions: Floats, scene: Scene) -> Bools:
    """[..., steps] whether an agent has just crossed the stop point of its lane at red.

    `positions` is [..., steps, 2], from the log's first step.
    """
    steps = positions.shape[-2]
    violations = np.zeros(positions.shape[:-1], bool)
    starts, chords, owners = _street_segments(scene.lanes)
    for signal in scene.signals:
        own = owners == signal.lane
        if signal.states is None or signal.stop_points is None or not own.any():
            continue
        stops = signal.stop_points[:steps]
        at_stops = nearest_segments(_level(stops), starts[own], chords[own], reflected=True)
        past = ((positions - stops) * chords[own][at_stops, :2]).sum(axis=-1)
        ran = np.zeros_like(violations)
        ran[..., 1:] = (past[..., :-1] < 0) & (past[..., 1:] > 0)
        ran &= signal.states[:steps] == Light.RED
        if ran.any():
            nearest = nearest_segments(_level(positions[ran]), starts, chords, reflected=True)
            violations[ran] |= own[nearest]
    return violations


def _street_segments(lanes: Sequence[Lane]) -> tuple[Floats, Floats, Ints]:
    """The starts [n, 3], chords [n, 3] and lanes [n] of the segments of surface streets."""
    streets = [
        i for i, lane in enumerate(lanes) if lane.kind == LaneKind.DRIVING and not lane.freeway
    ]
    if not streets:
        return np.empty((0, 3)), np.empty((0, 3)), np.empty(0, np.int64)
    longest = max(len(lanes[i].centre) for i in streets)
    # The reference's padding adds a segment to the origin to every lane but the longest.
    lines = [np.vstack([lanes[i].centre, [0.0, 0.0]])[:longest] for i in streets]
    starts = np.vstack([line[:-1] for line in lines])
    chords = np.vstack([np.diff(line, axis=0) for line in lines])
    return _level(starts), _level(chords), np.repeat(streets, [len(line) - 1 for line in lines])


def _level(points: Floats) -> Floats:
    return np.column_stack([points, np.zeros(len(points))])
