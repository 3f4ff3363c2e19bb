"""A network, new or warm-started, that PPO trains."""

from contextlib import closing

from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.config import Config
from hairpin.experiment.loading import make_training_environment
from hairpin.learning.ppo import PPO
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.threads import torch_threads
from hairpin.sim.seeds import derive_seed


def assemble(materials: Materials) -> tuple[NetworkPolicy, PPO]:
    config = materials.config
    env = make_training_environment(config, materials.split.training)
    materials.stack.enter_context(closing(env))
    policy = new_policy(config, env, materials.source)
    seed = derive_seed(config.seed, "learner")
    return policy, PPO(env, policy.network, config.ppo, seed, config.threads or 1)


def new_policy(config: Config, env: Environment, source: NetworkPolicy | None) -> NetworkPolicy:
    """On the config's device, with the weights of `source` if there is one."""
    with torch_threads(1):
        network = ActorCritic(env.observation_space, env.action_space, config.network)
    has_camera = not config.env.id and config.sim.sensor == "camera"
    policy = NetworkPolicy(network, config.sim.camera.view if has_camera else None)
    if source is not None:
        source.bind(env)
        theirs, ours = ((sorted(p.observation_space), p.view) for p in (source, policy))
        if theirs != ours:
            raise InputError(f"{source.name} observes {theirs}, but this run observes {ours}.")
        network.load_state_dict(source.network.state_dict())
    return policy
