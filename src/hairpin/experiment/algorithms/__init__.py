"""One module for each value of the setting `algorithm`, which sets up its policy and learner."""

import importlib
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
import torch

from hairpin.envs.contract import Environment
from hairpin.experiment.loading import make_environment
from hairpin.experiment.remote import remote_split
from hairpin.experiment.setups.adoption import fitted
from hairpin.experiment.setups.config import Config
from hairpin.learning.learner import Learner
from hairpin.maps.sets import Split, split_maps
from hairpin.policy.devices import find_device
from hairpin.policy.neural import NetworkPolicy
from hairpin.team import Team

SHAREABLE = ("ppo", "residual")


@dataclass(frozen=True)
class Materials:
    config: Config
    split: Split
    validation_env: Environment
    source: NetworkPolicy | None
    """What `--from` names. A resumed run has none, since its saved state holds the weights."""
    stack: ExitStack
    """Closes what is entered in it when the run ends."""
    team: Team
    """Several members only for the algorithms of `SHAREABLE`."""
    agents: float
    """Who are active in a world as it begins, on average."""

    @property
    def device(self) -> torch.device:
        return find_device(self.config.device, self.team.local_rank)


def split_for(config: Config) -> Split:
    return Split((), ()) if config.env.id else split_maps(config.maps)


def materials_for(
    config: Config, split: Split, source: NetworkPolicy | None, stack: ExitStack, team: Team
) -> Materials:
    """Also seeds torch, until the stack closes."""
    stack.enter_context(torch.random.fork_rng(devices=[]))
    torch.manual_seed(config.seed)
    worlds = min(config.validation.screen, config.validation.episodes) if team.leads else 1
    env = make_environment(config.for_validation(), split.validation, worlds, learning=True)
    stack.enter_context(closing(env))
    # A Gymnasium environment has nothing to compile, and may forbid some actions.
    agents = 1.0 if config.is_gym else _first_step(env)
    if config.is_remote:
        split = remote_split(config, env)
    return Materials(fitted(config, source, env), split, env, source, stack, team, agents)


def _first_step(env: Environment) -> float:
    """Taken now, so that compiling is not charged to the run. Gives the agents active a world."""
    agents = float(env.reset().active.sum()) / env.num_worlds
    env.action_space.seed(0)
    env.step(np.stack([env.action_space.sample()] * env.num_agents))
    return agents


class Algorithm(Protocol):
    def assemble(self, materials: Materials) -> tuple[NetworkPolicy, Learner]:
        """At step 0. The learner changes the policy's network in place."""


def algorithm_of(config: Config) -> Algorithm:
    return cast(Algorithm, importlib.import_module(f"{__name__}.{config.algorithm}"))
