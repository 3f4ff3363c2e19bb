"""Sharing an evaluation: every member makes the same call, and runs its part of the episodes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hairpin.errors import InputError
from hairpin.experiment.workers.joining import cores_each, local_workers, team_of
from hairpin.policy.base import Policy
from hairpin.team import Team

_MOST_WORKERS = 1024


@contextmanager
def sharded(function: str, arguments: Mapping[str, Any]) -> Iterator[tuple[Team, dict[str, Any]]]:
    """The team for a call of `evaluate` or `compare`, and that call's overrides for a member."""
    workers = arguments["workers"]
    if not isinstance(workers, int) or not 1 <= workers <= _MOST_WORKERS:
        raise InputError(f"workers should be from 1 to {_MOST_WORKERS}, not {workers!r}.")
    orders = {name: x for name, x in arguments.items() if name != "on_progress"}
    job = {"job": function, "arguments": _as_json(orders) if workers > 1 else {}}
    threads = {"threads": cores_each(workers)} if local_workers(workers) > 1 else {}
    with team_of(workers, job) as team:
        yield team, threads | dict(arguments["overrides"] or {})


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
