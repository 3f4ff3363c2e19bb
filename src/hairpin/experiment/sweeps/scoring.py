"""Scoring a checkpoint on the unswept setup's validation episodes."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from hairpin.evaluation.rollout import run_episodes
from hairpin.experiment.config import Config
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.request import Request
from hairpin.experiment.scenes import validation_maps
from hairpin.experiment.setups import overridden
from hairpin.experiment.suite_files import load_suite
from hairpin.experiment.trials import Trial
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

    def trial(self, policy: Policy, draw: int = 0) -> Trial:
        """Each `draw` has episodes of its own, and none has those that chose the checkpoint."""
        request = Request.of(load_suite("unseen"), draw, None, None, trust_code=True)
        return Trial(request, policy, self.config, self.scenes, "sweep").for_rival(policy)

    def score(self, checkpoint: Path, draw: int, on_step: Callable[[int], None]) -> Figures:
        trial, began = self.trial(load_policy(checkpoint, trust_code=True), draw), time.monotonic()
        plan, settings = trial.plan(), trial.config.evaluation
        trial.place_policy()
        worlds = min(settings.worlds, len(plan))
        with closing(make_environment(trial.config, trial.used, worlds, learning=True)) as env:
            sampled, limit = settings.sampled, settings.max_steps
            records = run_episodes(
                env, trial.driver, plan, on_step, sampled=sampled, max_steps=limit
            )
        metrics = trial.result(records, time.monotonic() - began).metrics
        return {name: estimate.summary() for name, estimate in metrics.items()}


def check_scorable(unswept: Config, metric: str) -> None:
    Scorer(unswept, 1).trial(builtin_policy("random")).check([metric])
