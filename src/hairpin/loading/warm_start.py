"""Fitting a policy from elsewhere and a setup to each other."""

import json
from collections.abc import Iterable
from typing import Any

from hairpin.config.loading import apply_overrides
from hairpin.config.network import Convention
from hairpin.config.schema import Config
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.integrations.sb3.imported import SB3Policy
from hairpin.policy.base import Policy
from hairpin.policy.neural import NetworkPolicy


def convention_of(config: Config) -> Convention:
    """How an SB3 zip is taken to steer. A Gymnasium environment gets its actions unchanged."""
    named = config.env.id
    is_donkey = named.startswith("donkey://") if named else config.maps.generator == "donkey"
    return config.convention or ("donkey" if is_donkey else "hairpin")


def as_rival(policy: SB3Policy, config: Config) -> tuple[Policy, Config]:
    """A zip in a world that may be another policy's, whose sensor it need not share."""
    if _takes_whole_frames(policy, config) and not config.is_gym:
        config = apply_overrides(config, {"sim.sensor": "camera"})
    return policy.by_default(convention_of(config)), config


def warm_started(config: Config, source: NetworkPolicy) -> Config:
    """With the network of `source`, and frames that are not cropped unless it crops them."""
    changes: dict[str, object] = {}
    if isinstance(source, SB3Policy):
        changes["convention"] = source.convention
    has_images = any(len(box.shape or ()) == 3 for box in source.observation_space.values())
    if _takes_whole_frames(source, config) or (has_images and isinstance(source, SB3Policy)):
        camera = config.sim.camera
        sizes = {"policy_height": camera.height, "policy_width": camera.width}
        changes["sim.camera"] = {"crop_top": 0, "crop_bottom": 0, **sizes}
    return _with_network_of(source, apply_overrides(config, changes))


def check_applied(typed: Iterable[str], asked: Config, adapted: Config) -> None:
    """Raise InputError if fitting a config to its warm start has undone a typed setting."""
    trees = asked.model_dump(mode="json"), adapted.model_dump(mode="json")
    for key in sorted(typed):
        wanted, found = (_value_at(tree, key) for tree in trees)
        if wanted != found:
            ours, theirs = ("none" if x is None else json.dumps(x) for x in (wanted, found))
            raise InputError(
                f"{key} cannot be {ours}: --from takes over a network for which it is {theirs}. "
                "Leave it out, or train without --from."
            )


def fitted(config: Config, source: NetworkPolicy | None, env: Environment) -> Config:
    """Only an environment can say what a zip's observation is called."""
    if not isinstance(source, SB3Policy):
        return config
    source.bind(env)
    return _with_network_of(source, config)


def _with_network_of(source: NetworkPolicy, config: Config) -> Config:
    """If the config is for a residual and `source` is none, it becomes the base."""
    theirs = source.network.settings
    network = theirs.model_copy(update={"delta": theirs.delta or config.network.delta})
    return config.model_copy(update={"network": network})


def _value_at(tree: Any, key: str) -> Any:
    for name in key.split("."):
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def _takes_whole_frames(policy: NetworkPolicy, config: Config) -> bool:
    frame = config.sim.camera.height, config.sim.camera.width, 3
    return any(box.shape == frame for box in policy.observation_space.values())
