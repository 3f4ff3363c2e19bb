"""The numbers of a scenario, its road, and where on it actors are and go."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hairpin.config.base import Settings
from hairpin.config.ranges import Range, drawn, find_ranges
from hairpin.errors import suggest

EGO = "ego"
MOST_ACTORS, MOST_EVENTS, MOST_POINTS, LONGEST_DELAY = 64, 2000, 20_000, 50.0

Number = Annotated[float | Range, *drawn(-1e5, 1e5)]
Metres = Annotated[float | Range, *drawn(-1e5, 1e5)]
Length = Annotated[float | Range, *drawn(0, 1e5)]
Size = Annotated[float | Range, *drawn(0.05, 50)]
Speed = Annotated[float | Range, *drawn(-150, 150)]
Rate = Annotated[float | Range, *drawn(0.001, 1000)]
Seconds = Annotated[float | Range, *drawn(0, 3600)]
Delay = Annotated[float | Range, *drawn(0, LONGEST_DELAY)]
Factor = Annotated[float | Range, *drawn(0, 100)]
Lanes = Annotated[float | Range, *drawn(-20, 20, whole=True)]
Angle = Annotated[float | Range, *drawn(-7, 7)]

_Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
Point = Annotated[tuple[_Coordinate, ...], Field(min_length=2, max_length=3)]
Points = Annotated[tuple[Point, ...], Field(min_length=2, max_length=MOST_POINTS)]
Waypoints = Annotated[tuple[str | Point, ...], Field(min_length=1, max_length=2000)]


class Part(Settings):
    """A part is one table of a scenario's file."""

    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in _defaults(cls):
                hint = suggest(str(key), cls.model_fields)
                raise ValueError(f"there is no key '{str(key)[:60]}'. {hint}")
        return given

    def _given(self, *names: str) -> list[str]:
        values, defaults = vars(self), _defaults(type(self))
        return [name for name in names if values[name] != defaults[name]]


@cache
def _defaults(part: type[Part]) -> dict[str, Any]:
    return {name: field.default for name, field in part.model_fields.items()}


class Road(Part):
    """A road is generated from its `shape`, unless `file` or `town` names a map.

    If its numbers have ranges, the scenario runs on up to 16 roads that are spread over them.
    """

    shape: Literal["straight", "merge", "crossroads", "roundabout"] = "straight"
    """Routes name their ends: `west` and `east`, `ramp` at a merge, and else `north`, `south`."""
    lanes: Annotated[int, *drawn(1, 6, whole=True)] = 1
    """How many lanes lead east, or along each arm."""
    oncoming: Annotated[int, *drawn(0, 6, whole=True)] = 0
    """How many lanes lead the other way on a straight road."""
    lane_width: Annotated[float, *drawn(2, 10)] = 3.5
    """The width of each lane."""
    shoulder: Annotated[float, *drawn(0.1, 10)] = 0.5
    """The paved width beside the outer lanes."""
    length: Annotated[float, *drawn(50, 5000)] = 400.0
    """How far a straight road goes on from where the ego starts."""
    curvature: Annotated[float, *drawn(-0.02, 0.02)] = 0.0
    """This bends a straight road, in 1/m."""
    speed_limit: Annotated[float, *drawn(0.1, 100)] = 13.9
    """The limit on every lane, in m/s."""
    lights: bool = False
    """A crossroads has lights, which stay green from west and east and red for the others."""
    file: str | None = None
    """A map with lanes, named from the scenario's folder. Its logged traffic is left out."""
    scene: str | None = None
    """The name of the scene to take, where `file` has several."""
    town: int | None = Field(None, ge=0, lt=2**32)
    """The seed of a generated town."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        source = "file" if self.file is not None else "town" if self.town is not None else None
        shared = ("shape", "lanes", "lane_width", "shoulder", "speed_limit")
        allowed = {
            "file": ("file", "scene"),
            "town": ("town",),
            "straight": (*shared, "oncoming", "length", "curvature"),
            "merge": (*shared, "length"),
            "crossroads": (*shared, "lights"),
            "roundabout": tuple(x for x in shared if x != "lanes"),
        }[source or self.shape]
        if unused := [x for x in self._given(*Road.model_fields) if x not in allowed]:
            kind = source or f"{self.shape} road"
            raise ValueError(f"a {kind} takes {', '.join(allowed)}, but not {unused[0]}")
        is_drawn = not any(find_ranges(self))  # or else each of its roads is checked
        if is_drawn and abs(self.curvature) * (self.length + 150) > 5:
            raise ValueError("the road would close on itself: lessen its length or curvature")
        return self


class Way(Part):
    """A way is where an actor goes. At its end, the actor keeps to its lane or goes straight on."""

    route: Waypoints | None = None
    """Places to pass in turn along the lanes: points `[x, y]`, or ends of a generated road."""
    path: Points | None = None
    """Points `[x, y]` to follow exactly, whatever the lanes."""
    times: tuple[Annotated[float, Field(ge=-3600, le=3600)], ...] | None = None
    """When each point of `path` is reached. They take the place of a speed."""
    clock: Literal["event", "scenario"] = "event"
    """Whether `times` count from when the actor takes the path, or from the start."""
    pace: Factor = 1.0
    """How fast the clock of `times` runs."""
    lead: Number = 0.0
    """How many seconds the clock of `times` is ahead."""

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if self.route and self.path:
            raise ValueError("give a route or a path, and not both")
        if self.path and len({point[:2] for point in self.path}) < 2:
            raise ValueError("a path needs two different points")
        if self.times is None and (unused := self._given("clock", "pace", "lead")):
            raise ValueError(f"{unused[0]} is for a path with times")
        if self.times is not None:
            rising = all(a < b for a, b in zip(self.times, self.times[1:], strict=False))
            if len(self.times) != len(self.path or ()) or not self.path or not rising:
                raise ValueError("times should rise, with one for each point of the path")
        return self


class Place(Way):
    """A place lies on a way of its own, or else relative to another actor."""

    at: Metres = 0.0
    """Metres along its own way. On a generated road, 0 is where a junction or merge begins."""
    of: str | None = None
    """The actor that it is placed by, if it has no way of its own. By default, the ego."""
    ahead: Metres = 0.0
    """Metres along the lanes from that actor, centre to centre."""
    lane: Lanes = 0
    """Lanes to the left of its way, or of that actor. In an oncoming lane it is oncoming."""
    offset: Metres = 0.0
    """Metres to the left of the lane's centre."""
    heading: Angle = 0.0
    """How far it is turned from the lane, for something that stands askew."""

    @property
    def has_way(self) -> bool:
        return bool(self.route or self.path)

    @model_validator(mode="after")
    def _is_placed_once(self) -> Self:
        if self.has_way and (unused := self._given("of", "ahead")):
            raise ValueError(f"{unused[0]} is for an actor without a route or path. Use at")
        return self
