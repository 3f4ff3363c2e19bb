"""Choosing the best checkpoint: cheap screens, then more episodes while the choice is open."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from hairpin.arrays import Floats
from hairpin.config.schema import ValidationSettings
from hairpin.envs.contract import Environment
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.metrics.quality import motion_quality
from hairpin.evaluation.quality import observe_motion
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.files import write_atomically
from hairpin.formats import write_json
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.policy.devices import CPU
from hairpin.policy.search.policy import with_search
from hairpin.runs.folder import RunFolder
from hairpin.runs.records import EpisodeRecord, write_records
from hairpin.runs.tensor_file import saved_steps

logger = logging.getLogger("hairpin")

_SCORED = ("success", "pace", "return")
_QUALITY = ("harsh_time", "speed_ratio")
_IN_PLACE_OF_SUCCESS = ("infractions_per_km", "speed")
# A policy with a success rate of 0.95 gets through this many episodes less than one time in 20.
_CONVINCING_STREAK = 59
# The chances of a lead by luck, for one that decides the choice and one that ends it early.
_DECIDING, _CLOSING = 0.05, 0.002
# One failure in 100 episodes weighs as much as 4 % of pace, and no crawler beats a fair driver.
_PACE_POWER = 0.25


class CutShortError(Exception):
    """Time ran out, or the user asked to stop, while episodes were running."""


@dataclass
class Candidate:
    steps: int
    waves: list[dict[str, list[float]]] = field(default_factory=list)
    """Holds, for each wave of validation episodes that it has run, their values of each metric."""
    totals: dict[str, list[float]] = field(default_factory=dict)
    """Holds the amount and the exposure, over all waves, of metrics that are only logged."""
    episodes: int = 0
    is_last: bool = False
    """Training ended with it."""

    def add_wave(
        self, records: list[EpisodeRecord], episodes: int, plain: Sequence[EpisodeRecord] = ()
    ) -> None:
        """For a policy that searches, `plain` has the same episodes by its network alone."""
        readings = {name: map(METRICS[name].read, records) for name in _SCORED}
        wave = {name: [float(x) for x in xs if x is not None] for name, xs in readings.items()}
        wave["quality"] = [motion_quality(x) for x in records if x.success is not None]
        self.waves.append(wave)
        self.episodes += episodes
        logged = _QUALITY + (() if wave["success"] else _IN_PLACE_OF_SUCCESS)
        parts = {name: list(filter(None, map(METRICS[name].parts, records))) for name in logged}
        parts["return_without_search"] = [(record.episode_return, 1) for record in plain]
        for name, pairs in parts.items():
            self.totals[name] = np.sum([self.totals.get(name, [0, 0]), *pairs], axis=0).tolist()

    def metrics(self) -> dict[str, float]:
        rates = {name: amount / over for name, (amount, over) in self.totals.items() if over}
        return {name: float(np.mean(x)) for name, x in self.readings().items()} | rates

    def readings(self, waves: int | None = None) -> dict[str, list[float]]:
        found = {name: [x for wave in self.waves[:waves] for x in wave[name]] for name in _SCORED}
        return {name: values for name, values in found.items() if values}

    def scores(self, waves: int) -> list[Floats]:
        """Give each episode's scores, the weightier first: how well it drove, and then its return.

        A failure scores 0, and a success the fourth root of its pace, or in traffic of its quality.
        """
        readings = {name: np.array(values) for name, values in self.readings(waves).items()}
        success, pace = readings.get("success"), readings.get("pace")
        if success is not None and pace is not None and len(success) == len(pace):
            success = success * pace.clip(0) ** _PACE_POWER
        quality = np.array([x for wave in self.waves[:waves] for x in wave.get("quality", ())])
        if success is not None and len(success) == len(quality):
            success = success * quality**_PACE_POWER
        return [each for each in (success, readings.get("return")) if each is not None]

    def sort_key(self, waves: int) -> tuple[float, ...]:
        """Give the means of its scores, luck and all. Later training breaks ties."""
        return *(float(each.mean()) for each in self.scores(waves)), self.steps

    def beats(self, rival: "Candidate", waves: int) -> bool:
        """Say whether it leads in a score by more than luck, and trails in no weightier one."""
        # From the end, since a Gymnasium environment may speak of success to only one of them.
        pairs = zip(self.scores(waves)[::-1], rival.scores(waves)[::-1], strict=False)
        for ours, theirs in reversed(list(pairs)):
            if ours.mean() < theirs.mean():
                return False
            if _leads(ours, theirs, _DECIDING):
                return True
        return False


def _leads(ours: Floats, theirs: Floats, chance: float) -> bool:
    """Test one-sidedly by Student's t, which asks for a far larger lead over a few episodes.

    All checkpoints run the same episodes, so their scores are paired unless some are missing.
    """
    if (count := min(len(ours), len(theirs))) < 2:
        return False
    samples = [ours - theirs] if len(ours) == len(theirs) else [ours, theirs]
    error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in samples))
    return bool(ours.mean() - theirs.mean() > stdtrit(count - 1, 1 - chance) * error)


def choose_best(group: list[Candidate], waves: int) -> Candidate:
    """Choose the latest checkpoint that no other beats, since training mostly improves a policy."""
    for each in sorted(group, key=lambda each: each.steps, reverse=True):
        if not any(rival.beats(each, waves) for rival in group if rival is not each):
            return each
    return max(group, key=lambda each: each.sort_key(waves))


def find_contenders(group: list[Candidate], waves: int) -> list[Candidate]:
    """Find those that may yet prove the best, going by their first `waves` waves."""
    leader = max(group, key=lambda each: each.sort_key(waves))
    successes, ahead = leader.readings(waves).get("success", []), leader.scores(waves)
    if leader.is_last and len(successes) >= _CONVINCING_STREAK and all(successes):
        return [leader]

    def is_beaten(rival: Candidate) -> bool:
        behind = rival.scores(waves)
        return len(ahead) == len(behind) > 0 and _leads(ahead[0], behind[0], _CLOSING)

    return [each for each in group if not is_beaten(each)]


class Selection:
    """All checkpoints run the same episodes, in waves of `settings.screen`.

    A wave's records are written before any state counts it, and a resumed run that repeats the wave
    writes over them.
    """

    def __init__(
        self,
        run: RunFolder,
        env: Environment,
        settings: ValidationSettings,
        notes: list[str],
        device: torch.device = CPU,
    ) -> None:
        self.device = device
        self.run, self.env, self.settings, self.notes = run, env, settings, notes
        plan = assign(settings.episodes, len(env.scenes), 0, "validation")
        size = settings.screen
        self.waves = [plan[first : first + size] for first in range(0, len(plan), size)]
        self.candidates: list[Candidate] = []
        self.wave_seconds = self.seconds = 0.0
        self.published: Candidate | None = None
        self.observers = [observe_motion]

    @property
    def best(self) -> Candidate | None:
        """Choose among those tried most thoroughly, since a screen alone is often merely lucky.

        The last checkpoint is nearly always the best, so only episodes can unseat it.
        """
        if not self.candidates:
            return None
        if (last := self.candidates[-1]).is_last and not last.waves:
            return last
        depth = max(len(each.waves) for each in self.candidates)
        tried = [each for each in self.candidates if len(each.waves) == depth]
        return choose_best(tried, depth)

    @property
    def seconds_needed(self) -> float:
        """Estimate the time to screen one more checkpoint and try the finalists."""
        finalists = min(self.settings.finalists, len(self.candidates) + 1)
        return 1.1 * self.wave_seconds * (1 + finalists * (len(self.waves) - 1))

    def add(self, steps: int, is_last: bool) -> Candidate:
        if not self.candidates or self.candidates[-1].steps != steps:
            self.candidates.append(Candidate(steps))
        self.candidates[-1].is_last = is_last
        return self.candidates[-1]

    def screen(self, candidate: Candidate, must_stop: Callable[[], bool]) -> None:
        if not candidate.waves:
            self._run_wave([candidate], 0, must_stop)

    def try_finalists(self, must_stop: Callable[[], bool]) -> None:
        last = self.candidates[-1]
        self.screen(last, must_stop)
        finalists = [last, *self._earlier_by_screen()[: self.settings.finalists - 1]]
        for index in range(1, len(self.waves)):
            finalists = find_contenders(finalists, index)
            if len(finalists) == 1:
                break
            # In a resumed run, some may have got further.
            if behind := [each for each in finalists if len(each.waves) == index]:
                self._run_wave(behind, index, must_stop)

    def publish(self, finished: bool) -> None:
        """Write the ranking and the best checkpoint, and drop records of those that cannot win."""
        if (best := self.best) is None:
            return
        if best is not self.published:
            write_atomically(self.run.best, self.run.checkpoint(best.steps).read_bytes())
            self.published = best
        rows = [{"steps": c.steps, "episodes": c.episodes, **c.metrics()} for c in self.candidates]
        ranking = {"finished": finished, "best": best.steps}
        details = {"waves": len(best.waves), "notes": self.notes, "checkpoints": rows}
        write_json(self.run.ranking_file, ranking | details)
        rivals = [self.candidates[-1], *self._earlier_by_screen()[: self.settings.finalists]]
        self._keep_records([best] if finished else [best, *rivals])

    def save_state(self) -> dict[str, Any]:
        timing = {"wave_seconds": self.wave_seconds, "seconds": self.seconds}
        return {"candidates": [asdict(each) for each in self.candidates], **timing}

    def load_state(self, state: dict[str, Any]) -> None:
        self.candidates = [Candidate(**each) for each in state["candidates"]]
        self.wave_seconds, self.seconds = state["wave_seconds"], state["seconds"]
        # A run whose first checkpoints were scored without quality has to score all that way.
        if any("quality" not in wave for each in self.candidates for wave in each.waves):
            self.observers = []

    def repair_checkpoints(self, steps: int, snapshot: Callable[[Path], None]) -> None:
        """Write lost checkpoints again where their weights are still to be had, and drop the rest.

        `snapshot` writes the weights of the state that was resumed, which is at `steps`.
        """
        for each in list(self.candidates):
            if saved_steps(path := self.run.checkpoint(each.steps)) == each.steps:
                continue
            path.parent.mkdir(exist_ok=True)
            outcome = "has been written again"
            if saved_steps(self.run.best) == each.steps:
                write_atomically(path, self.run.best.read_bytes())
            elif each.steps == steps:
                snapshot(path)
            else:
                self.candidates.remove(each)
                outcome = "cannot be chosen as the best"
            logger.warning("%s was missing or damaged, and %s.", path, outcome)

    def _earlier_by_screen(self) -> list[Candidate]:
        screened = [each for each in self.candidates[:-1] if each.waves]
        return sorted(screened, key=lambda each: each.sort_key(1), reverse=True)

    def _keep_records(self, group: list[Candidate]) -> None:
        records = self.run.validation_records
        wanted = {records(c.steps, wave) for c in group for wave in range(len(c.waves))}
        for path in set(self.run.validation_folder.glob("step-*.jsonl")) - wanted:
            with suppress(PermissionError):  # on Windows, while a report is reading it
                path.unlink()

    def _run_wave(self, group: list[Candidate], index: int, must_stop: Callable[[], bool]) -> None:
        """A wave counts only once the whole group has run it, so that they stay comparable."""

        def on_step(_: int) -> None:
            if must_stop():
                raise CutShortError

        began, wave, results = time.perf_counter(), self.waves[index], []
        self.run.validation_folder.mkdir(exist_ok=True)
        try:
            for candidate in group:
                policy = load_checkpoint(self.run.checkpoint(candidate.steps), trust_code=True)
                policy.move_to(self.device)
                policy.largest_batch = self.env.num_agents
                driver = with_search(policy)
                records = run_episodes(self.env, driver, wave, on_step, observers=self.observers)
                plain = [] if driver is policy else run_episodes(self.env, policy, wave, on_step)
                write_records(self.run.validation_records(candidate.steps, index), records)
                results.append((records, plain))
        finally:
            spent = time.perf_counter() - began
            self.seconds += spent
            # The longest so far, since better policies last longer.
            self.wave_seconds = max(self.wave_seconds, spent / len(group))
        for candidate, (records, plain) in zip(group, results, strict=True):
            candidate.add_wave(records, len(wave), plain)
