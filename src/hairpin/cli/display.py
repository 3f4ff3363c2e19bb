"""Progress and messages on standard error, and results on standard output."""

import io
import logging
import sys
import threading
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

from hairpin import activity

logger = logging.getLogger("hairpin")

_PLAIN_INTERVAL, _LIVE_INTERVAL = 10.0, 0.25
_COLUMN_GAP = 3


class Display(logging.Handler):
    """Shows progress as a live bar on a terminal, and elsewhere as a plain line now and then.

    Nothing is read as markup, so users' names stay text. Rich is imported late, to keep `--help`
    quick.
    """

    def __init__(self, quiet: bool) -> None:
        """`quiet` leaves out results, which the caller will print as JSON."""
        from rich.console import Console

        super().__init__(logging.INFO)
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper):  # a console may lack a letter of a map's name
                stream.reconfigure(errors="backslashreplace")
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        self.errors = Console(stderr=True, soft_wrap=True, **plain)
        width = None if sys.stdout.isatty() else 200
        self.output = Console(quiet=quiet, width=width, **plain)
        self.bar: Any = None
        self.shows_activity, self.bar_lock = False, threading.RLock()
        self.drawn_at, self.logged_at = 0.0, time.monotonic()

    def __enter__(self) -> Self:
        self.level_before = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        activity.listeners.append(self._show_activity)
        return self

    def __exit__(self, *error: object) -> None:
        activity.listeners.remove(self._show_activity)
        self._clear()
        logger.removeHandler(self)
        logger.setLevel(self.level_before)

    def emit(self, record: logging.LogRecord) -> None:
        if not (self.bar and hasattr(record, "is_progress")):
            style = "yellow" if record.levelno >= logging.WARNING else None
            self.errors.print(record.getMessage(), style=style)

    def progress(self, share: float | None, text: str) -> None:
        """Without a `share`, the bar only shows that work is going on."""
        with self.bar_lock:  # The simulator's threads report on compiling.
            self.shows_activity = False
            self._draw(share, text)

    def _show_activity(self, share: float | None, text: str) -> None:
        with self.bar_lock:
            if text:
                self._draw(share, text)
            elif self.shows_activity:
                self._clear()
            self.shows_activity = bool(text)

    def _draw(self, share: float | None, text: str) -> None:
        now = time.monotonic()
        if self.errors.is_terminal and now - self.drawn_at >= _LIVE_INTERVAL:
            self.drawn_at = now
            if self.bar is None:
                from rich.progress import BarColumn, Progress, TextColumn

                columns = BarColumn(12), TextColumn("{task.description}", markup=False)
                self.bar = Progress(
                    *columns, console=self.errors, transient=True, auto_refresh=False
                )
                self.bar.add_task("", total=1)
                self.bar.start()
            self.bar.tasks[0].total = None if share is None else 1
            self.bar.update(self.bar.task_ids[0], completed=share, description=text, refresh=True)
        if now - self.logged_at >= _PLAIN_INTERVAL:
            self.logged_at = now
            percent = "..." if share is None else f"{100 * share:3.0f} %"
            logger.info("%5s  %s", percent, text, extra={"is_progress": True})

    def count_episodes(self, done: int, count: int) -> None:
        self.progress(done / count, f"{done}/{count} episodes")

    def say(self, text: str) -> None:
        self._clear()
        self.output.print(text, soft_wrap=True)

    def table(self, grid: Sequence[Sequence[str]], align: str) -> None:
        """Print a `grid` that starts with its headings. `align` has `l` or `r` for each column."""
        from rich import box
        from rich.table import Table
        from rich.text import Text

        self._clear()
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for heading, side in zip(grid[0], align, strict=True):
            table.add_column(Text(heading), justify="left" if side == "l" else "right")
        for row in grid[1:]:
            table.add_row(*map(Text, row))
        self.output.print(table)

    def wide_table(self, grid: Sequence[Sequence[str]], align: str, optional: int = 0) -> None:
        """Print a table without wrapping or cutting any number to fit a narrow terminal.

        Columns that do not fit go to a further table, unless they are among the last `optional`.
        """
        widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*grid, strict=True)]
        fit = max(sum(total - 1 <= self.output.width for total in accumulate(widths)), 2)
        self.table([row[:fit] for row in grid], align[:fit])
        if fit < len(widths) - optional:
            self.wide_table([[row[0], *row[fit:]] for row in grid], "l" + align[fit:], optional)

    def _clear(self) -> None:
        if self.bar is not None:
            self.bar.stop()
            self.bar = None
