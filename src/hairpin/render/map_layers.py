"""What a map looks like from above. Plots, videos and the report page all draw these layers."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats
from hairpin.maps.geometry import left_normals
from hairpin.maps.scene import EdgeKind, Lane, LaneKind, MarkingKind, Scene
from hairpin.maps.track import smooth_lane

STOP_LINE_COLOURS = ("#f0f0f0", "#22c55e", "#facc15", "#ef4444", "#f0f0f0")  # by Light, then a sign
_WHITE, _YELLOW = "#f4f4f0", "#f5cb3d"
_LANES = {LaneKind.SIDEWALK: "#cfcac0", LaneKind.BIKE: "#8fae98", LaneKind.DRIVING: "#80868f"}
_EDGES = {EdgeKind.BOUNDARY: ("#22262b", 0.3), EdgeKind.BARRIER: ("#8a5a2b", 0.5)}
# The colour of a marking, the length of any dashes in widths, and the colour between them.
_MARKINGS = {
    MarkingKind.SOLID_WHITE: (_WHITE, 0, None),
    MarkingKind.BROKEN_WHITE: (_WHITE, 20, None),
    MarkingKind.SOLID_YELLOW: (_YELLOW, 0, None),
    MarkingKind.BROKEN_YELLOW: (_YELLOW, 20, None),
    MarkingKind.KERB: ("#d0302c", 2.5, _WHITE),
    MarkingKind.START_LINE: ("#202024", 1, _WHITE),
}
RECTANGLE = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)]) / 2
CIRCLE = np.column_stack([f(np.linspace(0, 2 * np.pi, 25)) for f in (np.cos, np.sin)])


class Layer(NamedTuple):
    name: str  # such as "lane driving"; its words are the page's CSS classes
    lines: list[Floats]  # each [n, 2] m
    colour: str
    width: float = 0.0  # m; at 0, the lines are the outlines of areas
    dash: float = 0.0  # the length of each dash and gap, in widths; at 0, the line is solid
    gap_colour: str | None = None


def map_layers(scene: Scene) -> list[Layer]:
    """Describe a scene's fixed parts, the lowest layer first."""
    lanes = [smooth_lane(lane) for lane in scene.lanes] if scene.is_track else scene.lanes
    layers = []
    for kind, colour in _LANES.items():
        outlines = [_lane_outline(lane) for lane in lanes if lane.kind == kind]
        layers.append(Layer(f"lane {kind.name.lower()}", outlines, colour))
    layers.append(Layer("crosswalk", [walk.outline for walk in scene.crosswalks], "#c6c8cb"))
    markings = defaultdict(list)
    for marking in scene.markings:
        markings[marking.kind, marking.width].append(marking.points)
    for (paint, width), lines in sorted(markings.items()):
        colour, dash, between = _MARKINGS[paint]
        layers.append(Layer(f"paint {paint.name.lower()}", lines, colour, width, dash, between))
    for edge_kind, (colour, width) in _EDGES.items():
        lines = [edge.points for edge in scene.edges if edge.kind == edge_kind]
        layers.append(Layer(f"edge {edge_kind.name.lower()}", lines, colour, width))
    cones = [(cone.x, cone.y) + cone.radius * CIRCLE[::3] for cone in scene.cones]
    return [layer for layer in [*layers, Layer("cone", cones, "#ff7a00")] if layer.lines]


def box_outlines(
    centres: Floats, headings: Floats, sizes: Floats, shape: Floats = RECTANGLE
) -> Floats:
    """Return outlines [n, k, 2] for `centres` [n, 2], `headings` [n] and `sizes` [n, 2].

    The `shape` [k, 2] runs from -0.5 to 0.5, ahead and to the left.
    """
    cos, sin = np.cos(headings), np.sin(headings)
    rotations = np.transpose([(cos, -sin), (sin, cos)])
    return np.asarray(centres[:, None] + (sizes[:, None] * shape) @ rotations)


def scale_bar_length(most: float) -> float:
    """Round a length down to 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(most))
    return max(step * decade for step in (1, 2, 5) if step * decade <= most)


def _lane_outline(lane: Lane) -> Floats:
    normals = left_normals(lane.centre, lane.closed)
    left = lane.centre + lane.left_width[:, None] * normals
    right = lane.centre - lane.right_width[:, None] * normals
    if lane.closed:
        left, right = np.vstack([left, left[:1]]), np.vstack([right, right[:1]])
    return np.vstack([left, right[::-1]])
