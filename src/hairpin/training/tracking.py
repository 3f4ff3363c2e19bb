"""Metrics go to `metrics.jsonl` at once, and to TensorBoard and wandb from threads of their own."""

import logging
import math
import os
import queue
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from hairpin.config.schema import Config, TrackerSettings
from hairpin.extras import require_extra
from hairpin.runs.folder import RunFolder
from hairpin.sharing import redact

logger = logging.getLogger("hairpin")

_CLOSING_SECONDS = 60.0
_ELAPSED = "time/time_elapsed"
_FLUSH_SECONDS = 2.0
# Left alone, wandb uploads the command line, paths, host name, console output, code, git remote and
# installed packages. Gathering them also takes processor time, and asks hosts that nobody named.
_PRIVATE_SETTINGS: dict[str, Any] = {
    "console": "off",
    "host": "",
    "program": "hairpin",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "symlink": False,
    "x_save_requirements": False,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
}


class Entry(NamedTuple):
    steps: int
    metrics: Mapping[str, float]
    videos: Mapping[str, Path]


def check_trackers(settings: TrackerSettings) -> None:
    if settings.wandb:
        require_extra("wandb", "trackers.wandb")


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
        self, steps: int, metrics: Mapping[str, float], videos: Mapping[str, Path] | None = None
    ) -> None:
        """`steps` is of the weights that the metrics describe, and may be in any order."""
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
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
                logger.warning("%s did not finish in time, and may lack metrics.", mirror.name)


class _Mirror(threading.Thread):
    """Copies entries to a tracker, which no other thread touches."""

    def __init__(self, name: str, open_tracker: Callable[[], Any]) -> None:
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
                    self._warn_once(error)
            tracker.close()
        except Exception as error:  # noqa: BLE001
            self._warn_once(error)

    def _warn_once(self, error: Exception) -> None:
        if not self.has_failed:
            logger.warning("%s failed (%r). metrics.jsonl has every metric.", self.name, error)
        self.has_failed = True


class TensorBoard:
    """Writes records itself, since `SummaryWriter` pickles each event through a process queue.

    When a metric's step goes back, TensorBoard drops its later points. So the file is written anew,
    in order, when a run is resumed, and at the end if anything arrived out of order.
    """

    def __init__(self, run: RunFolder, earlier: list[dict[str, float]]) -> None:
        self.run, self.folder = run, run.path.resolve() / "tensorboard"
        self.flushed_at = 0.0
        self._rewrite(earlier)

    def log(self, entry: Entry) -> None:
        self._write(entry.steps, entry.metrics, time.time())
        if time.monotonic() - self.flushed_at > _FLUSH_SECONDS:
            self.file.flush()
            self.flushed_at = time.monotonic()

    def close(self) -> None:
        self.file.close()
        if not self.is_in_order:
            self._rewrite(self.run.read_metrics())
            self.file.close()

    def _rewrite(self, rows: list[dict[str, float]]) -> None:
        self.folder.mkdir(exist_ok=True)
        for old in self.folder.glob("events.out.tfevents.*.hairpin"):
            old.unlink()
        name = f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:8]}.hairpin"
        self.file = RecordWriter(str(self.folder / name))
        self.is_in_order = True
        self.newest: dict[str, int] = {}
        began = now = time.time() - max((row.get(_ELAPSED, 0) for row in rows), default=0)
        self.file.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
        for row in sorted(rows, key=lambda row: row["step"]):
            now = max(now, began + row.get(_ELAPSED, 0))
            self._write(int(row["step"]), {k: v for k, v in row.items() if k != "step"}, now)

    def _write(self, steps: int, metrics: Mapping[str, float], when: float) -> None:
        self.is_in_order &= all(steps >= self.newest.get(name, 0) for name in metrics)
        self.newest |= dict.fromkeys(metrics, steps)
        values = [Summary.Value(tag=name, simple_value=x) for name, x in metrics.items()]
        event = Event(wall_time=when, step=steps, summary=Summary(value=values))
        self.file.write(event.SerializeToString())


class WeightsAndBiases:
    """Its own step drops whatever arrives late, so ours goes in as a field and is the x axis."""

    def __init__(self, run: RunFolder, config: Config) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.video = wandb.Video
        self.run = wandb.init(
            project=config.trackers.wandb,
            name=run.path.resolve().name,
            id=run.read_facts()["id"],
            dir=run.path,
            config=redact(config.model_dump(mode="json")),
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(silent=True, **_PRIVATE_SETTINGS),
        )
        self.run.define_metric("*", step_metric="global_step")
        self.newest: dict[str, tuple[int, float]] = {}

    def log(self, entry: Entry) -> None:
        videos = {name: self.video(str(path), format="mp4") for name, path in entry.videos.items()}
        self.run.log({"global_step": entry.steps, **entry.metrics, **videos})
        for name, value in {"global_step": entry.steps, **entry.metrics}.items():
            if name not in self.newest or entry.steps >= self.newest[name][0]:
                self.newest[name] = entry.steps, value

    def close(self) -> None:
        # Left alone, the summary shows what arrived last, not what describes the latest weights.
        self.run.summary.update({name: value for name, (_, value) in self.newest.items()})
        logs = Path(self.run.settings.log_dir)
        self.run.finish()
        # They name this machine's folders, and are of use only if it has failed.
        shutil.rmtree(logs, ignore_errors=True)
