"""A network that is cloned from logged humans, from another policy, or from Donkey tubs."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from hairpin.arrays import Pixels
from hairpin.envs.donkey.tubs import read_tubs
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.algorithms.ppo import new_policy
from hairpin.experiment.exams.open_loop import OpenLoopExam
from hairpin.experiment.loading import load_policy
from hairpin.experiment.setups.adoption import convention_of
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.suite_files import load_suite
from hairpin.experiment.training.classrooms import Classrooms, echoes
from hairpin.experiment.training.conclusions import closing_results
from hairpin.experiment.training.memory import check_memory, observation_bytes
from hairpin.experiment.training.trainer import Trainer
from hairpin.learning.demonstrations import VALIDATION_SHARE, Demonstrations
from hairpin.learning.imitation import Imitation, Lessons
from hairpin.learning.recordings import Recorded
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import weights_sha256
from hairpin.policy.neural import NetworkPolicy, shrink_frames
from hairpin.sim.seeds import derive_seed

logger = logging.getLogger("hairpin")

_HUMANS = "builtin:log"


def assemble(materials: Materials) -> tuple[NetworkPolicy, Imitation]:
    config = materials.config
    if config.network.lstm or config.network.delta:
        raise InputError("Imitation trains neither an LSTM nor a residual.")
    policy = new_policy(materials, materials.validation_env)
    lessons = _recorded(config, policy) if config.imitate.data else _shown(materials, policy)
    seed = derive_seed(config.seed, "learner")
    return policy, Imitation(lessons, policy.network, config.imitate, seed, config.threads or 1)


def _shown(materials: Materials, policy: NetworkPolicy) -> Lessons:
    config = materials.config
    # Whether its code is trusted was settled when the run began.
    teacher = load_policy(config.imitate.teacher, trust_code=True, convention=convention_of(config))
    policy.trained_on = teacher.trained_on
    copied = {} if config.is_gym else echoes(config.sim, policy.observation_space)
    classrooms, seed = Classrooms(config, materials.split, teacher), config.seed
    _check_examples_fit(config, policy)
    source = weights_sha256(teacher.network) if isinstance(teacher, NetworkPolicy) else teacher.name
    return Demonstrations(classrooms, policy.network, config.imitate, copied, seed, source)


def _check_examples_fit(config: Config, policy: NetworkPolicy) -> None:
    """The examples of all rounds are held twice while they are joined."""
    count = config.imitate.samples * (1 + VALIDATION_SHARE) * (1 + config.imitate.rounds)
    size = 2 * count * observation_bytes(policy.observation_space)
    remedy = "Lower imitate.samples or imitate.rounds, or observe less."
    check_memory(size, f"Holding {count:,.0f} examples", remedy)


def _recorded(config: Config, policy: NetworkPolicy) -> Lessons:
    if config.imitate.teacher != _HUMANS:
        raise InputError("Learn either from --data or from imitate.teacher, and not from both.")
    view = policy.view
    if view is None or list(policy.observation_space) != ["camera"]:
        raise InputError(
            f"A tub has camera frames alone, but this setup observes "
            f"{sorted(policy.observation_space)}. The presets imitate and tub suit one."
        )

    def prepare(image: Image.Image) -> Pixels:
        whole = image.resize((view.frame_width, view.frame_height), Image.Resampling.BOX)
        return shrink_frames(torch.from_numpy(np.array(whole))[None], view)[0].numpy()

    recording = read_tubs(config.imitate.data, prepare)
    logger.log(logging.WARNING if recording.left_out else logging.INFO, "%s", recording.summary())
    mirrors = "mirrored" in config.training.variants
    return Recorded(recording, policy.network, config.imitate.test_share, mirrors)


def conclude(trainer: Trainer) -> dict[str, Any]:
    run, config, learner = trainer.run, trainer.config, trainer.learner
    assert isinstance(learner, Imitation)
    policy = load_policy(run.path, trust_code=True)
    if isinstance(learner.lessons, Recorded):
        return _on_test_records(learner.lessons, policy)
    if config.imitate.teacher != _HUMANS or not config.network.waypoints.count:
        return {}
    suite = load_suite("open-loop")
    rivals = [OpenLoopExam.policy_from(name, False) for name in suite.baselines]
    result, *others = closing_results(suite, trainer, [policy, *rivals])
    for each in (result, *others):
        figures = ", ".join(f"{name} {x.mean:.2f} m" for name, x in each.metrics.items())
        logger.info("  %s: %s", each.policy, figures)
    return replace(result, baselines={each.policy: each for each in others}).summary()


def _on_test_records(lessons: Recorded, policy: Policy) -> dict[str, Any]:
    """Mean errors of the policy, beside those of always giving the training records' mean."""
    recording, test = lessons.recording, lessons.test
    driven = recording.controls[test]
    found: dict[str, Any] = {"records": len(recording.frames), "left_out": dict(recording.left_out)}
    found |= {"test_records": len(driven)}
    if not len(driven):
        return found
    misses = {
        "policy": policy.act({"camera": recording.frames[test]}) - driven,
        "mean": recording.controls[: test.start].mean(axis=0) - driven,
    }
    logger.info("%s Open-loop errors on the last %d:", recording.summary(), len(driven))
    for index, control in enumerate(("steering", "throttle")):
        for name, power in (("mae", 1), ("mse", 2)):
            errors = {who: float(np.mean(abs(x[:, index]) ** power)) for who, x in misses.items()}
            found[f"{control}_{name}"] = errors
            logger.info("  %s_%s: %.4f, against %.4f for the mean", control, name, *errors.values())
    return found
