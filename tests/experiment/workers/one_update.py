"""One PPO update on a fixed rollout, of which each member of a team has an unequal part."""

import dataclasses
import sys

import safetensors.torch
import torch
import torch.distributed as dist

from hairpin.envs.gym_batch import EnvSettings, GymBatch
from hairpin.experiment.workers.joining import connected
from hairpin.learning.ppo import PPO
from hairpin.learning.settings import PPOSettings
from hairpin.policy.network import ActorCritic
from hairpin.policy.settings import NetworkSettings
from hairpin.team import ALONE, Team

PARTS = slice(0, 11), slice(11, 64)


def updated(team=ALONE):
    torch.manual_seed(0)
    env = GymBatch(EnvSettings(id="Pendulum-v1"), 4)
    network = ActorCritic(env.observation_space, env.action_space, NetworkSettings())
    settings = PPOSettings(rollout_steps=16, minibatch=64, epochs=3, entropy_weight=0.01)
    rollout, _ = PPO(env, network, settings, 0, 1).collect()
    if team.size > 1:
        part = PARTS[team.rank]
        names = "samples", "log_probs", "values", "advantages"
        own = {name: getattr(rollout, name)[part] for name in names}
        rollout = dataclasses.replace(rollout, obs={"obs": rollout.obs["obs"][part]}, **own)
    figures = PPO(env, network, settings, 0, 1, team).update(rollout, 0)
    del figures["train/std"]  # a mean of equal numbers, rounded by how many there are
    return network.state_dict() | {name: torch.tensor(x) for name, x in figures.items()}


def update_as_member(folder, rank):
    with connected(dist.FileStore(f"{folder}/meeting", 2), Team(rank, 2, rank, 2)) as team:
        safetensors.torch.save_file(updated(team), f"{folder}/{rank}.safetensors")


if __name__ == "__main__":
    update_as_member(sys.argv[1], 1)
