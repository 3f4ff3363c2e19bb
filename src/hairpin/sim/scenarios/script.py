"""Compiling a scenario to tables, and drawing its numbers."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.config.ranges import DIGITS, Range
from hairpin.config.scenario import Actor, Ego, Scenario
from hairpin.config.scenario import events as words
from hairpin.config.scenario.events import Condition, Event, Trigger
from hairpin.config.scenario.places import EGO, Place, Way
from hairpin.maps.geometry import stations
from hairpin.maps.scenarios.stage import Stage
from hairpin.maps.scene import AgentKind, Route
from hairpin.sim.jit import Records
from hairpin.sim.map_tables import Table
from hairpin.sim.scenarios import state
from hairpin.sim.scenarios.state import CONDITION, EVENT, HEADER, NONE, ROLE, TIMING, Scripts

_SIZES = {"vehicle": (4.5, 1.9, 1.5), "pedestrian": (0.6, 0.6, 1.75), "cyclist": (1.8, 0.7, 1.7)}
_SIDEWAYS_SECONDS, _WALKING_SPEED = 3.0, 1.4
_ACTIONS = {
    None: state.GROUP,
    "speed": state.SPEED,
    "brake": state.SPEED,
    "change_lane": state.CHANGE_LANE,
    "offset": state.OFFSET,
    "cross": state.CROSS,
    "follow": state.FOLLOW,
    "teleport": state.TELEPORT,
    "keep_gap": state.KEEP_GAP,
    "keep_headway": state.KEEP_HEADWAY,
    "driver": state.USE_IDM,
    "remove": state.REMOVE,
}
Row = dict[str, Any]


class Script:
    """A script is one scenario as rows. Its first numbers are the ranges, in their own order."""

    def __init__(
        self, scenario: Scenario, stage: Stage, origin: Floats, add_way: Callable[[Route], int]
    ) -> None:
        """`add_way` makes nodes of a route, and returns the index of the first."""
        self._stage, self._origin, self._add_way = stage, origin, add_way
        self.ranges = list(scenario.ranges().values())
        self._numbers: dict[float | Range, int] = {x: i for i, x in enumerate(self.ranges)}
        self._actors = {name: index for index, name in enumerate((EGO, *scenario.actors))}
        self._named: dict[str, int] = {}
        self.events: list[Row] = []
        self.conditions: list[Row] = []
        self.timings: list[Row] = []

        cast: dict[str, Ego | Actor] = {EGO: scenario.ego, **scenario.actors}
        self.roles = [self._role(each) for each in cast.values()]
        story = self._add_row(NONE, (), scenario.until, None)
        for name, each in cast.items():
            self._add_event(Event.model_construct(speed=each.speed), 0, name)
            start = self._add_row(0, (), (), name) | self._place(each, name == EGO)
            self.events[-1] = start | {"arrives": self._number(each.arrives)}
        for name, actor in scenario.actors.items():
            for event in (*[Event(driver="idm")] * bool(actor.driver), *actor.events):
                self._add_event(event, 0, name)
        for event in scenario.events:
            self._add_event(event, 0, None)
        story["end"] = len(self.events)
        for row in self.conditions:
            row["to"] = self._named[row.pop("event")] if "event" in row else row["to"]
        self.header: Row = {
            "seconds": self._number(scenario.seconds),
            "progress": self._number(scenario.success.progress),
            "seed": NONE if scenario.seed is None else scenario.seed,
            **{str(infraction): True for infraction in scenario.success.forbid},
        }
        self.numbers = [0.0 if isinstance(x, Range) else x for x in self._numbers]

    def _number(self, value: float | Range | None) -> int:
        return NONE if value is None else self._numbers.setdefault(value, len(self._numbers))

    def _role(self, actor: Ego | Actor) -> Row:
        """The ego has the policy's own car, unless it is given a size."""
        kind = actor.kind if isinstance(actor, Actor) else "vehicle"
        usual = _SIZES[kind] if isinstance(actor, Actor) else (None,) * 3
        sizes = zip(("length", "width", "height"), usual, strict=True)
        row: Row = {name: self._number(getattr(actor, name) or size) for name, size in sizes}
        return row | {"centre": actor.centre, "kind": AgentKind[kind.upper()]}

    def _add_row(self, parent: int, when: Trigger, until: Trigger, actor: str | None) -> Row:
        row = {"parent": parent, "end": len(self.events) + 1, "when": len(self.conditions)}
        row |= {"until": self._add_trigger(when, actor), "last": self._add_trigger(until, actor)}
        row |= {"repeats": 1, "actor": self._actors.get(actor or "", NONE), "of": NONE}
        row |= dict.fromkeys(("offset", "arrives"), self._number(0.0)) | {"node": NONE}
        self.events.append(row)
        return row

    def _add_event(self, event: Event, parent: int, actor: str | None) -> None:
        index, actor = len(self.events), event.actor or actor
        row = self._add_row(parent, event.when, event.until, actor)
        row |= {"action": _ACTIONS[event.action], "repeats": event.repeats}
        row["priority"] = get_args(words.Priority).index(event.priority)
        if event.teleport:
            row |= self._place(event.teleport)
        elif event.action:
            row |= self._change(event) | (self._way(event.follow) if event.follow else {})
        if event.name:
            self._named[event.name] = index
        for each in event.events:
            self._add_event(each, index, actor)
        row["end"] = len(self.events)

    def _change(self, event: Event) -> Row:
        values = event.speed, event.change_lane, event.cross, event.keep_gap, event.keep_headway
        amounts: list[float | Range | None]
        amounts = [event.seconds, event.metres, event.rate or event.brake, event.acceleration]
        is_sideways = event.action in ("change_lane", "offset")
        if event.action == "cross":
            amounts[state.BY_RATE] = event.rate or _WALKING_SPEED
        elif all(amount is None for amount in amounts):
            amounts[state.BY_SECONDS] = _SIDEWAYS_SECONDS * is_sideways
        dimension = next(index for index, amount in enumerate(amounts) if amount is not None)
        shape = event.shape or ("sinusoidal" if is_sideways else "linear")
        return {
            "of": self._actors.get(event.of or "", NONE),
            "value": self._number(next((x for x in values if x is not None), 0.0)),
            "offset": self._number(event.offset or 0.0),
            "factor": self._number(event.factor),
            "amount": self._number(amounts[dimension]),
            "limits": [self._number(limit) for limit in event.limits or (None,) * 3],
            "dimension": dimension,
            "shape": get_args(words.Shape).index(shape),
            "continuous": event.continuous,
            "boxes": event.between == "boxes",
        }

    def _place(self, place: Place, has_way: bool = False) -> Row:
        has_way |= place.has_way
        numbers = {"lanes": place.lane, "offset": place.offset, "heading": place.heading}
        numbers["value"] = place.at if has_way else place.ahead
        row = {name: self._number(value) for name, value in numbers.items()}
        row["action"] = state.TELEPORT
        return row | (self._way(place) if has_way else {"of": self._actors[place.of or EGO]})

    def _way(self, way: Way) -> Row:
        route, zero = self._stage.lay_out(way)
        row: Row = {"node": self._add_way(route), "zero": zero, "length": route.length}
        if way.times and way.path:
            row |= {"first_time": len(self.timings), "times": len(way.times)}
            row["from_start"] = way.clock == "scenario"
            row |= {"factor": self._number(way.pace), "lead": self._number(way.lead)}
            along = stations(np.array([point[:2] for point in way.path]))
            self.timings += [
                {"seconds": t, "metres": s} for t, s in zip(way.times, along, strict=True)
            ]
        return row | {"joins": way.path is None}

    def _add_trigger(self, trigger: Trigger, actor: str | None) -> int:
        for group in trigger:
            self.conditions += [self._condition(condition, actor) for condition in group]
            self.conditions[-1]["closes_group"] = True
        return len(self.conditions)

    def _condition(self, condition: Condition, actor: str | None) -> Row:
        measure = condition.measure
        is_gap = measure in ("distance", "headway", "ttc")
        along = condition.along or ("line" if measure == "distance" else "road")
        row: Row = {
            "measure": words.MEASURES.index(measure),
            "of": self._actors[condition.of],
            "delay": self._number(condition.delay),
            "edge": get_args(words.Edge).index(condition.edge),
            "along": get_args(words.Direction).index(along),
            "boxes": condition.between == "boxes",
        }
        if measure == "event":
            rule = get_args(words.State).index(condition.state)
            return row | {"event": condition.event, "rule": rule}
        row["value"] = self._number(getattr(condition, measure))
        row["rule"] = get_args(words.Rule).index(condition.rule or ("<=" if is_gap else ">="))
        if isinstance(condition.to, tuple):
            x, y = condition.to[:2] - self._origin
            return row | {"to": NONE, "x": x, "y": y}
        return row | {"to": self._actors.get(condition.to or (is_gap and actor) or "", NONE)}


def stack_scripts(scripts: Sequence[Script]) -> Scripts:
    def table(name: str, dtype: np.dtype[np.void]) -> Table:
        parts = [getattr(script, name) for script in scripts]
        rows = _as_records([row for part in parts for row in part], dtype)
        return Table(rows, np.cumsum([0, *map(len, parts)]))

    headers = _as_records([script.header for script in scripts], HEADER)
    types = {"roles": ROLE, "events": EVENT, "conditions": CONDITION, "timings": TIMING}
    return Scripts(headers, *(table(name, dtype) for name, dtype in types.items()))


def _as_records(rows: Sequence[Row], dtype: np.dtype[np.void]) -> Records:
    records = np.zeros(len(rows), dtype)
    for name in dtype.names or ():
        if given := [index for index, row in enumerate(rows) if name in row]:
            records[name][given] = [rows[index][name] for index in given]
    return records


def draw_shares(seeds: Ints, count: int) -> Floats:
    """Return [seeds, count] shares from 0 to 1, each a hash of its seed and its column."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)
    bits = np.asarray(seeds, np.uint64)[:, None] + steps
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


class Draws:
    """This turns shares into the numbers of many scripts at once, as `Range.value_at` does."""

    def __init__(self, scripts: Sequence[Script]) -> None:
        self.ranges = max(len(script.ranges) for script in scripts)
        self.fixed = np.zeros((len(scripts), max(len(script.numbers) for script in scripts)))
        # The low and high ends, the first choice, and the number of choices:
        self._limits, choices = np.zeros((4, len(scripts), self.ranges)), [0.0]
        for index, script in enumerate(scripts):
            self.fixed[index, : len(script.numbers)] = script.numbers
            self._limits[:2, index] = self.fixed[index, : self.ranges]
            for column, each in enumerate(script.ranges):
                self._limits[:, index, column] = (
                    each.low,
                    each.high,
                    len(choices),
                    len(each.choices),
                )
                choices += each.choices
        self._choices = np.array([*choices, 0.0])

    def numbers(self, scenes: Ints, shares: Floats) -> Floats:
        """Return [episodes, numbers] for `shares` [episodes, ranges]."""
        numbers, (low, high, first, count) = self.fixed[scenes], self._limits[:, scenes]
        chosen = self._choices[(first + np.minimum(shares * count, count - 1).clip(0)).astype(int)]
        between = np.round(low + shares * (high - low), DIGITS).clip(low, high)
        numbers[:, : self.ranges] = np.where(count > 0, chosen, between)
        return np.asarray(numbers)
