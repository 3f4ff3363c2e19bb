"""One process's share of a sweep. Beginning, resuming and joining are all the same thing."""

import logging
import math
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from hairpin.config.env import TAKE_OVER
from hairpin.distributed.launch import torchrun_id
from hairpin.distributed.process import CallError, ChildDiedError, ChildProcess
from hairpin.errors import DamagedError, HairpinError, InputError
from hairpin.files import NO_ROOM, explaining_full_disk
from hairpin.formats import read_json, seal, unseal
from hairpin.report.wording import setting
from hairpin.report.write import REPORT
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sharing import redact
from hairpin.sweeps.definition import continue_plan, define_sweep
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.results import Results
from hairpin.sweeps.storage import expand_variables, open_database, open_journal, quiet_optuna
from hairpin.sweeps.study import Study, Trial
from hairpin.sweeps.trial import STOPPED, Metrics, compare_runs, score_checkpoint, train_run
from hairpin.training.interrupts import deferred_interrupts

logger = logging.getLogger("hairpin")

_TICK_SECONDS, _POLL_SECONDS = 0.1, 2.0
_BEATS = 6  # in the time after which a silent worker is given up
_LONGEST_ERROR = 4000
_MOST_KILLS = 3  # after which it is the run's own settings that kill it, as by using all memory


def run_worker(plan: Plan, folder: SweepFolder, on_progress: Callable[[int, int], None]) -> Results:
    """Work until the sweep is finished, by whichever workers, or until this one is interrupted."""
    if torchrun_id():
        raise InputError("A sweep needs no torchrun. Run the same command on each machine.")
    url = expand_variables(plan.settings.storage or "")
    if (begun := folder.read_definition()) is not None:
        plan = continue_plan(plan, begun, str(folder.path), "choose another --out")
        check_output(folder.path / REPORT, "report")
        if plan.trusted is not None:
            folder.check_trust(plan.trusted)
    plan.check_files()
    explained = explaining_full_disk(folder.path, lambda: "give the same command again")
    with explained, quiet_optuna(url), deferred_interrupts() as interrupt:
        worker = Worker(*_open_study(plan, folder, url), folder)
        plan.announce(folder.path)
        return worker.work(interrupt, on_progress)


def _open_study(plan: Plan, folder: SweepFolder, url: str) -> tuple[Plan, Study]:
    """Open the storage, whose study may pin the plan. An unusable database leaves no folder."""
    if url:
        name, storage = plan.settings.name or plan.file.stem, open_database(url)
    else:
        folder.create(define_sweep(plan), plan.setup)
        name, storage = "sweep", open_journal(folder.journal)
    study, subject = Study(storage, name, plan, folder.workers), f"The study {name}"
    if begun := study.search.user_attrs.get("hairpin"):
        plan = continue_plan(plan, unseal(begun, subject), subject, "give this one another name")
    if begun != (definition := seal(define_sweep(plan))):
        study.search.set_user_attr("hairpin", definition)
    # Otherwise a new trial would resume an old one's run, and be given its score.
    listed = folder.read_summary()["trials"] if folder.summary_file.exists() else []
    known = {name: trial.params for name, trial in study.read().items()}
    if any(known.get(trial["run"]) != plan.space.check(trial["params"]) for trial in listed):
        raise InputError(
            f"{folder.path} has trials that the storage knows nothing of. Use the storage that it "
            "began with, or choose another --out."
        )
    folder.create(define_sweep(plan), plan.setup)
    return plan, study


class Worker:
    """Each of its threads claims one trial after another, and runs them in a child process."""

    def __init__(self, plan: Plan, study: Study, folder: SweepFolder) -> None:
        self.plan, self.study, self.folder = plan, study, folder
        self.choosing, self.stopping = threading.Condition(), threading.Event()
        self.running: dict[ChildProcess, optuna.Trial] = {}
        self.published: object = None
        self.results = self._refresh()

    def work(self, interrupt: threading.Event, on_progress: Callable[[int, int], None]) -> Results:
        parallel, beat, began = self.plan.parallel, 0, time.monotonic()
        with filelock.FileLock(self.study.lock), ThreadPoolExecutor(parallel) as pool:
            threads = [pool.submit(self._run_trials) for _ in range(parallel)]
            try:
                while not (
                    wait(threads, _TICK_SECONDS, FIRST_COMPLETED).done or interrupt.is_set()
                ):
                    on_progress(*self.results.progress)
                    due = int((time.monotonic() - began) * _BEATS / self.study.lost_seconds)
                    if due > beat:
                        self._send_beat(beat := due)
            finally:
                self._stop()
        self.study.lock.unlink(missing_ok=True)
        for thread in threads:
            thread.result()
        return self._refresh()

    def _send_beat(self, beat: int) -> None:
        for child, claimed in self.running.copy().items():
            try:
                claimed.set_user_attr("beat", beat)
            except UpdateFinishedTrialError:  # another worker has taken this one for dead
                child.kill()

    def _stop(self) -> None:
        self.stopping.set()
        with self.choosing:  # under which trials are added to `running`
            for child in self.running.copy():
                child.kill()
            self.choosing.notify_all()

    def _run_trials(self) -> None:
        with tempfile.TemporaryDirectory("-hairpin", ignore_cleanup_errors=True) as scratch:
            while True:
                with closing(ChildProcess(Path(scratch))) as child:
                    while not child.is_killed:
                        if (trial := self._claim_next(child)) is None:
                            return
                        self._run_trial(child, trial)

    def _claim_next(self, child: ChildProcess) -> Trial | None:
        """Wait for a trial. Those that other workers have may yet be lost, or lead to more."""
        with self.choosing:
            self.choosing.notify_all()
            while not self.stopping.is_set() and (due := self._refresh().due):
                trial = next(
                    (x for x in due if x.state != "running" or self.study.is_lost(x)), None
                )
                if trial is None:
                    self.choosing.wait(_POLL_SECONDS)
                elif trial.state == "running":
                    self.study.release(trial, trial.number)  # it may have ended, so is read again
                else:
                    if trial.is_search and trial.params is None:
                        params = self.plan.space.ask(self.results.list_history(), trial.name)
                        trial = replace(trial, params=params)
                    if claimed := self.study.claim(trial):
                        self.running[child] = claimed
                        self._refresh()
                        return trial
        return None

    def _refresh(self) -> Results:
        self.results = Results(self.plan, trials := self.study.read())
        if (states := [(name, trial.state) for name, trial in trials.items()]) != self.published:
            with suppress(PermissionError):  # on Windows, while a report is reading it
                self.folder.write_summary(self.results.summarise())
                self.published = states
        return self.results

    def _run_trial(self, child: ChildProcess, trial: Trial) -> None:
        claimed, metric = self.running[child], self.plan.settings.metric
        params = ", ".join(f"{key} {setting(x)}" for key, x in (trial.params or {}).items())
        title = f"{trial.name} ({params})" if trial.is_search else trial.name
        if trial.state == "interrupted":
            logger.info("Going on with %s.", trial.name)
        try:
            try:
                value = self._objective(child, trial, claimed)
                claimed.study.tell(claimed, value, skip_if_finished=True)
                logger.info("%s: %s", title, "done" if trial.is_test else f"{metric} {value:.3f}")
            except optuna.TrialPruned:
                claimed.study.tell(claimed, state=TrialState.PRUNED, skip_if_finished=True)
                early = claimed.user_attrs["early"][metric]["mean"]
                logger.info("%s: pruned at %s %.3f", title, metric, early)
            except CallError as error:
                # A scheduler signals all of a job's processes, and the child may be first to hear.
                if not (child.is_killed or self.stopping.wait(3 * _TICK_SECONDS)):
                    self._record_failure(claimed, title, error)
        except UpdateFinishedTrialError:
            logger.warning("Another worker has taken over %s.", trial.name)
        finally:
            del self.running[child]
            self.study.release(trial, claimed.number)

    def _record_failure(self, claimed: optuna.Trial, title: str, error: CallError) -> None:
        """Store the error, which marks the trial as failed, unless its settings are blameless."""
        if (message := str(error)).startswith(NO_ROOM):
            cause = message.rpartition(" Make room")[0]
            raise HairpinError(f"{cause} Make room, then give the same command again.")
        if TAKE_OVER in message:  # somebody else is using the simulator
            raise HairpinError(message)
        message = self.plan.redact(message)
        if isinstance(error, ChildDiedError) or message.startswith(STOPPED):
            claimed.set_user_attr("kills", kills := claimed.user_attrs.get("kills", 0) + 1)
            if kills < _MOST_KILLS:
                logger.warning("%s: %s It is tried again.", title, message.partition("\n")[0])
                return
            message = f"It was tried {kills} times. {message}"
        claimed.set_user_attr("error", message[:_LONGEST_ERROR])
        logger.warning("%s: failed. %s", title, message.partition("\n")[0])

    def _objective(self, child: ChildProcess, trial: Trial, claimed: optuna.Trial) -> float:
        if trial.is_test:
            claimed.set_user_attr("test", redact(self._test(child)))
            return 0.0  # Optuna wants a value, which nothing reads
        plan, began = self.plan, time.monotonic()
        timeout = plan.settings.timeout_minutes and 60 * plan.settings.timeout_minutes

        def train_and_score(early: bool) -> Metrics:
            training = self._describe_run(trial, early)
            checkpoint = child.call(train_run, training, timeout, time.monotonic() - began)
            scoring = {"checkpoint": checkpoint, "episodes": plan.episodes, "draw": trial.draw}
            scoring["unswept"] = plan.unswept_tree
            return dict(child.call(score_checkpoint, scoring, timeout, time.monotonic() - began))

        if trial.is_search and plan.settings.prune:
            if "early" not in trial.attrs:
                claimed.set_user_attr("early", train_and_score(early=True))
            if claimed.should_prune():
                raise optuna.TrialPruned
        metrics = train_and_score(early=False)
        value: float | None = metrics.get(plan.settings.metric, {}).get("mean")
        if value is None or math.isnan(value):
            raise CallError(f"No episode gave a value for {plan.settings.metric}.")
        claimed.set_user_attr("figures", metrics)
        return value

    def _test(self, child: ChildProcess) -> Any:
        """Test the champion. Runs that lie in another machine's folder are trained again first."""
        results = self.results
        sides = [results.rank(results.finals[each]) for each in (None, results.winner)]
        for run in (*sides[0], *sides[1]):
            with suppress(DamagedError):
                if read_json(RunFolder(self.folder.path / run.name).ranking_file)["finished"]:
                    continue
            logger.info("%s is not in this folder, and is trained again for the test.", run.name)
            child.call(train_run, self._describe_run(run, early=False))
        folders = [[str(self.folder.path / run.name) for run in side] for side in sides]
        unswept, trusted = self.plan.unswept_tree, self.plan.trusted
        return child.call(compare_runs, {"sides": folders, "unswept": unswept, "trusted": trusted})

    def _describe_run(self, trial: Trial, early: bool) -> dict[str, Any]:
        return {
            "setup": str(self.folder.setup_file),
            "out": str(self.folder.path / trial.name),
            "overrides": self.plan.overrides(trial.params or {}, trial.draw),
            "trusted": self.plan.trusted,
            "early": early,
        }
