"""Speeds and accelerations by central differences. The last axis of every result is time."""

from typing import NamedTuple

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.evaluation.wosac.rollouts import INTERVAL


class Kinematics(NamedTuple):
    """Speeds are NaN at the first and last step, and accelerations at two steps at each end."""

    linear_speed: Floats
    linear_acceleration: Floats
    angular_speed: Floats
    angular_acceleration: Floats


def kinematics(poses: Floats, interval: float = INTERVAL) -> Kinematics:
    """From poses [..., steps, 4], whether valid or not: `central_mask` says what to believe."""
    speed = speeds(poses[..., :3], interval)
    turn = _wrapped(_across(poses[..., 3])) / 2
    return Kinematics(
        linear_speed=speed,
        linear_acceleration=_across(speed) / (2 * interval),
        angular_speed=turn / interval,
        angular_acceleration=_wrapped(_across(turn)) / (2 * interval**2),
    )


def speeds(positions: Floats, interval: float = INTERVAL) -> Floats:
    """From positions [..., steps, 2 or 3]."""
    chords: Floats = np.linalg.norm(_across(np.moveaxis(positions, -1, 0)), axis=0)
    return chords / (2 * interval)


def central_mask(valid: Bools) -> Bools:
    """Where a central difference has both of its values. Apply it twice for accelerations."""
    mask = np.zeros_like(valid)
    mask[..., 1:-1] = valid[..., :-2] & valid[..., 2:]
    return mask


def _across(values: Floats) -> Floats:
    """The next value less the previous one."""
    differences = np.full(values.shape, np.nan)
    differences[..., 1:-1] = values[..., 2:] - values[..., :-2]
    return differences


def _wrapped(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi
