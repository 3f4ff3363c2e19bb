"""Saying what a long wait is for, such as reading maps, to whoever shows progress."""

from collections.abc import Callable

listeners: list[Callable[[float | None, str], None]] = []
"""Each is told the share that is done, or None if unknown, and a text that is empty at the end."""


def report_activity(text: str, share: float | None = None) -> None:
    for listener in listeners:
        listener(share, text)


def end_activity() -> None:
    report_activity("")
