"""A plan of a track, in YAML: a list of straights and arcs, or a picture with its scale."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.geometry import cross, stations
from hairpin.maps.readers.source import MapFile, file_beside, parse_yaml
from hairpin.maps.readers.tracks.points import TrackPoints, build_track_scene
from hairpin.maps.scene import Scene

_LARGEST_FILE = 64_000  # bytes; larger files are not searched for the keys
_KEYS = re.compile(r"""(?:^|[{,\r])\s*["']?(pieces|picture)["']?\s*:""", re.MULTILINE)
_POINTS = 600
# A tape measure is out by this share of a lap, and by so many degrees.
_LARGEST_GAP, _LARGEST_KINK = 0.03, 10.0
_NARROWEST_ROAD = 0.12  # metres; anything narrower is a line, and not the road itself
_Metres = Annotated[float, Field(ge=0.001, le=100_000)]
_Degrees = Annotated[float, Field(gt=0, le=360)]


class _Strict(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")


class _Piece(_Strict):
    straight: _Metres | None = None
    left: _Degrees | None = None
    right: _Degrees | None = None
    radius: _Metres | None = None  # of the road's middle

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = sum(x is not None for x in (self.straight, self.left, self.right))
        if kinds != 1 or (self.radius is None) == (self.straight is None):
            raise ValueError("give either straight, or left or right with a radius")
        return self

    @property
    def turn(self) -> float:
        return math.radians((self.left or 0) - (self.right or 0))

    @property
    def length(self) -> float:
        return self.straight or abs(self.turn) * (self.radius or 0)


class _Plan(_Strict):
    width: _Metres | None = None
    pieces: list[_Piece] | None = Field(None, min_length=1, max_length=1000)
    picture: str | None = Field(None, min_length=1, max_length=1000, pattern=r"^[^\x00]*$")
    across: _Metres | None = None  # from the picture's left edge to its right
    start: tuple[float, float] | None = None  # a pixel on the road, from the top left corner
    direction: Literal["clockwise", "anticlockwise", "counterclockwise"] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.pieces and (self.picture or self.across or self.start or self.direction):
            raise ValueError("pieces go with a width, and with nothing else")
        if not (self.pieces or (self.picture and self.across)):
            raise ValueError("give pieces, or a picture and the metres across it, as 'across: 6'")
        return self


def recognises(file: MapFile) -> bool:
    is_small = file.path.stat().st_size <= _LARGEST_FILE and not file.is_tfrecord
    return is_small and bool(_KEYS.search(file.text[:_LARGEST_FILE]))


def companions(file: MapFile) -> list[Path]:
    picture = _read_plan(file).picture
    return [file_beside(file.path, picture)] if picture else []


def read(file: MapFile) -> Iterator[Scene]:
    plan = _read_plan(file)
    track = _lay_pieces(plan) if plan.pieces else _trace_picture(plan, file)
    yield build_track_scene("", track, file.settings)


def _read_plan(file: MapFile) -> _Plan:
    try:
        return _Plan.model_validate(parse_yaml(file.text))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = [str(x + 1) if isinstance(x, int) else x[:50] for x in first["loc"]]
        subject = " ".join(["the plan's", *place]).replace("pieces ", "piece ") if place else "it"
        cause = first["msg"].removeprefix("Value error, ").lower()
        raise InputError(f"{subject} is wrong: {cause}") from error


def _lay_pieces(plan: _Plan) -> TrackPoints:
    """Lay them from the origin along x. A lap that nearly closes is bent until it does."""
    pieces = plan.pieces or []
    for number, piece in enumerate(pieces, 1):
        if piece.radius and plan.width and piece.radius < plan.width / 2:
            raise InputError(f"piece {number} has a radius of less than half the road's width")
    length, turn = sum(each.length for each in pieces), sum(each.turn for each in pieces)
    line, heading = np.zeros(1, complex), 1 + 0j
    for piece in pieces:
        count = math.ceil(max(_POINTS * piece.length / length, abs(piece.turn) * 6))
        shares = np.arange(1, count + 1) / count
        # This is the chord of an arc, which for no turn is the straight itself.
        angles = piece.turn * shares
        chords = piece.length * shares * np.sinc(angles / (2 * np.pi)) * np.exp(0.5j * angles)
        line, heading = (
            np.append(line, line[-1] + heading * chords),
            heading * np.exp(1j * piece.turn),
        )
    centre, gap, notices = np.column_stack([line.real, line.imag]), abs(line[-1]), []
    is_aligned = abs(np.angle(heading, deg=True)) <= _LARGEST_KINK
    if is_aligned and gap <= _LARGEST_GAP * length:
        centre -= centre[-1] * (stations(centre) / stations(centre)[-1])[:, None]
        if gap > length / 1000:
            notices.append(f"The pieces end {gap:.2g} m from their start, and were bent to meet.")
    elif abs(turn) > 1.75 * math.pi:
        ahead = "past" if line[-1].real > 0 else "before"
        aside = "left" if line[-1].imag > 0 else "right"
        raise InputError(
            f"the pieces do not close: they turn by {abs(math.degrees(turn)):.0f} degrees, and end "
            f"{abs(line[-1].real):.2f} m {ahead} the start and {abs(line[-1].imag):.2f} m to its "
            f"{aside}"
        )
    widths = np.full(centre.shape, plan.width / 2) if plan.width else None
    return TrackPoints("plan", centre, widths, notices=tuple(notices))


def _trace_picture(plan: _Plan, file: MapFile) -> TrackPoints:
    # Pillow and SciPy's image functions are slow to import.
    from hairpin.maps.readers.tracks.picture import find_road

    assert plan.across is not None
    picture = MapFile(companions(file)[0], file.settings)
    try:
        loop, columns = find_road(picture.content, plan.start)
    except InputError as error:
        raise InputError(f"its picture {picture.path.name}: {error}") from error
    metres = plan.across / columns  # of a pixel
    if not plan.width and 2 * loop.half_width * metres < _NARROWEST_ROAD:
        raise InputError("its picture shows one line, so give the road's width, as 'width: 0.6'")
    centre = (loop.centre + 0.5) * (metres, -metres)  # rows run downwards
    half_widths = np.full(len(centre), plan.width / 2) if plan.width else loop.half_widths * metres
    first = np.linalg.norm(loop.centre - plan.start, axis=1).argmin() if plan.start else 0
    onward = 1 if _is_clockwise(centre) == (plan.direction in (None, "clockwise")) else -1
    order = (first + onward * np.arange(len(centre))) % len(centre)
    notices = () if plan.direction else ("The plan gives no direction, so the lap is clockwise.",)
    widths = np.column_stack([half_widths[order]] * 2)
    return TrackPoints("plan", centre[order], widths, notices=notices)


def _is_clockwise(loop: Floats) -> bool:
    return bool(cross(loop, np.roll(loop, -1, axis=0)).sum() < 0)
