"""The scenario task: the policy drives one car, and each scene's scenario moves the others."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.ranges import highest
from hairpin.config.scenario import Scenario
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.traffic import TrafficSettings
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of, scenario_of
from hairpin.maps.scenarios.stage import as_staged
from hairpin.maps.scene import Route
from hairpin.sim.jit import Records
from hairpin.sim.map_tables import Layer, MapTables, Table, rows_of
from hairpin.sim.scenarios import episodes
from hairpin.sim.scenarios.careful import Style, allocate_scratch, compute_careful_actions
from hairpin.sim.scenarios.checkpoints import CheckpointDriver
from hairpin.sim.scenarios.script import Draws, Script, draw_shares, stack_scripts
from hairpin.sim.scenarios.state import ACTOR, DRIVE, MEMORY, PROGRESS, Play
from hairpin.sim.step import Step
from hairpin.sim.traffic.network import NODE, build_route_nodes
from hairpin.sim.traffic.route_task import append_chains
from hairpin.sim.traffic.rules import RESPONSES
from hairpin.sim.traffic.task import Traffic

logger = logging.getLogger("hairpin")
_warn_once = functools.cache(logger.warning)  # one command builds many simulators
_USUAL = Style()
_UNSIGNED_SPEED = 13.9  # m/s, at which IDM drives where there is no limit


class ScenarioTask(Traffic):
    """An episode's seed draws the numbers of its scenario, and the scenario says how it ends."""

    choose_shares: Callable[[Ints, Ints, Floats], None] | None = None
    """This is given the scenes and seeds of new episodes, and may change their shares.

    Shares [episodes, ranges] say where in each range an episode lies, from 0 to 1.
    """

    def __init__(
        self,
        map_tables: MapTables,
        worlds: int,
        settings: TrafficSettings,
        car: CarSettings,
        repeat: int,
    ) -> None:
        entries = entries_of(map_tables.scenes)
        self.scenarios = [scenario for entry in entries if (scenario := scenario_of(entry))]
        if other := next((entry for entry in entries if not scenario_of(entry)), None):
            raise InputError(
                f"{other.name} is no scenario. Only training mixes scenarios with other maps."
            )
        bodies = 1 + max(len(scenario.actors) for scenario in self.scenarios)
        # Events are checked after every tick, so actions are repeated here.
        super().__init__(map_tables, worlds, episodes.for_scenarios(settings, bodies), car, 1)
        self.repeat, self.rules["at_goal"] = repeat, RESPONSES.index("ignore")
        self.rules["lost"] = 1e9
        for entry, scenario in zip(entries, self.scenarios, strict=True):
            if (speed := highest(scenario.ego.speed)) > car.top_speed:
                message = "%s starts at %.3g m/s, and the policy's car holds at most %g."
                _warn_once(message, entry.name, speed, car.top_speed)

        built: dict[tuple[Route, int, float], Records] = {}
        compiled = [self._compile(index, built) for index in range(len(entries))]
        scripts, chains = zip(*compiled, strict=True)
        self.map = self.map._replace(nodes=append_chains(self.map.nodes, list(chains)))
        self.scripts, self.draws = stack_scripts(scripts), Draws(scripts)
        self.play = Play(
            np.zeros(worlds, DRIVE),
            np.zeros((worlds, self.draws.fixed.shape[1]), np.float32),
            np.zeros((worlds, bodies), ACTOR),
            np.zeros((worlds, max(len(script.events) for script in scripts)), PROGRESS),
            np.zeros((worlds, max(1, *(len(script.conditions) for script in scripts))), MEMORY),
        )
        self.play.drives["is_over"] = True  # until they begin
        self.state_arrays += tuple(self.play)
        self.events = tuple(dict.fromkeys(("success", *self.events)))
        self.totals = tuple(dict.fromkeys((*self.totals, "progress_share")))
        always = "success", "progress_share"
        self.measured = {k: x for k, x in self.measured.items() if k not in always}
        self._endings = np.zeros(worlds, DRIVE)
        files = dict.fromkeys(file for each in self.scenarios for file in each.checkpoints)
        self._drivers = [CheckpointDriver(file, self, self.scenarios) for file in files]

    @property
    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        return *super().indexed_tables, self.scripts.events, self.scripts.conditions

    def play_in(self, span: slice) -> Play:
        return Play(*(array[span] for array in self.play))

    def begin(self, span: slice, starting: Bools) -> None:
        state, play, chosen = self.state_in(span), self.play_in(span), np.flatnonzero(starting)
        for array in (*state[1:], *play):
            array.reshape(len(array), -1).view(np.uint8)[chosen] = 0
        scenes, seeds = state.worlds["scene"][chosen], state.worlds["seed"][chosen]
        shares = draw_shares(seeds, self.draws.ranges)
        if self.choose_shares:
            self.choose_shares(scenes, seeds, shares)
        play.numbers[chosen] = self.draws.numbers(scenes, shares)
        state.worlds["tick"][chosen] = 0
        tables, drawn = (self.map, self.scripts), self.conditioning.drawn
        episodes.begin(state, play, starting, *tables, self.car, self.rules, drawn)
        for driver in self._drivers:
            play.actors["by_checkpoint"][chosen] |= driver.drives[scenes]

    def advance(self, span: slice, actions: Array) -> None:
        state, play, report = self.state_in(span), self.play_in(span), self.report[span]
        for _ in range(self.repeat):
            driven = [each.decide(span, ~play.drives["is_over"]) for each in self._drivers]
            episodes.move_actors(state, play, self.map, self.scripts, self.rules)
            for driver, actors in zip(self._drivers, driven, strict=True):
                driver.move(span, actors, play.actors)
            super().advance(span, actions)
            episodes.judge(state, play, report, self.map, self.scripts, self.rules)
        # Worlds that have ended begin again before the step is reported.
        self._endings[span].view(np.uint8)[:] = play.drives.view(np.uint8)

    def annotate(self, step: Step) -> Step:
        acted = self.report["step_seconds"][:, 0] > 0
        events = {name: self._endings[name] & acted for name in ("stalled", "violation")}
        totals = {name: self._endings[name] * acted for name in ("closest", "impact_speed")}
        return replace(step, events=step.events | events, totals=step.totals | totals)

    def careful_controls(self, style: Style = _USUAL) -> Floats:
        """Return the steering and throttle [worlds, 1, 2] of a careful driver."""
        controls = np.zeros((len(self.worlds), 1, 2), np.float32)
        world = self.state, self.play, self.map, self.scripts, self.car, self.rules
        compute_careful_actions(*world, style, *allocate_scratch(self.bodies.shape[1]), controls)
        return controls

    def _compile(
        self, index: int, built: dict[tuple[Route, int, float], Records]
    ) -> tuple[Script, Records]:
        """Return a scene's script, and the nodes of its ways. Scenes share those in `built`."""
        entry, scenario = entries_of(self.map_tables.scenes)[index], self.scenarios[index]
        origin, stops = self.map_tables.origins[index], rows_of(self.map.stops, index)
        firsts: dict[Route, int] = {}
        chains: list[Records] = []

        def add_way(route: Route) -> int:
            if route not in firsts:
                first = len(rows_of(self.map.nodes, index)) + sum(map(len, chains))
                key = route, first, _usual_speed(scenario)
                if key not in built:
                    built[key] = nodes = build_route_nodes(route, origin, stops, first)
                    nodes["limit"][nodes["limit"] == 0] = key[2]
                firsts[route] = first
                chains.append(built[key])
            return firsts[route]

        script = Script(scenario, as_staged(entry).stage, origin, add_way)
        return script, np.concatenate(chains, dtype=NODE)


def scenario_task(sim: Any) -> ScenarioTask:
    """Return the task of a simulator that is known to run scenarios."""
    assert isinstance(sim.task, ScenarioTask)
    return sim.task


def _usual_speed(scenario: Scenario) -> float:
    """Where a map has no speed limit, an ego that starts fast is taken to be allowed to."""
    speed = highest(scenario.varied.get("ego.speed") or scenario.ego.speed)
    return speed if speed > _UNSIGNED_SPEED else 0.0
