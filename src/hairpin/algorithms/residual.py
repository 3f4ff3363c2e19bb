"""PPO on a residual policy, which can also be held close to its base."""

import logging
from typing import Any

import torch
from torch import Tensor

from hairpin.algorithms.base import Materials
from hairpin.algorithms.ppo import (
    PPO,
    check_update_fits,
    new_policy,
    ppo_arguments,
    ppo_environments,
)
from hairpin.algorithms.rollouts import Rollout
from hairpin.config.loading import apply_overrides
from hairpin.config.suites import load_suite
from hairpin.evaluation.comparison import Comparison
from hairpin.loading.policies import load_policy
from hairpin.policy.checkpoint import save_checkpoint
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import Residual
from hairpin.training.final_metrics import closing_results
from hairpin.training.trainer import Trainer

_SAMPLES_LOGGED = 512


class ResidualPPO(PPO):
    """The correction is not sampled, so a reward could not restrain it. The loss does."""

    network: Residual

    def __init__(self, delta_weight: float, *arguments: Any) -> None:
        """The other arguments are PPO's."""
        super().__init__(*arguments)
        self.delta_weight = delta_weight

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        figures = super().update(rollout, progress)
        some = slice(None, None, len(rollout.values) // _SAMPLES_LOGGED + 1)
        with torch.no_grad():
            return figures | {"train/delta_loss": float(self._delta_loss(rollout, some))}

    def _penalties(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        penalty, terms = super()._penalties(rollout, rows, output, progress)
        if self.delta_weight:
            penalty = penalty + self.delta_weight * self._delta_loss(rollout, rows)
        return penalty, terms

    def _delta_loss(self, rollout: Rollout, rows: Tensor | slice) -> Tensor:
        obs = {key: values[rows] for key, values in rollout.obs.items()}
        return self.network.correct(obs).shares.square().mean()


logger = logging.getLogger("hairpin")

BASE = "base.safetensors"
_COMPARED = ("ade", "fde", "success", "collision", "offroad", "pace", "return")


def assemble(materials: Materials) -> tuple[NetworkPolicy, ResidualPPO]:
    settings, envs = materials.config.residual, ppo_environments(materials)
    policy = new_policy(materials, envs[0])
    assert isinstance(policy.network, Residual)
    learner = ResidualPPO(settings.delta_weight, envs, policy.network, *ppo_arguments(materials))
    check_update_fits(materials, learner)
    return policy, learner


def base_of(policy: NetworkPolicy) -> NetworkPolicy:
    assert isinstance(policy.network, Residual)
    assert policy.setup is not None
    base = NetworkPolicy(policy.network.base, policy.view)
    base.setup = apply_overrides(policy.setup, {"network.delta": None}).model_dump(mode="json")
    base.trained_on, base.held_out = policy.trained_on, policy.held_out
    return base


def conclude(trainer: Trainer) -> dict[str, Any]:
    run = trainer.run
    residual = load_policy(run.path, trust_code=True)
    assert isinstance(residual, NetworkPolicy)
    base = base_of(residual)
    base.name = str(run.path / BASE)
    save_checkpoint(run.path / BASE, base, 0)
    suite = load_suite("unseen").model_copy(update={"metrics": _COMPARED})
    before, after = closing_results(suite, trainer, [base, residual])
    comparison = Comparison([before], [after], notes=after.notes)
    for name, x in comparison.metrics.items():
        interval = f"{x.difference:+z.3f} ({x.low:+z.3f} to {x.high:+z.3f})"
        verdict = f"Holm p {x.p_holm:.2g}, {x.direction}"
        logger.info("  %s: base %.3f, residual %.3f, %s, %s", name, x.a, x.b, interval, verdict)
    return comparison.summary()
