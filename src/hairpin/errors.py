"""The failures that Hairpin explains in one message, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class HairpinError(Exception):
    """Work had to stop for a reason that the message gives in full. The exit status is 1."""


class InputError(HairpinError, ValueError):
    """A file, setting or argument cannot be used. The exit status is 2."""


class DamagedError(InputError):
    """Something that Hairpin stored is no longer as it was written."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Offer the choice nearest to a misspelt `name`, or else all of them."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


def list_some(names: Sequence[object], most: int = 5) -> str:
    """List the first `most` names for a message, and count the rest."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


@contextmanager
def prefix_errors(subject: object, ending: str = "") -> Iterator[None]:
    """Say where bad input was found. An `ending` closes a message that is only a clause."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}{ending}") from error
