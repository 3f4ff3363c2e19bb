"""The presets `imitate` and `residual` take their world from whom they learn from."""

from collections.abc import Mapping
from typing import Any

from hairpin.config.base import Tree
from hairpin.config.env import is_address
from hairpin.config.loading import Setup, apply_overrides, load_config, merged, preset_tree
from hairpin.config.schema import Config
from hairpin.config.trust import check_trust
from hairpin.errors import InputError
from hairpin.loading.policies import load_policy
from hairpin.policy.base import Policy
from hairpin.policy.scripted import FollowLog

_WORLD = ("maps", "env", "sim", "ppo", "residual", "training", "validation", "evaluation")
_WATCHING = ("wosac", "video", "schedule")
# What a student can share with its teacher, whatever its sensor.
_LAYERS = ("convolutions", "image_features", "trunk", "heads", "activation", "initial_std")


def inherited_config(
    setup: Setup, changes: Mapping[str, Any], source: Policy | None, trust_code: bool
) -> Config:
    """`source` is what `--from` names. Setups that are rooted in other presets keep their world."""
    config, root = load_config(setup, changes, trust_code=trust_code), None
    if config.algorithm == "imitate":
        root = _for_imitation(config, trust_code)
    elif config.algorithm == "residual" and source is not None:
        root = merged(_world_of(source, config, trust_code), preset_tree("residual"))
    elif config.algorithm == "residual" and not config.network.waypoints.planner:
        raise InputError(
            "A residual needs a base: add --from POLICY, or network.waypoints.planner."
        )
    if root is not None:
        config = load_config(setup, changes, {config.algorithm: root}, trust_code=trust_code)
    if config.algorithm == "residual" and config.network.delta is None:
        config = apply_overrides(config, {"network.delta": {}})
    return config


def _for_imitation(config: Config, trust_code: bool) -> Tree | None:
    if config.imitate.data:
        return preset_tree("tub")
    teacher = load_policy(config.imitate.teacher, trust_code=trust_code)
    if isinstance(teacher, FollowLog):
        return None
    world = _world_of(teacher, config, trust_code)
    world["network"] = {key: x for key, x in world.get("network", {}).items() if key in _LAYERS}
    own = preset_tree("imitate")
    world["network"]["fit_kernels"] = own["network"]["fit_kernels"]
    return world | {name: own[name] for name in ("algorithm", "minutes", "threads")}


def _world_of(policy: Policy, config: Config, trust_code: bool) -> Tree:
    setup = policy.setup or preset_tree("gym" if config.is_gym else policy.preset)
    world = {name: setup[name] for name in (*_WORLD, *_WATCHING, "network") if name in setup}
    check_trust(world, policy.name, trust_code)
    world = merged(world, {"residual": {"planner_weights": None}})  # the policy holds its own
    if is_address(world.get("env", {}).get("id")):  # a checkpoint is not to choose a host
        del world["env"]
    if config.env.id:
        return merged(world, {"maps": {"train": (), "validation": (), "test": ()}})
    return world
