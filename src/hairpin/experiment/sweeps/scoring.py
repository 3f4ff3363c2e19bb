"""Scoring a checkpoint on the unswept setup's validation episodes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from hairpin.experiment.exams.exam import Exam
from hairpin.experiment.exams.request import Request
from hairpin.experiment.exams.scenes import validation_maps
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.reading import overridden
from hairpin.experiment.setups.suite_files import load_suite
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.scripted import builtin_policy

Figures = dict[str, dict[str, float | None]]
"""The `mean`, `low` and `high` of each metric."""


class Scorer:
    """As in a comparison, a policy keeps its own sensor, but the world and rewards are the same for
    all. Otherwise a search over rewards or rules would only find the easiest marking.
    """

    def __init__(self, unswept: Config, episodes: int) -> None:
        self.config = overridden(unswept, {"evaluation.episodes": episodes}).for_validation()
        self.scenes: Sequence[Scene] = () if unswept.env.id else validation_maps(unswept.maps)

    def exam(self, policy: Policy, draw: int = 0) -> Exam:
        """Each `draw` has episodes of its own, and none has those that chose the checkpoint."""
        request = Request.of(load_suite("unseen"), seed=draw, trust_code=True)
        return Exam(request, policy, self.config, self.scenes, "sweep").for_rival(policy)

    def score(self, checkpoint: Path, draw: int, on_step: Callable[[int], None]) -> Figures:
        exam = self.exam(load_policy(checkpoint, trust_code=True), draw)
        with closing(make_environment(exam.config, exam.used, exam.worlds, learning=True)) as env:
            metrics = exam.run_in(env, on_step).metrics
        return {name: estimate.summary() for name, estimate in metrics.items()}


def check_scorable(unswept: Config, metric: str) -> None:
    Scorer(unswept, 1).exam(builtin_policy("random")).check([metric])
