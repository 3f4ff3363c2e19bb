"""The route that a planner is shown: a track's centre line, its own route, or a way to its goal."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.maps.geometry import interpolate, project_on_line, stations
from hairpin.maps.lane_graph import LaneGraph, Way
from hairpin.maps.scene import Scene
from hairpin.policy.plain.interface import Ego, RouteAhead, SignalAhead
from hairpin.sim.jit import Record, Records
from hairpin.sim.map_tables import Layer, Table
from hairpin.sim.race.task import Race
from hairpin.sim.traffic.route import next_node
from hairpin.sim.traffic.task import Traffic

_POINTS = 201
_BEND_POINTS = 2  # on either side, over which a kink between two stretches is spread
_LEAST_EASING, _EASING_SECONDS = 20.0, 4.0  # for joining a lane, or leaving it for the goal
_HALF_WIDTH = 1.75  # metres, where there is no lane
_NEAR_LINE = 2.5  # metres from the middle of a stop line


class _Line:
    """A line is sampled evenly once, so that each step only cuts a stretch out of it."""

    def __init__(
        self,
        points: Floats,
        half_widths: Floats,
        limits: Floats,
        stops: Sequence[tuple[float, int]] = (),
        spacing: float = 1.0,
    ) -> None:
        """`limits` hold from each point to the next. `stops` are stations and stop lines."""
        along = stations(points)
        self.length, self.spacing, self.stops = float(along[-1]), spacing, sorted(stops)
        last = points[-1] - interpolate(along[-1:] - spacing, along, points)[0]
        reach = (_POINTS + 2) * spacing
        beyond = points[-1] + last * reach / max(math.hypot(*last), 1e-9)
        even = np.arange(int(self.length / spacing) + _POINTS + 2) * spacing
        centre = interpolate(
            even, np.append(along, self.length + reach), np.vstack([points, beyond])
        )
        headings = np.unwrap(np.angle(np.gradient(centre @ (1, 1j))))
        padded = np.pad(headings, _BEND_POINTS, mode="edge")
        turns = padded[2 * _BEND_POINTS :] - padded[: -2 * _BEND_POINTS]
        widths = np.interp(even, along, half_widths)
        self.columns = np.vstack([centre.T, headings, turns / (2 * _BEND_POINTS * spacing), widths])
        self.limits = limits[np.searchsorted(along, even, side="right") - 1]

    def ahead(self, station: float, states: Array) -> RouteAhead:
        station = min(max(station, 0.0), self.length)
        first, share = int(station / self.spacing), station / self.spacing % 1
        near = self.columns[:, first : first + _POINTS + 1]
        columns = near[:, :-1] + share * (near[:, 1:] - near[:, :-1])
        distances = np.arange(_POINTS) * self.spacing
        signals = (
            SignalAhead(index, at - station, states[index].item())
            for at, index in self.stops
            if 0 < at - station <= distances[-1]
        )
        return RouteAhead(
            points=columns[:2].T,
            distances=distances,
            curvatures=columns[3],
            speed_limits=self.limits[first : first + _POINTS].copy(),
            signals=tuple(signals),
            headings=(columns[2] + np.pi) % (2 * np.pi) - np.pi,
            half_widths=columns[4],
        )


class Route(ABC):
    """It belongs to one agent, for as long as that has the same episode and the same errand."""

    line: _Line
    to_goal: float | None = None
    """These metres are left, where the simulator does not measure them along the route."""

    @abstractmethod
    def locate(self, ego: Ego) -> float:
        """Return the car's station on the `line`, which may be a new one afterwards."""

    def ahead(self, ego: Ego, states: Array) -> RouteAhead:
        """Return the stretch ahead of the car. `states` are what the map's stop lines show."""
        station = self.locate(ego)
        return self.line.ahead(station, states)


class CentreLine(Route):
    def __init__(self, race: Race, world: int, slot: int) -> None:
        scene = race.worlds["scene"][world]
        self.racer, track = race.racers[world, slot], _rows(race.courses, scene)
        self.points = np.column_stack([track["x"], track["y"]]) + race.map_tables.origins[scene]
        self.stations, self.directions = stations(self.points), track["cos"] + 1j * track["sin"]
        order, count = np.arange(len(track)), len(track) - 1
        if track["closed"][0]:  # it goes round until there is a whole view beyond the first lap
            laps = 1 + (_POINTS + 2 * _BEND_POINTS) * race.scale / self.stations[-1]
            order = np.arange(int(laps * count) + 2) % count
        widths, limits = np.minimum(track["left"], track["right"]), np.full(len(order), np.inf)
        self.line = _Line(self.points[order], widths[order], limits, spacing=race.scale)

    def locate(self, ego: Ego) -> float:
        index = self.racer["station"]
        offset = complex(*(ego.position - self.points[index])) / self.directions[index]
        return float(self.stations[index] + offset.real)


class GivenRoute(Route):
    """The simulator's routes have no end, so the line is laid anew as the car drives on."""

    def __init__(self, traffic: Traffic, world: int, slot: int) -> None:
        scene = traffic.worlds["scene"][world]
        self.driver: Record = traffic.state.drivers[world, slot]
        self.nodes, self.origin = _rows(traffic.map.nodes, scene), traffic.map_tables.origins[scene]
        self.usual_limit = float(traffic.rules["speed_limit"])
        self._lay()

    def locate(self, ego: Ego) -> float:
        if self.driver["travelled"] - self.start > _POINTS:
            self._lay()
        return float(self.driver["travelled"] - self.start + self.driver["along"])

    def _lay(self) -> None:
        driver, order, metres = self.driver, [], 0.0
        node, forks, self.start = int(driver["node"]), int(driver["forks"]), driver["travelled"]
        while node >= 0 and metres < 2.5 * _POINTS:
            order.append(node)
            metres += self.nodes["length"][node]
            node, forks = next_node(self.nodes, node, forks, driver["route_seed"])
        chain = self.nodes[[*order, order[-1]]]
        points = np.column_stack([chain["ax"], chain["ay"]]).astype(float)
        points[-1] = chain["bx"][-1], chain["by"][-1]
        ends, lines = stations(points)[1:], chain["stop"][:-1]
        stops = list(zip(ends[lines >= 0].tolist(), lines[lines >= 0].tolist(), strict=True))
        limits = _apply_limit(chain["limit"], self.usual_limit)
        self.line = _Line(points + self.origin, chain["half_width"], limits, stops)


class WayToGoal(Route):
    """A logged agent's own nodes are its human's path, which a planner must not be shown."""

    def __init__(self, traffic: Traffic, world: int, ego: Ego, goal: Floats) -> None:
        index = traffic.worlds["scene"][world]
        scene = traffic.map_tables.scenes[index]
        way = Way(np.array([ego.position, goal]), np.array([-1, -1]))
        if ego.kind != "pedestrian":
            start = np.append(ego.position, ego.elevation)
            easing = max(_LEAST_EASING, _EASING_SECONDS * ego.speed)
            way = _lane_graph(scene).find_way(start, ego.heading, goal, easing)
        if math.dist(*way.points[[0, -1]]) < 0.5 and len(way.points) == 2:  # it is there already
            way = way._replace(points=ego.to_map([(0, 0), (0.5, 0)]))
        used, which = np.unique(way.lanes, return_inverse=True)
        lanes = [scene.lanes[each] if each >= 0 else None for each in used]
        widths = [(x.left_width + x.right_width).mean() / 2 if x else _HALF_WIDTH for x in lanes]
        limits = np.array([(x and x.speed_limit) or 0.0 for x in lanes])
        limits = _apply_limit(limits, float(traffic.rules["speed_limit"]))
        lines, origin = _rows(traffic.stop_lines, index), traffic.map_tables.origins[index]
        stops = _find_stops(way, lines, origin)
        self.line = _Line(way.points, np.array(widths)[which], limits[which], stops)
        self.passed = 0

    def locate(self, ego: Ego) -> float:
        first = max(self.passed - 10, 0)
        x, y, headings = self.line.columns[:3, first : first + 60]
        offsets = complex(*ego.position) - (x + 1j * y)
        nearest = int(np.abs(offsets).argmin())
        self.passed = min(first + nearest, int(self.line.length))
        station = first + nearest + (offsets[nearest] * np.exp(-1j * headings[nearest])).real
        self.to_goal = max(self.line.length - float(station), 0.0)
        return float(station)


def _find_stops(way: Way, lines: Records, origin: Floats) -> list[tuple[float, int]]:
    """Return the stations and indices of the stop lines on a way's own lanes."""
    stops, points = [], way.points[np.append(True, np.diff(stations(way.points)) > 1e-6)]
    for index in np.flatnonzero(np.isin(lines["lane"], way.lanes)).tolist():
        line = lines[index]
        middle = origin + np.array([line["ax"] + line["bx"], line["ay"] + line["by"]]) / 2
        station, distance = project_on_line(middle, points)
        if distance < _NEAR_LINE + line["half_width"] and station > 0:
            stops.append((station, index))
    return stops


def _apply_limit(limits: Floats, usual: float) -> Floats:
    """Apply `sim.traffic.speed_limit` to lanes' own limits. In both, 0 stands for none."""
    return np.minimum(np.where(limits > 0, limits, np.inf), usual or np.inf).astype(float)


def _rows(table: Table | Layer, scene: int) -> Records:
    return table.rows[table.starts[scene] : table.starts[scene + 1]]


@lru_cache(1)  # the agents of a world ask one after another
def _lane_graph(scene: Scene) -> LaneGraph:
    return LaneGraph(scene.lanes)
