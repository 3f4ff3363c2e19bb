"""Who is doing which job of a sweep, and what came of it, kept in Optuna's storage.

Each attempt at a job is one of Optuna's trials, written whole, and storage puts these in an order
that all workers see alike. Of two claims to the same thing, the earlier stands. So no lock is held
across machines, and a worker may be killed between any two writes.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from hairpin.sweeps.space import Params, Space, identity

State = Literal["running", "complete", "pruned", "failed", "interrupted"]
_ENDINGS: dict[State, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "interrupted": TrialState.FAIL,
}


class TakenOverError(Exception):
    """Another worker took this one for dead, and the job is no longer its own."""


@dataclass(frozen=True)
class Attempt:
    place: int
    """Optuna's number for it."""
    job: str
    count: int
    """Of earlier attempts at the job."""
    params: Params
    worker: str
    machine: str
    state: State
    facts: Mapping[str, Any]
    """The `beat`, and whichever of `early`, `kills`, `figures`, `test` and `error` were noted."""

    @property
    def is_over(self) -> bool:
        return self.state not in ("running", "interrupted")


class Ledger:
    def __init__(
        self, storage: BaseStorage, name: str, higher_is_better: bool, space: Space | None = None
    ) -> None:
        """With a `space`, no two jobs may have the same point of it. Without, none is stored."""
        self.storage, self.space = storage, space
        self._public = space.public if space else Space({})
        direction = StudyDirection.MAXIMIZE if higher_is_better else StudyDirection.MINIMIZE
        self.study = optuna.create_study(
            storage=storage, study_name=name, direction=direction, load_if_exists=True
        )
        self.study_id = storage.get_study_id_from_name(name)

    def read(self) -> dict[str, Attempt]:
        """The latest attempt that stands, of each job."""
        jobs: dict[str, Attempt] = {}
        owners: dict[str, str] = {}
        for stored in _attempts(self.study.get_trials(deepcopy=False)):
            each = replace(stored, params=self.space.point(stored.params) if self.space else {})
            is_next = each.count == (jobs[each.job].count + 1 if each.job in jobs else 0)
            point = identity(each.params) if self.space else each.job
            if is_next and owners.setdefault(point, each.job) == each.job:
                jobs[each.job] = each
        return jobs

    def claim(
        self, job: str, params: Params, after: Attempt | None, worker: str, machine: str
    ) -> Attempt | None:
        """None if another worker was quicker. `after` is the interrupted attempt, if any."""
        labelled = self.space.labelled(params) if self.space else {}
        claim = {"job": job, "count": after.count + 1 if after else 0, "params": labelled}
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=self._public.encoded(params),
            distributions=self._public.distributions,
            user_attrs={"claim": claim | {"worker": worker, "machine": machine}},
        )
        key = self.storage.create_new_trial(self.study_id, trial)
        standing = self.read().get(job)
        if standing and standing.place == self.storage.get_trial_number_from_id(key):
            return standing
        self.storage.set_trial_state_values(key, TrialState.FAIL)
        return None

    def note(self, attempt: Attempt, **facts: Any) -> None:
        try:
            for name, value in facts.items():
                self.storage.set_trial_user_attr(self._key(attempt), name, value)
        except UpdateFinishedTrialError as error:
            raise TakenOverError from error

    def end(self, attempt: Attempt, state: State, value: float | None = None) -> None:
        values = None if value is None else [value]
        try:
            self.storage.set_trial_state_values(self._key(attempt), _ENDINGS[state], values)
        except UpdateFinishedTrialError as error:
            raise TakenOverError from error

    def release(self, attempt: Attempt) -> None:
        """Leave the job for any worker to go on with, unless it has just ended."""
        with suppress(TakenOverError):
            self.end(attempt, "interrupted")

    def _key(self, attempt: Attempt) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.study_id, attempt.place)


def _attempts(trials: Iterable[FrozenTrial]) -> Iterable[Attempt]:
    for trial in trials:
        facts = dict(trial.user_attrs)
        if claim := facts.pop("claim", None):
            yield Attempt(trial.number, **claim, state=_state(trial), facts=facts)


def _state(trial: FrozenTrial) -> State:
    if trial.state == TrialState.FAIL:
        return "failed" if "error" in trial.user_attrs else "interrupted"
    return next((name for name, state in _ENDINGS.items() if state == trial.state), "running")
