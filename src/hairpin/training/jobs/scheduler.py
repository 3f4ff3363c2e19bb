"""When jobs run, and what becomes of their results."""

import logging
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hairpin.config.schema import Config
from hairpin.evaluation.stored import SUMMARY
from hairpin.formats import read_json
from hairpin.runs.folder import RunFolder
from hairpin.sharing import shareable_text
from hairpin.training.jobs.job import SNAPSHOT, VIDEO, JobRunner
from hairpin.training.jobs.process import JobProcess, Outcomes, Task
from hairpin.training.tracking import Tracking

logger = logging.getLogger("hairpin")


class Scheduler:
    """Every job that falls due is logged once: with its figures, as failed, or as skipped.

    Nothing is started, and nothing written, until a job first falls due.
    """

    def __init__(
        self, run: RunFolder, config: Config, tracking: Tracking, steps: int, seconds: float
    ) -> None:
        self.run, self.config, self.tracking = run, config, tracking
        self.settings, self.jobs, self.inline = config.background, config.jobs, JobRunner(config)
        self.times_due = {name: job.times_due(steps, seconds) for name, job in self.jobs.items()}
        self.scratch = run.new_scratch()
        self.unfinished: dict[tuple[str, int], Task] = {}
        self.outcomes = Outcomes()
        self.evaluators: list[JobProcess] = []

    def submit_due(self, steps: int, seconds: float, snapshot: Callable[[Path], None]) -> None:
        for name, job in self.jobs.items():
            if (due := job.times_due(steps, seconds)) > self.times_due[name]:
                self.times_due[name] = due
                self._submit(name, steps, snapshot)

    def collect(self) -> bool:
        """Keep and log the results that have arrived, and say whether there were any."""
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
            self._hurry()
        while may_wait():
            time.sleep(0.05)
        for task in list(self.unfinished.values()):
            if must_stop():
                self._skip(task, "the run was stopped")
            else:
                waited = f"{self.settings.wait_seconds:g} s of background.wait_seconds"
                self._record(task, f"It was not finished when the run ended, nor after {waited}.")

    def close(self) -> None:
        for evaluator in self.evaluators:
            evaluator.close()
        for scratch in (self.scratch, *(each.scratch for each in self.evaluators)):
            shutil.rmtree(scratch, ignore_errors=True)

    def _submit(self, name: str, steps: int, snapshot: Callable[[Path], None]) -> None:
        if self.settings.mode == "process" and not self.evaluators:
            self.evaluators.append(JobProcess(self.run, self.settings.priority, self.outcomes))
        scratch = self.evaluators[0].scratch if self.evaluators else self.scratch
        if (task := self._prepare(name, steps, scratch, snapshot)) is None:
            return
        if not self.evaluators:
            self.outcomes.put((task, self.inline.attempt(name, task.folder, task.timeout)))
        elif stale := self.evaluators[0].take_place(task):
            self._skip(stale, "there were newer weights before it had processor time")

    def _prepare(
        self, name: str, steps: int, scratch: Path, snapshot: Callable[[Path], object]
    ) -> Task | None:
        task = Task(name, steps, scratch / f"{name}-{steps}", self.jobs[name].timeout_seconds)
        self.unfinished[name, steps] = task
        try:
            task.folder.mkdir(parents=True)
            snapshot(task.folder / SNAPSHOT)
        except OSError as error:
            self.outcomes.put((task, f"Its weights could not be written: {error}."))
            return None
        return task

    def _hurry(self) -> None:
        """Give unfinished jobs to a new process of normal priority, since none may raise its own.

        The job that the old process has begun comes last, and the first to finish it counts.
        """
        waiting = self.evaluators[0].take_back()
        begun = [task for task in self.unfinished.values() if task not in waiting]
        self.evaluators.append(evaluator := JobProcess(self.run, "normal", self.outcomes))
        for old in (*waiting, *begun):
            snapshot = partial(shutil.copyfile, old.folder / SNAPSHOT)
            if task := self._prepare(old.name, old.steps, evaluator.scratch, snapshot):
                evaluator.add(task)

    def _skip(self, task: Task, cause: str) -> None:
        del self.unfinished[task.name, task.steps]
        shutil.rmtree(task.folder, ignore_errors=True)
        logger.info("The %s job for step %s was skipped: %s.", task.name, f"{task.steps:,}", cause)
        self.tracking.log(task.steps, {f"{task.name}/skipped": 1})

    def _record(self, task: Task, error: str | None) -> None:
        if self.unfinished.pop((task.name, task.steps), None) is None:
            return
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
            error = shareable_text(error, self.config.model_dump(mode="json"), [self.run.path])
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
