"""The racing task: its state, and the kernels that act on it."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.race import RaceSettings
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of, loaded
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.sim.dynamics import car_record
from hairpin.sim.jit import Records, as_record
from hairpin.sim.map_tables import Layer, MapTables, Table
from hairpin.sim.obstacles import SEGMENT, TOLERANCE, obstacles
from hairpin.sim.race import rules
from hairpin.sim.race.course import STATION, course
from hairpin.sim.race.observation import RacerState, RaceVector
from hairpin.sim.race.rewards import weighted_terms
from hairpin.sim.state import BODY, WORLD
from hairpin.sim.task import Sensor, Task

_UNBOUNDED = 1e9  # kernels must not meet infinity


class Race:
    events: tuple[str, ...] = (
        *("success", "offroad", "collision", "stalled", "turned_back"),
        *("hit", "lap_time"),
    )
    totals: tuple[str, ...] = ("seconds", "distance", "progress", "reference_seconds", "laps")

    def __init__(
        self,
        map_tables: MapTables,
        worlds: int,
        settings: RaceSettings,
        car: CarSettings,
        repeat: int,
    ) -> None:
        _require_tracks(map_tables)
        self.map_tables, self.slots, self.dt = map_tables, settings.cars, 1 / settings.tick_rate
        self.action_space: spaces.Space[Any] = settings.action_space
        self.measured: dict[str, str] = {}
        self.settings, self.scale = settings, car.scale
        self.car = car_record(car, self.dt, has_brake=settings.throttle_min < 0)
        self.rules = as_record(
            settings.model_copy(update={"max_cte": None}),
            repeat=repeat,
            start_anywhere=settings.start == "anywhere",
            largest_offset=(settings.max_cte or _UNBOUNDED) / UNITS_PER_METRE,
            spread=settings.randomise.dynamics,
            longest_delay=settings.randomise.latency * settings.tick_rate,
        )
        self.courses = map_tables.table(partial(course, car=self.car), STATION)
        _require_room(map_tables, self.courses, settings.cars * rules.GRID_GAP * car.length)
        solid = partial(obstacles, tolerance=TOLERANCE * car.scale)
        self.obstacles = map_tables.layer(solid, SEGMENT, cell=8 * car.scale, reach=0)
        self.terms = weighted_terms(settings)

        self.worlds: Records = np.zeros(worlds, WORLD)
        self.bodies: Records = np.zeros((worlds, self.slots), BODY)
        self.racers: Records = np.zeros((worlds, self.slots), rules.RACER)
        self.report: Records = np.zeros((worlds, self.slots), rules.REPORT)
        self.state: tuple[Array, ...] = (self.worlds, self.bodies, self.racers)

    def advance(self, span: slice, actions: Array) -> None:
        given = self.worlds[span], self.bodies[span], self.racers[span], actions, self.report[span]
        rules.advance(*given, self.courses, self.obstacles, self.car, self.rules)

    def begin(self, span: slice, starting: Bools) -> None:
        state = self.worlds[span], self.bodies[span], self.racers[span]
        rules.begin(*state, starting, self.courses, self.obstacles, self.car, self.rules)

    def begin_at(self, starting: Bools, poses: Floats) -> None:
        """Start episodes of cars that drive elsewhere, one a world, on `worlds["scene"]`.

        `poses` [worlds, 3] are x, y and heading in the map file's own frame.
        """
        given = self.worlds, self.bodies, self.racers, starting, self._local(poses[:, None])[:, 0]
        rules.begin_at(*given, self.courses, self.car, self.rules)

    def advance_to(self, actions: Floats, poses: Floats, hits: Ints) -> None:
        """Judge a step of such cars, and fill in the report.

        `actions` are [worlds, 2]. For each tick that they were held, `poses` [worlds, ticks, 4]
        have the speed last, and `hits` [worlds, ticks] index HIT_NAMES.
        """
        self.report.view(np.uint8).fill(0)
        given = self.worlds, self.bodies, self.racers, actions, self.report, self._local(poses)
        rules.advance_to(*given, hits, self.courses, self.car, self.rules)

    def _local(self, poses: Floats) -> Floats:
        local = np.array(poses, float)
        local[..., :2] -= self.map_tables.origins[self.worlds["scene"]][:, None]
        return local

    def reward_terms(self, acted: Ints) -> dict[str, Floats]:
        report = self.report.ravel()
        return {name: weight * measure(report) for name, weight, measure in self.terms}

    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        return (self.courses,)

    def own_state(self) -> Sensor:
        return RacerState(self)

    def vector(self) -> Sensor:
        return RaceVector(self)


def scale_of(task: Task) -> float:
    """The size of a task's world, as a share of full size. Only racers may be models."""
    return task.scale if isinstance(task, Race) else 1.0


def _require_tracks(map_tables: MapTables) -> None:
    for entry in entries_of(map_tables.scenes):
        if not entry.is_track:
            preset = "traffic" if loaded(entry).log else "town"
            raise InputError(
                f"{entry.name} is a road network, not a race track. Use the `{preset}` preset."
            )


def _require_room(map_tables: MapTables, courses: Table, grid_length: float) -> None:
    lengths = courses.rows["distance"][courses.starts[1:] - 1]
    for entry, length in zip(entries_of(map_tables.scenes), lengths, strict=True):
        if length < 2 * grid_length:
            raise InputError(
                f"{entry.name} is {length:.0f} m long, too short for the starting grid. "
                "Raise maps.scale, or lower sim.race.cars or sim.car.length."
            )
