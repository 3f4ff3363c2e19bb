"""Loading the policy that a user names, and fitting a config to one that training starts from."""

import json
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from hairpin.config.base import value_at
from hairpin.config.loading import apply_overrides
from hairpin.config.network import Convention
from hairpin.config.paths import names_planner
from hairpin.config.schema import Config
from hairpin.config.trust import untrusted_code
from hairpin.envs.contract import Environment
from hairpin.errors import DamagedError, InputError
from hairpin.extras import require_extra
from hairpin.integrations.sb3.archive import is_zip
from hairpin.integrations.sb3.policy import load_zip
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.plain.interface import Planner
from hairpin.policy.plain.policy import PlannerPolicy, load_planner
from hairpin.policy.scripted import builtin_policy
from hairpin.runs.folder import RunFolder

_BAND = "crop_top", "crop_bottom", "policy_height", "policy_width"
_BUILTIN = "builtin:"


def load_policy(
    source: str | Path | Callable[[], Planner],
    *,
    trust_code: bool = False,
    convention: Convention | None = None,
) -> Policy:
    """Load a run folder's best checkpoint, a checkpoint, an export, an SB3 zip, or `builtin:NAME`.

    A plain planner is given as its class, as a function that makes one, or as `file.py:Name`.
    Such a file, like a checkpoint whose network is users' own code, needs `trust_code`.
    A zip that steers right by positive numbers needs `convention="donkey"`.
    """
    if not isinstance(source, str | PathLike):
        return PlannerPolicy(source, getattr(source, "__name__", type(source).__name__))
    if names_planner(source):
        if not trust_code:
            raise untrusted_code("A plain planner", str(source))
        return load_planner(str(source))
    if str(source).endswith(".py"):
        raise InputError(f"Name the planner's class too, as in {source}:Planner.")
    if str(source).startswith(_BUILTIN):
        return builtin_policy(str(source).removeprefix(_BUILTIN))
    run = RunFolder(source)
    if not run.path.exists():
        hint = " Drivers that are built in are named builtin:NAME." * (len(run.path.parts) <= 1)
        raise InputError(f"{source}: no such run or checkpoint.{hint}")
    if is_zip(run.path):
        return load_zip(run.path, convention)
    if run.path.suffix.lower() == ".onnx" and run.path.is_file():
        require_extra("onnx", "An ONNX file")
        from hairpin.integrations.onnx.policy import OnnxPolicy

        return OnnxPolicy(run.path)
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


def adapt_to_warm_start(config: Config, source: NetworkPolicy) -> Config:
    """Give the config the network of `source`, and observations that fit it."""
    changes: dict[str, object] = {}
    if source.is_imported:
        changes["convention"] = source.convention
    has_images = any(len(box.shape or ()) == 3 for box in source.observation_space.values())
    if source.takes_whole_frames(config.sim.camera) or (has_images and source.is_imported):
        camera = config.sim.camera
        sizes = {"policy_height": camera.height, "policy_width": camera.width}
        changes["sim.camera"] = {"crop_top": 0, "crop_bottom": 0, **sizes}
    elif source.setup and source.view and source.view != config.sim.camera.view:
        theirs = source.setup["sim"]["camera"]
        changes["sim.camera"] = {name: theirs[name] for name in _BAND}
    changes |= traffic_observed_by(source, config)
    return _with_network_of(source, apply_overrides(config, changes))


def traffic_observed_by(policy: Policy, config: Config) -> dict[str, object]:
    """Give the settings under which traffic has the observations that a policy was trained on.

    A reward coefficient is observed if it has a range.
    """
    if not policy.setup or config.task != "traffic":
        return {}
    if (theirs := apply_overrides(policy.setup, {})).task != "traffic":
        return {}
    own = dict(config.sim.traffic.rewards)
    return {"sim.vector.conflicts": theirs.sim.vector.conflicts} | {
        f"sim.traffic.rewards.{name}": [low, high]
        for name, (low, high) in theirs.sim.traffic.rewards
        if (low < high) != (own[name][0] < own[name][1])
    }


def check_applied(typed: Iterable[str], asked: Config, adapted: Config) -> None:
    """Raise InputError if fitting a config to its warm start has undone a typed setting."""
    trees = asked.model_dump(mode="json"), adapted.model_dump(mode="json")
    for key in sorted(typed):
        wanted, found = (value_at(tree, key) for tree in trees)
        if wanted != found:
            ours, theirs = ("none" if x is None else json.dumps(x) for x in (wanted, found))
            raise InputError(
                f"{key} cannot be {ours}: --from takes over a network for which it is {theirs}. "
                "Leave it out, or train without --from."
            )


def bind_warm_start(config: Config, source: NetworkPolicy | None, env: Environment) -> Config:
    """Finish adapting to a zip, since only an environment can say what it observes."""
    if source is None or not source.is_imported:
        return config
    source.bind(env)
    if source.stacking:
        raise InputError(
            f"{source.name} learnt on stacked observations, which training does not keep. Name an "
            "environment of your own that stacks them, or clone it as imitate.teacher."
        )
    return _with_network_of(source, config)


def _with_network_of(source: NetworkPolicy, config: Config) -> Config:
    """If the config is for a residual and `source` is none, it becomes the base."""
    theirs = source.network.settings
    network = theirs.model_copy(update={"delta": theirs.delta or config.network.delta})
    return config.model_copy(update={"network": network})
