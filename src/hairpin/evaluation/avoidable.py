"""Telling the failures that a driver could have avoided from those that say nothing about it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from hairpin.arrays import Bools
from hairpin.config.sim.simulator import SimSettings
from hairpin.evaluation.rollout import CUT_SHORT, Assignment
from hairpin.maps.scene import Scene
from hairpin.runs.records import UNAVOIDABLE, EpisodeRecord
from hairpin.sim.map_tables import MapTables
from hairpin.sim.scenarios.careful import Style
from hairpin.sim.scenarios.task import ScenarioTask

_STYLES = (Style(), Style(0.3, swerves_first=True), Style(pace=0.65), Style(1.0, pace=0.4))
_MOST_WORLDS = 256
_NOT_COUNTED = {"success", "collision", "at_fault", "offroad"}


class ReferenceDrivers:
    """These drivers see the whole state, and have the policy's car. They act at every tick."""

    def __init__(self, scenes: Sequence[Scene], sim: SimSettings, worlds: int) -> None:
        traffic = sim.traffic.model_copy(update={"discrete": None})
        self.task = ScenarioTask(MapTables(scenes), min(worlds, _MOST_WORLDS), traffic, sim.car, 1)

    def set_unavoidable_apart(
        self, records: list[EpisodeRecord], plan: Sequence[Assignment]
    ) -> list[EpisodeRecord]:
        """Give each failure that none of them avoids an outcome of its own, and no verdict."""
        failed = {each.episode for each in records if each.outcome not in ("success", CUT_SHORT)}
        left, size = [each for each in plan if each.episode in failed], len(self.task.worlds)
        for style in _STYLES:
            waves = (left[first : first + size] for first in range(0, len(left), size))
            left = [each for wave in waves for each in compress(wave, ~self._drive(wave, style))]
        apart = {each.episode for each in left}
        return [_set_apart(each) if each.episode in apart else each for each in records]

    def _drive(self, wave: Sequence[Assignment], style: Style) -> Bools:
        """Return whether a driver passes each of the episodes."""
        task, span, passed = self.task, slice(0, len(wave)), np.zeros(len(wave), bool)
        _, task.worlds["scene"][span], task.worlds["seed"][span] = zip(*wave, strict=True)
        is_over = task.play.drives["is_over"]
        is_over.fill(True)
        task.begin(span, ~passed)
        while not is_over.all():
            task.report.view(np.uint8).fill(0)
            task.advance(span, task.careful_controls(style)[span])
            passed |= task.report["success"][span, 0]
        return passed


def _set_apart(record: EpisodeRecord) -> EpisodeRecord:
    watched = tuple(name for name in record.watched if name not in _NOT_COUNTED)
    return replace(record, outcome=UNAVOIDABLE, success=None, watched=watched)
