"""Ctrl-C, SIGTERM and SIGHUP all ask a run to stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_ASKED = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Turn a signal to stop into an event, to be acted on at a safe moment.

    A second Ctrl-C or SIGTERM has its usual effect. A terminal that closes may hang up twice.
    """
    requested = threading.Event()
    usual = {number: signal.getsignal(number) for number in _ASKED}

    def request(number: int, frame: FrameType | None) -> None:
        requested.set()
        for each, handler in usual.items():
            signal.signal(each, handler)

    with _handle_signals(request):
        yield requested


@contextmanager
def immediate_interrupts() -> Iterator[None]:
    """Make every signal to stop raise KeyboardInterrupt, as Ctrl-C does."""
    with _handle_signals(signal.default_int_handler):
        yield


@contextmanager
def _handle_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Outside the main thread, Python delivers no signals. Under nohup, SIGHUP stays ignored."""
    numbers = [*_ASKED]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    in_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, before in usual.items():
            signal.signal(number, before)
