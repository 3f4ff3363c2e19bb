"""Resolving a run's config. `imitate` and `residual` inherit the world of whom they learn from."""

from collections.abc import Mapping
from typing import Any

from hairpin.config.base import Tree
from hairpin.config.env import is_address
from hairpin.config.loading import Setup, apply_overrides, load_config, merge_settings, preset_tree
from hairpin.config.paths import names_planner
from hairpin.config.schema import Config
from hairpin.config.trust import check_trust
from hairpin.errors import InputError
from hairpin.integrations.sb3.policy import convention_of
from hairpin.loading.policies import load_policy
from hairpin.policy.base import Policy
from hairpin.policy.neural import NetworkPolicy

_INHERITED = ("maps", "env", "sim", "network", "ppo", "residual", "training", "validation")
_INHERITED_OUTPUTS = ("evaluation", "wosac", "video", "schedule")
# What a student can share with its teacher, whatever its sensor.
_LAYERS = ("convolutions", "image_features", "trunk", "heads", "activation", "initial_std")


def resolve_config(
    setup: Setup, changes: Mapping[str, Any], trust_code: bool
) -> tuple[Config, NetworkPolicy | None]:
    """Give the config that a setup and its changes ask for, and the policy that `--from` names.

    Setups that are rooted in presets other than `imitate` and `residual` keep their own world.
    """
    config, root = load_config(setup, changes, trust_code=trust_code), None
    warm_start = load_warm_start(config, trust_code)
    if config.algorithm == "imitate":
        root = _imitation_preset(config, trust_code)
    elif config.algorithm == "residual" and warm_start is not None:
        root = merge_settings(_read_world(warm_start, config, trust_code), preset_tree("residual"))
    elif config.algorithm == "residual" and not config.network.waypoints.planner:
        raise InputError(
            "A residual needs a base: add --from POLICY, or network.waypoints.planner."
        )
    elif config.clone.enabled:
        load_policy(config.imitate.teacher, trust_code=trust_code)  # refuses code without trust
    if root is not None:
        config = load_config(setup, changes, {config.algorithm: root}, trust_code=trust_code)
    if config.algorithm == "residual" and config.network.delta is None:
        config = apply_overrides(config, {"network.delta": {}})
    return config, warm_start


def load_warm_start(config: Config, trust_code: bool) -> NetworkPolicy | None:
    if config.warm_start is None:
        return None
    if "builtin:" in config.warm_start:  # by now it has been made an absolute path
        raise InputError("--from needs a run or checkpoint: built-in policies have no weights.")
    if names_planner(config.warm_start):
        raise InputError("A plain planner has no weights. Clone it first, as imitate.teacher.")
    policy = load_policy(config.warm_start, trust_code=trust_code, convention=convention_of(config))
    if not isinstance(policy, NetworkPolicy):
        raise InputError(f"--from needs a run, a checkpoint or an SB3 zip, not {policy.name}.")
    return policy


def _imitation_preset(config: Config, trust_code: bool) -> Tree | None:
    if config.imitate.data:
        return preset_tree("tub")
    teacher = load_policy(config.imitate.teacher, trust_code=trust_code)
    if teacher.needs_log:
        return None
    world, own = _read_world(teacher, config, trust_code), preset_tree("imitate")
    world["network"] = {key: x for key, x in world.get("network", {}).items() if key in _LAYERS}
    world["network"]["fit_kernels"] = own["network"]["fit_kernels"]
    return world | {name: own[name] for name in ("algorithm", "minutes", "threads")}


def _read_world(policy: Policy, config: Config, trust_code: bool) -> Tree:
    can = config.env.capabilities
    setup = policy.setup or preset_tree(policy.preset if can.has_maps else "gym")
    world = {name: setup[name] for name in (*_INHERITED, *_INHERITED_OUTPUTS) if name in setup}
    check_trust(world, policy.name, trust_code)
    # The policy holds its own planner's weights.
    world = merge_settings(world, {"residual": {"planner_weights": None}})
    if is_address(world.get("env", {}).get("id")):  # a checkpoint is not to choose a host
        del world["env"]
    if not can.takes_maps:
        return merge_settings(world, {"maps": {"train": (), "validation": (), "test": ()}})
    return world
