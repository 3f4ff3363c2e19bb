"""Play a recorded episode again, exactly, as a video."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import accept_settings, add_trust_flag, whole_number
from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(parser)
    add = parser.add_argument
    sources = "a run (its latest evaluation, or else its validation), an evaluation, or records"
    add("run", metavar="RUN", help=sources)
    add("--episode", metavar="ID", type=whole_number, required=True, help="counted from 0")
    add("--agent", metavar="N", type=whole_number, help="to follow (default: the first to fail)")
    add("--video", metavar="FILE", help="the MP4 to write (default: beside the records)")
    add("--maps", metavar="PATH", nargs="+", help="where the maps are, if not where they were")
    add("--setup", metavar="SETUP", help="in place of the settings that the records hold")
    add_trust_flag(parser)


def run(display: Display, **options: Any) -> dict[str, Any]:
    result = hairpin.replay(**options)
    record, steps = result.record, len(result.record.actions)
    place = f" on {record.scene}" if record.scene else ""
    display.say(f"Episode {record.episode}{place} of {result.source}")
    ending = f"{record.outcome} after {steps:,} steps"
    if result.difference:
        display.say(
            f"Recorded by version {record.simulator} of the simulator: {ending}. It no longer "
            f"matches, as {result.difference}. The video shows the recorded actions."
        )
    else:
        display.say(f"Reproduced exactly: {ending}.")
    display.say(f"Video: {result.video}")
    facts = {name: getattr(record, name) for name in ("episode", "agent", "scene", "outcome")}
    facts |= {"simulator": record.simulator, "difference": result.difference}
    return {**facts, "steps": steps, "source": result.source, "video": result.video}
