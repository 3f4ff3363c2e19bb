"""What is kept of an episode: enough to score it, and to replay it exactly."""

import base64
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Array
from hairpin.errors import InputError
from hairpin.files import replacing

FORMAT = 1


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
    """`success`, the failure that ended it, or else `terminated` or `time_limit`."""
    success: bool | None
    """None for a task that does not define it."""
    episode_return: float
    totals: dict[str, float]
    events: tuple[Event, ...]
    actions: Array
    """[steps, ...]"""

    def count(self, event: str) -> int:
        return sum(each.name == event for each in self.events)


def write_records(path: Path, records: Iterable[EpisodeRecord]) -> None:
    """JSON Lines. Actions are packed as base64, which keeps every bit in a third of the room."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for record in records:
            actions = record.actions.astype(record.actions.dtype.newbyteorder("<"))
            packed = base64.b64encode(actions.tobytes()).decode()
            row = {"format": FORMAT, **asdict(record), "steps": len(actions)}
            row["actions"] = {"dtype": actions.dtype.str, "shape": actions.shape, "base64": packed}
            file.write(json.dumps(row) + "\n")


def read_records(path: str | Path) -> list[EpisodeRecord]:
    try:
        with Path(path).open(encoding="utf-8") as file:
            return [_record(json.loads(line), path) for line in file]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read episode records from {path}: {error}.") from error


def _record(row: dict[str, Any], path: str | Path) -> EpisodeRecord:
    if (version := row.pop("format")) != FORMAT:
        raise InputError(f"{path} has records of format {version}, not {FORMAT}. Upgrade Hairpin.")
    packed = row.pop("actions")
    actions = np.frombuffer(base64.b64decode(packed["base64"]), packed["dtype"])
    events = tuple(Event(*event) for event in row.pop("events"))
    del row["steps"]
    return EpisodeRecord(**row, events=events, actions=actions.reshape(packed["shape"]))
