"""The racing task: its state, and the kernels that act on it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.race import RaceSettings
from hairpin.config.sim.terms import RACE_TERMS
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of, load_entry
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.plugins import load_plugin
from hairpin.sim.contact import SEGMENT, TOLERANCE, build_obstacles
from hairpin.sim.dynamics import car_record
from hairpin.sim.jit import Records, as_record
from hairpin.sim.map_tables import Layer, MapTables, Table
from hairpin.sim.race import rules
from hairpin.sim.race.course import STATION, build_course, trace_centre_lines
from hairpin.sim.rewards import UserMeasure, ViewOf
from hairpin.sim.state import BODY, WORLD
from hairpin.sim.task import Task
from hairpin.sim.traffic.signals import STOP, build_stop_lines

_UNBOUNDED = 1e9  # kernels must not meet infinity
_GYM_MAX_CTE = 8.0  # gym-donkeycar's default
_WeightedTerm = tuple[str, np.float32, Callable[..., Array]]  # name, weight and measure


class Race(Task):
    events = ("success", "offroad", "collision", "stalled", "turned_back", "hit", "lap_time")
    totals = ("seconds", "distance", "progress", "reference_seconds", "laps")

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
        self.action_space, self.measured = settings.action_space, {}
        self.settings, self.scale = settings, car.scale
        self.car = car_record(car, self.dt, has_brake=settings.throttle_min < 0)
        self.rules = as_record(
            settings.model_copy(update={"max_cte": None}),
            repeat=repeat,
            start_anywhere=settings.start == "anywhere",
            largest_offset=(settings.max_cte or _UNBOUNDED) / UNITS_PER_METRE,
            spread=settings.randomise.dynamics,
            throttle_spread=settings.randomise.throttle,
            dropped_frames=settings.randomise.dropped_frames,
            longest_delay=settings.randomise.latency * settings.tick_rate,
        )
        self.courses = map_tables.table(partial(build_course, car=self.car), STATION)
        _require_room(map_tables, self.courses, settings.cars * rules.GRID_GAP * car.length)
        solid = partial(build_obstacles, tolerance=TOLERANCE * car.scale)
        self.obstacles = map_tables.layer(solid, SEGMENT, cell=8 * car.scale, reach=0)
        self.stop_lines = map_tables.table(build_stop_lines, STOP)
        self._terms, self._user_terms = _select_terms(settings)

        self.worlds = np.zeros(worlds, WORLD)
        self.bodies = np.zeros((worlds, self.slots), BODY)
        self.racers = np.zeros((worlds, self.slots), rules.RACER)
        self.report = np.zeros((worlds, self.slots), rules.REPORT)
        self.state_arrays = self.worlds, self.bodies, self.racers

    @property
    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        return (self.courses,)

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
        state, local = (self.worlds, self.bodies, self.racers), self._to_local(poses[:, None])
        rules.begin_at(*state, starting, local[:, 0], self.courses, self.car, self.rules)

    def advance_to(self, actions: Floats, poses: Floats, hits: Ints) -> None:
        """Judge a step of such cars, and fill in the report.

        `actions` are [worlds, 2]. For each tick that they were held, `poses` [worlds, ticks, 4]
        have the speed last, and `hits` [worlds, ticks] index HIT_NAMES.
        """
        self.report.view(np.uint8).fill(0)
        given = self.worlds, self.bodies, self.racers, actions, self.report, self._to_local(poses)
        rules.advance_to(*given, hits, self.courses, self.car, self.rules)

    def _to_local(self, poses: Floats) -> Floats:
        local = np.array(poses, float)
        local[..., :2] -= self.map_tables.origins[self.worlds["scene"]][:, None]
        return local

    def compute_rewards(self, acted: Ints, view_of: ViewOf) -> dict[str, Floats]:
        report, rewards = self.report.ravel(), self.settings.rewards
        terms = {name: weight * measure(report, rewards) for name, weight, measure in self._terms}
        for name, weight, measure in self._user_terms:
            terms[name] = weight * measure(report, range(len(report)), view_of)
        return terms

    def routes_ahead(
        self, span: slice, wanted: Bools, points: int, gap: float
    ) -> tuple[Floats, Ints]:
        lines = np.empty((*wanted.shape, points, 2), np.float32)
        trace_centre_lines(self.worlds[span], self.racers[span], wanted, self.courses, gap, lines)
        return lines, wanted * points


def _select_terms(settings: RaceSettings) -> tuple[list[_WeightedTerm], list[_WeightedTerm]]:
    """Return the built-in reward terms that have a weight, and the user's own."""
    rewards = settings.rewards
    terms = [(x.name, np.float32(getattr(rewards, x.name)), x.measure) for x in RACE_TERMS]
    if rewards.gym_donkeycar:
        max_cte = settings.max_cte or _GYM_MAX_CTE
        terms = [("gym_donkeycar", np.float32(1), lambda step, _: _donkey_reward(step, max_cte))]
    user_terms: list[_WeightedTerm] = []
    for reference, weight in rewards.custom.items():
        name, measure = reference.rpartition(":")[2], UserMeasure(load_plugin(reference), reference)
        is_taken = any(name == term[0] for term in terms + user_terms)
        user_terms.append((reference if is_taken else name, np.float32(weight), measure))
    return [term for term in terms if term[1]], [term for term in user_terms if term[1]]


def _donkey_reward(report: Records, max_cte: float) -> Array:
    """Compute gym-donkeycar's default reward. As there, only the last tick of a step counts."""
    speed, centred = report["speed"], 1 - np.abs(report["offset"]) * UNITS_PER_METRE / max_cte
    cases = [report["terminated"] | (centred < 0), report["collision"], speed > 0]
    return np.select(cases, [-1, -2, centred * speed], speed).astype(np.float32)


def _require_tracks(map_tables: MapTables) -> None:
    for entry in entries_of(map_tables.scenes):
        if not entry.is_track:
            preset = "traffic" if load_entry(entry).log else "town"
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
