"""The training loop: budget, metrics, checkpoints and resumable state around a learner."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from hairpin.algorithms.base import ChangedDataError, DivergedError, Learner
from hairpin.config.schema import Config
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.statistics import share_estimate
from hairpin.policy.checkpoint import save_checkpoint
from hairpin.policy.network import weights_sha256
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.folder import RunFolder
from hairpin.training.interrupts import deferred_interrupts
from hairpin.training.jobs.scheduler import Scheduler
from hairpin.training.selection import Candidate, CutShortError, Selection
from hairpin.training.tracking import Tracking

logger = logging.getLogger("hairpin")

# Under `minutes`, the shares of the run that screens and the finalists' trial aim to stay within,
# and the most that a single screen may take in a run too short for those.
_SCREENING_SHARE, _FINALS_SHARE, _LONGEST_SCREEN = 0.03, 0.05, 0.13
_SAVING_SECONDS, _UNTIMED_SCREEN_SECONDS = 0.2, 3.6
_SAVED = ("share", "saved_at", "checkpoints_due", "trained", "finished")


@dataclass(frozen=True)
class Progress:
    activity: str
    """This is `training`, `validating`, or at the very end `waiting for evaluations`."""
    share: float
    """The share of the budget that is spent, from 0 to 1."""
    steps: int
    steps_per_second: float
    seconds_left: float
    episode_return: float | None
    validation: dict[str, float]
    """The metrics of the latest checkpoint to have been validated."""
    stage: str = ""
    """This is `teacher`, `student` or `clone` in the stages before PPO, and else empty."""


@dataclass(frozen=True)
class TrainingResult:
    run: Path
    steps: int
    seconds: float
    """The time of training and validation, summed over every resumption."""
    steps_per_second: float
    weights_sha256: str
    """The hash of the final weights."""
    best_steps: int
    validation: dict[str, float]
    """The best checkpoint's number of validation episodes, and their means."""
    interrupted: bool
    """Whether a signal stopped the run before it had finished, its test included."""
    conclusion: dict[str, Any] = field(default_factory=dict)
    """The algorithm's own final metrics, such as a residual's comparison with its base."""
    test: dict[str, Any] = field(default_factory=dict)
    """The summary of the best checkpoint's test, with its `verdict`."""
    unmet: list[str] = field(default_factory=list)
    """The rules of `test.require`, unless the test has been run and passed."""


class Trainer:
    def __init__(
        self,
        run: RunFolder,
        config: Config,
        learner: Learner,
        policy: NetworkPolicy,
        selection: Selection,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self.run, self.config, self.learner, self.policy = run, config, learner, policy
        self.selection, self.on_progress = selection, on_progress
        self.budget = 60 * config.minutes if config.minutes else None
        self.share = self.saved_at = self.iteration_seconds = 0.0
        self.checkpoints_due, self.trained, self.finished = 0, False, False
        self.episode_return: float | None = None
        self.origin = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.origin

    def train(self) -> TrainingResult:
        """Train from the start, or from the state saved in the run folder."""
        self._restore()
        if self.finished:
            logger.info("%s had already finished.", self.run.path)
            self._write_state()  # the last process may have been cut short while writing it
            return self._make_result(interrupted=False)
        with closing(Tracking(self.run, self.config)) as self.tracking:
            now = self.learner.steps, self.saved_at
            jobs = Scheduler(self.run, self.config, self.tracking, *now)
            with closing(jobs) as self.jobs, deferred_interrupts() as self.interrupt:
                while not (self.trained or self.interrupt.is_set()):
                    self._iterate()
                self._finish()
        return self._make_result(self.interrupt.is_set())

    def _finish(self) -> None:
        def must_stop() -> bool:
            self._report_progress("waiting for evaluations")
            return self.interrupt.is_set()

        self._save_checkpoint(screen=False)
        is_validated = not self.config.is_cloned_from_tubs
        if self.trained and is_validated:
            self._validate(self.selection.try_finalists)
        self.finished = self.trained and not self.interrupt.is_set()
        if self.finished and is_validated:
            self._log_finals()
        self._save()
        self.jobs.finish(must_stop)
        self._write_state()  # without the wait, which is not part of the run's time

    def _iterate(self) -> None:
        began, steps = self.seconds, self.config.steps
        try:
            metrics = self.learner.iterate(self.share, steps and steps - self.learner.steps)
        except DivergedError as error:
            saved = self.selection.candidates
            last = f"{self.run.checkpoint(saved[-1].steps)} is intact" if saved else "none was made"
            raise HairpinError(
                f"{error} Training stopped at step {self.learner.steps:,}. Last good checkpoint: "
                f"{last}."
            ) from error
        self.iteration_seconds = self.seconds - began
        self.episode_return = metrics.get("rollout/ep_rew_mean")
        clock = {
            "time/fps": self.learner.steps / self.seconds,
            "time/iterations": self.learner.iterations,
            "time/time_elapsed": self.seconds,
            "time/total_timesteps": self.learner.steps,
        }
        self.tracking.log(self.learner.steps, metrics | clock)
        self._update_progress()
        self._report_progress("training")
        stage = self.learner.stage
        has_policy = not self.trained and stage != "teacher"
        if has_policy:
            self.jobs.submit_due(self.learner.steps, self.seconds, self._save_policy)
        has_results = self.jobs.collect()  # which resuming would drop, unless a state follows them
        settings = self.config.checkpoint
        due = int(self.share * settings.count)
        due = self.learner.steps // settings.every_steps if settings.every_steps else due
        is_due, self.checkpoints_due = due > self.checkpoints_due, max(due, self.checkpoints_due)
        if is_due and has_policy:
            # A student improves steadily, so it is not worth trying until it has finished.
            self._save_checkpoint(screen=not stage and self._has_time_to_screen())
            self._update_progress()
        elif has_results or self.seconds - self.saved_at >= settings.state_seconds:
            self._save()

    def _has_time_to_screen(self) -> bool:
        seconds = self.selection.seconds + self.selection.wave_seconds
        return self.budget is None or seconds < _SCREENING_SHARE * self.budget

    def _update_progress(self) -> None:
        """Under `minutes`, learning ends in time for the finalists' trial."""
        if self.budget is None:
            assert self.config.steps is not None
            self.share = self.learner.steps / self.config.steps
        else:
            learning = self.budget - self._finals_seconds(self.budget)
            self.share = max(self.share, (self.seconds + self.iteration_seconds) / learning)
        self.trained = self.share >= 1 or self.learner.is_done

    def _finals_seconds(self, budget: float) -> float:
        saving, wave = min(_SAVING_SECONDS, _FINALS_SHARE * budget), self.selection.wave_seconds
        if wave > _LONGEST_SCREEN * budget:
            return saving
        trial = min(self.selection.seconds_needed or math.inf, _FINALS_SHARE * budget)
        screen = 1.2 * wave or min(_UNTIMED_SCREEN_SECONDS, _LONGEST_SCREEN * budget)
        return max(trial, screen) + saving

    def _save_policy(self, path: Path) -> None:
        save_checkpoint(path, self.policy, self.learner.steps)

    def _save_checkpoint(self, screen: bool) -> None:
        path = self.run.checkpoint(self.learner.steps)
        path.parent.mkdir(exist_ok=True)
        self._save_policy(path)
        candidate = self.selection.add(self.learner.steps, is_last=self.trained)
        if screen and not self.config.is_cloned_from_tubs:
            self._validate(partial(self.selection.screen, candidate), _LONGEST_SCREEN)
            if candidate.waves:
                self._log_validation(candidate, "Checkpoint")
        self._save()

    def _validate(self, work: Callable[[Callable[[], bool]], None], share: float = 1.0) -> None:
        """Under `minutes`, it is cut short after `share` of them, or at their end."""
        budget = self.budget or math.inf
        deadline = min(self.seconds + share * budget, budget - _SAVING_SECONDS)

        def must_stop() -> bool:
            self._report_progress("validating")
            return self.interrupt.is_set() or self.seconds > deadline

        with suppress(CutShortError):
            work(must_stop)

    def _log_finals(self) -> None:
        """The best comes last, and the others only if the trial told something new of them."""
        best = self.selection.best
        if best is None or not best.waves:
            logger.info("There was no time to validate the last checkpoint. It stands as the best.")
            return
        for each in self.selection.candidates:
            if each is not best and (len(each.waves) > 1 or each.is_last):
                self._log_validation(each, "Finalist")
        self._log_validation(best, "Best")

    def _log_validation(self, candidate: Candidate, title: str) -> None:
        metrics = candidate.metrics()
        logged = {"episodes": candidate.episodes, **metrics}
        means = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        outcomes = candidate.readings().get("success")
        if outcomes and self.config.env.capabilities.is_real_time:
            share = share_estimate(outcomes, range(len(outcomes)))  # few, so a mean would mislead
            logged |= {"success_low": share.low, "success_high": share.high}
            means += f"; success is between {share.low:.2f} and {share.high:.2f}"
        self.tracking.log(candidate.steps, {f"validation/{k}": v for k, v in logged.items()})
        steps = f"{candidate.steps:,}"
        logger.info("%s at step %s: %s (%d episodes)", title, steps, means, candidate.episodes)

    def _report_progress(self, activity: str) -> None:
        if self.on_progress is None or self.interrupt.is_set():  # the terminal may have closed
            return
        seconds, steps = self.saved_at if self.finished else self.seconds, self.learner.steps
        share = min(seconds / self.budget if self.budget else self.share, 1.0)
        left = seconds * (1 - share) / max(share, 1e-9)
        tried = [each for each in self.selection.candidates if each.waves]
        latest = tried[-1].metrics() if tried else {}
        rate = steps / seconds
        news = self.episode_return, latest, self.learner.stage
        self.on_progress(Progress(activity, share, steps, rate, left, *news))

    def _save(self) -> None:
        self.saved_at = self.seconds
        self._write_state()

    def _write_state(self) -> None:
        learner, tensors = self.learner.save_state()
        loop = {name: getattr(self, name) for name in _SAVED}
        header = {"loop": loop, "learner": learner, "selection": self.selection.save_state()}
        self.run.save_state(header, tensors)
        self.selection.publish(self.finished)

    def _restore(self) -> None:
        if (saved := self.run.rewind()) is not None:
            header, tensors = saved
            try:
                self.learner.load_state(header["learner"], tensors)
                self.selection.load_state(header["selection"])
                for name in _SAVED:
                    setattr(self, name, header["loop"][name])
            except ChangedDataError as error:
                remedy = f"Restore that, or train a new run with --from {self.run.path}."
                raise InputError(f"{error} {remedy}") from error
            except (LookupError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(
                    f"The saved state does not fit {self.run.config_file} "
                    f"({' '.join(str(error).split())[:200]}). Undo any change to that file, or "
                    f"train a new run with --from {self.run.path}."
                ) from error
            self.selection.repair_checkpoints(self.learner.steps, self._save_policy)
            logger.info("Resuming at step %s.", f"{self.learner.steps:,}")
        self.origin = time.perf_counter() - self.saved_at

    def _make_result(self, interrupted: bool) -> TrainingResult:
        best, seconds = self.selection.best or Candidate(self.learner.steps), self.saved_at
        return TrainingResult(
            run=self.run.path,
            steps=self.learner.steps,
            seconds=seconds,
            steps_per_second=self.learner.steps / seconds,
            weights_sha256=weights_sha256(self.policy.network),
            best_steps=best.steps,
            validation={"episodes": best.episodes, **best.metrics()},
            interrupted=interrupted,
            unmet=list(self.config.test.require),
        )
