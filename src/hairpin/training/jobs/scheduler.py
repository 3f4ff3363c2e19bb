"""When scheduled jobs run, and what becomes of their results."""

import logging
import queue
import shutil
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

from hairpin.config.schema import Config
from hairpin.distributed.process import CallError, ChildProcess, describe_error
from hairpin.evaluation.stored import SUMMARY
from hairpin.formats import read_json
from hairpin.runs.folder import RunFolder
from hairpin.sharing import redact_text
from hairpin.training.jobs.job import SNAPSHOT, VIDEO, JobRunner, run_job
from hairpin.training.tracking import Tracking

logger = logging.getLogger("hairpin")


class Task(NamedTuple):
    """A job that has fallen due. Its `folder` holds the snapshot of the weights."""

    name: str
    steps: int
    folder: Path
    timeout: float


Outcomes = queue.SimpleQueue[tuple[Task, Path | str]]
"""Each task that has ended comes with the folder of its results, or with what went wrong."""


class JobProcess:
    """A child process, and a thread that gives it the waiting tasks in their order."""

    def __init__(self, run: RunFolder, scratch: Path, priority: str, outcomes: Outcomes) -> None:
        self.run, self.child, self.outcomes = run, ChildProcess(scratch, priority), outcomes
        self.waiting: dict[Hashable, Task] = {}
        self.changed = threading.Condition()
        self.thread = threading.Thread(target=self._work, name="hairpin-jobs", daemon=True)
        self.thread.start()

    def put(self, key: Hashable, task: Task) -> Task | None:
        """Queue a task. If one of its `key` is waiting, take that one's place and return it."""
        with self.changed:
            replaced, self.waiting[key] = self.waiting.get(key), task
            self.changed.notify()
        return replaced

    def close(self) -> None:
        with self.changed:
            self.child.kill()
            self.changed.notify()
        # Even to die, a process of low priority must wait for processor time.
        if self.child.priority == "normal":
            self.thread.join()

    def _work(self) -> None:
        while task := self._next_task():
            out = task.folder / self.child.priority  # a process of another may have the same task
            arguments = {"run": self.run.path.resolve(), "name": task.name, "out": out}
            try:
                self.child.call(run_job, arguments, task.timeout)
                self.outcomes.put((task, out))
            except (CallError, OSError) as error:
                cause, priority = describe_error(error), self.child.priority
                if cause.startswith("It timed out") and priority != "normal":
                    hint = f"At background.priority {priority}, it may have had little of them."
                    cause = cause.replace(" s.", f" s. {hint}", 1)
                self.outcomes.put((task, cause))
        self.child.close()

    def _next_task(self) -> Task | None:
        with self.changed:
            self.changed.wait_for(lambda: self.waiting or self.child.is_killed)
            return None if self.child.is_killed else self.waiting.pop(next(iter(self.waiting)))


class Scheduler:
    """Every job that falls due is logged once: with its metrics, as failed, or as skipped.

    Nothing is started, and nothing written, until a job first falls due.
    """

    def __init__(
        self, run: RunFolder, config: Config, tracking: Tracking, steps: int, seconds: float
    ) -> None:
        self.run, self.config, self.tracking = run, config, tracking
        self.settings, self.jobs, self.inline = config.background, config.jobs, JobRunner(config)
        self.times_due = {name: job.times_due(steps, seconds) for name, job in self.jobs.items()}
        self.scratch, self.outcomes = run.new_scratch(), Outcomes()
        self.unfinished: list[Task] = []
        self.processes: list[JobProcess] = []

    def submit_due(self, steps: int, seconds: float, snapshot: Callable[[Path], None]) -> None:
        """Begin the jobs that have fallen due. `snapshot` writes the weights to a path."""
        for name, job in self.jobs.items():
            if (due := job.times_due(steps, seconds)) > self.times_due[name]:
                self.times_due[name] = due
                folder = self.scratch / f"{name}-{steps}"
                self._submit(Task(name, steps, folder, job.timeout_seconds), snapshot)

    def collect(self) -> bool:
        """Store and log the results that have arrived, and say whether there were any."""
        arrived = not self.outcomes.empty()
        while not self.outcomes.empty():
            self._record(*self.outcomes.get())
        return arrived

    def finish(self, must_stop: Callable[[], bool]) -> None:
        """Give unfinished jobs a bounded time. Those that outlast it are recorded as failed."""
        deadline = time.monotonic() + self.settings.wait_seconds

        def may_wait() -> bool:
            self.collect()
            return bool(self.unfinished) and time.monotonic() < deadline and not must_stop()

        if self.settings.priority != "normal" and may_wait():
            self._raise_priority()
        while may_wait():
            time.sleep(0.05)
        for task in list(self.unfinished):
            if must_stop():
                self._skip(task, "the run was stopped")
            else:
                waited = f"{self.settings.wait_seconds:g} s of background.wait_seconds"
                self._record(task, f"It was not finished when the run ended, nor after {waited}.")

    def close(self) -> None:
        for process in self.processes:
            process.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _start_process(self, priority: str) -> JobProcess:
        self.processes.append(JobProcess(self.run, self.scratch, priority, self.outcomes))
        return self.processes[-1]

    def _submit(self, task: Task, snapshot: Callable[[Path], None]) -> None:
        self.unfinished.append(task)
        try:
            task.folder.mkdir(parents=True)
            snapshot(task.folder / SNAPSHOT)
        except OSError as error:
            self.outcomes.put((task, f"Its weights could not be written: {error}."))
            return
        if self.settings.mode == "inline":
            try:
                self.inline.run(task.name, out := task.folder / "inline", task.timeout)
                self.outcomes.put((task, out))
            except Exception as error:  # noqa: BLE001 (it is reported, and training goes on)
                self.outcomes.put((task, describe_error(error)))
            return
        process = (
            self.processes[0] if self.processes else self._start_process(self.settings.priority)
        )
        if stale := process.put(task.name, task):
            self._skip(stale, "there were newer weights before it had processor time")

    def _raise_priority(self) -> None:
        """Give unfinished jobs to a new process of normal priority, since none may raise its own.

        The job that the old process has begun comes last, and the first to finish it counts.
        """
        old, new = self.processes[0], self._start_process("normal")
        with old.changed:
            waiting, old.waiting = list(old.waiting.values()), {}
        for task in dict.fromkeys([*waiting, *self.unfinished]):
            new.put(task, task)

    def _skip(self, task: Task, cause: str) -> None:
        self.unfinished.remove(task)
        shutil.rmtree(task.folder, ignore_errors=True)
        logger.info("The %s job for step %s was skipped: %s.", task.name, f"{task.steps:,}", cause)
        self.tracking.log(task.steps, {f"{task.name}/skipped": 1})

    def _record(self, task: Task, outcome: Path | str) -> None:
        if task not in self.unfinished:
            return
        self.unfinished.remove(task)
        stored = self.run.job_result(task.name, task.steps)
        shutil.rmtree(stored, ignore_errors=True)  # from before a kill, if it is there
        try:
            stored.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(outcome, Path):
                self._log_result(task, outcome.rename(stored))
            else:
                self._log_failure(task, outcome, stored)
        except OSError as cause:
            logger.warning("The result of the %s job could not be kept: %s", task.name, cause)
        shutil.rmtree(task.folder, ignore_errors=True)

    def _log_failure(self, task: Task, error: str, folder: Path) -> None:
        error = redact_text(error, self.config.model_dump(mode="json"), [self.run.path])
        logger.warning("The %s job for step %s failed. %s", task.name, f"{task.steps:,}", error)
        self.tracking.log(task.steps, {f"{task.name}/failed": 1})
        folder.mkdir()
        (folder / "error.txt").write_text(error, encoding="utf-8")

    def _log_result(self, task: Task, folder: Path) -> None:
        name, summary = task.name, read_json(folder / SUMMARY)
        means = {key: x["mean"] for key, x in summary["metrics"].items() if x["mean"] is not None}
        metrics = {**means, "episodes": summary["episodes"], "seconds": summary["seconds"]}
        videos = {f"{name}/video": folder / VIDEO} if (folder / VIDEO).exists() else {}
        self.tracking.log(task.steps, {f"{name}/{key}": x for key, x in metrics.items()}, videos)
        shown = [f"{key} {x:.3f}" for key, x in means.items()][:2] + list(map(str, videos.values()))
        logger.info("%s at step %s: %s", name, f"{task.steps:,}", ", ".join(shown))
