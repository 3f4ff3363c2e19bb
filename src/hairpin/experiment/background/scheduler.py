"""When jobs run, and what becomes of their results."""

import logging
import queue
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hairpin.experiment.background import worker
from hairpin.experiment.background.child import Child
from hairpin.experiment.background.jobs import SNAPSHOT, VIDEO, JobRunner
from hairpin.experiment.kept import SUMMARY
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups.config import Config
from hairpin.experiment.training.tracking import Tracking
from hairpin.formats import read_json

logger = logging.getLogger("hairpin")


class Task(NamedTuple):
    name: str
    steps: int
    folder: Path
    """Holds the snapshot, and then the results."""


class Scheduler:
    """Its methods are for the training thread. Another feeds tasks to the evaluator, one by one.

    Nothing is started, and nothing written, until a job first falls due.
    """

    def __init__(
        self, run: RunFolder, config: Config, tracking: Tracking, steps: int, seconds: float
    ) -> None:
        self.run, self.settings, self.jobs = run, config.background, config.jobs
        self.tracking, self.inline = tracking, JobRunner(config)
        self.times_due = {name: job.times_due(steps, seconds) for name, job in self.jobs.items()}
        self.scratch = run.new_scratch()
        self.waiting: dict[str, Task] = {}
        self.closing, self.changed = False, threading.Condition()
        self.outcomes: queue.SimpleQueue[tuple[Task, str | None]] = queue.SimpleQueue()
        self.evaluator: Child | None = None
        self.feeder = threading.Thread(target=self._feed, name="hairpin-jobs", daemon=True)

    def submit_due(self, steps: int, seconds: float, snapshot: Callable[[Path], None]) -> None:
        for name, job in self.jobs.items():
            if (due := job.times_due(steps, seconds)) > self.times_due[name]:
                self.times_due[name] = due
                task = Task(name, steps, self.scratch / f"{name}-{steps}")
                try:
                    self._submit(task, snapshot)
                except OSError as error:
                    self.outcomes.put((task, f"Its weights could not be written: {error}."))

    def collect(self) -> bool:
        """Keep and log the results that have arrived, and say whether there were any."""
        arrived = not self.outcomes.empty()
        while not self.outcomes.empty():
            self._record(*self.outcomes.get())
        return arrived

    def finish(self, must_stop: Callable[[], bool]) -> None:
        """Give unfinished jobs a bounded time. Those that outlast it are recorded as failed."""
        self._take_no_more()
        deadline = time.monotonic() + self.settings.wait_seconds
        while self.feeder.is_alive() and time.monotonic() < deadline and not must_stop():
            self.feeder.join(0.05)
            self.collect()
        self.collect()
        self._stop_feeder()
        while not self.outcomes.empty():
            task, error = self.outcomes.get()
            if error is None or not must_stop():
                self._record(task, error and "It was not finished when the run ended.")

    def close(self) -> None:
        self._stop_feeder()
        if self.evaluator is not None:
            self.evaluator.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _submit(self, task: Task, snapshot: Callable[[Path], None]) -> None:
        if self.settings.mode == "process" and self.evaluator is None:
            command = [worker.__name__, str(self.run.path.resolve())]
            self.evaluator = Child(command, self.scratch, self.settings.priority)
            self.feeder.start()
        task.folder.mkdir(parents=True)
        snapshot(task.folder / SNAPSHOT)
        if self.evaluator is None:
            timeout = self.jobs[task.name].timeout_seconds
            self.outcomes.put((task, self.inline.attempt(task.name, task.folder, timeout)))
            return
        with self.changed:
            # Newer weights take over the older ones' place in the queue.
            stale, self.waiting[task.name] = self.waiting.get(task.name), task
            self.changed.notify()
        if stale is not None:
            shutil.rmtree(stale.folder)

    def _feed(self) -> None:
        assert self.evaluator is not None
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.waiting or self.closing)
                if not self.waiting:
                    return
                task = self.waiting.pop(next(iter(self.waiting)))
            timeout = self.jobs[task.name].timeout_seconds
            try:
                error = self.evaluator.attempt(task.name, task.folder, timeout)
            except OSError:
                error = traceback.format_exc()
            self.outcomes.put((task, error))

    def _take_no_more(self) -> None:
        with self.changed:
            self.closing = True
            self.changed.notify()

    def _stop_feeder(self) -> None:
        self._take_no_more()
        if self.evaluator is not None:
            self.evaluator.abandon()
            self.feeder.join()

    def _record(self, task: Task, error: str | None) -> None:
        try:
            self._keep_and_log(task, error)
        except OSError as cause:
            logger.warning("The result of the %s job could not be kept: %s", task.name, cause)

    def _keep_and_log(self, task: Task, error: str | None) -> None:
        name, steps = task.name, task.steps
        kept = self.run.job_result(name, steps)
        shutil.rmtree(kept, ignore_errors=True)  # from before a kill, if it is there
        kept.parent.mkdir(parents=True, exist_ok=True)
        if error is not None:
            logger.warning("The %s job for step %s failed. %s", name, f"{steps:,}", error)
            self.tracking.log(steps, {f"{name}/failed": 1})
            shutil.rmtree(task.folder, ignore_errors=True)
            kept.mkdir()
            (kept / "error.txt").write_text(error, encoding="utf-8")
            return
        (task.folder / SNAPSHOT).unlink()
        task.folder.rename(kept)
        summary = read_json(kept / SUMMARY)
        means = {key: x["mean"] for key, x in summary["metrics"].items() if x["mean"] is not None}
        figures = {**means, "episodes": summary["episodes"], "seconds": summary["seconds"]}
        videos = {f"{name}/video": kept / VIDEO} if (kept / VIDEO).exists() else {}
        self.tracking.log(steps, {f"{name}/{key}": x for key, x in figures.items()}, videos)
        shown = [f"{key} {x:.3f}" for key, x in means.items()][:2] + list(map(str, videos.values()))
        logger.info("%s at step %s: %s", name, f"{steps:,}", ", ".join(shown))
