"""From what a user names to policies and environments."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hairpin.envs.contract import Environment
from hairpin.envs.gym_batch import GymBatch
from hairpin.envs.pool import ScenePool
from hairpin.errors import InputError
from hairpin.experiment.remote import open_remote
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups.config import Config
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.maps.variants import with_variants
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.policy.sb3.archive import is_zip
from hairpin.policy.sb3.imported import load_zip
from hairpin.policy.scripted import builtin_policy
from hairpin.policy.settings import Convention
from hairpin.sharing import withheld
from hairpin.sim.seeds import derive_seed
from hairpin.sim.simulator import Simulator, has_agents
from hairpin.team import ALONE, Team

logger = logging.getLogger("hairpin")

_BUILTIN = "builtin:"
_NAMES_SHOWN = 6


def load_policy(
    source: str | Path, *, trust_code: bool = False, convention: Convention | None = None
) -> Policy:
    """A run folder's best checkpoint, a checkpoint file, an SB3 PPO zip, or `builtin:NAME`.

    A checkpoint whose network is users' own code is refused unless `trust_code` allows the import.
    A zip that steers right by positive numbers needs `convention="donkey"`.
    """
    if str(source).startswith(_BUILTIN):
        return builtin_policy(str(source).removeprefix(_BUILTIN))
    run = RunFolder(source)
    if not run.path.exists():
        hint = (
            "" if len(run.path.parts) > 1 else " Drivers that are built in are named builtin:NAME."
        )
        raise InputError(f"{source}: no such run or checkpoint.{hint}")
    if is_zip(run.path):
        return load_zip(run.path, convention)
    if not run.path.is_dir():
        return load_checkpoint(run.path, trust_code=trust_code)
    policy = run.load_best(trust_code)
    policy.name = str(source)
    return policy


def make_environment(
    config: Config, scenes: Sequence[Scene], worlds: int, seed: int = 0, *, learning: bool = False
) -> Environment:
    """For `learning`, the camera draws only the small frames that the network takes in."""
    if config.is_remote:
        return open_remote(config, seed, learning)
    if config.is_gym:
        if missing := withheld(config.env.kwargs):
            flags = " and ".join(f"--env.kwargs.{name}" for name in missing)
            raise InputError(f"Checkpoints and records hold no secrets or folders. Give {flags}.")
        return GymBatch(config.env, worlds, seed)
    return _simulators(config, worlds, learning)(scenes, seed=seed)


def make_training_environment(
    config: Config, scenes: Sequence[Scene], worlds: int, team: Team = ALONE, purpose: str = ""
) -> Environment:
    """With the `training` settings applied, and this member's share of the maps if all get one."""
    config, training = config.for_training(), config.training
    seed = derive_seed(config.seed, f"training{purpose}")
    layout_steps = config.checkpoint.layout_steps
    if config.is_remote:
        return open_remote(config, seed, True, layout_steps)
    scenes = with_agents(scenes, config)
    if 1 < team.size <= len(scenes):
        scenes = LazyScenes(entries_of(scenes)[team.rank :: team.size])
    scenes = with_variants(scenes, training.variants)
    size, interval = training.pool, training.resample_steps
    if layout_steps:
        size, interval = 1, max(layout_steps // config.ppo.worlds, 1)
        if len(scenes) <= 1:
            logger.warning("There will be no fresh layouts, with no other map to train on.")
    if len(scenes) <= size:
        return make_environment(config, scenes, worlds, seed, learning=True)
    make = _simulators(config, worlds, learning=True)
    return ScenePool(scenes, make, size, interval, seed)


def with_agents(scenes: Sequence[Scene], config: Config) -> Sequence[Scene]:
    """If none has any, all are kept, and the simulator says what is wrong."""
    usable = [(entry, has_agents(entry, config.sim)) for entry in entries_of(scenes)]
    empty = [entry.name for entry, is_usable in usable if not is_usable]
    if len(empty) in (0, len(scenes)):
        return scenes
    names = ", ".join(empty[:_NAMES_SHOWN]) + (", ..." if len(empty) > _NAMES_SHOWN else ".")
    message = "%d of %d training maps have nobody to control, and are left out: %s"
    logger.warning(message, len(empty), len(scenes), names)
    return LazyScenes(entry for entry, is_usable in usable if is_usable)


def _simulators(config: Config, worlds: int, learning: bool) -> Callable[..., Simulator]:
    threads = config.threads and min(config.threads, max(worlds // 8, 1))
    return partial(
        Simulator, settings=config.sim, worlds=worlds, threads=threads, policy_frames=learning
    )
