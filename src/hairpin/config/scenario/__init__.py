"""A scenario: a road, the policy's vehicle, other actors, and what they do when.

TOML files, Python and OpenSCENARIO all become this one model. Units are metres, seconds and
radians, and left is positive.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from hairpin.config.base import validate
from hairpin.config.ranges import Range, find_ranges
from hairpin.config.scenario.events import Event, Trigger
from hairpin.config.scenario.places import (
    EGO,
    MOST_ACTORS,
    MOST_EVENTS,
    Length,
    Number,
    Part,
    Place,
    Road,
    Seconds,
    Size,
    Speed,
)
from hairpin.errors import InputError
from hairpin.files import check_writable, write_atomically

Infraction = Literal["collision", "at_fault", "offroad", "red_light", "stop_sign", "overspeed"]
_UNPLAYED: Any = {"name": True, "varied": True, "road": {"file", "scene"}}
_UNPLAYED["actors"] = {"__all__": {"checkpoint"}}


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
    checkpoint: str | None = None
    """A run or checkpoint of a traffic policy, named from the scenario's folder, that drives this
    vehicle along its way. Events cannot act on it."""
    events: tuple[Event, ...] = ()
    """What it does, and when."""

    @model_validator(mode="after")
    def _has_one_driver(self) -> Self:
        if self.checkpoint is not None and (self.driver or self.times or self.kind != "vehicle"):
            raise ValueError("a checkpoint drives only a vehicle that has no driver and no times")
        return self


class Success(Part):
    """An episode succeeds if it ends without anything forbidden, and with enough progress."""

    progress: Length | None = None
    """The metres of its route that the ego must cover. By default, a quarter of what its starting
    speed (at least 4 m/s) would give."""
    forbid: tuple[Infraction, ...] = ("collision", "offroad")
    """Any of these ends the episode as a failure."""


class Scenario(Part):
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

    @property
    def checkpoints(self) -> list[str]:
        return [x.checkpoint for x in self.actors.values() if x.checkpoint is not None]

    def fingerprint_on(self, road: str) -> str:
        """Identify it by the fingerprint of its road and by what happens there, not by names."""
        story = self.model_dump_json(exclude_defaults=True, exclude=_UNPLAYED)
        for name, actor in self.actors.items():
            if actor.checkpoint is not None:
                story += (
                    f" {name} {hashlib.sha256(Path(actor.checkpoint).read_bytes()).hexdigest()}"
                )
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
        """Write a TOML file, which names any map file or checkpoint from its own folder."""
        path, tree = Path(path), self.model_dump(mode="json", exclude_defaults=True)
        check_writable(path)
        if self.road.file is not None:
            tree["road"]["file"] = _as_seen_from(path, self.road.file)
        for actor in tree.get("actors", {}).values():
            if "checkpoint" in actor:
                actor["checkpoint"] = _as_seen_from(path, actor["checkpoint"])
        write_atomically(path, tomli_w.dumps({"ego": {}} | tree), durable=False)


def _as_seen_from(scenario: Path, named: str) -> str:
    file, folder = Path(named).expanduser().resolve(), scenario.resolve().parent
    is_near = file.anchor == folder.anchor  # on Windows, another drive has no relative path
    return Path(os.path.relpath(file, folder) if is_near else file).as_posix()
