"""From what a user names to policies and environments."""

from collections.abc import Sequence
from pathlib import Path

from hairpin.envs.contract import Environment
from hairpin.envs.gym_batch import GymBatch
from hairpin.errors import InputError
from hairpin.experiment.config import Config
from hairpin.experiment.run_folder import RunFolder
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.policy.scripted import builtin_policy
from hairpin.sim.simulator import Simulator

_BUILTIN = "builtin:"


def load_policy(source: str | Path, *, trust_code: bool = False) -> Policy:
    """A run folder's best checkpoint, a checkpoint file, or `builtin:NAME`.

    A checkpoint whose network is users' own code is refused unless `trust_code` allows the import.
    """
    if str(source).startswith(_BUILTIN):
        return builtin_policy(str(source).removeprefix(_BUILTIN))
    run = RunFolder(source)
    if not run.path.exists():
        raise InputError(f"{source}: no such run or checkpoint.")
    if not run.path.is_dir():
        return load_checkpoint(run.path, trust_code=trust_code)
    if not run.best.exists():
        run.read_config()
        raise InputError(f"{source} has no checkpoint yet. Continue it with `hairpin resume`.")
    policy = load_checkpoint(run.best, trust_code=trust_code)
    policy.name = str(source)
    return policy


def make_environment(
    config: Config, scenes: Sequence[Scene], worlds: int, seed: int = 0, *, learning: bool = False
) -> Environment:
    """For `learning`, the camera draws only the small frames that the network takes in."""
    if config.env.id:
        return GymBatch(config.env, worlds, seed)
    threads = config.threads and min(config.threads, max(worlds // 8, 1))
    return Simulator(
        scenes, config.sim, worlds=worlds, seed=seed, threads=threads, policy_frames=learning
    )
