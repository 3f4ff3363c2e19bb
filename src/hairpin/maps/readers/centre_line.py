"""Tracks as tables of points: TUMFTM, F1TENTH, and plain x,y or x,y,z lists."""

import re

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.formats import check_format
from hairpin.maps.readers.geojson import project
from hairpin.maps.readers.survey import Survey
from hairpin.maps.readers.table import DELIMITERS, Table, is_comment, is_number, read_table, split

# The first line of a saved track: this, the format's number and a bracket. It has no comma, at
# which a spreadsheet would split it.
SAVED_TRACK_MARK = "# Hairpin Donkey track (format "
_MARK = re.compile(re.escape(SAVED_TRACK_MARK) + r"(\d{0,9})")

# Column names by meaning, in lower case and without punctuation. Each may end in "m", for metres.
_NAMES = {
    "x": "x|posx|xpos|positionx|xref|east|easting",
    "y": "y|posy|ypos|positiony|yref|north|northing",
    "z": "z|posz|zpos|positionz|elevation|altitude",
    "right": "wtrright|wright|widthright|rightwidth|right",
    "left": "wtrleft|wleft|widthleft|leftwidth|left",
    "width": "width|trackwidth|roadwidth",
    "longitude": "longitude|lon|lng|long",
    "latitude": "latitude|lat",
    "curvature": "kapparadpm",
}
_MEANINGS = {name: meaning for meaning, names in _NAMES.items() for name in names.split("|")}
_WITHOUT_HEADER = {2: ("x", "y"), 3: ("x", "y", "z"), 4: ("x", "y", "right", "left")}
_HEADER_HINT = "name the columns in a header, such as x_m,y_m,w_tr_right_m,w_tr_left_m"


def read_centre_line(text: str) -> Survey:
    if is_saved := _MARK.search(text):
        check_format(int(is_saved[1] or 0), "the saved track")
    table = read_table(text)
    notices = []
    meanings, skipped = _header(table)
    _check_no_point_among(skipped, table.delimiter)
    if meanings is None:
        meanings = _guess_columns(table)
        if "right" in meanings:
            notices.append("No header: the columns were read as x, y, right width, left width.")
    for row in table.rows:
        if len(row.cells) > len(meanings):
            raise InputError(
                f"line {row.line} has {len(row.cells)} values for {len(meanings)} columns"
            )
    used = {meaning: index for index, meaning in enumerate(meanings) if meaning}
    columns = dict(zip(used, table.numbers(used.values()).T, strict=True))
    # Unity and other game engines point y up. Seen from above, their x and z are right-handed.
    if {"y", "z"} <= columns.keys() and np.ptp(columns["y"]) < np.ptp(columns["z"]) / 4:
        columns["y"], columns["z"] = columns["z"], columns["y"]
        notices.append("y hardly varies, so it was read as height, and x and z as the ground.")
    if "x" in columns and "y" in columns:
        centre = np.column_stack([columns["x"], columns["y"]])
    else:
        centre = project(np.column_stack([columns["longitude"], columns["latitude"]]))
    return Survey(
        "donkey" if is_saved else "centre-line",
        centre,
        _widths(columns),
        columns.get("z"),
        is_race_line="curvature" in columns,
        notices=tuple(notices),
    )


def _header(table: Table) -> tuple[list[str | None] | None, list[str]]:
    """The meaning of each column, if a line names them, and the lines where rows should begin."""
    for index, line in reversed(list(enumerate(table.preamble))):
        # A header written as a comment often keeps its commas when the rows lose theirs.
        for delimiter in (table.delimiter, *reversed(DELIMITERS)):
            meanings = [_meaning(cell) for cell in split(line.lstrip("# "), delimiter)]
            known = [meaning for meaning in meanings if meaning]
            is_prose = delimiter == " " and len(meanings) != len(table.rows[0].cells)
            if is_prose or not ({"x", "y"} <= {*known} or {"longitude", "latitude"} <= {*known}):
                continue
            if repeated := [meaning for meaning in known if known.count(meaning) > 1]:
                raise InputError(f"the header has more than one column for {repeated[0]}")
            return meanings, table.preamble[index + 1 :]
    return None, table.preamble[-1:]


def _check_no_point_among(lines: list[str], delimiter: str) -> None:
    """A first row with a bad value looks like a title, and must not be dropped as one."""
    for line in lines:
        cells = [] if is_comment(line) else split(line, delimiter)
        if any(is_number(cell) and not cell.isdigit() for cell in cells[:2]):
            raise InputError(f"the row {line.strip()[:80]!r} lacks a number for x or y")


def _meaning(name: str) -> str | None:
    letters = re.sub(r"[\W_]", "", name.lower())
    return _MEANINGS.get(letters) or _MEANINGS.get(letters.removesuffix("m"))


def _guess_columns(table: Table) -> list[str | None]:
    count = len(table.rows[0].cells)
    above = table.preamble[-1] if table.preamble else ""
    names = split(above.lstrip("# "), table.delimiter)
    is_prose = is_comment(above) and table.delimiter == " "
    if len(names) == count and all(names) and not is_prose:
        raise InputError(f"no x and y columns among {above.strip()[:80]!r}; {_HEADER_HINT}")
    if count not in _WITHOUT_HEADER:
        raise InputError(f"cannot tell what its {count} columns are; {_HEADER_HINT}")
    first = [row.cells[0] for row in table.rows]
    numbering = ([str(start + row) for row in range(len(first))] for start in (0, 1))
    if count > 2 and len(first) > 1 and first in numbering:
        raise InputError(f"the first column may be x or a row number; {_HEADER_HINT}")
    return list(_WITHOUT_HEADER[count])


def _widths(columns: dict[str, Floats]) -> Floats | None:
    if "left" in columns and "right" in columns:
        return np.column_stack([columns["left"], columns["right"]])
    if "left" in columns or "right" in columns:
        raise InputError(f"only one side of the track has a width; {_HEADER_HINT}")
    if "width" in columns:
        return np.column_stack([columns["width"], columns["width"]]) / 2
    return None
