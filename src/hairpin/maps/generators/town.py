"""Seeded towns with junctions, lights and sidewalks, so that training needs no download.

The streets of a plan get their shapes here, and become a Scene. Until then, points and directions
are complex numbers, x + iy.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.maps.generators.town_plan import (
    NARROW,
    STRAIGHT_ON,
    USUAL,
    Profile,
    Style,
    TownPlan,
    Way,
    WayLane,
    draw_plan,
)
from hairpin.maps.geometry import stations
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

STEP = 0.8  # m between points, leaving slack for the outer lanes of a curve

SIDEWALK_WIDTH = 2.5  # m
CROSSWALK_WIDTH = 3.0  # m, on the last stretch of a street
STOP_LINE = CROSSWALK_WIDTH + 1.0  # m before the junction

_WAVELENGTHS, _TIGHTEST_RADII, _WIDEST_SWING = (45.0, 85.0), (12.0, 25.0), 7.0  # m, where one winds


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


def _draw_streets(plan: TownPlan, style: Style, rng: np.random.Generator) -> dict[Way, Street]:
    """Some streets swing to one side, or wind, but all meet their nodes head-on."""
    streets = {}
    for way, profile in plan.profiles.items():
        if way in streets:
            continue
        direction = plan.span(way) / abs(plan.span(way))
        start = plan.nodes[way[0]].position + plan.setback(way) * direction
        length = abs(plan.span(way)) - plan.setback(way) - plan.setback(way[::-1])
        winds = style.winding_share and profile.lanes == 1 and rng.random() < style.winding_share
        shape, angles = (_draw_winding if winds else _draw_swing)(length, rng)
        points, headings = start + direction * length * shape, direction * np.exp(1j * angles)
        streets[way] = Street(profile, points, headings)
        streets[way[::-1]] = Street(profile, points[::-1], -headings[::-1])
    return streets


def _draw_swing(length: float, rng: np.random.Generator) -> tuple[Array, Floats]:
    """Return a street's points from 0 to 1, in units of its `length`, and its headings there."""
    swing = rng.uniform(-1, 1) * min(length / 800, 0.1) if rng.random() < 0.35 else 0.0
    share = np.linspace(0, 1, int(length / STEP) + 2)
    points = share + 1j * swing * np.sin(np.pi * share) ** 2
    return points, np.arctan(swing * np.pi * np.sin(2 * np.pi * share))


def _draw_winding(length: float, rng: np.random.Generator) -> tuple[Array, Floats]:
    """Do as `_draw_swing` does, for a row of tight bends that fades out towards both ends."""
    x = np.linspace(0, length, int(10 * length))
    wave = np.sin(2 * np.pi * (x / rng.uniform(*_WAVELENGTHS) + rng.random()))
    y = wave * np.sin(np.pi * x / length) ** 3
    sharpest = np.abs(np.gradient(np.gradient(y, x), x)).max()
    y *= min(1 / (sharpest * rng.uniform(*_TIGHTEST_RADII)), _WIDEST_SWING)
    along = stations(np.column_stack([x, y]))
    # The sidewalk on the outside of a bend stretches the steps by up to a half.
    even = np.linspace(0, along[-1], int(1.25 * along[-1] / STEP) + 2)
    angles = np.arctan(np.gradient(y, x))
    return np.interp(even, along, x + 1j * y) / length, np.interp(even, along, angles)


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


def generate_town(seed: int, *, narrow: bool = False) -> Scene:
    """Generate a flat town a few hundred metres across, where every lane leads to every other.

    A `narrow` one has winding streets and tight bends. Its junctions are askew, some have five
    arms, and at some only the side roads stop.
    """
    style, rng = NARROW if narrow else USUAL, np.random.default_rng([seed, 1] if narrow else seed)
    plan = draw_plan(style, rng)
    streets = _draw_streets(plan, style, rng)
    lanes, indices = _driving_lanes(plan, streets)
    stop_lines = list(_stop_lines(plan, lanes, indices))
    return Scene(
        name=f"{style.name}-{seed}",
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
        elif node.control == "signs" or (node.control and before not in plan.main_road(junction)):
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
        lanes, lane_width = street.profile.lanes, street.profile.lane_width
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
