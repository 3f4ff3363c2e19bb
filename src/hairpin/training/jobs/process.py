"""A child process that evaluates snapshots, and the thread that feeds it its tasks."""

import queue
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

from hairpin.distributed.child import Child
from hairpin.runs.folder import RunFolder
from hairpin.training.jobs import worker


class Task(NamedTuple):
    name: str
    steps: int
    folder: Path
    """Holds the snapshot, and then the results."""
    timeout: float


Outcomes = queue.SimpleQueue[tuple[Task, str | None]]
"""Each task that has ended, with what went wrong if anything did."""


class JobProcess:
    """Does tasks one by one, in the order given. Their folders lie in its `scratch`."""

    def __init__(self, run: RunFolder, priority: str, outcomes: Outcomes) -> None:
        self.scratch, self.outcomes = run.new_scratch(), outcomes
        self.child = Child([worker.__name__, str(run.path.resolve())], self.scratch, priority)
        self.waiting: list[Task] = []
        self.closing, self.changed = False, threading.Condition()
        self.feeder = threading.Thread(target=self._feed, name="hairpin-jobs", daemon=True)
        self.feeder.start()

    def add(self, task: Task) -> None:
        with self.changed:
            self.waiting.append(task)
            self.changed.notify()

    def take_place(self, task: Task) -> Task | None:
        """Put a task in the place of a waiting one of its name, if any, and return that one."""
        with self.changed:
            for index, older in enumerate(self.waiting):
                if older.name == task.name:
                    self.waiting[index] = task
                    return older
        self.add(task)
        return None

    def take_back(self) -> list[Task]:
        """Return the tasks that have not begun, which it will then not do."""
        with self.changed:
            taken, self.waiting = self.waiting, []
        return taken

    def close(self) -> None:
        with self.changed:
            self.closing = True
            self.changed.notify()
        self.child.abandon()
        # Even to die, a process of low priority must wait for processor time.
        if self.child.priority == "normal":
            self.feeder.join()

    def _feed(self) -> None:
        while task := self._next():
            try:
                error = self.child.attempt(task.name, task.folder, task.timeout)
            except OSError:
                error = traceback.format_exc()
            self.outcomes.put((task, error))
        self.child.close()

    def _next(self) -> Task | None:
        with self.changed:
            self.changed.wait_for(lambda: self.waiting or self.closing)
            return None if self.closing else self.waiting.pop(0)
