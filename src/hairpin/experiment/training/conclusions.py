"""Figures with which a run ends, for algorithms that have more to say than their validation."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hairpin.errors import HairpinError
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.suites import Suite
from hairpin.experiment.algorithms import algorithm_of
from hairpin.experiment.exams.engines import exam_type, run_exams
from hairpin.experiment.exams.notes import overlap_notes
from hairpin.experiment.exams.request import Request
from hairpin.experiment.exams.scenes import scenes_to_test
from hairpin.experiment.training.trainer import Trainer
from hairpin.formats import write_json
from hairpin.policy.base import Policy

logger = logging.getLogger("hairpin")


def conclude(trainer: Trainer) -> dict[str, Any]:
    """What the algorithm's own `conclude(trainer)` finds, if it has one."""
    if (find := getattr(algorithm_of(trainer.config), "conclude", None)) is None:
        return {}
    try:
        found: dict[str, Any] = find(trainer)
    except (HairpinError, KeyboardInterrupt) as error:
        logger.warning("The run is saved, without its closing figures. %s", error)
        return {}
    if found:
        write_json(trainer.run.conclusion_file, found)
    return found


def closing_results(suite: Suite, trainer: Trainer, policies: Sequence[Policy]) -> list[Evaluation]:
    """On the run's test maps, or on its validation maps if it names maps but none to test on."""
    config, env = trainer.config, trainer.selection.env
    episodes = min(config.evaluation.episodes, config.validation.episodes)
    request = Request.of(suite, episodes=episodes, trust_code=True)
    used, kind = request.config_for(policies[0]), exam_type(suite)
    has_no_test = config.env.id or (config.maps.train and not config.maps.test)
    scenes = env.scenes if has_no_test else scenes_to_test(used)
    exams = [kind(request, policy, used, scenes) for policy in policies]
    where = config.env.id or ("the validation maps" if has_no_test else "the test maps")
    logger.info("Closing figures, on %s:", where)
    if config.env.id:  # an environment from elsewhere may not open twice
        return [each.run_in(env) for each in exams]
    results = run_exams(exams)
    return list(map(_as_validation, results, policies)) if has_no_test else results


def _as_validation(result: Evaluation, policy: Policy) -> Evaluation:
    """Says which maps these are, in place of the general warning that they are not unseen."""
    general = overlap_notes(policy, result.seen)
    note = "These are the validation maps, which chose the checkpoint. --test-maps names others."
    return replace(result, notes=(*(x for x in result.notes if x not in general), note))
