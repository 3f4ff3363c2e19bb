"""Which weights and overrides lie behind each evaluation that a run keeps."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hairpin.arrays import Array
from hairpin.config.suites import load_suite, suite_names
from hairpin.config.trust import untrusted_code
from hairpin.errors import HairpinError
from hairpin.evaluation.request import Request, find_overrides
from hairpin.evaluation.rollout import Assignment, run_episodes
from hairpin.evaluation.scenes import scenes_of
from hairpin.evaluation.stored import StoredEvaluation
from hairpin.formats import read_json
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_best
from hairpin.maps.collection import entries_of
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import saved_weights_sha256
from hairpin.policy.search.policy import with_search
from hairpin.report.data import ListedEvaluation, Summary, Weights
from hairpin.runs.folder import RunFolder
from hairpin.runs.tensor_file import saved_steps

_EPISODES_REPEATED, _STEPS_REPEATED = 4, 50


@dataclass
class Provenance:
    """Format 1 names neither weights nor overrides, so for its evaluations they are worked out."""

    run: RunFolder
    trust_code: bool
    problems: list[str] = field(default_factory=list)

    @cached_property
    def best(self) -> Weights | None:
        """The best checkpoint's, unless it is missing or damaged."""
        try:
            if self.run.best.exists():
                return Weights(
                    saved_weights_sha256(self.run.best), saved_steps(self.run.best), True
                )
        except HairpinError as error:
            self.problems.append(str(error))
        return None

    def describe(self, kept: StoredEvaluation) -> ListedEvaluation:
        """Raises InputError if the summary is damaged."""
        name, summary = kept.folder.name, kept.summary
        if "weights_sha256" in summary:
            weights, overrides = self._weights(summary["weights_sha256"]), summary["overrides"]
            return ListedEvaluation(name, summary, weights, overrides)
        weights, overrides = Weights(), None
        try:
            overrides = self._overrides(kept)
            if self.best and (self._has_one_checkpoint or self._repeats(kept)):
                weights = self.best
        except HairpinError as error:
            self.problems.append(f"What {name} tested cannot be established. {error}")
        return ListedEvaluation(name, _upgraded(summary), weights, overrides)

    def _weights(self, sha256: str | None) -> Weights:
        if self.best and sha256 == self.best.sha256:
            return self.best
        return Weights(sha256, self._steps_by_digest.get(sha256))

    @cached_property
    def _steps_by_digest(self) -> dict[str | None, int]:
        files = sorted(self.run.checkpoint(0).parent.glob("step-*.safetensors"))
        return {saved_weights_sha256(x): n for x in files if (n := saved_steps(x)) is not None}

    @property
    def _has_one_checkpoint(self) -> bool:
        """Whether the run has never had other best weights, going by its own list."""
        path = self.run.ranking_file
        return path.exists() and len(read_json(path)["checkpoints"]) == 1

    @cached_property
    def _policy(self) -> Policy:
        return load_best(self.run, self.trust_code)

    def _overrides(self, kept: StoredEvaluation) -> dict[str, Any]:
        name = kept.summary["suite"]
        suite = load_suite(name if name in suite_names() else "unseen")
        request = Request.of(suite.model_copy(update={"name": name}))
        return find_overrides(request, self._policy, kept.config)

    def _repeats(self, kept: StoredEvaluation) -> bool:
        """Whether the best checkpoint begins some episodes with the very actions on record."""
        config = kept.config
        if config.env.id or not kept.has_episodes or not kept.records:
            return False  # an environment from elsewhere is never opened: it may be a real car
        if config.imported_code and not self.trust_code:
            raise untrusted_code(str(self.run.path), config.imported_code[0])
        firsts = list({each.episode: each for each in kept.records}.values())[:_EPISODES_REPEATED]
        scenes = scenes_of(firsts, config)
        index_of = {each.fingerprint: index for index, each in enumerate(entries_of(scenes))}
        plan = [Assignment(x.episode, index_of[x.fingerprint], x.seed) for x in firsts]
        policy = with_search(self._policy)
        with closing(make_environment(config, scenes, len(plan))) as env:
            again = run_episodes(env, policy, plan, max_steps=_STEPS_REPEATED)
        recorded = {(each.episode, each.agent): each.actions for each in kept.records}
        pairs = [(each.actions, recorded.get((each.episode, each.agent))) for each in again]
        return bool(pairs) and all(was is not None and _begin_alike(x, was) for x, was in pairs)


def _begin_alike(one: Array, other: Array) -> bool:
    steps = min(len(one), len(other))
    is_comparable = one.shape[1:] == other.shape[1:]
    return is_comparable and np.allclose(one[:steps], other[:steps], rtol=1e-4, atol=1e-6)


def _upgraded(summary: Summary) -> Summary:
    """Add what format 1 said only in its notes. It judged even maps that were seen or left out."""
    gaps = [note for note in summary["notes"] if "not driven" in note or "left out" in note]
    if summary["seen_maps"]:
        gaps.append("Some of its maps are ones that the policy was trained or chosen on.")
    outcome = "inconclusive" if gaps else summary["verdict"]["outcome"]
    verdict = summary["verdict"] | {"outcome": outcome, "gaps": gaps}
    notes = [*summary["notes"], "An earlier version of Hairpin made this, by its own rules."]
    label = {"comparable": False} if any("true goal" in note for note in notes) else {}
    return {**summary, **label, "verdict": verdict, "notes": notes}
