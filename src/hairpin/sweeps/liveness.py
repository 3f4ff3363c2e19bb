"""Telling dead workers from live ones, without comparing different machines' clocks."""

import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from hairpin.sweeps.ledger import Attempt


class Presence:
    """A worker holds a lock for as long as it lives, and counts up a beat on each of its jobs.

    The lock answers at once, but shared folders cannot be trusted to show it to other machines.
    They watch the beat.
    """

    def __init__(self, folder: Path, lost_seconds: float) -> None:
        self.folder, self.lost_seconds = folder, lost_seconds
        self.worker, self.machine = uuid.uuid4().hex, platform.node()
        self.dead: set[str] = set()
        self.heard: dict[tuple[str, int], tuple[object, float]] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        with filelock.FileLock(self.folder / self.worker):
            yield
        (self.folder / self.worker).unlink(missing_ok=True)

    def has_lost(self, attempt: Attempt) -> bool:
        """Whether the worker of a running attempt, which has just been read, is dead."""
        if attempt.worker == self.worker or attempt.worker in self.dead:
            return attempt.worker in self.dead
        lock = self.folder / attempt.worker
        if attempt.machine == self.machine and lock.exists():
            with suppress(filelock.Timeout), filelock.FileLock(lock, blocking=False):
                self.dead.add(attempt.worker)  # on some systems, trying the lock removes it
            return attempt.worker in self.dead
        key, beat, now = (attempt.job, attempt.count), attempt.facts.get("beat"), time.monotonic()
        if key not in self.heard or self.heard[key][0] != beat:
            self.heard[key] = beat, now
        return now - self.heard[key][1] > self.lost_seconds
