"""What the training loop knows of an algorithm, and what the algorithms have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from hairpin.algorithms.adam import Adam
from hairpin.config.schema import Config
from hairpin.config.suites import Suite
from hairpin.distributed.group import ProcessGroup
from hairpin.envs.contract import Environment
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.result import Evaluation
from hairpin.loading.environments import make_environment, remote_split
from hairpin.loading.policies import bind_warm_start
from hairpin.maps.sets import Split, read_maps, split_maps
from hairpin.policy.base import Policy
from hairpin.policy.devices import find_device, torch_threads
from hairpin.policy.network import ActorCritic, weight_limit
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import OwnPlanner, Residual, make_network
from hairpin.runs.folder import RunFolder

_MOST_WEIGHTS = 10**8
_VALUE_SCALE_RATE = 0.1

Tensors = dict[str, Tensor]
Evaluate = Callable[[Suite, Sequence[Policy]], list[Evaluation]]
"""Evaluates policies on a run's test maps, all in the same episodes."""


class ChangedDataError(Exception):
    """What a learner learns from is not what it was when its state was saved."""


class DivergedError(HairpinError):
    """Actions, rewards or losses stopped being finite. No such value has reached the weights."""


class Learner(ABC):
    """An algorithm at work. `steps` is what `--steps` counts."""

    steps = iterations = 0
    stage = ""
    """Before PPO proper, this is `teacher` while the policy waits, and `student` or `clone` as it
    imitates."""

    @property
    def is_done(self) -> bool:
        """Say whether there is no more to learn, however much of the budget is left."""
        return False

    @abstractmethod
    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """Learn for about a second, `progress` of the way from 0 to 1, and give metrics to log."""

    @abstractmethod
    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        """Give JSON and tensors from which `load_state` continues bit for bit."""

    @abstractmethod
    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None: ...

    def final_metrics(self, run: RunFolder, evaluate: Evaluate) -> dict[str, Any]:
        """Measure whatever a finished run has to show besides its test."""
        return {}


@dataclass(frozen=True)
class RunContext:
    """All that an algorithm builds itself from."""

    config: Config
    split: Split
    validation_env: Environment
    warm_start: NetworkPolicy | None
    """A resumed run has none, since its saved state holds the weights."""
    stack: ExitStack
    """Closes what is entered in it when the run ends."""
    group: ProcessGroup
    device: torch.device
    agents_per_world: float
    """The mean number of agents that are active as an episode begins."""


def make_context(
    config: Config, warm_start: NetworkPolicy | None, stack: ExitStack, group: ProcessGroup
) -> RunContext:
    """Split the maps, open the validation environment, and seed torch until the stack closes."""
    device, can = find_device(config.device, group.local_rank), config.env.capabilities
    split = split_maps(config.maps) if can.takes_maps else Split((), ())
    if config.training.scenarios:
        split = split.with_scenarios(read_maps(config.training.scenarios, config.maps))
    stack.enter_context(torch.random.fork_rng(devices=[]))
    torch.manual_seed(config.seed)
    worlds = min(config.validation.screen, config.validation.episodes) if group.is_rank_zero else 1
    env = make_environment(config.for_validation(), split.validation, worlds, learning=True)
    stack.enter_context(closing(env))
    agents = 1.0
    if can.has_maps:  # take a step now, so that compiling kernels is not charged to the run
        agents = float(env.reset().active.sum()) / env.num_worlds
        env.action_space.seed(0)
        env.step(np.stack([env.action_space.sample()] * env.num_agents))
    if can.has_maps and not can.takes_maps:
        split = remote_split(config, env)
    if warm_start is not None:
        config = bind_warm_start(config, warm_start, env)
    return RunContext(config, split, env, warm_start, stack, group, device, agents)


def make_policy(context: RunContext, env: Environment) -> NetworkPolicy:
    """Build the policy on the run's device, with the weights of the warm start if there is one."""
    config, source = context.config, context.warm_start
    refusal = f"The network would have over {_MOST_WEIGHTS:,} weights. Make its layers narrower."
    with torch_threads(1), weight_limit(config.network, _MOST_WEIGHTS, refusal):
        network = make_network(env.observation_space, env.action_space, config.network, config.sim)
    base = network.base if isinstance(network, Residual) else network
    has_camera = config.env.capabilities.has_maps and config.sim.sensor == "camera"
    policy = NetworkPolicy(network, config.sim.camera.view if has_camera else None)
    if source is not None:
        source.bind(env)
        theirs, ours = ((sorted(p.observation_space), p.view) for p in (source, policy))
        if theirs not in (ours, (ours[0], None)):  # with no view, it takes frames as they come
            raise InputError(f"{source.name} observes {theirs}, but this run observes {ours}.")
        target = network if isinstance(source.network, Residual) else base
        target.load_state_dict(source.network.state_dict())
    # A resumed run has a warm start's weights in its state, and may have trained them since.
    if config.residual.planner_weights and (source or not config.warm_start):
        _load_planner(base.encoder, config.residual.planner_weights)
    network.to(context.device)
    return policy


def _load_planner(planner: nn.Module, path: str) -> None:
    if not isinstance(planner, OwnPlanner):
        raise InputError("residual.planner_weights are for a network.waypoints.planner. Name one.")
    try:
        planner.module.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a safetensors file of {planner.name}: {cause}") from error


def clip_gradient(optimiser: Adam, loss: Tensor, most: float) -> None:
    """Scale the gradient down to a norm of `most`. Raise unless it and `loss` are finite."""
    norm = nn.utils.clip_grad_norm_(optimiser.weights, most)
    if not math.isfinite(loss.detach() + norm):
        raise DivergedError("The loss or its gradient became NaN or infinite.")


def update_value_scale(network: ActorCritic, mean: Tensor, std: Tensor, updates: int) -> None:
    """Keep the critic's targets near unit scale. The first `updates` are averaged evenly."""
    rate = max(_VALUE_SCALE_RATE, 1 / updates)
    scale = network.value_scale.lerp(std, rate).clamp_min(1e-3)
    network.rescale_value(network.value_mean.lerp(mean, rate), scale)


def pool_means(parts: Iterable[Mapping[str, Sequence[float | Tensor]]]) -> dict[str, float]:
    """Give each metric's mean, from parts that each have its sum and its count."""
    sums: dict[str, Any] = {}
    for part in parts:
        for name, (total, count) in part.items():
            sums[name] = sums.get(name, 0) + np.array([float(total), float(count)])
    return {name: float(total / count) for name, (total, count) in sums.items() if count}


def average_rows(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def concatenate(parts: Sequence[Mapping[str, Tensor]]) -> Tensors:
    return {key: torch.cat([each[key] for each in parts]) for key in parts[0]}


def add_prefix(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}


def strip_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """Select the tensors whose names begin with `prefix`, and name them without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def save_weights(network: nn.Module, optimiser: Adam) -> Tensors:
    tensors = add_prefix("network/", network.state_dict())
    for index, moments in optimiser.save_state().items():
        tensors |= add_prefix(f"adam/{index}/", moments)
    return tensors


def load_weights(network: nn.Module, optimiser: Adam, tensors: Tensors) -> None:
    network.load_state_dict(strip_prefix("network/", tensors))
    indices = {int(name.partition("/")[0]) for name in strip_prefix("adam/", tensors)}
    moments = {index: strip_prefix(f"adam/{index}/", tensors) for index in indices}
    optimiser.load_state(moments)
