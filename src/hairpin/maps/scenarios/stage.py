"""A scenario on its road, with the routes and paths of its actors laid out there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hairpin.config.loading import BEST
from hairpin.config.maps import ReaderSettings
from hairpin.config.ranges import Range, find_ranges, value_of
from hairpin.config.scenario import Scenario
from hairpin.config.scenario.events import Condition, Event, Trigger
from hairpin.config.scenario.places import EGO, Place, Road, Way
from hairpin.errors import InputError, list_some, prefix_errors, suggest
from hairpin.maps.cache import CACHE, SceneRef, index_file
from hairpin.maps.collection import Entry
from hairpin.maps.generators.town import generate_town
from hairpin.maps.geometry import stations
from hairpin.maps.readers.source import user_path
from hairpin.maps.readers.validation import Limit
from hairpin.maps.routes import Itinerary, Planner
from hairpin.maps.scenarios.roads import APPROACH, GeneratedRoad, generate_road
from hairpin.maps.scene import Route, Scene

_UNPLANNED = 2000.0  # metres of a route that names only its start
_FURTHEST = 5000.0  # metres between a path and the nearest lane
_LANE_REACH = 6.0  # metres
_ROADS = 16  # drawn from the ranges of a road, each of which needs map tables of its own


class Course(NamedTuple):
    """A course is a way as a line on the road."""

    route: Route
    zero: float  # metres along it from which `at` counts


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage is a road, which many scenarios may share."""

    scene: Scene
    identity: str
    ends: GeneratedRoad | None = None
    of_map: str = ""  # the fingerprint of the map that it is, unless it was made for scenarios
    _courses: dict[object, Course] = field(default_factory=dict)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.scene)

    def lay_out(self, way: Way) -> Course:
        """Return the course of a way. One that names neither route nor path is the ego's usual."""
        if (key := (way.route, way.path)) not in self._courses:
            self._courses[key] = self._follow_path(way) if way.path else self._plan_route(way)
        return self._courses[key]

    def _plan_route(self, way: Way) -> Course:
        if not (way.route or self.ends):
            raise InputError("on a map file or town it needs a route, such as [[x, y], [x, y]]")
        waypoints = way.route or ("west", "east")
        places = np.zeros((len(waypoints), 3))
        for index, waypoint in enumerate(waypoints):
            if isinstance(waypoint, str):
                ends = self.ends and (self.ends.exits if index else self.ends.entries)
                if not ends or waypoint not in ends:
                    hint = suggest(waypoint, ends) if ends else "Give points [x, y]."
                    what = "end" if index else "begin"
                    raise InputError(f"no route can {what} at '{waypoint[:40]}' here. {hint}")
            point = ends[waypoint] if isinstance(waypoint, str) and ends else waypoint
            places[index, : len(point)] = point
        itinerary = Itinerary("", "", places, np.full(len(places), np.nan))
        if len(places) == 1:
            route = self._planner.follow_from(itinerary, _UNPLANNED)
        else:
            route = self._planner.plan(itinerary)
        return Course(route, APPROACH * isinstance(waypoints[0], str))

    def _follow_path(self, way: Way) -> Course:
        assert way.path is not None
        given = np.array([(*point, np.nan)[:3] for point in way.path])
        along = stations(given[:, :2])
        Limit.EXTENT_KM.check(along[-1] / 1000)
        if along[-1] < 0.01:
            raise InputError("its path is shorter than a centimetre")
        kept, planner = np.append(True, np.diff(along) > 1e-6), self._planner
        # Heights and limits are looked up every few metres, however far apart the points are.
        cuts = np.union1d(along[kept], np.arange(0, along[-1] - 1, 5.0))
        cuts = cuts[np.append(True, np.diff(cuts) > 1e-6)]
        line = np.column_stack([np.interp(cuts, along[kept], axis) for axis in given[kept].T])
        gaps, nearest = planner.tree.query(line[:, :2])
        if gaps.min() > _FURTHEST:
            raise InputError(f"its path lies {gaps.min():,.0f} m from the nearest lane")
        heights = np.where(np.isnan(line[:, 2]), planner.z[nearest], line[:, 2])
        in_junction = planner.in_junction[nearest] & (gaps < _LANE_REACH)
        facts = planner.half_widths[nearest], planner.limits[nearest], in_junction
        return Course(Route("", float(along[-1]), line[:, :2], heights, *facts), 0.0)


def open_stage(road: Road, settings: ReaderSettings | None = None) -> Stage:
    if road.file is None:
        return _generate_stage(road)
    with prefix_errors(f"road.file: {road.file}"):
        found, causes = index_file(user_path(road.file), settings or ReaderSettings())
        if not found:
            raise InputError(causes[0])
        named = [each for each in found if road.scene in (None, each.name)]
        if len(named) != 1:
            names = list_some([each.name for each in found])
            raise InputError(f"road.scene should name one of its scenes: {names}")
        if named[0].is_track:
            raise InputError("it is a race track, and scenarios need a road network")
        return _read_stage(named[0])


@lru_cache(64)
def _generate_stage(road: Road) -> Stage:
    identity = f"{CACHE.version}-{np.__version__}-{road.model_dump_json()}"
    if road.town is not None:
        return Stage(town := generate_town(road.town), identity, of_map=town.fingerprint)
    generated = generate_road(road)
    return Stage(generated.scene, identity, generated)


@lru_cache(64)
def _read_stage(file: SceneRef) -> Stage:
    return Stage(file.load().replace(log=None), f"{file.identity}-road", of_map=file.fingerprint)


@dataclass(frozen=True, eq=False)
class Staged:
    """This entry is a scenario on its stage. Scenarios with one road share its map tables."""

    name: str
    scenario: Scenario
    stage: Stage
    notices: tuple[str, ...] = ()
    is_track = False

    @cached_property
    def fingerprint(self) -> str:
        return self.scenario.fingerprint_on(self.stage.scene.fingerprint)

    @property
    def identity(self) -> str:
        return self.stage.identity

    @cached_property
    def source(self) -> "Staged":
        """This is the scenario that a failure was drawn from. Any other is its own source."""
        if not self.scenario.varied:
            return self
        return Staged(re.sub(r"-\d+$", "", self.name), self.scenario.as_ranges(), self.stage)

    def load(self) -> Scene:
        facts = {"name": self.name, "format": "scenario", "notices": self.notices}
        return self.stage.scene.replace(scenario=self.scenario, **facts)


def stage_scenario(
    scenario: Scenario,
    name: str = "scenario",
    notices: tuple[str, ...] = (),
    settings: ReaderSettings | None = None,
) -> Staged:
    """Put a scenario on its road, or raise InputError naming the key that does not fit."""
    scenario, stage = _find_checkpoints(scenario), open_stage(scenario.road, settings)
    _Checker(scenario, stage).check()
    return Staged(scenario.name or name, scenario, stage, (*stage.scene.notices, *notices))


def stage_on_each_road(scenario: Scenario, name: str, settings: ReaderSettings) -> list[Staged]:
    """Stage a scenario on its road, or on several that are spread over the ranges of that."""
    if not (ranges := dict(find_ranges(scenario.road))):
        return [stage_scenario(scenario, name, settings=settings)]
    from scipy.stats import qmc  # slow to import

    staged = {}
    for shares in qmc.Sobol(len(ranges), scramble=False).random(_ROADS) + 0.5 / _ROADS:
        values = {key: ranges[key].value_at(x) for key, x in zip(ranges, shares, strict=True)}
        label = f"{scenario.name or name} ({', '.join(f'{k} {x:g}' for k, x in values.items())})"
        concrete = scenario.with_values({f"road.{k}": x for k, x in values.items()} | {"name": ""})
        staged[tuple(values.values())] = stage_scenario(concrete, label, settings=settings)
    return [staged[values] for values in sorted(staged)]


def _find_checkpoints(scenario: Scenario) -> Scenario:
    """Have each actor name a checkpoint's own file, which for a run is its best."""
    files = {}
    for name, actor in scenario.actors.items():
        if actor.checkpoint is not None:
            key, path = f"actors.{name}.checkpoint", user_path(actor.checkpoint)
            if not (file := path / BEST if path.is_dir() else path).is_file():
                raise InputError(f"{key}: {file} is no run or checkpoint.")
            files[key] = str(file.resolve())
    return scenario.with_values(files) if files else scenario


def as_staged(entry: Entry) -> Staged:
    """Return a scenario on its stage, also if it has been loaded as a scene."""
    if isinstance(entry, Staged):
        return entry
    assert isinstance(entry, Scene)
    assert entry.scenario is not None
    road = entry.scenario.road
    if road.file is None:
        return Staged(entry.name, entry.scenario, open_stage(road))
    return Staged(
        entry.name, entry.scenario, Stage(entry.replace(scenario=None), entry.fingerprint)
    )


class _Checker:
    """This checks that every name means something, and that every way can be laid out."""

    def __init__(self, scenario: Scenario, stage: Stage) -> None:
        self.scenario, self.stage = scenario, stage
        self.actors = [EGO, *scenario.actors]
        self.events = [event.name for event in scenario.all_events() if event.name]

    def check(self) -> None:
        scenario = self.scenario
        if unused := [x for x in ("of", "ahead", "times") if getattr(scenario.ego, x)]:
            raise InputError(
                f"ego.{unused[0]} is for the other actors. The ego has a route and at."
            )
        for key in scenario.varied:
            try:
                is_number = isinstance(value_of(scenario, key), int | float | Range)
            except (LookupError, TypeError, ValueError):
                is_number = False
            if not is_number:
                raise InputError(f"varied names '{key[:120]}', which is no number of the scenario.")
        self._check_way("ego", scenario.ego)
        self._check_trigger("until", scenario.until, None)
        for index, (name, actor) in enumerate(scenario.actors.items(), 1):
            self._check_place(f"actors.{name}", actor, self.actors[:index], "an earlier actor")
            self._check_events(f"actors.{name}.events", actor.events, name)
        self._check_events("events", scenario.events, None)

    def _check_way(self, key: str, way: Way) -> None:
        with prefix_errors(key):
            self.stage.lay_out(way)

    def _check_place(self, key: str, place: Place, known: list[str], what: str) -> None:
        if place.has_way:
            self._check_way(key, place)
        elif place.at:
            raise InputError(f"{key}.at is for an actor with a route or path. Use ahead.")
        else:
            _check_name(f"{key}.of", place.of, known, what)

    def _check_events(self, section: str, events: tuple[Event, ...], owner: str | None) -> None:
        for index, event in enumerate(events):
            key, actor = f"{section}.{index}", event.actor or owner
            _check_name(f"{key}.of", event.of, self.actors)
            if actor == EGO:
                raise InputError(f"{key}.actor cannot be the ego, which the policy drives.")
            if event.action and actor is None:
                raise InputError(f"{key} needs an actor: one of {', '.join(self.actors[1:])}.")
            _check_name(f"{key}.actor", actor, self.actors[1:])
            if event.action and self.scenario.actors[str(actor)].checkpoint is not None:
                raise InputError(f"{key} cannot act on {actor}, which a checkpoint drives.")
            if event.follow:
                self._check_way(f"{key}.follow", event.follow)
            if event.teleport:
                self._check_place(f"{key}.teleport", event.teleport, self.actors, "an actor")
            self._check_trigger(f"{key}.when", event.when, actor)
            self._check_trigger(f"{key}.until", event.until, actor)
            self._check_events(f"{key}.events", event.events, actor)

    def _check_trigger(self, key: str, trigger: Trigger, actor: str | None) -> None:
        for condition in _conditions(trigger):
            _check_name(f"{key}.of", condition.of, self.actors)
            _check_name(f"{key}.event", condition.event, self.events, "an event")
            if self.events.count(condition.event or "") > 1:
                raise InputError(f"{key}.event: several events are called '{condition.event}'.")
            target = condition.to or actor
            if isinstance(target, str):
                _check_name(f"{key}.to", target, self.actors)
            if condition.measure in ("distance", "headway", "ttc") and target in (
                None,
                condition.of,
            ):
                raise InputError(f"{key}.to should name another actor than {condition.of}.")
            if condition.measure == "speed" and isinstance(condition.to, tuple):
                raise InputError(f"{key}.to should name an actor, since a point has no speed.")


def _conditions(trigger: Trigger) -> Iterator[Condition]:
    return (condition for group in trigger for condition in group)


def _check_name(key: str, name: str | None, known: list[str], what: str = "an actor") -> None:
    if name is not None and name not in known:
        hint = suggest(name, known) if known else "There is none."
        raise InputError(f"{key} should name {what}, not '{name[:60]}'. {hint}")
