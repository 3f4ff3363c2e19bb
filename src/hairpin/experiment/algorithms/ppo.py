"""A network, new or warm-started, that PPO trains."""

import math
from contextlib import closing
from pathlib import Path

import safetensors.torch
from gymnasium import spaces

from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.experiment.algorithms import Materials
from hairpin.experiment.loading import make_training_environment
from hairpin.experiment.training.memory import check_memory, gradient_step_bytes, observation_bytes
from hairpin.learning.ppo import PPO
from hairpin.learning.settings import PPOSettings
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import OwnPlanner, Residual, make_network
from hairpin.policy.threads import torch_threads
from hairpin.policy.weight_limit import weight_limit
from hairpin.sim.seeds import derive_seed
from hairpin.team import Team

_MOST_WEIGHTS = 10**8
_BYTES_BESIDE_OBSERVATION = 64  # a sample's reward, value, action and the like
_LESS_MEMORY = "Lower ppo.worlds, ppo.rollout_steps or ppo.minibatch, or observe less."


def assemble(materials: Materials) -> tuple[NetworkPolicy, PPO]:
    envs = ppo_environments(materials)
    policy = new_policy(materials, envs[0])
    learner = PPO(envs, policy.network, *ppo_arguments(materials))
    check_update_fits(materials, learner)
    return policy, learner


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
    """Refuse, before any of this machine's `worlds` is made, what is plainly too large."""
    config, env = materials.config, materials.validation_env
    observed = config.network.observes or env.observation_space
    space = spaces.Dict({key: x for key, x in env.observation_space.items() if key in observed})
    agents = env.num_agents if config.is_remote else worlds * materials.agents
    samples = _rollout_samples(materials, ppo, agents)
    size = 2 * samples * (observation_bytes(space) + _BYTES_BESIDE_OBSERVATION)
    check_memory(size, f"A rollout of {samples:,.0f} observations", _LESS_MEMORY)


def check_update_fits(materials: Materials, learner: PPO) -> None:
    """Raise InputError unless the worlds, a rollout and a minibatch fit in memory together.

    Only the training worlds tell how many agents they have, and only the network what it computes.
    """
    ppo, network, team = learner.settings, learner.network, materials.team
    agents = team.local_size * sum(int(each.step.active.sum()) for each in learner.collectors)
    samples = _rollout_samples(materials, ppo, agents)
    # A rollout is held twice while it is joined, and a world has a last observation as well.
    size = 2 * (samples + 2 * agents) * observation_bytes(network.observation_space)
    size += 2 * samples * _BYTES_BESIDE_OBSERVATION
    if network.device.type == "cpu":
        batch = max(min(ppo.minibatch * team.local_size / team.size, samples), agents)
        size += batch * gradient_step_bytes(network)
    check_memory(size, f"Learning from {samples:,.0f} observations", _LESS_MEMORY, team.local_size)


def _rollout_samples(materials: Materials, ppo: PPOSettings, agents: float) -> float:
    return min(agents * ppo.rollout_steps, max(materials.config.steps or math.inf, agents))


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
    # A resumed run has a warm start's weights in its state, and may have trained them since.
    if config.residual.planner_weights and (source or not config.warm_start):
        _load_planner(network, Path(config.residual.planner_weights))
    network.to(materials.device)
    return policy


def _load_planner(network: ActorCritic, path: Path) -> None:
    planner = (network.base if isinstance(network, Residual) else network).encoder
    if not isinstance(planner, OwnPlanner):
        raise InputError("residual.planner_weights are for a network.waypoints.planner. Name one.")
    try:
        planner.module.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a safetensors file of {planner.name}: {cause}") from error
