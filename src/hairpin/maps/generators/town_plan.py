"""The layout of a generated town: its streets, how they meet, and which lane leads to which.

Points and directions are complex numbers here, x + iy. Traffic keeps right.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, count
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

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


class Profile(NamedTuple):
    """What stays the same along a street."""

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
        """The change of heading at `node`; left is positive."""
        return float(np.angle(self.span((node, after)) / self.span((before, node))))

    def round_the_block(self, way: Way) -> Way:
        """The way whose right kerb continues that of `way`."""
        before, node = way
        arms = self.nodes[node].arms
        return node, arms[(arms.index(before) + 1) % len(arms)]

    def setback(self, way: Way) -> float:
        """How far from its first node a street begins, leaving room for the rounded kerbs."""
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
        """Each lane that ends at a node, with each lane that it leads to."""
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


def draw_plan(rng: np.random.Generator) -> TownPlan:
    """A random plan in which every lane can be reached from every other."""
    plans = (_draft(rng) for _ in count())
    return next(plan for plan in plans if _has_room(plan) and _is_strongly_connected(plan))


def _draft(rng: np.random.Generator) -> TownPlan:
    columns, rows = int(rng.integers(4, 6)), int(rng.integers(3, 5))
    xs, ys = (np.cumsum(rng.uniform(*BLOCK_LENGTHS, n)) for n in (columns, rows))
    jitter = rng.uniform(-1, 1, (columns * rows, 2)) @ [1, 1j] * rng.uniform(2, 11)
    positions = (xs + 1j * ys[:, None]).ravel() + jitter
    positions = (positions - positions.mean()) * np.exp(2j * np.pi * rng.random())

    nodes = {}
    for node, arms in _thinned_grid(columns, rows, rng).items():
        ordered = tuple(sorted(arms, key=np.angle(positions - positions[node]).__getitem__))
        if len(arms) == 2:
            nodes[node] = Node(positions[node], ordered, rng.uniform(*BEND_RADII), None)
        else:
            control: Literal["lights", "signs"] = "lights" if rng.random() < 0.75 else "signs"
            nodes[node] = Node(positions[node], ordered, rng.uniform(*CORNER_RADII), control)
    return TownPlan(nodes, _draw_profiles(nodes, rng))


def _thinned_grid(columns: int, rows: int, rng: np.random.Generator) -> dict[int, set[int]]:
    """The neighbours of each node, after streets are taken out without leaving a dead end."""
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
    groups = _components([(ways.index(a), ways.index(b)) for a, b in alike], len(ways), "weak")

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
    return max(_components(links, len(lanes), "strong")) == 0


def _components(links: list[tuple[int, int]], size: int, connection: str) -> list[int]:
    graph = coo_array((np.ones(len(links)), np.transpose(links)), shape=(size, size))
    return list(connected_components(graph, connection=connection)[1])
