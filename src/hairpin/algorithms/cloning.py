"""Traffic in two stages: the policy clones the logged humans or a teacher, then plays itself.

A clone is gentle and lawful, but has seldom met its own mistakes. Self-play alone arrives, but
rushes. So PPO goes on from the clone, with a KL penalty towards it. Cornelisse and Vinitsky,
"Human-compatible driving partners through data-regularized self-play reinforcement learning", 2024.
"""

import logging
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from gymnasium import spaces

from hairpin.algorithms import ppo
from hairpin.algorithms.base import Learner, RunContext, Tensors
from hairpin.algorithms.demonstrations import TeacherDataset
from hairpin.algorithms.imitation import Imitation
from hairpin.algorithms.memory import observation_bytes
from hairpin.config.schema import Config
from hairpin.loading.policies import load_policy
from hairpin.maps.collection import LazyScenes, by_kind, entries_of
from hairpin.maps.scene import Scene
from hairpin.maps.sets import Split, extra_maps
from hairpin.policy.base import Policy
from hairpin.policy.distributions import Gaussian
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.tensor_file import pack_tensors, unpack_tensors
from hairpin.sim.seeds import derive_seed
from hairpin.sim.traffic.logs import has_humans

logger = logging.getLogger("hairpin")

_SAVED = "stage", "steps", "iterations", "began_share"
# A short run collects fewer examples, so that most of the clone's share is left for learning.
_EXAMPLES_A_SECOND, _EXAMPLES_A_STEP = 20_000, 0.25
_FEWEST_EXAMPLES, _MOST_BYTES = 5000, 6e8
_ERROR_SAMPLES, _LEAST_SPREAD = 2**14, 0.02


class Cloning(Learner):
    """Rank 0 clones alone, and hands its weights to the others."""

    def __init__(self, learner: ppo.PPO, config: Config, teacher: Policy, maps: Split) -> None:
        self.learner, self.network, self.group = learner, learner.network, learner.group
        self.config, self.teacher, self.maps = config, teacher, maps
        self.stage, self.began_share = "clone", 0.0  # of the run, when PPO began

    @cached_property
    def imitation(self) -> Imitation:
        """Collecting the examples is part of the run's time, and is not repeated after cloning."""
        count = _count_examples(self.config, self.network.observation_space)
        settings = self.config.imitate.model_copy(update={"samples": count})
        config = self.config.model_copy(update={"imitate": settings})
        dataset = TeacherDataset(config, self.maps, self.teacher, self.network)
        return Imitation(dataset, self.network, settings, derive_seed(config.seed, "clone"), 1)

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        self.iterations += 1
        if self.stage:
            return self._clone(progress, most_steps)
        before, share = self.learner.steps, (progress - self.began_share) / (1 - self.began_share)
        metrics = self.learner.iterate(share, most_steps)
        self.steps += self.learner.steps - before
        return metrics

    def _clone(self, progress: float, most_steps: int | None) -> dict[str, float]:
        settings, metrics, packed = self.config.clone, {}, b""
        if self.group.is_rank_zero:
            spent = max(progress / settings.share, self.steps / settings.steps)
            learnt = self.imitation.iterate(spent, most_steps)
            metrics = {"train/clone_loss": learnt["train/loss"]}
            metrics["train/clone_validation_loss"] = learnt["validation/loss"]
            self._fit_spread()
            steps = self.imitation.steps
            is_over = self.imitation.is_done or steps >= settings.steps
            news = {"steps": steps, "is_over": is_over or progress >= settings.share}
            packed = pack_tensors(news, self.network.state_dict())
        news, weights = unpack_tensors(self.group.broadcast_bytes(packed))
        self.network.load_state_dict(weights)
        self.steps = news["steps"]
        if news["is_over"]:
            self.stage, self.began_share = "", progress
            if self.group.is_rank_zero:
                del self.imitation  # and with it the examples
                logger.info("Step %s: the clone is made, and PPO goes on.", f"{self.steps:,}")
        return metrics

    @torch.no_grad()
    def _fit_spread(self) -> None:
        """Vary as much as the teacher does from the clone on unseen maps, and trust it that far."""
        if isinstance(distribution := self.network.distribution, Gaussian):
            examples, network = self.imitation.validation, self.network
            rows = torch.arange(0, len(examples), len(examples) // _ERROR_SAMPLES + 1)
            batch = examples.take(rows, network.device)
            errors = network.heads(network.features(batch.obs))[0] - batch.targets
            spread = errors.square().mean(0).sqrt()
            if self.imitation.dataset.has_outliers:
                spread = errors.abs().mean(0) * math.sqrt(math.pi / 2)
            distribution.log_std.copy_(spread.clamp(_LEAST_SPREAD).log())

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        state = {name: getattr(self, name) for name in _SAVED}
        if self.stage and not (self.steps and self.group.is_rank_zero):
            return state, {}
        state["learner"], tensors = (self.imitation if self.stage else self.learner).save_state()
        return state, tensors

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])
        if not self.stage:
            self.learner.load_state(state["learner"], tensors)
        elif self.steps:
            packed = b""
            if self.group.is_rank_zero:
                self.imitation.load_state(state["learner"], tensors)
                packed = pack_tensors({}, self.network.state_dict())
            self.network.load_state_dict(unpack_tensors(self.group.broadcast_bytes(packed))[1])


def _count_examples(config: Config, space: spaces.Dict) -> int:
    seconds = 60 * (config.minutes or 0)
    affordable = _EXAMPLES_A_SECOND * seconds + _EXAMPLES_A_STEP * (config.steps or 0)
    rounds = 1 + config.imitate.rounds
    most = min(config.clone.share * affordable, _MOST_BYTES / observation_bytes(space))
    return min(config.imitate.samples, round(most / rounds))


def _find_obstacle(config: Config, space: spaces.Dict) -> str | None:
    """Say why this run can have no clone, if it cannot."""
    traffic, network = config.sim.traffic, config.network
    if traffic.discrete or traffic.dynamics == "jerk":
        return "the actions are not continuous steering and throttle"
    if network.lstm or network.waypoints.count or network.delta:
        return "the network has an LSTM, waypoints or a residual"
    if _count_examples(config, space) < min(_FEWEST_EXAMPLES, config.imitate.samples):
        return "the run is too short for a clone, or its observations too large"
    return None


def _choose_maps(config: Config, split: Split, teacher: Policy) -> Split:
    """Humans are only where there are logs, and a teacher drives wherever PPO will."""
    traffic = config.for_training().sim.traffic

    def usable(*groups: Sequence[Scene]) -> Sequence[Scene]:
        maps = (x for each in groups for x in entries_of(by_kind(each)[0]))
        return LazyScenes(x for x in maps if not teacher.needs_log or has_humans(x, traffic))

    extra = extra_maps(config.training.generated, config.maps.cones)
    training = usable(split.training, () if teacher.needs_log else extra)
    return Split(training, usable(split.validation) or training)


def build(context: RunContext) -> tuple[NetworkPolicy, Learner]:
    """Build PPO, with a stage of cloning before it where there is anybody to clone."""
    config = context.config
    if not (config.clone.enabled and config.env.capabilities.takes_maps) or config.warm_start:
        return ppo.build(context)
    # Whether the teacher's code is trusted was settled when the run began.
    teacher = load_policy(config.imitate.teacher, trust_code=True)
    maps = _choose_maps(config, context.split, teacher)
    space = context.validation_env.observation_space
    obstacle = _find_obstacle(config, space) if maps.training else "no map has a driver to clone"
    if obstacle:
        if context.group.is_rank_zero:
            logger.info("The policy learns by self-play alone, since %s.", obstacle)
        return ppo.build(context)
    policy, learner = ppo.build(context)
    learner.keep_close()
    policy.trained_on |= teacher.trained_on
    return policy, Cloning(learner, config, teacher, maps)
