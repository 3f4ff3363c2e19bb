"""One PPO update on a fixed rollout, of which each rank has an unequal part."""

import dataclasses

import safetensors.torch
import torch
import torch.distributed as dist

from hairpin.algorithms.ppo import PPO
from hairpin.config.algorithms import PPOSettings
from hairpin.config.env import EnvSettings
from hairpin.config.network import NetworkSettings
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.distributed.launch import connect
from hairpin.envs.gym_batch import GymBatch
from hairpin.policy.network import ActorCritic

PARTS = slice(0, 11), slice(11, 64)


def update(group=SINGLE_PROCESS):
    torch.manual_seed(0)
    env = GymBatch(EnvSettings(id="Pendulum-v1"), 4)
    network = ActorCritic(env.observation_space, env.action_space, NetworkSettings())
    settings = PPOSettings(
        rollout_steps=16, minibatch=64, epochs=3, entropy_weight=0.01, optimiser="muon"
    )
    rollout, _ = PPO(env, network, settings, 0, 1).collect()
    if group.size > 1:
        part = PARTS[group.rank]
        names = "samples", "log_probs", "values", "advantages", "weights"
        own = {name: getattr(rollout, name)[part] for name in names}
        rollout = dataclasses.replace(rollout, obs={"obs": rollout.obs["obs"][part]}, **own)
    figures = PPO(env, network, settings, 0, 1, group).update(rollout, 0)
    del figures["train/std"]  # a mean of equal numbers, rounded by how many there are
    return network.state_dict() | {name: torch.tensor(x) for name, x in figures.items()}


def update_as_rank(folder, rank):
    with connect(dist.FileStore(f"{folder}/meeting", 2), ProcessGroup(rank, 2, rank, 2)) as group:
        safetensors.torch.save_file(update(group), f"{folder}/{rank}.safetensors")
