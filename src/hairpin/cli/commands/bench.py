"""Measure speed on this machine."""

import argparse
from pathlib import Path
from typing import Any

from hairpin.cli.display import Display

_NAMES = (
    "a sensor (camera, lidar, vector, points, birdview), a preset's learner (race, traffic, "
    "imitate, residual, alphazero), search, realism, startup, scaling or peers: by default, all "
    "of those; or compile, background, video, serve, live, laps or workers"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", help=_NAMES)
    lengths = "for each measurement, once it is set up; by default a few, or minutes for background"
    add("--seconds", metavar="S", type=float, help=lengths)
    add("--maps", metavar="PATH", nargs="+", default=(), help="for a sensor, in place of generated")
    add("--onnx", metavar="FILE", type=Path, help="for laps: a pilot from `hairpin export`")


def run(display: Display, **options: Any) -> dict[str, Any]:
    from hairpin.bench import run_benchmarks

    results = run_benchmarks(**options)
    rows = [(x.name, f"{x.value:,.{(x.value < 100) + (x.value < 10)}f}", x.unit) for x in results]
    display.table([("benchmark", "result", ""), *rows], "lrl")
    return {"benchmarks": {x.name: {"value": x.value, "unit": x.unit} for x in results}}
