"""The ways to learn a policy. Each reads in one file, and builds itself from the config."""

from collections.abc import Callable

from hairpin.algorithms import alphazero, cloning, imitation, residual, stages
from hairpin.algorithms.base import Learner, RunContext
from hairpin.policy.neural import NetworkPolicy


def _build_ppo(context: RunContext) -> tuple[NetworkPolicy, Learner]:
    """Each task has its own stages before PPO."""
    return cloning.build(context) if context.config.task == "traffic" else stages.build(context)


ALGORITHMS: dict[str, Callable[[RunContext], tuple[NetworkPolicy, Learner]]] = {
    "ppo": _build_ppo,
    "imitate": imitation.build,
    "residual": residual.build,
    "alphazero": alphazero.build,
}
"""Each builds a policy at step 0, and the learner that changes its network in place."""
DISTRIBUTED = ("ppo", "residual")
"""The algorithms that can learn in several processes."""
