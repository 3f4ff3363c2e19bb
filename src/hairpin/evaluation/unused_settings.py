"""A setting that a user types is applied, or else refused before any episode is run."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from hairpin.config.env import is_address
from hairpin.config.sim.sensors import SensorName
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.request import FLAG_KEYS, GENERATOR_KEYS, keys_in
from hairpin.maps.sets import are_generated
from hairpin.sim.traffic.conditioning import Conditioning

_FLAGS = {key: flag for flag, key in FLAG_KEYS.items()}
_EVALUATED = {"threads", "workers", "device", "convention", "maps", "env", "remote", "sim"}
_EVALUATED |= {"search", "evaluation", "wosac", "video"}
_OF_TRAINING = {"maps.validation", "maps.test_share", "maps.generated", "maps.generated_validation"}
_OF_TRAINING |= {"maps.fewest_to_split"}
_OF_FILES = {"maps.scale", "maps.width", "maps.verge", "maps.start"}


def check_applied(evaluators: Sequence[Evaluator]) -> None:
    """Raise InputError for a typed setting that makes no difference to any of the evaluators."""
    for key in keys_in(evaluators[0].request.typed):
        causes = [why_unused(key, evaluator) for evaluator in evaluators]
        if all(causes):
            raise InputError(f"--{_FLAGS.get(key, key)} would have no effect: {causes[0]}.")


def why_unused(key: str, evaluator: Evaluator) -> str | None:
    config, suite, policy = evaluator.config, evaluator.request.suite, evaluator.policy
    section = key.partition(".")[0]
    if key.startswith("network.waypoints.") and suite.engine == "open-loop":
        return f"{policy.name} keeps its own network" if policy.setup else None
    if section not in _EVALUATED or key in _OF_TRAINING:
        return "it is a setting of training"
    if section == "sim":
        return _why_not_simulated(key, evaluator)
    if section == "maps":
        return _why_not_mapped(key, evaluator)
    if section == "remote" and not is_address(config.env.id):
        return "--env names no remote simulator"
    if section == "env" and key != "env.id" and config.env.capabilities.has_maps:
        return "--env names no Gymnasium environment"
    if key == FLAG_KEYS["data"] and suite.engine != "tubs":
        return f"it is for the suite tub, not {suite.name}"
    if section == "wosac" and suite.engine != "realism":
        return f"it is for the suite wosac, not {suite.name}"
    if section == "search" and key != "search.simulations":
        return None if evaluator.driver.search_simulations else "add --search N"
    if key == "convention" and not policy.is_imported:
        return f"it is for SB3 zips, and {policy.name} is none"
    if key == "evaluation.sampled" and config.evaluation.sampled:
        can_sample = evaluator.driver.can_sample and suite.engine != "open-loop"
        return None if can_sample else f"{policy.name} draws no actions from a distribution here"
    if key == "evaluation.independent" and config.evaluation.independent != "auto":
        is_applied = evaluator.independent == config.evaluation.independent
        return None if is_applied else f"only {evaluator.independent} can be the draws here"
    return None


def _why_not_simulated(key: str, evaluator: Evaluator) -> str | None:
    config, sim, part = evaluator.config, evaluator.config.sim, key.split(".")[1]
    if not config.env.capabilities.has_maps:
        return f"{config.env.id} does not run in Hairpin's simulator"
    if part in ("race", "traffic") and part != sim.task:
        return f"the task is {sim.task}"
    # Videos use the camera, whatever the sensor.
    if part in get_args(SensorName) and part not in (sim.sensor, "camera"):
        return f"the sensor is {sim.sensor}"
    if key == FLAG_KEYS["conditioning"] and sim.traffic.conditioning:
        conditioning = Conditioning(sim.traffic)
        if np.array_equal(conditioning.drawn, conditioning.trained):
            return (
                f"{evaluator.policy.name} has one fixed value of each reward coefficient, and "
                "so one style. The preset town trains on ranges of them"
            )
    return None


def _why_not_mapped(key: str, evaluator: Evaluator) -> str | None:
    config, is_generated = evaluator.config, are_generated(evaluator.scenes)
    if not config.env.capabilities.takes_maps:
        is_empty = not getattr(config.maps, key.removeprefix("maps."))
        return None if is_empty else f"{config.env.id} brings its own map"
    if key in GENERATOR_KEYS and not is_generated:
        return "the maps are read from files"
    if key in _OF_FILES and is_generated:
        return "the maps are generated"
    if key == "maps.route_length" and (config.sim.traffic.start != "route" or config.maps.routes):
        return "no routes are generated"
    return None
