"""Tracks as tables of points: centre lines, race lines, borders, cones and loggers' records."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.formats import check_format
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.tracks.cones import cone_tags, read_tagged_cones, road_between
from hairpin.maps.readers.tracks.geographic import has_fix, project
from hairpin.maps.readers.tracks.points import (
    TrackPoints,
    border_widths,
    build_track_scene,
    check_points,
)
from hairpin.maps.readers.tracks.table import (
    BORDERS,
    HEADER_HINT,
    Column,
    Table,
    is_comment,
    is_number,
    named_columns,
    read_table,
    split,
)
from hairpin.maps.scene import Scene

_FORMAT = "centre-line"
_Y_IS_HEIGHT = "y hardly varies, so it was read as height, and x and z as the ground."

# The first line of a saved track: this, the format's number and a bracket. It has no comma, at
# which a spreadsheet would split it.
SAVED_TRACK_MARK = "# Hairpin Donkey track (format "
_MARK = re.compile(re.escape(SAVED_TRACK_MARK) + r"(\d{0,9})")
# Format 1 had no mark. Its tracks are known by their first line and the simulator's road widths.
_FORMAT_1_HEADER = "# x_m,y_m,w_tr_right_m,w_tr_left_m"
_FORMAT_1_WIDTHS = ((0.625, 0.625), (0.875, 0.375), (0.3, 0.25))

_VBOX_NAMES = re.compile(r"^\[column names\]", re.MULTILINE)
_VBOX_DEGREES = {"latitude": 1 / 60, "longitude": -1 / 60}  # it counts minutes, north and west

_MOST_COLUMNS = 16
_MOST_LOPSIDED = 5  # the ratio of the two sides' usual widths


def recognises(file: MapFile) -> bool:
    return file.json is None


def read(file: MapFile) -> Iterator[Scene]:
    if not (text := file.text).strip():
        raise InputError("the file is empty")
    if mark := _MARK.search(text):
        check_format(int(mark[1] or 0), "the saved track")
    if vbox := _VBOX_NAMES.search(text):
        text = "\n" * text.count("\n", 0, vbox.start()) + text[vbox.start() :]
    table = read_table(text)
    units = split(table.preamble[0], table.delimiter) if table.preamble else []
    columns = named_columns(table.header, units)
    if vbox:
        for name in columns.keys() & _VBOX_DEGREES:
            columns[name] = Column(columns[name].index, _VBOX_DEGREES[name])
    _check_rows(table, columns)
    points = _read_rows(table, columns)
    is_format_1 = (
        text.startswith(_FORMAT_1_HEADER)
        and points.widths is not None
        and any((points.widths == widths).all() for widths in _FORMAT_1_WIDTHS)
    )
    if mark or is_format_1:
        points = replace(points, format="donkey")
    yield build_track_scene("", points, file.settings)


def _check_rows(table: Table, columns: dict[str, Column]) -> None:
    # A first row with a bad value looks like a title, and must not be dropped as one.
    axes = columns.keys() & {"x", "y", "longitude", "latitude"}
    places = [columns[axis].index for axis in axes] if columns else [0, 1]
    for line in table.preamble if table.header else table.preamble[-1:]:
        cells = [] if is_comment(line) else split(line, table.delimiter)
        values = [cells[place] for place in places if place < len(cells)]
        if any(is_number(cell) and not cell.isdigit() for cell in values):
            raise InputError(f"the row {line.strip()[:80]!r} lacks a number for x or y")
    count = len(table.header or table.rows[0].cells)
    for row in table.rows:
        if len(row.cells) > count:
            raise InputError(f"line {row.line} has {len(row.cells)} values for {count} columns")


def _read_rows(table: Table, columns: dict[str, Column]) -> TrackPoints:
    if tagged := cone_tags(table, columns):
        tags, tag_column = tagged
        if not columns:
            x, y = [index for index in range(3) if index != tag_column][:2]
            columns = {"x": Column(x), "y": Column(y)}
        return read_tagged_cones(_places(table, columns)[0], tags)
    if not columns:
        return _read_unnamed_columns(table)
    sides = next((x for x in BORDERS if {f"{s} {a}" for s in x for a in "xy"} <= {*columns}), None)
    if sides:
        return _read_borders(table, columns, sides)
    table = _keep_rows_with_a_place(table, columns)
    centre, is_metric = _places(table, columns)
    elevation, notices = None, []
    height = "z" if is_metric and "z" in columns else "elevation"
    if height in columns and table.filled([columns[height].index]).all():
        elevation = _values(table, columns, height)[:, 0]
    # Unity and other game engines point y up. Seen from above, their x and z are right-handed.
    if height == "z" and elevation is not None and np.ptp(centre[:, 1]) < np.ptp(elevation) / 4:
        centre, elevation = np.column_stack([centre[:, 0], elevation]), centre[:, 1]
        notices.append(_Y_IS_HEIGHT)
    widths, is_race_line = _widths(table, columns), "curvature" in columns
    return TrackPoints(_FORMAT, centre, widths, elevation, is_race_line, tuple(notices))


def _values(table: Table, columns: dict[str, Column], *meanings: str) -> Floats:
    """Return [rows, meanings] values in metres or degrees."""
    numbers = table.numbers(columns[meaning].index for meaning in meanings)
    numbers *= [columns[meaning].factor for meaning in meanings]
    return numbers


def _keep_rows_with_a_place(table: Table, columns: dict[str, Column]) -> Table:
    """Leave out a logger's rows from before its first fix, and those of its other sensors."""
    if {"longitude", "latitude"} <= columns.keys():
        fixes = table.only(table.filled(columns[x].index for x in ("longitude", "latitude")))
        fixes = fixes.only(has_fix(_values(fixes, columns, "longitude", "latitude")))
        if fixes.rows:
            return fixes
        if not {"x", "y"} <= columns.keys():
            raise InputError("no row has a GPS fix: every latitude and longitude is empty or 0")
        del columns["longitude"], columns["latitude"]
    if not {"x", "y"} <= columns.keys():
        raise InputError(f"no x and y columns among {','.join(table.header)[:80]!r}; {HEADER_HINT}")
    filled = table.filled(columns[axis].index for axis in "xy")
    if not filled.any():
        raise InputError("no row has a number for x and y")
    return table.only(filled)


def _places(table: Table, columns: dict[str, Column]) -> tuple[Floats, bool]:
    """Return [rows, 2] metres, and whether they are the file's x and y."""
    if not {"longitude", "latitude"} <= columns.keys():
        if not {"x", "y"} <= columns.keys():
            raise InputError(f"the cones have no x and y columns; {HEADER_HINT}")
        return _values(table, columns, "x", "y"), True
    projected = project(_values(table, columns, "longitude", "latitude"))
    if {"x", "y"} <= columns.keys() and all(table.filled([columns[x].index]).all() for x in "xy"):
        # Beside degrees, x and y are as often an accelerometer's as the same places in metres.
        given = _values(table, columns, "x", "y")
        away = np.linalg.norm([given - given[0], projected], axis=2)
        if not away[1].any() or np.abs(away[0] - away[1]).max() < 0.05 * away[1].max():
            return given, True
    return projected, False


def _widths(table: Table, columns: dict[str, Column]) -> Floats | None:
    if {"left", "right"} <= columns.keys():
        return _values(table, columns, "left", "right")
    if "left" in columns or "right" in columns:
        raise InputError(f"only one side of the track has a width; {HEADER_HINT}")
    if "width" in columns:
        return _values(table, columns, "width", "width") / 2
    if "half width" in columns:
        return _values(table, columns, "half width", "half width")
    return None


def _read_borders(table: Table, columns: dict[str, Column], sides: tuple[str, str]) -> TrackPoints:
    """Borders are in pairs abreast of each other, or else two lists that merely share the rows."""
    borders = []
    for side in sides:
        names = f"{side} x", f"{side} y"
        rows = table.only(table.filled(columns[name].index for name in names))
        borders.append(_values(rows, columns, *names))
        check_points(borders[-1])
    one, other = borders
    if not len(one) == len(other) == len(table.rows):
        return road_between(one, other)
    across = np.linalg.norm(one - other, axis=1)
    if {"x", "y"} <= columns.keys():
        centre = _values(table, columns, "x", "y")
    elif "blue" in sides or across.max() > 2 * np.median(across):
        return road_between(one, other)
    else:
        centre = (one + other) / 2
    return TrackPoints(_FORMAT, centre, border_widths(centre, one, other))


def _read_unnamed_columns(table: Table) -> TrackPoints:
    """Read a table without a header, as far as its values leave no doubt what they are."""
    count = len(table.rows[0].cells)
    above = table.preamble[-1] if table.preamble else ""
    names = split(above.lstrip("# "), table.delimiter)
    is_prose = is_comment(above) and table.delimiter == " "
    if len(names) == count and all(names[1:]) and not is_prose:
        raise InputError(f"no x and y columns among {above.strip()[:80]!r}; {HEADER_HINT}")
    unclear = InputError(f"cannot tell what its {count} columns are; {HEADER_HINT}")
    if count > _MOST_COLUMNS or (count > 2 and not table.rows[0].cells[-1][-1].isdigit()):
        raise unclear
    values = table.numbers(range(count))
    check_points(values[:, :2])
    centre, others = values[:, :2], values[:, 2:].T
    if count == 2:
        return TrackPoints(_FORMAT, centre)
    if _counts_rows(values[:, 0]) or (_only_rises(values[:, 0]) and _comes_back(values[:, 1:3])):
        raise InputError(f"the first column may be x or a row number or time; {HEADER_HINT}")
    ignored = ("No header: the first two columns were read as x and y, and the rest left out.",)
    if any(_is_heading(column, centre) for column in others):
        return TrackPoints(_FORMAT, centre, notices=ignored)
    if count == 3 and _is_y_up(*values.T):
        return TrackPoints(_FORMAT, values[:, ::2], None, values[:, 1], notices=(_Y_IS_HEIGHT,))
    if count == 3:
        return TrackPoints(_FORMAT, centre, notices=ignored)
    if count == 4 and _could_be_widths(others):
        notice = "No header: the columns were read as x, y, right width, left width."
        return TrackPoints(_FORMAT, centre, values[:, [3, 2]], notices=(notice,))
    raise unclear


def _is_y_up(x: Floats, y: Floats, third: Floats) -> bool:
    """Tell whether the third column is a coordinate on the ground, not a time, speed or angle."""
    if np.ptp(y) >= np.ptp(third) / 4 or _counts_rows(third):
        return False
    wraps = len(third) > 20 and np.abs(np.diff(third)).max() > 0.8 * np.ptp(third)
    if (wraps or _only_rises(third)) and np.ptp(y) and _comes_back(np.column_stack([x, y])):
        return False
    if np.ptp(y) > np.ptp(x) / 4:
        raise InputError(f"cannot tell whether the third column is a coordinate; {HEADER_HINT}")
    return True


def _could_be_widths(sides: Floats) -> bool:
    usual = np.median(sides, axis=1)
    if (sides < 0).any() or any(map(_counts_rows, sides)):
        return False
    # A car's speed starts from nothing, which a road's width does not.
    narrowest = sides.sum(axis=0).min()
    return bool(usual.max() < _MOST_LOPSIDED * usual.min() and narrowest > usual.sum() / 8)


def _is_heading(column: Floats, centre: Floats) -> bool:
    """Tell whether it turns as the line does: in radians or degrees, or as a quaternion's z."""
    steps = np.diff(centre[:, 0] + 1j * centre[:, 1])
    length = np.abs(steps).sum()
    # Along one straight, or up and down it, too many columns would pass.
    if abs(np.abs(steps) @ np.exp(2j * np.angle(steps))) >= 0.9 * length:
        return False
    if abs(steps.sum()) >= 0.7 * length:
        return False
    angles = (column[1:], np.radians(column[1:]), 2 * np.arcsin(column[1:].clip(-1, 1)))
    return any(
        abs(steps @ np.exp(sense * angle)) > 0.85 * length
        for angle in angles
        for sense in (1j, -1j)
    )


def _counts_rows(column: Floats) -> bool:
    return len(column) > 1 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _only_rises(column: Floats) -> bool:
    return bool((np.diff(column) >= 0).all())


def _comes_back(points: Floats) -> bool:
    """Tell whether the line goes both ways along both axes, as a lap does."""
    steps = np.diff(points, axis=0)
    return bool((np.abs(steps.sum(axis=0)) < 0.4 * np.abs(steps).sum(axis=0)).all())
