"""From what a user names to policies and environments."""

from pathlib import Path

from hairpin.config.network import Convention
from hairpin.errors import DamagedError, InputError
from hairpin.integrations.sb3.archive import is_zip
from hairpin.integrations.sb3.imported import load_zip
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.scripted import builtin_policy
from hairpin.runs.folder import RunFolder

_BUILTIN = "builtin:"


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
    policy = load_best(run, trust_code)
    policy.name = str(source)
    return policy


def load_best(run: RunFolder, trust_code: bool) -> NetworkPolicy:
    if not run.best.exists():
        run.read_config()
        raise InputError(
            f"{run.path} has no checkpoint yet. Continue it with {run.command('resume')}."
        )
    try:
        return load_checkpoint(run.best, trust_code=trust_code)
    except DamagedError as error:
        raise DamagedError(f"{error} {run.command('resume')} writes it again.") from error
