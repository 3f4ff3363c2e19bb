"""A scenario: a road, the policy's vehicle, other actors, and what they do when.

TOML files, Python and OpenSCENARIO all become this one model. Units are metres, seconds and
radians, and left is positive.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, model_validator

from hairpin.config.base import Settings, validate
from hairpin.config.ranges import Range, drawn, find_ranges
from hairpin.errors import InputError, suggest
from hairpin.files import check_writable, write_atomically

EGO = "ego"
MOST_ACTORS, MOST_EVENTS, MOST_POINTS, LONGEST_DELAY = 64, 2000, 20_000, 50.0

if TYPE_CHECKING:
    Number = float | Range
    Metres = Length = Size = Speed = Seconds = Delay = Rate = Lanes = Angle = Factor = Number
else:
    Number, Metres, Length = drawn(-1e5, 1e5), drawn(-1e5, 1e5), drawn(0, 1e5)
    Size, Speed, Rate = drawn(0.05, 50), drawn(-150, 150), drawn(0.001, 1000)
    Seconds, Delay, Factor = drawn(0, 3600), drawn(0, LONGEST_DELAY), drawn(0, 100)
    Lanes, Angle = drawn(-20, 20, whole=True), drawn(-7, 7)

_Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
Point = Annotated[tuple[_Coordinate, ...], Field(min_length=2, max_length=3)]
Points = Annotated[tuple[Point, ...], Field(min_length=2, max_length=MOST_POINTS)]
Waypoints = Annotated[tuple[str | Point, ...], Field(min_length=1, max_length=2000)]
Infraction = Literal["collision", "at_fault", "offroad", "red_light", "stop_sign", "overspeed"]
Shape = Literal["step", "linear", "cubic", "sinusoidal"]
Rule = Literal["<", "<=", "==", "!=", ">=", ">"]
Edge = Literal["none", "rising", "falling", "either"]
Direction = Literal["line", "road", "heading", "side", "across"]
State = Literal["standby", "running", "complete", "started", "ended", "stopped", "skipped"]
Priority = Literal["parallel", "override", "skip"]
MEASURES = (
    "time", "distance", "headway", "ttc", "speed", "acceleration", "travelled", "standstill",
    "event",
)  # fmt: skip
ACTIONS = (
    "speed", "brake", "change_lane", "offset", "cross", "follow", "teleport", "keep_gap",
    "keep_headway", "driver", "remove",
)  # fmt: skip
_UNPLAYED: Any = {"name": True, "varied": True, "road": {"file", "scene"}}
_DYNAMICS = ("seconds", "metres", "rate", "shape")
_MODIFIERS = {
    "speed": (*_DYNAMICS, "of", "factor", "continuous"),
    "change_lane": (*_DYNAMICS, "of", "offset", "follow"),
    "offset": (*_DYNAMICS, "acceleration"),
    "cross": ("rate",),
    **dict.fromkeys(("keep_gap", "keep_headway"), ("of", "continuous", "limits", "between")),
}


class _Part(Settings):
    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(str(key), cls.model_fields)
                raise ValueError(f"there is no key '{str(key)[:60]}'. {hint}")
        return given

    def _given(self, *names: str) -> list[str]:
        return [x for x in names if getattr(self, x) != type(self).model_fields[x].default]


class Road(_Part):
    """A road is generated from its `shape`, unless `file` or `town` names a map."""

    shape: Literal["straight", "merge", "crossroads", "roundabout"] = "straight"
    """Routes name their ends: `west` and `east`, `ramp` at a merge, and else `north`, `south`."""
    lanes: int = Field(1, ge=1, le=6)
    """How many lanes lead east, or along each arm."""
    oncoming: int = Field(0, ge=0, le=6)
    """How many lanes lead the other way on a straight road."""
    lane_width: float = Field(3.5, ge=2, le=10)
    """The width of each lane."""
    shoulder: float = Field(0.5, ge=0.1, le=10)
    """The paved width beside the outer lanes."""
    length: float = Field(400.0, ge=50, le=5000)
    """How far a straight road goes on from where the ego starts."""
    curvature: float = Field(0.0, ge=-0.02, le=0.02)
    """This bends a straight road, in 1/m."""
    speed_limit: float = Field(13.9, gt=0, le=100)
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
        if abs(self.curvature) * (self.length + 150) > 5:
            raise ValueError("the road would close on itself: lessen its length or curvature")
        return self


class Way(_Part):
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


class Condition(_Part):
    """A condition has one measure. Gaps hold at or below their value, the others at or above."""

    time: Seconds | None = None
    """Seconds since the start."""
    distance: Length | None = None
    """Metres from `of` to `to`."""
    headway: Seconds | None = None
    """Seconds that `of` needs to reach where `to` is. It holds only while `to` is ahead."""
    ttc: Seconds | None = None
    """Seconds until `of` and `to` collide at their present speeds. It needs them to close."""
    speed: Speed | None = None
    """The speed of `of`, less that of `to` if one is named."""
    acceleration: Number | None = None
    """The acceleration of `of`."""
    travelled: Length | None = None
    """Metres that `of` has gone."""
    standstill: Seconds | None = None
    """Seconds for which `of` has stood still."""
    event: str | None = None
    """The name of an event that is in `state`."""
    state: State = "complete"
    """The last four hold for one tick, as it happens."""
    rule: Rule | None = None
    """Another way to compare the measure with its value."""
    of: str = EGO
    """Whom it is measured for."""
    to: str | Point | None = None
    """An actor or a point. By default, the actor of the event."""
    along: Direction | None = None
    """A straight `line` (the default for distance), the `road` (for the others), `across` the
    road, or the `heading` or `side` of `of`."""
    between: Literal["boxes", "centres"] = "boxes"
    """Distances are gaps between boxes, or else run from centre to centre."""
    edge: Edge = "none"
    """With an edge, it holds only at the tick when the comparison changes."""
    delay: Delay = 0.0
    """It holds this much later."""

    @property
    def measure(self) -> str:
        return self._given(*MEASURES)[0]

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        if len(self._given(*MEASURES)) != 1:
            raise ValueError(
                f"a condition has exactly one of {', '.join(MEASURES)}. List several to need all"
            )
        return self


def _as_groups(given: Any) -> Any:
    if isinstance(given, dict | Condition):
        return [[given]]
    is_flat = isinstance(given, list | tuple) and given and isinstance(given[0], dict | Condition)
    return [given] if is_flat else given


_Group = Annotated[tuple[Condition, ...], Field(min_length=1)]
Trigger = Annotated[tuple[_Group, ...], BeforeValidator(_as_groups)]


class Event(_Part):
    """An event has one action, or events of its own, and is complete when they are."""

    name: str | None = None
    """Conditions know it by this."""
    when: Trigger = ()
    """A condition, a list of which all must hold, or a list of such lists of which one must."""
    until: Trigger = ()
    """It is stopped early by this."""
    repeats: int = Field(1, ge=1, le=10**6)
    """How often it may run."""
    priority: Priority = "parallel"
    """Whether it stops the running events of its list, or waits for them."""
    events: tuple["Event", ...] = ()
    """These wait for their own conditions once it runs."""
    actor: str | None = None
    """Who acts. By default, the actor that it is listed under."""

    speed: Speed | None = None
    """Change to this speed, or with `of` to this much more than that actor's."""
    brake: Rate | None = None
    """Brake to a standstill, at this many m/s²."""
    change_lane: Lanes | None = None
    """Move this many lanes to the left of its own, of that of `of`, or of the way in `follow`."""
    offset: Metres | None = None
    """Move to this many metres left of the lane's centre."""
    cross: Metres | None = None
    """Go this many metres straight to the left, at `rate` (1.4 m/s), and stop."""
    follow: Way | None = None
    """Take another route or path. It is complete at its end."""
    teleport: Place | None = None
    """Jump to another place."""
    keep_gap: Metres | None = None
    """Follow `of` at this many metres, or if negative lead it."""
    keep_headway: Number | None = None
    """Follow `of` at this many seconds, or if negative lead it."""
    driver: Literal["idm"] | None = None
    """Leave the speed to IDM from now on."""
    remove: bool = False
    """Take the actor out of the world."""

    seconds: Seconds | None = None
    """How long the change takes. Without any of these four, speed jumps, and others take 3 s."""
    metres: Length | None = None
    """How far the actor goes during the change."""
    rate: Rate | None = None
    """The highest rate of the change, in m/s² or m/s."""
    acceleration: Rate | None = None
    """The highest sideways acceleration of an `offset`, in m/s²."""
    shape: Shape | None = None
    """By default `linear` for speed, and `sinusoidal` sideways."""
    of: str | None = None
    """The actor that the action is relative to."""
    factor: Factor = 1.0
    """This multiplies the speed of `of`."""
    continuous: bool = False
    """Go on matching `of`, and so never complete."""
    limits: tuple[Rate, Rate, Rate] | None = None
    """The most acceleration, braking and speed for keeping a gap. Without them, it is rigid."""
    between: Literal["boxes", "centres"] = "boxes"
    """How the gap is measured."""

    @property
    def action(self) -> str | None:
        return next(iter(self._given(*ACTIONS)), None)

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        extras = {name for names in _MODIFIERS.values() for name in names}
        allowed = _MODIFIERS.get(self.action or "", ())
        given = self._given(*ACTIONS, *sorted(extras), *["events"] * bool(self.action))
        if unused := [x for x in given if x not in (self.action, *allowed)]:
            if self.action is None:
                raise ValueError(f"{unused[0]} needs an action: one of {', '.join(ACTIONS)}")
            takes = f"takes {', '.join(allowed)}" if allowed else "takes no other key"
            raise ValueError(f"{self.action} {takes}, so put {unused[0]} in an event of its own")
        if len(self._given("seconds", "metres", "rate", "acceleration")) > 1:
            raise ValueError("give only one of seconds, metres, rate and acceleration")
        if self.of is None and (needy := self._given("keep_gap", "keep_headway", "factor")):
            raise ValueError(f"{needy[0]} needs `of`, the actor that it is relative to")
        if self.follow and not (self.follow.route or self.follow.path):
            raise ValueError("follow needs a route or a path")
        return self


class _Body(Place):
    speed: Speed = 0.0
    """Its speed at the start, in m/s."""
    arrives: Seconds = 0.0
    """It starts so far back that at that speed it would reach its place after this many seconds."""
    length: Size | None = None
    """By default, that of a car, a pedestrian or a cyclist."""
    width: Size | None = None
    """Likewise."""
    height: Size | None = None
    """Likewise."""
    centre: float = Field(0.0, ge=-50, le=50)
    """Metres by which its middle lies ahead of the point that is placed and measured from."""


class Ego(_Body):
    """The policy drives the ego. On a generated road, its route leads from west to east."""


class Actor(_Body):
    """An actor keeps its speed and its lane, until one of its events says otherwise."""

    kind: Literal["vehicle", "pedestrian", "cyclist"] = "vehicle"
    """Sensors and rules tell these apart."""
    driver: Literal["idm"] | None = None
    """With `idm`, it keeps its distance and obeys signals."""
    events: tuple[Event, ...] = ()
    """What it does, and when."""


class Success(_Part):
    """An episode succeeds if it ends without anything forbidden, and with enough progress."""

    progress: Length | None = None
    """The metres of its route that the ego must cover. By default, a quarter of what its starting
    speed (at least 4 m/s) would give."""
    forbid: tuple[Infraction, ...] = ("collision", "offroad")
    """Any of these ends the episode as a failure."""


class Scenario(_Part):
    """A scenario has the keys of its TOML file, as in `Scenario(ego={"speed": [8, 14]}, ...)`.

    Give it to `make_simulator` as a map, or `save` it for the commands.
    """

    name: str = ""
    """Results show this, or else the file's name."""
    seconds: Seconds = 15.0
    """The longest that an episode lasts. It also ends where the ego's way does."""
    until: Trigger = ()
    """This ends the episode sooner."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """This fixes all else that is left to chance, such as goals and the phases of lights."""
    road: Road = Road()
    ego: Ego = Ego()
    actors: dict[str, Actor] = Field(default_factory=dict)
    events: tuple[Event, ...] = ()
    """These events name their `actor`."""
    success: Success = Success()
    varied: dict[str, Number] = Field(default_factory=dict)
    """The ranges that a failure's numbers were drawn from, within which training varies them."""

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if len(self.actors) > MOST_ACTORS or sum(1 for _ in self.all_events()) > MOST_EVENTS:
            raise ValueError(f"there may be {MOST_ACTORS} actors and {MOST_EVENTS:,} events")
        for name in self.actors:
            if name == EGO or not re.fullmatch(r"[^.]{1,100}", name):
                raise ValueError(f"an actor cannot be called '{name[:100]}': not ego, and no dots")
        return self

    def all_events(self) -> Iterator[Event]:
        waiting = [*self.events, *(x for actor in self.actors.values() for x in actor.events)]
        while waiting:
            yield (event := waiting.pop())
            waiting += event.events

    def fingerprint_on(self, road: str) -> str:
        """Identify it by the fingerprint of its road and by what happens there, not by names."""
        story = self.model_dump_json(exclude_defaults=True, exclude=_UNPLAYED)
        return hashlib.sha256(f"{road} {story}".encode()).hexdigest()[:16]

    def ranges(self) -> dict[str, Range]:
        """Return the numbers that are drawn for each episode, by their dotted keys."""
        return dict(find_ranges(self))

    def with_values(self, values: Mapping[str, Any]) -> "Scenario":
        """Return a copy with other values under some dotted keys, such as `ego.speed`."""
        tree = self.model_dump(mode="json")
        for key, value in values.items():
            *sections, name = key.split(".")
            try:
                branch = tree
                for section in sections:
                    branch = branch[int(section) if isinstance(branch, list) else section]
                place: Any = int(name) if isinstance(branch, list) else name
                _, branch[place] = branch[place], value
            except (LookupError, TypeError, ValueError):
                raise InputError(f"The scenario has no key '{key[:120]}'.") from None
        return validate(Scenario, tree)

    def as_drawn(self, values: Mapping[str, float], seed: int) -> "Scenario":
        """Return one episode as a scenario, which notes the ranges that its values came from."""
        ranges = {key: each.as_written() for key, each in self.ranges().items()}
        return self.with_values({**values, "name": "", "seed": seed, "varied": ranges})

    def as_ranges(self) -> "Scenario":
        """Return the scenario that this one was drawn from, or else itself."""
        return (
            self.with_values({**self.varied, "seed": None, "varied": {}}) if self.varied else self
        )

    def save(self, path: str | Path) -> None:
        """Write a TOML file, which names any map file from its own folder."""
        path, tree = Path(path), self.model_dump(mode="json", exclude_defaults=True)
        check_writable(path)
        if self.road.file is not None:
            file = Path(self.road.file).expanduser().resolve()
            is_near = file.anchor == (folder := path.resolve().parent).anchor  # on Windows
            tree["road"]["file"] = Path(
                os.path.relpath(file, folder) if is_near else file
            ).as_posix()
        write_atomically(path, tomli_w.dumps({"ego": {}} | tree), durable=False)
