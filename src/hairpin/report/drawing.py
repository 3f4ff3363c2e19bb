"""Maps and driven paths as SVG path data, in whole centimetres with y pointing down the page."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Array, Floats, Ints
from hairpin.maps.geometry import simplify
from hairpin.maps.scene import Scene
from hairpin.maps.track import smooth_lane
from hairpin.render.map_plot import lane_outline

SHADES = 8
_TOLERANCE = 0.08  # metres: little enough to show a car touching an edge
_PLAYBACK_REACH = 60.0  # metres
_SHORTEST_JUMP = 3.0  # metres
_MARK_SPACING, _FEWEST_UNITS = 24, 270  # from mark to mark, and across a map, in a mark's units


@dataclass(frozen=True)
class Frame:
    """A square view."""

    centre: Floats
    span: float
    """Metres."""

    @classmethod
    def around(cls, scene: Scene, paths: Sequence[Floats]) -> "Frame":
        """All of a circuit, and of a road network the part that was driven."""
        parts = [path[:, :2] for path in paths]
        points = np.vstack(parts + ([scene.lanes[0].centre] if scene.is_track else []))
        low, high = points.min(axis=0), points.max(axis=0)
        return cls((low + high) / 2, max(1.2 * (high - low).max(), 2 if scene.is_track else 60))

    def place(self, points: Floats) -> Ints:
        placed: Ints = np.rint((points[..., :2] - self.centre) * (100, -100)).astype(int)
        return placed

    def path(self, lines: Iterable[Floats]) -> str:
        """Those of the lines that come near the view, with no more points than they need."""
        parts, reach = [], self.span / 2 + 60
        for line in lines:
            low, high = line.min(axis=0) - self.centre, line.max(axis=0) - self.centre
            if (low < reach).all() and (high > -reach).all():
                kept = simplify(line, min(_TOLERANCE, self.span / 1500))
                parts.append(_path_data(self.place(line[kept])))
        return "".join(parts)

    @property
    def scale_bar(self) -> float:
        """A round number of metres, up to a quarter of the view."""
        decade = 10.0 ** math.floor(math.log10(self.span / 4))
        return max(step * decade for step in (1, 2, 5) if step * decade <= self.span / 4)


def road_layers(scene: Scene, frame: Frame, played: Sequence[Floats]) -> dict[str, str]:
    """Give path data by CSS class, lowest first.

    Paint shows only in playback, so it is left out far from the `played` paths [n, 2].
    """
    boxes = [(x.min(axis=0) - _PLAYBACK_REACH, x.max(axis=0) + _PLAYBACK_REACH) for x in played]
    layers: dict[str, list[Floats]] = defaultdict(list)
    for lane in sorted(scene.lanes, key=lambda lane: -lane.kind):
        outline = lane_outline(smooth_lane(lane) if scene.is_track else lane)
        layers[f"lane {lane.kind.name.lower()}"].append(outline)
    layers["crosswalk"] = [walk.outline for walk in scene.crosswalks]
    for marking in scene.markings:
        low, high = marking.points.min(axis=0), marking.points.max(axis=0)
        if any((low < top).all() and (high > bottom).all() for bottom, top in boxes):
            layers[f"paint {marking.kind.name.lower()}"].append(marking.points)
    for edge in scene.edges:
        layers[f"edge {edge.kind.name.lower()}"].append(edge.points)
    angles = np.linspace(0, 2 * np.pi, 9)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    layers["cone"] = [(cone.x, cone.y) + cone.radius * circle for cone in scene.cones]
    return {name: data for name, lines in layers.items() if (data := frame.path(lines))}


def speed_layers(
    paths: Iterable[Floats], frame: Frame, top_speed: float, step_seconds: float
) -> dict[int, str]:
    """Paths [n, 3] of x, y and speed, cut into `SHADES` equal bands of speed up to `top_speed`."""
    bands = defaultdict(list)
    for path in (part for whole in paths for part in _unbroken(whole, step_seconds)):
        shades = np.minimum(np.abs(path[:-1, 2]) / top_speed * SHADES, SHADES - 1).astype(int)
        changes = np.flatnonzero(np.diff(shades)) + 1
        kept = np.union1d(simplify(path[:, :2], frame.span / 800), changes)
        points, bounds = frame.place(path[kept]), np.searchsorted(kept, changes).tolist()
        for start, end in zip([0, *bounds], [*bounds, len(kept) - 1], strict=True):
            bands[int(shades[kept[start]])].append(_path_data(points[start : end + 1]))
    return {shade: "".join(parts) for shade, parts in sorted(bands.items(), reverse=True)}


def spread_marks(places: Sequence[Ints], frame: Frame) -> tuple[float, list[Ints]]:
    """Move marks apart until none covers another, so that each can be chosen.

    Returns the unit in which a mark is drawn, and the free point nearest to each of `places`,
    all in centimetres. Marks shrink where there are too many for the view.
    """
    units = max(_FEWEST_UNITS, 2.5 * _MARK_SPACING * math.sqrt(len(places)))
    unit = 100 * frame.span / units
    reach = (units - _MARK_SPACING) / 2
    steps = np.arange(-reach, reach, _MARK_SPACING / 4) * unit
    free = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    centres: list[Array] = []
    for place in places:
        is_clear = all(math.dist(place, each) >= _MARK_SPACING * unit for each in centres)
        centre = place if is_clear else free[np.linalg.norm(free - place, axis=1).argmin()]
        free = free[np.linalg.norm(free - centre, axis=1) >= _MARK_SPACING * unit]
        centres.append(centre)
    return unit, [np.rint(each).astype(int) for each in centres]


def _unbroken(path: Floats, step_seconds: float) -> list[Floats]:
    """Cut where a vehicle was put back on the road elsewhere, which no speed explains."""
    moved = np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1)
    jumps = np.flatnonzero(moved > 2 * np.abs(path[:-1, 2]) * step_seconds + _SHORTEST_JUMP)
    return [part for part in np.split(path, jumps + 1) if len(part) > 1]


def _path_data(points: Ints) -> str:
    moves = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
    return f"M{points[0, 0]} {points[0, 1]}l{moves}"
