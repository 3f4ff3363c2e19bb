"""A policy in a world that another's setup decides."""

from dataclasses import replace
from functools import reduce

from hairpin.evaluation.logged import for_humans
from hairpin.experiment.exams.request import Request
from hairpin.experiment.setups.adoption import as_rival
from hairpin.experiment.setups.config import Config
from hairpin.policy.base import Policy
from hairpin.policy.sb3.imported import SB3Policy
from hairpin.policy.scripted import FollowLog
from hairpin.settings import all_fields

_WORLD = ("sim.", "env.", "maps.test")


def as_guest(policy: Policy, world: Config, request: Request) -> tuple[Policy, Config]:
    """The policy keeps its own sensor and kind of action, and takes all else from `world`."""
    if isinstance(policy, FollowLog):
        sim = for_humans(world.sim, to_the_end=request.suite.logged)
        return policy, world.model_copy(update={"sim": sim})
    if isinstance(policy, SB3Policy):
        return as_rival(policy, world)
    if policy.setup is None or world.is_gym:
        return policy, world
    own = _at_home(policy, request).sim
    names = {"sensor", "action_repeat", own.sensor} & set(type(own).model_fields)
    controls = {"discrete": own.traffic.discrete, "dynamics": own.traffic.dynamics}
    kept = {name: getattr(own, name) for name in names}
    kept["traffic"] = world.sim.traffic.model_copy(update=controls)
    return policy, world.model_copy(update={"sim": world.sim.model_copy(update=kept)})


def displacement_notes(policy: Policy, used: Config, request: Request, host: Policy) -> list[str]:
    """A note if the policy drove in another world than it would have alone."""
    if policy.setup is None:
        return []
    own = _at_home(policy, request)

    def differs(key: str) -> bool:
        return bool(reduce(getattr, key.split("."), own) != reduce(getattr, key.split("."), used))

    keys = [key for key, _ in all_fields(Config) if key.startswith(_WORLD) and differs(key)]
    note = f"{policy.name} drove with the {', '.join(keys)} of {host.name}, not its own."
    return [note] if keys else []


def _at_home(policy: Policy, request: Request) -> Config:
    """No code that it names is imported, so none has to be trusted."""
    return replace(request, trust_code=True).config_for(policy)
