"""All that the training loop knows about a way of learning."""

import importlib
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hairpin.config.schema import Config
from hairpin.distributed.group import ProcessGroup
from hairpin.envs.contract import Environment
from hairpin.errors import HairpinError
from hairpin.loading.environments import make_environment, remote_split
from hairpin.loading.policies import bind_warm_start
from hairpin.maps.sets import Split, split_maps
from hairpin.policy.devices import find_device
from hairpin.policy.neural import NetworkPolicy


class ChangedDataError(Exception):
    """What a learner learns from is not what it was when its state was saved."""


class DivergedError(HairpinError):
    """Actions, rewards or losses stopped being finite. No such value has reached the weights."""


class Learner(Protocol):
    @property
    def steps(self) -> int:
        """What `--steps` counts."""

    @property
    def iterations(self) -> int: ...

    @property
    def is_done(self) -> bool:
        """Whether there is no more to learn, however much of the budget is left."""

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """A second or so of work, `progress` of the way from 0 to 1. Gives the figures to log."""

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """JSON and tensors from which `load_state` continues bit for bit."""

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None: ...


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The part of a saved state whose names begin with `prefix`, named without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: value for name, value in tensors.items()}


def save_weights(network: nn.Module, optimiser: Optimizer) -> dict[str, Tensor]:
    tensors = prefixed("network/", network.state_dict())
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= prefixed(f"adam/{index}/", moments)
    return tensors


def load_weights(network: nn.Module, optimiser: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    network.load_state_dict(under("network/", tensors))
    indices = {int(name.partition("/")[0]) for name in under("adam/", tensors)}
    moments = {index: under(f"adam/{index}/", tensors) for index in indices}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})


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
    group: ProcessGroup
    """Several members only for the algorithms of `SHAREABLE`."""
    agents: float
    """Who are active in a world as it begins, on average."""

    @property
    def device(self) -> torch.device:
        return find_device(self.config.device, self.group.local_rank)


def split_for(config: Config) -> Split:
    return Split((), ()) if config.env.id else split_maps(config.maps)


def materials_for(
    config: Config,
    split: Split,
    source: NetworkPolicy | None,
    stack: ExitStack,
    group: ProcessGroup,
) -> Materials:
    """Also seeds torch, until the stack closes."""
    stack.enter_context(torch.random.fork_rng(devices=[]))
    torch.manual_seed(config.seed)
    worlds = min(config.validation.screen, config.validation.episodes) if group.is_rank_zero else 1
    env = make_environment(config.for_validation(), split.validation, worlds, learning=True)
    stack.enter_context(closing(env))
    # A Gymnasium environment has nothing to compile, and may forbid some actions.
    agents = 1.0 if config.is_gym else _first_step(env)
    if config.is_remote:
        split = remote_split(config, env)
    return Materials(bind_warm_start(config, source, env), split, env, source, stack, group, agents)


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
    name = "imitation" if config.algorithm == "imitate" else config.algorithm
    return cast(Algorithm, importlib.import_module(f"hairpin.algorithms.{name}"))
