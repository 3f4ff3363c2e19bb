"""Safe access to XML and to the numbers in it."""

import math
import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, fromstring

from hairpin.errors import InputError
from hairpin.files import decode_text
from hairpin.maps.readers.validation import Limit

LARGEST = 1e60  # tiny pieces of road have huge coefficients; beyond this, products overflow

# CARLA's parser allows a declaration below a comment, "--" in a comment and a bare "&" in a name.
_IRREGULAR = re.compile(
    r"(?P<kept><!\[CDATA\[.*?(?:]]>|\Z))"
    r"|(?P<dropped><!--.*?(?:-->|\Z)|<\?xml\s.*?(?:\?>|\Z))"
    r"|&(?!#?\w{1,32};)",
    re.DOTALL,
)


def parse_xml(content: bytes, tag: str, lines: dict[Element, int] | None = None) -> Element:
    """Return the root element, which must be `tag`, with namespaces taken off all tags.

    If `lines` is given, the line of each element is put into it.
    """
    # The parser would trust the declared encoding, which editors leave as it is when they save.
    written = decode_text(content)
    tags = written.count("<")
    Limit.XML_TAGS.check(tags)
    Limit.VALUES.check(tags + written.count("=") + written.count("&"))
    try:
        regular = _IRREGULAR.sub(_regularise, written)
        root: Element = fromstring(regular) if lines is None else _parse_with_lines(regular, lines)
    except DefusedXmlException as error:
        raise InputError("the XML declares entities, which are never expanded") from error
    except ParseError as error:
        raise InputError(f"the XML is malformed ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != tag:
        raise InputError(f"the XML holds <{root.tag}>, not <{tag}>")
    return root


def _parse_with_lines(written: str, lines: dict[Element, int]) -> Element:
    def make_element(tag: str, attributes: dict[str, str]) -> Element:
        lines[element := Element(tag, attributes)] = parser.parser.CurrentLineNumber
        return element

    parser = DefusedXMLParser(target=TreeBuilder(make_element))
    parser.feed(written)
    root: Element = parser.close()
    return root


def _regularise(found: re.Match[str]) -> str:
    """Line breaks stay, so that an error names the right line."""
    if found["dropped"]:
        return "\n" * found["dropped"].count("\n")
    return found["kept"] or "&amp;"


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
        value = math.nan
    if not abs(value) < LARGEST:
        raise InputError(f"<{element.tag}> has {name}={written[:40]!r}, not a usable number")
    return value


def integer(element: Element, name: str) -> int:
    value = number(element, name)
    if not value.is_integer():
        raise InputError(f"<{element.tag}> has {name}={value}, not a whole number")
    return int(value)
