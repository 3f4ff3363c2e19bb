"""Numbers in delimited text, however a program, a spreadsheet or a person wrote them."""

import csv
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.errors import InputError
from hairpin.maps.readers.limits import Limit

# The comma comes last because it may also be a decimal mark.
DELIMITERS = (";", "\t", "|", " ", ",")
_SAMPLE_LINES = 200
_GAPS = ("", "nan", "na", "n/a", "null", "none")
# A spreadsheet's error values, such as #N/A and #DIV/0!, are damaged cells and not comments.
_COMMENT = re.compile(r'[\s"]*#(?!N/[AV]\b|[A-Z/0]+[!?])')
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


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
        """[rows, columns] finite values of the given columns. The others may hold anything."""
        wanted = list(columns)
        cells = [(row.line, _cell(row, column)) for row in self.rows for column in wanted]
        pattern = _notation(cells, self.delimiter)
        return np.array([_value(*cell, pattern) for cell in cells]).reshape(-1, len(wanted))

    def texts(self, column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in self.rows]

    def filled(self, columns: Iterable[int]) -> Bools:
        """[rows] whether any of the columns has a value. Loggers leave gaps, or write NaN."""
        gaps = [[cell.lower() in _GAPS for cell in self.texts(column)] for column in columns]
        return np.asarray(~np.array(gaps, dtype=bool).all(axis=0))

    def only(self, kept: Bools) -> "Table":
        return replace(self, rows=list(compress(self.rows, kept)))


def read_table(text: str, is_header: Callable[[list[str]], bool]) -> Table:
    """Split `text` into rows, from the first line with two numbers. `#` starts a comment line."""
    Limit.LINES.check(max(text.count("\n"), text.count("\r")))
    # Not `splitlines`, which also breaks at characters that no editor counts as a line's end.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    Limit.LINE_LENGTH.check(max(map(len, lines)))
    lines = [line.translate(_TYPOGRAPHY) for line in lines]
    sample = [line for line in lines if line.strip() and not is_comment(line)][:_SAMPLE_LINES]
    fits = {delimiter: _fit(sample, delimiter) for delimiter in DELIMITERS}
    if fits["\t"] > 0.9 * fits[" "]:  # spaces split at tabs too, and at the words of a title
        fits[" "] = 0
    delimiter = max(fits, key=fits.__getitem__)
    preamble: list[str] = []
    rows: list[Row] = []
    Limit.VALUES.check(sum(len(line.split(delimiter.strip(" ") or None)) for line in lines))
    start, header = _find_header(lines, delimiter, is_header)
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


def _find_header(
    lines: list[str], delimiter: str, is_header: Callable[[list[str]], bool]
) -> tuple[int, list[str]]:
    """The number of the last line above the points that names their columns, and its names."""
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
        for each in dict.fromkeys((delimiter, *reversed(DELIMITERS))):
            names = split(line.lstrip("#%/ "), each)
            if each == " ":
                names = re.split(r" (?![(\[])", " ".join(names))  # a unit belongs to its name
            if is_header(names):
                found.append((number, names, each))
                break
    for number, names, each in reversed(found):
        # Words such as "the x and y of a lap" are prose, unless there is one for each column.
        if each != " " or len(names) == len(cells):
            return number, names
    return 0, []


def split(line: str, delimiter: str) -> list[str]:
    """The trimmed cells of a line, less the empty ones that spreadsheets pad it with."""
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


def _fit(lines: list[str], delimiter: str) -> float:
    return sum(_numeric_share(split(line, delimiter)) for line in lines)


def _is_row(cells: list[str], *, has_header: bool) -> bool:
    share = _numeric_share(cells)
    return share > 0 if has_header else share >= 0.5


def _numeric_share(cells: list[str]) -> float:
    """The share of the filled cells that are numbers, or 0 if they are too few for a point."""
    count = sum(map(is_number, cells))
    return count / sum(map(bool, cells)) if count >= 2 else 0.0


def _cell(row: Row, column: int) -> str:
    if column >= len(row.cells) or not row.cells[column]:
        raise InputError(f"line {row.line} has no value in column {column + 1}")
    return row.cells[column]


def _notation(cells: list[tuple[int, str]], delimiter: str) -> re.Pattern[str]:
    """Decimal points or decimal commas, going by the first cell that can only be one of them."""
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


def _value(line: int, cell: str, pattern: re.Pattern[str]) -> float:
    if pattern.fullmatch(cell):
        plain = cell.replace(".", "").replace(",", ".") if pattern is _WITH_COMMA else cell
        return float(re.sub("[, '\u2019]", "", plain))
    if _WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell):
        raise InputError(
            f"line {line}: '{cell}' has another decimal mark than the values before it"
        )
    raise InputError(f"line {line}: {cell[:40]!r} is not a finite number")
