"""Writing a comparison as Markdown, CSV or LaTeX, in each of which users' names stay text."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from hairpin.errors import InputError
from hairpin.evaluation.comparison import Difference
from hairpin.evaluation.statistics import Estimate, to_json
from hairpin.evaluation.table import ComparisonTable
from hairpin.files import write_atomically
from hairpin.runs.outputs import MAKER, check_output, one_line
from hairpin.runs.records import escape_cell

_ABSENT = "\N{EN DASH}"
_ARROWS = {True: " \N{UPWARDS ARROW}", False: " \N{DOWNWARDS ARROW}", None: ""}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # the text fonts of LaTeX's default encoding lack it
    "\N{UPWARDS ARROW}": r"$\uparrow$",
    "\N{DOWNWARDS ARROW}": r"$\downarrow$",
    "\N{MINUS SIGN}": "$-$",
}


def check_table_file(path: Path, other_outputs: Iterable[Path]) -> None:
    """Raise InputError now for a table that could not be written, or would replace something."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: the name of a table must end in {', '.join(_WRITERS)}.")
    if path.resolve() in map(Path.resolve, other_outputs):
        raise InputError(f"The table and another output cannot both be {path}.")
    check_output(path, "table")


def write_table(path: Path, table: ComparisonTable) -> None:
    text = _WRITERS[path.suffix.lower()](table)
    write_atomically(path, text.encode(errors="backslashreplace"))  # file names need not be Unicode


def table_rows(table: ComparisonTable, minus: str = "-") -> dict[str, list[str]]:
    """Give each metric its cells: the first policy's estimate, then each other's with its p."""
    rows, (first, *others) = {}, table.runs
    for metric, estimates in table.estimates.items():
        size = max(abs(each.mean) for each in estimates.values())
        decimals = 3 if size < 10 else 1
        cells = [_estimate_cell(estimates.get(first), decimals)]
        for name, comparison in zip(others, table.comparisons, strict=True):
            cells += [
                _estimate_cell(estimates.get(name), decimals),
                _p_cell(comparison.metrics.get(metric)),
            ]
        rows[metric] = [cell.replace("-", minus) for cell in cells]
    return rows


def describe_table(table: ComparisonTable) -> str:
    """Say what the intervals and the p-values mean."""
    first, tests = table.comparisons[0].a[0], sum(len(x.metrics) for x in table.comparisons)
    seeds = "runs and " * any(len(runs) > 1 for runs in table.runs.values())
    return (
        f"Means with 95 % intervals over {seeds}{first.independent}. Each p tests the difference "
        f"from {next(iter(table.runs))} on the same episodes, corrected by Holm's method for all "
        f"{tests} test{'s' * (tests != 1)}, and * marks those under 0.05."
    )


def _estimate_cell(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return _ABSENT
    mean, low, high = (f"{x:z.{decimals}f}" for x in (estimate.mean, estimate.low, estimate.high))
    return f"{mean} [{low}, {high}]" if math.isfinite(estimate.high - estimate.low) else mean


def _p_cell(found: Difference | None) -> str:
    if found is None:
        return _ABSENT
    p = "<0.001" if found.p_holm < 0.001 else f"{found.p_holm:.3f}"
    return p + "*" * (found.direction != "unclear")


def _grid(table: ComparisonTable) -> list[list[str]]:
    counts = {name: len(runs) for name, runs in table.runs.items()}
    first, *others = (f"{k} ({n} runs)" if n > 1 else k for k, n in counts.items())
    rows = table_rows(table, "\N{MINUS SIGN}").items()
    return [
        ["Metric", first, *(heading for name in others for heading in (name, "p"))],
        *([k + _ARROWS[table.known_metrics[k].higher_is_better], *cells] for k, cells in rows),
    ]


def _caption(table: ComparisonTable) -> str:
    first = table.comparisons[0].a[0]
    maps = f" on {first.maps:,} map{'s' * (first.maps != 1)}" * bool(first.maps)
    scope = f"Suite {first.suite}, {first.episodes:,} episode{'s' * (first.episodes != 1)}{maps}."
    return " ".join([scope, describe_table(table), *table.gaps])


def _markdown(table: ComparisonTable) -> str:
    def escape(text: str) -> str:
        # Not every dialect takes a backslash before every character, but all take an entity.
        text = re.sub(
            r"[&<>$~{@]|:(?=\w+:|//)", lambda found: f"&#{ord(found[0])};", one_line(text)
        )
        return re.sub(r"[\\`*|]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    heading, *rows = ([escape(cell) for cell in row] for row in _grid(table))
    rule = [":--", *["--:"] * (len(heading) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *rows)]
    return "\n".join([f"<!-- {MAKER} -->", "", *lines, "", escape(_caption(table)), ""])


def _latex(table: ComparisonTable) -> str:
    def escape(text: str) -> str:
        text = one_line(text).translate(str.maketrans(_LATEX))
        return re.sub(r"([-',])(?=\1)", r"\1{}", text)  # two in a row would join into one sign

    grid = _grid(table)
    heading, *rows = (" & ".join(map(escape, row)) + r" \\" for row in grid)
    return "\n".join(
        [
            rf"% {MAKER}. It needs \usepackage{{booktabs}}.",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{escape(_caption(table))}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}",
            *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{table}", ""),
        ]
    )


def _csv(table: ComparisonTable) -> str:
    """Write a row for each policy and metric, with numbers in full."""
    text = io.StringIO()
    writer, tested = csv.writer(text), ("difference", "low", "high", "p", "p_holm", "direction")
    headings = [f"difference_{name}" if name in ("low", "high") else name for name in tested]
    writer.writerow(["policy", "runs", "metric", "mean", "low", "high", *headings])
    for (name, runs), comparison in zip(
        table.runs.items(), [None, *table.comparisons], strict=True
    ):
        for metric, estimates in table.estimates.items():
            if name in estimates:
                found = comparison.metrics.get(metric) if comparison else None
                test = map((to_json(found) if found else {}).get, tested)
                numbers = estimates[name].summary().values()
                writer.writerow([escape_cell(name), len(runs), metric, *numbers, *test])
    return text.getvalue()


_WRITERS: dict[str, Callable[[ComparisonTable], str]] = {
    ".md": _markdown,
    ".csv": _csv,
    ".tex": _latex,
}
