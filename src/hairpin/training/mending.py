"""How a run on failures ends: beside the policy that it began from, on scenarios and as usual."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hairpin.config.schema import Config
from hairpin.config.suites import Suite, load_suite
from hairpin.envs.failures import group_failures
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.loading.policies import load_policy
from hairpin.maps.collection import LazyScenes
from hairpin.maps.sets import read_maps
from hairpin.policy.base import Policy
from hairpin.runs.folder import RunFolder

logger = logging.getLogger("hairpin")
_ON_SCENARIOS = ("success", "collision", "speed")
_AS_USUAL = ("success", "infractions_per_km", "speed", "return")


def compare_with_start(
    run: RunFolder, config: Config, evaluate: Callable[[Suite, Sequence[Policy]], list[Evaluation]]
) -> dict[str, Any]:
    """Return the comparison on fresh draws, with that on the test maps under `ordinary`."""
    assert config.warm_start is not None
    before, after = (load_policy(x, trust_code=True) for x in (config.warm_start, run.path))
    suite = load_suite("scenarios").model_copy(update={"metrics": _ON_SCENARIOS})
    scenarios = LazyScenes(group_failures(read_maps(config.training.scenarios, config.maps)))
    episodes = min(suite.config["evaluation"]["episodes"], 40 * config.evaluation.episodes)
    request = Request.of(suite, episodes=episodes, trust_code=True)
    evaluator = Evaluator(request, after, request.config_for(after), scenarios)
    logger.info("Before and after, on fresh draws of the scenarios that it trained on:")
    fresh = _report(*(replace(evaluator, policy=each).run() for each in (before, after)))
    usual = load_suite("unseen").model_copy(update={"metrics": _AS_USUAL})
    return fresh | {"ordinary": _report(*evaluate(usual, [after, before])[::-1])}


def _report(before: Evaluation, after: Evaluation) -> dict[str, Any]:
    comparison = Comparison([before], [after])
    for name, x in comparison.metrics.items():
        change = f"{x.difference:+z.3f} ({x.low:+z.3f} to {x.high:+z.3f})"
        logger.info("  %s: before %.3f, after %.3f, %s, %s", name, x.a, x.b, change, x.direction)
    return comparison.summary()
