"""Sparing Python's collector of reference cycles its longest searches."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_may_freeze = False


def allow_freezing() -> None:
    """Say that this process is Hairpin's own, and not a user's program with objects of its own."""
    global _may_freeze
    _may_freeze = True
    atexit.register(gc.freeze)  # or Python spends half a second on tidying up before it exits


def freeze_objects() -> None:
    """Leave all present objects out of later searches. Cycles among them are never freed."""
    if _may_freeze:
        gc.freeze()


@contextmanager
def paused_collector() -> Iterator[None]:
    """Importing, parsing and compiling make objects that it would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
