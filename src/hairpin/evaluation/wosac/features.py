"""The features that realism compares: kinematics, distances to others and to edges, red lights.

`poses` are [rollouts, agents, steps, 4], `sizes` [agents, 3], and `valid` [agents, steps]. A
function that takes `evaluated`, the indices of some agents, returns [rollouts, evaluated, steps].

Kernels here call none from another file, so Numba's own check keeps their cache up to date.
"""

import math
from collections.abc import Sequence

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.evaluation.wosac.rollouts import INTERVAL
from hairpin.maps.geometry import cross
from hairpin.maps.scene import Edge, Lane, LaneKind, Light, Scene
from hairpin.sim.jit import kernel

FAR = 1e10  # metres to nothing
_ROUNDING = 0.7  # a corner's radius, as a share of half the shorter side
_LONGEST_TIME = 5.0  # seconds
_MISALIGNED, _ALIGNED = math.radians(75), math.radians(10)
_CLEAR_OVERLAP = 0.5  # metres across, beyond which an agent ahead need not be aligned
_HEIGHT_STRETCH = np.array([1.0, 1.0, 3.0])  # keeps a bridge apart from the road below it
_CLOSED = 1.0  # metres between the ends of a loop
_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
_BLOCK = 64  # consecutive segments under one bounding box


def kinematics(poses: Floats, interval: float = INTERVAL) -> dict[str, Floats]:
    """Take central differences, which are NaN at the ends. `central_mask` says which are valid."""
    speed = speeds(poses[..., :3], interval)
    turn = _wrap(_across(poses[..., 3])) / 2
    return {
        "linear_speed": speed,
        "linear_acceleration": _across(speed) / (2 * interval),
        "angular_speed": turn / interval,
        "angular_acceleration": _wrap(_across(turn)) / (2 * interval**2),
    }


def speeds(positions: Floats, interval: float = INTERVAL) -> Floats:
    chords: Floats = np.linalg.norm(_across(np.moveaxis(positions, -1, 0)), axis=0)
    return chords / (2 * interval)


def central_mask(valid: Bools) -> Bools:
    """Mark where a central difference has both of its values. Apply it twice for accelerations."""
    mask = np.zeros_like(valid)
    mask[..., 1:-1] = valid[..., :-2] & valid[..., 2:]
    return mask


def _across(values: Floats) -> Floats:
    """Return the next value less the previous one."""
    differences = np.full(values.shape, np.nan)
    differences[..., 1:-1] = values[..., 2:] - values[..., :-2]
    return differences


def _wrap(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def object_distances(
    poses: Floats, sizes: Floats, valid: Bools, evaluated: Ints, rounding: float = _ROUNDING
) -> Floats:
    """Return metres in plan from a rounded box to the nearest other, or minus their overlap."""
    radii = rounding * sizes[:, :2].min(axis=1) / 2
    cores = sizes[:, :2] / 2 - radii[:, None]
    distances = np.empty((len(poses), len(evaluated), poses.shape[2]))
    _nearest_objects(_frames(poses), cores, radii, valid.copy(), evaluated, distances)
    return distances


def times_to_collision(
    poses: Floats, speeds: Floats, sizes: Floats, valid: Bools, evaluated: Ints
) -> Floats:
    """Return seconds until an agent hits the one ahead, at `speeds` [rollouts, agents, steps]."""
    gaps = np.empty((len(poses), len(evaluated), poses.shape[2]))
    leaders = np.empty(gaps.shape, np.int64)
    _find_leaders(_frames(poses), sizes[:, :2] / 2, valid.copy(), evaluated, gaps, leaders)
    closing = speeds[:, evaluated] - np.take_along_axis(speeds, leaders, axis=1)
    times = np.full(gaps.shape, _LONGEST_TIME)
    np.divide(gaps, closing, out=times, where=closing > 0)
    return times.clip(max=_LONGEST_TIME)


def _frames(poses: Floats) -> Floats:
    """Return x, y, heading, and its cosine and sine as [rollouts, steps, agents, 5]."""
    x, y, _, heading = poses.transpose(3, 0, 2, 1)
    frames = np.stack([x, y, heading, np.cos(heading), np.sin(heading)], axis=-1)
    return np.ascontiguousarray(frames, np.float64)


@kernel
def _nearest_objects(
    frames: Floats, cores: Floats, radii: Floats, valid: Bools, evaluated: Ints, out: Floats
) -> None:
    for rollout, slot, step in np.ndindex(out.shape):
        own, now, nearest = evaluated[slot], frames[rollout, step], FAR
        for other in range(len(now)):
            if other == own or not (valid[own, step] and valid[other, step]):
                continue
            rims = radii[own] + radii[other]
            reach = _norm(cores[own, 0], cores[own, 1]) + _norm(cores[other, 0], cores[other, 1])
            apart = _norm(now[other, 0] - now[own, 0], now[other, 1] - now[own, 1])
            if apart - reach - rims < nearest:
                gap, corner = _separation(now[own], cores[own], now[other], cores[other])
                gap_back, corner_back = _separation(now[other], cores[other], now[own], cores[own])
                gap = max(gap, gap_back)
                nearest = min(nearest, (gap if gap <= 0 else min(corner, corner_back)) - rims)
        out[rollout, slot, step] = nearest


@kernel
def _separation(
    own: Floats, own_half: Floats, other: Floats, other_half: Floats
) -> tuple[float, float]:
    """Return the larger gap along a rectangle's axes, and the distance to the other's corner."""
    x, y, cos, sin = _to_local_frame(own, other)
    along, across = _gaps(x, y, cos, sin, own_half, other_half)
    nearest = FAR
    for forward in (-other_half[0], other_half[0]):
        for left in (-other_half[1], other_half[1]):
            beyond_x = abs(x + forward * cos - left * sin) - own_half[0]
            beyond_y = abs(y + forward * sin + left * cos) - own_half[1]
            nearest = min(nearest, _norm(max(beyond_x, 0.0), max(beyond_y, 0.0)))
    return max(along, across), nearest


@kernel
def _find_leaders(
    frames: Floats, halves: Floats, valid: Bools, evaluated: Ints, gaps: Floats, leaders: Ints
) -> None:
    """An agent without a leader follows itself, so it closes on nothing."""
    for rollout, slot, step in np.ndindex(gaps.shape):
        own, now = evaluated[slot], frames[rollout, step]
        leader, nearest = int(own), FAR
        for other in range(len(now)):
            # Not wrapped, as in the reference: headings either side of pi are misaligned.
            angle = abs(now[other, 2] - now[own, 2])
            if angle > _MISALIGNED or not valid[other, step]:
                continue
            x, y, cos, sin = _to_local_frame(now[own], now[other])
            gap, across = _gaps(x, y, cos, sin, halves[own], halves[other])
            in_line = across < (0.0 if angle <= _ALIGNED else -_CLEAR_OVERLAP)
            if in_line and x > 0 and 0 < gap < nearest:
                leader, nearest = other, gap
        gaps[rollout, slot, step], leaders[rollout, slot, step] = nearest, leader


@kernel
def _to_local_frame(own: Floats, other: Floats) -> tuple[float, float, float, float]:
    """Return the other's x, y, and its heading's cosine and sine, in one's own frame."""
    dx, dy, cos, sin = other[0] - own[0], other[1] - own[1], own[3], own[4]
    return (
        dx * cos + dy * sin,
        dy * cos - dx * sin,
        other[3] * cos + other[4] * sin,
        other[4] * cos - other[3] * sin,
    )


@kernel
def _gaps(
    x: float, y: float, cos: float, sin: float, own_half: Floats, other_half: Floats
) -> tuple[float, float]:
    """Return the room between two rectangles along the first one's length, and across it."""
    return (
        abs(x) - own_half[0] - other_half[0] * abs(cos) - other_half[1] * abs(sin),
        abs(y) - own_half[1] - other_half[0] * abs(sin) - other_half[1] * abs(cos),
    )


@kernel
def _norm(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)


def box_edge_distances(poses: Floats, sizes: Floats, edges: Sequence[Edge]) -> Floats:
    """Return [rollouts, agents, steps] `edge_distances` of the bottom corner furthest out."""
    x, y, z, heading = np.moveaxis(poses, -1, 0)[..., None]
    length, width, height = sizes.T[..., None, None] / 2
    forward, left = length * _CORNERS[:, 0], width * _CORNERS[:, 1]
    cos, sin = np.cos(heading), np.sin(heading)
    axes = x + forward * cos - left * sin, y + forward * sin + left * cos, z - height
    corners = np.stack(np.broadcast_arrays(*axes), axis=-1)
    distances = edge_distances(corners.reshape(-1, 3), edges).reshape(corners.shape[:-1])
    return np.asarray(distances.max(axis=-1))


def edge_distances(points: Floats, edges: Sequence[Edge]) -> Floats:
    """Return metres in plan from points [n, 3] to the nearest edge; negative is on the road."""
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
    first, second = (np.sign(cross(points - starts[i], chords[i])) for i in (earlier, later))
    turns_left = cross(chords[earlier], chords[later]) > 0
    return distances * np.where(turns_left, np.maximum(first, second), np.minimum(first, second))


def _neighbours(lines: list[Floats]) -> tuple[Ints, Ints]:
    """Find the segment before and after each one, which at an open end is itself."""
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


def red_light_violations(positions: Floats, scene: Scene) -> Bools:
    """Mark the [..., steps] at which an agent has just crossed the stop point of its lane at red.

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
    """Return the starts [n, 3], chords [n, 3] and lanes [n] of the segments of surface streets."""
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


def nearest_segments(
    points: Floats, starts: Floats, chords: Floats, *, reflected: bool = False
) -> Ints:
    """Find the index of each point's nearest segment, the first on ties. Arguments are [n, 3].

    A point is projected in plan, and its distance measured in space. If `reflected`, the
    projection is laid off backwards from the segment's start, as the reference does for lanes.
    The search is fastest when each point is near the one before.
    """
    points, starts, chords = (np.array(a, float, order="C") for a in (points, starts, chords))
    # A reflected projection is never nearer than the start, so the starts alone bound it.
    ends = starts if reflected else starts + chords
    blocks = np.arange(0, len(starts), _BLOCK)
    lows = np.minimum.reduceat(np.minimum(starts, ends), blocks)
    highs = np.maximum.reduceat(np.maximum(starts, ends), blocks)
    nearest = np.empty(len(points), np.int64)
    _search(points, starts, chords, lows, highs, -1.0 if reflected else 1.0, nearest)
    return nearest


@kernel
def _search(
    points: Floats,
    starts: Floats,
    chords: Floats,
    lows: Floats,
    highs: Floats,
    sense: float,
    nearest: Ints,
) -> None:
    best = 0
    for index in range(len(points)):
        point = points[index]
        least = _squared_distance(point, starts[best], chords[best], sense)
        for block in range(len(lows)):
            bound = 0.0
            for axis in range(3):
                below, above = lows[block, axis] - point[axis], point[axis] - highs[block, axis]
                bound += max(below, above, 0.0) ** 2
            if bound > least:
                continue
            for segment in range(block * _BLOCK, min((block + 1) * _BLOCK, len(starts))):
                squared = _squared_distance(point, starts[segment], chords[segment], sense)
                if squared < least or (squared == least and segment < best):
                    best, least = segment, squared
        nearest[index] = best


@kernel
def _squared_distance(point: Floats, start: Floats, chord: Floats, sense: float) -> float:
    x, y, z = point[0] - start[0], point[1] - start[1], point[2] - start[2]
    share = (x * chord[0] + y * chord[1]) / max(chord[0] ** 2 + chord[1] ** 2, 1e-30)
    share = sense * min(max(share, 0.0), 1.0)
    x, y, z = x - share * chord[0], y - share * chord[1], z - share * chord[2]
    return float(x * x + y * y + z * z)
