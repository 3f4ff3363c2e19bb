"""What the page is told about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hairpin.arrays import Floats, Ints
from hairpin.config.env import is_address
from hairpin.maps.scene import Scene
from hairpin.runs.records import EpisodeRecord

Summary = Mapping[str, Any]
"""As `Evaluation.summary` gives it."""


class Curve(NamedTuple):
    steps: Floats
    """[n], rising."""
    values: Floats


class StopLine(NamedTuple):
    ends: Floats
    """[2, 2]"""
    signals: Ints
    """[frames - 1] the Light that it shows, or SIGN."""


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
    stop_lines: Sequence[StopLine]


@dataclass(frozen=True)
class Drives:
    """Episodes as they were replayed, in their map files' own frames."""

    scenes: Sequence[Scene] = ()
    step_seconds: float = 0.0
    played: Sequence[EpisodeRecord] = ()
    """Those that were to have a clip, the worst failure first."""
    paths: Mapping[EpisodeRecord, Floats] = field(default_factory=dict)
    """[steps + 1, 3]: x, y and speed."""
    clips: Mapping[EpisodeRecord, Clip] = field(default_factory=dict)


class Weights(NamedTuple):
    """The weights behind a result, as far as they are known."""

    sha256: str | None = None
    steps: int | None = None
    is_best: bool = False


@dataclass(frozen=True)
class ListedEvaluation:
    name: str
    summary: Summary
    weights: Weights
    overrides: Mapping[str, Any] | None
    """By dotted key. None if they cannot be told."""

    @property
    def is_test_of_best(self) -> bool:
        """Whether the best weights drove, with nothing overridden but where they were to drive."""
        if self.overrides is None or not self.weights.is_best:
            return False
        places = ("maps.test", "maps.routes")
        return all(
            k in places or (k == "env.id" and is_address(x)) for k, x in self.overrides.items()
        )


@dataclass(frozen=True)
class Evidence:
    """What the headline rests on: an unmodified test of the best weights, or their validation."""

    kind: Literal["test", "validation"]
    summary: Summary
    weights: Weights
    overrides: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    """Of the stored evaluation."""
    records: Sequence[EpisodeRecord] = ()
    drives: Drives = field(default_factory=Drives)


@dataclass(frozen=True)
class RunData:
    """Holds no secret and no absolute path."""

    name: str
    folder: str
    """As commands are to name it."""
    config: Mapping[str, Any]
    config_text: str
    versions: Mapping[str, str]
    command: str
    curves: Mapping[str, Curve]
    finished: bool | None
    """None if the run does not say."""
    best: Weights | None
    evidence: Evidence | None
    evaluations: Sequence[ListedEvaluation]
    """All that are kept, oldest first."""
    conclusion: Summary | None
    """What its algorithm found at the end, if it looks for anything."""
    gaps: Sequence[str]
    """What the page has to do without, and why."""
