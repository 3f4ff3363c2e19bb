"""Setting up a run, new or resumed. All input is checked before anything is written."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hairpin.algorithms.base import algorithm_of, materials_for, split_for
from hairpin.config.command_line import train_command
from hairpin.config.loading import apply_overrides, config_text, load_config, typed_settings
from hairpin.config.paths import Paths
from hairpin.config.schema import Config
from hairpin.config.trust import named_code
from hairpin.distributed.group import LostWorkerError
from hairpin.distributed.launch import (
    check_workers,
    cores_each,
    group_of,
    group_size,
    is_torchrun_follower,
    restartable_job,
    torchrun_id,
)
from hairpin.errors import HairpinError, InputError
from hairpin.files import explaining_full_disk
from hairpin.integrations.sb3.policy import convention_of
from hairpin.loading.policies import adapt_to_warm_start, check_applied, load_policy
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import base_fingerprint
from hairpin.maps.sets import fingerprints
from hairpin.policy.devices import find_device
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.folder import RunFolder, timestamp
from hairpin.sharing import shareable_command
from hairpin.training.allocator import keep_freed_memory
from hairpin.training.final_metrics import conclude
from hairpin.training.final_test import check_final_test, final_test
from hairpin.training.inheriting import inherited_config
from hairpin.training.interrupts import immediate_interrupts
from hairpin.training.jobs.job import JobRunner
from hairpin.training.selection import Selection
from hairpin.training.trackers import check_trackers
from hairpin.training.trainer import Progress, Trainer, TrainingResult
from hairpin.training.workers import Leader, brief, check_shareable, help_train

logger = logging.getLogger("hairpin")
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

    `overrides` sets any other config key, as in `{"ppo.learning_rate": 1e-4}`. Code that the
    arguments or a setup file name is imported. Code that a run or checkpoint names, as the setup,
    the warm start or the teacher, needs `trust_code`.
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
    config = load_config(setup, changes, trust_code=trust_code)
    if is_torchrun_follower():
        return _follow_torchrun()
    typed = typed_settings(setup, changes)
    check_workers(config.workers if "workers" in typed else None)
    command = train_command(setup, changes, trust_code)
    run = RunFolder(out or _default_folder(Path(setup).stem))
    if torchrun_id() and _was_begun_by(command, run, changes):  # torchrun has restarted its workers
        if not trust_code:
            run.check_trust(named_code(config.model_dump(mode="json")))
        return resume(run.path, trust_code=True, on_progress=on_progress)
    run.require_unused()
    source = warm_start_of(config, trust_code)
    config = inherited_config(setup, changes, source, trust_code)
    # Rounding depends on the number of threads, so a resumed run must use the same.
    changes["threads"] = config.threads or min(cores_each(config.workers), _MOST_THREADS)
    config = asked = apply_overrides(config, {"threads": changes["threads"]})
    if source is not None:
        config = adapt_to_warm_start(asked, source)
        # What a zip observes gets its name only from the environment.
        check_applied(typed.keys() - {"network.observes"}, asked, config)
    config_text(config)  # refuses now what could not be saved later
    with _explained(run), _assembled(run, config, source, on_progress) as (trainer, used):
        check_applied(typed, asked, trainer.config)
        with run.claimed():
            run.create(trainer.config, used, train_command(setup, changes, trust_code), command)
            with run.logging(trainer.config):
                logger.info("Training in %s.", run.path)
                if used["held_out"]:
                    counts = (len(used[x]) for x in ("training", "validation", "held_out"))
                    logger.info("Maps: %d to train on, %d to validate on, %d to test on.", *counts)
                if config.network != asked.network:
                    logger.info("The network is that of the warm start.")
                return _trained(trainer)


def resume(
    run: str | Path,
    *,
    device: str | None = None,
    workers: int | None = None,
    trust_code: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> TrainingResult:
    """Continue a run that was interrupted or killed, to the end of its budget.

    It has the device and the number of workers that it began with, unless others are given. A run
    that names users' own code is refused unless `trust_code` allows the import.
    """
    if is_torchrun_follower():
        return _follow_torchrun()
    check_workers(workers)
    folder, given = RunFolder(run), {"device": device, "workers": workers}
    begun = folder.read_config()
    if not trust_code:
        folder.check_trust()  # of all that is loaded from here on
    config = apply_overrides(begun, {k: v for k, v in given.items() if v is not None})
    if config.threads and config.workers > begun.workers:
        config = apply_overrides(
            config, {"threads": min(config.threads, cores_each(config.workers))}
        )
    with _explained(folder), folder.claimed(), folder.logging(config), ExitStack() as stack:
        try:
            source = None if folder.has_state else warm_start_of(config, trust_code=True)
            trainer, used = stack.enter_context(_assembled(folder, config, source, on_progress))
        except InputError as error:
            if not any(path in str(error) for path in _lost_paths(config.model_dump(mode="json"))):
                raise
            remedy = f"If it has moved, correct its path in {folder.config_file}."
            raise InputError(f"{error} {remedy}") from error
        before = folder.read_facts()["maps"]
        if any(_differ(before[purpose], used[purpose]) for purpose in ("training", "validation")):
            raise InputError(
                f"The maps of {run} have changed since it began. Restore them, or train a new "
                f"run with --from {run}."
            )
        trainer.policy.trained_on |= frozenset(before["inherited"])
        trainer.policy.held_out = frozenset(before.get("held_out", ()))  # which format 1 lacks
        return _trained(trainer)


def _differ(before: list[str], now: list[str]) -> bool:
    """Format 1 did not tell apart maps that share a centre line, and so lists only that."""
    if len(before) != len(now):
        return True
    return any(
        old not in (new, base_fingerprint(new)) for old, new in zip(before, now, strict=True)
    )


def _was_begun_by(command: str, run: RunFolder, changes: Mapping[str, Any]) -> bool:
    """The stored command lacks secrets and folders, so those are compared in the config."""
    if not run.config_file.exists():
        return False
    begun, launch = run.read_config(), str(run.read_facts().get("launch", ""))
    alike = shareable_command(command, begun.model_dump(mode="json"))
    return launch in (command, alike) and apply_overrides(begun, changes) == begun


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
    with group_of(1, {}) as group:
        return help_train(group)


def _trained(trainer: Trainer) -> TrainingResult:
    """Whoever interrupts a run wants it to stop now, and so gets no test and no report."""
    keep_freed_memory()
    try:
        result = trainer.train()
    except LostWorkerError as error:
        remedy = f"{trainer.run.command('resume')} goes on from the last saved state."
        raise LostWorkerError(f"{error} {remedy}") from error
    if not result.interrupted:
        try:
            with immediate_interrupts():
                result = _concluded(trainer, result)
        except KeyboardInterrupt:
            result = replace(result, interrupted=True)
    if isinstance(trainer.learner, Leader):
        trainer.learner.dismiss(asdict(result) | {"run": str(result.run)})
    return result


def _concluded(trainer: Trainer, result: TrainingResult) -> TrainingResult:
    """Add the closing figures and the test, and write the report even if those fail."""
    try:
        conclusion = conclude(trainer) if trainer.config.trackers.report else {}
        test = final_test(trainer.run, trainer.config, trainer.selection.env)
    except Exception:
        _write_report(trainer)
        raise
    _write_report(trainer)
    has_passed = bool(test) and test["verdict"]["outcome"] == "pass"
    return replace(
        result, conclusion=conclusion, test=test, unmet=[] if has_passed else result.unmet
    )


def _write_report(trainer: Trainer) -> None:
    if trainer.config.trackers.report:
        from hairpin.report.write import write_final_report  # slow to import

        write_final_report(trainer.run, trainer.config, trainer.selection.env.scenes)


@contextmanager
def _assembled(
    run: RunFolder,
    config: Config,
    source: NetworkPolicy | None,
    on_progress: Callable[[Progress], None] | None,
) -> Iterator[tuple[Trainer, dict[str, list[str]]]]:
    """A trainer at step 0, and the fingerprints of its maps by purpose."""
    check_trackers(config.trackers)
    check_shareable(config, group_size(config.workers))
    device, split = find_device(config.device), split_for(config)
    with ExitStack() as stack:
        group = stack.enter_context(group_of(config.workers, {"job": "train"}))
        materials = materials_for(config, split, source, stack, group)
        config, split = materials.config, materials.split
        brief(group, config, split)
        policy, learner = algorithm_of(config).assemble(materials)
        if group.size > 1:
            learner = Leader(learner, policy.network, group)
        policy.setup = config.model_dump(mode="json")
        policy.bind(materials.validation_env)  # training.sim may not change what is observed
        JobRunner(config).check(policy)
        check_final_test(config, materials.validation_env)
        used = {
            "training": [scene.fingerprint for scene in entries_of(split.training)],
            "validation": [scene.fingerprint for scene in entries_of(split.validation)],
            "held_out": sorted(fingerprints(split.held_out)),
            "inherited": sorted(policy.trained_on.union(source.trained_on if source else ())),
        }
        policy.trained_on = split.trained_on | frozenset(used["inherited"])
        policy.held_out = frozenset(used["held_out"])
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
