"""Search scenarios for a policy's failures, and write each as a file."""

import argparse
from typing import Any

from hairpin.cli.arguments import POLICY_HELP, accept_settings, add_trust_flag, whole_number
from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(parser)
    add = parser.add_argument
    add("policy", metavar="POLICY", help=POLICY_HELP)
    add("--out", metavar="DIR", required=True, help="a new folder for failures, videos and a page")
    maps_help = "scenarios, logged scenes or towns (default: the library of scenarios)"
    add("--maps", metavar="PATH", nargs="+", help=maps_help)
    add("--episodes", metavar="N", type=whole_number, default=3000, help="default: 3000")
    add("--seed", metavar="N", type=whole_number, default=0, help="default: 0")
    sampler_help = "search by differential evolution (the default), or draw at random"
    add("--sampler", choices=("evolution", "random"), default="evolution", help=sampler_help)
    videos_help = "at most this many, for the kinds with the hardest impacts (default: 24)"
    add("--videos", metavar="N", type=whole_number, default=24, help=videos_help)
    add("--conditioning", metavar="NAME", help="the driving style asked of it (default: safe)")
    add("--setup", metavar="SETUP", help="a preset or TOML file in place of the policy's own")
    add_trust_flag(parser)


def run(display: Display, **options: Any) -> dict[str, Any]:
    from hairpin.evaluation.stress import stress
    from hairpin.report.stress import write_stress_page

    result = stress(**options, on_progress=display.count_episodes)
    summary: dict[str, Any] = result.summary() | {"page": str(write_stress_page(result))}
    count, episodes = len(result.failures), summary["episodes"]
    display.say(f"{result.policy}: {count:,} different failures in {episodes:,} episodes")
    columns, rows = ("episodes", "failures", "copies", "unavoidable"), []
    for row in sorted(summary["scenarios"], key=lambda each: -each["failures"])[:20]:
        kinds = ", ".join(kind for name, kind in result.kinds if name == row["name"])
        rows.append((row["name"], *(str(row[name]) for name in columns), kinds))
    display.wide_table([("scenario", *columns, "kinds"), *rows], "lrrrrl", optional=1)
    for note in result.notes:
        display.say(note)
    display.say(f"Failures and videos: {result.out}\nPage: {summary['page']}")
    return summary
