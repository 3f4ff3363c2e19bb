"""Learning curves for a paper: each method's mean over its seeds, within a 95 % band."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from hairpin.arrays import Floats
from hairpin.errors import InputError, suggest
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.statistics import t_quantile
from hairpin.render.figures import COLOURS, add_legend, file_type_of, save_figure
from hairpin.report.curves import Curve, curve_label, curves_of, quantity_of
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output, one_line

_USUAL = ("validation/success", "rollout/success_rate", "validation/return", "rollout/ep_rew_mean")
_MOST_POINTS, _FEW_POINTS, _MOST_COLUMNS = 100, 20, 3
_LINE_STYLES = ("-", "--", "-.", ":")


class Band(NamedTuple):
    steps: Floats  # [n]
    mean: Floats  # [n]
    margin: Floats  # [n] to either side of the mean; 0 for a single run


def plot_curves(
    methods: Mapping[str, str | Path | Sequence[str | Path]],
    path: str | Path,
    *,
    metrics: Sequence[str] = (),
) -> Path:
    """Save learning curves. Each of `methods` is a name, and a run or a list of its seeds' runs.

    `metrics` are names in the runs' logs, by default success or else the return. A band is the
    95 % t interval of the mean over seeds, for the steps that all of a method's runs reached.
    """
    file_type_of(path := Path(path).expanduser())
    if not methods or not isinstance(methods, Mapping):
        raise InputError('Give each method a name, as in {"ppo": ["runs/ppo-0", "runs/ppo-1"]}.')
    logs = {name: _read_runs(name, runs) for name, runs in methods.items()}
    every = {run: curves for runs in logs.values() for run, curves in runs.items()}
    wanted = [metrics] if isinstance(metrics, str) else metrics
    panels = {
        metric: {
            name: band_over(name, [x[metric] for x in runs.values()]) for name, runs in logs.items()
        }
        for metric in [_find_metric(x, every) for x in wanted] or [_usual_metric(every)]
    }
    check_output(path, "plot")
    save_figure(path, lambda: _draw(panels, {name: len(runs) for name, runs in logs.items()}))
    return path


def band_over(method: str, curves: Sequence[Curve]) -> Band:
    """Read runs at the same steps, between their own points, and never beyond their ends."""
    curves = list(map(_average_stretches, curves))
    first, last = max(each.steps[0] for each in curves), min(each.steps[-1] for each in curves)
    if first > last:
        raise InputError(f"The runs of {method} logged no stretch of steps in common.")
    steps = np.unique(np.clip(max((each.steps for each in curves), key=len), first, last))
    values = np.array([np.interp(steps, *each) for each in curves])
    if (runs := len(curves)) == 1:
        return Band(steps, values[0], np.zeros(len(steps)))
    error = values.std(axis=0, ddof=1) / math.sqrt(runs)
    return Band(steps, values.mean(axis=0), t_quantile(runs - 1) * error)


def _average_stretches(curve: Curve) -> Curve:
    if len(curve.steps) <= _MOST_POINTS:
        return curve
    return Curve._make(np.array([*map(np.mean, np.array_split(x, _MOST_POINTS))]) for x in curve)


def _read_runs(
    method: str, runs: str | Path | Sequence[str | Path]
) -> dict[Path, dict[str, Curve]]:
    folders = list(map(RunFolder, [runs] if isinstance(runs, str | Path) else runs))
    if not folders or len({each.path.resolve() for each in folders}) < len(folders):
        raise InputError(f"{method} has no run, or names one twice, which would hide their spread.")
    for each in folders:
        each.read_config()  # refuses what is not a run
    return {each.path: curves_of(each.read_metrics()) for each in folders}


def _find_metric(name: str, logs: Mapping[Path, Mapping[str, Curve]]) -> str:
    """A name such as `success` stands for that of validation."""
    name = name if "/" in name else f"validation/{name}"
    for run, curves in logs.items():
        if name not in curves:
            raise InputError(f"{run} logged no {name}. {suggest(name, curves)}")
    return name


def _usual_metric(logs: Mapping[Path, Mapping[str, Curve]]) -> str:
    shared = [name for name in _USUAL if all(name in curves for curves in logs.values())]
    if not shared:
        raise InputError("These runs do not all log a success or a return. Name their --metrics.")
    return max(shared, key=lambda name: all(len(x[name].steps) > 2 for x in logs.values()))


def _draw(panels: Mapping[str, Mapping[str, Band]], runs: Mapping[str, int]) -> Figure:
    columns = min(len(panels), _MOST_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(0.6 + 3.4 * columns, 0.7 + 2.5 * rows), layout="constrained")
    for number, (metric, bands) in enumerate(panels.items(), 1):
        lines = _draw_panel(figure.add_subplot(rows, columns, number), metric, bands)
    names = [f"{name} ({n} seeds)" if n > 1 else name for name, n in runs.items()]
    add_legend(figure, list(zip(lines, names, strict=True)), 1 + columns)
    return figure


def _draw_panel(axes: Axes, metric: str, bands: Mapping[str, Band]) -> list[Artist]:
    known, lines = METRICS.get(quantity_of(metric)), list[Artist]()
    bounds = known.bounds if known else (-math.inf, math.inf)
    # Lines differ in their dashes too, for pages that are printed in grey.
    for band, colour, dashes in zip(bands.values(), cycle(COLOURS), cycle(_LINE_STYLES)):
        marker = "o" if len(band.steps) <= _FEW_POINTS else ""
        lines += axes.plot(*band[:2], color=colour, linestyle=dashes, marker=marker, markersize=3)
        low, high = (np.clip(band.mean + side * band.margin, *bounds) for side in (-1, 1))
        if band.margin.any():
            width = 0 if len(band.steps) > 1 else 4
            axes.fill_between(band.steps, low, high, color=colour, alpha=0.18, linewidth=width)
    axes.set(xlabel="Steps", ylabel=one_line(curve_label(metric)))
    axes.set_xlim(left=0)
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return lines
