"""Sequences of scenes that are too many to hold in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol, overload

from hairpin.maps.scene import Route, Scene

if TYPE_CHECKING:
    from hairpin.config.scenario import Scenario

_KEPT_IN_MEMORY = 640  # a pool of the default size, whose tables are built one kind at a time


class Stored(Protocol):
    """A stored scene is on disk, and this much is known of it without loading it."""

    @property
    def name(self) -> str: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def is_track(self) -> bool: ...
    @property
    def identity(self) -> str:
        """Return a key that changes with anything about the scene but its name."""

    def load(self) -> Scene: ...
    def __hash__(self) -> int: ...


Entry = Scene | Stored


@dataclass(frozen=True)
class Routed:
    """A route is kept apart from its town, so that all routes share what is built of the town."""

    town: Entry
    route: Route
    is_track = False

    @property
    def name(self) -> str:
        return self.town.name

    @property
    def fingerprint(self) -> str:
        return self.route.fingerprint_in(self.town.fingerprint)

    @property
    def identity(self) -> str:
        town = self.town.fingerprint if isinstance(self.town, Scene) else self.town.identity
        return self.route.fingerprint_in(town)

    def load(self) -> Scene:
        return load_entry(self.town).replace(route=self.route)


class LazyScenes(Sequence[Scene]):
    """This sequence loads each scene when it is asked for, and keeps only the most recent."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Scene: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyScenes": ...
    def __getitem__(self, index: int | slice) -> "Scene | LazyScenes":
        if isinstance(index, slice):
            return LazyScenes(self.entries[index])
        return load_entry(self.entries[index])


def entries_of(scenes: Iterable[Scene]) -> Sequence[Entry]:
    """Return entries that give names and fingerprints without loading any scene."""
    return scenes.entries if isinstance(scenes, LazyScenes) else list(scenes)


def route_of(entry: Entry) -> Route | None:
    return entry.route if isinstance(entry, Scene | Routed) else None


def scenario_of(entry: Entry) -> "Scenario | None":
    return getattr(entry, "scenario", None)


def are_scenarios(scenes: Iterable[Scene]) -> bool:
    return any(map(scenario_of, entries_of(scenes)))


def by_kind(scenes: Iterable[Scene]) -> tuple[Sequence[Scene], Sequence[Scene]]:
    """Part ordinary maps from scenarios, which need a simulator of their own."""
    entries = entries_of(scenes)
    return LazyScenes(x for x in entries if not scenario_of(x)), LazyScenes(
        filter(scenario_of, entries)
    )


def load_entry(entry: Entry) -> Scene:
    return entry if isinstance(entry, Scene) else _load(entry)


@lru_cache(_KEPT_IN_MEMORY)
def _load(stored: Stored) -> Scene:
    return stored.load()
