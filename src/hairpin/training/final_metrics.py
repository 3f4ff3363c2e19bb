"""Figures with which a run ends, for algorithms that have more to say than their validation."""

import logging
from collections.abc import Sequence
from typing import Any

from hairpin.algorithms.base import algorithm_of
from hairpin.config.suites import Suite
from hairpin.errors import HairpinError
from hairpin.evaluation.evaluate import evaluator_type, run_evaluators
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import scenes_to_test
from hairpin.formats import write_json
from hairpin.policy.base import Policy
from hairpin.sharing import shareable
from hairpin.training.final_test import shorten_suite
from hairpin.training.trainer import Trainer

logger = logging.getLogger("hairpin")


def conclude(trainer: Trainer) -> dict[str, Any]:
    """What the algorithm's own `conclude(trainer)` finds, if it has one."""
    if (find := getattr(algorithm_of(trainer.config), "conclude", None)) is None:
        return {}
    try:
        found: dict[str, Any] = find(trainer)
    except HairpinError as error:
        logger.warning("The run is saved, without its closing figures. %s", error)
        return {}
    if found:
        write_json(trainer.run.final_metrics_file, shareable(found))
    return found


def closing_results(suite: Suite, trainer: Trainer, policies: Sequence[Policy]) -> list[Evaluation]:
    """Evaluate each policy on the run's test maps, in the same episodes."""
    config, env = trainer.config, trainer.selection.env
    episodes = min(config.evaluation.episodes, config.validation.episodes)
    request = Request.of(shorten_suite(suite, episodes), trust_code=True)
    used, kind = request.config_for(policies[0]), evaluator_type(suite)
    scenes = env.scenes if config.env.id else scenes_to_test(used, policies[0].held_out)
    evaluators = [kind(request, policy, used, scenes) for policy in policies]
    logger.info("Closing figures, on %s:", config.env.id or "the test maps")
    if config.env.id:  # an environment from elsewhere may not open twice
        return [each.run_in(env) for each in evaluators]
    return run_evaluators(evaluators)
