"""A frozen base and a correction of it that PPO trains, compared with the base at the end."""

import logging
from typing import Any

from hairpin.evaluation.comparison import Comparison
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.algorithms.ppo import (
    check_update_fits,
    new_policy,
    ppo_arguments,
    ppo_environments,
)
from hairpin.experiment.loading import load_policy
from hairpin.experiment.setups.reading import overridden
from hairpin.experiment.setups.suite_files import load_suite
from hairpin.experiment.training.conclusions import closing_results
from hairpin.experiment.training.trainer import Trainer
from hairpin.learning.residual import ResidualPPO
from hairpin.policy.checkpoint import save_checkpoint
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import Residual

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
    base.setup = overridden(policy.setup, {"network.delta": None}).model_dump(mode="json")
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
