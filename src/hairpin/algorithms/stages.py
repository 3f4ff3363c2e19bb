"""Racing in three stages: a teacher that sees the state, a student that imitates it, then PPO.

A teacher learns from the rewards many times as fast as a camera policy can, and its actions then
tell the student more than any reward does. Zhang et al., "End-to-End Urban Driving by Imitating a
Reinforcement Learning Coach", 2021.
"""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

from hairpin.algorithms import ppo
from hairpin.algorithms.base import Learner, RunContext, Tensors, add_prefix, strip_prefix
from hairpin.algorithms.student import Student
from hairpin.config.algorithms import ImitationSettings
from hairpin.config.base import overlay
from hairpin.config.network import NetworkSettings
from hairpin.config.schema import CheckpointSettings, Config
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.seeds import derive_seed
from hairpin.sim.sensors.vector.privileged import PRIVILEGED

logger = logging.getLogger("hairpin")

_SAVED = "stage", "steps", "iterations", "began_share", "began_steps"
_FEWEST_UPDATES = 8  # of a teacher, below which it would have nothing to teach
_TEACHER_METRICS = "rollout/success_rate", "rollout/ep_rew_mean"
# The teacher's network is small and its worlds are cheap, which calls for other numbers.
_TEACHER_PPO: dict[str, Any] = {
    "rollout_steps": 16,
    "epochs": 1,
    "sample_share": 1.0,
    "optimiser": "muon",
    "learning_rate_schedule": "linear",
    "entropy_weight": 0.0,
    "bound_weight": 0.01,
    "target_kl": None,
    "gpu_scale": 1,  # Its steps are limited, so larger batches would leave it too few updates.
}


class Stages(Learner):
    """Each stage ends with its share of the budget or with its steps, whichever comes first."""

    def __init__(self, teacher: ppo.PPO, student: Student, config: Config) -> None:
        self.teacher, self.student, self.config = teacher, student, config
        self.stage = "teacher"
        self.began_share, self.began_steps = 0.0, 0  # of the run, when this stage began

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        if self.stage and self._measure_stage(progress) >= 1:
            self._begin_next_stage(progress)
        learner = self.teacher if self.stage == "teacher" else self.student
        before = learner.steps
        metrics = learner.iterate(self._measure_stage(progress), most_steps)
        self.steps += learner.steps - before
        self.iterations += 1
        if learner is self.student:
            return metrics
        # Under names of their own, or the policy would seem to have driven, and then relapsed.
        return {x.replace("/", "/teacher_"): metrics[x] for x in _TEACHER_METRICS if x in metrics}

    def _measure_stage(self, progress: float) -> float:
        """Give the share of the present stage that is over, where `progress` is the run's."""
        settings = self.config.teacher
        share, steps = {
            "teacher": (_teacher_share(self.config), settings.steps),
            "student": (settings.student_share, settings.student_steps),
        }.get(self.stage, (1.0, math.inf))
        spent = (progress - self.began_share) / (1 - self.began_share)
        return max(spent / share, (self.steps - self.began_steps) / steps)

    def _begin_next_stage(self, progress: float) -> None:
        self.stage = "student" if self.stage == "teacher" else ""
        self.began_share, self.began_steps = progress, self.steps
        if self.stage == "student":
            self.student.copy_spread()
            news = "the teacher is trained, and the policy begins to imitate it"
        else:
            self.student.begin_ppo()
            news = "the policy goes on by PPO"
        if self.student.group.is_rank_zero:
            logger.info("Step %s: %s.", f"{self.steps:,}", news)

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        state = {name: getattr(self, name) for name in _SAVED}
        if self.stage == "teacher":
            state["teacher"], tensors = self.teacher.save_state()
            return state, add_prefix("teacher/", tensors)
        state["student"], tensors = self.student.save_state()
        return state, tensors | add_prefix("teacher/network/", self.teacher.network.state_dict())

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])
        if self.stage == "teacher":
            self.teacher.load_state(state["teacher"], strip_prefix("teacher/", tensors))
            return
        self.teacher.network.load_state_dict(strip_prefix("teacher/network/", tensors))
        if not self.stage:
            self.student.begin_ppo()
        self.student.load_state(state["student"], tensors)


def has_teacher(config: Config) -> bool:
    """Say whether a teacher is asked for, can be simulated, and would have something to teach."""
    teacher, network = config.teacher, config.network
    is_race = config.env.capabilities.takes_maps and config.task == "race"
    can_drive = config.warm_start or network.waypoints.count or network.delta
    if not (teacher.enabled and is_race) or can_drive or config.sim.sensor == "vector":
        return False
    fewest = _FEWEST_UPDATES * teacher.worlds * _TEACHER_PPO["rollout_steps"]
    return config.steps is None or _teacher_share(config) * config.steps >= fewest


def _teacher_share(config: Config) -> float:
    """Its steps take a fraction of the time that a student's do, so it gets more of them."""
    share = config.teacher.share
    return share if config.steps is None else 1 - (1 - share) ** 2


def build(context: RunContext) -> tuple[NetworkPolicy, Learner]:
    """Build PPO, with a teacher's and a student's stage before it where there are to be any."""
    config = context.config
    if not has_teacher(config):
        return ppo.build(context)
    _, teacher = ppo.build(replace(context, config=_configure_teacher(config)))
    # The student's worlds show the state too, but it observes only what validation's worlds show.
    observes = config.network.observes or tuple(context.validation_env.observation_space)
    network = config.network.model_copy(update={"observes": observes})
    own = _with_privileged(config).model_copy(update={"network": network})
    make_student = partial(Student, teacher.network, config.teacher)
    policy, student = ppo.build(replace(context, config=own), make_student)
    assert isinstance(student, Student)
    policy.network.settings = config.network
    return policy, Stages(teacher, student, config)


def _with_privileged(config: Config, **changes: Any) -> Config:
    sim = overlay(config.training.sim, {"race": {"privileged": True}, **changes})
    return config.model_copy(update={"training": config.training.model_copy(update={"sim": sim})})


def _configure_teacher(config: Config) -> Config:
    """The teacher has the run's maps, car, rewards and discount, and acts as the student will."""
    own, acting = config.teacher, {"action_bounds", "distribution", "components", "initial_std"}
    network = NetworkSettings(
        observes=(PRIVILEGED,),
        normalise=False,
        trunk=own.trunk,
        heads=(),
        activation="relu",
        **config.network.model_dump(include=acting),
    )
    sizes = own.model_dump(include={"worlds", "minibatch", "learning_rate"})
    changes = {
        "seed": derive_seed(config.seed, "teacher") % 2**32,
        "network": network,
        "imitate": ImitationSettings(),  # It sees no frames, and so no tubs.
        "checkpoint": CheckpointSettings(),  # It has none, and so no fresh layouts either.
        "ppo": config.ppo.model_copy(update=_TEACHER_PPO | sizes),
    }
    return _with_privileged(config, sensor="vector").model_copy(update=changes)
