"""The flags and the printing that `eval` and `compare` share."""

import argparse
import json
import math
import textwrap
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from hairpin.cli.arguments import (
    SETTINGS_HELP,
    add_convention_flag,
    add_env_flag,
    add_hardware_flags,
    add_trust_flag,
    whole_number,
)

if TYPE_CHECKING:
    from hairpin.cli.display import Display
    from hairpin.evaluation.result import Evaluation
    from hairpin.evaluation.verdict import Verdict

POLICY_HELP = "a run folder, a checkpoint, an SB3 zip, or builtin:NAME"
_COLUMN_GAP, _DIGITS_SHOWN, _LONGEST_OVERRIDES = 3, 16, 2000
_OPTIONS = (
    "suite maps routes episodes seed conditioning setup env search convention device workers "
    "overrides require records video trust_code"
)


def add_evaluation_flags(
    parser: argparse.ArgumentParser, example_rule: str, file_note: str = ""
) -> None:
    parser.epilog = SETTINGS_HELP
    parser.set_defaults(overrides={})
    add = parser.add_argument
    add("--suite", metavar="NAME", default="unseen", help="or a TOML file (default: unseen)")
    add("--maps", metavar="PATH", nargs="+", help="default: the run's test or held-out maps")
    add("--routes", metavar="FILE", help="CARLA routes for --suite routes (default: generated)")
    episodes_help = "default: evaluation.episodes, or one for each map if that is more"
    add("--episodes", metavar="N", type=whole_number, help=episodes_help)
    add("--seed", metavar="N", type=whole_number, default=0, help="of the episodes (default: 0)")
    add("--conditioning", metavar="NAME", help="the driving style asked of a traffic policy")
    add("--setup", metavar="SETUP", help="a preset or TOML file in place of the policy's own")
    add_env_flag(parser)
    rule_help = f"{example_rule}. Exit status 3 unless its whole interval meets it. Repeatable"
    add("--require", metavar="RULE", action="append", default=[], help=rule_help)
    records_help = "write the episode records here, as JSON Lines or .csv"
    add("--records", metavar="FILE", help=records_help + file_note)
    video_help = "write an MP4 of the first failures and the first success"
    add("--video", metavar="FILE", help=video_help + file_note)
    add_convention_flag(parser)
    add_hardware_flags(parser)
    parser.set_defaults(workers=1)
    add_trust_flag(parser)


def evaluation_options(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    def on_progress(done: int, count: int) -> None:
        display.progress(done / count, f"{done}/{count} episodes")

    given = {name: getattr(options, name) for name in _OPTIONS.split()}
    return given | {"on_progress": on_progress}


def verdict_status(summary: dict[str, Any]) -> int:
    verdict = summary["verdict"]
    return 3 if verdict["required"] and verdict["outcome"] != "pass" else 0


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def scope(summary: dict[str, Any]) -> str:
    maps = f" on {counted(summary['maps'], 'map')}" if summary["maps"] else ""
    speed = f"{summary['seconds']:.0f} s, {summary['steps_per_second']:,.0f} steps/s"
    return f"suite {summary['suite']}, {counted(summary['episodes'], 'episode')}{maps} ({speed})"


def number(value: float, like: float | None = None, sign: str = "") -> str:
    """With the decimals that suit a figure the size of `like`."""
    return f"{value:{sign}z.{3 if abs(value if like is None else like) < 10 else 1}f}"


def interval(low: float, high: float, like: float, sign: str = "") -> str:
    if not math.isfinite(high - low):
        return "unknown"
    return f"{number(low, like, sign)} to {number(high, like, sign)}"


def show_table(
    display: "Display", grid: Sequence[Sequence[str]], align: str, optional: int = 0
) -> None:
    """`grid` starts with its headings. No figure is wrapped or cut to fit a narrow terminal.

    Columns that do not fit go to a further table, unless they are among the last `optional`.
    """
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*grid, strict=True)]
    fit = max(sum(total - 1 <= display.output.width for total in accumulate(widths)), 2)
    headings, *rows = (row[:fit] for row in grid)
    display.table(headings, rows, align[:fit])
    if fit < len(widths) - optional:
        show_table(display, [[row[0], *row[fit:]] for row in grid], "l" + align[fit:], optional)


def show_origin(display: "Display", result: "Evaluation", label: str = "") -> None:
    """Say which weights were tested, and what was changed for the test."""
    if result.weights_sha256:
        display.say(f"Weights{label}: sha256 {result.weights_sha256[:_DIGITS_SHOWN]}")
    if result.overrides:
        changes = (
            f"{k} = {json.dumps(x, ensure_ascii=False)}" for k, x in result.overrides.items()
        )
        display.say(f"Overrides{label}: {textwrap.shorten(', '.join(changes), _LONGEST_OVERRIDES)}")


def show_verdict(
    display: "Display", verdict: "Verdict", subject: str = "", notes: Sequence[str] = ()
) -> None:
    """Those of the `notes` that are gaps come last, as the reasons for the verdict."""
    for note in notes:
        if not (verdict.estimates and note in verdict.gaps):
            display.say(note)
    if not verdict.estimates:
        return
    basis = "" if verdict.required else ", by the suite's thresholds"
    display.say(f"Verdict{basis}: {verdict.outcome}")
    for gap in verdict.gaps:
        display.say(f"  {gap}")
    part = " on what was driven" * bool(verdict.gaps)
    for rule, figure in verdict.estimates.items():
        outcome, why = rule.judge(figure), "no episode gave this figure"
        if figure is not None:
            why = f"interval {interval(figure.low, figure.high, figure.mean)}"
        display.say(f"  {subject}{rule}: {outcome}{part} ({why})")
