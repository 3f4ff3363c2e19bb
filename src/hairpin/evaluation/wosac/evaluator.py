"""The evaluator of the suite `wosac`."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hairpin.arrays import Array, Floats
from hairpin.errors import InputError, list_some
from hairpin.evaluation import evaluator as base
from hairpin.evaluation.metrics import Unit, realism
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import OnStep, stopwatch
from hairpin.evaluation.wosac import scoring, submission
from hairpin.evaluation.wosac.driving import RolloutGenerator
from hairpin.evaluation.wosac.rollouts import (
    BASELINES,
    Rollouts,
    check_agents_exist,
    check_scene,
    scenario_id,
    simulated_ids,
)
from hairpin.maps.collection import Entry, LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy
from hairpin.runs.outputs import MAKER, check_output

_MADE_WITH_TRUE_GOALS = f"{MAKER} with true goals"  # as the description of a submission
# The challenge's own baselines need no simulator, and move pedestrians too.
_BASELINES = {f"builtin:{name}": make for name, make in BASELINES.items()}
# Shares of rollouts are named apart from the shares of episodes that other suites give.
_RENAMED = {name: f"simulated_{name}" for name in scoring.EVENTS}


class Submission(Policy):
    """Rollouts from a file take the place of a policy."""

    preset = "traffic"

    def __init__(self, path: Path) -> None:
        self.name, self.file = str(path), submission.read_submission(path)

    def omission(self, scene: Scene) -> str | None:
        """Say what the file lacks of a scene, if anything."""
        if (given := self.file.agents.get(scenario_id(scene))) is None:
            return "no rollouts in the submission"
        check_agents_exist(scene, given)
        return "agents that the submission lacks" if set(simulated_ids(scene)) - given else None

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        raise InputError(f"{self.name} holds rollouts, and cannot drive.")


@dataclass(frozen=True)
class RealismEvaluator(base.Evaluator):
    """An episode is all the rollouts of one scene, and its one record has the scene's scores."""

    output: Path | None = None
    omitted: Mapping[str, list[str]] = field(default_factory=dict)
    """The scenes that a submission does not cover are named here, by what it lacks of them."""

    @staticmethod
    def load_policy(source: base.PolicySource, trust_code: bool) -> Policy:
        if isinstance(source, str | Path) and submission.is_submission(Path(source).expanduser()):
            return Submission(Path(source).expanduser())
        return base.Evaluator.load_policy(source, trust_code)

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        evaluator = super().of(request, policy)
        # A scene that is there twice would be drawn with replacement.
        first: dict[str, Entry] = {}
        copies = defaultdict(list)
        for entry in entries_of(evaluator.scenes):
            if entry.fingerprint in first:
                copies["the content of an earlier one"].append(entry.name)
            first.setdefault(entry.fingerprint, entry)
        notes = *evaluator.notes, *base.list_omissions("Maps scored once", copies)
        evaluator = replace(evaluator, scenes=LazyScenes(first.values()), notes=notes)
        return evaluator._keep_covered(policy) if isinstance(policy, Submission) else evaluator

    def _keep_covered(self, policy: Submission) -> Self:
        """Keep the scenes that a submission has in full. Any other is a gap in the test."""
        covered, omitted, found = [], defaultdict(list), []
        for entry, scene in zip(entries_of(self.scenes), self.scenes, strict=True):
            found.append((scenario_id(scene), entry.fingerprint))
            if omission := policy.omission(scene):
                omitted[omission].append(entry.name)
            else:
                covered.append(entry)
        submission.check_scenarios(policy.file.agents, found)
        gaps = base.list_omissions("Scenes left out", omitted)
        if not covered:
            raise InputError(" ".join([f"{policy.name} has no scene in full.", *gaps]))
        return replace(self, scenes=LazyScenes(covered), omitted=omitted, gaps=(*self.gaps, *gaps))

    def with_submission(self, path: Path) -> Self:
        if self.request.group.size > 1:
            raise InputError("A submission is written by one process. Leave out --workers.")
        if self._submission and path.resolve() == self._submission.file.path.resolve():
            raise InputError(f"{path} is being scored, and cannot also be written.")
        check_output(path, "submission")
        return replace(self, output=path)

    @cached_property
    def episodes(self) -> int:
        return min(self.config.evaluation.episodes, len(self.scenes))

    @property
    def independent(self) -> Unit:
        return "maps"

    def _problem_with(self, scene: Scene) -> str | None:
        try:
            check_scene(scene)
        except InputError as error:
            cause = str(error).removeprefix(scene.name).partition(". ")[0].rstrip(".")
            return f"no score, as each{cause}"
        return None

    def check(self, metrics: Collection[str] = ()) -> None:
        base.check_possible(metrics, [*realism.METRICS, "ade"])
        scenes = (self.used_scenes[each.scene] for each in self.plan())
        if self._submission:
            if missing := [x.name for x in scenes if self._submission.omission(x)]:
                raise InputError(
                    f"{self.policy.name} has no rollouts for {list_some(sorted(missing))}, "
                    "or not for all of the agents there."
                )
        elif self._generator and not any(map(self._generator.check, scenes)):
            raise InputError(base.NOBODY_TO_DRIVE)

    def run(self, on_step: OnStep | None = None) -> Evaluation:
        group, plan, entries = self.request.group, self.plan(), entries_of(self.used_scenes)
        rows: list[Any] = []  # each has an episode, its agent steps and its score

        def report() -> None:
            if on_step:
                on_step(min(len(rows) * group.size, len(plan)))

        def score_scenes() -> Iterator[Rollouts]:
            for each in plan[group.rank :: group.size]:
                scene = self.used_scenes[each.scene]
                rollouts = self._make_rollouts(scene, each.seed, report)
                score = scoring.score_scene(scene, rollouts, self.config.wosac.weights)
                rows.append((each.episode, rollouts.poses[..., 0].size, vars(score)))
                report()
                yield rollouts

        self._move_policy()
        with stopwatch() as elapsed:
            if self.output:
                description = _MADE_WITH_TRUE_GOALS if self._has_true_goals else MAKER
                submission.write_submission(self.output, score_scenes(), description)
            else:
                deque(score_scenes(), maxlen=0)
            rows, seconds = sorted(x for part in group.all_gather(rows) for x in part), elapsed()
        scores, records = [scoring.SceneScore(**score) for _, _, score in rows], []
        for each, score in zip(plan, scores, strict=True):
            totals = {_RENAMED.get(name, name): x for name, x in score.metrics.items()}
            records.append(base.scored_record(entries[each.scene], each, totals))
        result, summary = self._make_result(records, seconds, self.gaps), scoring.summarise(scores)
        return replace(
            result,
            notes=(*self._describe_conditions(), *summary.notes, *result.notes),
            left_out={**result.left_out, **self.omitted},
            deviations={_RENAMED.get(name, name): x for name, x in summary.deviations.items()},
            comparable=not self._has_true_goals,
            steps=sum(steps for _, steps, _ in rows),
        )

    @property
    def _submission(self) -> Submission | None:
        return self.policy if isinstance(self.policy, Submission) else None

    @property
    def _has_true_goals(self) -> bool:
        described = self._submission and self._submission.file.description
        return self.config.wosac.true_goals or described == _MADE_WITH_TRUE_GOALS

    @cached_property
    def _generator(self) -> RolloutGenerator | None:
        is_given = self._submission or self.policy.name in _BASELINES
        return None if is_given else RolloutGenerator(self.policy, self.config)

    def _make_rollouts(self, scene: Scene, seed: int, on_step: Callable[[], None]) -> Rollouts:
        if self._generator:
            return self._generator.make_rollouts(scene, seed, on_step)
        if self._submission:
            return self._submission.file.read_rollouts(scenario_id(scene))
        return _BASELINES[self.policy.name](scene)

    def _describe_conditions(self) -> Iterator[str]:
        yield f"Realism has the weights of {self.config.wosac.weights}."
        name, is_driven = self.policy.name, self._generator is not None
        if self._has_true_goals:
            paths = " and logged path" * (is_driven and self.policy.follows_logged_paths)
            yield (
                "This score is not comparable with the leaderboard's: each agent's true goal"
                f"{paths} and the lights' future were given away, which the challenge forbids."
            )
        elif is_driven:
            yield f"{name} was given goals along the lanes, forecast from the history alone."
        if is_driven:
            yield f"The vehicles of {name} were braked to stop at their goals."
