from typing import Literal

from pydantic import Field

from hairpin.config.base import Settings

MAX_STEPS, MOST_EPISODES = 100_000, 1_000_000


class EvaluationSettings(Settings):
    episodes: int = Field(200, ge=1, le=MOST_EPISODES)
    """How many episodes `hairpin eval` and `hairpin compare` run."""
    data: tuple[str, ...] | None = Field(None, min_length=1)
    """Donkey tubs to check a camera policy on, in place of driving (`--data`)."""
    most_per_map: int | None = Field(None, ge=1)
    """No map gets more episodes than this, even if that makes fewer than `episodes`."""
    training_episodes: int = Field(100, ge=0, le=MOST_EPISODES)
    """At most this many more are run on the policy's training maps, to show beside the results."""
    sampled: bool = False
    """Draw a network's actions from its distribution, in place of the likeliest."""
    independent: Literal["auto", "episodes", "maps"] = "auto"
    """What intervals and tests count as one draw. `auto`: maps that are generated or logged."""
    max_steps: int = Field(MAX_STEPS, ge=1)
    """An episode that is still running after this many steps is cut short, without success."""
    worlds: int = Field(128, ge=1, le=65536)
    """How many episodes run at once. Results do not depend on it."""


class WosacSettings(Settings):
    weights: Literal[2024, 2025] = 2025
    """The year of the challenge whose weights make up `realism`."""
    true_goals: bool = False
    """Tell each agent where its log ends, which makes the score not comparable with others."""
