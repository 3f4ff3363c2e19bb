"""Choosing the best checkpoint: a cheap screen of each, then a full trial of the finalists."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from hairpin.envs.contract import Environment
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.experiment.config import ValidationSettings
from hairpin.experiment.run_folder import RunFolder
from hairpin.files import write_atomically
from hairpin.policy.checkpoint import load_checkpoint

_SCORED = ("success", "pace", "return")


class CutShortError(Exception):
    """Time ran out, or the user asked to stop, while episodes were running."""


@dataclass
class Candidate:
    steps: int
    waves: list[dict[str, list[float]]] = field(default_factory=list)
    """For each wave of validation episodes that it has run, their readings of each metric."""
    episodes: int = 0

    def means(self, waves: int | None = None) -> dict[str, float]:
        readings = {
            name: [x for wave in self.waves[:waves] for x in wave[name]] for name in _SCORED
        }
        return {name: float(np.mean(values)) for name, values in readings.items() if values}

    def merit(self, waves: int) -> tuple[float, ...]:
        """Success, then pace; return where the task has neither. Later training breaks ties."""
        means = self.means(waves)
        worst = -np.inf
        return (
            means.get("success", worst),
            means.get("pace", means.get("return", worst)),
            self.steps,
        )


class Selection:
    """All checkpoints run the same episodes, in waves of `settings.screen`."""

    def __init__(
        self, run: RunFolder, env: Environment, settings: ValidationSettings, notes: list[str]
    ) -> None:
        self.run, self.env, self.settings, self.notes = run, env, settings, notes
        plan = assign(settings.episodes, len(env.scenes), 0, "validation")
        size = settings.screen
        self.waves = [plan[first : first + size] for first in range(0, len(plan), size)]
        self.candidates: list[Candidate] = []
        self.wave_seconds = self.seconds = 0.0

    @property
    def best(self) -> Candidate | None:
        """Among those tried most thoroughly, since a screen alone is often merely lucky."""
        if not self.candidates:
            return None
        depth = max(len(each.waves) for each in self.candidates)
        tried = [each for each in self.candidates if len(each.waves) == depth]
        return max(tried, key=lambda each: each.merit(depth))

    @property
    def seconds_needed(self) -> float:
        """To screen one more checkpoint and try the finalists."""
        finalists = min(self.settings.finalists, len(self.candidates) + 1)
        return 1.1 * self.wave_seconds * (1 + finalists * (len(self.waves) - 1))

    def enter(self, steps: int) -> Candidate:
        if not self.candidates or self.candidates[-1].steps != steps:
            self.candidates.append(Candidate(steps))
        return self.candidates[-1]

    def screen(self, candidate: Candidate, must_stop: Callable[[], bool]) -> None:
        if not candidate.waves:
            self._run_wave([candidate], 0, must_stop)

    def try_finalists(self, must_stop: Callable[[], bool]) -> None:
        *earlier, last = self.candidates
        self.screen(last, must_stop)
        screened = sorted((c for c in earlier if c.waves), key=lambda c: c.merit(1), reverse=True)
        finalists = [last, *screened[: self.settings.finalists - 1]]
        for index in range(len(last.waves), len(self.waves)):
            self._run_wave(finalists, index, must_stop)

    def publish(self) -> None:
        """Write the ranking, and copy its winner to the run's best checkpoint."""
        if (best := self.best) is None:
            return
        write_atomically(self.run.best, self.run.checkpoint(best.steps).read_bytes())
        rows = [{"steps": c.steps, "episodes": c.episodes, **c.means()} for c in self.candidates]
        ranking = {"best": best.steps, "notes": self.notes, "checkpoints": rows}
        write_atomically(self.run.ranking_file, json.dumps(ranking, indent=1))

    def save_state(self) -> dict[str, Any]:
        timing = {"wave_seconds": self.wave_seconds, "seconds": self.seconds}
        return {"candidates": [asdict(each) for each in self.candidates], **timing}

    def load_state(self, state: dict[str, Any]) -> None:
        candidates = [Candidate(**each) for each in state["candidates"]]
        self.candidates = [c for c in candidates if self.run.checkpoint(c.steps).exists()]
        self.wave_seconds, self.seconds = state["wave_seconds"], state["seconds"]

    def _run_wave(self, group: list[Candidate], index: int, must_stop: Callable[[], bool]) -> None:
        """A wave counts only once the whole group has run it, so that they stay comparable."""

        def on_step(_: int) -> None:
            if must_stop():
                raise CutShortError

        began, results = time.perf_counter(), []
        try:
            for candidate in group:
                policy = load_checkpoint(self.run.checkpoint(candidate.steps), trust_code=True)
                results.append(run_episodes(self.env, policy, self.waves[index], on_step))
        finally:
            self.seconds += time.perf_counter() - began
        self.wave_seconds = (time.perf_counter() - began) / len(group)
        for candidate, records in zip(group, results, strict=True):
            readings = {name: map(METRICS[name].read, records) for name in _SCORED}
            wave = {name: [float(x) for x in xs if x is not None] for name, xs in readings.items()}
            candidate.waves.append(wave)
            candidate.episodes += len(self.waves[index])
