"""How near agents come to each other, in space and in time. Height is ignored.

Arguments: `poses` [rollouts, agents, steps, 4], `sizes` [agents, 2 or more] starting with length
and width, `valid` [agents, steps], and `evaluated`, the indices of the agents to report on.
Results are [rollouts, evaluated, steps].

Kernels here call none from another file, so Numba's own check keeps their cache up to date.
"""

import math

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.sim.jit import kernel

FAR = 1e10  # metres to nothing
_ROUNDING = 0.7  # a corner's radius, as a share of half the shorter side
_LONGEST_TIME = 5.0  # seconds
_MISALIGNED, _ALIGNED = math.radians(75), math.radians(10)
_CLEAR_OVERLAP = 0.5  # metres across, beyond which an agent ahead need not be aligned


def object_distances(
    poses: Floats, sizes: Floats, valid: Bools, evaluated: Ints, rounding: float = _ROUNDING
) -> Floats:
    """Metres between a rounded box and the nearest other one; negative is the depth of overlap."""
    radii = rounding * sizes[:, :2].min(axis=1) / 2
    cores = sizes[:, :2] / 2 - radii[:, None]
    distances = np.empty((len(poses), len(evaluated), poses.shape[2]))
    _nearest_objects(_frames(poses), cores, radii, valid.copy(), evaluated, distances)
    return distances


def times_to_collision(
    poses: Floats, speeds: Floats, sizes: Floats, valid: Bools, evaluated: Ints
) -> Floats:
    """Seconds until an agent reaches its leader, at `speeds` [rollouts, agents, steps]."""
    gaps = np.empty((len(poses), len(evaluated), poses.shape[2]))
    leaders = np.empty(gaps.shape, np.int64)
    _find_leaders(_frames(poses), sizes[:, :2] / 2, valid.copy(), evaluated, gaps, leaders)
    closing = speeds[:, evaluated] - np.take_along_axis(speeds, leaders, axis=1)
    times = np.full(gaps.shape, _LONGEST_TIME)
    np.divide(gaps, closing, out=times, where=closing > 0)
    return times.clip(max=_LONGEST_TIME)


def _frames(poses: Floats) -> Floats:
    """[rollouts, steps, agents, 5]: x, y, heading, and its cosine and sine."""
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
    """The larger gap along one rectangle's axes, and its distance to the other's nearest corner."""
    x, y, cos, sin = _seen_from(own, other)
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
            x, y, cos, sin = _seen_from(now[own], now[other])
            gap, across = _gaps(x, y, cos, sin, halves[own], halves[other])
            in_line = across < (0.0 if angle <= _ALIGNED else -_CLEAR_OVERLAP)
            if in_line and x > 0 and 0 < gap < nearest:
                leader, nearest = other, gap
        gaps[rollout, slot, step], leaders[rollout, slot, step] = nearest, leader


@kernel
def _seen_from(own: Floats, other: Floats) -> tuple[float, float, float, float]:
    """The other's x, y, and its heading's cosine and sine, in one's own frame."""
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
    """The room between two rectangles along the first one's length, and across it."""
    return (
        abs(x) - own_half[0] - other_half[0] * abs(cos) - other_half[1] * abs(sin),
        abs(y) - own_half[1] - other_half[0] * abs(sin) - other_half[1] * abs(cos),
    )


@kernel
def _norm(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)
