"""The racing task: its state, and its reward terms."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.sim.atlas import Atlas
from hairpin.sim.dynamics import CarSettings
from hairpin.sim.jit import Records, as_record
from hairpin.sim.obstacles import SEGMENT, obstacles
from hairpin.sim.own_rewards import own_measure
from hairpin.sim.race import rules
from hairpin.sim.race.course import STATION, course
from hairpin.sim.race.observation import RacerState, RaceVector
from hairpin.sim.race.settings import RaceRewards, RaceSettings
from hairpin.sim.state import BODY, WORLD
from hairpin.sim.task import Measure, Sensor

# Penalties grow with the ground gained, so that stopping, which ends the episode, never pays.
_GAINED = "step_reference_seconds"
_DAWDLING_PACE = 0.6


class Race:
    events: tuple[str, ...] = (
        *("success", "offroad", "collision", "stalled", "turned_back"),
        *("hit", "lap_time"),
    )
    totals: tuple[str, ...] = ("seconds", "distance", "progress", "reference_seconds", "laps")

    def __init__(
        self, atlas: Atlas, worlds: int, settings: RaceSettings, car: CarSettings, repeat: int
    ) -> None:
        _check_tracks(atlas, settings.cars * rules.GRID_GAP * car.length)
        self.atlas, self.slots, self.dt = atlas, settings.cars, 1 / settings.tick_rate
        self.action_space: spaces.Space[Any] = spaces.Box(-1, 1, (2,))
        self.car = car.record(self.dt)
        self.rules = as_record(settings, repeat=repeat, start_anywhere=settings.start == "anywhere")
        self.courses = atlas.table(partial(course, car=self.car), STATION)
        self.obstacles = atlas.layer(obstacles, SEGMENT, cell=8, reach=0)
        self.terms = _reward_terms(settings.rewards)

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

    def reward_terms(self, acted: Ints) -> dict[str, Floats]:
        report = self.report.ravel()
        return {name: weight * measure(report) for name, weight, measure in self.terms}

    def own_state(self) -> Sensor:
        return RacerState(self)

    def vector(self) -> Sensor:
        return RaceVector(self)


def _check_tracks(atlas: Atlas, grid_length: float) -> None:
    for scene in atlas.scenes:
        if not scene.is_track:
            preset = "traffic" if scene.log else "town"
            raise InputError(
                f"{scene.name} is a road network, not a race track. Use the `{preset}` preset."
            )
        if scene.length < 2 * grid_length:
            raise InputError(
                f"{scene.name} is {scene.length:.0f} m long, too short for the starting grid. "
                "Raise maps.scale, or lower sim.race.cars or sim.car.length."
            )


def _reward_terms(weights: RaceRewards) -> list[tuple[str, np.float32, Measure]]:
    def pace(report: Records) -> Array:
        seconds = report["step_seconds"]
        share = report["step_reference_seconds"] / np.maximum(seconds * weights.target_pace, 1e-9)
        return np.asarray(seconds * (1 - (1 - np.minimum(share, 1)) ** 2))

    def overspeed(report: Records) -> Array:
        excess = report["step_reference_seconds"] - report["step_seconds"] * weights.target_pace
        return np.asarray(np.maximum(excess, 0))

    def dawdling(report: Records) -> Array:
        # At a standstill all braking has the same effect, so nothing else shows the way out.
        slack = report["step_seconds"] - report["step_reference_seconds"] / _DAWDLING_PACE
        return np.asarray(np.maximum(slack, 0) * (1 - report["throttle"]) / 2)

    measures: dict[str, Measure] = {
        "progress": lambda report: report["step_progress"],
        "pace": pace,
        "overspeed": overspeed,
        "dawdling": dawdling,
        "failure": lambda report: report["terminated"] | report["offroad"] | report["collision"],
        "off_centre": lambda report: report[_GAINED] * report["off_centre"] ** 2,
        "steering_change": lambda report: report["steering_change"] ** 2,
    }
    terms = [(name, getattr(weights, name), measure) for name, measure in measures.items()]
    for reference, weight in weights.custom.items():
        name = reference.rpartition(":")[2]
        is_taken = any(name == term[0] for term in terms)
        terms.append((reference if is_taken else name, weight, own_measure(reference)))
    return [(name, np.float32(weight), measure) for name, weight, measure in terms if weight]
