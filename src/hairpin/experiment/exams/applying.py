"""What a user types is applied, or else refused before any episode is run."""

from collections.abc import Sequence

import numpy as np

from hairpin.errors import InputError
from hairpin.experiment.exams.exam import Exam
from hairpin.experiment.exams.overrides import keys_in
from hairpin.experiment.exams.request import FLAG_KEYS
from hairpin.maps.sets import are_generated
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.sb3.imported import SB3Policy
from hairpin.policy.search.policy import SearchPolicy
from hairpin.sim.traffic.conditioning import Conditioning

_FLAGS = {key: flag for flag, key in FLAG_KEYS.items()}
_EVALUATED = {"threads", "workers", "device", "convention", "maps", "env", "remote", "sim"}
_EVALUATED |= {"search", "evaluation", "wosac", "video"}
_OF_TRAINING = {"maps.validation", "maps.test_share", "maps.generated", "maps.generated_validation"}
_OF_GENERATED = {"maps.generator", "maps.generated_test", "maps.cones"}
_OF_FILES = {"maps.scale", "maps.width", "maps.verge"}


def check_applied(exams: Sequence[Exam]) -> None:
    """Raise InputError for a typed setting that makes no difference to any of the exams."""
    for key in keys_in(exams[0].request.typed):
        causes = [_why_unused(key, exam) for exam in exams]
        if all(causes):
            raise InputError(f"--{_FLAGS.get(key, key)} would have no effect: {causes[0]}.")


def conditioning_notes(exams: Sequence[Exam]) -> list[str]:
    """Name the policies that cannot follow a typed conditioning, which others can."""
    key = FLAG_KEYS["conditioning"]
    causes = (_why_unused(key, exam) for exam in exams if exam.request.has_typed(key))
    return [f"The conditioning is not for all: {cause}." for cause in causes if cause]


def _why_unused(key: str, exam: Exam) -> str | None:
    config, suite, name = exam.config, exam.request.suite, exam.policy.name
    section = key.partition(".")[0]
    if key.startswith("network.waypoints.") and suite.engine == "open-loop":
        return f"{name} keeps its own network" if exam.policy.setup else None
    if section not in _EVALUATED or key in _OF_TRAINING:
        return "it is a setting of training"
    if section == "sim":
        return _why_not_simulated(key, exam)
    if section == "maps":
        return _why_not_mapped(key, exam)
    if section == "remote" and not config.is_remote:
        return "--env names no remote simulator"
    if section == "env" and key != "env.id" and not config.is_gym:
        return "--env names no Gymnasium environment"
    if section == "wosac" and suite.engine != "realism":
        return f"it is for the suite wosac, not {suite.name}"
    if section == "search" and key != "search.simulations":
        return None if isinstance(exam.driver, SearchPolicy) else "add --search N"
    if key == "convention" and not isinstance(exam.policy, SB3Policy):
        return f"it is for SB3 zips, and {name} is none"
    if key == "evaluation.sampled" and config.evaluation.sampled:
        can_sample = isinstance(exam.driver, NetworkPolicy) and suite.engine != "open-loop"
        return None if can_sample else f"{name} draws no actions from a distribution here"
    if key == "evaluation.independent" and config.evaluation.independent != "auto":
        is_applied = exam.independent == config.evaluation.independent
        return None if is_applied else f"only {exam.independent} can be the draws here"
    return None


def _why_not_simulated(key: str, exam: Exam) -> str | None:
    config, part = exam.config, key.split(".")[1]
    sim = config.sim
    if config.is_gym:
        return f"{config.env.id} does not run in Hairpin's simulator"
    if part in ("race", "traffic") and part != sim.task:
        return f"the task is {sim.task}"
    if part in ("lidar", "points", "birdview") and part != sim.sensor:
        return f"the sensor is {sim.sensor}"
    if key == FLAG_KEYS["conditioning"] and sim.traffic.conditioning:
        conditioning = Conditioning(sim.traffic)
        if np.array_equal(conditioning.drawn, conditioning.trained):
            return (
                f"{exam.policy.name} has one fixed value of each reward coefficient, and so one "
                "style. The preset town trains on ranges of them"
            )
    return None


def _why_not_mapped(key: str, exam: Exam) -> str | None:
    config, is_generated = exam.config, are_generated(exam.scenes)
    if config.env.id:
        is_empty = not getattr(config.maps, key.removeprefix("maps."))
        return None if is_empty else f"{config.env.id} brings its own map"
    if key in _OF_GENERATED and not is_generated:
        return "the maps are read from files"
    if key in _OF_FILES and is_generated:
        return "the maps are generated"
    if key == "maps.route_length" and (config.sim.traffic.start != "route" or config.maps.routes):
        return "no routes are generated"
    return None
