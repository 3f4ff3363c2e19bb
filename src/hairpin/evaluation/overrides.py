"""The settings that make a result other than an unmodified test of its policy."""

from collections.abc import Iterator
from typing import Any

from hairpin.config.base import Tree, all_fields
from hairpin.config.schema import Config
from hairpin.config.suites import Suite, load_suite, suite_names
from hairpin.evaluation.request import Request, value_in
from hairpin.policy.base import Policy
from hairpin.policy.search.policy import SearchPolicy
from hairpin.sharing import without_secrets

_SECTIONS = ("convention", "maps.", "env.", "remote.", "sim.", "search.", "evaluation.", "wosac.")
# These say how many episodes are run, or how, and leave each one as it is.
_NEUTRAL = {
    *(f"evaluation.{name}" for name in ("episodes", "training_episodes", "worlds")),
    *(f"maps.{name}" for name in ("validation", "test_share", "max_megabytes", "generated")),
    *(f"maps.generated_{purpose}" for purpose in ("validation", "test")),
    *(f"remote.{name}" for name in ("timeout_seconds", "reconnections", "take_over")),
    "remote.traffic_manager_port",
}
_KEYS = [key for key, _ in all_fields(Config) if key.startswith(_SECTIONS) and key not in _NEUTRAL]


def overrides_of(request: Request, driver: Policy, config: Config) -> dict[str, Any]:
    """Find the settings that differ from those of a built-in suite's test of the policy."""
    suite = request.suite
    usual = _built_in(suite)
    found: dict[str, Any] = {} if usual else {"suite": suite.name}
    if request.setup:
        found["setup"] = str(request.setup)
    used = config.model_dump(mode="json")
    if isinstance(driver, SearchPolicy):
        used["search"]["simulations"] = driver.settings.simulations
    if driver.setup is None:
        changes = request.typed if usual else request.changes
        keys = set(keys_in(changes)) | (
            {"search.simulations"} if config.search.simulations else set()
        )
    else:
        own = _own_settings(usual or load_suite("unseen"), driver, config)
        keys = {key for key in _KEYS if value_in(used, key) != value_in(own, key)}
        if config.maps.test or config.env.id or request.has_typed("maps.train"):
            keys.discard("maps.train")  # they are not driven, or have only moved
    found |= {key: value_in(used, key) for key in _KEYS if key in keys}
    return dict(without_secrets(found))


def keys_in(changes: Tree) -> Iterator[str]:
    """List the dotted keys of the settings that a tree gives."""
    for key, _ in all_fields(Config):
        section, _, name = key.rpartition(".")
        if name in ((value_in(changes, section) if section else changes) or ()):
            yield key
    if value_in(changes, "sim.frame_skip"):
        yield "sim.action_repeat"


def _built_in(suite: Suite) -> Suite | None:
    """A user's file may have the name of one."""
    if suite.name not in suite_names():
        return None
    usual = load_suite(suite.name)
    free = {"require": usual.require, "metrics": usual.metrics}
    return usual if suite.model_copy(update=free) == usual else None


def _own_settings(suite: Suite, policy: Policy, used: Config) -> Tree:
    """A remote simulator has to be named, even where it is the policy's own."""
    is_own = used.is_remote and value_in(policy.setup or {}, "env.id") == used.env.id
    request = Request.of(suite, env=used.env.id if is_own else None, trust_code=True)
    return request.config_for(policy).model_dump(mode="json")
