"""Mirrors of `metrics.jsonl` in TensorBoard and in Weights & Biases."""

import os
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from hairpin.config.schema import Config, TrackerSettings
from hairpin.extras import require_extra
from hairpin.runs.folder import RunFolder
from hairpin.sharing import shareable

_ELAPSED = "time/time_elapsed"
_FLUSH_SECONDS = 2.0
# Left alone, wandb uploads the command line, paths, host name, console output, code, git remote and
# installed packages. Gathering them also takes processor time, and asks hosts that nobody named.
_NOTHING_OF_THE_MACHINE: dict[str, Any] = {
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
    figures: Mapping[str, float]
    videos: Mapping[str, Path]


class Tracker(Protocol):
    def log(self, entry: Entry) -> None: ...

    def close(self) -> None: ...


def check_trackers(settings: TrackerSettings) -> None:
    if settings.wandb:
        require_extra("wandb", "trackers.wandb")


class TensorBoard:
    """Written as records, since `SummaryWriter` pickles each event through a process queue.

    When a figure's step goes back, TensorBoard drops its later points. So the file is written anew,
    in order, when a run is resumed, and at the end if anything arrived out of order.
    """

    def __init__(self, run: RunFolder, earlier: list[dict[str, float]]) -> None:
        self.run, self.folder = run, run.path.resolve() / "tensorboard"
        self.flushed_at = 0.0
        self._begin(earlier)

    def log(self, entry: Entry) -> None:
        self._write(entry.steps, entry.figures, time.time())
        if time.monotonic() - self.flushed_at > _FLUSH_SECONDS:
            self.file.flush()
            self.flushed_at = time.monotonic()

    def close(self) -> None:
        self.file.close()
        if not self.is_in_order:
            self._begin(self.run.read_metrics())
            self.file.close()

    def _begin(self, rows: list[dict[str, float]]) -> None:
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

    def _write(self, steps: int, figures: Mapping[str, float], when: float) -> None:
        self.is_in_order &= all(steps >= self.newest.get(name, 0) for name in figures)
        self.newest |= dict.fromkeys(figures, steps)
        values = [Summary.Value(tag=name, simple_value=x) for name, x in figures.items()]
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
            config=shareable(config.model_dump(mode="json")),
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(silent=True, **_NOTHING_OF_THE_MACHINE),
        )
        self.run.define_metric("*", step_metric="global_step")
        self.newest: dict[str, tuple[int, float]] = {}

    def log(self, entry: Entry) -> None:
        videos = {name: self.video(str(path), format="mp4") for name, path in entry.videos.items()}
        self.run.log({"global_step": entry.steps, **entry.figures, **videos})
        for name, value in {"global_step": entry.steps, **entry.figures}.items():
            if name not in self.newest or entry.steps >= self.newest[name][0]:
                self.newest[name] = entry.steps, value

    def close(self) -> None:
        # Left alone, the summary shows what arrived last, not what describes the latest weights.
        self.run.summary.update({name: value for name, (_, value) in self.newest.items()})
        logs = Path(self.run.settings.log_dir)
        self.run.finish()
        # They name this machine's folders, and are of use only if it has failed.
        shutil.rmtree(logs, ignore_errors=True)
