"""Routes through towns, from a CARLA route file or generated. Each becomes a scene of its own."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from hairpin.arrays import Floats, Ints
from hairpin.config.maps import MapSettings
from hairpin.errors import InputError, prefix_errors
from hairpin.maps.collection import Entry, LazyScenes, Routed, entries_of, load_entry
from hairpin.maps.geometry import interpolate, stations, tangents
from hairpin.maps.readers.elements import number, parse_xml
from hairpin.maps.readers.source import MapFile, user_path
from hairpin.maps.readers.validation import Limit, check_magnitude
from hairpin.maps.scene import Lane, LaneKind, Route, Scene, base_fingerprint

_LAYOUTS = ("waypoint", "waypoints/*", "ego_vehicle[1]/waypoint")

_FURTHEST_WAYPOINT, _NEARLY_AS_CLOSE = 15.0, 1.5  # metres from a lane's centre
_NARROWEST = 2.5  # metres, for a lane that is entered or started on
_CHANGE_LENGTH, _RUN_OUT, _SHORTEST = 24.0, 150.0, 5.0  # metres
_ATTEMPTS, _DEAD_END = 200, 10
_SPARE_LANES = 100  # in a way, beyond one a metre: a loop of tiny lanes would never get anywhere
# Costs, as metres of detour:
_CHANGE, _CHANGE_AT_JUNCTION, _PER_METRE_MISSED, _FACING_AWAY = 20.0, 30.0, 10.0, 50.0


class Itinerary(NamedTuple):
    """An itinerary lists places to pass in turn, in the town's right-handed frame."""

    name: str
    town: str
    places: Floats  # [n, 3], n >= 2
    headings: Floats  # [n], NaN where the file gives none


def read_itineraries(settings: MapSettings) -> list[Itinerary]:
    """Read a route file of CARLA's leaderboards 1 and 2, or of Roach."""
    path = user_path(settings.routes or "")
    try:
        routes = parse_xml(MapFile(path, settings).content, "routes").findall("route")
        Limit.ROUTES.check(len(routes))
        if not routes:
            raise InputError("there is no <route> in it")
        # Roach's files name no town, and lie in a folder that does.
        folder = path.absolute().parent.name
        return [_itinerary(route, str(index), folder) for index, route in enumerate(routes)]
    except OSError as error:
        raise InputError(f"Cannot read routes from {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"Cannot read routes from {path}: {error}.") from error


def _itinerary(route: Element, position: str, folder: str) -> Itinerary:
    name = route.get("id", position)
    waypoints = [waypoint for layout in _LAYOUTS for waypoint in route.iterfind(layout)]
    Limit.WAYPOINTS.check(len(waypoints))
    if len(waypoints) < 2:
        raise InputError(f"route {name} has fewer than two waypoints")
    try:
        places = [(number(w, "x"), -number(w, "y"), number(w, "z", 0.0)) for w in waypoints]
        check_magnitude(np.array(places), "a waypoint")
        headings = -np.radians([number(waypoint, "yaw", np.nan) for waypoint in waypoints])
    except InputError as error:
        raise InputError(f"in route {name}, {error}") from error
    return Itinerary(name, route.get("town", folder), np.array(places), headings)


class Planner:
    """A planner finds ways along a town's driving lanes, on a graph of points a metre apart."""

    def __init__(self, town: Scene) -> None:
        self.town = town
        self.lanes = {i: x for i, x in enumerate(town.lanes) if x.kind == LaneKind.DRIVING}
        if not self.lanes:
            raise InputError(f"{town.name} has no driving lane for a route to follow.")
        tables = [_resample(lane) for lane in self.lanes.values()]
        counts = [len(table) for table in tables]
        spans = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        self.spans = dict(zip(self.lanes, spans, strict=True))
        self.lane_of = np.repeat(list(self.lanes), counts)
        table = np.vstack(tables)
        self.points, self.z, self.half_widths = table[:, :2], table[:, 2], table[:, 3]
        self.directions = np.vstack([tangents(each[:, :2]) for each in tables])
        self.limits = np.repeat([lane.speed_limit or 0.0 for lane in self.lanes.values()], counts)
        self.in_junction = np.repeat([x.junction is not None for x in self.lanes.values()], counts)
        self.tree, self.graph = KDTree(self.points), self._build_graph()

    def plan(self, itinerary: Itinerary) -> Route:
        """Find the shortest way past all the waypoints, each of which may lie on several lanes."""
        choices = [self._choices(itinerary, index) for index in range(len(itinerary.places))]
        costs, legs = choices[0][1], []
        for index, ((sources, _), (targets, penalties)) in enumerate(pairwise(choices)):
            direct = np.linalg.norm(self.points[sources[0]] - self.points[targets[0]])
            for limit in (2 * direct + 100, np.inf):
                metres, before = dijkstra(
                    self.graph, indices=sources, return_predecessors=True, limit=limit
                )
                if np.isfinite(totals := costs[:, None] + metres[:, targets]).any():
                    break
            else:
                raise InputError(f"no lanes lead from waypoint {index + 1} to the next")
            costs, came_from = totals.min(axis=0) + penalties, totals.argmin(axis=0)
            legs.append((came_from, before))
        choice = costs.argmin()
        way = [choices[-1][0][choice]]
        for came_from, before in reversed(legs):
            choice = came_from[choice]
            while before[choice, way[-1]] >= 0:
                way.append(before[choice, way[-1]])
        if stations(self.points[way])[-1] < _SHORTEST:
            raise InputError(f"it is shorter than {_SHORTEST:.0f} m")
        return self._build_route(itinerary.name, np.array(way[::-1]))

    def follow_from(self, itinerary: Itinerary, metres: float) -> Route:
        """Take the straightest lanes from the first waypoint, to a little short of any dead end."""
        points, costs = self._choices(itinerary, 0)
        way = self._follow_lanes(points[costs.argmin()], metres, None)
        return self._build_route(itinerary.name, way[: max(len(way) - _DEAD_END, 2)])

    def draw_route(self, number: int, metres: float) -> Route:
        """Draw a way with random turns and no lane changes. The town and `number` decide it.

        A logged scene is a small cut of a town, so its routes are as long as it has room for.
        """
        random = np.random.default_rng([int(base_fingerprint(self.town.fingerprint), 16), number])
        starts = np.flatnonzero(~self.in_junction & (2 * self.half_widths > _NARROWEST))
        shorter = []
        for _ in range(_ATTEMPTS if len(starts) else 0):
            way = self._follow_lanes(random.choice(starts), metres, random)
            if (length := stations(self.points[way])[-1]) >= metres:
                return self._build_route(str(number), way)
            shorter.append((length, way))
        longest = max((length for length, _ in shorter), default=0)
        if self.town.log is not None and longest > 2 * _DEAD_END + _SHORTEST:
            way = next(way for length, way in shorter if length >= 0.7 * longest)
            return self._build_route(str(number), way[:-_DEAD_END])
        raise InputError(f"{self.town.name} has no route of {metres:g} m (maps.route_length).")

    def _successors(self, index: int) -> list[int]:
        lane = self.lanes[index]
        return [index] if lane.closed else [i for i in lane.successors if i in self.lanes]

    def _build_graph(self) -> csr_array:
        along = np.flatnonzero(self.lane_of[:-1] == self.lane_of[1:])
        links = [
            (self.spans[i][-1], self.spans[j][0]) for i in self.lanes for j in self._successors(i)
        ]
        steps = np.vstack(
            [np.column_stack([along, along + 1]), np.array(links, int).reshape(-1, 2)]
        )
        changes = self._lane_changes()
        to_junction = KDTree(self.points[self.in_junction]).query(self.points[changes[:, 0]])[0]
        extra = _CHANGE + _CHANGE_AT_JUNCTION * np.maximum(1 - to_junction / _CHANGE_LENGTH, 0)
        starts, ends = np.vstack([steps, changes]).T.astype(np.int32)  # SciPy 1.13 takes no other
        costs = np.linalg.norm(self.points[ends] - self.points[starts], axis=1) + 1e-3
        costs[len(steps) :] += extra
        return csr_array((costs, (starts, ends)), (len(self.points),) * 2)

    def _lane_changes(self) -> Ints:
        """Return [n, 2] pairs of points that lie abreast on neighbouring lanes."""
        changes = [np.empty((0, 2), int)]
        for index, lane in self.lanes.items():
            for other in sorted(self.lanes.keys() & lane.neighbours):
                own, beside = self.spans[index], self.spans[other]
                nearest = beside[KDTree(self.points[beside]).query(self.points[own])[1]]
                offsets = self.points[nearest] - self.points[own]
                lead = (offsets * self.directions[own]).sum(axis=1)
                usable = (np.abs(lead) < 1) & (2 * self.half_widths[nearest] > _NARROWEST)
                changes.append(np.column_stack([own, nearest])[usable])
        return np.vstack(changes)

    def _choices(self, itinerary: Itinerary, index: int) -> tuple[Ints, Floats]:
        """Return the nearest point of each lane that a waypoint may mean, and its cost."""
        place, heading = itinerary.places[index], itinerary.headings[index]
        if (gap := self.tree.query(place[:2])[0]) > _FURTHEST_WAYPOINT:
            raise InputError(f"waypoint {index + 1} lies {gap:.3g} m from the nearest driving lane")
        near = np.array(self.tree.query_ball_point(place[:2], gap + _NEARLY_AS_CLOSE))
        gaps = np.linalg.norm(self.points[near] - place[:2], axis=1)
        order = np.argsort(gaps, kind="stable")
        kept = order[np.unique(self.lane_of[near[order]], return_index=True)[1]]
        near, missed = near[kept], gaps[kept] + np.abs(self.z[near[kept]] - place[2]) / 2
        askew = np.nan_to_num(1 - self.directions[near] @ (np.cos(heading), np.sin(heading)))
        return near, _PER_METRE_MISSED * missed + _FACING_AWAY * askew

    def _follow_lanes(self, start: int, metres: float, random: np.random.Generator | None) -> Ints:
        """Go on for `metres` or to a dead end. Without `random`, take the straightest lanes."""
        index = int(self.lane_of[start])
        parts = [np.arange(start, self.spans[index][-1] + 1)]
        covered = stations(self.points[parts[0]])[-1]
        for _ in range(int(metres) + _SPARE_LANES):
            if covered > metres or not (onward := self._successors(index)):
                break
            ends = [self.spans[i][-1] for i in onward]
            ahead = self.directions[ends] @ self.directions[parts[-1][-1]]
            index = onward[random.integers(len(onward)) if random else ahead.argmax()]
            parts.append(self.spans[index])
            covered += stations(self.points[parts[-1]])[-1]
        way = np.concatenate(parts)
        return way[: np.searchsorted(stations(self.points[way]), metres) + 1]

    def _build_route(self, name: str, way: Ints) -> Route:
        goal = len(way) - 1
        way = np.concatenate([way, self._follow_lanes(way[-1], _RUN_OUT, None)[1:]])
        points = _ease_lane_changes(self.points[way], self.directions[way], goal)
        along = stations(points)
        kept = np.append(True, np.diff(along) > 0.05)  # lanes meet in a point that both have
        columns = self.z, self.half_widths, self.limits, self.in_junction
        return Route(name, float(along[goal]), points[kept], *(each[way[kept]] for each in columns))


def _resample(lane: Lane) -> Floats:
    """Return [n, 4] x, y, z and half width, at most a metre apart."""
    table = np.column_stack([lane.centre, lane.elevation, (lane.left_width + lane.right_width) / 2])
    table = np.vstack([table, table[:1]]) if lane.closed else table
    along = stations(table[:, :2])
    return interpolate(np.linspace(0, along[-1], int(along[-1]) + 2), along, table)


def _ease_lane_changes(points: Floats, directions: Floats, goal: int) -> Floats:
    """Spread each sideways jump to another lane into an S between the start and the goal."""
    normals, steps = directions[:, ::-1] * (-1, 1), np.diff(points, axis=0)
    aside = (steps * normals[:-1]).sum(axis=1)
    jumps = np.flatnonzero(np.abs(aside[:goal]) > 1)
    forward = (steps * directions[:-1]).sum(axis=1)
    along, eased = np.append(0, np.maximum(forward, 0).cumsum()), points.copy()
    for jump in jumps:
        start = max(min(along[jump] - _CHANGE_LENGTH / 2, along[goal] - _CHANGE_LENGTH), 0)
        share = np.clip((along - start) / _CHANGE_LENGTH, 0, 1)
        across = share * share * (3 - 2 * share) - (np.arange(len(points)) > jump)
        eased += (aside[jump] * across)[:, None] * normals
        eased[jump + 1] += directions[jump] * max(-forward[jump], 0)
    return eased


def routes_through(towns: Sequence[Scene], settings: MapSettings, count: int) -> Sequence[Scene]:
    """Plan the file's routes whose towns are given, or without a file generate `count` routes.

    Generated routes take the towns in turn, and asking for more only appends to them.
    """
    entries = entries_of(towns)
    if track := next((entry for entry in entries if entry.is_track), None):
        raise InputError(f"Routes lead through towns, and {track.name} is a race track.")
    if settings.routes:
        return _plan_routes(entries, settings)
    routes = {}
    for first, town in enumerate(entries[:count]):
        planner = Planner(load_entry(town))
        for index, place in enumerate(range(first, count, len(entries))):
            routes[place] = Routed(town, planner.draw_route(index, settings.route_length))
    return LazyScenes(routes[place] for place in range(count))


def routes_left_out(driven: Sequence[Scene], settings: MapSettings) -> list[str]:
    """Return a note on the file's routes whose towns are not among the `driven` ones."""
    if not settings.routes:
        return []
    itineraries = read_itineraries(settings)
    towns = {_town_key(each.name) for each in entries_of(driven)}
    missing = [each for each in itineraries if _town_key(each.town) not in towns]
    if not missing:
        return []
    count, where = f"{len(missing)} of {len(itineraries)}", _count_by_town(missing)
    return [f"Routes not driven, as their towns were not given ({count}): {where}."]


def _plan_routes(towns: Sequence[Entry], settings: MapSettings) -> Sequence[Scene]:
    itineraries = read_itineraries(settings)
    by_name: dict[str, dict[str, Entry]] = defaultdict(dict)
    for town in towns:
        by_name[_town_key(town.name)][town.fingerprint] = town
    planners, routes = {}, []
    for itinerary in itineraries:
        namesakes = list(by_name[_town_key(itinerary.town)].values())
        if len(namesakes) > 1:
            raise InputError(f"{len(namesakes)} different maps are called {itinerary.town}.")
        for town in namesakes:
            if town not in planners:
                planners[town] = Planner(load_entry(town))
            with prefix_errors(f"{settings.routes}: route {itinerary.name} in {town.name}", "."):
                routes.append(Routed(town, planners[town].plan(itinerary)))
    if not routes:
        raise InputError(
            f"{settings.routes} has routes in {_count_by_town(itineraries)}, and no map has such "
            "a name. Give the towns' OpenDRIVE files with --maps."
        )
    return LazyScenes(routes)


def _town_key(town: str) -> str:
    """CARLA's layered towns, such as Town01_Opt, have the roads of the plain ones."""
    return town.casefold().removesuffix("_opt")


def _count_by_town(itineraries: Sequence[Itinerary]) -> str:
    counts = Counter(each.town for each in itineraries)
    return ", ".join(f"{town} ({count})" for town, count in sorted(counts.items()))
