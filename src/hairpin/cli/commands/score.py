"""Work out metrics, such as your own, from episodes that were recorded earlier."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import add_trust_flag
from hairpin.cli.commands.eval import exit_status
from hairpin.cli.display import Display

__all__ = ["add_arguments", "exit_status", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source", metavar="RECORDS", help="a run (its latest evaluation), an evaluation, or records"
    )
    add("--suite", metavar="NAME", help="or a TOML file, for its metrics and rules")
    rule_help = "as for `hairpin eval`. Repeatable"
    add("--require", metavar="RULE", action="append", default=[], help=rule_help)
    add("--maps", metavar="PATH", nargs="+", help="where the maps are, if not where they were")
    add("--records", metavar="FILE", help="write the records with their new totals here")
    add_trust_flag(parser)


def run(display: Display, **options: Any) -> dict[str, Any]:
    from hairpin.cli.results import show_evaluation

    result = hairpin.score(**options, on_progress=display.count_episodes)
    return show_evaluation(display, result, {"records": options["records"]})
