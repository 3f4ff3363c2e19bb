"""Save learning curves with bands over seeds, or an episode's paths, as PDF, SVG or PNG."""

import argparse
from typing import Any

import hairpin
from hairpin.cli.arguments import add_group_flags, add_trust_flag, name_groups, whole_number
from hairpin.cli.display import Display
from hairpin.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    runs_help = "one method's seeds, or with --episode, runs, evaluations or records to overlay"
    add("runs", metavar="RUN", nargs="+", help=runs_help)
    add("--out", metavar="FILE", required=True, help="the figure to write")
    add_group_flags(parser, "RUN")
    metrics_help = "as logged, such as rollout/ep_rew_mean, with a panel each (default: success)"
    add("--metrics", metavar="NAME", nargs="+", default=[], help=metrics_help)
    add("--episode", metavar="ID", type=whole_number, help="draw its scene in place of curves")
    add("--agent", metavar="N", type=whole_number, help="draw only this agent's path, from close")
    add("--maps", metavar="PATH", nargs="+", help="where the maps are, if not where they were")
    add_trust_flag(parser)


def run(
    display: Display,
    runs: list[str],
    out: str,
    versus: list[list[str]] | None,
    names: list[str] | None,
    metrics: list[str],
    episode: int | None,
    **options: Any,
) -> dict[str, Any]:
    if episode is None:
        if options["agent"] is not None or options["maps"]:
            raise InputError("--agent and --maps are for a scene, which needs --episode.")
        groups = name_groups([runs, *(versus or ())], names)
        path = hairpin.plot_curves(groups, out, metrics=metrics)
    elif versus or metrics:
        raise InputError("--versus and --metrics are for curves, which have no --episode.")
    else:
        groups = name_groups([[each] for each in runs], names)
        path = hairpin.plot_episode({k: x[0] for k, x in groups.items()}, episode, out, **options)
    display.say(f"Figure: {path}")
    return {"figure": path, "runs": groups}
