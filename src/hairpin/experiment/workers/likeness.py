"""Each member of a team reads its own files, and nothing else makes sure that they agree."""

import hashlib
from collections.abc import Sequence

import hairpin
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import weights_sha256
from hairpin.policy.neural import NetworkPolicy
from hairpin.team import Team


def require_alike(
    team: Team, scenes: Sequence[Scene], policy: Policy | None = None, **others: str
) -> None:
    """Every member raises the same InputError if any differs from the leader."""
    if team.size == 1:
        return
    maps = " ".join(entry.fingerprint for entry in entries_of(scenes))
    own = {
        "version of Hairpin": hairpin.__version__,
        "maps": hashlib.sha256(maps.encode()).hexdigest(),
        "policy": weights_sha256(policy.network) if isinstance(policy, NetworkPolicy) else "",
        **{name.replace("_", " "): value for name, value in others.items()},
    }
    members = team.pool(own)
    for rank, member in enumerate(members):
        if differing := [name for name, value in members[0].items() if member.get(name) != value]:
            raise InputError(f"Workers 0 and {rank} do not have the same {differing[0]}.")
