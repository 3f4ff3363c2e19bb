"""What the names in a track table's header mean."""

import re
from dataclasses import dataclass
from itertools import zip_longest
from math import degrees

from hairpin.errors import InputError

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


@dataclass(frozen=True)
class Column:
    index: int
    factor: float = 1.0  # to metres or degrees


def names_coordinates(names: list[str]) -> bool:
    """Whether these cells are a header with both coordinates of a point."""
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
    """The meaning, the number of words that were passed over, and the unit's factor."""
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
