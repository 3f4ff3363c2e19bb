"""The figures with which an imitation or a residual run ends, as a table of text."""

from collections.abc import Sequence
from typing import NamedTuple

from hairpin.report.data import Summary
from hairpin.report.wording import (
    ABSENT,
    amount,
    change,
    change_interval,
    counted,
    interval,
    metric_title,
    p_value,
)

_DIRECTIONS = {"better": "pass", "worse": "fail"}


class Cell(NamedTuple):
    text: str
    detail: str = ""
    state: str = ""
    """`pass` or `fail`, for its colour."""


class Closing(NamedTuple):
    title: str
    scope: str
    headings: Sequence[str]
    rows: dict[str, list[Cell]]
    notes: Sequence[str]


def closing_table(conclusion: Summary) -> Closing:
    if "test_records" in conclusion:
        return _against_the_recording(conclusion)
    return _against_the_base(conclusion) if "a" in conclusion else _against_the_humans(conclusion)


def _against_the_base(comparison: Summary) -> Closing:
    rows = {
        metric_title(name): [
            Cell(amount(x["a"], name)),
            Cell(amount(x["b"], name)),
            Cell(change(x["difference"], name), change_interval(x, name)),
            Cell(x["direction"], p_value(x["p_holm"]), _DIRECTIONS.get(x["direction"], "")),
        ]
        for name, x in comparison["metrics"].items()
    }
    headings = "Base", "Residual", "Difference, with 95 % interval", "By Holm's test"
    scope = f"Both drove the same {_episodes(comparison)}."
    return Closing("Against its base", scope, headings, rows, comparison["notes"])


def _against_the_humans(evaluation: Summary) -> Closing:
    sides = {"This policy": evaluation, **evaluation["baselines"]}
    rows = {
        metric_title(name): [
            Cell(amount(figure["mean"], name), interval(figure, name)) if figure else Cell(ABSENT)
            for figure in (side["metrics"].get(name) for side in sides.values())
        ]
        for name in evaluation["metrics"]
    }
    scope = f"How far its waypoints lie from where the humans went, in {_episodes(evaluation)}."
    return Closing("Open loop", scope, list(sides), rows, evaluation["notes"])


def _against_the_recording(errors: Summary) -> Closing:
    rows = {
        f"{control.capitalize()}, mean {word} error": [
            Cell(f"{errors[key][who]:.4f}") for who in ("policy", "mean")
        ]
        for control in ("steering", "throttle")
        for kind, word in (("mae", "absolute"), ("mse", "squared"))
        if (key := f"{control}_{kind}") in errors
    }
    held_out = f"{errors['test_records']:,} of {counted(errors['records'], 'record')}"
    scope = f"How far its controls lie from the driver's, on the last {held_out}, held out."
    note = (
        "The other figures and the episodes come from the simulator, which looks unlike the place "
        "where the tub was recorded. They say little about how it will drive there."
    )
    return Closing("Open loop", scope, ("This policy", "Always the mean"), rows, [note])


def _episodes(summary: Summary) -> str:
    where = f" on {counted(summary['maps'], 'map')}" if summary["maps"] else ""
    return counted(summary["episodes"], "episode") + where
