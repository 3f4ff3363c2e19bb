"""Measure speed on this machine."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", help="camera, lidar, vector or training (default: all)")
    add("--seconds", type=float, default=5.0, help="for each sensor; training takes 6 times this")


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    from hairpin.experiment.benchmarks import run_benchmarks

    figures = run_benchmarks(options.name, options.seconds)
    rows = [(figure.name, f"{figure.value:,.0f}", figure.unit) for figure in figures]
    display.table(("benchmark", "result", ""), rows, "lrl")
    return {"benchmarks": {x.name: {"value": x.value, "unit": x.unit} for x in figures}}
