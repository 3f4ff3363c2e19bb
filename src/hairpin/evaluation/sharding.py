"""Sharing an evaluation: every member makes the same call, and runs its part of the episodes."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hairpin
from hairpin.distributed.group import ProcessGroup
from hairpin.distributed.launch import cores_each, group_of, local_workers
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import weights_sha256
from hairpin.policy.neural import NetworkPolicy

_MOST_WORKERS = 1024


@contextmanager
def sharded(
    function: str, arguments: Mapping[str, Any]
) -> Iterator[tuple[ProcessGroup, dict[str, Any]]]:
    """The team for a call of `evaluate` or `compare`, and that call's overrides for a member."""
    workers = arguments["workers"]
    if not isinstance(workers, int) or not 1 <= workers <= _MOST_WORKERS:
        raise InputError(f"workers should be from 1 to {_MOST_WORKERS}, not {workers!r}.")
    orders = {name: x for name, x in arguments.items() if name != "on_progress"}
    job = {"job": function, "arguments": _as_json(orders) if workers > 1 else {}}
    threads = {"threads": cores_each(workers)} if local_workers(workers) > 1 else {}
    with group_of(workers, job) as group:
        yield group, threads | dict(arguments["overrides"] or {})


def _as_json(value: Any) -> Any:
    if isinstance(value, Policy):
        raise InputError("Workers need a policy that they can load: name its run or checkpoint.")
    if isinstance(value, Mapping):
        return {name: _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple | set):
        return [_as_json(each) for each in value]
    if value is None or isinstance(value, str | int | float | Path):
        return value
    raise InputError(f"Workers cannot be given a {type(value).__name__}.")


def require_alike(
    group: ProcessGroup, scenes: Sequence[Scene], policy: Policy | None = None, **others: str
) -> None:
    """Every member raises the same InputError if any differs from the leader."""
    if group.size == 1:
        return
    maps = " ".join(entry.fingerprint for entry in entries_of(scenes))
    own = {
        "version of Hairpin": hairpin.__version__,
        "maps": hashlib.sha256(maps.encode()).hexdigest(),
        "policy": weights_sha256(policy.network) if isinstance(policy, NetworkPolicy) else "",
        **{name.replace("_", " "): value for name, value in others.items()},
    }
    members = group.all_gather(own)
    for rank, member in enumerate(members):
        if differing := [name for name, value in members[0].items() if member.get(name) != value]:
            raise InputError(f"Workers 0 and {rank} do not have the same {differing[0]}.")
