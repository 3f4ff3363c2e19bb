"""The suite `wosac`. No other module needs `evaluation.wosac`, so the two can be deleted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hairpin.arrays import Array, Floats
from hairpin.errors import InputError
from hairpin.evaluation import wosac
from hairpin.evaluation.evaluator import Evaluator, PolicySource, check_possible
from hairpin.evaluation.metrics import REALISM_METRICS, Unit
from hairpin.evaluation.notes import left_out_notes
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.stopwatch import stopwatch
from hairpin.evaluation.wosac.driving import Driver
from hairpin.evaluation.wosac.rollouts import history, listed
from hairpin.evaluation.wosac.submission import check_found
from hairpin.maps.collection import Entry, LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy
from hairpin.runs.outputs import MAKER, check_output

_MADE_WITH_TRUE_GOALS = f"{MAKER} with true goals"  # as the description of a submission


@dataclass(frozen=True)
class RealismEvaluation(Evaluation):
    comparable: bool = True
    """False if the rollouts were made with true goals, which the challenge forbids."""

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"comparable": self.comparable}


class Submission(Policy):
    """Rollouts from a file, in the place of a policy."""

    preset = "traffic"

    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path
        self.file = wosac.read_submission(path)

    def omission(self, scene: Scene) -> str | None:
        """What the file lacks of a scene, if anything."""
        if (given := self.file.agents.get(wosac.scenario_id(scene))) is None:
            return "no rollouts in the submission"
        present = set(history(scene).ids[wosac.simulated_agents(scene)].tolist())
        if extra := given - present:
            raise InputError(
                f"{self.name} has agent {listed(extra)} in scenario {wosac.scenario_id(scene)}, "
                f"which the scene does not have at step {wosac.CURRENT_STEP}."
            )
        return "agents that the submission lacks" if present - given else None

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        raise InputError(f"{self.name} holds rollouts, and cannot drive.")


@dataclass(frozen=True)
class RealismEvaluator(Evaluator):
    """An episode is all the rollouts of one scene, and its one record has the scene's figures."""

    submission: Path | None = None
    omitted: Mapping[str, list[str]] = field(default_factory=dict)
    """Names of the scenes that a submission does not cover, by what it lacks of them."""

    @staticmethod
    def load_policy(source: PolicySource, trust_code: bool) -> Policy:
        if not isinstance(source, Policy) and wosac.is_submission(Path(source).expanduser()):
            return Submission(Path(source).expanduser())
        return Evaluator.load_policy(source, trust_code)

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        evaluator = super().of(request, policy)._without_copies()
        return evaluator._covered_by(policy) if isinstance(policy, Submission) else evaluator

    def _without_copies(self) -> Self:
        """A scene that is there twice would be drawn with replacement."""
        first: dict[str, Entry] = {}
        copies = []
        for entry in entries_of(self.scenes):
            if entry.fingerprint in first:
                copies.append(entry.name)
            first.setdefault(entry.fingerprint, entry)
        if not copies:
            return self
        notes = left_out_notes({"the content of an earlier one": copies}, "Maps scored once")
        return replace(self, scenes=LazyScenes(first.values()), notes=(*self.notes, *notes))

    def _covered_by(self, submission: Submission) -> Self:
        """Keep the scenes that a submission has in full. Any other is a gap in the evidence."""
        covered, omitted, found = [], defaultdict(list), set()
        for entry, scene in zip(entries_of(self.scenes), self.scenes, strict=True):
            if (
                scenario := wosac.scenario_id(scene)
            ) in found and scenario in submission.file.agents:
                raise InputError(f"The maps have different scenes for scenario {scenario}.")
            found.add(scenario)
            if omission := submission.omission(scene):
                omitted[omission].append(entry.name)
            else:
                covered.append(entry)
        check_found(submission.file.agents, found)
        gaps = left_out_notes(omitted, "Scenes left out")
        if not covered:
            raise InputError(" ".join([f"{submission.name} has no scene in full.", *gaps]))
        gaps = [*self.gaps, *gaps]
        return replace(self, scenes=LazyScenes(covered), omitted=dict(omitted), gaps=tuple(gaps))

    @cached_property
    def episodes(self) -> int:
        return min(self.config.evaluation.episodes, len(self.scenes))

    @property
    def independent(self) -> Unit:
        return "maps"

    def problem_with(self, scene: Scene) -> str | None:
        try:
            wosac.check_scene(scene)
        except InputError as error:
            cause = str(error).removeprefix(scene.name).partition(". ")[0].rstrip(".")
            return f"no score, as each{cause}"
        return None

    def check(self, metrics: Collection[str] = ()) -> None:
        check_possible(metrics, [*REALISM_METRICS, "ade"])
        scenes = (self.used_scenes[each.scene] for each in self.plan())
        if isinstance(self.policy, Submission):
            if missing := [x.name for x in scenes if self.policy.omission(x)]:
                raise InputError(
                    f"{self.policy.name} has no rollouts for {listed(missing)}, "
                    "or not for all of the agents there."
                )
        elif self._driver and not any(map(self._driver.check, scenes)):
            raise InputError("None of the maps has an agent for the policy to drive.")

    def check_video(self) -> None:
        raise InputError(f"The suite {self.request.suite.name} scores rollouts, and films none.")

    def submitting(self, path: Path) -> Self:
        if self.request.group.size > 1:
            raise InputError("A submission is written by one process. Leave out --workers.")
        if isinstance(self.policy, Submission) and path.resolve() == self.policy.path.resolve():
            raise InputError(f"{path} is being scored, and cannot also be written.")
        check_output(path, "submission")
        return replace(self, submission=path)

    def run(self, on_step: Callable[[int], None]) -> Evaluation:
        group, plan = self.request.group, self.plan()
        scores: list[wosac.SceneScore] = []
        steps = 0
        self.place_policy()

        def report() -> None:
            on_step(min(len(scores) * group.size, len(plan)))

        def scored() -> Iterator[wosac.Rollouts]:
            nonlocal steps
            for each in plan[group.rank :: group.size]:
                scene = self.used_scenes[each.scene]
                rollouts = self._rollouts(scene, each.seed, report)
                scores.append(wosac.score_scene(scene, rollouts, self.config.wosac.weights))
                steps += rollouts.poses[..., 0].size
                report()
                yield rollouts

        with stopwatch() as took:
            if self.submission:
                description = _MADE_WITH_TRUE_GOALS if self._has_true_goals else MAKER
                wosac.write_submission(self.submission, scored(), description)
            else:
                for _ in scored():
                    pass
            parts, steps = (
                group.all_gather(list(map(astuple, scores))),
                sum(group.all_gather(steps)),
            )
        rows = (parts[index % group.size][index // group.size] for index in range(len(plan)))
        scores = [wosac.SceneScore(scene, figures, tuple(notes)) for scene, figures, notes in rows]
        records = [self.scored(x, _totals(y)) for x, y in zip(plan, scores, strict=True)]
        result, summary = self.result(records, took.seconds), wosac.summarise(scores)
        notes = *self._conditions(), *summary.notes, *result.notes
        facts = {each.name: getattr(result, each.name) for each in fields(result)}
        facts |= {"notes": notes, "deviations": summary.deviations, "steps": steps}
        facts["left_out"] = {**result.left_out, **self.omitted}
        return RealismEvaluation(**facts, comparable=not self._has_true_goals)

    @property
    def _has_true_goals(self) -> bool:
        described = self.policy.file.description if isinstance(self.policy, Submission) else ""
        return self.config.wosac.true_goals or described == _MADE_WITH_TRUE_GOALS

    @property
    def _baseline(self) -> Callable[[Scene], wosac.Rollouts] | None:
        """The challenge's own baselines need no simulator, and move pedestrians too."""
        return {f"builtin:{name}": x for name, x in wosac.BASELINES.items()}.get(self.policy.name)

    @cached_property
    def _driver(self) -> Driver | None:
        if self._baseline or isinstance(self.policy, Submission):
            return None
        config = self.config
        options = {"true_goals": config.wosac.true_goals, "sampled": config.evaluation.sampled}
        return Driver(self.policy, config.sim, threads=config.threads, **options)

    def _rollouts(self, scene: Scene, seed: int, on_step: Callable[[], None]) -> wosac.Rollouts:
        if isinstance(self.policy, Submission):
            return self.policy.file.rollouts(wosac.scenario_id(scene))
        if self._baseline:
            return self._baseline(scene)
        assert self._driver is not None
        return self._driver.rollouts(scene, seed, on_step)

    def _conditions(self) -> list[str]:
        notes = [f"Realism has the weights of {self.config.wosac.weights}."]
        name = self.policy.name
        if self._has_true_goals:
            paths = " and logged path" * bool(self._driver and self._driver.true_paths)
            notes.append(
                "This score is not comparable with the leaderboard's: each agent's true goal"
                f"{paths} and the lights' future were given away, which the challenge forbids."
            )
        elif self._driver:
            notes.append(
                f"{name} was given goals along the lanes, forecast from the history alone."
            )
        if self._driver:
            notes.append(f"The vehicles of {name} were braked to stop at their goals.")
        return notes


def _totals(score: wosac.SceneScore) -> dict[str, float]:
    """Shares of rollouts are named apart from the shares of episodes that other suites give."""
    events = {name: f"simulated_{name}" for name in ("collision", "offroad", "red_light")}
    return {events.get(name, name): value for name, value in score.metrics.items()}
