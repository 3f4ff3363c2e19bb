"""Taking one job of a sweep from its claim to its end, in a child process."""

import json
import logging
import math
import time
from dataclasses import asdict, replace
from typing import Any

from hairpin.config.env import TAKE_OVER
from hairpin.distributed.child import Child
from hairpin.errors import DamagedError, HairpinError
from hairpin.files import NO_ROOM
from hairpin.formats import read_json
from hairpin.runs.folder import RunFolder
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sweeps.orders import ANSWER, ORDER, STOPPED, Order
from hairpin.sweeps.scoring import Figures
from hairpin.sweeps.standings import Job, Standings

logger = logging.getLogger("hairpin")

_FOR_EVER = 1e6  # seconds, about as long as timers can wait on every system


class JobFailedError(Exception):
    """Its first line has the gist."""


class JobKilledError(JobFailedError):
    """Its process ended or was stopped, which need not be the job's doing."""


class Errand:
    """Its methods raise JobFailedError, or HairpinError if no job can go on."""

    def __init__(self, child: Child, folder: SweepFolder, standings: Standings, job: Job) -> None:
        self.child, self.folder, self.standings, self.job = child, folder, standings, job
        self.plan, minutes = standings.plan, standings.plan.settings.timeout_minutes
        self.limit = 60 * minutes if minutes and job.kind != "test" else math.inf
        self.began = time.monotonic()

    def begin(self) -> Figures:
        return self._ask("begin", self._training(self.job))

    def finish(self) -> Figures:
        figures, metric = self._ask("finish", self._training(self.job)), self.plan.settings.metric
        if figures.get(metric, {}).get("mean") is None:
            raise JobFailedError(f"No episode gave a figure for {metric}.")
        return figures

    def test(self) -> dict[str, Any]:
        """Runs that another machine has trained, in a folder of its own, are trained again here."""
        sides = [self.standings.scored(each) for each in (None, self.standings.champion)]
        for job in (job for side in sides for job in side):
            if not self._is_finished(job):
                logger.info(
                    "%s is not in this folder, and is trained again for the test.", job.name
                )
                self._ask("finish", self._training(job))
        runs = [[self._folder_of(job) for job in side] for side in sides]
        return self._ask("test", replace(self._order(), sides=runs))

    def _is_finished(self, job: Job) -> bool:
        try:
            return bool(read_json(RunFolder(self._folder_of(job)).ranking_file)["finished"])
        except DamagedError:
            return False

    def _folder_of(self, job: Job) -> str:
        return str(self.folder.path / job.name)

    def _order(self) -> Order:
        setup, unswept = str(self.folder.setup_file), self.plan.unswept.model_dump(mode="json")
        has_no_limit = math.isinf(self.limit)
        trust = self.plan.trust_code, self.plan.named_code
        return Order(setup, unswept, self.plan.episodes, *trust, has_no_limit)

    def _training(self, job: Job) -> Order:
        assert job.params is not None
        overrides = self.plan.overrides(job.params)
        if job.draw:
            overrides["seed"] = self.plan.fresh_seed(job.draw)
        return replace(self._order(), run=self._folder_of(job), overrides=overrides, draw=job.draw)

    def _ask(self, name: str, order: Order) -> dict[str, Any]:
        scratch = self.child.scratch
        (scratch / ORDER).write_text(json.dumps(asdict(order)), encoding="utf-8")
        left = self.limit - (time.monotonic() - self.began)
        error = self.child.attempt(name, scratch, min(max(left, 0.01), _FOR_EVER))
        if error is None:
            return dict(json.loads((scratch / ANSWER).read_bytes()))
        if error.startswith(NO_ROOM):  # which says nothing of the trial's settings
            cause = error.rpartition(" Make room")[0]
            raise HairpinError(f"{cause} Make room, then give the same command again.")
        if TAKE_OVER in error:  # nor does a simulator that somebody else is using
            raise HairpinError(error)
        details = error.partition("\n")[2]
        if time.monotonic() - self.began >= self.limit:
            error = f"It timed out after {self.limit:g} s.\n{details}"
        elif "Timeout (" in details:  # the words of the child's watchdog
            error = f"It timed out, having stopped making progress.\n{details}"
        elif error.startswith(("Its process died", STOPPED)):
            raise JobKilledError(error.strip())
        raise JobFailedError(error.strip())
