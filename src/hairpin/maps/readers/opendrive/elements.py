"""Safe access to the XML and to the numbers in it."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from hairpin.arrays import Floats
from hairpin.errors import InputError

_LARGEST = 1e60  # tiny pieces of road have huge coefficients; beyond this, products overflow


def parse(content: bytes, tag: str = "OpenDRIVE") -> Element:
    """The root element, with namespaces taken off all tags."""
    try:
        root: Element = fromstring(content)
    except DefusedXmlException as error:
        raise InputError("the XML declares entities, which are never expanded") from error
    except (ParseError, LookupError, ValueError) as error:  # the last two: unusable encodings
        raise InputError(f"the XML is malformed ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != tag:
        raise InputError(f"the XML holds <{root.tag}>, not <{tag}>")
    return root


def text(element: Element, name: str) -> str:
    value = element.get(name)
    if value is None:
        raise InputError(f"<{element.tag}> lacks its attribute '{name}'")
    return value


def number(element: Element, name: str, default: float | None = None) -> float:
    if default is not None and name not in element.attrib:
        return default
    written = text(element, name)
    try:
        value = float(written)
    except ValueError:
        value = np.nan
    if not abs(value) < _LARGEST:
        raise InputError(f"<{element.tag}> has {name}={written[:40]!r}, not a usable number")
    return value


def integer(element: Element, name: str) -> int:
    value = number(element, name)
    if not value.is_integer():
        raise InputError(f"<{element.tag}> has {name}={value}, not a whole number")
    return int(value)


class Cubics:
    """A function of s whose records each hold until the next: a + b ds + c ds^2 + d ds^3.

    It is zero where no record applies.
    """

    def __init__(self, records: Iterable[Element], start: str) -> None:
        rows = [[number(r, start), *(number(r, name, 0.0) for name in "abcd")] for r in records]
        rows.sort(key=lambda row: row[0])
        self._rows = np.array([[-_LARGEST, 0.0, 0.0, 0.0, 0.0], *rows])

    def __call__(self, s: Floats) -> Floats:
        start, a, b, c, d = self._rows[np.searchsorted(self._rows[:, 0], s, side="right") - 1].T
        ds = s - start
        values: Floats = a + ds * (b + ds * (c + ds * d))
        return values
