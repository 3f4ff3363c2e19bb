"""Harsh time, jerk and the distance beside the human's, from positions alone.

Positions are the one thing that a log and a simulated car have in common. A log's are noisy, and
differences over half a second smooth that away.
"""

from collections.abc import Sequence

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.task import Traffic

HARSH = 3.0  # m/s²
_SPAN = 5  # ticks between the positions that are differenced
_LEAST_JUMP = 0.5  # metres beyond those driven, which show that an agent was put elsewhere


def observe_motion(sim: Simulator, agents: Ints) -> "MotionObserver | None":
    return MotionObserver(sim, agents) if isinstance(sim.task, Traffic) else None


class MotionObserver:
    def __init__(self, sim: Simulator, agents: Ints) -> None:
        self.task, self.repeat = sim.task, sim.settings.action_repeat
        self.at = np.divmod(agents, sim.task.slots)
        self.humans = [sim.view(world).logged_path(slot) for world, slot in np.transpose(self.at)]
        self.positions: list[Floats] = []
        self.driven = np.zeros(len(agents), np.float32)
        self.last = np.full((len(agents), 2), np.nan, np.float32)
        self.unknown_until = np.zeros(len(agents), int)

    def observe(self, running: Bools) -> None:
        bodies, report = self.task.bodies, self.task.report
        now = np.column_stack([bodies["x"][self.at], bodies["y"][self.at]])
        metres = report["distance"][self.at] - self.driven
        # One that has just left is no longer present, but it drove to where it is.
        known = running & (bodies["present"][self.at] | (metres > 0))
        if tick := len(self.positions) * self.repeat:  # an episode may end within a step
            known &= report["step_seconds"][self.at] > (self.repeat - 0.5) * TICK_SECONDS
        now[~known] = np.nan
        # Leaving out a span after a jump keeps any difference from reaching across it.
        self.unknown_until[_lengths(now - self.last) > metres + _LEAST_JUMP] = tick + _SPAN
        self.last, self.driven = now.copy(), self.driven + metres
        now[tick < self.unknown_until] = np.nan
        self.positions.append(now)

    def measure(self, records: Sequence[EpisodeRecord]) -> list[dict[str, float]]:
        paths = np.stack(self.positions)
        groups = [*motion_totals(_at_ticks(paths, self.repeat)), self._beside_humans(paths)]
        totals: list[dict[str, float]] = [{} for _ in records]
        for judged, columns in groups:
            for name, values in columns.items():
                for index in np.flatnonzero(judged):
                    totals[index][name] = float(values[index])
        return totals

    def _beside_humans(self, paths: Floats) -> tuple[Bools, dict[str, Floats]]:
        """Total the metres of each agent and of its human, over the steps that both have."""
        logged = np.full(paths.shape, np.nan)
        for index, human in enumerate(self.humans):
            if human is not None:
                path = np.where(human.valid[:, None], human.positions, np.nan)
                path = path[human.now :: self.repeat][: len(paths)]
                logged[: len(path), index] = path
        own, human_own = (_lengths(np.diff(each, axis=0)) for each in (paths, logged))
        both = np.isfinite(own + human_own)
        return both.sum(axis=0) > 0, {
            "compared_distance": _total(own, both),
            "human_distance": _total(human_own, both),
        }


def motion_totals(paths: Floats) -> list[tuple[Bools, dict[str, Floats]]]:
    """Total the harsh seconds and the jerk of `paths` [ticks, n, 2], which are NaN where unknown.

    Each group of totals [n] comes with the paths that were long enough to give it.
    """

    def differentiate(values: Floats) -> Floats:
        return (values[_SPAN:] - values[:-_SPAN]) / (_SPAN * TICK_SECONDS)

    def seconds(when: Bools) -> Floats:
        return np.asarray(when.sum(axis=0) * TICK_SECONDS)

    vectors = differentiate(differentiate(paths))
    accelerations, jerks = _lengths(vectors), _lengths(differentiate(vectors))
    harsh = {"harsh_seconds": seconds(accelerations > HARSH)}
    harsh["harsh_judged_seconds"] = seconds(np.isfinite(accelerations))
    jerk = {"jerk_integral": _total(jerks, np.isfinite(jerks)) * TICK_SECONDS}
    jerk["jerk_judged_seconds"] = seconds(np.isfinite(jerks))
    return [(harsh["harsh_judged_seconds"] > 0, harsh), (jerk["jerk_judged_seconds"] > 0, jerk)]


def _at_ticks(paths: Floats, repeat: int) -> Floats:
    """Fill in the ticks between steps by cubics, which are exact under a steady acceleration."""
    if repeat == 1:
        return paths
    padded = np.pad(paths, [(1, 2), (0, 0), (0, 0)], constant_values=np.nan)
    around = np.stack([padded[first : first + len(paths)] - paths for first in range(4)])
    cubics = np.vander(np.arange(1, repeat) / repeat, 4) @ np.linalg.inv(np.vander([-1, 0, 1, 2]))
    between = paths + (cubics[..., None, None, None] * around).sum(axis=1)
    return np.stack([paths, *between], axis=1).reshape(-1, *paths.shape[1:])


def _total(values: Floats, where: Bools) -> Floats:
    """Add up each column in order, so that its rounding does not depend on the other columns."""
    return np.asarray(sum(np.where(where, values, 0), np.zeros(values.shape[1])))


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2))
