"""Attaching Waymo's traffic lights and stop signs, which are points, to the lanes they govern."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.maps.geometry import stations
from hairpin.maps.readers.limits import check_magnitude
from hairpin.maps.scene import Lane, LaneKind, Light, Signal, StopSign

_ON_LANE = 1.0  # metres from a light's stop point to the lane that it can belong to
_SIGN_REACH = 8.0  # metres from a stop sign to the start of the nearest lane that it governs
_LINE_DEPTH, _LINE_WIDTH = 3.0, 12.0  # metres within which lanes start at the same stop line
_PARALLEL = np.cos(np.radians(30))


class SignalState(IntEnum):
    """Waymo's numbering. The JSON formats have the names, in lower case."""

    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8


# Flashing lights never turn green. Yellow lets traffic go, and red means the same as a stop sign.
_LIGHTS = {
    Light.RED: (SignalState.STOP, SignalState.ARROW_STOP),
    Light.YELLOW: (SignalState.CAUTION, SignalState.ARROW_CAUTION),
    Light.GREEN: (SignalState.GO, SignalState.ARROW_GO, SignalState.FLASHING_CAUTION),
}


@dataclass(frozen=True, eq=False)
class LoggedLight:
    lane_id: int
    stop_points: Floats  # [steps, 2]; 0 where the light was not seen
    states: Ints  # [steps] of SignalState
    turn: tuple[int, int] | None = None  # its junction and phase, if it is timed and not logged

    @classmethod
    def unseen(cls, lane_id: int, steps: int) -> "LoggedLight":
        return cls(lane_id, np.zeros((steps, 2)), np.full(steps, SignalState.UNKNOWN))


def place_signals(
    lights: Sequence[LoggedLight], lanes: Sequence[Lane], index: dict[int, int]
) -> tuple[tuple[Signal, ...], list[StopSign]]:
    """The signals, and a stop sign for each flashing red. `index` maps feature ids to lanes."""
    signals, signs = [], []
    for light in lights:
        check_magnitude(light.stop_points, "a signal's stop point")
        first_seen = light.stop_points[light.stop_points.any(axis=1).argmax()]
        lane = index.get(light.lane_id) if index else _lane_at(first_seen, lanes)
        if lane is None:
            continue
        station, _ = _project(first_seen, lanes[lane])
        if light.turn is not None:
            signals.append(Signal(lane, station, junction=light.turn[0], phase=light.turn[1]))
            continue
        shown = [np.isin(light.states, states) for states in _LIGHTS.values()]
        colours = np.select(shown, list(_LIGHTS), Light.UNKNOWN)
        signals.append(Signal(lane, station, colours, stop_points=light.stop_points))
        # A sign stands for the whole log, so a few steps of flashing make none of a working light.
        if (light.states == SignalState.FLASHING_STOP).sum() > np.count_nonzero(colours):
            signs.append(StopSign(lane, station))
    return tuple(signals), signs


def place_stop_sign(
    point: Floats, named: Sequence[int] | None, lanes: Sequence[Lane]
) -> list[StopSign]:
    """A stop line on each `named` lane; if None, on those that the sign stands beside."""
    if named is not None:
        return [StopSign(lane, _project(point[:2], lanes[lane])[0]) for lane in named]
    return [StopSign(lane, 0.0) for lane in _lanes_beside(point[:2], lanes)]


def _lanes_beside(sign: Floats, lanes: Sequence[Lane]) -> list[int]:
    """Waymo starts new lanes at a stop line, and the sign stands to their right."""
    starts = np.array([lane.centre[0] for lane in lanes])
    forward = np.array([lane.centre[1] for lane in lanes]) - starts
    forward /= np.linalg.norm(forward, axis=1, keepdims=True)
    offsets = sign - starts
    on_right = forward[:, 0] * offsets[:, 1] - forward[:, 1] * offsets[:, 0] < 0
    distances = np.linalg.norm(offsets, axis=1)
    driving = np.array([lane.kind == LaneKind.DRIVING for lane in lanes])
    candidates = np.flatnonzero(driving & on_right & (distances < _SIGN_REACH))
    if not len(candidates):
        return []
    nearest = candidates[distances[candidates].argmin()]
    abreast = np.abs((starts - starts[nearest]) @ forward[nearest]) < _LINE_DEPTH
    parallel = forward @ forward[nearest] > _PARALLEL
    return [
        int(i) for i in np.flatnonzero(on_right & abreast & parallel & (distances < _LINE_WIDTH))
    ]


def _lane_at(point: Floats, lanes: Sequence[Lane]) -> int | None:
    """For maps without ids: the lane that starts at `point`, or else one that passes it."""
    to_starts = np.linalg.norm([lane.centre[0] - point for lane in lanes], axis=1)
    if to_starts.min() < _ON_LANE:
        return int(to_starts.argmin())
    distances = np.array([_project(point, lane)[1] for lane in lanes])
    return int(distances.argmin()) if distances.min() < _ON_LANE else None


def _project(point: Floats, lane: Lane) -> tuple[float, float]:
    """The station of the lane's nearest point, and the distance to it."""
    chords, offsets = np.diff(lane.centre, axis=0), point - lane.centre[:-1]
    shares = ((offsets * chords).sum(axis=1) / (chords * chords).sum(axis=1)).clip(0, 1)
    distances = np.linalg.norm(offsets - shares[:, None] * chords, axis=1)
    nearest, along = distances.argmin(), stations(lane.centre)
    station = along[nearest] + shares[nearest] * (along[nearest + 1] - along[nearest])
    return float(station), float(distances[nearest])
