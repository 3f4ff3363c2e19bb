"""A run's stored evaluations, and the one result that heads its page.

The headline is an unmodified test of the best weights, or failing that their validation.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Array
from hairpin.config.base import all_fields, value_at
from hairpin.config.env import is_address
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite, suite_names
from hairpin.config.trust import untrusted_code
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.metrics import Unit
from hairpin.evaluation.request import Request, find_overrides
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import run_episodes
from hairpin.evaluation.scenes import scenes_of, validation_maps
from hairpin.evaluation.stored import StoredEvaluation, stored_evaluations, upgrade_format_1
from hairpin.evaluation.tubs import is_tested_on_tubs
from hairpin.evaluation.verdict import parse_rules
from hairpin.formats import read_json
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_best
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import saved_weights_sha256
from hairpin.policy.search.policy import with_search
from hairpin.report import wording
from hairpin.report.playback import plan_replay
from hairpin.report.wording import Summary
from hairpin.runs.folder import RunFolder
from hairpin.runs.records import EpisodeRecord, read_records
from hairpin.runs.tensor_file import saved_steps

_EPISODES_REPEATED, _STEPS_REPEATED = 4, 50


class Weights(NamedTuple):
    """Identifies the weights behind a result, as far as they are known."""

    sha256: str | None = None
    steps: int | None = None
    is_best: bool = False

    def describe(self, overrides: Mapping[str, Any] | None) -> str:
        facts = ["the best"] * self.is_best
        facts += [] if self.steps is None else [f"step {self.steps:,}"]
        facts += [f"SHA-256 {self.sha256[:12]}"] if self.sha256 else []
        changed = "not recorded" if overrides is None else wording.assignments(overrides) or "none"
        return f"Weights: {', '.join(facts) or 'not recorded'}. Overrides: {changed}."


@dataclass(frozen=True)
class Result:
    summary: Summary
    weights: Weights
    overrides: Mapping[str, Any] | None  # by dotted key; None if they cannot be told
    stored: StoredEvaluation | None = None  # None for validation
    records: Sequence[EpisodeRecord] = ()  # read only for the headline

    @property
    def is_test_of_best(self) -> bool:
        """Say whether the best weights drove, with nothing overridden but where they did."""
        if self.overrides is None or not self.weights.is_best:
            return False
        places = ("maps.test", "maps.routes")
        return all(
            k in places or (k == "env.id" and is_address(x)) for k, x in self.overrides.items()
        )


@dataclass
class RunResults:
    """Reads a run's results. It never opens an `--env`, which may be a real car."""

    run: RunFolder
    config: Config
    trust_code: bool
    validation_maps: Sequence[Scene] = ()  # if at hand, which saves reading or generating them
    problems: list[str] = field(default_factory=list)  # what could not be read, and why

    @contextmanager
    def noting_problems(self, consequence: str = "") -> Iterator[None]:
        try:
            yield
        except HairpinError as error:
            self.problems.append(f"{consequence} {error}".strip())

    def read_optional(self, path: Path) -> dict[str, Any] | None:
        with self.noting_problems():
            return read_json(path) if path.exists() else None
        return None

    def check_trust(self, config: Config) -> None:
        if config.imported_code and not self.trust_code:
            raise untrusted_code(str(self.run.path), config.imported_code[0])

    @cached_property
    def ranking(self) -> dict[str, Any] | None:
        return self.read_optional(self.run.ranking_file)

    @cached_property
    def best(self) -> Weights | None:
        """Identify the weights of the best checkpoint, unless it is missing or damaged."""
        with self.noting_problems():
            if (path := self.run.best).exists():
                return Weights(saved_weights_sha256(path), saved_steps(path), is_best=True)
        return None

    @cached_property
    def policy(self) -> Policy:
        return load_best(self.run, self.trust_code)

    @cached_property
    def evaluations(self) -> dict[StoredEvaluation, Result]:
        """Read the stored evaluations, oldest first, and leave out any that are damaged."""
        found = {}
        for stored in stored_evaluations(self.run.path):
            with self.noting_problems():
                found[stored] = self._read(stored)
        return found

    @cached_property
    def headline(self) -> Result | None:
        if stored := self._choose_test():
            test, records = self.evaluations[stored], []
            with self.noting_problems("There are no episodes to show."):
                records = stored.records
            summary = self._judge(test.summary, records)
            return replace(test, summary=summary, records=records if stored.has_episodes else ())
        if self.ranking and self.ranking["waves"]:
            with self.noting_problems("There is no validation to show."):
                return self._read_validation(self.ranking)
        return None

    def config_of(self, result: Result) -> Config:
        """Return the config that a result's episodes ran with."""
        return result.stored.config if result.stored else self.config.for_validation()

    def find_scenes(self, result: Result, records: Sequence[EpisodeRecord]) -> Sequence[Scene]:
        """Find the maps of some of a result's records. Raise InputError if they have changed."""
        if result.stored:
            return scenes_of(records, result.stored.config)
        scenes = entries_of(self.validation_maps or validation_maps(self.config_of(result).maps))
        wanted = {record.fingerprint for record in records}
        if not wanted <= {each.fingerprint for each in scenes}:
            raise InputError("The validation maps have changed since the run began.")
        return LazyScenes(each for each in scenes if each.fingerprint in wanted)

    def _choose_test(self) -> StoredEvaluation | None:
        """Choose among the unmodified tests of the best weights.

        Of two with equal priority, the later needs at least as many episodes and maps, so neither
        a small sample nor a lucky seed can displace the run's own test.
        """
        tests = [
            stored
            for stored, each in self.evaluations.items()
            if each.is_test_of_best and (stored.has_episodes or each.summary["suite"] == "tub")
        ]
        tests = [each for each in tests if not each.summary.get("groups")]  # it has no one result
        top = max(map(self._priority, tests), default=None)
        candidates = [each for each in tests if self._priority(each) == top]
        return reduce(_larger_sample, candidates) if candidates else None

    @property
    def _own_suite(self) -> str:
        return "tub" if is_tested_on_tubs(self.config) else "unseen"

    def _priority(self, stored: StoredEvaluation) -> tuple[bool, ...]:
        """Rank a test by how like the run's own it is: in its maps, its suite and its seed."""
        test, scene, is_on_scene = self.evaluations[stored], self.config.test.scene, False
        if scene:
            with self.noting_problems():
                places = (*stored.config.maps.test, stored.config.env.id or "")
                is_on_scene = any(x.endswith((f":{scene}", f"/{scene}")) for x in places)
        suite, seed = test.summary["suite"], test.summary["seed"]
        return not test.overrides, suite == self._own_suite, is_on_scene, seed == 0

    def _judge(self, summary: Summary, records: list[EpisodeRecord]) -> Summary:
        """Judge a test by the run's own `test.require`, or else by its suite's thresholds."""
        suite, stored = load_suite(summary["suite"]), summary["verdict"]
        if suite.name == self._own_suite:
            rules = parse_rules(self.config.test.require)
            suite = suite.model_copy(update={"require": tuple(map(str, rules))})
        asked = {x["rule"]: x["outcome"] for x in stored["requirements"] if stored["required"]}
        if set(asked) == set(suite.require):
            return summary
        unit, gaps = summary["independent"], tuple(stored["gaps"])
        verdict = Evaluation(suite, "", records, math.inf, 0, unit, gaps=gaps).verdict
        notes = [
            f"This evaluation required {rule} ({outcome}), which is not the run's own requirement."
            for rule, outcome in asked.items()
            if rule not in suite.require
        ]
        return {**summary, "verdict": verdict.summary(), "notes": [*summary["notes"], *notes]}

    def _read_validation(self, ranking: Mapping[str, Any]) -> Result:
        """Score the episodes on which the best checkpoint was chosen."""
        step, config, best = ranking["best"], self.config, self.best
        files = (self.run.validation_records(step, wave) for wave in range(ranking["waves"]))
        records = [record for file in files for record in read_records(file)]
        if not records:
            raise InputError("None of the validation maps has an agent to drive.")
        # Validation maps stand for the others that the policy will meet.
        maps = self.run.read_facts()["maps"]
        stand_for_others = set(maps["validation"]) - set(maps["training"])
        unit: Unit = (
            "maps" if stand_for_others and config.env.capabilities.takes_maps else "episodes"
        )
        suite = load_suite("unseen")
        if config.is_cloned_from_tubs:  # a policy for a real room is not judged by the simulator
            suite = suite.model_copy(update={"thresholds": ()})
        summary = Evaluation(suite, str(self.run.path), records, math.inf, 0, unit).summary()
        summary["notes"] = notes = list(ranking["notes"])
        if simulations := config.search.simulations:
            notes.append(f"It drove with search, at {simulations} simulations a decision.")
        weights = best if best and best.steps == step else Weights(steps=step)
        own, used = config.world, config.for_validation().world
        keys = (key for key, _ in all_fields(Config) if value_at(own, key) != value_at(used, key))
        return Result(summary, weights, {key: value_at(used, key) for key in keys}, None, records)

    def _read(self, stored: StoredEvaluation) -> Result:
        summary = stored.summary
        if "weights_sha256" not in summary:
            return self._read_format_1(stored)
        sha256 = summary["weights_sha256"]
        if self.best and sha256 == self.best.sha256:
            return Result(summary, self.best, summary["overrides"], stored)
        weights = Weights(sha256, self._steps_by_digest.get(sha256))
        return Result(summary, weights, summary["overrides"], stored)

    @cached_property
    def _steps_by_digest(self) -> dict[str | None, int]:
        files = sorted(self.run.checkpoint(0).parent.glob("step-*.safetensors"))
        return {saved_weights_sha256(x): n for x in files if (n := saved_steps(x)) is not None}

    def _read_format_1(self, stored: StoredEvaluation) -> Result:
        """Work out the weights and the overrides, which format 1 does not name."""
        weights, overrides, name = Weights(), None, stored.summary["suite"]
        with self.noting_problems(f"What {stored.folder.name} tested cannot be established."):
            suite = load_suite(name if name in suite_names() else "unseen")
            request = Request.of(suite.model_copy(update={"name": name}))
            overrides = find_overrides(request, self.policy, stored.config)
            has_one_checkpoint = self.ranking and len(self.ranking["checkpoints"]) == 1
            if self.best and (has_one_checkpoint or self._best_repeats(stored)):
                weights = self.best
        return Result(upgrade_format_1(stored.summary), weights, overrides, stored)

    def _best_repeats(self, stored: StoredEvaluation) -> bool:
        """Say whether the best checkpoint begins some episodes with the very actions on record."""
        if stored.config.env.id or not stored.has_episodes or not stored.records:
            return False
        self.check_trust(stored.config)
        firsts = list({each.episode: each for each in stored.records}.values())[:_EPISODES_REPEATED]
        scenes = scenes_of(firsts, stored.config)
        plan, policy = plan_replay(firsts, scenes), with_search(self.policy)
        with closing(make_environment(stored.config, scenes, len(plan))) as env:
            again = run_episodes(env, policy, plan, max_steps=_STEPS_REPEATED)
        recorded = {(each.episode, each.agent): each.actions for each in stored.records}
        pairs = [(each.actions, recorded.get((each.episode, each.agent))) for each in again]
        return bool(pairs) and all(was is not None and _begin_alike(x, was) for x, was in pairs)


def _larger_sample(earlier: StoredEvaluation, later: StoredEvaluation) -> StoredEvaluation:
    """Prefer the later test if it is larger, or repeats the earlier one with the same seed."""
    old, new = earlier.summary, later.summary
    is_smaller = new["episodes"] < old["episodes"] or new["maps"] < old["maps"]
    is_redrawn = new["episodes"] == old["episodes"] and new["seed"] != old["seed"]
    return earlier if is_smaller or is_redrawn else later


def _begin_alike(one: Array, other: Array) -> bool:
    steps = min(len(one), len(other))
    is_comparable = one.shape[1:] == other.shape[1:]
    return is_comparable and np.allclose(one[:steps], other[:steps], rtol=1e-4, atol=1e-6)
