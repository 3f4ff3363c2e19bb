"""The suite `wosac`. No other module needs `evaluation.wosac`, so the two can be deleted."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from hairpin.arrays import Array, Floats
from hairpin.errors import InputError
from hairpin.evaluation import wosac
from hairpin.evaluation.metrics import REALISM_METRICS, Unit
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.stopwatch import stopwatch
from hairpin.evaluation.wosac.driving import Driver
from hairpin.evaluation.wosac.rollouts import listed
from hairpin.experiment.exams.exam import Exam, PolicySource, check_possible
from hairpin.experiment.exams.request import Request
from hairpin.files import check_writable
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy


class Submission(Policy):
    """Rollouts from a file, in the place of a policy."""

    preset = "traffic"

    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path
        self.rollouts = {each.scenario: each for each in wosac.read_submission(path)}

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        raise InputError(f"{self.name} holds rollouts, and cannot drive.")


@dataclass(frozen=True)
class RealismExam(Exam):
    """An episode is all the rollouts of one scene, and its one record has the scene's figures."""

    submission: Path | None = None

    @staticmethod
    def policy_from(source: PolicySource, trust_code: bool) -> Policy:
        if not isinstance(source, Policy) and wosac.is_submission(Path(source).expanduser()):
            return Submission(Path(source).expanduser())
        return Exam.policy_from(source, trust_code)

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        exam = super().of(request, policy)
        if not isinstance(policy, Submission):
            return exam
        pairs = wosac.match_scenes(list(policy.rollouts.values()), exam.scenes)
        return replace(exam, scenes=LazyScenes(scene for scene, _ in pairs))

    @cached_property
    def episodes(self) -> int:
        return min(self.config.evaluation.episodes, len(self.scenes))

    @property
    def independent(self) -> Unit:
        return "maps"

    @cached_property
    def unusable(self) -> dict[int, str]:
        """Also a scene that is there twice, which would be drawn with replacement."""
        problems, taken = dict(super().unusable), set()
        for index, entry in enumerate(entries_of(self.used)):
            if entry.fingerprint in taken:
                problems.setdefault(index, "the content of an earlier one")
            taken.add(entry.fingerprint)
        return problems

    def problem_with(self, scene: Scene) -> str | None:
        try:
            wosac.check_scene(scene)
        except InputError as error:
            cause = str(error).removeprefix(scene.name).partition(". ")[0].rstrip(".")
            return f"no score, as each{cause}"
        return None

    def check(self, metrics: Collection[str] = ()) -> None:
        check_possible(metrics, [*REALISM_METRICS, "ade"])
        scenes = (self.scenes[each.scene] for each in self.plan())
        if isinstance(self.policy, Submission):
            given = self.policy.rollouts
            if missing := [x.name for x in scenes if wosac.scenario_id(x) not in given]:
                raise InputError(f"{self.policy.name} has no rollouts for {listed(missing)}.")
        elif self._driver and not any(map(self._driver.check, scenes)):
            raise InputError("None of the maps has an agent for the policy to drive.")

    def check_video(self) -> None:
        raise InputError(f"The suite {self.request.suite.name} scores rollouts, and films none.")

    def submitting(self, path: Path) -> Self:
        if self.request.team.size > 1:
            raise InputError("A submission is written by one process. Leave out --workers.")
        check_writable(path)
        if path.is_file() and path.stat().st_size and not wosac.is_submission(path):
            raise InputError(f"{path} holds something other than rollouts. Name another file.")
        if isinstance(self.policy, Submission) and path.resolve() == self.policy.path.resolve():
            raise InputError(f"{path} is being scored, and cannot also be written.")
        return replace(self, submission=path)

    def run(self, on_step: Callable[[int], None]) -> Evaluation:
        team, plan = self.request.team, self.plan()
        scores: list[wosac.SceneScore] = []
        steps = 0
        self.place_policy()

        def report() -> None:
            on_step(min(len(scores) * team.size, len(plan)))

        def scored() -> Iterator[wosac.Rollouts]:
            nonlocal steps
            for each in plan[team.rank :: team.size]:
                scene = self.scenes[each.scene]
                rollouts = self._rollouts(scene, each.seed, report)
                scores.append(wosac.score_scene(scene, rollouts, self.config.wosac.weights))
                steps += rollouts.poses[..., 0].size
                report()
                yield rollouts

        with stopwatch() as took:
            if self.submission:
                wosac.write_submission(self.submission, scored())
            else:
                for _ in scored():
                    pass
            parts, steps = team.pool(list(map(astuple, scores))), sum(team.pool(steps))
        rows = (parts[index % team.size][index // team.size] for index in range(len(plan)))
        scores = [wosac.SceneScore(scene, figures, tuple(notes)) for scene, figures, notes in rows]
        records = [self.scored(x, _totals(y)) for x, y in zip(plan, scores, strict=True)]
        result, summary = self.result(records, took.seconds), wosac.summarise(scores)
        notes = *self._conditions(), *summary.notes, *result.notes
        return replace(result, notes=notes, deviations=summary.deviations, steps=steps)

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
            return self.policy.rollouts[wosac.scenario_id(scene)]
        if self._baseline:
            return self._baseline(scene)
        assert self._driver is not None
        return self._driver.rollouts(scene, seed, on_step)

    def _conditions(self) -> list[str]:
        notes = [f"Realism has the weights of {self.config.wosac.weights}."]
        if self._driver:
            notes.append(f"The vehicles of {self.policy.name} were braked to stop at their goals.")
        if self._driver and self._driver.true_goals:
            paths = " and logged path" * self._driver.true_paths
            notes.append(
                f"{self.policy.name} was given each agent's true goal{paths}, and saw the logged "
                "lights, so its score cannot be compared with the leaderboard's. "
                "`--wosac.true_goals false` hides the future."
            )
        return notes


def _totals(score: wosac.SceneScore) -> dict[str, float]:
    """Shares of rollouts are named apart from the shares of episodes that other suites give."""
    events = {name: f"simulated_{name}" for name in ("collision", "offroad", "red_light")}
    return {events.get(name, name): value for name, value in score.metrics.items()}
