"""Formula Student cone maps: tables as EUFS and FSDS write them, and FSSIM's and PacSim's YAML."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import yaml

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.columns import Column
from hairpin.maps.readers.cones import road_between
from hairpin.maps.readers.table import Table
from hairpin.maps.readers.track_points import TrackPoints

_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
_COLOURS = {"blue": "left", "b": "left", "yellow": "right", "y": "right"}
_YAML_KEYS = re.compile(r"^ *(cones_left|cones_right|left|right) *:\s*(\[|-)", re.MULTILINE)
_BY_ID = re.compile(r"\s*\d+:\s*(\[|- )")  # places by the number of the cone, and nothing else
_LARGEST_YAML = 1_000_000  # characters; it is parsed a thousand times more slowly than JSON
_SAMPLE_ROWS = 2000


def cone_tags(table: Table, columns: dict[str, Column]) -> tuple[list[str], int] | None:
    """What each row is, and the column that says so, if the table lists cones."""
    sample = Table(table.header, [], table.rows[:_SAMPLE_ROWS], table.delimiter)
    labels = [columns[name].index for name in ("colour", "label") if name in columns]
    flags = _side_flags(table, columns)
    for index in dict.fromkeys([*labels, *range(len(table.header or table.rows[0].cells))]):
        # In a column of another name, left and right are more likely to be a line's bends.
        is_label = index in labels or not columns
        known = [tag for cell in sample.texts(index) if (tag := _tag(cell, is_label))]
        if len(known) > len(sample.rows) / 3:
            tags = [_tag(cell, is_label) for cell in table.texts(index)]
            if flags and not {"left", "right"} <= {*tags}:
                break
            return tags, index
    if flags:
        return flags, columns["left"].index
    if "colour" in columns and len(values := {*table.texts(columns["colour"].index)}) < 8:
        raise InputError(
            f"cannot tell the cones' sides from {', '.join(sorted(values))[:40]!r} in the column "
            f"{table.header[columns['colour'].index]!r}; write blue for left and yellow for right"
        )
    return None


def read_tagged_cones(points: Floats, tags: Sequence[str]) -> TrackPoints:
    def tagged(*wanted: str) -> Floats:
        return points[np.isin(tags, wanted)]

    start = tagged("big orange") if "big orange" in tags else tagged("start")
    road = road_between(tagged("left"), tagged("right"), tagged("orange", "big orange"), start)
    if count := tags.count(""):
        notice = f"{count} row(s) that name no cone's colour or side were left out."
        return replace(road, notices=(*road.notices, notice))
    return road


def is_cone_yaml(text: str) -> bool:
    return bool(_YAML_KEYS.search(text) or _BY_ID.match(text))


def read_cone_yaml(text: str) -> TrackPoints:
    if len(text) > _LARGEST_YAML:
        raise InputError(f"it is over the limit of {_LARGEST_YAML:,} characters of YAML")
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"the YAML is malformed ({' '.join(str(error).split())})") from error
    if not is_cone_document(document):
        raise InputError(
            "the YAML does not say which cones are on which side; list their places under "
            "cones_left and cones_right, or save a table with the columns tag,x,y"
        )
    return read_cone_document(document)


def is_cone_document(document: Any) -> bool:
    match document:
        case {"cones_left": _} | {"left": _, "right": _} | {"track": {"left": _, "right": _}}:
            return True
        case {"x": list(), "y": list(), "color": list()}:
            return True
    return False


def read_cone_document(document: dict[str, Any]) -> TrackPoints:
    """Read lists of cones by side, or parallel lists `x`, `y` and `color`."""
    if "color" in document and "x" in document and "y" in document:
        x, y, colours = (_list(document[key]) for key in ("x", "y", "color"))
        if not len(x) == len(y) == len(colours):
            raise InputError("the cones' x, y and color are lists of different lengths")
        tags = [_tag(name, is_label=True) if isinstance(name, str) else "" for name in colours]
        return read_tagged_cones(_points(list(zip(x, y, strict=True))), tags)
    track = document["track"] if isinstance(document.get("track"), dict) else document
    left, right, orange, start = (
        _points(track.get(f"cones_{key}") or track.get(other))
        for key, other in (
            ("left", "left"),
            ("right", "right"),
            ("orange", "orange"),
            ("orange_big", "time_keeping"),
        )
    )
    return road_between(left, right, np.vstack([orange, start]), start[:4])


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise InputError("the cones are not given as a list")
    return value


def _points(cones: Any) -> Floats:
    points = []
    for cone in _list(cones or []):
        match cone:
            case [x, y, *_] | {"position": [x, y, *_]} | {"x": x, "y": y}:
                try:
                    points.append((float(x), float(y)))
                except (TypeError, ValueError, OverflowError) as error:
                    raise InputError(f"a cone's x or y is not a number ({error})") from error
            case _:
                raise InputError(
                    "the cones are listed without their places; give each as [x, y], "
                    "or save a table with the columns tag,x,y"
                )
    return np.array(points).reshape(-1, 2)


@lru_cache(256)
def _tag(cell: str, is_label: bool) -> str:
    """One of left, right, orange, big orange, start and middle; or nothing, for any other row."""
    name = re.sub(r"[\W_]|cones?|types?|boundary", "", unicodedata.normalize("NFKC", cell).lower())
    if "orange" in name:
        return "big orange" if "big" in name or "large" in name else "orange"
    if not is_label:
        return _COLOURS.get(name, "") if len(name) > 1 else ""
    return (_COLOURS | _SIDES | {"carstart": "start", "midpoint": "middle"}).get(name, "")


def _side_flags(table: Table, columns: dict[str, Column]) -> list[str] | None:
    """The side of each row, if `left` and `right` hold flags in place of widths."""
    if "left" not in columns or "right" not in columns:
        return None
    flags = []
    for side in ("left", "right"):
        cells = [re.sub(r"[.,]0*$", "", x.lower()) for x in table.texts(columns[side].index)]
        if not {*cells} <= {"0", "1", "false", "true"}:
            return None
        flags.append(np.isin(cells, ("1", "true")))
    left, right = flags
    if (left & right).any() or not (left.any() and right.any()):
        return None
    return [str(side) for side in np.select(flags, ["left", "right"], "")]
