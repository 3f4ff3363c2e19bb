"""The test with which a run can end: its best checkpoint on another scene, and a verdict."""

import logging
from typing import Any

from hairpin.envs.address import with_scene
from hairpin.envs.contract import Environment
from hairpin.envs.remote import RemoteSimulator
from hairpin.errors import InputError, suggestion
from hairpin.evaluation.metrics import possible_metrics
from hairpin.evaluation.verdict import parse_rules
from hairpin.experiment.exams.exam import Exam, check_possible
from hairpin.experiment.exams.request import Request
from hairpin.experiment.kept import keep
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.suite_files import load_suite
from hairpin.maps.donkey import SCENE_NAMES
from hairpin.maps.sets import read_maps

logger = logging.getLogger("hairpin")


def check_final_test(config: Config, env: Environment) -> None:
    """Raise InputError now for what would fail only once the training is done."""
    scene, rules = config.test.scene, parse_rules(config.test.require)
    if scene is None:
        if rules:
            raise InputError("test.require needs a test.scene to be judged on.")
        return
    if isinstance(env, RemoteSimulator):
        known = env.link.scene_names
    elif config.is_gym or config.sim.task != "race":
        raise InputError("test.scene is for races and remote simulators. Use `hairpin eval`.")
    else:
        known = list(SCENE_NAMES)
    if scene not in known:
        raise InputError(f"test.scene: there is no {scene}. {suggestion(scene, known)}")
    if not config.is_remote:  # refuses a track that the car does not fit
        make_environment(config, read_maps([f"donkey:{scene}"], config.maps), 1).close()
    step = env.reset()
    check_possible(
        [rule.metric for rule in rules], possible_metrics(list(step.events), step.totals)
    )


def final_test(run: RunFolder, config: Config, env: Environment) -> dict[str, Any]:
    """The summary of the evaluation, which the run keeps. `env` is of no use afterwards."""
    if (scene := config.test.scene) is None:
        return {}
    changes: dict[str, Any] = {"evaluation.episodes": config.test.episodes, "device": config.device}
    if isinstance(env, RemoteSimulator):
        env.link.disconnect()  # a simulator has one scene open at a time
        changes["env.id"] = with_scene(config.env.id or "", scene)
    else:
        changes["maps.test"] = [f"donkey:{scene}"]
    suite = load_suite("unseen").requiring(config.test.require)
    request = Request.of(suite, overrides=changes, trust_code=True)
    exam, reported = Exam.of(request, load_policy(run.path, trust_code=True)), 0

    def on_step(finished: int) -> None:
        nonlocal reported
        if config.is_remote and finished > reported:
            logger.info("  Episode %d of %d is over.", reported := finished, exam.episodes)

    logger.info("Testing the best checkpoint on %s.", scene)
    result = exam.run(on_step)
    keep(result, exam.config, run.path)
    for name, figure in result.metrics.items():
        logger.info("  %s: %.3f (%.3f to %.3f)", name, figure.mean, figure.low, figure.high)
    for note in result.notes:
        logger.warning("%s", note)
    return result.summary()
