"""A scene for a paper, with the paths that one or more policies drove in an episode."""

from collections.abc import Mapping
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from hairpin.arrays import Bools, Floats
from hairpin.config.paths import Paths
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.episode import Episode, EpisodeObserver
from hairpin.evaluation.replay import find_records
from hairpin.evaluation.score import config_of, play_again
from hairpin.render.figures import COLOURS, add_legend, file_type_of, save_figure
from hairpin.render.map_layers import box_outlines
from hairpin.render.map_plot import POINTED_BOX, draw_map
from hairpin.runs.outputs import check_output
from hairpin.runs.records import read_records
from hairpin.sim.world_view import RoadUsers

_INCHES, _INK, _OTHERS = 5.0, "#22262b", "#d9dce1"
_LEAST_SPAN = 12  # lengths of the longest agent
_CRASHES = ("collision", "offroad")
_HUMAN: dict[str, Any] = {"color": _INK, "linewidth": 0.9, "linestyle": (0, (3, 2)), "zorder": 7}
_GOAL: dict[str, Any] = {"marker": "*", "markersize": 10, "color": "#ffd500", "zorder": 6}
_CRASH: dict[str, Any] = {"marker": "X", "markersize": 8, "color": "#e3120b", "zorder": 9}
_MARKER: dict[str, Any] = {"linestyle": "", "markeredgecolor": _INK, "markeredgewidth": 0.5}


def plot_episode(
    policies: str | Path | Mapping[str, str | Path],
    episode: int,
    path: str | Path,
    *,
    agent: int | None = None,
    maps: Paths | None = None,
    trust_code: bool = False,
) -> Path:
    """Save an episode's scene as it began, with the paths driven, and the humans' if logged.

    `policies` is a run, an evaluation or a records file, as for `replay`, or several by name that
    drove the same episode. With `agent`, only that one's path is drawn.
    """
    file_type_of(path := Path(path).expanduser())
    named = policies if isinstance(policies, Mapping) else {Path(policies).name: policies}
    drives = {k: _play(x, episode, agent, maps, trust_code) for k, x in named.items()}
    if len({(x[0].record.fingerprint, x[0].record.seed) for x in drives.values()}) != 1:
        raise InputError(
            f"Episode {episode} is not the same one for each. `hairpin compare` gives all the same."
        )
    check_output(path, "plot")
    save_figure(path, lambda: draw_episode(drives))
    return path


def _play(
    source: str | Path, episode: int, agent: int | None, maps: Paths | None, trust_code: bool
) -> list[Episode]:
    def keep(each: Episode) -> dict[str, float]:
        kept.append(each)
        return {}

    file, kept = find_records(Path(source).expanduser(), episode), list[Episode]()
    if not (together := [each for each in read_records(file) if each.episode == episode]):
        raise InputError(f"There is no episode {episode} in {file}.")
    if agent not in (None, *(slots := [each.agent for each in together])):
        raise InputError(f"That episode has no agent {agent}, only {', '.join(map(str, slots))}.")
    config = config_of(file, together, maps, trust_code)
    [(_, again)] = play_again(together, config, [partial(EpisodeObserver, keep)])
    if again is None:
        raise HairpinError(f"Episode {episode} of {file} no longer plays out as recorded.")
    return [each for each in kept if each.agent in slots and agent in (None, each.agent)]


def draw_episode(drives: Mapping[str, list[Episode]]) -> Figure:
    """Draw each policy's paths in its colour, with its agents where they ended."""
    agents = next(iter(drives.values()))
    humans = [x.positions[x.now :][x.valid[x.now :]] for each in agents if (x := each.logged_path)]
    goals = np.array([each.goal.position for each in agents if each.goal]).reshape(-1, 2)
    paths = [each.ego.positions[each.ego.present] for xs in drives.values() for each in xs]
    figure = Figure(figsize=(_INCHES, _INCHES + 0.6), layout="constrained")
    axes, longest = figure.add_subplot(), max(each.ego.sizes[0, 0] for each in agents)
    shown = np.vstack([*paths, *humans, goals])
    draw_map(axes, agents[0].scene, _INCHES, shown, _LEAST_SPAN * float(longest))

    start = RoadUsers._make(each[0] for each in agents[0].road_users)
    is_other = ~np.isin(np.arange(len(start.present)), [each.agent for each in agents])
    entries: list[tuple[Artist, str]] = []
    for (name, episodes), colour in zip(drives.items(), cycle(COLOURS)):
        entries.append((Line2D([], [], color=colour, linewidth=2), name))
        for each in episodes:
            _draw_drive(axes, each, colour)
    _draw_boxes(axes, start, ~is_other, facecolor="white", edgecolor=_INK, zorder=8)
    entries.append((Patch(facecolor="white", edgecolor=_INK), "start"))
    if (start.present & is_other).any():
        _draw_boxes(axes, start, start.present & is_other, facecolor=_OTHERS, edgecolor="#59636f")
        entries.append((Patch(facecolor=_OTHERS, edgecolor="#59636f"), "others at the start"))
    if humans:
        lines = [axes.plot(*each.T, **_HUMAN)[0] for each in humans]
        entries.append((lines[0], "humans"))
    # One that drives on may have been put somewhere else by the end of the step.
    crashes = [
        each.ego.positions[event.step + 1 if event.step + 2 == len(each.times) else event.step]
        for episodes in drives.values()
        for each in episodes
        for event in each.record.events
        if event.name in _CRASHES
    ]
    for name, points, style in ("goal", goals, _GOAL), ("collision or off road", crashes, _CRASH):
        if len(points):
            entries.append((axes.plot(*np.transpose(points), **style, **_MARKER)[0], name))
    add_legend(figure, entries, 3)
    return figure


def _draw_drive(axes: Axes, episode: Episode, colour: str) -> None:
    ego, outline = episode.ego, [withStroke(linewidth=2.8, foreground="white")]
    axes.plot(*_with_breaks(episode).T, color=colour, linewidth=1.8, path_effects=outline, zorder=6)
    last = np.arange(len(ego.present)) == np.flatnonzero(ego.present)[-1]
    _draw_boxes(axes, ego, last, facecolor=colour, edgecolor="white", zorder=8)


def _with_breaks(episode: Episode) -> Floats:
    """Return the agent's path, with NaN where it was unseen or was put somewhere else."""
    ego = episode.ego
    path = np.where(ego.present[:, None], ego.positions, np.nan)
    reach = np.maximum(abs(ego.speeds[1:]), abs(ego.speeds[:-1])) * np.diff(episode.times)
    jumps = np.linalg.norm(np.diff(path, axis=0), axis=1) > reach + ego.sizes[0, 0]
    return np.insert(path, np.flatnonzero(jumps) + 1, np.nan, axis=0)


def _draw_boxes(
    axes: Axes, users: RoadUsers, which: Bools, zorder: float = 4, **style: Any
) -> None:
    poses = users.positions[which], users.headings[which], users.sizes[which]
    boxes = list(box_outlines(*poses, POINTED_BOX))
    axes.add_collection(PolyCollection(boxes, linewidth=0.5, zorder=zorder, **style), autolim=False)
