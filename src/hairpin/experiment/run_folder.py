"""The folder that holds everything about one run."""

import json
import logging
import platform
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import tomli_w
from torch import Tensor

from hairpin.errors import InputError
from hairpin.experiment.config import Config
from hairpin.experiment.setups import read_toml
from hairpin.files import PARTIAL_SUFFIX, write_atomically
from hairpin.policy.tensor_file import read_tensors, write_tensors
from hairpin.settings import validated

logger = logging.getLogger("hairpin")

FORMAT = 1
_STATE_KIND, _SCRATCH = "training state", ".scratch-"
_LIBRARIES = ("hairpin", "torch", "numba", "numpy", "gymnasium")


def timestamp() -> str:
    return datetime.now().strftime("%Y-%m-%d_%H-%M-%S")


def unused_path(stem: Path) -> Path:
    path, number = stem, 1
    while path.exists():
        number += 1
        path = stem.with_name(f"{stem.name}-{number}")
    return path


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_file, self.facts_file = self.path / "config.toml", self.path / "run.json"
        self.metrics_file, self.lock_file = self.path / "metrics.jsonl", self.path / ".lock"
        self.best = self.path / "best.safetensors"
        self.ranking_file = self.path / "validation.json"
        self.validation_folder = self.path / "validation"
        self.states = self.path / "state.safetensors", self.path / "state.previous.safetensors"

    def checkpoint(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step-{steps:012d}.safetensors"

    def validation_records(self, steps: int, wave: int) -> Path:
        return self.validation_folder / f"step-{steps:012d}-wave-{wave}.jsonl"

    def job_result(self, name: str, steps: int) -> Path:
        return self.path / "background" / name / f"step-{steps:012d}"

    def new_scratch(self) -> Path:
        """Unique, since a killed trainer's may still be being cleared as the next one starts."""
        return self.path.resolve() / f"{_SCRATCH}{uuid.uuid4().hex[:8]}"

    def require_unused(self) -> None:
        if self.config_file.exists():
            raise InputError(
                f"{self.path} already holds a run. Continue it with `hairpin resume`, or choose "
                "another --out."
            )
        if self.path.exists() and not (self.path.is_dir() and self._holds_only_leftovers()):
            raise InputError(f"{self.path} is not an empty folder. Choose another --out.")

    def create(
        self, config: Config, maps: Mapping[str, list[str]], command: str, launch: str = ""
    ) -> None:
        """`command` reproduces the run. `launch` is the same without what was left to the machine.

        The config comes last: a folder that has one can be resumed.
        """
        self.require_unused()
        versions = {name: metadata.version(name) for name in _LIBRARIES}
        versions |= {"python": platform.python_version(), "platform": platform.platform()}
        facts: dict[str, Any] = {"format": FORMAT, "id": uuid.uuid4().hex, "command": command}
        facts |= {"launch": launch, "versions": versions, "maps": maps}
        write_atomically(self.facts_file, json.dumps(facts, indent=1))
        write_atomically(self.config_file, config_text(config))

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            cause = "it has no config.toml" if self.path.exists() else "there is no such folder"
            raise InputError(f"{self.path} is not a run: {cause}.")
        self.read_facts()
        return validated(Config, read_toml(self.config_file))

    def read_facts(self) -> dict[str, Any]:
        try:
            facts = dict(json.loads(self.facts_file.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{self.facts_file} is missing or damaged ({error}).") from error
        if facts.get("format") != FORMAT:
            raise InputError(
                f"{self.path} is a run of format {facts.get('format')}, and this version of "
                f"Hairpin reads format {FORMAT}. Upgrade Hairpin."
            )
        return facts

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. The system drops the lock when this one dies."""
        lock = filelock.FileLock(self.lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"Another process is training in {self.path}.") from error
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for folder in (self.path, self.checkpoint(0).parent, self.validation_folder):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            for leftover in self.path.glob(f"{_SCRATCH}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            yield
        finally:
            lock.release()

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Copy Hairpin's messages to a file named by the time at which it was begun."""
        (self.path / "logs").mkdir(exist_ok=True)
        handler = logging.FileHandler(self.path / "logs" / f"{timestamp()}.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        level = logger.level
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            handler.close()

    def log_metrics(self, steps: int, figures: Mapping[str, float]) -> None:
        with self.metrics_file.open("ab") as file:
            file.write(json.dumps({"step": steps, **figures}).encode() + b"\n")

    def read_metrics(self, warn: Callable[[str], None] = logger.warning) -> list[dict[str, float]]:
        """Without a last line that is still being written."""
        content = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        rows, damaged = [], []
        for number, line in enumerate(content.split(b"\n")[:-1], 1):
            try:
                row = json.loads(line)
                rows.append({**row, "step": int(row["step"])})
            except (ValueError, TypeError, KeyError, OverflowError):
                damaged.append(number)
        if damaged:
            others = f", like {len(damaged) - 1} more" if damaged[1:] else ""
            warn(f"Line {damaged[0]} of {self.metrics_file} is damaged, and left out{others}.")
        return rows

    def save_state(self, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        newest, previous = self.states
        if newest.exists():
            newest.replace(previous)
        logged = self.metrics_file.stat().st_size if self.metrics_file.exists() else 0
        write_tensors(newest, _STATE_KIND, {**header, "metrics_bytes": logged}, tensors)

    def rewind(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """The newest readable state, if any was saved. Metrics logged after it are dropped."""
        saved = self._newest_state()
        logged = saved[0]["metrics_bytes"] if saved else 0
        if self.metrics_file.exists() and self.metrics_file.stat().st_size > logged:
            with self.metrics_file.open("r+b") as file:
                file.truncate(logged)
        return saved

    def _newest_state(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        newest, previous = self.states
        if not newest.exists():
            if not previous.exists() and self.best.exists():
                raise InputError(f"{newest} is missing. Train a new run with --from {self.path}.")
            return read_tensors(previous, _STATE_KIND) if previous.exists() else None
        try:
            return read_tensors(newest, _STATE_KIND)
        except InputError as error:
            if not previous.exists():
                raise
            saved = read_tensors(previous, _STATE_KIND)
            logger.warning("%s Going on from the state before it.", error)
            newest.replace(newest.with_suffix(".damaged"))
            return saved

    def _holds_only_leftovers(self) -> bool:
        """A run that is killed in its first instant leaves files that hold nothing of value."""
        others = [file for file in self.path.iterdir() if file.suffix != PARTIAL_SUFFIX]
        ours = {self.lock_file, self.facts_file} if self.lock_file in others else set()
        return set(others) <= ours


def config_text(config: Config) -> str:
    try:
        return tomli_w.dumps(config.model_dump(mode="json", exclude_none=True))
    except TypeError as error:
        raise InputError("Keyword arguments cannot be none, which TOML cannot store.") from error
