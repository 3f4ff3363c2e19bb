"""The plan of a generated town: how its streets meet, and which lane leads to which.

Points and directions are complex numbers, x + iy. Traffic keeps right.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, count
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hairpin.arrays import Array

SHORTEST_STREET = 25.0  # m between junctions
STRAIGHT_ON = np.radians(35)  # any smaller change of heading is no turn
_MOST_TURN, _MOST_TURN_OUTSIDE = np.radians([140, 25])

Way: TypeAlias = tuple[int, int]  # one direction of a street: from which node to which
WayLane: TypeAlias = tuple[Way, int]  # lanes count from 0 beside the centre line
Control: TypeAlias = Literal["lights", "signs", "priority"]  # the last has signs on side roads only


class Style(NamedTuple):
    """A style has the ranges that a town is drawn from. Lengths are metres."""

    name: str
    block_lengths: tuple[float, float]  # between grid lines
    lane_widths: tuple[float, float]
    corner_radii: tuple[float, float]  # of the kerb at a junction
    bend_radii: tuple[float, float]  # of the inner kerb where two streets join
    shoulder: float  # between the outer lane and the kerb
    speed_limits: dict[int, tuple[int, ...]]  # km/h, by the number of lanes each way
    wide_share: float  # of streets, which have two lanes each way
    lights_share: float  # of junctions
    priority_share: float = 0.0
    shear: float = 0.0  # the most by which the grid leans, as metres along for each metre across
    diagonals: int = 0  # the most streets that cut across a block
    winding_share: float = 0.0  # of the streets with one lane each way


USUAL = Style(
    "town",
    block_lengths=(65.0, 125.0),
    lane_widths=(3.2, 3.9),
    corner_radii=(5.0, 10.0),
    bend_radii=(10.0, 30.0),
    shoulder=0.4,
    speed_limits={1: (30, 40, 50), 2: (50, 60)},
    wide_share=0.3,
    lights_share=0.75,
)
NARROW = Style(
    "narrow-town",
    block_lengths=(75.0, 135.0),
    lane_widths=(2.9, 3.4),
    corner_radii=(5.0, 9.0),
    bend_radii=(6.0, 14.0),
    shoulder=0.3,
    speed_limits={1: (30, 40, 50), 2: (40, 50)},
    wide_share=0.12,
    lights_share=0.35,
    priority_share=0.4,
    shear=0.45,
    diagonals=2,
    winding_share=0.6,
)


class Profile(NamedTuple):
    """A profile is what stays the same along a street."""

    lanes: int  # each way
    lane_width: float
    speed_limit: float  # m/s
    shoulder: float

    @property
    def half_width(self) -> float:
        return self.lanes * self.lane_width + self.shoulder


class Node(NamedTuple):
    position: complex
    arms: tuple[int, ...]  # the nodes that its streets lead to, counter-clockwise
    radius: float
    control: Control | None  # None at a bend, which has two arms


@dataclass(frozen=True)
class TownPlan:
    nodes: dict[int, Node]
    profiles: dict[Way, Profile]  # both directions of each street

    def span(self, way: Way) -> complex:
        return self.nodes[way[1]].position - self.nodes[way[0]].position

    def turn(self, before: int, node: int, after: int) -> float:
        """Return the change of heading at `node`. Left is positive."""
        return float(np.angle(self.span((node, after)) / self.span((before, node))))

    def main_road(self, node: int) -> tuple[int, int]:
        """Return the two arms of a junction between which the way is straightest."""
        pairs = combinations(self.nodes[node].arms, 2)
        return min(pairs, key=lambda pair: abs(self.turn(pair[0], node, pair[1])))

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


def draw_plan(style: Style, rng: np.random.Generator) -> TownPlan:
    """Draw a plan in which every lane can be reached from every other."""
    if style.diagonals:  # drawn once, or the plans without any would crowd out the rest
        style = style._replace(diagonals=int(rng.integers(style.diagonals + 1)))
    plans = (_draft_plan(style, rng) for _ in count())
    plans = (plan for plan in plans if not style.shear or _has_fair_angles(plan))
    return next(plan for plan in plans if _has_room(plan) and _is_strongly_connected(plan))


def _draft_plan(style: Style, rng: np.random.Generator) -> TownPlan:
    columns, rows = int(rng.integers(4, 6)), int(rng.integers(3, 5))
    xs, ys = (np.cumsum(rng.uniform(*style.block_lengths, n)) for n in (columns, rows))
    jitter = rng.uniform(-1, 1, (columns * rows, 2)) @ [1, 1j] * rng.uniform(2, 11)
    positions = (xs + 1j * ys[:, None]).ravel() + jitter
    if style.shear:
        positions += rng.uniform(-style.shear, style.shear) * positions.imag
    positions = (positions - positions.mean()) * np.exp(2j * np.pi * rng.random())

    nodes, grid = {}, _draw_grid(columns, rows, rng)
    if style.diagonals:
        _add_diagonals(grid, positions, columns, style.diagonals, rng)
    for node, arms in grid.items():
        ordered = tuple(sorted(arms, key=np.angle(positions - positions[node]).__getitem__))
        if len(arms) == 2:
            nodes[node] = Node(positions[node], ordered, rng.uniform(*style.bend_radii), None)
        else:
            control = _draw_control(style, rng)
            nodes[node] = Node(positions[node], ordered, rng.uniform(*style.corner_radii), control)
    return TownPlan(nodes, _draw_profiles(nodes, style, rng))


def _draw_control(style: Style, rng: np.random.Generator) -> Control:
    lot = rng.random() - style.lights_share
    return "lights" if lot < 0 else "priority" if lot < style.priority_share else "signs"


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


def _add_diagonals(
    arms: dict[int, set[int]], places: Array, columns: int, diagonals: int, rng: np.random.Generator
) -> None:
    """Cut across some blocks, which makes junctions of sharp angles, and some of five arms."""
    blocks = [node for node in arms if node % columns < columns - 1 and node + columns in arms]
    for node in rng.choice(blocks, diagonals, replace=False).tolist():
        both = (node, node + columns + 1), (node + 1, node + columns)
        a, b = min(both, key=lambda ends: abs(places[ends[0]] - places[ends[1]]))
        arms[a].add(b)
        arms[b].add(a)


def _draw_profiles(
    nodes: dict[int, Node], style: Style, rng: np.random.Generator
) -> dict[Way, Profile]:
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
        lanes = 2 if rng.random() < style.wide_share else 1
        limit = float(rng.choice(style.speed_limits[lanes])) / 3.6
        profiles.append(Profile(lanes, rng.uniform(*style.lane_widths), limit, style.shoulder))
    return {way: profiles[group] for way, group in zip(ways, groups, strict=True)}


def _has_fair_angles(plan: TownPlan) -> bool:
    """No two arms may lie so close that a car cannot turn, nor all of a junction's to one side."""
    for before, node in plan.profiles:
        turn = plan.turn(before, *plan.round_the_block((before, node)))
        if turn < -_MOST_TURN or (plan.nodes[node].control and turn > _MOST_TURN_OUTSIDE):
            return False
    return True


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
