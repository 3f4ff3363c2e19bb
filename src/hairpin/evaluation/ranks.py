"""Checking that the workers of a job have the same code, maps and policy."""

import hashlib
from collections.abc import Sequence

import hairpin
from hairpin.distributed.group import ProcessGroup
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy


def check_ranks_agree(
    group: ProcessGroup, scenes: Sequence[Scene], policy: Policy | None = None, **others: str
) -> None:
    """Raise the same InputError on every rank if any of them differs from rank 0."""
    if group.size == 1:
        return
    maps = " ".join(entry.fingerprint for entry in entries_of(scenes))
    own = {
        "version of Hairpin": hairpin.__version__,
        "maps": hashlib.sha256(maps.encode()).hexdigest(),
        "policy": policy and policy.weights_sha256(),
        **{name.replace("_", " "): value for name, value in others.items()},
    }
    ranks = group.all_gather(own)
    for rank, theirs in enumerate(ranks):
        if differing := [name for name, value in ranks[0].items() if theirs.get(name) != value]:
            raise InputError(f"Workers 0 and {rank} do not have the same {differing[0]}.")
