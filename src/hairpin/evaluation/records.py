"""What is kept of an episode: enough to score it, and to replay it exactly."""

import base64
import csv
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Array
from hairpin.errors import InputError
from hairpin.files import check_writable, replacing
from hairpin.formats import FORMAT, check_format
from hairpin.maps.scene import map_fingerprint

_OPENING = re.compile(rb'\{"format": \d+, "episode"|(\xef\xbb\xbf)?episode[,;]agent')
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@])')


class Event(NamedTuple):
    step: int
    """The index of the action that led to it."""
    name: str
    value: bool | float | str


@dataclass(frozen=True, eq=False)
class EpisodeRecord:
    """One agent's part in one episode."""

    episode: int
    agent: int
    """Its slot in the world."""
    scene: str
    fingerprint: str
    """Of the scene. Like its name, empty for an environment without maps."""
    seed: int
    outcome: str
    """`success`, a failure's event, `missed_goal`, `terminated`, `time_limit` or `cut_short`."""
    success: bool | None
    """None for a task that does not define it."""
    episode_return: float
    totals: dict[str, float]
    events: tuple[Event, ...]
    actions: Array
    """[steps, ...]"""
    watched: tuple[str, ...] = ()
    """Every event that the environment reports, to tell none from not looked for."""
    route: str = ""
    """Its name, for a scene that has one."""

    @property
    def map(self) -> str:
        """The fingerprint that the scene has without its route."""
        return map_fingerprint(self.fingerprint)

    def count(self, event: str) -> int:
        return sum(each.name == event for each in self.events)


def joint_actions(together: Sequence[EpisodeRecord], step: int, agents: int) -> Array:
    """[agents, ...] what the agents of one episode did at one step; zeros for those gone."""
    actions = np.zeros((agents, *together[0].actions.shape[1:]), together[0].actions.dtype)
    for record in together:
        if step < len(record.actions):
            actions[record.agent] = record.actions[step]
    return actions


def check_records_file(path: Path) -> None:
    """Maps and a run's metrics have the same endings as records, and a slip must not cost one."""
    check_writable(path)
    if path.is_file():
        with path.open("rb") as file:
            opening = file.read(64)
        if opening and not _OPENING.match(opening):
            raise InputError(f"{path} holds something other than records. Name another file.")


def write_records(
    path: Path, records: Sequence[EpisodeRecord], settings: Mapping[str, Any] | None = None
) -> None:
    """JSON Lines, or for a name that ends in `.csv` a table, which leaves out the actions.

    The first line also holds any `settings`, so that the file can be replayed by itself.
    """
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".csv":
            rows = [_table_row(record) for record in records]
            table = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            table.writeheader()
            table.writerows(rows)
        else:
            for index, row in enumerate(map(json_row, records)):
                extra = {"settings": settings} if settings and index == 0 else {}
                file.write(json.dumps(row | extra) + "\n")


def json_row(record: EpisodeRecord) -> dict[str, Any]:
    """Actions are packed as base64, which keeps every bit in a third of the room."""
    actions = record.actions.astype(record.actions.dtype.newbyteorder("<"))
    packed = base64.b64encode(actions.tobytes()).decode()
    row = {"format": FORMAT, **vars(record), "steps": len(actions)}
    return row | {"actions": {"dtype": actions.dtype.str, "shape": actions.shape, "base64": packed}}


def _table_row(record: EpisodeRecord) -> dict[str, Any]:
    names = "episode", "agent", "scene", "fingerprint", "seed", "outcome"
    row = {name: _inert(getattr(record, name)) for name in names}
    row |= {"route": _inert(record.route)} if record.route else {}
    row["success"] = None if record.success is None else int(record.success)
    row |= {"return": record.episode_return, "steps": len(record.actions), **record.totals}
    return row | {f"{name}_events": record.count(name) for name in record.watched}


def _inert(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text, such as a map's name, as a formula."""
    if not isinstance(cell, str):
        return cell
    # Where lists are separated by semicolons or tabs, a spreadsheet starts a new cell after one.
    return _FORMULA_START.sub("'", cell)


def read_records(path: str | Path) -> list[EpisodeRecord]:
    """From JSON Lines, as `hairpin eval` writes them."""
    if Path(path).suffix.lower() == ".csv":
        raise InputError(f"{path} is a table without actions. Only JSON Lines can be read back.")
    try:
        with Path(path).open(encoding="utf-8") as file:
            return [from_json_row(json.loads(line), path) for line in file]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read episode records from {path}: {error}.") from error


def read_settings(path: Path) -> dict[str, Any] | None:
    """Of a file that `read_records` has accepted, if it has any."""
    with path.open(encoding="utf-8") as file:
        settings = json.loads(file.readline() or "{}").get("settings")
    return settings if isinstance(settings, dict) else None


def from_json_row(row: dict[str, Any], path: str | Path = "A worker") -> EpisodeRecord:
    check_format(row.pop("format"), path)
    packed = row.pop("actions")
    actions = np.frombuffer(base64.b64decode(packed["base64"]), packed["dtype"])
    events = tuple(Event(*event) for event in row.pop("events"))
    row["watched"] = tuple(row["watched"])
    del row["steps"]
    row.pop("settings", None)
    return EpisodeRecord(**row, events=events, actions=actions.reshape(packed["shape"]))
