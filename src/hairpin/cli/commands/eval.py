"""Measure a policy on maps it has not seen, or by another suite."""

import argparse
from typing import TYPE_CHECKING, Any

import hairpin
from hairpin.cli import judging
from hairpin.cli.arguments import whole_number
from hairpin.cli.judging import counted, interval, number

if TYPE_CHECKING:
    from hairpin.cli.display import Display
    from hairpin.evaluation.result import Evaluation

_MOST_MAPS_LISTED, _WORST_MAPS_LISTED, _METRICS_PER_MAP = 20, 5, 3

exit_status = judging.verdict_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help=judging.POLICY_HELP)
    judging.add_evaluation_flags(parser, 'such as "success>=0.95"')
    search_help = "simulations of tree search a decision (default: none, or an AlphaZero run's)"
    parser.add_argument("--search", metavar="N", type=whole_number, help=search_help)
    parser.add_argument(
        "--submission", metavar="FILE", help="wosac: write the rollouts. POLICY may be such a file"
    )


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    given = judging.evaluation_options(options, display)
    result = hairpin.evaluate(options.policy, submission=options.submission, **given)
    summary = result.summary()
    display.say(f"{result.policy}: {judging.scope(summary)}")
    judging.show_origin(display, result)
    _show_metrics(display, result)
    _show_maps(display, result)
    if result.definition.engine == "episodes":
        display.say("Outcomes: " + ", ".join(f"{n} {name}" for name, n in result.outcomes.items()))
    if failed := sorted({each.episode for each in result.records if each.success is False}):
        more = f" and {len(failed) - 10} more" if len(failed) > 10 else ""
        display.say(f"Failed episodes: {', '.join(map(str, failed[:10]))}{more}")
    if result.independent == "maps" and result.maps < result.episodes:
        display.say("Episodes that share a map count as one draw, so more maps narrow intervals.")
    if absent := [name for name in result.definition.metrics if name not in result.metrics]:
        display.say(f"Not measured, as these episodes give no figure: {', '.join(absent)}.")
    if options.video:
        display.say(f"Video: {options.video}")
    if options.records:
        display.say(f"Records: {options.records}")
    if options.submission:
        display.say(f"Submission: {options.submission}")
    judging.show_verdict(display, result.verdict, notes=result.notes)
    return summary


def _show_metrics(display: "Display", result: "Evaluation") -> None:
    from hairpin.evaluation.metrics import METRICS

    beside = {"training maps": result.training_maps} if result.training_maps else {}
    beside |= result.baselines
    rows = []
    for name, figure in result.metrics.items():
        own = number(figure.mean), interval(figure.low, figure.high, figure.mean)
        others = [_cell(each, name) for each in beside.values()]
        if result.deviations:
            others.insert(0, number(result.deviations[name]) if name in result.deviations else "")
        rows.append((name, *own, *others, METRICS[name].meaning))
    figures = "mean", "95 % interval", *["scenes' SD"] * bool(result.deviations), *beside
    grid = [("metric", *figures, ""), *rows]
    judging.show_table(display, grid, f"l{'r' * len(figures)}l", optional=1)


def _show_maps(display: "Display", result: "Evaluation") -> None:
    """All the maps if they are few, and otherwise the worst."""
    from hairpin.evaluation.metrics import METRICS

    maps, names = result.per_map, list(result.metrics)[:_METRICS_PER_MAP]
    if not names or len(maps) < 2:
        return
    heading = "map"
    if len(maps) > _MOST_MAPS_LISTED:
        if len(maps) == len(result.records) and "success" in result.metrics:
            return  # the failed episodes, which are listed, say as much
        sign = -1 if METRICS[names[0]].higher_is_better is False else 1
        maps = [each for each in maps if names[0] in each.metrics]
        maps.sort(key=lambda each: sign * each.metrics[names[0]].mean)
        if maps[0].metrics[names[0]].mean == maps[-1].metrics[names[0]].mean:
            return
        maps, heading = maps[:_WORST_MAPS_LISTED], f"worst of {counted(result.maps, 'map')}"
    rows = []
    for each in maps:
        first = each.records[0]
        label = first.scene + " (seen)" * (first.map in result.seen)
        rows.append((label, str(each.episodes), *(_cell(each, name) for name in names)))
    grid = [(heading, "episodes", *names), *rows]
    judging.show_table(display, grid, "lr" + "r" * len(names), optional=len(names) - 1)


def _cell(result: "Evaluation", name: str) -> str:
    if (figure := result.metrics.get(name)) is None:
        return ""
    if len(result.records) == 1:
        return number(figure.mean)
    return f"{number(figure.mean)} ({interval(figure.low, figure.high, figure.mean)})"
