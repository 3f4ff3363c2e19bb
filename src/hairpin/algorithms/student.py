"""A policy that first imitates a teacher while it drives, and then goes on by PPO.

The first stage is DAgger (Ross et al., 2011) on fresh frames alone, since drawing one costs less
than learning from it. The second is kickstarting (Schmitt et al., 2018).
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hairpin.algorithms.base import Tensors, add_prefix, average_rows, update_value_scale
from hairpin.algorithms.collector import Collector
from hairpin.algorithms.muon import Muon
from hairpin.algorithms.ppo import PPO
from hairpin.algorithms.rollouts import Rollout
from hairpin.config.teacher import TeacherSettings
from hairpin.policy.network import ActorCritic
from hairpin.sim.sensors.vector.privileged import PRIVILEGED

_TEACHER_INPUT = "teacher input"
_IMITATION_VALUE_WEIGHT = 0.1


class _PrivilegedCollector(Collector):
    """Stores what the teacher sees beside what the student does, and never shows it the former."""

    def _predict(self) -> tuple[Tensors, Tensor, Tensor]:
        obs, output, value = super()._predict()
        state = self._send(self.last.obs[PRIVILEGED][self.last.active])
        return obs | {_TEACHER_INPUT: state}, output, value


class Student(PPO):
    """It collects as PPO does in both stages, so its critic is ready when the second begins."""

    def __init__(self, teacher: ActorCritic, teaching: TeacherSettings, *arguments: Any) -> None:
        """The other arguments are PPO's. Its environments must also give `privileged`."""
        super().__init__(*arguments)
        self.teacher, self.teaching, self.imitates = teacher, teaching, True
        self.collectors = [
            _PrivilegedCollector(each.env, each.network, each.exploration)
            for each in self.collectors
        ]
        rate = self.settings.learning_rate * teaching.fine_tuning_rate
        self.ppo_settings = self.settings.model_copy(update={"learning_rate": rate})
        self.settings = self.settings.model_copy(update={"sample_share": 1.0})
        self.ppo_optimiser = self.optimiser
        self.optimiser = Muon(self.network.parameters(), self.group, eps=1e-5)

    def copy_spread(self) -> None:
        """Explore as widely as the teacher does, where that is no output of the network."""
        self.network.distribution.load_state_dict(self.teacher.distribution.state_dict())

    def begin_ppo(self) -> None:
        self.imitates, self.settings, self.optimiser = False, self.ppo_settings, self.ppo_optimiser

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """`progress` is that of the present stage."""
        obs = dict(rollout.obs)
        with torch.no_grad():
            features = self.teacher.eval().features({PRIVILEGED: obs.pop(_TEACHER_INPUT)})
            self.targets = targets = self.teacher.heads(features)[0]
            spread = self.teacher.distribution.describe(targets).get("std")
            self.precisions = torch.ones_like(targets) if spread is None else spread**-2
        rollout = replace(rollout, obs=obs)
        return (self._imitate if self.imitates else super().update)(rollout, progress)

    def _imitate(self, rollout: Rollout, progress: float) -> dict[str, float]:
        network, returns = self.network.train(), rollout.values + rollout.advantages
        rate = self.teaching.student_learning_rate * (1 - progress)
        self.optimiser.rate = rate
        mean, variance = self.group.moments(returns[:, None], rollout.weights)
        update_value_scale(network, mean[0], variance[0].sqrt(), self.iterations + 2)
        history = []
        for rows, output, value in self._minibatches(rollout):
            terms = {"imitation_loss": self._compute_divergence(rows, output)}
            terms["value_loss"] = (value - returns[rows]).square().mean()
            value_weight = _IMITATION_VALUE_WEIGHT / network.value_scale**2
            loss = terms["imitation_loss"] + value_weight * terms["value_loss"]
            if self.tub_loss:
                tub_loss = self.tub_loss.compute(self._compute_output, rollout.obs, self.rng)
                loss, terms["tub_loss"] = loss + tub_loss, tub_loss
            history.append(self._backpropagate(loss, terms, len(rows)))
            self.optimiser.step()
        network.update_statistics(rollout.obs, self.group)
        return add_prefix("train/", average_rows(history) | {"learning_rate": rate})

    def _compute_penalty(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor | float, Tensors]:
        """The teacher keeps PPO from undoing the student, and lets go so as to be surpassed."""
        penalty, terms = super()._compute_penalty(rollout, rows, output, progress)
        terms["imitation_loss"] = self._compute_divergence(rows, output)
        weight = self.teaching.imitation_weight * (1 - progress)
        return penalty + weight * terms["imitation_loss"], terms

    def _compute_divergence(self, rows: Tensor, output: Tensor) -> Tensor:
        """Compute the squared error, which for a Gaussian is scaled to be the KL divergence."""
        weights = self.precisions[rows].flatten() / (2 * len(rows))
        return (output - self.targets[rows]).square().flatten() @ weights
