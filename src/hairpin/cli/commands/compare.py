"""Run policies on the same episodes, and test how each differs from the first."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import (
    POLICY_HELP,
    add_evaluation_flags,
    add_group_flags,
    name_groups,
    whole_number,
)
from hairpin.cli.commands.eval import exit_status
from hairpin.cli.display import Display
from hairpin.errors import InputError

__all__ = ["add_arguments", "exit_status", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policies", metavar="POLICY", nargs="+", help=f"A, B and any more, each {POLICY_HELP}")
    add_group_flags(parser, "POLICY")
    add(
        "--metrics", metavar="NAME", nargs="+", default=[], help="to compare (default: the suite's)"
    )
    add("--table", metavar="FILE", help="write the results as a table: .md, .csv or .tex")
    example_rule = 'on the difference B - A, such as "success>=-0.02"'
    add_evaluation_flags(parser, example_rule, "; one a side, named with -a and -b")
    search_help = "simulations of tree search a decision for all, or for A and B as in 0,32"
    add("--search", metavar="N", type=_one_or_more, help=search_help)


def _one_or_more(text: str) -> int | list[int]:
    return [whole_number(each) for each in text.split(",")] if "," in text else whole_number(text)


def run(
    display: Display,
    policies: list[str],
    versus: list[list[str]] | None,
    names: list[str] | None,
    **options: Any,
) -> dict[str, Any]:
    from hairpin.cli.results import show_comparison, show_table

    groups = [policies, *versus] if versus else [[policy] for policy in policies]
    if len(groups) < 2:
        raise InputError(
            "Name two policies or more, or several a side as in: A1 A2 --versus B1 B2."
        )
    named = name_groups(groups, names)
    result = hairpin.compare_all(named, **options, on_progress=display.count_episodes)
    if len(groups) == 2:
        summary = show_comparison(display, result.comparisons[0])
    else:
        summary = show_table(display, result)
    if options["table"]:
        display.say(f"Table: {options['table']}")
    return summary
