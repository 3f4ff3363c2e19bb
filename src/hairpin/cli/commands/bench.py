"""Measure speed on this machine."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = "camera, lidar, vector, search, training (by default, all of those), "
    add("name", metavar="NAME", nargs="?", help=names + "video, serve, workers or background")
    lengths = "for each sensor; training takes 6 times this, workers 24 and background 72"
    add("--seconds", metavar="S", type=float, default=5.0, help=lengths)


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    from hairpin.experiment.benchmarks import run_benchmarks

    figures = run_benchmarks(options.name, options.seconds)
    rows = [(x.name, f"{x.value:,.{0 if x.value >= 100 else 1}f}", x.unit) for x in figures]
    display.table(("benchmark", "result", ""), rows, "lrl")
    return {"benchmarks": {x.name: {"value": x.value, "unit": x.unit} for x in figures}}
