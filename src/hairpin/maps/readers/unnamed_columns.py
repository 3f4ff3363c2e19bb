"""What the columns of a table without a header are, where their values leave no doubt."""

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.columns import HEADER_HINT
from hairpin.maps.readers.table import Table, is_comment, split
from hairpin.maps.readers.track_points import Y_IS_HEIGHT, TrackPoints, check_points

_MOST_COLUMNS = 16
_MOST_LOPSIDED = 5  # the ratio of the two sides' usual widths


def read_unnamed_columns(table: Table) -> TrackPoints:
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
        return TrackPoints("centre-line", centre)
    if _counts_rows(values[:, 0]) or (_only_rises(values[:, 0]) and _comes_back(values[:, 1:3])):
        raise InputError(f"the first column may be x or a row number or time; {HEADER_HINT}")
    ignored = ("No header: the first two columns were read as x and y, and the rest left out.",)
    if any(_is_heading(column, centre) for column in others):
        return TrackPoints("centre-line", centre, notices=ignored)
    if count == 3 and _is_y_up(*values.T):
        return TrackPoints(
            "centre-line", values[:, ::2], None, values[:, 1], notices=(Y_IS_HEIGHT,)
        )
    if count == 3:
        return TrackPoints("centre-line", centre, notices=ignored)
    if count == 4 and _could_be_widths(others):
        notice = "No header: the columns were read as x, y, right width, left width."
        return TrackPoints("centre-line", centre, values[:, [3, 2]], notices=(notice,))
    raise unclear


def _is_y_up(x: Floats, y: Floats, third: Floats) -> bool:
    """Whether the third column is a coordinate on the ground, and not a time, speed or angle."""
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
    """Whether it turns as the line does: in radians or degrees, or as a quaternion's z."""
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
    """Whether the line goes both ways along both axes, as a lap does."""
    steps = np.diff(points, axis=0)
    return bool((np.abs(steps.sum(axis=0)) < 0.4 * np.abs(steps).sum(axis=0)).all())
