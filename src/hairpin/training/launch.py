"""Beginning or resuming a run: resolve the config, build the trainer, train, and test.

All input is checked before anything is written.
"""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from hairpin.algorithms import ALGORITHMS
from hairpin.algorithms.base import make_context
from hairpin.algorithms.memory import keep_freed_memory
from hairpin.config.command_line import train_command
from hairpin.config.loading import apply_overrides, config_text, load_config, typed_settings
from hairpin.config.paths import Paths
from hairpin.config.schema import Config
from hairpin.config.trust import named_code
from hairpin.distributed.group import LostWorkerError
from hairpin.distributed.launch import (
    check_workers,
    cores_per_worker,
    group_size,
    is_secondary_rank,
    join_group,
    restartable_job,
    torchrun_id,
)
from hairpin.errors import HairpinError, InputError
from hairpin.files import explaining_full_disk
from hairpin.garbage import freeze_objects
from hairpin.loading.policies import adapt_to_warm_start, check_applied
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import base_fingerprint
from hairpin.maps.sets import fingerprints
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.folder import RunFolder, timestamp
from hairpin.sharing import list_texts, redact_command
from hairpin.training.final_test import check_final_test, finish_run
from hairpin.training.interrupts import immediate_interrupts
from hairpin.training.jobs.job import JobRunner
from hairpin.training.resolve import load_warm_start, resolve_config
from hairpin.training.selection import Selection
from hairpin.training.tracking import check_trackers
from hairpin.training.trainer import Progress, Trainer, TrainingResult
from hairpin.training.workers import (
    DistributedLearner,
    broadcast_config,
    check_distributable,
    follow_rank_zero,
)

logger = logging.getLogger("hairpin")
_MOST_THREADS = 8  # the networks are too small to gain from more
_ON_FAILURES = {
    # Validation has only the ordinary maps, and might prefer a checkpoint from before the cure.
    "checkpoint.count": 1,
    # A trained policy has too little noise to try yielding, which pays only seconds later.
    "ppo.entropy_weight": 0.01,
    "ppo.gae_lambda": 0.95,
    "ppo.learning_rate": 1e-3,
}


def train(
    setup: str | Path = "race",
    *,
    out: str | Path | None = None,
    maps: Paths | None = None,
    val_maps: Paths | None = None,
    test_maps: Paths | None = None,
    data: Paths | None = None,
    failures: Paths | None = None,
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
        "training.scenarios": failures,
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
    if failures:
        own = typed_settings(setup, changes)
        changes |= {key: x for key, x in _ON_FAILURES.items() if key not in own}
    if is_secondary_rank():
        return follow_rank_zero()
    run = RunFolder(out or _default_folder(Path(setup).stem))
    if torchrun_id() and _is_restart(run, setup, changes, trust_code):
        return resume(run.path, trust_code=True, on_progress=on_progress)
    run.require_unused()

    asked, source = resolve_config(setup, changes, trust_code)
    typed = typed_settings(setup, changes)
    check_workers(asked.workers if "workers" in typed else None)
    # Rounding depends on the number of threads, so a resumed run must use the same.
    threads = {"threads": asked.threads or min(cores_per_worker(asked.workers), _MOST_THREADS)}
    config = asked = apply_overrides(asked, threads)
    if source is not None:
        config = adapt_to_warm_start(asked, source)
        # What a zip observes gets its name only from the environment.
        check_applied(typed.keys() - {"network.observes"}, asked, config)
    config_text(config)  # refuses now what could not be saved later

    with _explain_disk_errors(run), ExitStack() as stack:
        trainer, used = _build_trainer(run, config, source, stack, on_progress)
        check_applied(typed, asked, trainer.config)
        stack.enter_context(run.lock())
        commands = (train_command(setup, each, trust_code) for each in (changes | threads, changes))
        run.create(trainer.config, used, *commands)
        stack.enter_context(run.logging(trainer.config))
        logger.info("Training in %s.", run.path)
        if used["held_out"]:
            counts = (len(used[each]) for each in ("training", "validation", "held_out"))
            logger.info("Maps: %d to train on, %d to validate on, %d to test on.", *counts)
        if config.network != asked.network:
            logger.info("The network is that of the warm start.")
        return _train_and_test(trainer)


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
    if is_secondary_rank():
        return follow_rank_zero()
    check_workers(workers)
    folder, given = RunFolder(run), {"device": device, "workers": workers}
    begun = folder.read_config()
    if not trust_code:
        folder.check_trust()  # of all that is loaded from here on
    config = apply_overrides(begun, {k: v for k, v in given.items() if v is not None})
    if config.threads and config.workers > begun.workers:
        threads = min(config.threads, cores_per_worker(config.workers))
        config = apply_overrides(config, {"threads": threads})
    with (
        _explain_disk_errors(folder),
        folder.lock(),
        folder.logging(config),
        ExitStack() as stack,
    ):
        try:
            source = None if folder.has_state else load_warm_start(config, trust_code=True)
            trainer, used = _build_trainer(folder, config, source, stack, on_progress)
        except InputError as error:
            if not any(x in str(error) for x in _find_lost_paths(config)):
                raise
            remedy = f"If it has moved, correct its path in {folder.config_file}."
            raise InputError(f"{error} {remedy}") from error
        before = folder.read_facts()["maps"]
        if not all(_are_same_maps(before[x], used[x]) for x in ("training", "validation")):
            raise InputError(
                f"The maps of {run} have changed since it began. Restore them, or train a new "
                f"run with --from {run}."
            )
        trainer.policy.trained_on |= frozenset(before["inherited"])
        trainer.policy.held_out = frozenset(before.get("held_out", ()))  # which format 1 lacks
        return _train_and_test(trainer)


def _build_trainer(
    run: RunFolder,
    config: Config,
    warm_start: NetworkPolicy | None,
    stack: ExitStack,
    on_progress: Callable[[Progress], None] | None,
) -> tuple[Trainer, dict[str, list[str]]]:
    """Build a trainer at step 0, and list the fingerprints of its maps by purpose."""
    check_trackers(config.trackers)
    check_distributable(config, group_size(config.workers))
    group = stack.enter_context(join_group(config.workers, {"job": "train"}))
    context = make_context(config, warm_start, stack, group)
    config, split, env = context.config, context.split, context.validation_env
    broadcast_config(group, config, split)
    policy, learner = ALGORITHMS[config.algorithm](context)
    if group.size > 1:
        learner = DistributedLearner(learner, policy.network, group)
    policy.setup = config.model_dump(mode="json")
    policy.bind(env)  # training.sim may not change what is observed
    JobRunner(config).check(policy)
    check_final_test(config, env)
    used = {
        "training": [scene.fingerprint for scene in entries_of(split.training)],
        "validation": [scene.fingerprint for scene in entries_of(split.validation)],
        "held_out": sorted(fingerprints(split.held_out)),
        "inherited": sorted(policy.trained_on.union(warm_start.trained_on if warm_start else ())),
    }
    policy.trained_on = split.trained_on | frozenset(used["inherited"])
    policy.held_out = frozenset(used["held_out"])
    notes = ["Validation differs from training by seed only."] if split.shares_maps else []
    selection = Selection(run, env, config.validation, notes, context.device)
    return Trainer(run, config, learner, policy, selection, on_progress), used


def _train_and_test(trainer: Trainer) -> TrainingResult:
    """Whoever interrupts a run wants it to stop now, and so gets no test and no report."""
    keep_freed_memory()
    freeze_objects()
    try:
        result = trainer.train()
    except LostWorkerError as error:
        remedy = f"{trainer.run.command('resume')} goes on from the last saved state."
        raise LostWorkerError(f"{error} {remedy}") from error
    try:
        with immediate_interrupts():
            result = result if result.interrupted else finish_run(trainer, result)
    except KeyboardInterrupt:
        result = replace(result, interrupted=True)
    if isinstance(trainer.learner, DistributedLearner):
        trainer.learner.stop(result)
    return result


def _default_folder(setup: str) -> Path:
    """A job that torchrun may restart has to find its folder again. Others may begin together."""
    return Path("runs") / f"{setup}-{restartable_job() or f'{timestamp()}-{secrets.token_hex(2)}'}"


def _is_restart(
    run: RunFolder, setup: str | Path, changes: Mapping[str, Any], trust_code: bool
) -> bool:
    """Say whether this very command began the run, as when torchrun restarts its workers."""
    if not run.config_file.exists():
        return False
    config, begun = load_config(setup, changes, trust_code=trust_code), run.read_config()
    command = train_command(setup, changes, trust_code)
    commands = command, redact_command(command, begun.model_dump(mode="json"))
    # The stored command lacks secrets and folders, so those are compared in the config.
    if run.read_facts().get("launch") not in commands or apply_overrides(begun, changes) != begun:
        return False
    if not trust_code:
        run.check_trust(named_code(config.model_dump(mode="json")))
    return True


def _are_same_maps(before: list[str], now: list[str]) -> bool:
    """Format 1 did not tell apart maps that share a centre line, and so lists only that."""
    pairs = zip(before, now, strict=True)
    return len(before) == len(now) and all(old in (x, base_fingerprint(x)) for old, x in pairs)


def _find_lost_paths(config: Config) -> Iterator[str]:
    """Yield a config's absolute paths, of maps, policies or code, at which there is nothing."""
    for text in list_texts(config.model_dump(mode="json")):
        path = text.partition(".py:")[0] + ".py" if ".py:" in text else text
        if Path(path).is_absolute() and not Path(path).exists():
            yield path


@contextmanager
def _explain_disk_errors(run: RunFolder) -> Iterator[None]:
    """Say how to go on when the disk is full, or the run's folder has gone."""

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
