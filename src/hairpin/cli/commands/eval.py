"""Measure a policy on maps it has not seen."""

import argparse
import math
from typing import TYPE_CHECKING, Any

import hairpin
from hairpin.cli.arguments import SETTINGS_HELP, add_trust_flag, whole_number

if TYPE_CHECKING:
    from hairpin.cli.display import Display
    from hairpin.evaluation.result import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = SETTINGS_HELP
    parser.set_defaults(overrides={})
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a run folder, a checkpoint, or builtin:NAME")
    add("--suite", metavar="NAME", default="unseen", help="default: unseen")
    add("--maps", metavar="PATH", nargs="+", help="default: the run's test maps, or generated ones")
    add("--episodes", metavar="N", type=whole_number, help="default: evaluation.episodes")
    add("--seed", metavar="N", type=whole_number, default=0, help="of the episodes (default: 0)")
    add("--setup", metavar="SETUP", help="a preset or TOML file in place of the policy's own")
    add("--env", metavar="ID", help="a Gymnasium environment in place of the policy's own")
    add("--records", metavar="FILE", help="write the episode records here, as JSON Lines")
    add("--video", metavar="FILE", help="write an MP4 of the first failures and the first success")
    add_trust_flag(parser)


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    names = "suite maps episodes seed setup env overrides records video trust_code"
    result = hairpin.evaluate(
        options.policy,
        **{name: getattr(options, name) for name in names.split()},
        on_progress=lambda done, count: display.progress(done / count, f"{done}/{count} episodes"),
    )
    _show(display, result)
    if options.video:
        display.say(f"Video: {options.video}")
    return {**result.summary(), "video": options.video}


def _show(display: "Display", result: "Evaluation") -> None:
    from hairpin.evaluation.metrics import METRICS

    maps = f" on {result.maps} map{'s' * (result.maps > 1)}" if result.maps else ""
    speed = f"{result.seconds:.0f} s, {result.steps_per_second:,.0f} steps/s"
    display.say(f"{result.policy}: {result.episodes:,} episodes{maps} ({speed})")
    rows = []
    for name, figure in result.metrics.items():
        digits = 3 if abs(figure.mean) < 10 else 1
        mean, low, high = (f"{x:.{digits}f}" for x in (figure.mean, figure.low, figure.high))
        interval = f"{low} to {high}" if math.isfinite(figure.low) else "unknown"
        rows.append((name, mean, interval, METRICS[name].meaning))
    display.table(("metric", "mean", "95 % interval", ""), rows, "lrrl")
    display.say("Outcomes: " + ", ".join(f"{n} {name}" for name, n in result.outcomes.items()))
    for note in result.notes:
        display.say(note)
