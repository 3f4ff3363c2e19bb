"""A network, new or warm-started, that PPO trains."""

from contextlib import closing

from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.loading import make_training_environment
from hairpin.learning.ppo import PPO
from hairpin.learning.settings import PPOSettings
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import Residual, make_network
from hairpin.policy.threads import torch_threads
from hairpin.sim.seeds import derive_seed
from hairpin.team import Team


def assemble(materials: Materials) -> tuple[NetworkPolicy, PPO]:
    envs = ppo_environments(materials)
    policy = new_policy(materials, envs[0])
    return policy, PPO(envs, policy.network, *ppo_arguments(materials))


def ppo_environments(materials: Materials) -> list[Environment]:
    """This member's worlds: for CUDA in two halves, which take turns with the network."""
    config, team = materials.config.model_copy(update={"ppo": _settings(materials)}), materials.team
    worlds = team.share(config.ppo.worlds)
    overlaps = materials.device.type == "cuda" and worlds > 1 and not config.is_remote
    envs = []
    for half, count in enumerate([worlds // 2, worlds - worlds // 2] if overlaps else [worlds]):
        purpose = f" {team.rank} {half}" if team.rank or half else ""
        env = make_training_environment(config, materials.split.training, count, team, purpose)
        envs.append(materials.stack.enter_context(closing(env)))
    return envs


def ppo_arguments(materials: Materials) -> tuple[PPOSettings, int, int, Team]:
    """What PPO takes after its environments and network."""
    config, team = materials.config, materials.team
    seed = derive_seed(config.seed, f"learner {team.rank}" if team.rank else "learner")
    return _settings(materials), seed, config.threads or 1, team


def _settings(materials: Materials) -> PPOSettings:
    ppo = materials.config.ppo
    can_grow = materials.device.type != "cpu" and not materials.config.is_remote
    scale = ppo.gpu_scale if can_grow else 1
    return ppo.model_copy(update={"worlds": scale * ppo.worlds, "minibatch": scale * ppo.minibatch})


def new_policy(materials: Materials, env: Environment) -> NetworkPolicy:
    """On the run's device, with the weights of `--from` if it is given."""
    config, source = materials.config, materials.source
    with torch_threads(1):
        network = make_network(env.observation_space, env.action_space, config.network, config.sim)
    has_camera = not config.is_gym and config.sim.sensor == "camera"
    policy = NetworkPolicy(network, config.sim.camera.view if has_camera else None)
    if source is not None:
        source.bind(env)
        theirs, ours = ((sorted(p.observation_space), p.view) for p in (source, policy))
        if theirs not in (ours, (ours[0], None)):  # with no view, it takes frames as they come
            raise InputError(f"{source.name} observes {theirs}, but this run observes {ours}.")
        heir = network
        if isinstance(network, Residual) and not isinstance(source.network, Residual):
            heir = network.base
        heir.load_state_dict(source.network.state_dict())
    network.to(materials.device)
    return policy
