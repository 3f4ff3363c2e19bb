"""Write one self-contained HTML page on a run, on several, or on a sweep."""

import argparse
from typing import Any

from hairpin.cli.arguments import add_trust_flag
from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", help="run folders or a sweep's, finished or not")
    add("--out", metavar="FILE", help="default: report.html in the run, or here for several runs")
    add_trust_flag(parser)


def run(display: Display, runs: list[str], out: str | None, trust_code: bool) -> dict[str, Any]:
    from hairpin.report.write import write_report

    page = write_report(runs, out, trust_code=trust_code)
    display.say(f"Report: {page}")
    return {"report": page, "runs": runs}
