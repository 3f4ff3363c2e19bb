"""The traffic task: its state, its actions and its rewards."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.traffic import TICK_SECONDS, TrafficSettings
from hairpin.errors import InputError
from hairpin.sim.dynamics import car_record
from hairpin.sim.jit import Record, Records, as_record
from hairpin.sim.map_tables import Layer, MapTables, Table
from hairpin.sim.obstacles import SEGMENT, obstacles
from hairpin.sim.state import BODY, WORLD
from hairpin.sim.task import Sensor
from hairpin.sim.traffic import comfort, logs, rules, starts, stops
from hairpin.sim.traffic.active_agents import blank_roster
from hairpin.sim.traffic.agent_count import most_controlled
from hairpin.sim.traffic.conditioning import Conditioning
from hairpin.sim.traffic.network import NODE, is_lane, network
from hairpin.sim.traffic.observation import OwnState, TrafficVector
from hairpin.sim.traffic.route import LANE_REACH
from hairpin.sim.traffic.state import DRIVER, EPISODE, REPORT, Crowd, Map

_EVENTS = ("collision", "at_fault", "offroad", "red_light", "stop_sign", "overspeed", "goal", "hit")
_SPEEDING = ("speed_limit_seconds", "overspeed_seconds")
_COMFORT = ("comfort_judged_seconds", "uncomfortable_seconds")
_TOTALS = ("seconds", "distance", *_SPEEDING, *_COMFORT)
_MEASURED = {
    "offroad": "has_edges",
    "red_light": "has_lights",
    "stop_sign": "has_signs",
    **dict.fromkeys(("success", "goal", "progress_share"), "has_goal"),
    **dict.fromkeys(("ade", "fde"), "has_log"),
    **dict.fromkeys(("overspeed", *_SPEEDING), "speed_limit_seconds"),
    **dict.fromkeys(_COMFORT, "comfort_judged_seconds"),
}


class Traffic:
    dt = TICK_SECONDS

    def __init__(
        self,
        map_tables: MapTables,
        worlds: int,
        settings: TrafficSettings,
        car: CarSettings,
        repeat: int,
        slots: int | None = None,
    ) -> None:
        """Worlds have as many `slots` as the busiest scene needs, unless a number is given."""
        self.map_tables, self.settings, self.car = map_tables, settings, car_record(car, self.dt)
        self.conditioning = Conditioning(settings)
        self.map = _map_of(map_tables, timed=settings.start != "log")
        logged = np.diff(self.map.roles.starts) * (settings.start == "log")
        spawns = not logged.all() or settings.variety.spawned_share > 0
        self.rules = _rules(settings, repeat)
        self.slots = slots or self._slots_needed(spawns)
        self.rules["slots"] = min(self.slots, settings.most_controlled)

        endless = settings.at_goal == "new_goal"
        self.events: tuple[str, ...] = _EVENTS if endless else ("success", *_EVENTS)
        self.totals: tuple[str, ...] = _TOTALS + (() if endless else ("progress_share",))
        self.totals += () if spawns else ("ade", "fde")
        named = *self.events, *self.totals
        self.measured = {name: field for name, field in _MEASURED.items() if name in named}
        self.action_space: spaces.Space[Any] = spaces.Box(-1, 1, (2,))
        self._choices = None
        if settings.discrete is not None:
            levels = np.meshgrid(*(np.linspace(-1, 1, count) for count in settings.discrete))
            self._choices = np.column_stack([each.ravel() for each in levels]).astype(np.float32)
            self.action_space = spaces.Discrete(len(self._choices))

        shape = worlds, max(logged.max() + spawns * settings.spawn.most, self.slots)
        self.worlds: Records = np.zeros(worlds, WORLD)
        self.bodies: Records = np.zeros(shape, BODY)
        self.report: Records = np.zeros((worlds, self.slots), REPORT)
        self.crowd = Crowd(
            self.worlds,
            np.zeros(worlds, EPISODE),
            self.bodies,
            np.zeros(shape, DRIVER),
            np.zeros((worlds, self.slots, len(self.conditioning.terms)), np.float32),
            np.zeros((worlds, self.slots, *comfort.TRACE_SHAPE), np.float32),
        )
        self.state: tuple[Array, ...] = tuple(self.crowd)

    def crowd_in(self, span: slice) -> Crowd:
        return Crowd(*(array[span] for array in self.crowd))

    def advance(self, span: slice, actions: Array) -> None:
        controls = actions if self._choices is None else self._choices[actions]
        crowd, report = self.crowd_in(span), self.report[span]
        roster = blank_roster(self.bodies.shape[1])
        rules.advance(crowd, controls, report, self.map, self.car, self.rules, roster)

    def begin(self, span: slice, starting: Bools) -> None:
        crowd = self.crowd_in(span)
        for array in crowd[1:]:
            array.reshape(len(array), -1).view(np.uint8)[starting] = 0
        starts.begin(crowd, starting, self.map, self.rules, self.conditioning.drawn)

    def as_actions(self, controls: Floats) -> Array:
        """[agents, 2] steering and throttle as the nearest that the action space has."""
        if self._choices is None:
            return controls
        return np.asarray(np.abs(controls[:, None] - self._choices).sum(axis=2).argmin(axis=1))

    def reward_terms(self, acted: Ints) -> dict[str, Floats]:
        """Most slots are idle, so terms are measured only for the agents that acted."""
        report, terms = self.report.ravel(), self.conditioning.terms
        rows = report.view(np.uint8).reshape(len(report), -1).take(acted, axis=0).view(REPORT)[:, 0]
        weights = self.crowd.coefficients.reshape(len(report), -1).take(acted, axis=0)
        rewards, has_weight = {}, np.count_nonzero(self.conditioning.drawn, axis=1)
        for index, term in enumerate(terms):
            if term.measure is not None and has_weight[index]:
                rewards[term.name] = np.zeros(len(report), np.float32)
                rewards[term.name][acted] = weights[:, index] * term.measure(rows)
        return rewards

    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        return self.map.nodes, self.map.stops, self.map.roles, self.map.frames

    def own_state(self) -> Sensor:
        return OwnState(self)

    def vector(self) -> Sensor:
        return TrafficVector(self)

    def _slots_needed(self, spawns: bool) -> int:
        settings = self.settings
        needed = most_controlled(self.map_tables.scenes, settings) if settings.start == "log" else 0
        if spawns:
            spawned = {"vehicles": settings.spawn.vehicles[1], "recorder": 1}
            needed = max(needed, spawned.get(settings.control, settings.spawn.most))
        if not needed:
            raise InputError(
                f"None of the {len(self.map_tables.scenes)} scenes has an agent to control at step "
                f"{settings.start_step} (sim.traffic.control is '{settings.control}')."
            )
        return min(needed, settings.most_controlled)


def _map_of(map_tables: MapTables, timed: bool) -> Map:
    nodes, lines = partial(network, timed=timed), partial(stops.stop_lines, timed=timed)
    return Map(
        nodes=map_tables.layer(nodes, NODE, cell=6, reach=LANE_REACH, listed=is_lane),
        stops=map_tables.layer(lines, stops.STOP, cell=16, reach=stops.STOP_REACH),
        lights=map_tables.table(stops.logged_lights, stops.LOGGED_STATE),
        obstacles=map_tables.layer(obstacles, SEGMENT, cell=8, reach=0),
        roles=map_tables.table(logs.roles, logs.ROLE),
        frames=map_tables.table(logs.frames, logs.FRAME),
        comfort_weights=comfort.filter_weights(),
    )


def _rules(settings: TrafficSettings, repeat: int) -> Record:
    spawn = settings.spawn
    ranges = {name: value for name, value in spawn if isinstance(value, tuple)}
    ends = {
        f"{name}_{end}": value
        for name, pair in ranges.items()
        for end, value in zip(("low", "high"), pair, strict=True)
    }
    at_goal = {"leave": "remove", "continue": "ignore"}.get(settings.at_goal, settings.at_goal)
    return as_record(
        settings,
        **dict(settings.signals),
        **dict(settings.variety),
        **ends,
        speed=spawn.speed,
        routes=spawn.routes,
        repeat=repeat,
        slots=0,
        lost=6.0,  # metres from its route, or past its goal, at which an agent gives that up
        from_log=settings.start == "log",
        control=starts.CONTROL_MODES.index(settings.control),
        others_by_idm=settings.others == "idm",
        by_jerk=settings.dynamics == "jerk",
        speed_limit=settings.speed_limit or 0.0,
        endless=settings.at_goal == "new_goal",
        at_goal=rules.RESPONSES.index(at_goal),
        on_collision=rules.RESPONSES.index(settings.on_collision),
        on_offroad=rules.RESPONSES.index(settings.on_offroad),
    )
