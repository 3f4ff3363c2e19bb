"""Run two policies on the same episodes, and test how the second differs from the first."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import POLICY_HELP, add_evaluation_flags, whole_number
from hairpin.cli.commands.eval import exit_status
from hairpin.cli.display import Display
from hairpin.errors import InputError

__all__ = ["add_arguments", "exit_status", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policies", metavar="POLICY", nargs="+", help=f"A and B, each {POLICY_HELP}")
    add("--versus", metavar="POLICY", nargs="+", help="B's runs. Those before are then all A's")
    example_rule = 'on the difference B - A, such as "success>=-0.02"'
    add_evaluation_flags(parser, example_rule, "; one a side, named with -a and -b")
    search_help = "simulations of tree search a decision for both, or for A and B as in 0,32"
    add("--search", metavar="N", type=_one_or_two, help=search_help)


def _one_or_two(text: str) -> int | list[int]:
    return [whole_number(each) for each in text.split(",")] if "," in text else whole_number(text)


def run(
    display: Display, policies: list[str], versus: list[str] | None, **options: Any
) -> dict[str, Any]:
    from hairpin.cli.results import show_comparison

    if not versus and len(policies) != 2:
        raise InputError("Name two policies, or several a side as in: A1 A2 --versus B1 B2.")
    a, b = (policies, versus) if versus else policies
    result = hairpin.compare(a, b, **options, on_progress=display.count_episodes)
    return show_comparison(display, result)
