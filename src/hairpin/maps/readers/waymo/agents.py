"""From Waymo's object tracks to the log of a scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.errors import InputError
from hairpin.maps.readers.limits import Limit, check_magnitude
from hairpin.maps.scene import AgentKind, Log

# Waymo's names, and its numbers, which PufferDrive keeps.
AGENT_KINDS = {key: kind for kind in AgentKind for key in (kind.name.lower(), kind + 1)}
_UNSPECIFIED_TYPES = ("unset", 0, "other", 4)
_TYPICAL_SIZES = {
    AgentKind.VEHICLE: (4.6, 2.0, 1.7),
    AgentKind.PEDESTRIAN: (0.9, 0.8, 1.7),
    AgentKind.CYCLIST: (1.8, 0.8, 1.8),
}


@dataclass(frozen=True, eq=False)
class Track:
    """One object as logged. Formats differ in what they hold where `valid` is false."""

    id: int
    type: int | str  # Waymo's number, or its name in lower case
    size: tuple[float, float, float]  # length, width, height; 0 where unknown
    positions: Floats  # [steps, 3]
    headings: Floats  # [steps]
    velocities: Floats  # [steps, 2]
    valid: Bools  # [steps]
    expert: bool = False
    goal: tuple[float, float] | None = None  # by default, the last valid position


def make_log(
    tracks: Sequence[Track],
    recorder: int | None = None,
    to_predict: Sequence[int] = (),
    scenario_id: str = "",
) -> tuple[Log | None, list[str]]:
    """The log, with its notices. Every track keeps its index, even one that is never valid."""
    if not tracks:
        return None, []
    check_steps(tracks)
    valid = np.array([track.valid for track in tracks])
    kinds = [AGENT_KINDS.get(track.type, AgentKind.VEHICLE) for track in tracks]
    sizes = np.array([track.size for track in tracks], dtype=np.float64)
    positions = _masked([track.positions for track in tracks], valid, "position")
    headings = _masked([track.headings for track in tracks], valid, "heading")
    outside = abs(headings) > np.pi
    goals = np.array([_goal(track) for track in tracks], dtype=np.float64)
    check_magnitude(sizes, "an object's size")
    notices = []
    if (valid.any(axis=1) & (sizes[:, :2] <= 0).any(axis=1)).any():
        notices.append("Objects without a length or width were given a typical one.")
    if unknown := {track.type for track in tracks} - AGENT_KINDS.keys():
        names = ", ".join(sorted(map(repr, unknown.difference(_UNSPECIFIED_TYPES))))[:200]
        named = f" ({names})" if names else ""
        notices.append(f"Objects of unknown type{named} are vehicles that only follow their logs.")
    log = Log(
        ids=np.array([track.id for track in tracks], dtype=np.int64),
        kinds=np.array(kinds, dtype=np.int64),
        sizes=np.where(sizes > 0, sizes, [_TYPICAL_SIZES[kind] for kind in kinds]),
        positions=positions,
        headings=np.where(outside, (headings + np.pi) % (2 * np.pi) - np.pi, headings),
        velocities=_masked([track.velocities for track in tracks], valid, "velocity"),
        valid=valid,
        goals=goals,
        expert=np.array([track.expert or track.type in unknown for track in tracks]),
        # Converters that drop objects write -1, or leave an index that no longer exists.
        recorder=recorder if recorder in range(len(tracks)) else None,
        to_predict=tuple(index for index in to_predict if index in range(len(tracks))),
        unwrapped_headings=headings if outside.any() else None,
        scenario_id=scenario_id,
    )
    return log, notices


def check_steps(tracks: Sequence[Track]) -> None:
    for number, track in enumerate(tracks):
        Limit.STEPS.check(steps := len(tracks[0].valid))
        if not steps:
            raise InputError("the objects have no time steps")
        shapes = [a.shape for a in (track.positions, track.headings, track.velocities, track.valid)]
        if shapes != [(steps, 3), (steps,), (steps, 2), (steps,)]:
            raise InputError(f"object {number} does not have {steps} steps of every value")


def _masked(rows: list[Floats], valid: Bools, what: str) -> Floats:
    values = np.array(rows, dtype=np.float64)
    values[~valid] = 0
    check_magnitude(values, f"an object's {what}")
    return values


def _goal(track: Track) -> tuple[float, float]:
    if not track.valid.any():
        return 0.0, 0.0
    x, y, _ = track.positions[track.valid][-1]
    return track.goal or (x, y)
