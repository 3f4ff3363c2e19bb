"""The kind of exam that a suite calls for, and running several as one piece of work."""

import importlib.util
from collections.abc import Callable, Sequence

from hairpin.config.suites import Suite
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.open_loop import OpenLoopEvaluator
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.sharding import require_alike

OnProgress = Callable[[int, int], None]
"""Hears how many episodes have finished, and how many there are."""
_REALISM = "hairpin.evaluation.wosac"  # by name, so that it can be deleted


def evaluator_type(suite: Suite) -> type[Evaluator]:
    if suite.engine != "realism":
        return OpenLoopEvaluator if suite.engine == "open-loop" else Evaluator
    if importlib.util.find_spec(_REALISM) is None:
        raise InputError(f"The suite {suite.name} needs realism, which this installation lacks.")
    found: type[Evaluator] = importlib.import_module(f"{_REALISM}.evaluator").RealismEvaluator
    return found


def run_evaluators(
    evaluators: Sequence[Evaluator], on_progress: OnProgress | None = None
) -> list[Evaluation]:
    total, done, results = sum(evaluator.episodes for evaluator in evaluators), 0, []

    def on_step(finished: int) -> None:
        if on_progress:
            on_progress(done + finished, total)

    for evaluator in evaluators:
        require_alike(evaluator.request.group, evaluator.used, evaluator.policy)
        results.append(evaluator.run(on_step))
        done += evaluator.episodes
    return results
