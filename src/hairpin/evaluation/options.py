"""The options that `evaluate` and `compare` share, and the request that they come to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from hairpin.config.suites import load_suite
from hairpin.errors import InputError, suggestion
from hairpin.evaluation.engines import OnProgress
from hairpin.evaluation.request import FLAG_KEYS, Request
from hairpin.evaluation.sharding import sharded


class Options(TypedDict, total=False):
    """Each is the flag of its name, but for `overrides`, which has any `--section.key`."""

    suite: str | Path
    maps: str | Path | Sequence[str | Path] | None
    routes: str | Path | None
    episodes: int | None
    seed: int
    conditioning: str | None
    setup: str | Path | None
    env: str | None
    convention: str | None
    device: str | None
    workers: int
    overrides: Mapping[str, Any] | None
    require: str | Iterable[str]
    records: str | Path | None
    video: str | Path | None
    trust_code: bool
    on_progress: OnProgress | None


@contextmanager
def requested(function: str, arguments: Mapping[str, Any], options: Options) -> Iterator[Request]:
    """Start any workers, which call `function` with the same `arguments` and `options`."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggestion(name, [*Options.__annotations__, *arguments])
        raise TypeError(f"{function}() has no option '{name}'. {hint}")
    given = {"workers": 1, "overrides": None, **arguments, **options}
    with sharded(function, given) as (group, overrides):
        names = given.keys() & {*FLAG_KEYS, "seed", "setup", "trust_code"}
        suite = load_suite(options.get("suite", "unseen"))
        request = Request.of(suite, overrides=overrides, **{name: given[name] for name in names})
        yield replace(request, group=group)


def outputs_of(options: Options) -> tuple[Path | None, Path | None]:
    """Where the records and the video are to go."""
    return output_path(options.get("records")), output_path(options.get("video"))


def output_path(name: str | Path | None) -> Path | None:
    if name == "":  # as from a shell variable that is not set
        raise InputError("The name of an output is empty.")
    return None if name is None else Path(name).expanduser()
