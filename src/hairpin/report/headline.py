"""The evidence that a run has of its best weights: an unmodified test, or their validation."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

from hairpin.config.base import all_fields, value_at
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.config.trust import untrusted_code
from hairpin.envs.remote import CANNOT_REPEAT
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.metrics import Unit
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import scenes_of, validation_maps
from hairpin.evaluation.stored import StoredEvaluation, stored_evaluations
from hairpin.formats import read_json
from hairpin.loading.policies import load_policy
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.report.data import Drives, Evidence, ListedEvaluation, Summary, Weights
from hairpin.report.drives import replay_drives
from hairpin.report.failures import choose_episodes
from hairpin.report.provenance import Provenance
from hairpin.report.wording import counted
from hairpin.runs.folder import RunFolder
from hairpin.runs.records import EpisodeRecord, read_records
from hairpin.sim.simulator import Simulator

_NO_MAPS = "There are no maps to show, and playback has actions only."
_WORLDS = 32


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
        return self._stored(self.run.final_metrics_file)

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.run, self.trust_code, self.gaps)

    @cached_property
    def evaluations(self) -> dict[StoredEvaluation, ListedEvaluation]:
        """Those that can be read, oldest first."""
        found = {}
        for kept in stored_evaluations(self.run.path):
            with self._or_else(""):
                found[kept] = self.provenance.describe(kept)
        return found

    @cached_property
    def test(self) -> StoredEvaluation | None:
        """Choose the unmodified test of the best weights that the headline shows.

        Among tests of equal priority, a later one needs at least as many episodes and maps, so
        neither a small sample nor a lucky seed can displace the run's own test.
        """
        tests = [k for k, x in self.evaluations.items() if x.is_test_of_best and k.has_episodes]
        top = max(map(self._priority, tests), default=None)
        candidates = [each for each in tests if self._priority(each) == top]
        return reduce(_larger_sample, candidates) if candidates else None

    def _priority(self, stored: StoredEvaluation) -> tuple[bool, ...]:
        """Rank a test by how like the run's own it is: in its maps, its suite and its seed."""
        listed, scene, is_on_scene = self.evaluations[stored], self.config.test.scene, False
        if scene:
            with self._or_else(""):
                used = stored.config
                places = (*used.maps.test, used.env.id or "")
                is_on_scene = any(x.endswith((f":{scene}", f"/{scene}")) for x in places)
        suite, seed = listed.summary["suite"], listed.summary["seed"]
        return not listed.overrides, suite == "unseen", is_on_scene, seed == 0

    def _judge(self, summary: Summary, records: Sequence[EpisodeRecord]) -> Summary:
        """Judge a test by the run's own `test.require`, or else by its suite's thresholds."""
        suite, stored = load_suite(summary["suite"]), summary["verdict"]
        suite = suite.requiring(self.config.test.require if suite.name == "unseen" else ())
        asked = {x["rule"]: x["outcome"] for x in stored["requirements"] if stored["required"]}
        if set(asked) == set(suite.require):
            return summary
        unit, gaps = summary["independent"], tuple(stored["gaps"])
        verdict = Evaluation(suite, "", list(records), math.inf, 0, unit, gaps=gaps).verdict
        notes = [
            f"This evaluation required {rule} ({outcome}), which is not the run's own requirement."
            for rule, outcome in asked.items()
            if rule not in suite.require
        ]
        return {**summary, "verdict": verdict.summary(), "notes": [*summary["notes"], *notes]}

    @cached_property
    def evidence(self) -> Evidence | None:
        """Its episodes have not been replayed, so it has no `drives`."""
        if self.test:
            stored, records = self.evaluations[self.test], []
            with self._or_else("There are no episodes to show."):
                records = self.test.records
            summary = self._judge(stored.summary, records)
            overrides = stored.overrides or {}
            return Evidence("test", summary, stored.weights, overrides, stored.name, records)
        if self.ranking and self.ranking.waves:
            with self._or_else("There is no validation to show."):
                return self._validated(self.ranking)
        return None

    def replayed_evidence(self) -> Evidence | None:
        evidence = self.evidence
        if evidence is None or not evidence.records:
            return evidence
        with self._or_else(_NO_MAPS):
            if self.world.is_remote:
                raise InputError(f"{CANNOT_REPEAT}.")
            if not self.world.is_gym:
                return replace(evidence, drives=self._drives(evidence.records))
        return evidence

    @cached_property
    def world(self) -> Config:
        """The config that the episodes of the evidence ran with."""
        return self.test.config if self.test else self.config.for_validation()

    def scenes_of(self, records: Sequence[EpisodeRecord]) -> Sequence[Scene]:
        """Find the maps of some of the evidence. Raises InputError if they have changed."""
        if self.test:
            return scenes_of(records, self.world)
        scenes = entries_of(self.validation_maps or validation_maps(self.world.maps))
        wanted = {record.fingerprint for record in records}
        if not wanted <= {each.fingerprint for each in scenes}:
            raise InputError("The validation maps have changed since the run began.")
        return LazyScenes(each for each in scenes if each.fingerprint in wanted)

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
        best = self.provenance.best
        weights = best if best and best.steps == ranking.best else Weights(steps=ranking.best)
        own, used = self.config.world, self.world.world
        keys = (key for key, _ in all_fields(Config) if value_at(own, key) != value_at(used, key))
        overrides = {key: value_at(used, key) for key in keys}
        summary = result.summary() | {"notes": notes}
        return Evidence("validation", summary, weights, overrides, records=records)

    def _drives(self, records: Sequence[EpisodeRecord]) -> Drives:
        config = self.world
        self._check_trust(config)
        episodes = choose_episodes(records, config.sim.task == "race")
        scenes = list(self.scenes_of([first for first, *_ in episodes]))
        departs = config.evaluation.sampled or bool(config.search.simulations)
        worlds = min(len(episodes), _WORLDS)
        with Simulator(scenes, config.sim, worlds=worlds, threads=1, policy_frames=True) as sim:
            policy = self._policy_for(sim)
            drives = replay_drives(sim, episodes, policy, departs)
        if changed := len({each.episode for each in drives.played if each not in drives.clips}):
            self.gaps.append(
                f"{counted(changed, 'episode')} did not play out as recorded, so playback has "
                "actions only. The simulator or the processor differs from the one that drove. "
                "Evaluate the run again."
            )
        elif policy and not any(clip.values is not None for clip in drives.clips.values()):
            self.gaps.append(
                "Playback has no values, since the best checkpoint does not repeat these actions."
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

    @contextmanager
    def _or_else(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except HairpinError as error:
            self.gaps.append(f"{consequence} {error}".strip())


def _larger_sample(earlier: StoredEvaluation, later: StoredEvaluation) -> StoredEvaluation:
    """Prefer the later test if it is larger, or repeats the earlier one with the same seed."""
    old, new = earlier.summary, later.summary
    is_smaller = new["episodes"] < old["episodes"] or new["maps"] < old["maps"]
    is_redrawn = new["episodes"] == old["episodes"] and new["seed"] != old["seed"]
    return earlier if is_smaller or is_redrawn else later
