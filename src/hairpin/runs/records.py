"""What is kept of an episode: enough to score it, and to replay it exactly."""

import base64
import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from hairpin.arrays import Array
from hairpin.errors import DamagedError, InputError
from hairpin.files import replacing
from hairpin.formats import FORMAT, SIMULATOR_VERSION, check_format, map_fingerprint
from hairpin.sharing import packed, unpacked

SCORED = "scored"
"""The outcome of a record that has figures, and no actions."""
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
    """None for a task that does not define it, and for an agent that started at its goal."""
    episode_return: float
    totals: dict[str, float]
    events: tuple[Event, ...]
    actions: Array
    """[steps, ...]"""
    watched: tuple[str, ...] = ()
    """Every event that could be measured in this episode, to tell none from not looked for."""
    route: str = ""
    """Its name, for a scene that has one."""
    simulator: int = SIMULATOR_VERSION
    """The version of the rules that it was driven and judged by."""

    @property
    def map(self) -> str:
        """The fingerprint that the scene has without its route."""
        return map_fingerprint(self.fingerprint)

    def count(self, event: str) -> int:
        return sum(each.name == event for each in self.events)


_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Figure = Annotated[float, Field(ge=-1e39, le=1e39)]  # any float32, and no NaN


class _PackedActions(BaseModel):
    dtype: str = Field(pattern=r"^(<f[248]|<[iu][248]|\|[biu]1)$")
    shape: list[_Count] = Field(min_length=1)
    base64: str


class _Row(BaseModel):
    """A record as it is stored."""

    episode: _Count
    agent: _Count
    scene: str
    fingerprint: str
    seed: int = Field(ge=0, lt=2**63)
    outcome: str
    success: bool | None
    episode_return: float
    totals: dict[str, _Figure]
    events: list[tuple[_Count, str, bool | int | float | str]]
    actions: _PackedActions
    watched: tuple[str, ...]
    route: str
    simulator: _Count = 1
    settings: dict[str, Any] | None = None


def joint_actions(together: Sequence[EpisodeRecord], step: int, agents: int) -> Array:
    """[agents, ...] what the agents of one episode did at one step; zeros for those gone."""
    actions = np.zeros((agents, *together[0].actions.shape[1:]), together[0].actions.dtype)
    for record in together:
        if step < len(record.actions):
            actions[record.agent] = record.actions[step]
    return actions


def write_records(
    path: Path, records: Sequence[EpisodeRecord], settings: Mapping[str, Any] | None = None
) -> None:
    """JSON Lines, or for a name that ends in `.csv` a table, which leaves out the actions.

    The first line also holds any `settings`, so that the file can be replayed by itself.
    Their secrets and folders are left out.
    """
    with (
        replacing(path) as partial,
        # A map is named after its file, whose name need not be Unicode.
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".csv":
            rows = [_table_row(record) for record in records]
            table = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            table.writeheader()
            table.writerows(rows)
        else:
            for index, row in enumerate(map(json_row, records)):
                extra = {"settings": packed(settings)} if settings and index == 0 else {}
                file.write(json.dumps(row | extra) + "\n")


def json_row(record: EpisodeRecord) -> dict[str, Any]:
    """Actions are packed as base64, which keeps every bit in a third of the room."""
    actions = record.actions.astype(record.actions.dtype.newbyteorder("<"))
    text = base64.b64encode(actions.tobytes()).decode()
    row = {"format": FORMAT, **vars(record), "steps": len(actions)}
    return row | {"actions": {"dtype": actions.dtype.str, "shape": actions.shape, "base64": text}}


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
    return [record for record, _ in _read(path)]


def read_settings(path: Path) -> dict[str, Any] | None:
    """Return any settings on the first line, with what can be found of their folders."""
    settings = next((settings for _, settings in _read(path)), None)
    return settings and unpacked(settings, path)


def _read(path: str | Path) -> Iterator[tuple[EpisodeRecord, dict[str, Any] | None]]:
    opening, number = f"Cannot read episode records from {path}", 0
    try:
        with Path(path).expanduser().open("rb") as file:
            for number, line in enumerate(file, 1):  # noqa: B007 (it is for the messages)
                if line.strip():
                    row = json.loads(line)
                    yield from_json_row(row, path), row.get("settings")
    except DamagedError as error:
        raise DamagedError(f"{opening}: line {number} is not a record.") from error
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{opening}: {error.strerror}.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        raise DamagedError(f"{opening}: line {number} has a damaged {cause}.") from error
    except (ValueError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{opening}: line {number} is not a record ({error}).") from error


def from_json_row(row: dict[str, Any], path: str | Path = "A worker") -> EpisodeRecord:
    check_format(row.get("format"), path)
    checked = _Row.model_validate(row)
    stored, events = checked.actions, tuple(Event(*event) for event in checked.events)
    actions = np.frombuffer(base64.b64decode(stored.base64), stored.dtype).reshape(stored.shape)
    if not (actions.size or checked.outcome == SCORED) or not np.isfinite(actions).all():
        raise ValueError("its actions are missing or not finite")
    if any(event.step >= len(actions) for event in events):
        raise ValueError("it has an event after its last action")
    facts = {each.name: getattr(checked, each.name) for each in fields(EpisodeRecord)}
    facts.update(events=events, actions=actions)
    return EpisodeRecord(**facts)


FAILURES = (
    "route_deviation",
    "blocked",
    "timeout",
    "collision",
    "offroad",
    "turned_back",
    "stalled",
)


INFRACTIONS = ("collision", "offroad", "red_light", "stop_sign")
