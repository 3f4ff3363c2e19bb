"""Continue a run that was stopped or killed."""

import argparse
from functools import partial
from typing import Any

import hairpin
from hairpin.cli.arguments import add_hardware_flags, add_trust_flag
from hairpin.cli.commands.train import exit_status, show_progress, show_result
from hairpin.cli.display import Display

__all__ = ["add_arguments", "exit_status", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run folder")
    add_hardware_flags(parser, "as the run began")
    add_trust_flag(parser)


def run(display: Display, **options: Any) -> dict[str, Any]:
    result = hairpin.resume(**options, on_progress=partial(show_progress, display))
    return show_result(display, result)
