"""The failures that Hairpin explains in one message, without a traceback."""

import difflib
from collections.abc import Iterable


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
