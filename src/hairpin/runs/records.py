"""A record holds enough of an episode to score it, and to replay it exactly."""

import base64
import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from hairpin.arrays import Array
from hairpin.errors import DamagedError, InputError
from hairpin.files import replacing
from hairpin.formats import FORMAT, SIMULATOR_VERSION, check_format, map_fingerprint
from hairpin.sharing import pack_settings, unpack_settings

SCORED = "scored"  # the outcome of a record that has scores, and no actions
UNAVOIDABLE = "unavoidable"  # a scenario's failure that no reference driver avoids either
FAILURES = (
    "route_deviation",
    "blocked",
    "timeout",
    "collision",
    "offroad",
    "turned_back",
    "stalled",
    "violation",
)
INFRACTIONS = ("collision", "offroad", "red_light", "stop_sign")
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@])')

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Total = Annotated[float, Field(ge=-1e39, le=1e39)]  # any float32, and no NaN


class _PackedActions(BaseModel):
    dtype: str = Field(pattern=r"^(<f[248]|<[iu][248]|\|[biu]1)$")
    shape: list[_Count] = Field(min_length=1)
    base64: str

    def unpack(self) -> Array:
        return np.frombuffer(base64.b64decode(self.base64), self.dtype).reshape(self.shape)


class Event(NamedTuple):
    step: _Count
    """This is the index of the action that led to the event."""
    name: str
    value: bool | int | float | str


@dataclass(frozen=True, eq=False)
class EpisodeRecord:
    """A record is one agent's part in one episode."""

    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)  # stored rows are validated

    episode: _Count
    agent: _Count
    """This is the agent's slot in the world."""
    scene: str
    fingerprint: str
    """It identifies the scene's content. Like the name, it is empty if there are no maps."""
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    outcome: str
    """It is `success`, the failure, `missed_goal`, `terminated`, `time_limit` or `cut_short`."""
    success: bool | None
    """It is None for a task that does not define it, and for an agent that started at its goal."""
    episode_return: float
    totals: dict[str, _Total]
    events: tuple[Event, ...]
    actions: Array
    """There is one row for each step."""
    watched: tuple[str, ...] = ()
    """These events could be measured, which tells "did not happen" from "not looked for"."""
    route: str = ""
    """This names the scene's route, if it has one."""
    simulator: _Count = SIMULATOR_VERSION
    """The episode was driven and judged by this version of the simulator's rules."""
    group: str = ""
    """In cross-play, this names the other drivers."""
    other_actions: Array | None = None
    """There, an episode's first record has the actions [steps, slots, ...] of untested agents."""

    @property
    def map(self) -> str:
        """This is the fingerprint that the scene has without its route."""
        return map_fingerprint(self.fingerprint)

    def count(self, event: str) -> int:
        return sum(each.name == event for each in self.events)


class _Row(BaseModel):
    """These parts of a stored row differ from a record's, or must not be left to its defaults."""

    actions: _PackedActions
    watched: tuple[str, ...]
    route: str
    simulator: _Count = 1
    other_actions: _PackedActions | None = None
    settings: dict[str, Any] | None = None


_RECORD = TypeAdapter(EpisodeRecord)


def joint_actions(together: Sequence[EpisodeRecord], step: int, agents: int) -> Array:
    """Return the actions [agents, ...] of one episode at one step, with zeros for those gone."""
    actions = np.zeros((agents, *together[0].actions.shape[1:]), together[0].actions.dtype)
    if (others := together[0].other_actions) is not None and step < len(others):
        actions[: others.shape[1]] = others[step, :agents]
    for record in together:
        if step < len(record.actions):
            actions[record.agent] = record.actions[step]
    return actions


def keep_recorded(
    again: Sequence[EpisodeRecord], together: Sequence[EpisodeRecord]
) -> list[EpisodeRecord]:
    """Drop from a replayed episode the other drivers of cross-play, who have no records."""
    is_whole, tested = together[0].other_actions is None, {record.agent for record in together}
    return [record for record in again if is_whole or record.agent in tested]


def write_records(
    path: Path, records: Sequence[EpisodeRecord], settings: Mapping[str, Any] | None = None
) -> None:
    """Write JSON Lines, or for a name that ends in `.csv` a table without the actions.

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
                extra = {"settings": pack_settings(settings)} if settings and index == 0 else {}
                file.write(json.dumps(row | extra) + "\n")


def json_row(record: EpisodeRecord) -> dict[str, Any]:
    row = {"format": FORMAT, **vars(record), "steps": len(record.actions)}
    row["actions"] = _pack(record.actions)
    if row.pop("other_actions") is not None:
        row["other_actions"] = _pack(np.asarray(record.other_actions))
    return row


def _pack(actions: Array) -> dict[str, Any]:
    """Pack actions as base64, which keeps every bit in a third of the room."""
    actions = actions.astype(actions.dtype.newbyteorder("<"))
    text = base64.b64encode(actions.tobytes()).decode()
    return {"dtype": actions.dtype.str, "shape": actions.shape, "base64": text}


def _table_row(record: EpisodeRecord) -> dict[str, Any]:
    names = "episode", "agent", "scene", "fingerprint", "seed", "outcome"
    optional = [name for name in ("route", "group") if getattr(record, name)]
    row = {name: escape_cell(getattr(record, name)) for name in (*names, *optional)}
    row["success"] = None if record.success is None else int(record.success)
    row |= {"return": record.episode_return, "steps": len(record.actions), **record.totals}
    return row | {f"{name}_events": record.count(name) for name in record.watched}


def escape_cell(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text, such as a map's name, as a formula."""
    # Where lists are separated by semicolons or tabs, a spreadsheet starts a new cell after one.
    return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell


def read_records(path: str | Path) -> list[EpisodeRecord]:
    """Read episode records from JSON Lines, as `hairpin eval` writes them."""
    if Path(path).suffix.lower() == ".csv":
        raise InputError(f"{path} is a table without actions. Only JSON Lines can be read back.")
    return [record for record, _ in _read(path)]


def read_settings(path: Path) -> dict[str, Any] | None:
    """Return any settings on the first line, with what can be found of their folders."""
    settings = next((settings for _, settings in _read(path)), None)
    return settings and unpack_settings(settings, path)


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
    actions = checked.actions.unpack()
    others = checked.other_actions.unpack() if checked.other_actions else None
    record = _RECORD.validate_python(row | dict(checked, actions=actions, other_actions=others))
    if others is not None and (others.ndim < 2 or others.shape[2:] != actions.shape[1:]):
        raise ValueError("the other agents' actions are unlike its own")
    if not (actions.size or record.outcome == SCORED) or not np.isfinite(actions).all():
        raise ValueError("its actions are missing or not finite")
    if any(event.step >= len(actions) for event in record.events):
        raise ValueError("it has an event after its last action")
    return record
