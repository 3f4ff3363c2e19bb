"""Putting search on top of a policy, with settings that suit how it was trained."""

from typing import Any

from hairpin.config.algorithms import SearchSettings
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.errors import InputError
from hairpin.integrations.sb3.imported import SB3Policy
from hairpin.policy.base import Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.policy import SearchPolicy

_LEARN_VALUES = ("alphazero", "ppo", "residual")


def with_search(policy: Policy, simulations: int | None = None, **settings: Any) -> Policy:
    """The policy with `simulations` of search for each decision. It must be bound before it acts.

    `settings` are those of the section `search`. What is not given is as in the policy's own run,
    so only one of AlphaZero searches by default. With no simulations, the network acts alone.
    """
    if isinstance(policy, SearchPolicy):
        settings, policy = policy.settings.model_dump() | settings, policy.base
    if simulations is not None:
        settings["simulations"] = simulations
    learnt = {"ppo.gamma": policy.model.gamma} if isinstance(policy, SB3Policy) else {}
    config = apply_overrides(policy.setup or Config(steps=1), {"search": settings, **learnt})
    if not config.search.simulations:
        return policy
    if not isinstance(policy, NetworkPolicy) or config.algorithm not in _LEARN_VALUES:
        raise InputError(f"Search needs a trained value head, and {policy.name} has none.")
    in_simulator = policy.setup and not config.env.id
    ticks = config.for_training().sim.action_repeat if in_simulator else None
    return SearchPolicy(policy, search_settings(config), ticks)


def search_settings(config: Config) -> SearchSettings:
    """With the discount filled in."""
    gamma = config.ppo.gamma if config.search.gamma is None else config.search.gamma
    return config.search.model_copy(update={"gamma": gamma})


def search_notes(driver: Policy, config: Config) -> list[str]:
    if not isinstance(driver, SearchPolicy):
        is_unaided = (driver.setup or {}).get("algorithm") == "alphazero"
        return [f"{driver.name} drove without the search that it was trained with."] * is_unaided
    notes = [f"{driver.name} searched, with {driver.settings.simulations} simulations a decision."]
    if config.sim.task == "traffic" and not config.env.id:
        notes.append(
            "Search looks ahead in copies of the world, so it saw other agents' logged futures, "
            "their routes and the timing of lights. No real driver can."
        )
    return notes
