"""The folder that holds everything about one run."""

import json
import logging
import platform
import shlex
import shutil
import sys
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
from torch import Tensor

from hairpin.config.loading import BEST, CONFIG, FACTS, config_text, read_stored_config
from hairpin.config.paths import names_planner
from hairpin.config.schema import Config
from hairpin.config.toml_files import read_toml
from hairpin.config.trust import named_code, untrusted_code
from hairpin.errors import DamagedError, InputError
from hairpin.files import PARTIAL_SUFFIX, move_over, write_atomically
from hairpin.formats import read_json, write_json
from hairpin.runs.tensor_file import read_tensors, saved_settings, write_tensors
from hairpin.sharing import redact_command, redact_text

logger = logging.getLogger("hairpin")

_STATE_KIND, _SCRATCH = "training state", ".scratch-"
_LIBRARIES = ("hairpin", "torch", "numba", "numpy", "gymnasium")
_PURPOSES = ("training", "validation", "inherited")


def timestamp() -> str:
    return datetime.now().strftime("%Y-%m-%d_%H-%M-%S")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_file, self.facts_file = self.path / CONFIG, self.path / FACTS
        self.metrics_file, self.lock_file = self.path / "metrics.jsonl", self.path / ".lock"
        self.best = self.path / BEST
        self.ranking_file = self.path / "validation.json"
        self.final_metrics_file = self.path / "conclusion.json"
        self.validation_folder = self.path / "validation"
        self.states = self.path / "state.safetensors", self.path / "state.previous.safetensors"

    def command(self, name: str) -> str:
        """Quote a command on this run for a message, with `--trust-code` if that is needed."""
        trust = ""
        with suppress(InputError, OSError):  # the command will say what is wrong
            trust = " --trust-code" if self.named_code() else ""
        return f"`hairpin {name} {shlex.quote(str(self.path))}{trust}`"

    def named_code(self) -> list[str]:
        """List the code that resuming the run could import, whichever of its files names it."""
        config = self.read_config()
        found = [config.model_dump(mode="json")]
        checkpoints = [self.best, *self.checkpoint(0).parent.glob("*")]
        found += map(saved_settings, checkpoints)
        for path in self.path.glob(f"evaluations/*/{CONFIG}"):
            with suppress(InputError):  # what cannot be read is never replayed
                found.append(read_toml(path))
        imitates = config.algorithm == "imitate" or config.clone.enabled
        sources = [config.imitate.teacher] if imitates else []
        sources += [config.warm_start] if config.warm_start and not self.has_state else []
        for source in map(RunFolder, sources):
            saved = saved_settings(source.best if source.path.is_dir() else source.path)
            found.append({"network": saved.get("network")})
        planners = list(filter(names_planner, sources))
        return list(dict.fromkeys(planners + [x for each in found for x in named_code(each)]))

    def check_trust(self, trusted: Collection[str] = ()) -> None:
        """Raise InputError if the run names any code but `trusted`, which the user has named."""
        if unknown := [code for code in self.named_code() if code not in trusted]:
            raise untrusted_code(str(self.path), unknown[0])

    @property
    def has_state(self) -> bool:
        return any(path.exists() for path in self.states)

    def checkpoint(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step-{steps:012d}.safetensors"

    def validation_records(self, steps: int, wave: int) -> Path:
        return self.validation_folder / f"step-{steps:012d}-wave-{wave}.jsonl"

    def job_result(self, name: str, steps: int) -> Path:
        return self.path / "background" / name / f"step-{steps:012d}"

    def new_scratch(self) -> Path:
        """Name a new scratch folder. A killed trainer's may still be being cleared."""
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
        """Write the run's first files. The config comes last, since it marks a run to resume.

        `command` reproduces the run. `launch` is the same without what was left to the machine.
        """
        self.require_unused()
        versions = {name: metadata.version(name) for name in _LIBRARIES}
        versions |= {"python": platform.python_version(), "platform": platform.platform()}
        settings, commands = config.model_dump(mode="json"), {"command": command, "launch": launch}
        facts = {name: redact_command(each, settings) for name, each in commands.items()}
        facts["id"] = uuid.uuid4().hex
        write_json(self.facts_file, facts | {"versions": versions, "maps": maps})
        write_atomically(self.config_file, config_text(config))

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            cause = "it has no config.toml" if self.path.exists() else "there is no such folder"
            if self.path.is_dir() and self._holds_only_leftovers():
                cause += ". If one was stopped before it began, give `hairpin train` again"
            raise InputError(f"{self.path} is not a run: {cause}.")
        self.read_facts()
        try:
            return read_stored_config(self.config_file)
        except DamagedError as error:
            raise DamagedError(f"{error}{self._suggest_warm_start()}") from error

    def read_facts(self) -> dict[str, Any]:
        try:
            facts = read_json(self.facts_file)
            maps = facts.get("maps")
            if not (isinstance(maps, dict) and all(type(maps.get(x)) is list for x in _PURPOSES)):
                raise DamagedError(f"{self.facts_file} is damaged: it lists no maps.")
        except DamagedError as error:
            raise DamagedError(f"{error}{self._suggest_warm_start()}") from error
        return facts

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes out. The system drops the lock when this one dies."""
        lock = filelock.FileLock(self.lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(
                f"Another process is training in {self.path}. Wait for it to end, or train a new "
                "run with another --out."
            ) from error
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
    def logging(self, config: Config) -> Iterator[None]:
        """Copy Hairpin's messages, without secrets or folders, to a file named by the time."""
        (self.path / "logs").mkdir(exist_ok=True)
        path = self.path / "logs" / f"{timestamp()}.log"
        handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(_RedactingFormatter(config, self.path))
        level = logger.level
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            handler.close()

    def log_metrics(self, steps: int, metrics: Mapping[str, float]) -> None:
        with self.metrics_file.open("ab") as file:
            file.write(json.dumps({"step": steps, **metrics}).encode() + b"\n")

    def read_metrics(self, warn: Callable[[str], None] = logger.warning) -> list[dict[str, float]]:
        """Read the logged metrics, without a last line that is still being written."""
        content = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        rows, damaged = [], []
        for number, line in enumerate(content.split(b"\n")[:-1], 1):
            try:
                row = {name: float(value) for name, value in json.loads(line).items()}
                rows.append({**row, "step": int(row["step"])})
            except (AttributeError, KeyError, OverflowError, RuntimeError, TypeError, ValueError):
                damaged.append(number)
        if damaged:
            others = f", like {len(damaged) - 1} more" if damaged[1:] else ""
            warn(f"Line {damaged[0]} of {self.metrics_file} is damaged, and left out{others}.")
        return rows

    def save_state(self, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        newest, previous = self.states
        if newest.exists():
            move_over(newest, previous)
        logged = self.metrics_file.stat().st_size if self.metrics_file.exists() else 0
        write_tensors(newest, _STATE_KIND, {**header, "metrics_bytes": logged}, tensors)

    def rewind(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """Return the newest readable state, if any, and drop the metrics logged after it."""
        saved = self._newest_state()
        if self.metrics_file.exists():
            with self.metrics_file.open("r+b") as file:
                # After a power cut the file may be shorter than the state says, and end mid-line.
                logged = file.read(saved[0]["metrics_bytes"] if saved else 0)
                file.truncate(logged.rfind(b"\n") + 1)
        return saved

    def _newest_state(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        problems: list[DamagedError] = []
        for path in filter(Path.exists, self.states):
            try:
                saved = read_tensors(path, _STATE_KIND)
            except DamagedError as error:
                problems.append(error)
                continue
            if problems:
                logger.warning("%s Going on from the state before it.", problems[0])
                self.states[0].replace(self.states[0].with_suffix(".damaged"))
            return saved
        if problems or self.best.exists():
            problem = problems[0] if problems else f"{self.states[0]} is missing."
            raise DamagedError(
                f"{problem}{self._suggest_warm_start() or ' Delete it to begin again.'}"
            )
        return None

    def _suggest_warm_start(self) -> str:
        remedy = f" A new run can take the best weights, with --from {shlex.quote(str(self.path))}."
        return remedy if self.best.exists() else ""

    def _holds_only_leftovers(self) -> bool:
        """A run that is killed in its first instant leaves files that hold nothing of value.

        Hidden ones are those, or a file browser's.
        """
        shown = [file for file in self.path.iterdir() if not file.name.startswith(".")]
        if shown == [self.facts_file]:
            with suppress(InputError):
                return bool(self.read_facts())
        return not shown


class _RedactingFormatter(logging.Formatter):
    def __init__(self, config: Config, folder: Path) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self.settings, self.folder = config.model_dump(mode="json"), folder

    def format(self, record: logging.LogRecord) -> str:
        return redact_text(super().format(record), self.settings, [self.folder])


class _LogFile(logging.FileHandler):
    """On a full disk it says so once, where the usual one prints a traceback for each message."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
            return
        self.setLevel(logging.CRITICAL + 1)
        logger.warning("The log %s ends here: %s.", self.baseFilename, error.strerror)

    def close(self) -> None:
        with suppress(OSError):  # each message is flushed, so this has been told already
            super().close()
