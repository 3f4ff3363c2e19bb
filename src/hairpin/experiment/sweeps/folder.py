"""The folder that holds everything about one sweep. Reading it needs no Optuna."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from hairpin.errors import DamagedError, InputError
from hairpin.experiment.setups.reading import overridden
from hairpin.files import write_atomically
from hairpin.formats import read_json, write_json
from hairpin.settings import Tree


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.definition_file = self.path / "sweep.json"
        self.summary_file = self.path / "summary.json"
        self.setup_file, self.journal = self.path / "setup.toml", self.path / "journal.jsonl"
        self.workers = self.path / ".workers"

    @property
    def exists(self) -> bool:
        return self.definition_file.is_file()

    def require_fit(self, definition: Mapping[str, Any]) -> None:
        """It must be unused, or hold this very sweep."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is not a folder. Choose another --out.")
        # Listed once, since another worker may be making it at this moment.
        files = {file for file in self.path.glob("*") if not file.name.startswith(".")}
        if self.definition_file in files:
            begun = read_json(self.definition_file)
            require_same(begun, definition, str(self.path), "choose another --out")
        elif files:
            raise InputError(f"{self.path} is neither a sweep nor empty. Choose another --out.")

    def create(self, definition: Mapping[str, Any], setup: Tree) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.exists:
                write_json(self.definition_file, definition)
            write_atomically(self.setup_file, tomli_w.dumps(setup))
            self.workers.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_json(self.summary_file, summary)

    def read_summary(self) -> dict[str, Any]:
        try:
            return read_json(self.summary_file)
        except DamagedError as error:
            raise DamagedError(
                f"{error} Without that file, the sweep's own command writes it again."
            ) from error


def require_same(
    begun: Mapping[str, Any], asked: Mapping[str, Any], subject: str, remedy: str
) -> None:
    """Scores from before and after a change could not be ranked together."""
    # Settings that Hairpin has gained since are at their defaults, which change nothing.
    config = overridden(dict(begun.get("config", {})), {}).model_dump(
        mode="json", exclude={"device"}
    )
    for key, before, now in _differences({**begun, "config": config}, asked):
        raise InputError(
            f"{subject} holds a sweep with {key} = {json.dumps(before)}, not {json.dumps(now)}. "
            f"Change it back, or {remedy}."
        )


def _differences(
    begun: Mapping[str, Any], asked: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    for name in dict.fromkeys([*asked, *begun]):
        before, now = begun.get(name), asked.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now, f"{prefix}{name}.")
        elif before != now:
            yield prefix + name, before, now
