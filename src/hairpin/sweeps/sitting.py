"""Beginning, resuming or joining a sweep, which are all the same thing."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import optuna

from hairpin.distributed.cores import available_cores
from hairpin.distributed.launch import torchrun_id
from hairpin.errors import InputError
from hairpin.evaluation.metrics import METRICS
from hairpin.files import explaining_full_disk
from hairpin.formats import seal, unseal
from hairpin.report.write import REPORT
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sweeps.crew import Crew
from hairpin.sweeps.definition import continued, definition_of
from hairpin.sweeps.ledger import Ledger
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.standings import Standings
from hairpin.sweeps.storage import (
    discreet_errors,
    open_database,
    open_journal,
    with_variables,
)
from hairpin.training.interrupts import deferred_interrupts

logger = logging.getLogger("hairpin")

_MOST_PARALLEL = 8  # with more at once, the sampler has too few results to go by


def sit(plan: Plan, folder: SweepFolder, on_progress: Callable[[int, int], None]) -> Standings:
    """Work until the sweep is finished or interrupted."""
    if torchrun_id():
        raise InputError("A sweep needs no torchrun. Run the same command on each machine.")
    url = plan.settings.storage and with_variables(plan.settings.storage)
    if (begun := folder.read_definition()) is not None:
        plan = continued(plan, begun, str(folder.path), "choose another --out")
        check_output(folder.path / REPORT, "report")
        _check_trust(plan, folder)
    plan.check_files()
    explained = explaining_full_disk(folder.path, lambda: "give the same command again")
    with explained, _quiet_optuna(), discreet_errors(url), deferred_interrupts() as interrupt:
        crew = _join(plan, folder, url)
        parallel = plan.settings.parallel or _usual_parallel(plan)
        _introduce(plan, folder, parallel)

        def must_stop() -> bool:
            on_progress(*crew.standings.progress)
            return interrupt.is_set()

        return crew.work(parallel, must_stop)


def _check_trust(plan: Plan, folder: SweepFolder) -> None:
    """Refuse at once what a worker would refuse on coming to that run."""
    for run in map(RunFolder, () if plan.trust_code else folder.runs()):
        try:
            names_code = bool(run.named_code())
        except InputError:
            continue  # it is not yet begun, or else only its own job fails
        if names_code:
            run.check_trust(plan.named_code)


def _join(plan: Plan, folder: SweepFolder, url: str | None) -> Crew:
    """Open the search and the finals. The folder is not made for a database that is unusable."""
    name, higher_is_better = "sweep", bool(METRICS[plan.settings.metric].higher_is_better)
    if url:
        name, storage = plan.settings.name or plan.file.stem, open_database(url)
    else:
        folder.create(definition_of(plan), plan.setup)
        storage = open_journal(folder.journal)
    search, subject = Ledger(storage, name, higher_is_better, plan.space), f"The study {name}"
    if begun := search.study.user_attrs.get("hairpin"):
        plan = continued(plan, unseal(begun, subject), subject, "give this one another name")
    if begun != (definition := seal(definition_of(plan))):
        search.study.set_user_attr("hairpin", definition)
    _require_known_runs(plan, folder, search)
    folder.create(definition_of(plan), plan.setup)
    return Crew(plan, folder, search, Ledger(storage, f"{name} finals", higher_is_better))


def _require_known_runs(plan: Plan, folder: SweepFolder, search: Ledger) -> None:
    """Otherwise a new trial would resume an old one's run, and be given its score."""
    listed = folder.read_summary()["trials"] if folder.summary_file.exists() else []
    known = {name: attempt.params for name, attempt in search.read().items()}
    if any(known.get(trial["run"]) != plan.space.point(trial["params"]) for trial in listed):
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
