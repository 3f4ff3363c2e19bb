"""A sweep's Optuna studies: which worker has which trial, and what came of it.

A worker claims a trial by storing it, in one write. All workers see the stored trials in the same
order, and of two claims to one name or one point the earlier stands. So no lock is held across
machines, and a worker may be killed between any two writes. A retry is a claim with a higher count.

Optuna's own heartbeat and retry callback work only in a database and under `study.optimize`, and
its queue can neither bound the trials of several workers nor keep two of them from one point.
"""

import platform
import statistics
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import filelock
import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from hairpin.evaluation.metrics import METRICS
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.space import Params, identity
from hairpin.sweeps.trial import Metrics

State = Literal["waiting", "running", "complete", "pruned", "failed", "interrupted"]
_STATES: dict[TrialState, State] = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "interrupted",  # or failed, if it has an error
}
_FEWEST_TO_PRUNE_BY = 3


@dataclass(frozen=True)
class Trial:
    """A trial of the search, a run of the finals or the test, as its latest claim has it."""

    name: str
    """A run's name is also its folder within the sweep's."""
    params: Params | None = None
    """They are None until the sampler has chosen them."""
    draw: int = 0
    """In the finals, this counts the fresh seeds from 1."""
    state: State = "waiting"
    number: int = -1
    """This is Optuna's number for the claim."""
    claim: Mapping[str, Any] = field(default_factory=lambda: {"count": -1})
    """It has the `worker`, its `machine`, and the `count` of earlier claims."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """These are any of `beat`, `kills`, `error`, `test`, and the metrics `early` and `figures`."""

    @property
    def is_search(self) -> bool:
        return self.name.startswith("trials/")

    @property
    def is_test(self) -> bool:
        return self.name.startswith("test ")

    @property
    def is_over(self) -> bool:
        return self.state in ("complete", "pruned", "failed")

    @property
    def metrics(self) -> Metrics:
        return self.attrs.get("figures", {}) if self.state == "complete" else {}


class IntervalPruner(optuna.pruners.BasePruner):
    """Prunes a trial whose whole early interval is worse than all that ended in the better half.

    Optuna's median rule would prune good settings, which often have a poor spell.
    """

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        def early(each: FrozenTrial, statistic: str) -> Any:
            return each.user_attrs.get("early", {}).get(self.metric, {}).get(statistic)

        sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
        hope = early(trial, "high" if sign > 0 else "low")
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        if hope is None or len(complete) < _FEWEST_TO_PRUNE_BY:
            return False
        middle = statistics.median(sign * each.values[0] for each in complete)
        means = [early(each, "mean") for each in complete if sign * each.values[0] >= middle]
        return all(mean is not None and sign * hope < sign * mean for mean in means)


class Study:
    """One worker's view of the two studies, of the search and of the finals with their test."""

    def __init__(
        self, storage: optuna.storages.BaseStorage, name: str, plan: Plan, locks: Path
    ) -> None:
        """A worker holds its `lock`, in the folder `locks`, for as long as it lives."""
        self.storage, self.space = storage, plan.space
        self.lost_seconds = plan.settings.lost_seconds
        self.worker, self.machine = uuid.uuid4().hex, platform.node()
        self.lock, metric = locks / self.worker, plan.settings.metric
        is_gain = METRICS[metric].higher_is_better
        direction = StudyDirection.MAXIMIZE if is_gain else StudyDirection.MINIMIZE
        load = partial(optuna.create_study, storage=storage, load_if_exists=True)
        self.search = load(study_name=name, direction=direction, pruner=IntervalPruner(metric))
        self.finals = load(study_name=f"{name} finals", direction=direction)
        self.earlier_finals = len(self.finals.get_trials(deepcopy=False))
        self.dead_workers: set[str] = set()
        self.beats_heard: dict[tuple[str, int, object], float] = {}

    def read(self) -> dict[str, Trial]:
        """Return every trial that has been begun, by its name."""
        trials: dict[str, Trial] = {}
        owners: dict[str, str] = {}
        stored = [x for study in (self.search, self.finals) for x in study.get_trials(False)]
        for trial in (self._parse(x) for x in stored if "claim" in x.user_attrs):
            before = trials.get(trial.name) or Trial(trial.name)
            point = identity(trial.params) if trial.is_search else trial.name
            is_next = trial.claim["count"] == before.claim["count"] + 1
            if is_next and owners.setdefault(point, trial.name) == trial.name:
                trials[trial.name] = trial
        return trials

    def claim(self, trial: Trial) -> optuna.Trial | None:
        """Take a waiting or interrupted trial, or return None if another worker was quicker."""
        params = trial.params if trial.params and trial.is_search else {}
        claim = {"job": trial.name, "count": trial.claim["count"] + 1, "params": params}
        attrs = {name: x for name, x in trial.attrs.items() if name in ("early", "kills")}
        attrs["claim"] = claim | {"worker": self.worker, "machine": self.machine}
        # A database refuses other choices than before, and format 1 stored private ones in full.
        public = {key: x for key, x in params.items() if key not in self.space.private}
        study = self._study_of(trial)
        key = self.storage.create_new_trial(
            self.storage.get_study_id_from_name(study.study_name),
            self.space.create_trial(public, state=TrialState.RUNNING, user_attrs=attrs),
        )
        claimed = optuna.Trial(study, key)
        if self.read().get(trial.name, trial).number == claimed.number:
            return claimed
        self.release(trial, claimed.number)
        return None

    def release(self, trial: Trial, number: int) -> None:
        """Leave a trial for any worker to go on with, unless the claim of that number has ended."""
        with suppress(UpdateFinishedTrialError):
            self._study_of(trial).tell(number, state=TrialState.FAIL, skip_if_finished=True)

    def is_lost(self, trial: Trial) -> bool:
        """Say whether a trial, which has just been read, is running on a worker that is dead.

        The worker's lock answers at once, but shared folders cannot be trusted to show it to other
        machines. Those watch its beat, by their own clocks.
        """
        if trial.state != "running" or (worker := trial.claim["worker"]) == self.worker:
            return False
        lock = self.lock.parent / Path(worker).name
        if trial.claim["machine"] == self.machine and lock.exists():
            with suppress(filelock.Timeout), filelock.FileLock(lock, blocking=False):
                self.dead_workers.add(worker)  # on some systems, trying the lock removes it
            return worker in self.dead_workers
        beat, now = (trial.name, trial.number, trial.attrs.get("beat")), time.monotonic()
        silence = now - self.beats_heard.setdefault(beat, now)
        return worker in self.dead_workers or silence > self.lost_seconds

    def _study_of(self, trial: Trial) -> optuna.Study:
        return self.search if trial.is_search else self.finals

    def _parse(self, stored: FrozenTrial) -> Trial:
        attrs, claim = stored.user_attrs, stored.user_attrs["claim"]
        trial, state = Trial(claim["job"]), _STATES.get(stored.state, "running")
        is_retried = trial.is_test and stored.number < self.earlier_finals  # by each new command
        if state == "interrupted" and "error" in attrs and not is_retried:
            state = "failed"
        params = self.space.check(claim["params"]) if trial.is_search else {}
        return Trial(trial.name, params, 0, state, stored.number, claim, attrs)
