"""What the stop lines of each world show, for whatever draws them."""

import numpy as np

from hairpin.arrays import Ints
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Table, rows_of
from hairpin.sim.task import Task
from hairpin.sim.traffic.stops import STOP, showing, stop_lines
from hairpin.sim.traffic.task import Traffic


class Lights:
    def __init__(self, task: Task) -> None:
        self.traffic = task if isinstance(task, Traffic) else None
        lines = self.traffic.map.stops if self.traffic else task.map_tables.table(stop_lines, STOP)
        self.worlds, self.stops = task.worlds, Table(lines.rows, lines.starts)
        self.most = int(np.diff(self.stops.starts).max())

    def shown(self, span: slice, ticks_ago: int = 0) -> Ints:
        """[worlds, most] a Light or SIGN for each of the scene's `stops`, in their order."""
        worlds = self.worlds[span]
        shown = np.zeros((len(worlds), self.most), np.uint8)
        if (traffic := self.traffic) is not None:
            then = worlds.copy()
            then["tick"] = np.maximum(then["tick"] - ticks_ago, 0)
            episodes = traffic.crowd.episodes[span]
            _look_up(then, episodes, self.stops, traffic.map.lights, traffic.rules, shown)
        return shown


@kernel
def _look_up(
    worlds: Records, episodes: Records, stops: Table, logged: Table, rules: Record, out: Ints
) -> None:
    for w in range(len(worlds)):
        lines = rows_of(stops, worlds[w].scene)
        for index in range(len(lines)):
            out[w, index] = showing(lines[index], worlds[w], episodes[w], logged, rules)
