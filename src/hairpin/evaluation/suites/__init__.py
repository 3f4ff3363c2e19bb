"""A suite says which episodes to run and which metrics to read. The built-in ones lie here."""

import tomllib
from collections.abc import Collection, Iterable
from importlib import resources
from typing import Any, Literal, Self

from pydantic import Field

from hairpin.evaluation.settings import MOST_EPISODES
from hairpin.evaluation.verdict import Rule, parse_rules
from hairpin.settings import Settings, Tree

_FOLDER = resources.files(__name__)


class Suite(Settings):
    name: str
    setup: str | None = None
    """For a policy that carries none. By default, the one that the maps imply."""
    engine: Literal["episodes", "realism", "open-loop"] = "episodes"
    """What gives the figures: driven episodes, rollouts scored for realism, or mere plans."""
    logged: bool = False
    """A test against the logged humans: every map needs a log, which `builtin:log` never leaves."""
    maps: tuple[str, ...] = ()
    """In place of the policy's test maps."""
    episodes: int | None = Field(None, ge=1, le=MOST_EPISODES)
    config: dict[str, Any] = Field(default_factory=dict)
    """Changes to the policy's setup. Those on the command line win over them."""
    metrics: tuple[str, ...] = ()
    """By default, all that the task gives."""
    baselines: tuple[str, ...] = ()
    """Policies to run on the same episodes, and show alongside. `builtin:log` only on logs."""
    require: tuple[str, ...] = ()
    """Rules, as for `--require`."""
    thresholds: tuple[tuple[str, ...], ...] = ()
    """For the verdict when nothing is required: the first list whose metrics the task gives."""

    def requiring(self, rules: str | Iterable[str]) -> Self:
        """With these rules added to its own."""
        return self.model_copy(update={"require": (*self.require, *map(str, parse_rules(rules)))})

    def thresholds_for(self, metrics: Collection[str]) -> tuple[Rule, ...]:
        for rules in map(parse_rules, self.thresholds):
            if all(rule.metric in metrics for rule in rules):
                return rules
        return ()


def suite_names() -> list[str]:
    files = [file.name for file in _FOLDER.iterdir()]
    return sorted(name.removesuffix(".toml") for name in files if name.endswith(".toml"))


def builtin_suite(name: str) -> Tree:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
