"""Continue a run that was stopped or killed."""

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

import hairpin
from hairpin.cli.commands.train import show_progress, show_result

if TYPE_CHECKING:
    from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run folder")


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    result = hairpin.resume(options.run, on_progress=partial(show_progress, display))
    return show_result(display, result)
