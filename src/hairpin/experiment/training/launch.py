"""Setting up a run, new or resumed. All input is checked before anything is written."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hairpin.errors import HairpinError, InputError
from hairpin.experiment.algorithms import algorithm_of, materials_for, split_for
from hairpin.experiment.background.jobs import JobRunner
from hairpin.experiment.loading import load_policy
from hairpin.experiment.run_folder import RunFolder, timestamp
from hairpin.experiment.setups.adoption import convention_of, warm_started
from hairpin.experiment.setups.command_line import train_command
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.inheriting import inherited_config
from hairpin.experiment.setups.reading import config_text, load_config, overridden
from hairpin.experiment.training.allocator import keep_freed_memory
from hairpin.experiment.training.conclusions import conclude
from hairpin.experiment.training.final_test import check_final_test, final_test
from hairpin.experiment.training.selection import Selection
from hairpin.experiment.training.trackers import check_trackers
from hairpin.experiment.training.trainer import Progress, Trainer, TrainingResult
from hairpin.experiment.workers.joining import (
    cores_each,
    is_torchrun_follower,
    restartable_job,
    team_of,
    team_size,
    torchrun_id,
)
from hairpin.experiment.workers.leading import Leader, brief, check_shareable, help_train
from hairpin.files import explaining_full_disk
from hairpin.maps.collection import entries_of
from hairpin.maps.sets import fingerprints
from hairpin.policy.devices import find_device
from hairpin.policy.neural import NetworkPolicy
from hairpin.team import LostWorkerError

logger = logging.getLogger("hairpin")

Paths = str | Path | Sequence[str | Path]
_MOST_THREADS = 8  # the networks are too small to gain from more


def train(
    setup: str | Path = "race",
    *,
    out: str | Path | None = None,
    maps: Paths | None = None,
    val_maps: Paths | None = None,
    test_maps: Paths | None = None,
    data: Paths | None = None,
    env: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    warm_start: str | Path | None = None,
    convention: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> TrainingResult:
    """Train a preset or TOML file into the folder `out`, by default a new one under `runs`.

    `overrides` sets any other config key, as in `{"ppo.learning_rate": 1e-4}`.
    """
    flags = {
        "maps.train": maps,
        "maps.validation": val_maps,
        "maps.test": test_maps,
        "imitate.data": data,
        "env.id": env,
        "minutes": minutes,
        "steps": steps,
        "seed": seed,
        "warm_start": warm_start,
        "device": device,
        "workers": workers,
        "convention": convention,
    }
    changes = {**(overrides or {}), **{key: x for key, x in flags.items() if x is not None}}
    config = load_config(setup, changes)
    if is_torchrun_follower():
        return _follow_torchrun()
    command = train_command(setup, changes, trust_code)
    run = RunFolder(out or _default_folder(Path(setup).stem))
    if torchrun_id() and run.config_file.exists() and run.read_facts().get("launch") == command:
        return resume(run.path, on_progress=on_progress)  # torchrun has restarted its workers
    run.require_unused()
    source = warm_start_of(config, trust_code)
    config = inherited_config(setup, changes, source, trust_code)
    # Rounding depends on the number of threads, so a resumed run must use the same.
    changes["threads"] = config.threads or min(cores_each(config.workers), _MOST_THREADS)
    config = overridden(config, {"threads": changes["threads"]})
    own_network = config.network
    if source is not None:
        config = warm_started(config, source)
    config_text(config)  # refuses now what could not be saved later
    assembly = _assembled(run, config, source, on_progress)
    with _explained(run), assembly as (trainer, used), run.claimed():
        run.create(trainer.config, used, train_command(setup, changes, trust_code), launch=command)
        with run.logging():
            logger.info("Training in %s.", run.path)
            if config.network != own_network:
                logger.warning("The network settings of the warm start replace this setup's.")
            return _trained(trainer)


def resume(
    run: str | Path,
    *,
    device: str | None = None,
    workers: int | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> TrainingResult:
    """Continue a run that was interrupted or killed, to the end of its budget.

    It has the device and the number of workers that it began with, unless others are given.
    """
    if is_torchrun_follower():
        return _follow_torchrun()
    folder, given = RunFolder(run), {"device": device, "workers": workers}
    begun = folder.read_config()
    config = overridden(begun, {k: v for k, v in given.items() if v is not None})
    if config.threads and config.workers > begun.workers:
        config = overridden(config, {"threads": min(config.threads, cores_each(config.workers))})
    with _explained(folder), folder.claimed(), folder.logging(), ExitStack() as stack:
        has_state = any(path.exists() for path in folder.states)
        try:
            source = None if has_state else warm_start_of(config, trust_code=True)
            trainer, used = stack.enter_context(_assembled(folder, config, source, on_progress))
        except InputError as error:
            if not any(path in str(error) for path in _lost_paths(config.model_dump(mode="json"))):
                raise
            remedy = f"If it has moved, correct its path in {folder.config_file}."
            raise InputError(f"{error} {remedy}") from error
        before = folder.read_facts()["maps"]
        if any(before[purpose] != used[purpose] for purpose in ("training", "validation")):
            raise InputError(
                f"The maps of {run} have changed since it began. Restore them, or train a new "
                f"run with --from {run}."
            )
        trainer.policy.trained_on |= frozenset(before["inherited"])
        return _trained(trainer)


def _lost_paths(value: Any) -> Iterator[str]:
    """Absolute paths in a config, of maps, policies or code, at which there is nothing."""
    if isinstance(value, str):
        path = value.partition(".py:")[0] + ".py" if ".py:" in value else value
        if Path(path).is_absolute() and not Path(path).exists():
            yield path
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _lost_paths(each)


@contextmanager
def _explained(run: RunFolder) -> Iterator[None]:
    """Say how to go on after what can befall a run from outside."""

    def remedy() -> str:
        is_begun = run.config_file.exists()
        return f"go on with {run.command('resume')}" if is_begun else "give the command again"

    try:
        with explaining_full_disk(run.path, remedy):
            yield
    except FileNotFoundError as error:
        if run.config_file.exists() or not str(error.filename).startswith(str(run.path)):
            raise
        raise HairpinError(
            f"{run.path} was moved or deleted during training. `hairpin resume` goes on with it in "
            "its new place."
        ) from error


def _default_folder(setup: str) -> Path:
    """A job that torchrun may restart has to find its folder again. Others may begin together."""
    if job := restartable_job():
        return Path("runs") / f"{setup}-{job}"
    return Path("runs") / f"{setup}-{timestamp()}-{secrets.token_hex(2)}"


def _follow_torchrun() -> TrainingResult:
    with team_of(1, {}) as team:
        return help_train(team)


def _trained(trainer: Trainer) -> TrainingResult:
    """Whoever interrupts a run wants it to stop now, and so gets no report."""
    keep_freed_memory()
    try:
        result = trainer.train()
    except LostWorkerError as error:
        remedy = f"{trainer.run.command('resume')} goes on from the last saved state."
        raise LostWorkerError(f"{error} {remedy}") from error
    if isinstance(trainer.learner, Leader):
        trainer.learner.dismiss(asdict(result) | {"run": str(result.run)})
    if result.interrupted:
        return result
    run, config, env = trainer.run, trainer.config, trainer.selection.env
    try:
        conclusion = conclude(trainer) if config.trackers.report else {}
        return replace(result, conclusion=conclusion, test=final_test(run, config, env))
    finally:
        if config.trackers.report:
            from hairpin.experiment.reporting import write_final_report  # slow to import

            write_final_report(run, config, env.scenes)


@contextmanager
def _assembled(
    run: RunFolder,
    config: Config,
    source: NetworkPolicy | None,
    on_progress: Callable[[Progress], None] | None,
) -> Iterator[tuple[Trainer, dict[str, list[str]]]]:
    """A trainer at step 0, and the fingerprints of its maps by purpose."""
    check_trackers(config.trackers)
    check_shareable(config, team_size(config.workers))
    device, split = find_device(config.device), split_for(config)
    with ExitStack() as stack:
        team = stack.enter_context(team_of(config.workers, {"job": "train"}))
        materials = materials_for(config, split, source, stack, team)
        config, split = materials.config, materials.split
        brief(team, config, split)
        policy, learner = algorithm_of(config).assemble(materials)
        if team.size > 1:
            learner = Leader(learner, policy.network, team)
        policy.setup = config.model_dump(mode="json")
        policy.bind(materials.validation_env)  # training.sim may not change what is observed
        JobRunner(config).check(policy)
        check_final_test(config, materials.validation_env)
        used = {
            "training": [scene.fingerprint for scene in entries_of(split.training)],
            "validation": [scene.fingerprint for scene in entries_of(split.validation)],
            "inherited": sorted(policy.trained_on.union(source.trained_on if source else ())),
        }
        policy.trained_on = fingerprints(split.training) | fingerprints(split.validation)
        policy.trained_on |= frozenset(used["inherited"])
        notes = ["Validation differs from training by seed only."] if split.shares_maps else []
        selection = Selection(run, materials.validation_env, config.validation, notes, device)
        yield Trainer(run, config, learner, policy, selection, on_progress), used


def warm_start_of(config: Config, trust_code: bool) -> NetworkPolicy | None:
    if config.warm_start is None:
        return None
    if "builtin:" in config.warm_start:
        raise InputError("--from needs a run or checkpoint: built-in policies have no weights.")
    source = load_policy(config.warm_start, trust_code=trust_code, convention=convention_of(config))
    assert isinstance(source, NetworkPolicy)
    return source
