"""The report's way to the stop lines, until it reads the world view."""

from hairpin.sim.task import Task


class Lights:
    def __init__(self, task: Task) -> None:
        self.stops, self.shown = task.stop_lines, task.signal_states
