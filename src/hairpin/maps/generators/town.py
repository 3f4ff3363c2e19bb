"""Seeded towns with junctions, lights and sidewalks, so that training needs no download.

`town_plan` decides the layout and `town_streets` gives it shape; here it becomes a Scene.
Points and directions are complex numbers, x + iy, until they enter it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.maps.generators.town_plan import TownPlan, Way, WayLane, draw_plan
from hairpin.maps.generators.town_streets import STEP, Street, corner, curve, draw_streets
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

SIDEWALK_WIDTH = 2.5  # m
CROSSWALK_WIDTH = 3.0  # m, on the last stretch of a street
STOP_LINE = CROSSWALK_WIDTH + 1.0  # m before the junction


def generate_town(seed: int) -> Scene:
    """A flat town a few hundred metres across, in which every lane leads to every other."""
    rng = np.random.default_rng(seed)
    plan = draw_plan(rng)
    streets = draw_streets(plan, rng)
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
    """The lanes of the streets, with their indices, and after them the lanes through nodes."""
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
        lane = _lane(street.line(street.lane_offset(i)), street.profile.lane_width)
        lanes.append(
            replace(
                lane,
                speed_limit=street.profile.speed_limit,
                successors=tuple(successors[way, i]),
                neighbours=_beside((way, i), indices),
            )
        )
    for source, target in movements:
        (way, i), (onward, j) = source, target
        lanes.append(
            replace(
                _connector(streets[way], i, streets[onward], j),
                successors=(indices[target],),
                neighbours=_beside(source, through_bend),
                junction=None if source in through_bend else way[1],
            )
        )
    return lanes, indices


def _beside(key: WayLane, indices: dict[WayLane, int]) -> tuple[int, ...]:
    way, lane = key
    return tuple(indices[way, other] for other in (lane - 1, lane + 1) if (way, other) in indices)


def _connector(source: Street, lane: int, target: Street, onward: int) -> Lane:
    start = source.pose(-1, source.lane_offset(lane))
    end = target.pose(0, target.lane_offset(onward))
    built = _lane(curve(start, end), source.profile.lane_width, target.profile.lane_width)
    return replace(built, speed_limit=min(source.profile.speed_limit, target.profile.speed_limit))


def _lane(centre: Array, width: float, final_width: float | None = None) -> Lane:
    half_width = np.linspace(width, final_width or width, len(centre)) / 2
    return Lane(_xy(centre), half_width, half_width, np.zeros(len(centre)))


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
    """One lane for each side of a street and the corner after it."""
    indices = {way: index for index, way in enumerate(streets, start=first_index)}
    for way, street in streets.items():
        onward = plan.round_the_block(way)
        beside = street.line(street.profile.half_width + SIDEWALK_WIDTH / 2)
        around = corner(street, streets[onward], SIDEWALK_WIDTH / 2)
        lane = _lane(np.concatenate([beside, around[1:]]), SIDEWALK_WIDTH)
        yield replace(lane, kind=LaneKind.SIDEWALK, successors=(indices[onward],))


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
