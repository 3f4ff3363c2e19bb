"""Seeded towns with junctions, lights and sidewalks, so that training needs no download.

A plan decides how streets meet and which lane leads to which. The streets then get their shapes,
and become a Scene. Until then, points and directions are complex numbers, x + iy. Traffic keeps
right.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, count
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hairpin.arrays import Array, Floats
from hairpin.maps.outline import Strip, outline
from hairpin.maps.scene import (
    Crosswalk,
    Lane,
    LaneKind,
    Marking,
    MarkingKind,
    Scene,
    Signal,
    StopSign,
)

BLOCK_LENGTHS = (65.0, 125.0)  # m between grid lines
LANE_WIDTHS = (3.2, 3.9)  # m
CORNER_RADII = (5.0, 10.0)  # m, of the kerb at a junction
BEND_RADII = (10.0, 30.0)  # m, of the inner kerb where two streets join
SPEED_LIMITS = {1: (30, 40, 50), 2: (50, 60)}  # km/h, by the number of lanes each way
SHOULDER = 0.4  # m between the outer lane and the kerb
SHORTEST_STREET = 25.0  # m between junctions
STRAIGHT_ON = np.radians(35)  # any smaller change of heading is no turn

Way: TypeAlias = tuple[int, int]  # one direction of a street: from which node to which
WayLane: TypeAlias = tuple[Way, int]  # lanes count from 0 beside the centre line

STEP = 0.8  # m between points, leaving slack for the outer lanes of a curve

SIDEWALK_WIDTH = 2.5  # m
CROSSWALK_WIDTH = 3.0  # m, on the last stretch of a street
STOP_LINE = CROSSWALK_WIDTH + 1.0  # m before the junction


class Profile(NamedTuple):
    """A profile is what stays the same along a street."""

    lanes: int  # each way
    lane_width: float
    speed_limit: float  # m/s

    @property
    def half_width(self) -> float:
        return self.lanes * self.lane_width + SHOULDER


class Node(NamedTuple):
    position: complex
    arms: tuple[int, ...]  # the nodes that its streets lead to, counter-clockwise
    radius: float
    control: Literal["lights", "signs"] | None  # None at a bend, which has two arms


@dataclass(frozen=True)
class TownPlan:
    nodes: dict[int, Node]
    profiles: dict[Way, Profile]  # both directions of each street

    def span(self, way: Way) -> complex:
        return self.nodes[way[1]].position - self.nodes[way[0]].position

    def turn(self, before: int, node: int, after: int) -> float:
        """Return the change of heading at `node`. Left is positive."""
        return float(np.angle(self.span((node, after)) / self.span((before, node))))

    def round_the_block(self, way: Way) -> Way:
        """Return the way whose right kerb continues that of `way`."""
        before, node = way
        arms = self.nodes[node].arms
        return node, arms[(arms.index(before) + 1) % len(arms)]

    def setback(self, way: Way) -> float:
        """Return how far from its first node a street begins, to leave room for rounded kerbs."""
        node, arm = way
        setback = self.nodes[node].radius
        for other in self.nodes[node].arms:
            angle = np.pi - abs(self.turn(other, node, arm))
            if other != arm and angle < np.pi - STRAIGHT_ON:
                own, theirs = self.profiles[way].half_width, self.profiles[node, other].half_width
                corner = (theirs + own * np.cos(angle)) / np.sin(angle)
                setback = max(setback, corner + self.nodes[node].radius / np.tan(angle / 2))
        return setback

    def movements(self) -> Iterator[tuple[WayLane, WayLane]]:
        """Yield each lane that ends at a node, with each lane that it leads to."""
        for before, node in self.profiles:
            turns = {a: self.turn(before, node, a) for a in self.nodes[node].arms if a != before}
            has_right_turn = min(turns.values()) < -STRAIGHT_ON
            for after, turn in turns.items():
                pairs = _lane_pairs(
                    self.profiles[before, node].lanes,
                    self.profiles[node, after].lanes,
                    turn if len(turns) > 1 else 0.0,
                    has_right_turn,
                )
                for lane, onward in pairs:
                    yield ((before, node), lane), ((node, after), onward)


def _lane_pairs(lanes: int, onward: int, turn: float, can_leave: bool) -> list[tuple[int, int]]:
    """Turns start from the nearest lane. A lane that ends merges only if it cannot turn off."""
    if abs(turn) > STRAIGHT_ON:
        return [(0 if turn > 0 else lanes - 1, target) for target in range(onward)]
    pairs = onward if can_leave else max(lanes, onward)
    return [(min(i, lanes - 1), min(i, onward - 1)) for i in range(pairs)]


def _draw_plan(rng: np.random.Generator) -> TownPlan:
    """Draw a plan in which every lane can be reached from every other."""
    plans = (_draft_plan(rng) for _ in count())
    return next(plan for plan in plans if _has_room(plan) and _is_strongly_connected(plan))


def _draft_plan(rng: np.random.Generator) -> TownPlan:
    columns, rows = int(rng.integers(4, 6)), int(rng.integers(3, 5))
    xs, ys = (np.cumsum(rng.uniform(*BLOCK_LENGTHS, n)) for n in (columns, rows))
    jitter = rng.uniform(-1, 1, (columns * rows, 2)) @ [1, 1j] * rng.uniform(2, 11)
    positions = (xs + 1j * ys[:, None]).ravel() + jitter
    positions = (positions - positions.mean()) * np.exp(2j * np.pi * rng.random())

    nodes = {}
    for node, arms in _draw_grid(columns, rows, rng).items():
        ordered = tuple(sorted(arms, key=np.angle(positions - positions[node]).__getitem__))
        if len(arms) == 2:
            nodes[node] = Node(positions[node], ordered, rng.uniform(*BEND_RADII), None)
        else:
            control: Literal["lights", "signs"] = "lights" if rng.random() < 0.75 else "signs"
            nodes[node] = Node(positions[node], ordered, rng.uniform(*CORNER_RADII), control)
    return TownPlan(nodes, _draw_profiles(nodes, rng))


def _draw_grid(columns: int, rows: int, rng: np.random.Generator) -> dict[int, set[int]]:
    """Return each node's neighbours, after streets are taken out without leaving a dead end."""
    grid = np.arange(columns * rows).reshape(rows, columns)
    streets = [
        (int(a), int(b))
        for lines in (grid, grid.T)
        for a, b in zip(lines[:-1].flat, lines[1:].flat, strict=True)
    ]
    arms: dict[int, set[int]] = {node: set() for node in range(grid.size)}
    for a, b in streets:
        arms[a].add(b)
        arms[b].add(a)
    for a, b in rng.permutation(streets)[: rng.integers(1, len(streets) // 4 + 1)].tolist():
        if len(arms[a]) > 2 and len(arms[b]) > 2:
            arms[a].remove(b)
            arms[b].remove(a)
    return arms


def _draw_profiles(nodes: dict[int, Node], rng: np.random.Generator) -> dict[Way, Profile]:
    """A street keeps its profile round bends, and usually straight across junctions."""
    ways = [(node, arm) for node in nodes for arm in nodes[node].arms]
    alike = [(way, way[::-1]) for way in ways]
    for index, node in nodes.items():
        for a, b in combinations(node.arms, 2):
            opening = (nodes[a].position - node.position) / (nodes[b].position - node.position)
            is_straight = abs(np.angle(-opening)) < STRAIGHT_ON
            if node.control is None or (is_straight and rng.random() < 0.7):
                alike.append(((index, a), (index, b)))
    groups = _label_components(
        [(ways.index(a), ways.index(b)) for a, b in alike], len(ways), "weak"
    )

    profiles = []
    for _ in range(max(groups) + 1):
        lanes = 2 if rng.random() < 0.3 else 1
        limit = float(rng.choice(SPEED_LIMITS[lanes])) / 3.6
        profiles.append(Profile(lanes, rng.uniform(*LANE_WIDTHS), limit))
    return {way: profiles[group] for way, group in zip(ways, groups, strict=True)}


def _has_room(plan: TownPlan) -> bool:
    return all(
        abs(plan.span(way)) - plan.setback(way) - plan.setback(way[::-1]) > SHORTEST_STREET
        for way in plan.profiles
    )


def _is_strongly_connected(plan: TownPlan) -> bool:
    lanes = [(way, i) for way, profile in plan.profiles.items() for i in range(profile.lanes)]
    links = [(lanes.index(lane), lanes.index(onward)) for lane, onward in plan.movements()]
    return max(_label_components(links, len(lanes), "strong")) == 0


def _label_components(links: list[tuple[int, int]], size: int, connection: str) -> list[int]:
    graph = coo_array((np.ones(len(links)), np.transpose(links)), shape=(size, size))
    return list(connected_components(graph, connection=connection)[1])


class Pose(NamedTuple):
    point: complex
    direction: complex


@dataclass(frozen=True)
class Street:
    """A street runs in one direction, from the mouth of one node to that of the next."""

    profile: Profile
    centre_line: Array  # [n]
    directions: Array  # [n]

    def line(self, offset: float) -> Array:
        """Return the [n] points `offset` metres to the right of the centre line."""
        return self.centre_line - 1j * offset * self.directions

    def pose(self, end: int, offset: float) -> Pose:
        return Pose(self.line(offset)[end], self.directions[end])

    def lane_offset(self, lane: int) -> float:
        return (lane + 0.5) * self.profile.lane_width


def _draw_streets(plan: TownPlan, rng: np.random.Generator) -> dict[Way, Street]:
    """Some streets swing to one side, but all meet their nodes head-on."""
    streets = {}
    for way, profile in plan.profiles.items():
        if way in streets:
            continue
        direction = plan.span(way) / abs(plan.span(way))
        start = plan.nodes[way[0]].position + plan.setback(way) * direction
        length = abs(plan.span(way)) - plan.setback(way) - plan.setback(way[::-1])
        swing = rng.uniform(-1, 1) * min(length / 800, 0.1) if rng.random() < 0.35 else 0.0
        share = np.linspace(0, 1, int(length / STEP) + 2)
        points = start + direction * length * (share + 1j * swing * np.sin(np.pi * share) ** 2)
        headings = direction * np.exp(1j * np.arctan(swing * np.pi * np.sin(2 * np.pi * share)))
        streets[way] = Street(profile, points, headings)
        streets[way[::-1]] = Street(profile, points[::-1], -headings[::-1])
    return streets


def curve(start: Pose, end: Pose, points: int | None = None) -> Array:
    """Return evenly spaced points on a smooth path. A turn is the widest arc that fits."""
    chord, turn = end.point - start.point, abs(np.angle(end.direction / start.direction))
    first, last, handle = start.point, end.point, abs(chord) / 3
    if turn > STRAIGHT_ON:
        # From the start and from the end to the corner where their tangents cross:
        before = (chord / end.direction).imag / (start.direction / end.direction).imag
        after = (chord / start.direction).imag / (end.direction / start.direction).imag
        tangent = min(before, after)
        first += (before - tangent) * start.direction
        last -= (after - tangent) * end.direction
        handle = 4 / 3 * np.tan(turn / 4) * tangent / np.tan(turn / 2)  # a Bezier's best circle
    t = np.linspace(0, 1, 64)
    leaving = first * (1 - t) + 3 * t * (first + handle * start.direction)
    arriving = last * t + 3 * (1 - t) * (last - handle * end.direction)
    path = np.concatenate([[start.point], (1 - t) ** 2 * leaving + t**2 * arriving, [end.point]])
    along = np.concatenate([[0.0], np.cumsum(np.abs(np.diff(path)))])
    even = np.linspace(0, along[-1], points or int(along[-1] / STEP) + 2)
    return np.asarray(np.interp(even, along, path))


def corner(source: Street, target: Street, beyond: float, points: int | None = None) -> Array:
    """Return the line `beyond` metres outside the right kerb, from one street to the next."""
    start = source.pose(-1, source.profile.half_width + beyond)
    return curve(start, target.pose(0, target.profile.half_width + beyond), points)


def generate_town(seed: int) -> Scene:
    """Generate a flat town a few hundred metres across, where every lane leads to every other."""
    rng = np.random.default_rng(seed)
    plan = _draw_plan(rng)
    streets = _draw_streets(plan, rng)
    lanes, indices = _driving_lanes(plan, streets)
    stop_lines = list(_stop_lines(plan, lanes, indices))
    return Scene(
        name=f"town-{seed}",
        format="generated",
        lanes=(*lanes, *_sidewalks(plan, streets, first_index=len(lanes))),
        edges=outline(list(_pavement(plan, streets))),
        markings=tuple(_markings(plan, streets)),
        signals=tuple(line for line in stop_lines if isinstance(line, Signal)),
        stop_signs=tuple(line for line in stop_lines if isinstance(line, StopSign)),
        crosswalks=tuple(_crosswalks(plan, streets)),
    )


def _driving_lanes(
    plan: TownPlan, streets: dict[Way, Street]
) -> tuple[list[Lane], dict[WayLane, int]]:
    """Return the streets' lanes followed by those through nodes, and the indices of the former."""
    keys = [(way, i) for way, street in streets.items() for i in range(street.profile.lanes)]
    indices = {key: index for index, key in enumerate(keys)}
    movements = list(plan.movements())
    successors, through_bend = defaultdict(list), {}
    for index, (source, _) in enumerate(movements, start=len(keys)):
        successors[source].append(index)
        if plan.nodes[source[0][1]].control is None:
            through_bend[source] = index

    lanes = []
    for way, i in keys:
        street = streets[way]
        lane = _lane(
            street.line(street.lane_offset(i)),
            street.profile.lane_width,
            speed_limit=street.profile.speed_limit,
            successors=tuple(successors[way, i]),
            neighbours=_beside((way, i), indices),
        )
        lanes.append(lane)
    for source, target in movements:
        (way, i), (onward, j) = source, target
        first, last = streets[way], streets[onward]
        lane = _lane(
            curve(first.pose(-1, first.lane_offset(i)), last.pose(0, last.lane_offset(j))),
            first.profile.lane_width,
            last.profile.lane_width,
            speed_limit=min(first.profile.speed_limit, last.profile.speed_limit),
            successors=(indices[target],),
            neighbours=_beside(source, through_bend),
            junction=None if source in through_bend else way[1],
        )
        lanes.append(lane)
    return lanes, indices


def _beside(key: WayLane, indices: dict[WayLane, int]) -> tuple[int, ...]:
    way, lane = key
    return tuple(indices[way, other] for other in (lane - 1, lane + 1) if (way, other) in indices)


def _lane(centre: Array, width: float, final_width: float | None = None, **fields: Any) -> Lane:
    half_width = np.linspace(width, final_width or width, len(centre)) / 2
    return Lane(_xy(centre), half_width, half_width, np.zeros(len(centre)), **fields)


def _stop_lines(
    plan: TownPlan, lanes: list[Lane], indices: dict[WayLane, int]
) -> Iterator[Signal | StopSign]:
    """Each approach has a phase of its own, so that no turn crosses traffic that has green."""
    for ((before, junction), _), index in indices.items():
        node, station = plan.nodes[junction], lanes[index].length - STOP_LINE
        if node.control == "lights":
            yield Signal(index, station, junction=junction, phase=node.arms.index(before))
        elif node.control == "signs":
            yield StopSign(index, station)


def _sidewalks(plan: TownPlan, streets: dict[Way, Street], first_index: int) -> Iterator[Lane]:
    """Yield one lane for each side of a street and the corner after it."""
    indices = {way: index for index, way in enumerate(streets, start=first_index)}
    for way, street in streets.items():
        onward = plan.round_the_block(way)
        beside = street.line(street.profile.half_width + SIDEWALK_WIDTH / 2)
        around = corner(street, streets[onward], SIDEWALK_WIDTH / 2)
        centre = np.concatenate([beside, around[1:]])
        yield _lane(centre, SIDEWALK_WIDTH, kind=LaneKind.SIDEWALK, successors=(indices[onward],))


def _pavement(plan: TownPlan, streets: dict[Way, Street]) -> Iterator[Strip]:
    for way, street in streets.items():
        if way[0] < way[1]:
            half_width = street.profile.half_width
            yield _strip(street.line(-half_width), street.line(half_width))
    for index, node in plan.nodes.items():
        corners = [
            (streets[a, index], streets[plan.round_the_block((a, index))]) for a in node.arms
        ]
        if node.control is None:
            right = corner(*corners[0], beyond=0.0, points=48)
            yield _strip(corner(*corners[1], beyond=0.0, points=48)[::-1], right)
        else:
            # A fan about the node. Strips grow at their ends, so these lie inside a street.
            mouth = corners[0][0].centre_line[-1:]
            rim = np.concatenate([mouth, *(corner(*c, beyond=0.0) for c in corners), mouth])
            yield _strip(np.full_like(rim, node.position), rim)


def _strip(left: Array, right: Array) -> Strip:
    return Strip(_xy(left), _xy(right), np.zeros(len(left)))


def _markings(plan: TownPlan, streets: dict[Way, Street]) -> Iterator[Marking]:
    """Lines carry on round bends, and stop short of the crosswalks at junctions."""
    clearance = round(STOP_LINE / STEP)
    for way, street in streets.items():
        onward = plan.round_the_block(way)
        lanes, lane_width, _ = street.profile
        first = clearance if plan.nodes[way[0]].control else 0
        for border in range(lanes + 1):
            offset = border * lane_width or 0.12  # the two directions make a double centre line
            line = street.line(offset)[first:]
            if plan.nodes[way[1]].control:
                line = line[:-clearance]
            else:
                bend = curve(street.pose(-1, offset), streets[onward].pose(0, offset))
                line = np.concatenate([line, bend[1:]])
            kinds = {0: MarkingKind.SOLID_YELLOW, lanes: MarkingKind.SOLID_WHITE}
            kind = kinds.get(border, MarkingKind.BROKEN_WHITE)
            yield Marking(_xy(line), np.zeros(len(line)), kind, width=0.12)


def _crosswalks(plan: TownPlan, streets: dict[Way, Street]) -> Iterator[Crosswalk]:
    for (_, node), street in streets.items():
        if plan.nodes[node].control:
            mouth, direction = street.pose(-1, 0.0)
            kerb = 1j * street.profile.half_width
            corners = np.array([-kerb, kerb, kerb - CROSSWALK_WIDTH, -kerb - CROSSWALK_WIDTH])
            yield Crosswalk(_xy(mouth + direction * corners))


def _xy(points: Array) -> Floats:
    return np.column_stack([points.real, points.imag])
