"""Finding the code that settings name, so that somebody else's is never imported unasked."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hairpin.config.base import flatten
from hairpin.config.env import is_address
from hairpin.config.jobs import Job
from hairpin.config.paths import preset_names
from hairpin.config.suites import load_suite
from hairpin.errors import InputError

# By their ends, since the same settings recur under `training`, `validation` and jobs' overrides.
_ENVIRONMENT = re.compile(r"\benv\.id$")
_CODE = re.compile(r"\b(network\.encoder|waypoints\.planner|custom_rewards)$")
_REWARD_TERM = re.compile(r"\brewards\.custom\.(.+)", re.DOTALL)
_SETUP = re.compile(r"\benv\.kwargs\.setup$")  # of Hairpin's own environments: it may name any code
_JOB = re.compile(r"schedule\.(\w+)")


def named_code(settings: Mapping[str, Any]) -> list[str]:
    """List the code that these settings, or the suites of their jobs, could have imported.

    They may be nested or dotted, and need not be valid. Nothing is imported.
    """
    values = dict(flatten(settings))
    found = [*_references(values)]
    for name in sorted({job[1] for job in map(_JOB.match, values) if job}):
        suite = values.get(f"schedule.{name}.suite") or Job().suite_for(name)
        with suppress(InputError):  # a suite that cannot be read is never run
            loaded = load_suite(str(suite))
            found += _references(dict(flatten(loaded.config)))
            found += [metric.function for metric in loaded.custom_metrics.values()]
    return list(dict.fromkeys(found))


def check_trust(settings: Mapping[str, Any], owner: str | Path, trust_code: bool) -> None:
    """Raise InputError if the settings of `owner` name code, unless that is trusted."""
    if not trust_code and (code := named_code(settings)):
        raise untrusted_code(str(owner), code[0])


def _references(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if term := _REWARD_TERM.search(key):
            yield term[1]
        elif _CODE.search(key) and value:
            yield from map(str, value if isinstance(value, list | tuple) else [value])
        elif _leads_to_code(key, str(value)):
            yield str(value)


def _leads_to_code(key: str, value: str) -> bool:
    if _SETUP.search(key):
        return value not in preset_names()
    return bool(_ENVIRONMENT.search(key)) and ":" in value and not is_address(value)


def untrusted_code(owner: str, reference: str) -> InputError:
    return InputError(
        f"{owner} needs the code {reference}. If you trust it, allow the import with --trust-code "
        "(in Python, trust_code=True)."
    )
