"""How a run ends: the algorithm's final metrics, a test on unseen maps, and the report."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from hairpin.config.base import overlay
from hairpin.config.env import with_scene
from hairpin.config.evaluation import MOST_EPISODES
from hairpin.config.schema import Config
from hairpin.config.suites import Suite, load_suite
from hairpin.envs.contract import Environment
from hairpin.envs.remote import RemoteSimulator
from hairpin.errors import HairpinError, InputError, suggest
from hairpin.evaluation.evaluate import baseline_evaluators, evaluator_type
from hairpin.evaluation.evaluator import Evaluator, check_possible
from hairpin.evaluation.metrics import possible_metrics
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import scenes_to_test
from hairpin.evaluation.stored import store_evaluation, stored_evaluations
from hairpin.evaluation.tubs import is_tested_on_tubs
from hairpin.evaluation.verdict import parse_rules
from hairpin.formats import write_json
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_policy
from hairpin.maps.generators.donkey import SCENE_NAMES
from hairpin.maps.sets import read_maps
from hairpin.policy.base import Policy
from hairpin.runs.folder import RunFolder
from hairpin.sharing import redact
from hairpin.training.trainer import Trainer, TrainingResult

logger = logging.getLogger("hairpin")

_EPISODES_ON_A_SCENE = 20
# Each is 2,000 frames, and this many can show a success rate of 0.9 despite a failure.
_BRIEF_RACES = 64


def check_final_test(config: Config, env: Environment) -> None:
    """Raise InputError now for what would fail only once the training is done."""
    scene, rules = config.test.scene, parse_rules(config.test.require)
    is_remote = isinstance(env, RemoteSimulator)
    if scene is not None:
        if not (is_remote or config.task == "race"):
            raise InputError("test.scene is for races and remote simulators. Use --test-maps.")
        known = env.link.scene_names if isinstance(env, RemoteSimulator) else list(SCENE_NAMES)
        if scene not in known:
            raise InputError(f"test.scene: there is no {scene}. {suggest(scene, known)}")
        if not is_remote:  # refuses a track that the car does not fit
            make_environment(config, read_maps([f"donkey:{scene}"], config.maps), 1).close()
    elif rules and is_remote:
        raise InputError("In a remote simulator, test.require needs a test.scene to be judged on.")
    if rules and not is_tested_on_tubs(config):
        step = env.reset()
        # A Gymnasium environment speaks of success only when an episode ends, if at all.
        events = list(step.events) if env.capabilities.has_maps else ["success"]
        check_possible([rule.metric for rule in rules], possible_metrics(events, step.totals))


def finish_run(trainer: Trainer, result: TrainingResult) -> TrainingResult:
    """Add the final metrics and the test to a result, and write the report even if those fail."""
    try:
        metrics, test = _measure_final_metrics(trainer), _test_best(trainer)
    except Exception:
        _write_report(trainer)
        raise
    _write_report(trainer)
    has_passed = bool(test) and test["verdict"]["outcome"] == "pass"
    return replace(result, conclusion=metrics, test=test, unmet=[] if has_passed else result.unmet)


def _write_report(trainer: Trainer) -> None:
    if trainer.config.trackers.report:
        from hairpin.report.write import write_final_report  # slow to import

        write_final_report(trainer.run, trainer.config, trainer.selection.env.scenes)


def _measure_final_metrics(trainer: Trainer) -> dict[str, Any]:
    if not trainer.config.trackers.report:
        return {}
    try:
        evaluate = partial(_evaluate_policies, trainer)
        if trainer.config.training.scenarios and trainer.config.warm_start:
            from hairpin.training.mending import compare_with_start  # slow to import

            metrics = compare_with_start(trainer.run, trainer.config, evaluate)
        else:
            metrics = trainer.learner.final_metrics(trainer.run, evaluate)
    except HairpinError as error:
        logger.warning("The run is saved, without its final metrics. %s", error)
        return {}
    if metrics:
        write_json(trainer.run.final_metrics_file, redact(metrics))
    return metrics


def _evaluate_policies(
    trainer: Trainer, suite: Suite, policies: Sequence[Policy]
) -> list[Evaluation]:
    config, env = trainer.config, trainer.selection.env
    request = Request.of(_shorten_suite(suite, config), trust_code=True)
    used, takes_maps = request.config_for(policies[0]), env.capabilities.takes_maps
    scenes = scenes_to_test(used, policies[0].held_out) if takes_maps else env.scenes
    evaluators = [evaluator_type(suite)(request, policy, used, scenes) for policy in policies]
    logger.info("Final metrics, on %s:", config.env.id or "the test maps")
    # An environment from elsewhere may not open twice.
    return [each.run() if takes_maps else each.run_in(env) for each in evaluators]


def _test_best(trainer: Trainer) -> dict[str, Any]:
    """Give the summary of the best checkpoint's test, or nothing for a run that has none."""
    config = trainer.config
    is_asked = config.test.scene or config.test.require
    is_possible = not config.env.capabilities.is_real_time  # a remote simulator has no other map
    if not (is_asked or (config.trackers.report and is_possible)):
        return {}
    try:
        return _run_test(trainer.run, config, trainer.selection.env)
    except HairpinError as error:
        if is_asked:
            raise
        logger.warning("The run is saved, without a test. %s", error)
        return {}


def _run_test(run: RunFolder, config: Config, env: Environment) -> dict[str, Any]:
    """Test the best checkpoint and store the result. The validation `env` is of no use after it."""
    request = _make_request(config)
    evaluator = evaluator_type(request.suite).of(request, load_policy(run.path, trust_code=True))
    if earlier := _find_stored_test(run, evaluator):
        return earlier
    reported = 0

    def on_step(finished: int) -> None:
        nonlocal reported
        if env.capabilities.is_real_time and finished > reported:
            logger.info("  Episode %d of %d is over.", reported := finished, evaluator.episodes)

    if isinstance(env, RemoteSimulator):
        env.link.disconnect()  # a simulator has one scene open at a time
    place = config.test.scene or config.env.id or "the test maps"
    place = "the records that were held out" if is_tested_on_tubs(config) else place
    logger.info("Testing the best checkpoint on %s.", place)
    # An environment from elsewhere may not open twice.
    result = evaluator.run(on_step) if env.capabilities.has_maps else evaluator.run_in(env)
    others = baseline_evaluators(evaluator) if env.capabilities.takes_maps else []
    baselines = {each.policy.name: each.run() for each in others}
    # There are no overrides, as test.scene is the run's own setting.
    result = replace(result, overrides={}, baselines={**result.baselines, **baselines})
    store_evaluation(result, evaluator.config, run.path)
    for note in result.notes:
        logger.info("%s", note)
    return dict(redact(result.summary()))


def _make_request(config: Config) -> Request:
    """Ask for what `hairpin eval RUN` does, but for the settings under `test`."""
    test, suite = config.test, load_suite("unseen")
    changes: dict[str, Any] = {"device": config.device}
    if is_tested_on_tubs(config):
        return Request.of("tub", require=test.require, overrides=changes, trust_code=True)
    if test.scene and config.env.capabilities.takes_maps:
        changes["maps.test"] = [f"donkey:{test.scene}"]
    elif test.scene:
        changes["env.id"] = with_scene(config.env.id or "", test.scene)
        changes["remote.take_over"] = config.remote.take_over
    episodes = test.episodes or (_EPISODES_ON_A_SCENE if test.scene else None)
    # Format 1, which has no test_share, stored this default even where no scene made use of it.
    if config.maps.test_share is None and not test.scene and episodes == _EPISODES_ON_A_SCENE:
        episodes = None
    if not (episodes or test.require):  # a test that nobody asked for has to stay brief
        most = _BRIEF_RACES if config.task == "race" else MOST_EPISODES
        suite = _shorten_suite(suite, config, most)
    rules = test.require
    return Request.of(suite, require=rules, overrides=changes, episodes=episodes, trust_code=True)


def _shorten_suite(suite: Suite, config: Config, most: int = MOST_EPISODES) -> Suite:
    """Lower the suite's default number of episodes. Each named or held-out map still gets one."""
    episodes = min(most, config.validation.episodes, config.evaluation.episodes)
    changes = overlay(suite.config, {"evaluation": {"episodes": episodes}})
    return suite.model_copy(update={"episodes": None, "config": changes})


def _find_stored_test(run: RunFolder, evaluator: Evaluator) -> dict[str, Any] | None:
    """Find this very test of these weights, so that resuming a finished run repeats its verdict."""
    suite = evaluator.request.suite
    rules = [str(rule) for rule in parse_rules(suite.require)]
    wanted = suite.name, evaluator.request.seed, evaluator.policy.weights_sha256(), rules
    for stored in stored_evaluations(run.path):
        with suppress(InputError):  # a damaged one is made again
            summary, verdict = stored.summary, stored.summary["verdict"]
            required = [each["rule"] for each in verdict["requirements"] if verdict["required"]]
            found = summary["suite"], summary["seed"], summary.get("weights_sha256"), required
            if found == wanted and stored.config == evaluator.config:
                return summary
    return None
