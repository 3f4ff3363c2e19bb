"""Beginning, resuming or joining a sweep, which are all the same thing."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import optuna

from hairpin.errors import InputError
from hairpin.evaluation.metrics import METRICS
from hairpin.experiment.sweeps.crew import Crew
from hairpin.experiment.sweeps.folder import SweepFolder, require_same
from hairpin.experiment.sweeps.ledger import Ledger
from hairpin.experiment.sweeps.plan import Plan
from hairpin.experiment.sweeps.storage import (
    discreet_errors,
    open_database,
    open_journal,
    with_variables,
)
from hairpin.experiment.sweeps.summary import summary_of
from hairpin.experiment.training.interrupts import deferred_interrupts
from hairpin.experiment.workers.joining import torchrun_id
from hairpin.files import explaining_full_disk
from hairpin.formats import sealed, unsealed
from hairpin.sim.threads import available_cores

logger = logging.getLogger("hairpin")

_MOST_PARALLEL = 8  # with more at once, the sampler has too few results to go by


def sit(plan: Plan, folder: SweepFolder, on_progress: Callable[[int, int], None]) -> dict[str, Any]:
    """Work until the sweep is finished or interrupted, and return its summary."""
    if torchrun_id():
        raise InputError("A sweep needs no torchrun. Run the same command on each machine.")
    url = plan.settings.storage and with_variables(plan.settings.storage)
    folder.require_fit(plan.definition)
    plan.check_files()
    explained = explaining_full_disk(folder.path, lambda: "give the same command again")
    with explained, _quiet_optuna(), discreet_errors(url), deferred_interrupts() as interrupt:
        crew = Crew(plan, folder, *_ledgers(plan, folder, url))
        parallel = plan.settings.parallel or _usual_parallel(plan)
        _introduce(plan, folder, parallel)

        def must_stop() -> bool:
            on_progress(*crew.standings.progress)
            return interrupt.is_set()

        return summary_of(crew.work(parallel, must_stop))


def _ledgers(plan: Plan, folder: SweepFolder, url: str | None) -> tuple[Ledger, Ledger]:
    """Of the search and of the finals. The folder is not made for a database that is unusable."""
    name, higher_is_better = "sweep", bool(METRICS[plan.settings.metric].higher_is_better)
    if url:
        name, storage = plan.settings.name or plan.file.stem, open_database(url)
    else:
        folder.create(plan.definition, plan.setup)
        storage = open_journal(folder.journal)
    search = Ledger(storage, name, higher_is_better, plan.space)
    if begun := search.study.user_attrs.get("hairpin"):
        begun = unsealed(begun, f"The study {name}")
        require_same(begun, plan.definition, f"The study {name}", "give this one another name")
    else:
        search.study.set_user_attr("hairpin", sealed(plan.definition))
    if url:
        folder.create(plan.definition, plan.setup)
    _require_known_runs(folder, search)
    return search, Ledger(storage, f"{name} finals", higher_is_better)


def _require_known_runs(folder: SweepFolder, search: Ledger) -> None:
    """Otherwise a new trial would resume an old one's run, and be given its score."""
    listed = folder.read_summary()["trials"] if folder.summary_file.exists() else []
    known = {name: attempt.params for name, attempt in search.read().items()}
    if any(known.get(trial["run"]) != trial["params"] for trial in listed):
        raise InputError(
            f"{folder.path} has trials that the storage knows nothing of. Use the storage that it "
            "began with, or choose another --out."
        )


def _usual_parallel(plan: Plan) -> int:
    if plan.is_remote:
        return 1
    cores = (plan.unswept.threads or 1) * plan.unswept.workers
    return min(max(available_cores() // cores, 1), _MOST_PARALLEL)


def _introduce(plan: Plan, folder: SweepFolder, parallel: int) -> None:
    message = "Sweeping in %s. Trials: %d, then runs in the finals: up to %d. At once: %d."
    logger.info(message, folder.path, plan.trials, plan.final_runs, parallel)
    points = plan.candidates.size
    if points < plan.settings.trials:
        logger.info("There are only %d points to try, and none is tried twice.", points)
    elif points > plan.trials and plan.settings.sampler == "grid":
        logger.warning("The grid has %d points, more than there are trials.", points)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
