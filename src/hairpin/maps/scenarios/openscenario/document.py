"""The elements of an OpenSCENARIO file, with their parameters and catalog entries filled in.

Every element that is read is noted. Any other is refused, unless it cannot affect the driving.
"""

import math
import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar
from xml.etree.ElementTree import Element

from hairpin.config.maps import ReaderSettings
from hairpin.config.toml_files import path_in
from hairpin.errors import InputError, prefix_errors, suggest
from hairpin.maps.readers.elements import parse_xml
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.validation import LARGEST_NUMBER, Limit
from hairpin.maps.scenarios.openscenario.expressions import evaluate

_Meaning = TypeVar("_Meaning")
_HARMLESS = {
    *("FileHeader", "ParameterDeclarations", "VariableDeclarations", "MonitorDeclarations"),
    *("CatalogLocations", "SceneGraphFile", "UsedArea", "Properties", "Axles", "Performance"),
    *("TrailerHitch", "TrailerCoupler", "AppearanceAction", "SetMonitorAction"),
}
_COMPARISONS = {
    "equalTo": operator.eq,
    "notEqualTo": operator.ne,
    "lessThan": operator.lt,
    "lessOrEqual": operator.le,
    "greaterThan": operator.gt,
    "greaterOrEqual": operator.ge,
}


class ConstraintError(InputError):
    """A parameter has a value that its declaration rules out."""


class Document(NamedTuple):
    path: Path
    root: Element
    lines: dict[Element, int]


def read_document(path: Path, settings: ReaderSettings) -> Document:
    lines: dict[Element, int] = {}
    try:
        file = MapFile(path, settings)
        Limit.SCENARIO_MB.check(len(file.content) / 1e6)
        return Document(path, parse_xml(file.content, "OpenSCENARIO", lines), lines)
    except OSError as error:
        raise InputError((error.strerror or str(error)).lower()) from error


@dataclass
class Reading:
    """A reading is one pass through a file, with one set of values for its parameters."""

    main: Document
    settings: ReaderSettings
    catalogs: dict[Path, list[Document]]  # by folder, and shared by the readings of a file
    opened: list["Node"] = field(default_factory=list)  # the root and the catalog entries
    used: set[Element] = field(default_factory=set)
    skipped: set[Element] = field(default_factory=set)
    count: int = 0

    def open(self, document: Document, element: Element, values: Mapping[str, str]) -> "Node":
        self.opened.append(node := Node(element, document, self, ChainMap()).declare(values))
        return node

    def refuse_unread(self) -> None:
        waiting = list(self.opened)
        while waiting:
            node = waiting.pop()
            for child in () if node.element in self.skipped else node.element:
                if child.tag not in _HARMLESS:
                    waiting.append(replace(node, element=child))
                    if child not in self.used:
                        raise waiting[-1].unsupported()


@dataclass(frozen=True)
class Node:
    element: Element
    document: Document
    reading: Reading
    parameters: ChainMap[str, str]

    @property
    def tag(self) -> str:
        return self.element.tag

    @property
    def where(self) -> str:
        file = "" if self.document is self.reading.main else f" of {self.document.path.name}"
        return f"<{self.tag[:60]}> in line {self.document.lines[self.element]}{file}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where} {cause}")

    def unsupported(self, detail: str = "") -> InputError:
        return self.error(f"is not supported {detail}".rstrip())

    def skip(self) -> None:
        self.reading.skipped.add(self.element)

    def all(self, path: str = "*") -> Iterator["Node"]:
        """Yield the elements at a path of tags, such as `Actions/Private`."""
        tag, _, rest = path.partition("/")
        for element in self.element:
            if tag in ("*", element.tag):
                self.reading.used.add(element)
                self.reading.count += 1  # catalog entries may be used many times over
                Limit.SCENARIO_ELEMENTS.check(self.reading.count)
                child = replace(self, element=element).declare({})
                yield from child.all(rest) if rest else [child]

    def find(self, path: str) -> "Node | None":
        return next(self.all(path), None)

    def child(self, path: str = "*") -> "Node":
        if (found := self.find(path)) is None:
            raise self.error("is empty" if path == "*" else f"lacks <{path}>")
        return found

    def has(self, name: str) -> bool:
        return name in self.element.attrib

    def text(self, name: str, default: str | None = None) -> str:
        if (written := self.element.get(name, default)) is None:
            raise self.error(f"lacks its attribute '{name}'")
        written = written.strip()
        with prefix_errors(self.where):
            if written.startswith("${") and written.endswith("}"):
                return repr(evaluate(written[2:-1], self._look_up)).removesuffix(".0")
            return self._look_up(written[1:]) if written.startswith("$") else written

    def number(self, name: str, default: float | None = None) -> float:
        written = self.text(name, None if default is None else str(default))
        try:
            value = float(written)
        except ValueError:
            value = math.nan
        if not abs(value) < LARGEST_NUMBER and value != default:
            raise self.error(f"has {name}={written[:40]!r}, which is no usable number")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        if not (value := self.number(name, default)).is_integer():
            raise self.error(f"has {name}={value}, which is no whole number")
        return int(value)

    def flag(self, name: str, default: str | None = "false") -> bool:
        return self.word(name, {"true": True, "false": False, "1": True, "0": False}, default)

    def word(
        self, name: str, known: Mapping[str, _Meaning], default: str | None = None
    ) -> _Meaning:
        if (written := self.text(name, default)) not in known:
            raise self.error(f"has {name}={written[:40]!r}, which is none of {', '.join(known)}")
        return known[written]

    def path(self, name: str) -> Path:
        with prefix_errors(self.where):
            return path_in(self.document.path.parent, self.text(name).replace("\\", "/"))

    def declare(self, values: Mapping[str, str]) -> "Node":
        """Add the element's own parameters. `values` take the place of their defaults."""
        own: dict[str, str] = {}
        declarations = self.element.findall("ParameterDeclarations/ParameterDeclaration")
        node = replace(self, parameters=self.parameters.new_child(own)) if declarations else self
        for each in (replace(node, element=element) for element in declarations):
            name = each.element.get("name", "").removeprefix("$")
            own[name] = values[name] if name in values else each.text("value")
            groups = [list(group.all()) for group in each.all("ConstraintGroup")]
            if groups and not any(all(x._allows(own[name]) for x in group) for group in groups):
                raise ConstraintError(f"{each.where} does not allow the value {own[name][:40]}")
        for name in values.keys() - own.keys():
            raise self.error(f"has no parameter '{name[:60]}'. {suggest(name, own) if own else ''}")
        return node

    def resolve(self) -> "Node":
        """Return the entry that a <CatalogReference> names. Any other element is itself."""
        if self.tag != "CatalogReference":
            return self
        catalog, name = self.text("catalogName"), self.text("entryName")
        values = self.assignments("ParameterAssignments/ParameterAssignment")
        for folder in self.reading.opened[0].all("CatalogLocations/*/Directory"):
            for document in folder._catalogs():
                for found in document.root.iterfind("Catalog"):
                    for entry in found if found.get("name") == catalog else ():
                        if entry.get("name") == name:
                            return self.reading.open(document, entry, values)
        raise self.error(f"names '{name[:60]}' in '{catalog[:60]}', which no catalog folder has")

    def assignments(self, path: str) -> dict[str, str]:
        # Some files write the parameter's name with its dollar sign.
        names = ((x.element.get("parameterRef", "").removeprefix("$"), x) for x in self.all(path))
        return {name: each.text("value") for name, each in names}

    def _catalogs(self) -> list[Document]:
        folder, known = self.path("path"), self.reading.catalogs
        if folder not in known:
            files, known[folder] = sorted(folder.glob("*.xosc")), []
            Limit.CATALOGS.check(len(files))
            for file in (each for each in files if not each.name.startswith(".")):
                with prefix_errors(f"the catalog {file.name}"):
                    known[folder].append(read_document(file, self.reading.settings))
        return known[folder]

    def _look_up(self, name: str) -> str:
        if name not in self.parameters:
            raise InputError(f"the parameter '{name[:60]}' is not declared")
        return self.parameters[name]

    def _allows(self, value: str) -> bool:
        compare, bound = self.word("rule", _COMPARISONS), self.text("value")
        try:
            return bool(compare(float(value), float(bound)))
        except ValueError:
            return bool(compare(value, bound))
