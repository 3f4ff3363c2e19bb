"""What has to stay the same throughout a sweep, for its scores to be ranked together.

It is stored in `sweep.json` and in the study, without secrets or absolute paths.
"""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from hairpin.config.base import Tree, flatten, nest, overlay
from hairpin.config.loading import apply_overrides, load_config
from hairpin.config.schema import Config
from hairpin.config.trust import named_code
from hairpin.errors import DamagedError, InputError
from hairpin.formats import FORMAT
from hairpin.sharing import find_withheld, redact, restore_private, without_secrets
from hairpin.sweeps.plan import Plan
from hairpin.sweeps.space import dump_parameters, label_choices

logger = logging.getLogger("hairpin")

_UNSCORED: dict[str, Any] = {
    **dict.fromkeys(["device", "background", "schedule", "trackers", "test", "video"], True),
    "remote": {"take_over", "timeout_seconds", "reconnections", "traffic_manager_port"},
}
_ONLY_FROM_THE_USER = ("env.id", "warm_start", "imitate.teacher", "imitate.data")
_FIXED = ("metric", "seeds", "episodes", "storage", "parameters")
_NAMES_SHOWN = 6

Difference = tuple[str, Any, Any]
"""It has a dotted key, its value when the sweep began, and its value now."""


def define_sweep(plan: Plan) -> dict[str, Any]:
    facts = {
        "metric": plan.settings.metric,
        "seeds": plan.settings.seeds,
        "episodes": plan.episodes,
        "storage": "a database" if plan.settings.storage else "its folder",
        "parameters": dump_parameters(plan.space.parameters),
        "config": plan.unswept.model_dump(mode="json", exclude={"device"}),
    }
    given = [key for key, _ in flatten(redact(plan.given))]
    return _redact_definition(facts) | {"preset": plan.preset, "given": given}


def continue_plan(plan: Plan, begun: Mapping[str, Any], subject: str, remedy: str) -> Plan:
    """Return the plan with which a sweep that has `begun` goes on, or refuse the user's changes.

    What an upgrade has changed in a preset or a default keeps the value that it began with.
    """
    try:
        begun = begun if "paths" in begun else _redact_definition(begun)  # as format 1 was not
        # It is read as a run's config is, so settings that Hairpin has gained since change nothing.
        config = _dump_scored(load_config({**begun["config"], "format": FORMAT}))
        given = set(begun.get("given", ()))
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{subject} is damaged: it does not say what is searched.") from error
    asked = define_sweep(plan)
    changes = drift = list(_diff(config, redact(_dump_scored(plan.unswept))))
    if drift and plan.preset is not None and begun.get("preset", plan.preset) == plan.preset:
        changes = _find_user_changes(plan, config, drift, given - {*asked["given"]})
    if drift and not changes:
        plan = plan.pin(_restore_config(plan, config), nest({key: x for key, x, _ in drift}))
        asked = define_sweep(plan)
    fixed = _diff({x: begun.get(x) for x in _FIXED}, {x: asked[x] for x in _FIXED})
    for key, before, now in [*((f"config.{key}", a, b) for key, a, b in changes), *fixed]:
        raise InputError(
            f"{subject} holds a sweep with {key} = {json.dumps(before)}, not {json.dumps(now)}. "
            f"Change it back, or {remedy}."
        )
    for key, _, _ in _diff(begun["paths"], asked["paths"]):
        raise InputError(
            f"{subject} holds a sweep whose {key} is in another folder. "
            f"Change it back, or {remedy}."
        )
    if drift:
        kept = ", ".join(f"{key} = {json.dumps(x)}" for key, x, _ in drift[:_NAMES_SHOWN])
        more = ", and more" * (len(drift) > _NAMES_SHOWN)
        logger.info("The sweep keeps the settings that it began with: %s%s.", kept, more)
    return plan


def _find_user_changes(
    plan: Plan, begun: Tree, drift: list[Difference], dropped: set[str]
) -> list[Difference]:
    """Pick the differences that no upgrade explains. `dropped` are keys that are no longer given.

    A stored sweep never chooses code, hosts or files, so those always count.
    """
    found = [
        (key, before, now)
        for key, before, now in drift
        if (key in _ONLY_FROM_THE_USER and not _are_built_in(before, now))
        or any(f"{each}.".startswith(f"{key}.") for each in dropped)
        or named_code({key: before}) + named_code({key: now})
        or find_withheld({key: [key, before, now]})
    ]
    if found or dropped - {key for key, _ in flatten(plan.unswept_tree)}:
        return found or drift  # a key may be another's alias
    given = apply_overrides(_restore_config(plan, begun), plan.given)
    return list(_diff(begun, redact(_dump_scored(given))))


def _are_built_in(*policies: Any) -> bool:
    return all(str(each).startswith("builtin:") for each in policies)


def _restore_config(plan: Plan, begun: Tree) -> Config:
    """Build the config that the sweep began with, but with today's secrets and unscored keys."""
    unscored = plan.unswept.model_dump(mode="json", include=_UNSCORED)
    return apply_overrides(overlay(restore_private(begun, plan.unswept_tree), unscored), {})


def _dump_scored(config: Config) -> Tree:
    return config.model_dump(mode="json", exclude=_UNSCORED)


def _redact_definition(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Put digests in the place of paths, so that another folder of the same name is noticed."""
    parameters, config = facts["parameters"], facts["config"]
    choices = {key: x["choices"] for key, x in parameters.items() if "choices" in x}
    scored = {name: x for name, x in config.items() if name not in _UNSCORED}
    paths = {
        redact(key): hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:16]
        for key, value in flatten(without_secrets({"config": scored, "parameters": choices}))
        if redact([key, value]) != [key, value]
    }
    labelled = {key: {"choices": label_choices(key, each)} for key, each in choices.items()}
    return {
        **facts,
        "parameters": parameters | labelled,
        "config": redact(config),
        "paths": paths,
    }


def _diff(
    begun: Mapping[str, Any], asked: Mapping[str, Any], prefix: str = ""
) -> Iterator[Difference]:
    for name in dict.fromkeys([*asked, *begun]):
        before, now = begun.get(name), asked.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _diff(before, now, f"{prefix}{name}.")
        elif before != now:
            yield prefix + name, before, now
