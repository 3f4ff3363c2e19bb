"""One process's share of a sweep: threads that claim jobs, and a child process for each."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hairpin.distributed.child import Child
from hairpin.errors import HairpinError
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sharing import shareable
from hairpin.sim.seeds import derive_seed
from hairpin.sweeps import worker
from hairpin.sweeps.errands import Errand, JobFailedError, JobKilledError
from hairpin.sweeps.ledger import Attempt, Ledger, TakenOverError
from hairpin.sweeps.liveness import Presence
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.standings import Job, Standings
from hairpin.sweeps.summary import announcement, shareable_summary, summary_of

logger = logging.getLogger("hairpin")

_TICK_SECONDS, _POLL_SECONDS = 0.1, 2.0
_BEATS = 6  # in the time after which a silent worker is given up
_LONGEST_ERROR = 4000
_MOST_KILLS = 3  # after which it is the run's own settings that kill it, as by using all memory


class Crew:
    def __init__(self, plan: Plan, folder: SweepFolder, search: Ledger, finals: Ledger) -> None:
        self.plan, self.folder, self.search, self.finals = plan, folder, search, finals
        self.presence = Presence(folder.workers, plan.settings.lost_seconds)
        self.standings = Standings(plan, search.read(), finals.read())
        self.tests_to_retry = [
            attempt
            for job in filter(None, [self.standings.test])
            if (attempt := self.standings.attempt(job)) and attempt.state == "failed"
        ]
        self.choosing, self.stopping = threading.Condition(), threading.Event()
        self.in_hand: dict[Child, tuple[Job, Attempt]] = {}
        self.published: object = None

    def work(self, parallel: int, must_stop: Callable[[], bool]) -> Standings:
        """Until the sweep is finished, by whichever workers, or must stop."""
        with self.presence.held(), ThreadPoolExecutor(parallel, "hairpin-sweep") as pool:
            hands = [pool.submit(self._serve) for _ in range(parallel)]
            try:
                beat, beaten_at = 0, time.monotonic()
                while not (wait(hands, _TICK_SECONDS, FIRST_COMPLETED).done or must_stop()):
                    if time.monotonic() - beaten_at > self.presence.lost_seconds / _BEATS:
                        beat, beaten_at = beat + 1, time.monotonic()
                        self._beat(beat)
            finally:
                self._stop()
        for hand in hands:
            hand.result()
        return self._refresh()

    def _beat(self, beat: int) -> None:
        for child, (job, attempt) in self.in_hand.copy().items():
            try:
                self._ledger(job).note(attempt, beat=beat)
            except TakenOverError:
                if self.in_hand.get(child) == (job, attempt):
                    child.abandon()

    def _stop(self) -> None:
        self.stopping.set()
        for child in self.in_hand.copy():
            child.abandon()
        with self.choosing:
            self.choosing.notify_all()

    def _serve(self) -> None:
        child = None
        try:
            while claimed := self._next():
                child = child or Child([worker.__name__], Path(tempfile.mkdtemp("-hairpin")))
                self.in_hand[child] = claimed
                if self.stopping.is_set():  # too late for `_stop` to have seen this child
                    child.abandon()
                try:
                    self._do(child, *claimed)
                except TakenOverError:
                    logger.warning("Another worker has taken over %s.", claimed[0].name)
                del self.in_hand[child]
                if child.abandoned:
                    child.close()
                    child = None
        finally:
            if child is not None:
                child.close()

    def _next(self) -> tuple[Job, Attempt] | None:
        """Wait for a job. Those that other workers have may yet fall vacant, or lead to more."""
        with self.choosing:
            self.choosing.notify_all()
            while not self.stopping.is_set() and (jobs := self._refresh().open_jobs):
                if job := next(filter(self._is_vacant, jobs), None):
                    if claimed := self._claim(job):
                        return claimed
                else:
                    self.choosing.wait(_POLL_SECONDS)
        return None

    def _is_vacant(self, job: Job) -> bool:
        attempt = self.standings.attempt(job)
        return not attempt or attempt.state == "interrupted" or self.presence.has_lost(attempt)

    def _claim(self, job: Job) -> tuple[Job, Attempt] | None:
        ledger, before = self._ledger(job), self.standings.attempt(job)
        if before and before.state == "running":
            ledger.release(before)
            return None  # it may have ended just then, so it is read again
        params, settings = job.params, self.plan.settings
        if params is None:
            tried = self.standings.tried()
            seed = derive_seed(settings.seed, job.name) % 2**32
            params = self.plan.candidates.suggest(settings.sampler, tried, seed, self.plan.trials)
        attempt = ledger.claim(
            job.name, params, before, self.presence.worker, self.presence.machine
        )
        if attempt is None:
            return None
        if before:
            ledger.note(
                attempt, **{k: x for k, x in before.facts.items() if k in ("early", "kills")}
            )
            logger.info("Going on with %s.", job.name)
        self._refresh()
        return job._replace(params=params), attempt

    def _do(self, child: Child, job: Job, attempt: Attempt) -> None:
        ledger, errand = self._ledger(job), Errand(child, self.folder, self.standings, job)
        try:
            if job.kind == "test":
                ledger.note(attempt, test=shareable(errand.test()))
                ledger.end(attempt, "complete", 0.0)  # Optuna wants a value, which nothing reads
            elif self._is_pruned(errand, attempt):
                ledger.end(attempt, "pruned")
            else:
                figures = errand.finish()
                ledger.note(attempt, figures=figures)
                ledger.end(attempt, "complete", figures[self.plan.settings.metric]["mean"])
        except JobFailedError as error:
            # A scheduler signals all of a job's processes, and the child may be first to hear.
            if child.abandoned or self.stopping.wait(3 * _TICK_SECONDS):
                ledger.release(attempt)
                return
            message = self.plan.shareable_text(str(error))
            if isinstance(error, JobKilledError):
                kills = ledger.read()[job.name].facts.get("kills", 0) + 1
                if kills < _MOST_KILLS:
                    logger.warning(
                        "%s: %s It is tried again.", job.name, message.partition("\n")[0]
                    )
                    ledger.note(attempt, kills=kills)
                    ledger.release(attempt)
                    return
                message = f"It was tried {kills} times. {message}"
            ledger.note(attempt, error=message[:_LONGEST_ERROR])
            ledger.end(attempt, "failed")
        except HairpinError:
            ledger.release(attempt)  # or the next sitting would first wait to hear from this one
            raise
        ended = ledger.read()[job.name]
        ended = replace(ended, params=self.plan.space.labelled(ended.params))
        level = logging.WARNING if ended.state == "failed" else logging.INFO
        logger.log(level, "%s", announcement(job, ended, self.plan.settings.metric))

    def _is_pruned(self, errand: Errand, attempt: Attempt) -> bool:
        if errand.job.kind != "trial" or not self.plan.settings.prune:
            return False
        if (early := self.search.read()[attempt.job].facts.get("early")) is None:
            early = errand.begin()
            self.search.note(attempt, early=early)
        return Standings(self.plan, self.search.read(), {}).is_hopeless(early)

    def _refresh(self) -> Standings:
        search, finals = self.search.read(), self.finals.read()
        for attempt in self.tests_to_retry:
            if finals[attempt.job] == attempt:
                finals[attempt.job] = replace(attempt, state="interrupted")
        self.standings = Standings(self.plan, search, finals)
        states = [(x.job, x.state) for x in (*search.values(), *finals.values())]
        if states != self.published:
            with suppress(PermissionError):  # on Windows, while a report is reading it
                self.folder.write_summary(shareable_summary(summary_of(self.standings), self.plan))
                self.published = states
        return self.standings

    def _ledger(self, job: Job) -> Ledger:
        return self.search if job.kind == "trial" else self.finals
