"""Printing an evaluation, a comparison and a verdict."""

import textwrap
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from hairpin.cli.display import Display
from hairpin.errors import list_some
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.table import ComparisonTable
from hairpin.evaluation.table_files import describe_table, table_rows
from hairpin.report import wording
from hairpin.report.wording import Summary, number, number_interval, plural

_MOST_MAPS_LISTED, _WORST_MAPS_LISTED, _METRICS_PER_MAP = 20, 5, 3
_DIGITS_SHOWN, _LONGEST_OVERRIDES = 16, 2000
_UNMEASURED = "no episode gave this metric"


def show_evaluation(
    display: Display, result: Evaluation, outputs: Mapping[str, str | None]
) -> dict[str, Any]:
    """Print an evaluation and the files that it wrote, and return its summary."""
    summary = result.summary()
    display.say(f"{result.policy}: {_scope(summary)}")
    _show_weights(display, result)
    _show_metrics(display, result)
    _show_groups(display, result, wording.group_metrics(summary))
    _show_maps(display, result)
    if result.definition.engine == "episodes":
        display.say("Outcomes: " + ", ".join(f"{n} {name}" for name, n in result.outcomes.items()))
    if failed := sorted({each.episode for each in result.records if each.success is False}):
        display.say(f"Failed episodes: {list_some(failed, 10)}")
    if result.independent == "maps" and result.maps < result.episodes:
        display.say("Episodes that share a map count as one draw, so more maps narrow intervals.")
    named = result.definition.reported or result.definition.custom_metrics
    if absent := [name for name in named if name not in result.metrics]:
        display.say(f"Not measured, as these episodes give no value: {', '.join(absent)}.")
    for name, path in outputs.items():
        if path:
            display.say(f"{name.capitalize()}: {path}")
    _show_verdict(display, summary)
    return summary


def show_comparison(display: Display, result: Comparison) -> dict[str, Any]:
    """Print a comparison, and return its summary."""
    summary = result.summary()
    display.say(f"A: {', '.join(summary['a'])}\nB: {', '.join(summary['b'])}")
    display.say(f"Both on {_scope(summary)}")
    for run in (*result.a, *result.b):
        _show_weights(display, run, f" of {run.policy}")
    _show_differences(display, summary["metrics"], "metric")
    for label, row in summary["groups"].items():
        names = [name for name in wording.group_metrics(summary) if name in row["metrics"]]
        _show_differences(display, {x: row["metrics"][x] for x in names}, f"among {label}")
    for line in _conclusions(result):
        display.say(line)
    _show_verdict(display, summary, "B - A in ")
    return summary


def show_table(display: Display, result: ComparisonTable) -> dict[str, Any]:
    """Print a comparison of more than two policies, and return its summary."""
    summary, letters = result.summary(), ascii_uppercase[: len(result.runs)]
    for letter, (name, runs) in zip(letters, result.runs.items(), strict=True):
        sources = ", ".join(run.policy for run in runs)
        display.say(f"{letter}: {name}" + f" ({sources})" * (sources != name))
    display.say(f"All on {_scope(summary)}")
    for run in (run for runs in result.runs.values() for run in runs):
        _show_weights(display, run, f" of {run.policy}")
    headings = [x for letter in letters[1:] for x in (letter, f"Holm p of {letter}")]
    grid = [["metric", "A", *headings], *([name, *row] for name, row in table_rows(result).items())]
    display.wide_table(grid, "l" + "r" * (len(headings) + 1))
    display.say(describe_table(result))
    for letter, each in zip(letters[1:], result.comparisons, strict=True):
        for word in ("better", "worse"):
            if names := ", ".join(k for k, x in each.metrics.items() if x.direction == word):
                display.say(f"{letter} is {word} than A in {names}.")
    _show_verdict(display, summary)
    return summary


def show_final_test(display: Display, summary: Summary) -> None:
    """Print the verdict of the test with which a run ends, in brief."""

    def describe(estimate: wording.Estimate) -> str:
        if estimate["mean"] is None:
            return _UNMEASURED
        return f"{number(estimate['mean'])}, interval {number_interval(estimate)}"

    verdict, scope = summary["verdict"], wording.scope(summary)
    if summary["maps"] == 1 and not wording.is_on_tubs(summary):
        scope = f"{plural(summary['episodes'], 'episode')} on {summary['per_map'][0]['name']}"
    if not verdict["requirements"]:
        display.say(f"Return over {scope}: {describe(summary['metrics']['return'])}")
        return
    basis = "test.require" if verdict["required"] else "the suite's thresholds"
    display.say(f"Verdict on {scope}, by {basis}: {verdict['outcome']}")
    for each in verdict["requirements"]:
        display.say(f"  {each['rule']}: {each['outcome']} ({describe(each)})")
    for gap in wording.gaps(summary):
        display.say(f"  {gap}")
    for name in wording.headline_metrics(summary):
        if (humans := wording.humans_mean(summary, name)) is not None:
            own = number(summary["metrics"][name]["mean"])
            display.say(f"  {name} is {own}, and the humans' is {number(humans)}")


def _show_differences(display: Display, metrics: Mapping[str, Summary], heading: str) -> None:
    grid = [[heading, "A", "B", "B - A", "change", "95 % interval", "p", "Holm p", "B is"]]
    for name, x in metrics.items():
        size = max(abs(x["a"]), abs(x["b"]))
        means = number(x["a"], size), number(x["b"], size), number(x["difference"], size, "+")
        change = "" if x["percent"] is None else f"{x['percent']:+z.1f} %"
        p_values = ["<0.001" if p < 0.001 else f"{p:.3f}" for p in (x["p"], x["p_holm"])]
        grid.append(
            [name, *means, change, number_interval(x, size, "+"), *p_values, x["direction"]]
        )
    display.wide_table(grid, "lrrrrrrrl")


def _show_verdict(display: Display, summary: Summary, subject: str = "") -> None:
    """Print the notes and any verdict, which has the gaps under it as its reasons."""
    verdict = summary["verdict"]
    for note in wording.notes(summary) if verdict["requirements"] else summary["notes"]:
        display.say(note)
    if not verdict["requirements"]:
        return
    basis = "" if verdict["required"] else ", by the suite's thresholds"
    display.say(f"Verdict{basis}: {verdict['outcome']}")
    for gap in verdict["gaps"]:
        display.say(f"  {gap}")
    part = " on what was driven" * bool(verdict["gaps"])
    for each in verdict["requirements"]:
        why = _UNMEASURED if each["mean"] is None else f"interval {number_interval(each)}"
        subject = f"{each['policy']} - A in " if "policy" in each else subject
        display.say(f"  {subject}{each['rule']}: {each['outcome']}{part} ({why})")


def _scope(summary: Summary) -> str:
    speed = f"{summary['seconds']:.0f} s, {summary['steps_per_second']:,.0f} steps/s"
    return f"suite {summary['suite']}, {wording.scope(summary, kind='map')} ({speed})"


def _show_weights(display: Display, result: Evaluation, label: str = "") -> None:
    """Say which weights were tested, and what was changed for the test."""
    if result.weights_sha256:
        display.say(f"Weights{label}: sha256 {result.weights_sha256[:_DIGITS_SHOWN]}")
    if changes := wording.assignments(result.overrides):
        display.say(f"Overrides{label}: {textwrap.shorten(changes, _LONGEST_OVERRIDES)}")


def _show_metrics(display: Display, result: Evaluation) -> None:
    seen = "trained on" if result.definition.engine == "tubs" else "training maps"
    beside = {seen: result.training_maps} if result.training_maps else {}
    beside |= {wording.baseline_title(name): each for name, each in result.baselines.items()}
    headings = "mean", "95 % interval", *["scenes' SD"] * bool(result.deviations), *beside
    grid = [("metric", *headings, "")]
    for name, estimate in result.metrics.items():
        cells = [number(estimate.mean), number_interval(estimate.summary(), estimate.mean)]
        if result.deviations:
            cells.append(number(result.deviations[name]) if name in result.deviations else "")
        cells += [_cell(each, name) for each in beside.values()]
        grid.append((name, *cells, result.known_metrics[name].meaning))
    display.wide_table(grid, f"l{'r' * len(headings)}l", optional=1)


def _show_groups(display: Display, result: Evaluation, names: list[str]) -> None:
    rows = [
        (label, str(each.episodes), *(_cell(each, name) for name in names))
        for label, each in result.groups.items()
    ]
    if rows:
        grid = [("among", "episodes", *names), *rows]
        display.wide_table(grid, "lr" + "r" * len(names), optional=max(len(names) - 2, 0))


def _show_maps(display: Display, result: Evaluation) -> None:
    """List all the maps if they are few, and otherwise the worst."""
    maps, names = result.per_map, list(result.metrics)[:_METRICS_PER_MAP]
    if not names or len(maps) < 2:
        return
    is_on_tubs = result.definition.engine == "tubs"
    heading, unit = ("tub", "stretches") if is_on_tubs else ("map", "episodes")
    if len(maps) > _MOST_MAPS_LISTED:
        if len(maps) == len(result.records) and "success" in result.metrics:
            return  # the failed episodes, which are listed, say as much
        sign = -1 if result.known_metrics[names[0]].higher_is_better is False else 1
        maps = [each for each in maps if names[0] in each.metrics]
        maps.sort(key=lambda each: sign * each.metrics[names[0]].mean)
        if maps[0].metrics[names[0]].mean == maps[-1].metrics[names[0]].mean:
            return
        maps, heading = maps[:_WORST_MAPS_LISTED], f"worst of {plural(result.maps, heading)}"
    rows = []
    for each in maps:
        first = each.records[0]
        label = first.scene + " (seen)" * (first.map in result.seen)
        rows.append((label, str(each.episodes), *(_cell(each, name) for name in names)))
    grid = [(heading, unit, *names), *rows]
    display.wide_table(grid, "lr" + "r" * len(names), optional=len(names) - 1)


def _cell(result: Evaluation, name: str) -> str:
    if (estimate := result.metrics.get(name)) is None:
        return ""
    if len(result.records) == 1:
        return number(estimate.mean)
    return f"{number(estimate.mean)} ({number_interval(estimate.summary(), estimate.mean)})"


def _conclusions(result: Comparison) -> list[str]:
    def names(direction: str) -> str:
        return ", ".join(name for name, x in result.metrics.items() if x.direction == direction)

    lines = [f"B is {word} in {names(word)}." for word in ("better", "worse") if names(word)]
    lines = lines or ["Neither is shown to be better, which does not show that they are equal."]
    needs = {name: x.episodes_needed for name, x in result.metrics.items() if x.episodes_needed}
    if needs:
        maps = ", with maps in proportion" if result.a[0].independent == "maps" else ""
        counts = ", ".join(f"{name} {count:,}" for name, count in needs.items())
        unit = "Stretches" if result.a[0].definition.engine == "tubs" else "Episodes"
        lines.append(f"{unit} that would settle differences of this size{maps}: {counts}.")
    unsettled = [
        name
        for name, x in result.metrics.items()
        if x.direction == "unclear" and x.difference and name not in needs
    ]
    if unsettled and result.draws > 1:
        hope = ", but more runs might" if len(result.a) + len(result.b) > 2 else ""
        lines.append(f"A million episodes would not settle {', '.join(unsettled)}{hope}.")
    return lines
