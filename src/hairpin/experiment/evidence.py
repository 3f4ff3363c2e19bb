"""The best evidence that a run has of its driving: its latest test, or else its validation."""

import math
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hairpin.envs.remote import CANNOT_REPEAT
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.metrics import Unit
from hairpin.evaluation.records import EpisodeRecord, read_records
from hairpin.evaluation.result import Evaluation
from hairpin.experiment.exams.scenes import validation_maps
from hairpin.experiment.kept import KeptEvaluation, kept_evaluations
from hairpin.experiment.loading import load_policy
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.suite_files import load_suite
from hairpin.formats import read_json
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import untrusted_code
from hairpin.report.page.data import Drives, Evidence
from hairpin.report.page.drives import choose_episodes, replay_drives
from hairpin.sim.simulator import Simulator

_NO_PLAYBACK = f"There are no maps or playback to show. {CANNOT_REPEAT}."


class Ranking(NamedTuple):
    """What the run last published of its choice of checkpoint."""

    finished: bool
    best: int
    waves: int
    """Of validation episodes that the best has run."""
    notes: list[str]


@dataclass
class Inquiry:
    """Only reads the run, and never opens an `--env`, which may be a real car.

    Whatever cannot be had is explained in `gaps`.
    """

    run: RunFolder
    config: Config
    trust_code: bool
    deadline: float = math.inf
    """By `time.process_time`, for replaying episodes."""
    validation_maps: Sequence[Scene] = ()
    """If they are at hand, which saves reading or generating them."""
    gaps: list[str] = field(default_factory=list)

    @property
    def finished(self) -> bool | None:
        if self.ranking is None:
            return None if self.run.best.exists() else False
        return self.ranking.finished

    @cached_property
    def ranking(self) -> Ranking | None:
        if found := self._stored(self.run.ranking_file):
            return Ranking(*(found[name] for name in Ranking._fields))
        return None

    @property
    def conclusion(self) -> dict[str, Any] | None:
        return self._stored(self.run.conclusion_file)

    def evidence(self) -> Evidence | None:
        for kept in reversed([x for x in kept_evaluations(self.run.path) if x.has_episodes]):
            with self._or_else(""):
                return self._tested(kept)
        if self.ranking and self.ranking.waves:
            with self._or_else("There is no validation to show."):
                return self._validated(self.ranking)
        return None

    def _tested(self, kept: KeptEvaluation) -> Evidence:
        command = shlex.join(["hairpin", "replay", str(kept.folder), "--episode"])
        evidence = Evidence("test", kept.summary, replay_command=command)
        with self._or_else("There are no maps or playback to show."):
            evidence = replace(evidence, records=kept.records)
            if kept.config.is_remote:
                self.gaps.append(_NO_PLAYBACK)
                return replace(evidence, replay_command=None)
            if not kept.config.is_gym:
                self._check_trust(kept.config)
                drives = self._drives(kept.records, kept.scenes, kept.config)
                evidence = replace(evidence, drives=drives)
        return evidence

    def _validated(self, ranking: Ranking) -> Evidence:
        """The episodes on which the best checkpoint was chosen."""
        files = (self.run.validation_records(ranking.best, wave) for wave in range(ranking.waves))
        records = [record for file in files for record in read_records(file)]
        if not records:
            raise InputError("None of the validation maps has an agent to drive.")
        # Validation maps stand for the others that the policy will meet.
        stand_for_others = set(self._maps("validation")) - set(self._maps("training"))
        unit: Unit = "maps" if stand_for_others and not self.config.is_remote else "episodes"
        suite = load_suite("unseen")
        if self.config.imitate.data:  # a policy for a real room is not judged by the simulator
            suite = suite.model_copy(update={"thresholds": ()})
        result = Evaluation(suite, str(self.run.path), records, math.inf, 0, unit)
        notes = list(ranking.notes)
        if simulations := self.config.search.simulations:
            notes.append(f"It drove with search, at {simulations} simulations a decision.")
        evidence = Evidence("validation", result.summary() | {"notes": notes}, records)
        if self.config.is_remote:
            self.gaps.append(_NO_PLAYBACK)
        elif not self.config.is_gym:
            with self._or_else("There are no maps or playback to show."):
                return replace(evidence, drives=self._validation_drives(records))
        return evidence

    def _validation_drives(self, records: Sequence[EpisodeRecord]) -> Drives:
        config = self.config.for_validation()
        self._check_trust(config)
        scenes = self.validation_maps or validation_maps(config.maps)
        if [each.fingerprint for each in entries_of(scenes)] != self._maps("validation"):
            raise InputError("The validation maps have changed since the run began.")
        return self._drives(records, scenes, config)

    def _drives(
        self,
        records: Sequence[EpisodeRecord],
        scenes: Sequence[Scene],
        config: Config,
    ) -> Drives:
        settings = config.sim
        episodes = choose_episodes(records, settings.task == "race")
        wanted = {record.fingerprint for together in episodes for record in together}
        shown = [
            scenes[i] for i, each in enumerate(entries_of(scenes)) if each.fingerprint in wanted
        ]
        if wanted != {scene.fingerprint for scene in shown}:
            raise InputError("The records name maps that the run does not have.")
        departs = config.evaluation.sampled or bool(config.search.simulations)
        with Simulator(shown, settings, worlds=len(episodes), threads=1, policy_frames=True) as sim:
            policy = self._policy_for(sim)
            drives = replay_drives(sim, episodes, policy, departs, self._check_time)
        if policy and any(clip.values is None for clip in drives.clips.values()):
            self.gaps.append(
                "Playback has no values, since the best checkpoint is no longer the one that drove "
                "these episodes. Evaluate the run again."
            )
        return drives

    def _policy_for(self, sim: Simulator) -> Policy | None:
        if self.config.algorithm == "imitate":
            return None  # its value head was never trained
        with self._or_else("Playback has no values."):
            policy = load_policy(self.run.path, trust_code=self.trust_code)
            policy.bind(sim)
            return policy
        return None

    def _stored(self, path: Path) -> dict[str, Any] | None:
        with self._or_else(""):
            return read_json(path) if path.exists() else None
        return None

    def _maps(self, purpose: str) -> list[str]:
        return list(self.run.read_facts()["maps"][purpose])

    def _check_trust(self, config: Config) -> None:
        if config.imported_code and not self.trust_code:
            raise untrusted_code(str(self.run.path), config.imported_code[0])

    def _check_time(self) -> None:
        if time.process_time() > self.deadline:
            raise HairpinError("Replaying them takes a while: `hairpin report` will wait for it.")

    @contextmanager
    def _or_else(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except HairpinError as error:
            self.gaps.append(f"{consequence} {error}".strip())
