"""PPO on a residual policy, which can also be held close to its base."""

import logging
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hairpin.algorithms.base import Evaluate, RunContext, Tensors
from hairpin.algorithms.ppo import PPO
from hairpin.algorithms.ppo import build as build_ppo
from hairpin.algorithms.rollouts import Rollout
from hairpin.config.loading import apply_overrides
from hairpin.config.suites import load_suite
from hairpin.evaluation.comparison import Comparison
from hairpin.loading.policies import load_policy
from hairpin.policy.checkpoint import save_checkpoint
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import Residual
from hairpin.runs.folder import RunFolder

logger = logging.getLogger("hairpin")

_SAMPLES_LOGGED = 512
_COMPARED = ("ade", "fde", "success", "collision", "offroad", "pace", "return")


class ResidualPPO(PPO):
    """The correction is not sampled, so a reward could not restrain it. The loss does."""

    network: Residual

    def __init__(self, delta_weight: float, *arguments: Any) -> None:
        """The other arguments are PPO's."""
        super().__init__(*arguments)
        self.delta_weight = delta_weight

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        metrics = super().update(rollout, progress)
        some = slice(None, None, len(rollout.values) // _SAMPLES_LOGGED + 1)
        with torch.no_grad():
            return metrics | {"train/delta_loss": float(self._compute_delta_loss(rollout, some))}

    def _compute_penalty(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor | float, Tensors]:
        penalty, terms = super()._compute_penalty(rollout, rows, output, progress)
        if self.delta_weight:
            penalty = penalty + self.delta_weight * self._compute_delta_loss(rollout, rows)
        return penalty, terms

    def _compute_delta_loss(self, rollout: Rollout, rows: Tensor | slice) -> Tensor:
        obs = {key: values[rows] for key, values in rollout.obs.items()}
        return self.network.correct(obs).shares.square().mean()

    def final_metrics(self, run: RunFolder, evaluate: Evaluate) -> dict[str, Any]:
        """Save the base as a policy of its own, and compare the best checkpoint with it."""
        best, path = load_policy(run.path, trust_code=True), run.path / "base.safetensors"
        assert isinstance(best, NetworkPolicy)
        assert isinstance(best.network, Residual)
        assert best.setup is not None
        base = NetworkPolicy(best.network.base, best.view)
        base.setup = apply_overrides(best.setup, {"network.delta": None}).model_dump(mode="json")
        base.name, base.trained_on, base.held_out = str(path), best.trained_on, best.held_out
        save_checkpoint(path, base, 0)
        suite = load_suite("unseen").model_copy(update={"metrics": _COMPARED})
        before, after = evaluate(suite, [base, best])
        comparison = Comparison([before], [after], notes=after.notes)
        for name, x in comparison.metrics.items():
            change = f"{x.difference:+z.3f} ({x.low:+z.3f} to {x.high:+z.3f})"
            verdict = f"Holm p {x.p_holm:.2g}, {x.direction}"
            logger.info("  %s: base %.3f, residual %.3f, %s, %s", name, x.a, x.b, change, verdict)
        return comparison.summary()


def build(context: RunContext) -> tuple[NetworkPolicy, PPO]:
    return build_ppo(context, partial(ResidualPPO, context.config.residual.delta_weight))
