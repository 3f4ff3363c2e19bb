"""Numbers of a scenario that are drawn for each episode, from a range or from choices."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, PlainSerializer, PlainValidator

_MOST_CHOICES = 1000
DIGITS = 4  # after the point, so that a file holds a drawn value exactly


@dataclass(frozen=True, eq=False)
class Range:
    """A range is written as `[low, high]`, or as `{ choice = [1, 2, 5] }`."""

    low: float
    high: float
    choices: tuple[float, ...] = ()

    def value_at(self, share: float) -> float:
        """Return the value at `share` of the way through, from 0 to 1, as a file would hold it."""
        if self.choices:
            return self.choices[min(int(share * len(self.choices)), len(self.choices) - 1)]
        value = round(self.low + share * (self.high - self.low), DIGITS)
        return min(max(value, self.low), self.high)

    def share_of(self, value: float) -> float:
        """Return a share at which this is the value, or the nearest that there is."""
        if not self.choices:
            return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)
        nearest = min(self.choices, key=lambda choice: abs(choice - value))
        return (self.choices.index(nearest) + 0.5) / len(self.choices)

    def as_written(self) -> Any:
        return {"choice": list(self.choices)} if self.choices else [self.low, self.high]


def highest(value: float | Range) -> float:
    return value.high if isinstance(value, Range) else value


def value_of(part: Any, key: str) -> Any:
    """Return what `part` holds under a dotted key of `find_ranges`."""
    for name in key.split("."):
        part = part[int(name)] if isinstance(part, tuple) else dict(part)[name]
    return part


def find_ranges(part: Any, key: str = "") -> Iterator[tuple[str, Range]]:
    """Yield every range within `part`, under its dotted key."""
    if isinstance(part, Range):
        yield key, part
    elif isinstance(part, BaseModel | Mapping | tuple):
        for name, child in enumerate(part) if isinstance(part, tuple) else dict(part).items():
            if name not in ("path", "times", "varied"):  # long, or only a note of past ranges
                yield from find_ranges(child, f"{key}.{name}".lstrip("."))


def drawn(least: float, most: float, whole: bool = False) -> tuple[PlainValidator, PlainSerializer]:
    """Return what reads and writes a number within these limits, or a range or choice of them."""

    def check(number: Any) -> float:
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise ValueError(
                "it should be a number, a range [low, high] or { choice = [...] }, not "
                + reprlib.repr(number)
            )
        if not least <= number <= most or (whole and number != math.floor(number)):
            kind = "a whole number " * whole
            raise ValueError(f"it should be {kind}from {least:g} to {most:g}, not {number}")
        return int(number) if whole else float(number)

    def parse(given: Any) -> float | Range:
        given = given.as_written() if isinstance(given, Range) else given
        if isinstance(given, dict) and isinstance(given.get("choice"), list | tuple):
            if len(given) > 1 or not 1 <= len(given["choice"]) <= _MOST_CHOICES:
                raise ValueError(f"a choice lists 1 to {_MOST_CHOICES} numbers, and no other key")
            choices = tuple(map(check, given["choice"]))
            return Range(min(choices), max(choices), choices)
        if not (isinstance(given, list | tuple) and len(given) == 2):
            return check(given)
        low, high = map(check, given)
        if low > high:
            raise ValueError(f"the range {list(given)} should run from low to high")
        if low == high:
            return low
        return Range(low, high, tuple(range(int(low), int(high) + 1)) if whole else ())

    def write(value: float | Range) -> Any:
        return value.as_written() if isinstance(value, Range) else value

    return PlainValidator(parse), PlainSerializer(write)
