"""Measure a policy on maps it has not seen, or by another suite."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import POLICY_HELP, add_evaluation_flags, whole_number
from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help=POLICY_HELP)
    add_evaluation_flags(parser, 'such as "success>=0.95"')
    search_help = "simulations of tree search a decision (default: none, or an AlphaZero run's)"
    parser.add_argument("--search", metavar="N", type=whole_number, help=search_help)
    parser.add_argument(
        "--submission", metavar="FILE", help="wosac: write the rollouts. POLICY may be such a file"
    )


def run(display: Display, **options: Any) -> dict[str, Any]:
    from hairpin.cli.results import show_evaluation

    result = hairpin.evaluate(**options, on_progress=display.count_episodes)
    outputs = {name: options[name] for name in ("video", "records", "submission")}
    return show_evaluation(display, result, outputs)


def exit_status(summary: dict[str, Any]) -> int:
    verdict = summary["verdict"]
    return 3 if verdict["required"] and verdict["outcome"] != "pass" else 0
