"""Setting up a run, new or resumed. All input is checked before anything is written."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials, algorithm_of
from hairpin.experiment.allocator import keep_freed_memory
from hairpin.experiment.background.jobs import JobRunner
from hairpin.experiment.command_line import train_command
from hairpin.experiment.config import Config
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.reporting import write_final_report
from hairpin.experiment.run_folder import RunFolder, config_text, timestamp, unused_path
from hairpin.experiment.selection import Selection
from hairpin.experiment.setups import load_config, overridden
from hairpin.experiment.trackers import check_trackers
from hairpin.experiment.trainer import Progress, Trainer, TrainingResult
from hairpin.maps.collection import entries_of
from hairpin.maps.sets import Split, fingerprints, split_maps
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.threads import available_cores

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
    env: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    warm_start: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> TrainingResult:
    """Train a preset or TOML file into the folder `out`, by default a new one under `runs`.

    `overrides` sets any other config key, as in `{"ppo.learning_rate": 1e-4}`.
    """
    named = {"maps.train": maps, "maps.validation": val_maps, "maps.test": test_maps}
    named_too = {"env.id": env, "minutes": minutes, "steps": steps, "seed": seed}
    given = {**named, **named_too, "warm_start": warm_start}
    changes = {**(overrides or {}), **{k: v for k, v in given.items() if v is not None}}
    config = load_config(setup, changes)
    # Rounding depends on the number of threads, so a resumed run must use the same.
    changes["threads"] = config.threads or min(available_cores(), _MOST_THREADS)
    config = overridden(config, {"threads": changes["threads"]})
    run = RunFolder(out or unused_path(Path("runs") / f"{Path(setup).stem}-{timestamp()}"))
    run.require_unused()
    source = _warm_start(config, trust_code)
    own_network = config.network
    if source is not None:
        config = config.model_copy(update={"network": source.network.settings})
    config_text(config)  # refuses now what could not be saved later
    with _assembled(run, config, source, on_progress) as (trainer, used), run.claimed():
        run.create(config, used, train_command(setup, changes, trust_code))
        with run.logging():
            logger.info("Training in %s.", run.path)
            if config.network != own_network:
                logger.warning("The network settings of the warm start replace this setup's.")
            return _trained(trainer)


def resume(
    run: str | Path, *, on_progress: Callable[[Progress], None] | None = None
) -> TrainingResult:
    """Continue a run that was interrupted or killed, to the end of its budget."""
    folder = RunFolder(run)
    config = folder.read_config()
    with folder.claimed(), folder.logging():
        has_state = any(path.exists() for path in folder.states)
        source = None if has_state else _warm_start(config, trust_code=True)
        with _assembled(folder, config, source, on_progress) as (trainer, used):
            before = folder.read_facts()["maps"]
            if any(before.get(purpose) != used[purpose] for purpose in ("training", "validation")):
                raise InputError(
                    f"The maps of {run} have changed since it began. Restore them, or train a new "
                    f"run with --from {run}."
                )
            trainer.policy.trained_on |= frozenset(before["inherited"])
            return _trained(trainer)


def _trained(trainer: Trainer) -> TrainingResult:
    """Whoever interrupts a run wants it to stop now, and so gets no report."""
    keep_freed_memory()
    result = trainer.train()
    if not result.interrupted:
        write_final_report(trainer.run, trainer.config, trainer.selection.env.scenes)
    return result


@contextmanager
def _assembled(
    run: RunFolder,
    config: Config,
    source: NetworkPolicy | None,
    on_progress: Callable[[Progress], None] | None,
) -> Iterator[tuple[Trainer, dict[str, list[str]]]]:
    """A trainer at step 0, and the fingerprints of its maps by purpose."""
    check_trackers(config.trackers)
    split = Split((), ()) if config.env.id else split_maps(config.maps, config.seed)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(config.seed)
        worlds = min(config.validation.screen, config.validation.episodes)
        validation_env = make_environment(
            config.for_validation(), split.validation, worlds, learning=True
        )
        stack.enter_context(closing(validation_env))
        _compile(validation_env)
        materials = Materials(config, split, validation_env, source, stack)
        policy, learner = algorithm_of(config).assemble(materials)
        policy.setup = config.model_dump(mode="json")
        policy.bind(validation_env)  # training.sim may not change what is observed
        JobRunner(config).check(policy)
        used = {
            "training": [scene.fingerprint for scene in entries_of(split.training)],
            "validation": [scene.fingerprint for scene in entries_of(split.validation)],
            "inherited": sorted(source.trained_on) if source else [],
        }
        policy.trained_on = fingerprints(split.training) | fingerprints(split.validation)
        policy.trained_on |= frozenset(used["inherited"])
        notes = ["Validation differs from training by seed only."] if split.shares_maps else []
        selection = Selection(run, validation_env, config.validation, notes)
        yield Trainer(run, config, learner, policy, selection, on_progress), used


def _compile(env: Environment) -> None:
    """Take one step now, so that compiling the simulator is not charged to the run's minutes."""
    env.reset()
    env.action_space.seed(0)
    env.step(np.stack([env.action_space.sample()] * env.num_agents))


def _warm_start(config: Config, trust_code: bool) -> NetworkPolicy | None:
    if config.warm_start is None:
        return None
    if "builtin:" in config.warm_start:
        raise InputError("--from needs a run or checkpoint: built-in policies have no weights.")
    source = load_policy(config.warm_start, trust_code=trust_code)
    assert isinstance(source, NetworkPolicy)
    return source
