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
from PIL import ExifTags, Image

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.files import replacing
from hairpin.maps.geometry import interpolate, left_normals, stations, tangents
from hairpin.maps.scene import AgentKind, EdgeKind, Lane, LaneKind, Light, Log, MarkingKind, Scene
from hairpin.maps.track import smooth_lane
from hairpin.runs.outputs import MAKER

MAX_PANELS = 36
_FILE_TYPES = ("png", "jpg", "jpeg", "webp", "pdf", "svg")
_DOTS_PER_INCH = 150
_LONGEST_NAME = 40

_GROUND, _INK, _START, _CONE, _STOP = "#eef2e8", "#22262b", "#1465d8", "#ff7a00", "#c81e1e"
_SURFACES = {LaneKind.SIDEWALK: "#cfcac0", LaneKind.BIKE: "#8fae98", LaneKind.DRIVING: "#80868f"}
_EDGES = {EdgeKind.BOUNDARY: _INK, EdgeKind.BARRIER: "#8a5a2b"}
_DASHES = (0, (10, 10))
_PAINTS = {
    MarkingKind.SOLID_WHITE: ("white", "solid"),
    MarkingKind.BROKEN_WHITE: ("white", _DASHES),
    MarkingKind.SOLID_YELLOW: ("#ffd53d", "solid"),
    MarkingKind.BROKEN_YELLOW: ("#ffd53d", _DASHES),
    MarkingKind.KERB: ("#e03131", "solid"),
    MarkingKind.START_LINE: ("white", "solid"),
}
_LIGHTS = {
    Light.UNKNOWN: "white",
    Light.GREEN: "#22c55e",
    Light.YELLOW: "#facc15",
    Light.RED: "#ef4444",
}
_AGENTS = {
    AgentKind.VEHICLE: "#1465d8",
    AgentKind.PEDESTRIAN: "#d6249f",
    AgentKind.CYCLIST: "#00a5a5",
}
_RECORDER = "#ff9500"


def plot_scenes(scenes: Sequence[Scene], path: Path) -> None:
    """Draw the first `MAX_PANELS` scenes in a grid. The extension of `path` picks the file type."""
    file_type = path.suffix.lower().removeprefix(".")
    if file_type not in _FILE_TYPES:
        endings = ", ".join(f".{known}" for known in _FILE_TYPES)
        raise InputError(f"{path}: the name of a plot must end in one of {endings}")
    if not scenes:
        raise InputError(f"{path}: there are no scenes to plot")
    try:
        # The file is opened first, so that a bad path is refused before any drawing.
        with replacing(path) as partial, partial.open("wb") as file:
            figure = draw_scenes(scenes)
            options = {"dpi": _DOTS_PER_INCH, "bbox_inches": "tight", **_signature(file_type)}
            figure.savefig(file, format=file_type, **options)
    except OSError as error:
        raise InputError(f"{path}: cannot write the plot ({error.strerror})") from error


def _signature(file_type: str) -> dict[str, Any]:
    """Give the options of `savefig` that mark a file as a plot which a later one may replace."""
    if file_type in ("png", "pdf", "svg"):
        return {"metadata": {"Creator": MAKER}}
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = MAKER
    return {"pil_kwargs": {"exif": exif}}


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
    lanes = [smooth_lane(lane) for lane in scene.lanes] if scene.is_track else list(scene.lanes)
    span = _frame(axes, scene)
    metre = 72 * inches / span  # in points, the unit of line widths and markers
    _draw_road(axes, scene, lanes, metre)
    _draw_controls(axes, scene, metre)
    if scene.is_track:
        _draw_start(axes, lanes[0], span)
    if scene.log is not None:
        _draw_log(axes, scene.log)
    _draw_scale(axes, span)
    axes.set_title(_title(scene), fontsize=10, color=_INK, parse_math=False, usetex=False)


def _frame(axes: Axes, scene: Scene) -> float:
    """Fit a square view around the scene, and return its side in metres."""
    parts = [lane.centre for lane in scene.lanes] + [edge.points for edge in scene.edges]
    if scene.log is not None:
        parts.append(scene.log.positions[scene.log.valid][:, :2])
    points = np.vstack(parts)
    low, high = points.min(axis=0), points.max(axis=0)
    span = 1.16 * max(float((high - low).max()), 10.0)
    left, bottom = (low + high - span) / 2
    axes.set(xlim=(left, left + span), ylim=(bottom, bottom + span), aspect="equal")
    axes.set(xticks=[], yticks=[], facecolor=_GROUND)
    axes.spines[:].set_visible(False)
    return span


def _draw_road(axes: Axes, scene: Scene, lanes: list[Lane], metre: float) -> None:
    for kind, colour in _SURFACES.items():
        outlines = [lane_outline(lane) for lane in lanes if lane.kind == kind]
        _fill(axes, outlines, color=colour, linewidth=0.3)
    _fill(axes, [walk.outline for walk in scene.crosswalks], color="white", alpha=0.55, linewidth=0)
    for edge_kind, colour in _EDGES.items():
        lines = [edge.points for edge in scene.edges if edge.kind == edge_kind]
        _stroke(axes, lines, color=colour, linewidth=np.clip(0.4 * metre, 0.25, 1.0))
    for paint, (colour, style) in _PAINTS.items():
        markings = [marking for marking in scene.markings if marking.kind == paint]
        if markings:
            lines = [marking.points for marking in markings]
            widths = [max(marking.width * metre, 0.2) for marking in markings]
            _stroke(axes, lines, color=colour, linewidth=widths, linestyle=style)


def lane_outline(lane: Lane) -> Floats:
    normals = left_normals(lane.centre, lane.closed)
    left = lane.centre + lane.left_width[:, None] * normals
    right = lane.centre - lane.right_width[:, None] * normals
    if lane.closed:
        left, right = np.vstack([left, left[:1]]), np.vstack([right, right[:1]])
    return np.vstack([left, right[::-1]])


def _draw_controls(axes: Axes, scene: Scene, metre: float) -> None:
    """Stop signs, signals in their first logged colour, and cones."""

    def mark(points: Sequence[Any], marker: str, colours: str | list[str]) -> None:
        x, y = np.reshape(points, (-1, 2)).T
        area = np.clip(2.2 * metre, 2.5, 8) ** 2
        axes.scatter(x, y, area, colours, marker=marker, edgecolors=_INK, linewidths=0.3, zorder=5)

    def place(lane: int, station: float) -> Floats:
        centre = scene.lanes[lane].centre
        return interpolate(np.array([station]), stations(centre), centre)

    lights = [Light.UNKNOWN if s.states is None else Light(s.states[0]) for s in scene.signals]
    mark([place(sign.lane, sign.station) for sign in scene.stop_signs], "s", _STOP)
    mark([place(s.lane, s.station) for s in scene.signals], "o", [_LIGHTS[c] for c in lights])
    mark([(cone.x, cone.y) for cone in scene.cones], "^", _CONE)


def _draw_start(axes: Axes, lane: Lane, span: float) -> None:
    start, forward = lane.centre[0], tangents(lane.centre, lane.closed)[0]
    arrow = {"arrowstyle": "-|>", "color": _START, "linewidth": 1.5, "shrinkA": 0}
    axes.annotate("", tuple(start + 0.065 * span * forward), tuple(start), arrowprops=arrow)
    axes.plot(*start, "o", color=_START, markeredgecolor="white", markersize=6, zorder=6)


def _draw_log(axes: Axes, log: Log) -> None:
    """Each agent's path, and its box where it is first seen: faint if that is after the start."""
    seen = np.flatnonzero(log.valid.any(axis=1)).tolist()
    colours = [_RECORDER if i == log.recorder else _AGENTS[AgentKind(log.kinds[i])] for i in seen]
    paths = [log.positions[agent, log.valid[agent], :2] for agent in seen]
    _stroke(axes, paths, color=colours, linewidth=0.6, alpha=0.7, zorder=3)
    boxes = [_box(log, agent, int(log.valid[agent].argmax())) for agent in seen]
    fills = [to_rgba(c, 1 if log.valid[i, 0] else 0.3) for i, c in zip(seen, colours, strict=True)]
    _fill(axes, boxes, facecolor=fills, edgecolor="white", linewidth=0.2, zorder=4)


def _box(log: Log, agent: int, step: int) -> Floats:
    """[5, 2] outline, with a point at the front."""
    corners = np.array([(-1, -1), (0.7, -1), (1, 0), (0.7, 1), (-1, 1)]) * log.sizes[agent, :2] / 2
    cos, sin = np.cos(log.headings[agent, step]), np.sin(log.headings[agent, step])
    outline: Floats = log.positions[agent, step, :2] + corners @ [(cos, sin), (-sin, cos)]
    return outline


def _draw_scale(axes: Axes, span: float) -> None:
    decade = 10 ** math.floor(math.log10(span / 4))
    metres = max(step * decade for step in (1, 2, 5) if step * decade <= span / 4)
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
