"""A network, new or warm-started, that PPO trains."""

import math
from contextlib import closing

import numpy as np

from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.loading import make_training_environment
from hairpin.experiment.training.memory import could_hold
from hairpin.learning.ppo import PPO
from hairpin.learning.settings import PPOSettings
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import Residual, make_network
from hairpin.policy.threads import torch_threads
from hairpin.policy.weight_limit import weight_limit
from hairpin.sim.seeds import derive_seed
from hairpin.team import Team

_MOST_WEIGHTS = 10**8
_BYTES_BESIDE_OBSERVATION = 64  # a sample's reward, value, action and the like


def assemble(materials: Materials) -> tuple[NetworkPolicy, PPO]:
    envs = ppo_environments(materials)
    policy = new_policy(materials, envs[0])
    return policy, PPO(envs, policy.network, *ppo_arguments(materials))


def ppo_environments(materials: Materials) -> list[Environment]:
    """This member's worlds: for CUDA in two halves, which take turns with the network."""
    config, team = materials.config.model_copy(update={"ppo": _settings(materials)}), materials.team
    worlds = team.share(config.ppo.worlds)
    _check_rollout_fits(materials, config.ppo, worlds * team.local_size)
    overlaps = materials.device.type == "cuda" and worlds > 1 and not config.is_remote
    envs = []
    for half, count in enumerate([worlds // 2, worlds - worlds // 2] if overlaps else [worlds]):
        purpose = f" {team.rank} {half}" if team.rank or half else ""
        env = make_training_environment(config, materials.split.training, count, team, purpose)
        envs.append(materials.stack.enter_context(closing(env)))
    return envs


def _check_rollout_fits(materials: Materials, ppo: PPOSettings, worlds: int) -> None:
    """`worlds` are those on this machine. Observations are held twice while they are joined."""
    config, env = materials.config, materials.validation_env
    each = _BYTES_BESIDE_OBSERVATION + sum(
        math.prod(box.shape or ()) * np.dtype(box.dtype).itemsize
        for key, box in env.observation_space.items()
        if key in (config.network.observes or [key])
    )
    agents = env.num_agents if config.is_remote else worlds * materials.agents
    samples = min(agents * ppo.rollout_steps, max(config.steps or math.inf, agents))
    if not could_hold(size := int(2 * samples * each)):
        raise InputError(
            f"A rollout of {samples:,.0f} observations needs {size / 1e9:,.1f} GB of memory, which "
            "this machine does not have. Lower ppo.worlds or ppo.rollout_steps, or observe less."
        )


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
    refusal = f"The network would have over {_MOST_WEIGHTS:,} weights. Make its layers narrower."
    with torch_threads(1), weight_limit(config.network, _MOST_WEIGHTS, refusal):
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
