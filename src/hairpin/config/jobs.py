"""Which evaluations are scheduled, and how they are run."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, model_validator

from hairpin.config.base import Settings
from hairpin.errors import suggest

_TRAINING_PREFIXES = ("reward", "rollout", "time", "train", "validation")


class Job(Settings):
    """A table `[schedule.NAME]`. Its results are logged under `NAME/`."""

    enabled: bool = True
    """Whether the job is run."""
    suite: str | None = None
    """Names a suite or its file. By default `unseen` for `eval` and `render`, else the job's."""
    every_seconds: float = Field(60.0, gt=0)
    """The job falls due after every so many seconds of the run's time."""
    every_steps: int | None = Field(None, ge=1)
    """If set, the job falls due after every so many steps instead."""
    episodes: int = Field(32, ge=1, le=10**6)
    """The job drives this many episodes, the same ones each time."""
    maps: tuple[str, ...] = ()
    """The job drives these maps: by default the suite's own, or else the run's validation maps."""
    video: bool | None = None
    """Whether to record a video of the episodes. By default only `render` does."""
    timeout_seconds: float = Field(300.0, gt=0, le=10**6)
    """A job that takes longer is recorded as failed."""
    overrides: dict[str, JsonValue] = Field(default_factory=dict)
    """Changes to the run's config, for this job alone."""

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(key, cls.model_fields).removesuffix(".")
                raise ValueError(f"A job has no setting '{key}'. {hint}")
        return table

    def suite_for(self, name: str) -> str:
        return self.suite or ("unseen" if name in ("eval", "render") else name.replace("_", "-"))

    def has_video(self, name: str) -> bool:
        return name == "render" if self.video is None else self.video

    def times_due(self, steps: int, seconds: float) -> int:
        return steps // self.every_steps if self.every_steps else int(seconds / self.every_seconds)


def _check_names(jobs: dict[str, Job]) -> dict[str, Job]:
    for name in jobs:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
            raise ValueError(f"'{name}' should be made of small letters, digits and underscores")
        if name in _TRAINING_PREFIXES:
            raise ValueError(f"training itself logs under '{name}', so choose another name")
    return jobs


Schedule = Annotated[dict[str, Job], AfterValidator(_check_names)]


class BackgroundSettings(Settings):
    mode: Literal["process", "inline", "off"] = "process"
    """Where scheduled jobs run. Training waits for those that run `inline`."""
    priority: Literal["idle", "low", "normal"] = "idle"
    """At `idle`, the jobs' process gets only the processor time that nothing else wants."""
    wait_seconds: float = Field(60.0, ge=0, le=10**6)
    """How long unfinished jobs are given when training ends, at normal priority."""
