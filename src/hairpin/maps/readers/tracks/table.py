"""Tables in delimited text, however they were written, and what their headers' names mean."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress, islice, zip_longest
from math import degrees
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.errors import InputError
from hairpin.maps.readers.validation import Limit

# The comma comes last because it may also be a decimal mark.
_DELIMITERS = (";", "\t", "|", " ", ",")
_SAMPLE_LINES = 200
_GAPS = ("", "nan", "na", "n/a", "null", "none")
# A spreadsheet's error values, such as #N/A and #DIV/0!, are damaged cells and not comments.
_COMMENT = re.compile(r'[\s"]*#(?!N/[AV]\b|[A-Z/0]+[!?])')
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)

HEADER_HINT = "name the columns in a header, such as x_m,y_m,w_tr_right_m,w_tr_left_m"
BORDERS = (("left", "right"), ("inner", "outer"), ("blue", "yellow"))

# Names by meaning, in lower case and without punctuation, unit or the words of _QUALIFIERS.
_NAMES = {
    "x": "x|posx|xpos|positionx|xref|px|cx|east|easting",
    "y": "y|posy|ypos|positiony|yref|py|cy|north|northing",
    "z": "z|posz|zpos|positionz|pz",
    "elevation": "elevation|altitude|alt|ele",
    "right": "wtrright|wright|widthright|rightwidth|right|wr|widthr|rwidth|dright|distright"
    "|distanceright|rightdist|rightdistance|halfwidthright|righthalfwidth|trackwidthright",
    "left": "wtrleft|wleft|widthleft|leftwidth|left|wl|widthl|lwidth|dleft|distleft"
    "|distanceleft|leftdist|leftdistance|halfwidthleft|lefthalfwidth|trackwidthleft",
    "width": "width|trackwidth|roadwidth|totalwidth|widthtotal|wtr",
    "half width": "halfwidth",
    "longitude": "longitude|lon|lng|long|gpslon|gpslong|gpslng",
    "latitude": "latitude|lat|gpslat",
    "curvature": "kapparadpm",
    "colour": "color|colour|conetype|coneclass|side",
    "label": "tag|type|class|label|boundary",
} | {
    f"{side} {axis}": f"{side}{axis}|{axis}{side}"
    for sides in BORDERS
    for side in sides
    for axis in "xy"
}
_MEANINGS = {name: meaning for meaning, names in _NAMES.items() for name in names.split("|")}
_QUALIFIERS = re.compile(
    "gps|gnss|fix|location|pos|position|pose|field|odom|world|global|local|map|utm|enu|coords?"
    "|coordinates?|cent(er|re)(line)?|line|mid|ref|path|point|waypoint|wp|car|vehicle|ego|cones?"
    "|track|road|lane|border|bound|boundary|edge|to"
)
_NOT_A_PLACE = re.compile("err|acc|std|sigma|var|delta|diff|rate|home|origin|ref")
_LENGTHS = {
    **dict.fromkeys(("", "m", "meter", "meters", "metre", "metres"), 1.0),
    **{"mm": 0.001, "cm": 0.01, "km": 1000.0, "ft": 0.3048, "feet": 0.3048, "in": 0.0254},
}
_ANGLES = {
    **dict.fromkeys(("", "°", "deg", "degree", "degrees", "decimal", "dd", "wgs84"), 1.0),
    "rad": degrees(1),
}
_UNITS = _LENGTHS | _ANGLES
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '\u2019]\d{{3}})+)"
    return re.compile(rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?")


_WITH_POINT, _WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u200b": "", "\x1a": ""})


class Row(NamedTuple):
    line: int  # counted from 1, as editors do
    cells: list[str]


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty if no line is one
    preamble: list[str]  # the lines above the first row, from below the header if there is one
    rows: list[Row]
    delimiter: str

    def numbers(self, columns: Iterable[int]) -> Floats:
        """Return [rows, columns] finite values of some columns. The others may hold anything."""
        wanted = list(columns)
        cells = [(row.line, _cell(row, column)) for row in self.rows for column in wanted]
        pattern = _detect_notation(cells, self.delimiter)
        return np.array([_parse_number(*cell, pattern) for cell in cells]).reshape(-1, len(wanted))

    def texts(self, column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in self.rows]

    def filled(self, columns: Iterable[int]) -> Bools:
        """Mark the rows where any of the columns has a value. Loggers leave gaps, or write NaN."""
        gaps = [[cell.lower() in _GAPS for cell in self.texts(column)] for column in columns]
        return np.asarray(~np.array(gaps, dtype=bool).all(axis=0))

    def only(self, kept: Bools) -> "Table":
        return replace(self, rows=list(compress(self.rows, kept)))


def read_table(text: str) -> Table:
    """Split `text` into rows, from the first line with two numbers. `#` starts a comment line."""
    Limit.LINES.check(max(text.count("\n"), text.count("\r")))
    # Not `splitlines`, which also breaks at characters that no editor counts as a line's end.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    Limit.LINE_LENGTH.check(max(map(len, lines)))
    lines = [line.translate(_TYPOGRAPHY) for line in lines]
    sample = [line for line in lines if line.strip() and not is_comment(line)][:_SAMPLE_LINES]
    fits = {x: sum(_numeric_share(split(line, x)) for line in sample) for x in _DELIMITERS}
    if fits["\t"] > 0.9 * fits[" "]:  # spaces split at tabs too, and at the words of a title
        fits[" "] = 0
    delimiter = max(fits, key=fits.__getitem__)
    preamble: list[str] = []
    rows: list[Row] = []
    Limit.VALUES.check(sum(len(line.split(delimiter.strip(" ") or None)) for line in lines))
    start, header = _find_header(lines, delimiter)
    for number, line in enumerate(lines[start:], start=start + 1):
        cells = split(line, delimiter)
        if not cells or cells == header:  # a program that appends to a file repeats its header
            continue
        if not is_comment(line) and (rows or _is_row(cells, has_header=bool(header))):
            rows.append(Row(number, cells))
        elif not rows:
            preamble.append(line)
            Limit.TITLE_LINES.check(len(preamble))
    if not rows:
        raise InputError("not a map: the text has no rows of coordinates")
    return Table(header, preamble, rows, delimiter)


def _find_header(lines: list[str], delimiter: str) -> tuple[int, list[str]]:
    """Find the number and names of the last line above the points that names their columns."""
    found: list[tuple[int, list[str], str]] = []
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    cells: list[str] = []
    for number, line in islice(filled, Limit.TITLE_LINES.value[0]):
        cells = split(line, delimiter)
        if _numeric_share(cells) and not is_comment(line):
            # Above its header, a logger lists numbers under labels, such as the times of laps.
            if found or is_number(cells[0]):
                break
            continue
        # A header written as a comment often keeps its commas when the rows lose theirs.
        for each in dict.fromkeys((delimiter, *reversed(_DELIMITERS))):
            names = split(line.lstrip("#%/ "), each)
            if each == " ":
                names = re.split(r" (?![(\[])", " ".join(names))  # a unit belongs to its name
            if _names_coordinates(names):
                found.append((number, names, each))
                break
    for number, names, each in reversed(found):
        # Words such as "the x and y of a lap" are prose, unless there is one for each column.
        if each != " " or len(names) == len(cells):
            return number, names
    return 0, []


def split(line: str, delimiter: str) -> list[str]:
    """Split a line into trimmed cells, less the empty ones that spreadsheets pad it with."""
    if delimiter == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (_WITH_POINT, _WITH_COMMA, _NOT_FINITE))


def _is_row(cells: list[str], *, has_header: bool) -> bool:
    share = _numeric_share(cells)
    return share > 0 if has_header else share >= 0.5


def _numeric_share(cells: list[str]) -> float:
    """Return the share of filled cells that are numbers, or 0 if they are too few for a point."""
    count = sum(map(is_number, cells))
    return count / sum(map(bool, cells)) if count >= 2 else 0.0


def _cell(row: Row, column: int) -> str:
    if column >= len(row.cells) or not row.cells[column]:
        raise InputError(f"line {row.line} has no value in column {column + 1}")
    return row.cells[column]


def _detect_notation(cells: list[tuple[int, str]], delimiter: str) -> re.Pattern[str]:
    """Choose decimal points or commas, by the first cell that can only be one of them."""
    for _, cell in cells:
        point, comma = _WITH_POINT.fullmatch(cell), _WITH_COMMA.fullmatch(cell)
        if bool(point) != bool(comma):
            return _WITH_POINT if point else _WITH_COMMA
    for line, cell in cells:
        if "," in cell and _WITH_COMMA.fullmatch(cell):
            if delimiter == ";":
                return _WITH_COMMA
            raise InputError(
                f"line {line}: the comma in '{cell}' may mark decimals or thousands; "
                "save the file with decimal points and without thousands separators"
            )
    return _WITH_POINT


def _parse_number(line: int, cell: str, pattern: re.Pattern[str]) -> float:
    if pattern.fullmatch(cell):
        plain = cell.replace(".", "").replace(",", ".") if pattern is _WITH_COMMA else cell
        return float(re.sub("[, '\u2019]", "", plain))
    if _WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell):
        raise InputError(
            f"line {line}: '{cell}' has another decimal mark than the values before it"
        )
    raise InputError(f"line {line}: {cell[:40]!r} is not a finite number")


@dataclass(frozen=True)
class Column:
    index: int
    factor: float = 1.0  # to metres or degrees


def _names_coordinates(names: list[str]) -> bool:
    """Tell whether these cells are a header with both coordinates of a point."""
    meanings = {found[0] for name in names if (found := _meaning(name))}
    pairs = [("x", "y"), ("longitude", "latitude")]
    pairs += [(f"{one} x", f"{other} y") for one, other in BORDERS]
    return any(meanings.issuperset(pair) for pair in pairs)


def named_columns(names: list[str], units: list[str]) -> dict[str, Column]:
    """Find the columns by meaning. `units` is the row that loggers write below the names."""
    found: dict[str, list[tuple[int, Column]]] = {}
    for index, (name, unit) in enumerate(zip_longest(names, units[: len(names)], fillvalue="")):
        if unit.strip("()[]").lower() in _UNITS and unit and not _BRACKETS.search(name):
            name = f"{name} ({unit.strip('()[]')})"
        if meant := _meaning(name):
            meaning, extra_words, factor = meant
            found.setdefault(meaning, []).append((extra_words, Column(index, factor)))
    columns = {}
    for meaning, candidates in found.items():
        plainest = min(extra for extra, _ in candidates)
        first, *others = (column for extra, column in candidates if extra == plainest)
        # Two receivers in one car give the same track, but two x columns may be anything.
        if others and meaning in ("x", "y", "left", "right", "width"):
            raise InputError(
                f"the header has more than one column for {meaning}: {names[first.index]!r} and "
                f"{names[others[0].index]!r}; remove or rename one"
            )
        columns[meaning] = first
    if columns.keys().isdisjoint(("left", "right", "width", "half width")):
        for name in names:
            if "width" in name.lower() and not re.search("car|veh|pulse|band", name.lower()):
                raise InputError(f"cannot tell which width {name[:40]!r} is; {HEADER_HINT}")
    return columns


def _meaning(name: str) -> tuple[str, int, float] | None:
    """Return a name's meaning, the number of words that were passed over, and the unit's factor."""
    bracket = _BRACKETS.search(name)
    unit = bracket[1].strip().lower() if bracket else ""
    words = [word.lower() for word in _WORDS.findall(name[: bracket.start()] if bracket else name)]
    if bracket and words in (["width"], ["track", "width"]) and unit in ("left", "right"):
        words, unit = [*words, unit], ""
    if len(words) > 1 and words[-1] in _UNITS:
        *words, unit = words
    whole = "".join(words)
    essential = [word for word in words if not _QUALIFIERS.fullmatch(word)]
    meaning, extra_words = _MEANINGS.get(whole) or _MEANINGS.get(whole.removesuffix("m")), 0
    if meaning is None:
        meaning, extra_words = _MEANINGS.get("".join(essential)), len(words) - len(essential)
    if meaning is None and (angle := re.search("latitude|longitude", whole)):
        meaning, extra_words = None if _NOT_A_PLACE.search(whole) else angle[0], len(words) + 1
    # Another unit, such as g or m/s², shows that the column holds no place.
    factor = (_ANGLES if meaning in ("latitude", "longitude") else _LENGTHS).get(unit)
    return (meaning, extra_words, factor) if meaning and factor else None
