"""Scenes seen from above, to check by eye that a map was read as intended."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.geometry import interpolate, stations, tangents
from hairpin.maps.scene import AgentKind, Lane, Log, Scene
from hairpin.render.figures import save_figure
from hairpin.render.map_layers import (
    STOP_LINE_COLOURS,
    Layer,
    box_outlines,
    map_layers,
    scale_bar_length,
)

MAX_PANELS = 36
_LONGEST_NAME = 40

_GROUND, _INK, _START, _CONE, _STOP = "#eef2e8", "#22262b", "#1465d8", "#ff7a00", "#c81e1e"
_AGENTS = {
    AgentKind.VEHICLE: "#1465d8",
    AgentKind.PEDESTRIAN: "#d6249f",
    AgentKind.CYCLIST: "#00a5a5",
}
_RECORDER = "#ff9500"
POINTED_BOX = np.array([(-1, -1), (0.7, -1), (1, 0), (0.7, 1), (-1, 1)]) / 2


def plot_scenes(scenes: Sequence[Scene], path: Path) -> None:
    """Draw the first `MAX_PANELS` scenes in a grid. The extension of `path` picks the file type."""
    if not scenes:
        raise InputError(f"{path}: there are no scenes to plot")
    save_figure(path, lambda: draw_scenes(scenes))


def draw_scenes(scenes: Sequence[Scene]) -> Figure:
    shown = scenes[:MAX_PANELS]
    columns = math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    inches = max(10 / columns, 3.5)
    figure = Figure(figsize=(columns * inches, rows * (inches + 0.4)), layout="constrained")
    for number, scene in enumerate(shown, start=1):
        _draw_scene(figure.add_subplot(rows, columns, number), scene, inches)
    if len(shown) < len(scenes):
        figure.suptitle(f"The first {len(shown)} of {len(scenes):,} scenes", fontsize=16)
    return figure


def _draw_scene(axes: Axes, scene: Scene, inches: float) -> None:
    parts = [lane.centre for lane in scene.lanes] + [edge.points for edge in scene.edges]
    if scene.log is not None:
        parts.append(scene.log.positions[scene.log.valid][:, :2])
    span = draw_map(axes, scene, inches, np.vstack(parts))
    if scene.is_track:
        _draw_start(axes, scene.lanes[0], span)
    if scene.log is not None:
        _draw_log(axes, scene.log)
    axes.set_title(_title(scene), fontsize=10, color=_INK, parse_math=False, usetex=False)


def draw_map(axes: Axes, scene: Scene, inches: float, around: Floats, least: float = 10.0) -> float:
    """Draw a scene's fixed parts in a square `around` points [n, 2]. Return its side in metres."""
    span = _frame(axes, around, least)
    metre = 72 * inches / span  # in points, the unit of line widths and markers
    for layer in map_layers(scene):
        _draw_layer(axes, layer, metre)
    _draw_controls(axes, scene, metre)
    _draw_scale(axes, span)
    return span


def _frame(axes: Axes, points: Floats, least: float) -> float:
    low, high = points.min(axis=0), points.max(axis=0)
    span = 1.16 * max(float((high - low).max()), least)
    left, bottom = (low + high - span) / 2
    axes.set(xlim=(left, left + span), ylim=(bottom, bottom + span), aspect="equal")
    axes.set(xticks=[], yticks=[], facecolor=_GROUND)
    axes.spines[:].set_visible(False)
    return span


def _draw_layer(axes: Axes, layer: Layer, metre: float) -> None:
    if not layer.width:
        _fill(axes, layer.lines, color=layer.colour, linewidth=0.3)
        return
    dashes = (0, (layer.dash, layer.dash)) if layer.dash else "solid"
    width = np.clip(layer.width * metre, 0.25, 1.0 if layer.name.startswith("edge") else None)
    if layer.gap_colour:
        _stroke(axes, layer.lines, color=layer.gap_colour, linewidth=width)
    _stroke(axes, layer.lines, color=layer.colour, linewidth=width, linestyle=dashes)


def _draw_controls(axes: Axes, scene: Scene, metre: float) -> None:
    """Mark stop signs, signals in their first logged colour, and cones, visibly at any scale."""

    def mark(points: Sequence[Any], marker: str, colours: str | list[str]) -> None:
        x, y = np.reshape(points, (-1, 2)).T
        area = np.clip(2.2 * metre, 2.5, 8) ** 2
        axes.scatter(x, y, area, colours, marker=marker, edgecolors=_INK, linewidths=0.3, zorder=5)

    def place(lane: int, station: float) -> Floats:
        centre = scene.lanes[lane].centre
        return interpolate(np.array([station]), stations(centre), centre)

    lights = [STOP_LINE_COLOURS[0 if s.states is None else s.states[0]] for s in scene.signals]
    mark([place(sign.lane, sign.station) for sign in scene.stop_signs], "s", _STOP)
    mark([place(s.lane, s.station) for s in scene.signals], "o", lights)
    mark([(cone.x, cone.y) for cone in scene.cones], "^", _CONE)


def _draw_start(axes: Axes, lane: Lane, span: float) -> None:
    start, forward = lane.centre[0], tangents(lane.centre, lane.closed)[0]
    arrow = {"arrowstyle": "-|>", "color": _START, "linewidth": 1.5, "shrinkA": 0}
    axes.annotate("", tuple(start + 0.065 * span * forward), tuple(start), arrowprops=arrow)
    axes.plot(*start, "o", color=_START, markeredgecolor="white", markersize=6, zorder=6)


def _draw_log(axes: Axes, log: Log) -> None:
    """Draw each agent's path, and its box where it first appears: faintly if that is late."""
    seen = np.flatnonzero(log.valid.any(axis=1)).tolist()
    colours = [_RECORDER if i == log.recorder else _AGENTS[AgentKind(log.kinds[i])] for i in seen]
    paths = [log.positions[agent, log.valid[agent], :2] for agent in seen]
    _stroke(axes, paths, color=colours, linewidth=0.6, alpha=0.7, zorder=3)
    first = seen, log.valid[seen].argmax(axis=1)
    poses = log.positions[first][:, :2], log.headings[first]
    boxes = list(box_outlines(*poses, log.sizes[seen, :2], POINTED_BOX))
    fills = [to_rgba(c, 1 if log.valid[i, 0] else 0.3) for i, c in zip(seen, colours, strict=True)]
    _fill(axes, boxes, facecolor=fills, edgecolor="white", linewidth=0.2, zorder=4)


def _draw_scale(axes: Axes, span: float) -> None:
    metres = scale_bar_length(span / 4)
    end = 0.03 + metres / span
    axes.plot([0.03, end], [0.03, 0.03], color=_INK, linewidth=2, transform=axes.transAxes)
    label = f"{metres:,g} m"
    axes.text(end + 0.015, 0.03, label, color=_INK, size=8, va="center", transform=axes.transAxes)


def _title(scene: Scene) -> str:
    name = scene.name if len(scene.name) <= _LONGEST_NAME else f"…{scene.name[-_LONGEST_NAME:]}"
    facts = [scene.format, f"{scene.length:,.0f} m" + ("" if scene.is_track else " of lanes")]
    if scene.log is not None:
        facts.append(f"{len(scene.log.ids)} agents")
    return f"{name}\n{', '.join(facts)}"


def _fill(axes: Axes, outlines: Sequence[Floats], **style: Any) -> None:
    axes.add_collection(PolyCollection(outlines, **style), autolim=False)


def _stroke(axes: Axes, lines: Sequence[Floats], **style: Any) -> None:
    axes.add_collection(LineCollection(lines, **style), autolim=False)
