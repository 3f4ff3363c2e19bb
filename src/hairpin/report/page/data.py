"""What the page is told about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hairpin.arrays import Floats
from hairpin.evaluation.records import EpisodeRecord
from hairpin.maps.scene import Scene

Summary = Mapping[str, Any]
"""As `Evaluation.summary` gives it."""


class Curve(NamedTuple):
    steps: Floats
    """[n], rising."""
    values: Floats


@dataclass(frozen=True)
class Clip:
    """An agent's last seconds before its mishap, or else before the end of its episode."""

    first_step: int
    bodies: Floats
    """[frames, bodies, 6]: x, y, heading, length, width, kind; NaN if absent. The agent first."""
    speeds: Floats
    """[frames - 1] m/s"""
    values: Floats | None
    """[frames - 1] the policy's own forecast of its return."""
    goal: Floats | None
    """[2] where it was bound."""


@dataclass(frozen=True)
class Drives:
    """Episodes as they were replayed, in their map files' own frames."""

    scenes: Sequence[Scene] = ()
    step_seconds: float = 0.0
    paths: Mapping[EpisodeRecord, Floats] = field(default_factory=dict)
    """[steps + 1, 3]: x, y and speed."""
    clips: Mapping[EpisodeRecord, Clip] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """What the verdict rests on."""

    kind: Literal["test", "validation"]
    summary: Summary
    records: Sequence[EpisodeRecord] = ()
    drives: Drives = field(default_factory=Drives)
    replay_command: str | None = None
    """Films an episode, once its number is appended."""


@dataclass(frozen=True)
class RunData:
    name: str
    config: Mapping[str, Any]
    config_text: str
    versions: Mapping[str, str]
    command: str
    test_command: str
    curves: Mapping[str, Curve]
    finished: bool | None
    """None if the run does not say."""
    best_steps: int | None
    evidence: Evidence | None
    evaluations: Mapping[str, Summary]
    """All that are kept, by name, oldest first."""
    conclusion: Summary | None
    """What its algorithm found at the end, if it looks for anything."""
    gaps: Sequence[str]
    """What the page has to do without, and why."""
