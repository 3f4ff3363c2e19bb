"""Time beyond nuPlan's bounds of comfort, on signals that are smoothed as nuPlan smooths them.

nuPlan runs Savitzky-Golay filters over a whole drive. They are linear, and together reach 11 ticks
to either side, so a short trace and a table of weights give the same values a block at a time.
"""

import math
from functools import cache

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.jit import Record, inlined, kernel
from hairpin.sim.simd import SIMD_WIDTH, bits_at_most, count_bits, larger, load
from hairpin.sim.state import wrap_angle

_BRAKING, _ACCELERATION, _CORNERING = -4.05, 2.40, 4.89  # m/s²
_FORWARD_JERK, _JERK = 4.13, 8.37  # m/s³
_YAW_RATE, _YAW_ACCELERATION = 0.95, 1.93  # rad/s and rad/s²

_REACH, _SHORTEST = 11, 5  # ticks
_LENGTH = SIMD_WIDTH + 2 * _REACH
_COLUMNS = 3 * SIMD_WIDTH  # the ticks of a trace, rounded up to whole SIMD vectors
TRACE_SHAPE = (_LENGTH, 3)  # each tick's forward and lateral acceleration, and angle turned


@cache
def filter_weights() -> Floats:
    """Return the weights [ticks in the trace, tick read, filter, tick judged] of four filters.

    Those give an acceleration and a jerk from accelerations, and a yaw rate and a yaw acceleration
    from angles turned.
    """
    weights = np.zeros((_LENGTH + 1, _LENGTH, 4, _COLUMNS), np.float32)
    for ticks in range(_SHORTEST, _LENGTH + 1):
        smoothed, heading = _savitzky_golay(ticks, 8, 2, 0), np.tri(ticks)
        filters = [
            smoothed,
            _savitzky_golay(ticks, 15, 2, 1) @ smoothed,
            _savitzky_golay(ticks, 5, 2, 1) @ heading,
            _savitzky_golay(ticks, 5, 3, 2) @ heading,
        ]
        weights[ticks, :ticks, :, :ticks] = np.transpose(filters, (2, 0, 1))
    return weights


def _savitzky_golay(ticks: int, window: int, degree: int, derivative: int) -> Floats:
    """Return the filter as a matrix [ticks, ticks]. Importing scipy.signal would take a second."""
    window = min(window, ticks)
    half, fits = window // 2, _fits(window, degree, derivative)
    matrix = np.zeros((ticks, ticks))
    for tick in range(half, ticks - half):
        matrix[tick, tick + half + 1 - window : tick + half + 1] = fits[-1]
    matrix[:half, :window], matrix[-half:, -window:] = fits[:half], fits[-half - 1 : -1]
    return matrix


@cache
def _fits(window: int, degree: int, derivative: int) -> Floats:
    """Return weights [window + 1, window] for the fit at each tick, and last at the middle."""
    times = (np.arange(window) - (window - 1) / 2) * TICK_SECONDS
    fit = np.polyder(np.ones(degree + 1), derivative)[:, None]
    fit = fit * np.linalg.pinv(np.vander(times, degree + 1))[: len(fit)]
    return np.asarray(np.vander(np.append(times, 0), len(fit)) @ fit)


@inlined
def trace_motion(body: Record, driver: Record, trace: Floats, weights: Floats) -> None:
    """Add the last tick to an agent's trace, and judge a block of ticks once that is full."""
    tick = driver.traced
    trace[tick, 0], trace[tick, 1] = body.acceleration, body.lateral_acceleration
    trace[tick, 2] = wrap_angle(body.heading - body.last_heading)
    driver.traced += 1
    if driver.traced == _LENGTH:
        _evaluate_until(_LENGTH - _REACH, driver, trace, weights)
        for kept in range(_LENGTH - SIMD_WIDTH):
            for signal in range(3):
                trace[kept, signal] = trace[kept + SIMD_WIDTH, signal]
        driver.traced, driver.judged = _LENGTH - SIMD_WIDTH, _REACH


@inlined
def end_trace(driver: Record, trace: Floats, weights: Floats) -> None:
    """Judge what is left of a drive. One that is too short to be smoothed is not judged."""
    if driver.traced >= _SHORTEST:
        _evaluate_until(driver.traced, driver, trace, weights)
    driver.traced = driver.judged = 0


@inlined
def report_comfort(driver: Record, report: Record) -> None:
    report.comfort_judged_seconds = driver.comfort_ticks * TICK_SECONDS
    report.uncomfortable_seconds = driver.uncomfortable_ticks * TICK_SECONDS


@kernel
def _evaluate_until(stop: int, driver: Record, trace: Floats, weights: Floats) -> None:
    for first in range(driver.judged, stop, SIMD_WIDTH):
        zeros = load(weights, 0)  # those for a trace of no ticks
        forward = lateral = forward_jerk = jerk = yaw_rate = yaw_acceleration = zeros
        for tick in range(driver.traced):
            along, across, turn = trace[tick, 0], trace[tick, 1], trace[tick, 2]
            at = (driver.traced * _LENGTH + tick) * 4 * _COLUMNS + first
            smoothing, slope = load(weights, at), load(weights, at + _COLUMNS)
            forward, lateral = forward + smoothing * along, lateral + smoothing * across
            forward_jerk = forward_jerk + slope * along
            jerk = jerk + slope * math.sqrt(along * along + across * across)
            yaw_rate = yaw_rate + load(weights, at + 2 * _COLUMNS) * turn
            yaw_acceleration = yaw_acceleration + load(weights, at + 3 * _COLUMNS) * turn
        calm = bits_at_most(larger(forward / _BRAKING, forward / _ACCELERATION), 1.0)
        calm &= bits_at_most(lateral * lateral, _CORNERING**2)
        calm &= bits_at_most(forward_jerk * forward_jerk, _FORWARD_JERK**2)
        calm &= bits_at_most(jerk * jerk, _JERK**2)
        calm &= bits_at_most(yaw_rate * yaw_rate, _YAW_RATE**2)
        calm &= bits_at_most(yaw_acceleration * yaw_acceleration, _YAW_ACCELERATION**2)
        ticks = min(stop - first, SIMD_WIDTH)
        driver.comfort_ticks += ticks
        driver.uncomfortable_ticks += count_bits(~calm & ((1 << ticks) - 1))
