"""What a sweep file may say."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, StrictInt, model_validator

from hairpin.config.base import Settings


class Parameter(Settings):
    """A parameter has either a range or choices."""

    low: StrictInt | float | None = None
    high: StrictInt | float | None = None
    log: bool = False
    """Give each power of ten the same share of the trials."""
    step: StrictInt | float | None = Field(None, gt=0)
    choices: tuple[JsonValue, ...] | None = Field(None, max_length=1000)

    @property
    def ends(self) -> tuple[float, float]:
        """Return `low` and `high`, which are 0 for choices."""
        return (0, 0) if self.low is None or self.high is None else (self.low, self.high)

    @property
    def extremes(self) -> tuple[Any, ...]:
        """Return every choice, or both ends of the range."""
        return self.choices or self.ends

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if self.choices is not None:
            if self.model_fields_set != {"choices"}:
                raise ValueError("Give either choices or a range, and not both")
            if not self.choices:
                raise ValueError("There are no choices")
        elif self.low is None or self.high is None:
            raise ValueError("Give low and high, or choices")
        elif self.low >= self.high:
            raise ValueError("low must be less than high")
        elif max(-self.low, self.high) > 10**15:
            raise ValueError("low and high must lie within 1e15 of 0")
        elif self.log and (self.low <= 0 or self.step):
            raise ValueError("With log, low must be over 0, and there can be no step")
        elif self.step and self.step > self.high - self.low:
            raise ValueError("The step is longer than the range")
        return self


class SweepSettings(Settings):
    setup: str = "race"
    """A preset or a TOML file."""
    config: dict[str, JsonValue] = Field(default_factory=dict)
    """Changes to the setup for every run, the unswept ones included."""
    warm_start: str | None = None
    """A run or checkpoint that every run starts from."""
    minutes: float | None = Field(None, gt=0)
    """Each run trains for this long. By default it has the setup's own budget."""
    steps: int | None = Field(None, ge=1)
    """Each run trains for this many steps, in place of `minutes`."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """A range or choices for each config key that is searched."""
    metric: str = "success"
    """What runs are scored by: any metric that has a better direction. Most Gymnasium environments
    need `return`.
    """
    episodes: int | None = Field(None, ge=1, le=10**6)
    """Validation episodes that score a run. By default, the setup's `validation.screen`."""
    trials: int = Field(20, ge=1, le=10_000)
    """How many settings to try."""
    sampler: Literal["gp", "tpe", "random", "grid"] = "gp"
    """How the next settings are chosen. `gp` is a Gaussian process."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the sampler. The trials all train with the setup's own seed."""
    prune: bool = True
    """Stop a trial that is hopeless after a third of its budget."""
    leaders: int = Field(3, ge=1, le=100)
    """The best trials, which go to the finals."""
    seeds: int = Field(3, ge=1, le=100)
    """Fresh seeds on which each leader, and the unswept setup, is trained in the finals."""
    parallel: int | None = Field(None, ge=1, le=1024)
    """Runs at once in this process. By default as many as the cores allow, up to 8."""
    timeout_minutes: float | None = Field(None, gt=0, le=10**4)
    """Limits a run, with its start-up and scoring. By default only 10 without progress end it."""
    lost_seconds: float = Field(60.0, ge=1, le=10**6)
    """A worker on another machine that is silent for this long has its runs taken over."""
    storage: str | None = Field(None, repr=False)
    """A database's URL, in place of the journal in the sweep's folder."""
    name: str | None = Field(None, min_length=1, max_length=200)
    """Names the study in that database. By default it has the file's name."""
