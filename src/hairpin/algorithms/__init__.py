"""The ways to learn a policy. Each reads in one file, and builds itself from the config."""

from collections.abc import Callable

from hairpin.algorithms import alphazero, imitation, residual, stages
from hairpin.algorithms.base import Learner, RunContext
from hairpin.policy.neural import NetworkPolicy

ALGORITHMS: dict[str, Callable[[RunContext], tuple[NetworkPolicy, Learner]]] = {
    "ppo": stages.build,
    "imitate": imitation.build,
    "residual": residual.build,
    "alphazero": alphazero.build,
}
"""Each builds a policy at step 0, and the learner that changes its network in place."""
DISTRIBUTED = ("ppo", "residual")
"""The algorithms that can learn in several processes."""
