"""Where a car can be. OpenDRIVE has no road edges, so they follow from the types of lanes."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from hairpin.arrays import Floats
from hairpin.maps.geometry import left_normals, tangents
from hairpin.maps.outline import Strip, outline
from hairpin.maps.readers.opendrive.network import Network
from hairpin.maps.readers.opendrive.roads import DRIVING_TYPES, Road, Section
from hairpin.maps.scene import Edge, LaneKind

RUN_OFF = 3.0  # m of pavement beyond a lane's loose end, so that a car fits on all of the lane

_CARRIAGEWAY_TYPES = DRIVING_TYPES | {"bidirectional", "bus", "taxi", "HOV"}
_PAVED_TYPES = _CARRIAGEWAY_TYPES | {"biking", "parking", "restricted", "shoulder", "stop"}
_RAISED_TYPES = frozenset({"curb", "median", "sidewalk", "walking"})


def read_edges(network: Network) -> tuple[Edge, ...]:
    strips = [*_run_offs(network), *_joints(network)]
    islands: list[Floats] = []
    for road in network.roads.values():
        for section in road.sections:
            if not section.is_negligible:
                strips.extend(_paved(road, section))
                islands.extend(_raised(road, section))
    return outline(strips, islands)


def _paved(road: Road, section: Section) -> Iterator[Strip]:
    """The lanes for traffic, together with the paved lanes that adjoin them."""
    lanes = [lane for lane in section.lanes.values() if lane.width.max() > 0.01]
    for is_paved, group in groupby(lanes, key=lambda lane: lane.type in _PAVED_TYPES):
        run = list(group)
        has_traffic = any(lane.type in _CARRIAGEWAY_TYPES for lane in run)
        # CARLA lays the shoulder round a junction's corner as a road of its own.
        if has_traffic or (is_paved and road.junction is not None):
            left = np.maximum(run[-1].inner, run[-1].outer)
            right = np.minimum(run[0].inner, run[0].outer)
            borders = road.line.position(section.s, np.array([left, right]))
            yield Strip(borders[0], borders[1], section.elevation)


def _raised(road: Road, section: Section) -> Iterator[Floats]:
    """A point [2] in the middle of each lane that stands above the road."""
    for lane in section.lanes.values():
        if lane.type in _RAISED_TYPES:
            yield road.line.position(section.s, lane.middle)[len(section.s) // 2]


def _joints(network: Network) -> Iterator[Strip]:
    """Pavement across the gaps that a file leaves between linked lanes."""
    for lane, onward in network.gaps:
        centre = np.array([lane.centre[-1], onward.centre[0]])
        normals = np.array([left_normals(lane.centre)[-1], left_normals(onward.centre)[0]])
        side = normals * [[lane.left_width[-1]], [onward.left_width[0]]]
        elevation = np.array([lane.elevation[-1], onward.elevation[0]])
        yield Strip(centre + side, centre - side, elevation)


def _run_offs(network: Network) -> Iterator[Strip]:
    for lane, predecessors in zip(network.lanes, network.predecessors, strict=True):
        for end, linked, reach in ((0, predecessors, -RUN_OFF), (-1, lane.successors, RUN_OFF)):
            if lane.kind == LaneKind.DRIVING and not linked:
                centre = lane.centre[end] + np.outer(sorted([0, reach]), tangents(lane.centre)[end])
                side = lane.left_width[end] * left_normals(lane.centre)[end]
                yield Strip(centre + side, centre - side, lane.elevation[[end, end]])
