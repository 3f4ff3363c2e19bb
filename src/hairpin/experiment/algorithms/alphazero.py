"""A network, new or warm-started, that learns from its own search."""

from contextlib import closing

from hairpin.envs.gym_batch import GymBatch
from hairpin.envs.gym_model import check_copies
from hairpin.envs.pool import ScenePool
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.algorithms.ppo import new_policy
from hairpin.experiment.loading import make_training_environment
from hairpin.experiment.searching import search_settings
from hairpin.learning.alphazero.learner import AlphaZero
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.seeds import derive_seed


def assemble(materials: Materials) -> tuple[NetworkPolicy, AlphaZero]:
    config, settings = materials.config, materials.config.alphazero
    if config.search.simulations < 2:
        raise InputError(
            "AlphaZero learns by comparing actions, so search.simulations must be at least 2."
        )
    if config.network.lstm:
        raise InputError("AlphaZero learns from single steps, so network.lstm must be 0.")
    if isinstance(materials.validation_env, GymBatch):
        check_copies(config.env)  # before many more are made
    env = make_training_environment(config, materials.split.training, settings.worlds)
    materials.stack.enter_context(closing(env))
    if isinstance(env, ScenePool):
        raise InputError(
            f"AlphaZero needs all its maps at once: raise training.pool to {len(env.scenes)}."
        )
    policy, seed = new_policy(materials, env), derive_seed(config.seed, "learner")
    search = search_settings(config)
    return policy, AlphaZero(env, policy, settings, search, seed, config.threads or 1)
