"""Logged metrics as curves, and the charts that overlay them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Floats
from hairpin.evaluation.metrics import METRICS
from hairpin.report.wording import is_share, metric_title

MOST_POINTS = 240
_TRAINING = {
    "rollout/success_rate": "success",
    "rollout/ep_rew_mean": "return",
    "rollout/ep_len_mean": "steps",
    "train/entropy": "entropy",
    "train/loss": "loss",
}
_SUMS = ("rollout/ep_rew_mean", "rollout/ep_len_mean")
_LEADING = (
    *("success", "open_loop_ade", "open_loop_fde", "return", "rollout/ep_rew_mean", "pace"),
    *("infractions_per_km", "speed", "train/imitation_loss", "train/approx_kl", "train/search_kl"),
    *("entropy", "train/explained_variance", "train/value_error", "steps", "time/fps"),
    "train/value_loss",
)
_MOST_LEADING = 6
_TITLES = {
    "rollout/ep_len_mean": "Length of training's own episodes",
    "rollout/ep_rew_mean": "Return in training's own episodes",
    "train/search_kl": "KL divergence of the network from its search",
    "train/value_error": "Error of the critic",
    "time/simulations_per_second": "Simulations a second",
    "train/approx_kl": "KL divergence per update",
    "train/explained_variance": "Variance explained by the critic",
    "train/std": "Spread of actions (std)",
    "train/delta_loss": "Penalty on the correction",
    "train/imitation_loss": "Divergence from the teacher",
    "train/examples": "Examples to learn from",
    "train/round": "Round of DAgger",
    "speed": "Speed (m/s)",
    "time/fps": "Steps a second",
}
_COUNTERS = (
    *("episodes", "failed", "skipped", "iterations", "n_updates"),
    *("seconds", "time_elapsed", "total_timesteps"),
)
_VIDEO_JOB = "render/"  # the few episodes of a video are no measurement


class Curve(NamedTuple):
    steps: Floats  # [n], rising
    values: Floats  # [n]


def curves_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, Curve]:
    """Rows may come in any order. Of two values for one step, the later stands."""
    found: dict[str, dict[float, float]] = defaultdict(dict)
    for row in rows:
        for name, value in row.items():
            if name != "step" and isinstance(value, int | float) and math.isfinite(value):
                found[name][row["step"]] = value
    return {name: Curve(*np.array(sorted(each.items()), float).T) for name, each in found.items()}


def downsample(curve: Curve) -> Curve:
    """Keep the ends and the extremes of each stretch, so that no spike is lost."""
    count = len(curve.steps)
    if count <= MOST_POINTS:
        return curve
    chosen = {0, count - 1}
    for stretch in np.array_split(np.arange(count), MOST_POINTS // 2 - 1):
        values = curve.values[stretch]
        chosen |= {stretch[values.argmin()], stretch[values.argmax()]}
    return Curve(curve.steps[sorted(chosen)], curve.values[sorted(chosen)])


def charts(runs: Sequence[Mapping[str, Curve]], apart: bool = False) -> list[dict[str, Any]]:
    """Chart each quantity, with a line for each run and each source of it.

    Sums over training's episodes are charted `apart` where these are unlike validation's.
    """
    lines = defaultdict(list)
    for run, curves in enumerate(runs):
        for name, curve in curves.items():
            if name.rpartition("/")[2] in _COUNTERS or name.startswith(_VIDEO_JOB):
                continue
            quantity, source = _classify(name)
            if apart and (own := name.replace("/teacher_", "/")) in _SUMS:
                quantity = own
            steps, values = downsample(curve)
            sign = -1 if name == "train/entropy_loss" else 1
            points = {"x": steps.astype(int).tolist(), "y": significant(sign * values)}
            lines[quantity].append({"run": run, "source": source, **points})
    # A loss tells of progress only where it is also measured on examples that are held out.
    is_cloned = any(line["source"] == "validation" for line in lines.get("loss", ()))
    leading = ["loss"] * is_cloned + list(_LEADING)
    if "train/delta_loss" in lines:  # a residual is there to come closer to the humans
        leading[1:1] = "ade", "fde"
    first = [name for name in dict.fromkeys(leading) if name in lines]
    first.sort(key=lambda name: _says_little(name, lines[name]))
    order = first + sorted(set(lines) - set(first))
    return [
        {
            "title": _title(name),
            "leading": place < _MOST_LEADING,
            "share": is_share(name),
            "lines": lines[name],
        }
        for place, name in enumerate(order)
    ]


def quantity_of(name: str) -> str:
    """Return what a logged curve shows, which may be the name of a metric."""
    return _classify(name)[0]


def curve_label(name: str) -> str:
    quantity, source = _classify(name)
    if name == "train/entropy_loss":  # the page's chart of it has the other sign
        return "Entropy loss"
    is_shared = quantity in METRICS and source in ("training", "validation")
    return _title(quantity) + f" in {source}" * is_shared


def significant(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]


def _says_little(quantity: str, lines: Sequence[Mapping[str, Any]]) -> bool:
    """Say whether a chart is one point or a flat line. That success never moves is news, though."""
    values = [y for line in lines for y in line["y"]]
    return len(values if quantity == "success" else set(values)) == 1


def _classify(name: str) -> tuple[str, str]:
    """Return the quantity that a curve shows, and where it was measured."""
    prefix, _, metric = name.partition("/")
    if name == "train/entropy_loss":
        return "entropy", "training"
    if name.startswith("rollout/teacher_"):
        return _TRAINING[name.replace("teacher_", "")], "teacher"
    if name == "validation/return_without_search":
        return "return", "unaided"
    if prefix in ("rollout", "train", "reward", "time"):
        return _TRAINING.get(name, name), "training"
    if prefix == "validation":
        return metric, "validation"
    return metric if prefix == "eval" and metric in METRICS else name, "background"


def _title(quantity: str) -> str:
    prefix, _, name = quantity.rpartition("/")
    if quantity in _TITLES:
        return _TITLES[quantity]
    if prefix in ("", "train"):
        return metric_title(name)
    return f"{metric_title(prefix)}: {name.replace('_', ' ')}"
