"""The test with which a run ends: its best checkpoint on maps that it never saw, and a verdict."""

import logging
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from hairpin.config.base import overlay
from hairpin.config.env import with_scene
from hairpin.config.schema import Config
from hairpin.config.suites import Suite, load_suite
from hairpin.envs.contract import Environment
from hairpin.envs.remote import RemoteSimulator
from hairpin.errors import HairpinError, InputError, suggestion
from hairpin.evaluation.evaluator import Evaluator, check_possible
from hairpin.evaluation.metrics import possible_metrics
from hairpin.evaluation.request import Request
from hairpin.evaluation.stored import store_evaluation, stored_evaluations
from hairpin.evaluation.verdict import parse_rules
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_policy
from hairpin.maps.generators.donkey import SCENE_NAMES
from hairpin.maps.sets import read_maps
from hairpin.policy.checkpoint import saved_weights_sha256
from hairpin.runs.folder import RunFolder
from hairpin.sharing import shareable

logger = logging.getLogger("hairpin")

_EPISODES_ON_A_SCENE = 20
_BRIEF_RACES = (
    64  # each is 2,000 frames, and these can show a success rate of 0.9 despite a failure
)


def check_final_test(config: Config, env: Environment) -> None:
    """Raise InputError now for what would fail only once the training is done."""
    scene, rules = config.test.scene, parse_rules(config.test.require)
    if scene is not None:
        _check_scene(scene, config, env)
    elif rules and config.is_remote:
        raise InputError("In a remote simulator, test.require needs a test.scene to be judged on.")
    if rules:
        step = env.reset()
        # A Gymnasium environment speaks of success only when an episode ends, if at all.
        events = ["success"] if config.is_gym else list(step.events)
        check_possible([rule.metric for rule in rules], possible_metrics(events, step.totals))


def _check_scene(scene: str, config: Config, env: Environment) -> None:
    if isinstance(env, RemoteSimulator):
        known = env.link.scene_names
    elif config.is_gym or config.sim.task != "race":
        raise InputError("test.scene is for races and remote simulators. Use --test-maps.")
    else:
        known = list(SCENE_NAMES)
    if scene not in known:
        raise InputError(f"test.scene: there is no {scene}. {suggestion(scene, known)}")
    if not config.is_remote:  # refuses a track that the car does not fit
        make_environment(config, read_maps([f"donkey:{scene}"], config.maps), 1).close()


def final_test(run: RunFolder, config: Config, env: Environment) -> dict[str, Any]:
    """Give the summary of the test, which the run keeps, or nothing for a run that has none.

    `env` is the validation environment, and is of no use afterwards.
    """
    if config.test.scene or config.test.require:
        return _run_test(run, config, env)
    # A remote simulator has no other map, and a policy for a real room is not for the simulator.
    if not config.trackers.report or config.is_remote or config.imitate.data:
        return {}
    try:
        return _run_test(run, config, env)
    except HairpinError as error:
        logger.warning("The run is saved, without a test. %s", error)
        return {}


def _run_test(run: RunFolder, config: Config, env: Environment) -> dict[str, Any]:
    evaluator, reported = Evaluator.of(_request(config), load_policy(run.path, trust_code=True)), 0
    if earlier := _kept_summary(run, evaluator):
        return earlier

    def on_step(finished: int) -> None:
        nonlocal reported
        if config.is_remote and finished > reported:
            logger.info("  Episode %d of %d is over.", reported := finished, evaluator.episodes)

    if isinstance(env, RemoteSimulator):
        env.link.disconnect()  # a simulator has one scene open at a time
    place = config.test.scene or config.env.id or "the test maps"
    logger.info("Testing the best checkpoint on %s.", place)
    if config.is_gym:  # an environment from elsewhere may not open twice
        result = evaluator.run_in(env)
    elif len(evaluator.used_scenes) > config.training.pool:  # it takes them in batches
        result = evaluator.run(on_step)
    else:  # the camera need draw only the small frames that this policy would shrink its own to
        worlds = make_environment(
            evaluator.config, evaluator.used_scenes, evaluator.worlds, learning=True
        )
        with closing(worlds):
            result = evaluator.run_in(worlds, on_step)
    result = replace(result, overrides={})  # test.scene is the run's own setting
    store_evaluation(result, evaluator.config, run.path)
    for note in result.notes:
        logger.info("%s", note)
    return dict(shareable(result.summary()))


def _request(config: Config) -> Request:
    """Ask for what `hairpin eval RUN` does, but for the settings under `test`."""
    changes: dict[str, Any] = {"device": config.device}
    if config.test.scene and config.is_remote:
        changes["env.id"] = with_scene(config.env.id or "", config.test.scene)
        changes["remote.take_over"] = config.remote.take_over
    elif config.test.scene:
        changes["maps.test"] = [f"donkey:{config.test.scene}"]
    episodes = config.test.episodes or (_EPISODES_ON_A_SCENE if config.test.scene else None)
    suite = load_suite("unseen")
    if not (episodes or config.test.require):
        suite = shorten_suite(suite, _brief_episodes(config))
    rules = config.test.require
    return Request.of(suite, require=rules, overrides=changes, episodes=episodes, trust_code=True)


def _brief_episodes(config: Config) -> int:
    """A test that nobody asked for has to stay brief."""
    most = min(config.validation.episodes, config.evaluation.episodes)
    return min(most, _BRIEF_RACES) if config.sim.task == "race" and not config.is_gym else most


def shorten_suite(suite: Suite, episodes: int) -> Suite:
    """Lower the suite's default number of episodes. Each named or held-out map still gets one."""
    changes = overlay(suite.config, {"evaluation": {"episodes": episodes}})
    return suite.model_copy(update={"episodes": None, "config": changes})


def _kept_summary(run: RunFolder, evaluator: Evaluator) -> dict[str, Any] | None:
    """Find this very test of these weights, so that resuming a finished run repeats its verdict."""
    suite = evaluator.request.suite
    rules = [str(rule) for rule in parse_rules(suite.require)]
    wanted = suite.name, evaluator.request.seed, saved_weights_sha256(run.best), rules
    for kept in stored_evaluations(run.path):
        with suppress(InputError):  # a damaged one is made again
            summary, verdict = kept.summary, kept.summary["verdict"]
            required = [each["rule"] for each in verdict["requirements"] if verdict["required"]]
            found = summary["suite"], summary["seed"], summary.get("weights_sha256"), required
            if found == wanted and kept.config == evaluator.config:
                return summary
    return None
