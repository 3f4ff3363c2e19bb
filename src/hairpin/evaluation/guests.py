"""A policy in a world that another's setup decides."""

from dataclasses import replace
from functools import reduce

from hairpin.config.base import all_fields
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.sim.traffic import TrafficSettings
from hairpin.errors import InputError
from hairpin.evaluation.logged import for_humans
from hairpin.evaluation.request import Request, rescaled_terms
from hairpin.integrations.sb3.policy import SB3Policy
from hairpin.policy.base import Policy
from hairpin.policy.scripted import FollowLog
from hairpin.sim.traffic.conditioning import Conditioning

_WORLD = ["maps.test", *(key for key, _ in all_fields(Config) if key.startswith(("sim.", "env.")))]


def as_guest(policy: Policy, world: Config, request: Request) -> tuple[Policy, Config]:
    """The policy keeps its sensor, actions and reward ranges, and takes all else from `world`."""
    if isinstance(policy, FollowLog):
        sim = for_humans(world.sim, to_the_end=request.suite.logged)
        return policy, world.model_copy(update={"sim": sim})
    if isinstance(policy, SB3Policy):
        return policy.adapt_to(world)
    if policy.setup is None or world.is_gym:
        return policy, world
    own = _at_home(policy, request).sim
    names = {"sensor", "action_repeat", own.sensor} & set(type(own).model_fields)
    controls = {"discrete": own.traffic.discrete, "dynamics": own.traffic.dynamics}
    kept = {name: getattr(own, name) for name in names}
    kept["traffic"] = _on_own_scale(policy, world).model_copy(update=controls)
    return policy, world.model_copy(update={"sim": world.sim.model_copy(update=kept)})


def displacement_notes(policy: Policy, used: Config, request: Request, host: Policy) -> list[str]:
    """A note if the policy drove in another world than it would have alone."""
    if policy.setup is None:
        return []
    own = _at_home(policy, request)

    def differs(key: str) -> bool:
        return bool(reduce(getattr, key.split("."), own) != reduce(getattr, key.split("."), used))

    keys = list(filter(differs, _WORLD))
    note = f"{policy.name} drove with the {', '.join(keys)} of {host.name}, not its own."
    return [note] if keys else []


def _on_own_scale(policy: Policy, world: Config) -> TrafficSettings:
    """A policy observes a coefficient as a place in the range that it learnt, and so keeps that.

    Coefficients that act on the simulation, such as the goal's radius, stay the same for all.
    """
    traffic, learnt = world.sim.traffic, apply_overrides(policy.setup or {}, {}).sim.traffic
    custom = [[x.rpartition(":")[2] for x in each.custom_rewards] for each in (traffic, learnt)]
    if world.sim.task == "traffic" and all(custom) and custom[0] != custom[1]:
        raise InputError(
            f"{policy.name} learnt the reward terms {', '.join(custom[1])}, and would misread "
            f"{', '.join(custom[0])} as those."
        )
    if not (terms := rescaled_terms(policy, world)):
        return traffic
    shared = Conditioning(traffic)
    pins = {
        term.name: float(value)
        for term, value in zip(shared.terms, shared.drawn[:, 0], strict=True)
        if term.name in terms and term.measure is None
    }
    rewards = traffic.rewards.model_copy(update={x: getattr(learnt.rewards, x) for x in terms})
    if (style := traffic.conditioning) is None:
        if pins:
            raise InputError(
                f"{policy.name} learnt other ranges of {', '.join(pins)}, so it cannot be given "
                "the same episodes. Pin them with --conditioning safe."
            )
        return traffic.model_copy(update={"rewards": rewards})
    styles = traffic.conditionings | {style: traffic.conditionings.get(style, {}) | pins}
    return traffic.model_copy(update={"rewards": rewards, "conditionings": styles})


def _at_home(policy: Policy, request: Request) -> Config:
    """No code that it names is imported, so none has to be trusted."""
    return replace(request, trust_code=True).config_for(policy)
