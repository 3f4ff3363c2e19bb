"""Search for good settings, and test the best against the unswept setup."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import SETTINGS_HELP, accept_settings, add_trust_flag, whole_number
from hairpin.cli.display import Display

_TRIALS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(parser, f"The same command resumes a sweep, or joins it. {SETTINGS_HELP}")
    add = parser.add_argument
    add("file", metavar="FILE", help="a TOML file that names the setup and the parameters")
    add("--out", metavar="DIR", help="the sweep's folder (default: runs/ and the file's name)")
    add("--parallel", metavar="N", type=whole_number, help="runs at once (default: by the cores)")
    add("--storage", metavar="URL", help="an SQL database, for machines that share no folder")
    add_trust_flag(parser)


def run(display: Display, file: str, **options: Any) -> dict[str, Any]:
    from hairpin.report.sweep import finding, gaps, notes, tally

    def on_progress(done: int, total: int) -> None:
        display.progress(done / total, f"{done} of {total} jobs")

    summary = hairpin.sweep(file, **options, on_progress=on_progress).summary()
    _show_leaderboard(display, summary)
    for line in f"Trials: {tally(summary)}.", finding(summary), *gaps(summary), *notes(summary):
        display.say(line)
    if summary["champion"]:
        display.say(f"Champion: {summary['champion']}\nTo train it again: {summary['command']}")
    if not summary["finished"]:
        display.say("Stopped. The same command goes on from here.")
    display.say(f"Report: {summary['report']}")
    return summary


def exit_status(summary: dict[str, Any]) -> int:
    is_tested = summary["test"] and not summary["test"]["error"]
    return int(summary["finished"] and not is_tested)


def _show_leaderboard(display: Display, summary: dict[str, Any]) -> None:
    from hairpin.report.wording import number, setting

    retrained = {each["trial"]: each["value"] for each in summary["finals"]}
    unswept = {key: each["unswept"] for key, each in summary["parameters"].items()}
    ranked = sorted((x for x in summary["trials"] if x["rank"]), key=lambda x: x["rank"])
    lines = [(x["number"], x["value"], x["params"]) for x in ranked[:_TRIALS_SHOWN]]
    grid = [["trial", summary["metric"], "on fresh seeds", *unswept]]
    for trial, value, params in [*lines, (None, None, unswept)]:
        scores = ("" if x is None else number(x) for x in (value, retrained.get(trial)))
        name = "unswept" if trial is None else str(trial)
        grid.append([name, *scores, *(setting(params[key]) for key in unswept)])
    if ranked:
        display.wide_table(grid, "l" + "r" * (len(unswept) + 2))
