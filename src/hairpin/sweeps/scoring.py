"""Scoring a checkpoint on the unswept setup's validation episodes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.request import Request
from hairpin.evaluation.scenes import validation_maps
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_policy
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
        self.config = apply_overrides(unswept, {"evaluation.episodes": episodes}).for_validation()
        self.scenes: Sequence[Scene] = () if unswept.env.id else validation_maps(unswept.maps)

    def evaluator(self, policy: Policy, draw: int = 0) -> Evaluator:
        """Each `draw` has episodes of its own, and none has those that chose the checkpoint."""
        request = Request.of(load_suite("unseen"), seed=draw, trust_code=True)
        return Evaluator(request, policy, self.config, self.scenes, "sweep").with_policy(policy)

    def score(self, checkpoint: Path, draw: int, on_step: Callable[[int], None]) -> Figures:
        evaluator = self.evaluator(load_policy(checkpoint, trust_code=True), draw)
        with closing(
            make_environment(
                evaluator.config, evaluator.used_scenes, evaluator.worlds, learning=True
            )
        ) as env:
            metrics = evaluator.run_in(env, on_step).metrics
        return {name: estimate.summary() for name, estimate in metrics.items()}


def check_scorable(unswept: Config, metric: str) -> None:
    Scorer(unswept, 1).evaluator(builtin_policy("random")).check([metric])
