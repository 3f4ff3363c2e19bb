"""The folder that holds everything about one sweep. Reading it needs no Optuna."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from hairpin.config.base import Tree, flatten
from hairpin.config.toml_files import read_toml
from hairpin.errors import DamagedError, InputError
from hairpin.files import write_atomically
from hairpin.formats import read_json, write_json
from hairpin.runs.folder import RunFolder
from hairpin.sharing import redact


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

    def read_definition(self) -> dict[str, Any] | None:
        """Return the definition of the sweep, or None if the folder is unused."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is not a folder. Choose another --out.")
        # Listed once, since another worker may be making it at this moment.
        files = {file for file in self.path.glob("*") if not file.name.startswith(".")}
        if not files:
            return None
        if self.definition_file not in files:
            raise InputError(f"{self.path} is neither a sweep nor empty. Choose another --out.")
        definition = read_json(self.definition_file)
        if "preset" not in definition and self.setup_file in files:  # format 1 had these there
            setup = redact(read_toml(self.setup_file))
            definition["preset"] = setup.pop("extends", None)
            definition["given"] = [key for key, _ in flatten(setup)]
        return definition

    def check_trust(self, trusted: Collection[str]) -> None:
        """Raise InputError if any of its runs names code that is not `trusted`."""
        for run in map(
            RunFolder, sorted([*self.path.glob("trials/*"), *self.path.glob("finals/*")])
        ):
            try:
                run.named_code()
            except InputError:
                continue  # it is not yet begun, or else only its own trial fails
            run.check_trust(trusted)

    def create(self, definition: Mapping[str, Any], setup: Tree) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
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
