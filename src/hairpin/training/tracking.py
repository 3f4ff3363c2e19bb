"""Figures go to `metrics.jsonl` at once, and to the other trackers from a thread of their own."""

import logging
import math
import queue
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from hairpin.config.schema import Config
from hairpin.runs.folder import RunFolder
from hairpin.training.trackers import Entry, TensorBoard, Tracker, WeightsAndBiases

logger = logging.getLogger("hairpin")

_CLOSING_SECONDS = 60.0


class Tracking:
    """A tracker that is slow, fails or hangs holds up neither training nor the other trackers."""

    def __init__(self, run: RunFolder, config: Config) -> None:
        self.run = run
        self.mirrors: list[_Mirror] = []
        if config.trackers.tensorboard:
            earlier = run.read_metrics()
            self.mirrors.append(_Mirror("TensorBoard", lambda: TensorBoard(run, earlier)))
        if config.trackers.wandb:
            self.mirrors.append(_Mirror("Weights & Biases", lambda: WeightsAndBiases(run, config)))

    def log(
        self, steps: int, figures: Mapping[str, float], videos: Mapping[str, Path] | None = None
    ) -> None:
        """`steps` is of the weights that the figures describe, and may be in any order."""
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        self.run.log_metrics(steps, finite)
        for mirror in self.mirrors:
            if mirror.is_alive():
                mirror.entries.put(Entry(steps, finite, videos or {}))

    def close(self) -> None:
        for mirror in self.mirrors:
            mirror.entries.put(None)
        for mirror in self.mirrors:
            mirror.join(_CLOSING_SECONDS)
            if mirror.is_alive():
                logger.warning("%s did not finish in time, and may lack figures.", mirror.name)


class _Mirror(threading.Thread):
    """The only thread that touches its tracker."""

    def __init__(self, name: str, open_tracker: Callable[[], Tracker]) -> None:
        super().__init__(name=name, daemon=True)
        self.open_tracker, self.has_failed = open_tracker, False
        self.entries: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        try:
            tracker = self.open_tracker()
            while (entry := self.entries.get()) is not None:
                try:
                    tracker.log(entry)
                except Exception as error:  # noqa: BLE001 (the next entry may well get through)
                    self._complain(error)
            tracker.close()
        except Exception as error:  # noqa: BLE001
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if not self.has_failed:
            logger.warning("%s failed (%r). metrics.jsonl has every figure.", self.name, error)
        self.has_failed = True
