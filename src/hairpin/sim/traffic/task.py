"""The traffic task: its state, its actions and its rewards."""

from functools import partial

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.traffic import TICK_SECONDS, TrafficSettings
from hairpin.errors import InputError
from hairpin.sim.active_agents import allocate_columns
from hairpin.sim.contact import SEGMENT, build_obstacles
from hairpin.sim.dynamics import car_record
from hairpin.sim.jit import Record, as_record, kernel
from hairpin.sim.map_tables import Layer, MapTables, Table
from hairpin.sim.rewards import UserMeasure, ViewOf
from hairpin.sim.state import BODY, WORLD
from hairpin.sim.task import Task
from hairpin.sim.traffic import comfort, logs, rules, signals, starts
from hairpin.sim.traffic.conditioning import Conditioning
from hairpin.sim.traffic.network import NODE, build_network, is_lane
from hairpin.sim.traffic.route import LANE_REACH, trace_routes
from hairpin.sim.traffic.state import DRIVER, EPISODE, REPORT, TrafficMap, TrafficState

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


class Traffic(Task):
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
        self.map = _build_map(map_tables, timed=settings.start != "log")
        self.stop_lines = Table(self.map.stops.rows, self.map.stops.starts)
        logged = np.diff(self.map.logged_agents.starts) * (settings.start == "log")
        spawns = not logged.all() or settings.variety.spawned_share > 0
        self.rules = _build_rules(settings, repeat)
        self.slots = slots or self._slots_needed(spawns)
        self.rules["slots"] = min(self.slots, settings.most_controlled)

        endless = settings.at_goal == "new_goal"
        self.events = _EVENTS if endless else ("success", *_EVENTS)
        self.totals = _TOTALS + (() if endless else ("progress_share",))
        self.totals += () if spawns else ("ade", "fde")
        named = *self.events, *self.totals
        self.measured = {name: field for name, field in _MEASURED.items() if name in named}
        self.action_space, self._choices = spaces.Box(-1, 1, (2,)), None
        if settings.discrete is not None:
            levels = np.meshgrid(*(np.linspace(-1, 1, count) for count in settings.discrete))
            self._choices = np.column_stack([each.ravel() for each in levels]).astype(np.float32)
            self.action_space = spaces.Discrete(len(self._choices))

        shape = worlds, max(logged.max() + spawns * settings.spawn.most, self.slots)
        self.worlds = np.zeros(worlds, WORLD)
        self.bodies = np.zeros(shape, BODY)
        self.report = np.zeros((worlds, self.slots), REPORT)
        self.state = TrafficState(
            self.worlds,
            np.zeros(worlds, EPISODE),
            self.bodies,
            np.zeros(shape, DRIVER),
            np.zeros((worlds, self.slots, len(self.conditioning.terms)), np.float32),
            np.zeros((worlds, self.slots, *comfort.TRACE_SHAPE), np.float32),
        )
        self.state_arrays = tuple(self.state)
        self._spans: dict[tuple[int | None, int | None], TrafficState] = {}
        self._report_bytes = self.report.reshape(-1, 1).view(np.uint8)
        terms, drawn = self.conditioning.terms, self.conditioning.drawn
        weighted = {i: x for i, x in enumerate(terms) if x.measure and drawn[i].any()}
        self._rewarded = np.array(list(weighted), np.int64)
        self._measures = {x.name: x.measure for x in weighted.values() if x.measure}

    @property
    def indexed_tables(self) -> tuple[Table | Layer, ...]:
        return self.map.nodes, self.map.stops, self.map.logged_agents, self.map.frames

    def state_in(self, span: slice) -> TrafficState:
        if (key := (span.start, span.stop)) not in self._spans:
            self._spans[key] = TrafficState(*(array[span] for array in self.state))
        return self._spans[key]

    def advance(self, span: slice, actions: Array) -> None:
        controls = self.as_controls(actions)
        state, report = self.state_in(span), self.report[span]
        columns = allocate_columns(self.bodies.shape[1])
        rules.advance(state, controls, report, self.map, self.car, self.rules, columns)

    def begin(self, span: slice, starting: Bools) -> None:
        state, chosen = self.state_in(span), np.flatnonzero(starting)
        for array in state[1:]:
            array.reshape(len(array), -1).view(np.uint8)[chosen] = 0
        starts.begin(state, starting, self.map, self.rules, self.conditioning.drawn)

    def as_controls(self, actions: Array) -> Floats:
        """Give the steering and throttle [..., 2] that actions stand for."""
        return actions if self._choices is None else self._choices[actions]

    def as_actions(self, controls: Floats) -> Array:
        """Round steering and throttle [agents, 2] to the nearest that the action space has."""
        if self._choices is None:
            return controls
        return np.asarray(np.abs(controls[:, None] - self._choices).sum(axis=2).argmin(axis=1))

    def compute_rewards(self, acted: Ints, view_of: ViewOf) -> dict[str, Floats]:
        # Most slots are idle, so terms are measured only for the agents that acted.
        rows = self._report_bytes.take(acted, axis=0).view(REPORT)[:, 0]
        amounts = np.empty((len(self._rewarded), len(acted)), np.float32)
        for row, measure in zip(amounts, self._measures.values(), strict=True):
            row[:] = measure(rows, *((acted, view_of) if isinstance(measure, UserMeasure) else ()))
        rewards = np.zeros((len(amounts), self.report.size), np.float32)
        coefficients = self.state.coefficients.reshape(self.report.size, -1)
        _weigh_terms(amounts, acted, coefficients, self._rewarded, rewards)
        return dict(zip(self._measures, rewards, strict=True))

    def routes_ahead(
        self, span: slice, wanted: Bools, points: int, gap: float
    ) -> tuple[Floats, Ints]:
        lines = np.empty((*wanted.shape, points, 2), np.float32)
        counts, state = np.zeros(wanted.shape, np.int64), self.state_in(span)
        nodes, endless = self.map.nodes, self.rules["endless"]
        trace_routes(state.worlds, state.drivers, wanted, nodes, endless, gap, lines, counts)
        return lines, counts

    def signal_states(self, span: slice, ticks_ago: int = 0) -> Ints:
        states, then = super().signal_states(span), self.worlds[span].copy()
        then["tick"] = np.maximum(then["tick"] - ticks_ago, 0)
        tables = self.stop_lines, self.map.lights
        signals.fill_signal_states(then, self.state.episodes[span], *tables, self.rules, states)
        return states

    def count_bodies(self, span: slice) -> Ints:
        return self.state.episodes["bodies"][span].astype(np.int64)

    def _slots_needed(self, spawns: bool) -> int:
        settings, scenes = self.settings, self.map_tables.scenes
        needed = logs.most_controlled(scenes, settings) if settings.start == "log" else 0
        if spawns:
            spawned = {"vehicles": settings.spawn.vehicles[1], "recorder": 1}
            needed = max(needed, spawned.get(settings.control, settings.spawn.most))
        if not needed:
            raise InputError(
                f"None of the {len(scenes)} scenes has an agent to control at step "
                f"{settings.start_step} (sim.traffic.control is '{settings.control}')."
            )
        return min(needed, settings.most_controlled)


@kernel
def _weigh_terms(
    amounts: Floats, acted: Ints, coefficients: Floats, terms: Ints, rewards: Floats
) -> None:
    """Fill in `rewards` [terms, agents] from the `amounts` [terms, acted] that were measured."""
    for row in range(len(acted)):
        for term in range(len(terms)):
            rewards[term, acted[row]] = coefficients[acted[row], terms[term]] * amounts[term, row]


def _build_map(map_tables: MapTables, timed: bool) -> TrafficMap:
    nodes = partial(build_network, timed=timed)
    lines = partial(signals.build_stop_lines, timed=timed)
    return TrafficMap(
        nodes=map_tables.layer(nodes, NODE, cell=6, reach=LANE_REACH, listed=is_lane),
        stops=map_tables.layer(lines, signals.STOP, cell=16, reach=signals.STOP_REACH),
        lights=map_tables.table(signals.build_logged_lights, signals.LOGGED_STATE),
        obstacles=map_tables.layer(build_obstacles, SEGMENT, cell=8, reach=0),
        logged_agents=map_tables.table(logs.build_logged_agents, logs.LOGGED_AGENT),
        frames=map_tables.table(logs.build_frames, logs.FRAME),
        comfort_weights=comfort.filter_weights(),
    )


def _build_rules(settings: TrafficSettings, repeat: int) -> Record:
    spawn = settings.spawn
    ranges = {name: x for name, x in (*spawn, *settings.drivers) if isinstance(x, tuple)}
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
        **dict(settings.drivers),
        policy_is_erratic=False,
        hide_reached_goal=settings.hide_reached_goal or settings.variety.goalless_share > 0,
        speed=spawn.speed,
        routes=spawn.routes,
        repeat=repeat,
        slots=0,
        lost=6.0,  # metres from its route, or past its goal, at which an agent gives that up
        from_log=settings.start == "log",
        control=logs.CONTROL_MODES.index(settings.control),
        others_by_idm=settings.others == "idm",
        by_jerk=settings.dynamics == "jerk",
        speed_limit=settings.speed_limit or 0.0,
        endless=settings.at_goal == "new_goal",
        at_goal=rules.RESPONSES.index(at_goal),
        on_collision=rules.RESPONSES.index(settings.on_collision),
        on_offroad=rules.RESPONSES.index(settings.on_offroad),
    )
