"""Formula Student cone maps: the tables of EUFS and FSDS, and the YAML of FSSIM and PacSim.

Cones may be listed in any order. In their Delaunay triangulation, a gate is an edge from a left
cone to a right one. A triangle has two gates or none, so gates form chains, and the longest chain
runs along the road.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.spatial import Delaunay, KDTree, QhullError

from hairpin.arrays import Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.geometry import interpolate, stations, turns
from hairpin.maps.readers.source import MapFile, parse_yaml
from hairpin.maps.readers.tracks.points import TrackPoints, build_track_scene, check_points
from hairpin.maps.readers.tracks.table import Column, Table
from hairpin.maps.readers.validation import Limit
from hairpin.maps.scene import Scene

_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
_COLOURS = {"blue": "left", "b": "left", "yellow": "right", "y": "right"}
_YAML_KEYS = re.compile(r"^ *(cones_left|cones_right|left|right) *:\s*(\[|-)", re.MULTILINE)
_BY_ID = re.compile(r"\s*\d+:\s*(\[|- )")  # places by the number of the cone, and nothing else
_SAMPLE_ROWS = 2000

_NO_CONES = np.empty((0, 2))
_LONGEST_GATE = 4.0  # times the usual one
_LEAST_USED = 0.85  # as a share of the cones; mapping leaves some stray ones
_MOST_SAMPLES = 20_000
_NO_SINGLE_ROAD = (
    "the cones do not line one road, as where a track crosses itself, or cones are "
    "missing or on the wrong side; give its centre line as x,y,right_width,left_width"
)


def recognises(file: MapFile) -> bool:
    """Recognise cones in JSON and YAML. Those in a table come through `centre_line`."""
    is_yaml = _YAML_KEYS.search(file.text) or _BY_ID.match(file.text)
    return _is_cone_document(file.json) or bool(is_yaml)


def read(file: MapFile) -> Iterator[Scene]:
    yield build_track_scene(
        "", _read_document(file.json or _parse_cone_yaml(file.text)), file.settings
    )


def cone_tags(table: Table, columns: dict[str, Column]) -> tuple[list[str], int] | None:
    """Return what each row is, and the column that says so, if the table lists cones."""
    sample = replace(table, rows=table.rows[:_SAMPLE_ROWS])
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


def _parse_cone_yaml(text: str) -> Any:
    document = parse_yaml(text)
    if not _is_cone_document(document):
        raise InputError(
            "the YAML does not say which cones are on which side; list their places under "
            "cones_left and cones_right, or save a table with the columns tag,x,y"
        )
    return document


def _is_cone_document(document: Any) -> bool:
    match document:
        case {"cones_left": _} | {"left": _, "right": _} | {"track": {"left": _, "right": _}}:
            return True
        case {"x": list(), "y": list(), "color": list()}:
            return True
    return False


def _read_document(document: dict[str, Any]) -> TrackPoints:
    """Read lists of cones by side, or parallel lists `x`, `y` and `color`."""
    if "color" in document and "x" in document and "y" in document:
        x, y, colours = (_as_list(document[key]) for key in ("x", "y", "color"))
        if not len(x) == len(y) == len(colours):
            raise InputError("the cones' x, y and color are lists of different lengths")
        tags = [_tag(name, is_label=True) if isinstance(name, str) else "" for name in colours]
        return read_tagged_cones(_points(list(zip(x, y, strict=True))), tags)
    track = document["track"] if isinstance(document.get("track"), dict) else document
    left, right, orange = (
        _points(track.get(f"cones_{key}") or track.get(key)) for key in ("left", "right", "orange")
    )
    start = _points(track.get("cones_orange_big") or track.get("time_keeping"))
    return road_between(left, right, np.vstack([orange, start]), start[:4])


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise InputError("the cones are not given as a list")
    return value


def _points(cones: Any) -> Floats:
    points = []
    for cone in _as_list(cones or []):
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
    """Return left, right, orange, big orange, start or middle, or nothing for any other row."""
    name = re.sub(r"[\W_]|cones?|types?|boundary", "", unicodedata.normalize("NFKC", cell).lower())
    if "orange" in name:
        return "big orange" if "big" in name or "large" in name else "orange"
    if not is_label:
        return _COLOURS.get(name, "") if len(name) > 1 else ""
    return (_COLOURS | _SIDES | {"carstart": "start", "midpoint": "middle"}).get(name, "")


def _side_flags(table: Table, columns: dict[str, Column]) -> list[str] | None:
    """Return the side of each row, if `left` and `right` hold flags in place of widths."""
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


def road_between(
    left: Floats, right: Floats, orange: Floats = _NO_CONES, start: Floats = _NO_CONES
) -> TrackPoints:
    """Find the centre line and widths. All arguments are [n, 2] places.

    Orange cones join the border that they stand on. A lap begins nearest to the middle of `start`,
    or else to the origin, where a car that maps a track sets off.
    """
    Limit.POINTS.check(len(left) + len(right) + len(orange))
    check_points(np.vstack([left, right, orange, start]))
    left, right = np.unique(left, axis=0), np.unique(right, axis=0)
    if min(len(left), len(right)) < 2:
        raise InputError(
            f"a cone map needs both borders, but this has {len(left)} blue or left cones and "
            f"{len(right)} yellow or right ones; list both in one file, with the columns tag,x,y"
        )
    if skidpad := _find_skidpad(left, right):
        return skidpad
    gates, closed = _find_gates(left, right)
    coloured = np.vstack([left, right])
    if len(orange):
        left, right = _add_orange_cones(left, right, orange, gates, closed)
        gates, closed = _find_gates(left, right)
    cones = np.vstack([left, right])
    unused = np.count_nonzero(KDTree(cones[gates.ravel()]).query(coloured)[0])
    centre, widths = _find_centre_line(cones, gates, closed)
    if unused > (1 - _LEAST_USED) * len(coloured) or not _is_one_road(centre, widths, closed):
        raise InputError(_NO_SINGLE_ROAD)
    if closed:
        line = start.mean(axis=0) if len(start) else np.zeros(2)
        first = np.linalg.norm(centre - line, axis=1).round(6).argmin()
        order = (first + np.arange(len(centre) + 1)) % len(centre)
        centre, widths = centre[order], widths[order]
    notices = [f"{unused} cone(s) away from the road's borders were left out."] * bool(unused)
    return TrackPoints("cones", centre, widths, notices=tuple(notices))


def _find_skidpad(left: Floats, right: Floats) -> TrackPoints | None:
    """Return the figure of eight, if the cones stand on two rings that touch."""
    cones = np.vstack([left, right])
    middle = cones.mean(axis=0)
    axis = np.linalg.svd(cones - middle, full_matrices=False)[2][0]
    rings = []
    for half in (1, -1):
        blue, yellow = (_fit_circle(x[half * (x - middle) @ axis > 0]) for x in (left, right))
        if not (blue and yellow) or abs(blue[0] - yellow[0]) > 0.1 * blue[1]:
            return None
        rings.append((yellow[1] - blue[1], (blue[0] + yellow[0]) / 2, (blue[1] + yellow[1]) / 2))
    # The clockwise ring has its yellow cones inside, and is driven first.
    (clockwise, first, radius), (width, second, other_radius) = sorted(rings, key=lambda x: x[0])
    if not clockwise < 0 < width or abs(abs(second - first) - radius - other_radius) > width / 4:
        return None
    crossing = first + (second - first) * radius / (radius + other_radius)
    turn = np.exp(2j * np.pi * np.arange(49) / 48)
    line = np.append(first + (crossing - first) / turn[:-1], second + (crossing - second) * turn)
    widths = np.full((len(line), 2), (width - clockwise) / 4)
    notice = "A skidpad: a lap is once round each circle, without the entry and exit."
    return TrackPoints("cones", np.column_stack([line.real, line.imag]), widths, notices=(notice,))


def _fit_circle(points: Floats) -> tuple[complex, float] | None:
    """Return the centre and radius of the circle on which the points lie, if they do."""
    if len(points) < 6:
        return None
    offsets = points - points.mean(axis=0)
    terms = np.column_stack([2 * offsets, np.ones(len(points))])
    centre = np.linalg.lstsq(terms, (offsets**2).sum(axis=1))[0][:2] + points.mean(axis=0)
    radii = np.linalg.norm(points - centre, axis=1)
    return (complex(*centre), radii.mean()) if radii.std() < 0.05 * radii.mean() else None


def _add_orange_cones(
    left: Floats, right: Floats, orange: Floats, gates: Ints, closed: bool
) -> tuple[Floats, Floats]:
    """Add the orange cones that fill a gap in a border, or carry an open road straight on."""
    cones = np.vstack([left, right])
    orange = orange[KDTree(cones).query(orange)[0] > _cone_spacing(left, right) / 3]
    distances = []
    for side in gates.T:
        border = _border(cones, side, closed)
        distance = KDTree(border).query(orange)[0]
        for end, before in [] if closed else (border[[0, 32]], border[[-1, -33]]):
            onward = (end - before) / np.linalg.norm(end - before)
            abreast = end + np.outer(((orange - end) @ onward).clip(min=0), onward)
            distance = np.minimum(distance, np.linalg.norm(orange - abreast, axis=1))
        distances.append(distance)
    to_left, to_right = distances
    return (
        np.unique(np.vstack([left, orange[to_left < to_right / 2]]), axis=0),
        np.unique(np.vstack([right, orange[to_right < to_left / 2]]), axis=0),
    )


def _cone_spacing(left: Floats, right: Floats) -> float:
    """Return the usual distance from a cone to the next, on the side that has fewer."""
    return float(max(np.median(KDTree(side).query(side, k=2)[0][:, 1]) for side in (left, right)))


def _is_one_road(centre: Floats, widths: Floats, closed: bool) -> bool:
    """Tell whether the line has no corner, and does not end at a junction with itself."""
    if turns(centre).max() > np.pi / 2:
        return False
    width, along = np.median(widths.sum(axis=1)), stations(centre)
    inner = centre[(along > 4 * width) & (along < along[-1] - 4 * width)]
    return closed or not len(inner) or bool(KDTree(inner).query(centre[[0, -1]])[0].min() > width)


def _find_gates(left: Floats, right: Floats) -> tuple[Ints, bool]:
    """Return the gates' [n, 2] left and right cones in driving order, and whether they close."""
    cones = np.vstack([left, right])
    try:
        triangles = Delaunay(cones - cones.mean(axis=0)).simplices
    except QhullError as error:
        raise InputError("the cones stand in one line, with no road between them") from error
    across = np.median(KDTree(right).query(left)[0])
    longest = _LONGEST_GATE * np.hypot(across, _cone_spacing(left, right) / 2)
    # SciPy lists corners counter-clockwise, so a car enters by the edge from left to right.
    onward = {}
    for a, b, c in triangles.tolist():
        edges = (a, b), (b, c), (c, a)
        entries = [(one, other) for one, other in edges if one < len(left) <= other]
        exits = [(other, one) for one, other in edges if other < len(left) <= one]
        if entries and all(np.hypot(*cones[i] - cones[j]) < longest for i, j in entries + exits):
            onward[entries[0]] = exits[0]
    chains = []
    for gate in [*sorted(onward.keys() - onward.values()), *sorted(onward)]:
        chain = [gate]
        while chain[-1] in onward:
            chain.append(onward.pop(chain[-1]))
        chains.append(chain)
    gates = np.array(max(chains, key=len, default=[]))
    if len(gates) < 3 or min(len(np.unique(side)) for side in gates.T) < 2:
        raise InputError(_NO_SINGLE_ROAD)
    return gates, bool((gates[0] == gates[-1]).all())


def _border(cones: Floats, indices: Ints, closed: bool) -> Floats:
    """Return dense points on a smooth curve through one side's cones."""
    points = cones[indices[np.append(True, np.diff(indices) != 0)]]
    along = stations(points)
    dense = np.concatenate([np.linspace(*ends, 32, endpoint=False) for ends in pairwise(along)])
    length = along[-1]
    if closed:
        along = np.concatenate([along[-3:-1] - length, along, along[1:3] + length])
        points = np.vstack([points[-3:-1], points, points[1:3]])
    if len(points) < 3:
        return interpolate(np.append(dense, length), along, points)
    return np.asarray(Akima1DInterpolator(along, points, method="makima")(np.append(dense, length)))


def _find_centre_line(cones: Floats, gates: Ints, closed: bool) -> tuple[Floats, Floats]:
    """Return [n, 2] points half-way between the borders, and their [n, 2] distances to each."""
    borders = [_border(cones, side, closed) for side in gates.T]
    trees = [KDTree(border) for border in borders]
    centre = cones[gates].mean(axis=1)
    width = np.median(sum(tree.query(centre)[0] for tree in trees))
    if not width > 0:
        raise InputError(_NO_SINGLE_ROAD)
    for _ in range(3):
        along = stations(centre)
        count = int(np.clip(3 * along[-1] / width, 32, _MOST_SAMPLES))
        centre = interpolate(np.linspace(0, along[-1], count), along, centre)
        centre = np.mean([tree.data[tree.query(centre)[1]] for tree in trees], axis=0)
        if closed:
            centre[-1] = centre[0]
    centre = centre[:-1] if closed else centre
    return centre, np.column_stack([tree.query(centre)[0] for tree in trees])
