"""Which evaluations are scheduled, and how they are run."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, model_validator

from hairpin.config.base import Settings
from hairpin.errors import suggestion

_TRAINING_PREFIXES = ("reward", "rollout", "time", "train", "validation")


class Job(Settings):
    """A table `[schedule.NAME]`. Its results are logged under `NAME/`."""

    enabled: bool = True
    """Whether the job is run."""
    suite: str | None = None
    """A name or TOML file. By default `unseen` for `eval` and `render`, else the job's name."""
    every_seconds: float = Field(60.0, gt=0)
    """Of the run's time."""
    every_steps: int | None = Field(None, ge=1)
    """In place of `every_seconds`."""
    episodes: int = Field(32, ge=1, le=10**6)
    """The same ones each time."""
    maps: tuple[str, ...] = ()
    """By default the suite's own, or else the run's validation maps."""
    video: bool | None = None
    """Whether to film the episodes. By default only `render` does."""
    timeout_seconds: float = Field(300.0, gt=0, le=10**6)
    """After this it is recorded as failed."""
    overrides: dict[str, JsonValue] = Field(default_factory=dict)
    """Changes to the run's config, for this job alone."""

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(key, cls.model_fields).removesuffix(".")
                raise ValueError(f"A job has no setting '{key}'. {hint}")
        return table

    def suite_for(self, name: str) -> str:
        return self.suite or ("unseen" if name in ("eval", "render") else name.replace("_", "-"))

    def films(self, name: str) -> bool:
        return name == "render" if self.video is None else self.video

    def times_due(self, steps: int, seconds: float) -> int:
        return steps // self.every_steps if self.every_steps else int(seconds / self.every_seconds)


def _with_usable_names(jobs: dict[str, Job]) -> dict[str, Job]:
    for name in jobs:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
            raise ValueError(f"'{name}' should be made of small letters, digits and underscores")
        if name in _TRAINING_PREFIXES:
            raise ValueError(f"training itself logs under '{name}', so choose another name")
    return jobs


Schedule = Annotated[dict[str, Job], AfterValidator(_with_usable_names)]


class BackgroundSettings(Settings):
    mode: Literal["process", "inline", "off"] = "process"
    """Where scheduled jobs run. Training waits for those that run `inline`."""
    priority: Literal["idle", "low", "normal"] = "idle"
    """Of the process. At `idle` it gets only the processor time that nothing else wants."""
    wait_seconds: float = Field(60.0, ge=0, le=10**6)
    """How long unfinished jobs are given when training ends, at normal priority."""
