"""The page of `hairpin stress`, which shows where in each scenario's ranges the policy fails."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.config.ranges import Range
from hairpin.evaluation.stress import CAVEAT, Stress, count_trials
from hairpin.evaluation.stress.search import Subject
from hairpin.files import write_atomically
from hairpin.report.page import redact_folder, render_template
from hairpin.runs.records import UNAVOIDABLE

_BINS, _MOST_DOTS = 10, 600


def write_stress_page(result: Stress) -> Path:
    kinds, path = result.kinds, result.out / "report.html"
    scenarios = [_describe(subject) for subject in result.subjects]
    for each in scenarios:
        each["kinds"] = [
            {
                "name": key[1],
                "count": len(found),
                "worst": found[0],
                "video": result.videos.get(key),
            }
            for key, found in kinds.items()
            if key[0] == each["name"]
        ]
    content = {
        "title": redact_folder(Path(result.policy)),
        "summary": result.summary(),
        "caveat": CAVEAT if CAVEAT in result.notes else "",
        "scenarios": sorted(scenarios, key=lambda each: -each["failures"]),
    }
    write_atomically(path, render_template("stress.html", (), data={}, **content))
    return path


def _describe(subject: Subject) -> dict[str, Any]:
    """Give the counts, a histogram of each range, and a plot of the two that matter most."""
    trials, ranges = subject.trials, list(subject.ranges.items())
    if not (trials and ranges):
        return count_trials(subject) | {"ranges": [], "dots": []}
    shares = np.array([each.shares for each in trials])
    states = np.array(
        [
            "fail" if x.has_failed else "none" if x.record.outcome == UNAVOIDABLE else "pass"
            for x in trials
        ]
    )
    failed = states == "fail"
    order = sorted(range(len(ranges)), key=lambda x: -_influence(shares[:, x], failed))
    shown = np.linspace(0, len(trials) - 1, min(len(trials), _MOST_DOTS)).astype(int)
    dots = [(*(100 * shares[x, order[:2]]).round(1).tolist(), states[x]) for x in shown]
    described = [_histogram(*ranges[x], shares[:, x], states) for x in order]
    return count_trials(subject) | {"ranges": described, "dots": dots * (len(ranges) > 1)}


def _bin(shares: Floats, count: int) -> Any:
    return np.minimum(shares * count, count - 1).astype(int)


def _influence(shares: Floats, failed: Bools) -> float:
    """Return how much of the variance of failing this one range explains."""
    bins = _bin(shares, _BINS // 2)
    counts, failures = np.bincount(bins), np.bincount(bins, failed)
    return float((failures**2 / np.maximum(counts, 1)).sum())


def _histogram(key: str, span: Range, shares: Floats, states: Any) -> dict[str, Any]:
    """Give the share of each state in each bin, which is empty where nothing was tried."""
    count = min(len(span.choices), 2 * _BINS) or _BINS
    bins, bars = _bin(shares, count), []
    for index in range(count):
        own = states[bins == index]
        parts = {state: int((own == state).sum()) for state in ("pass", "none", "fail")}
        bars.append({"value": f"{span.value_at((index + 0.5) / count):.3g}", "parts": parts})
    label = re.sub(r"^actors\.|(?<=when|ntil)\.0\.0(?=\.)", "", key)
    return {"label": label, "low": span.value_at(0), "high": span.value_at(1), "bars": bars}
