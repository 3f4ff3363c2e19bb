"""Run two policies on the same episodes, and test how the second differs from the first."""

import argparse
from typing import TYPE_CHECKING, Any

import hairpin
from hairpin.cli import judging
from hairpin.cli.arguments import whole_number
from hairpin.cli.judging import interval, number
from hairpin.errors import InputError

if TYPE_CHECKING:
    from hairpin.cli.display import Display
    from hairpin.evaluation.comparison import Comparison, Difference

exit_status = judging.verdict_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policies", metavar="POLICY", nargs="+", help=f"A and B, each {judging.POLICY_HELP}")
    add("--versus", metavar="POLICY", nargs="+", help="B's runs. Those before are then all A's")
    example_rule = 'on the difference B - A, such as "success>=-0.02"'
    judging.add_evaluation_flags(parser, example_rule, "; one a side, named with -a and -b")
    search_help = "simulations of tree search a decision for both, or for A and B as in 0,32"
    add("--search", metavar="N", type=_one_or_two, help=search_help)


def _one_or_two(text: str) -> int | list[int]:
    return [whole_number(each) for each in text.split(",")] if "," in text else whole_number(text)


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    if not options.versus and len(options.policies) != 2:
        raise InputError("Name two policies, or several a side as in: A1 A2 --versus B1 B2.")
    a, b = (options.policies, options.versus) if options.versus else options.policies
    result = hairpin.compare(a, b, **judging.evaluation_options(options, display))
    summary = result.summary()
    display.say(f"A: {', '.join(summary['a'])}\nB: {', '.join(summary['b'])}")
    display.say(f"Both on {judging.scope(summary)}")
    for run in (*result.a, *result.b):
        judging.show_origin(display, run, f" of {run.policy}")
    headings = "metric", "A", "B", "B - A", "change", "95 % interval", "p", "Holm p", "B is"
    rows = [_row(*item) for item in result.metrics.items()]
    judging.show_table(display, [headings, *rows], "lrrrrrrrl")
    for line in _conclusions(result):
        display.say(line)
    judging.show_verdict(display, result.verdict, "B - A in ", result.notes)
    return summary


def _row(name: str, x: "Difference") -> list[str]:
    size = max(abs(x.a), abs(x.b))
    figures = number(x.a, size), number(x.b, size), number(x.difference, size, "+")
    change = "" if x.percent is None else f"{x.percent:+z.1f} %"
    p_values = ["<0.001" if p < 0.001 else f"{p:.3f}" for p in (x.p, x.p_holm)]
    return [name, *figures, change, interval(x.low, x.high, size, "+"), *p_values, x.direction]


def _conclusions(result: "Comparison") -> list[str]:
    def names(direction: str) -> str:
        return ", ".join(name for name, x in result.metrics.items() if x.direction == direction)

    lines = [f"B is {word} in {names(word)}." for word in ("better", "worse") if names(word)]
    lines = lines or ["Neither is shown to be better, which does not show that they are equal."]
    needs = {name: x.episodes_needed for name, x in result.metrics.items() if x.episodes_needed}
    if needs:
        maps = ", with maps in proportion" if result.a[0].independent == "maps" else ""
        counts = ", ".join(f"{name} {count:,}" for name, count in needs.items())
        lines.append(f"Episodes that would settle differences of this size{maps}: {counts}.")
    unsettled = [
        name
        for name, x in result.metrics.items()
        if x.direction == "unclear" and x.difference and name not in needs
    ]
    if unsettled and result.draws > 1:
        hope = ", but more runs might" if len(result.a) + len(result.b) > 2 else ""
        lines.append(f"A million episodes would not settle {', '.join(unsettled)}{hope}.")
    return lines
