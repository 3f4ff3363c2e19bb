"""A trained network as a deterministic policy."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hairpin.arrays import Array, Floats, Ints
from hairpin.config.sim.sensors import CameraSettings, FrameView
from hairpin.envs.contract import Environment, simulator_of
from hairpin.errors import InputError
from hairpin.policy.base import Decision, Policy
from hairpin.policy.devices import send, torch_threads
from hairpin.policy.network import ActorCritic, narrow_space, weights_sha256
from hairpin.policy.stacking import Stacking

BATCH = 64
"""Rounding varies with the shape of a batch and with threads, so both are always the same."""
_GPU_BATCH = 1024
HISTORY = "history"
"""The last actions, newest first. A policy that is not given them remembers its own."""


class NetworkPolicy(Policy):
    only_observes = can_sample = True
    action_space: spaces.Space[Any]
    has_values = True
    """Its critic has learnt the value of states, unless its algorithm does not use one."""
    stacking: Stacking | None = None
    """This keeps the past for a network that observes more than the present."""
    own_batch: int | None = None
    """It replaces the usual size where results need not be the same in other batches."""
    largest_batch = _GPU_BATCH
    """Where there are always fewer agents than the usual size, this spares the padding."""

    def __init__(self, network: ActorCritic, view: FrameView | None = None) -> None:
        """With a `view`, the network sees small camera frames, and whole ones are cut to fit."""
        self.network, self.view = network, view
        self.observation_space, self.action_space = network.observation_space, network.action_space
        self.waypoint_times = network.settings.waypoints.times
        self.history_size = _history_size(self.observation_space, self.action_space)
        self.state_size = network.state_size + self.history_size

    def bind(self, env: Environment) -> None:
        super().bind(env)
        # What runs in real time repeats nothing exactly anyway, and may not wait for the padding.
        sim = simulator_of(env)
        self.own_batch = sim.num_agents if sim and sim.capabilities.is_real_time else None
        shapes = {key: space.shape or () for key, space in env.observation_space.items()}
        self._check_shapes(shapes, "the environment")
        allowed = narrow_space(env.action_space, self.network.settings.action_bounds)
        if allowed != self.action_space:
            raise InputError(
                f"{self.name} acts in {self.action_space}, but the environment takes "
                f"{env.action_space}."
            )

    def move_to(self, device: torch.device | str) -> None:
        self.network.to(device)

    def for_one_agent(self) -> "NetworkPolicy":
        single = copy.copy(self)
        single.own_batch = 1
        return single

    def weights_sha256(self) -> str:
        return weights_sha256(self.network)

    def sample_actions(self, decision: Decision, agents: Ints, rng: np.random.Generator) -> Array:
        parameters = {name: rows[agents] for name, rows in decision.distribution.items()}
        distribution = self.network.distribution
        return distribution.to_action(distribution.sample_described(parameters, rng))

    def takes_whole_frames(self, camera: CameraSettings) -> bool:
        shape = camera.height, camera.width, 3
        return any(box.shape == shape for box in self.observation_space.values())

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        """The `state` is the network's, followed by the history of actions if it observes one."""
        self._check_shapes({key: np.shape(rows)[1:] for key, rows in obs.items()}, "the batch")
        if not self.history_size:
            return self._decide(obs, state)
        memory, history = np.hsplit(state, [self.network.state_size])
        obs = {HISTORY: history, **obs}
        decision = self._decide(obs, memory)
        parts = decision.state, decision.action, obs[HISTORY]
        return replace(decision, state=np.hstack(parts, dtype=np.float32)[:, : self.state_size])

    def waypoints(self, obs: Mapping[str, Array]) -> dict[str, Floats]:
        self._check_shapes({key: np.shape(rows)[1:] for key, rows in obs.items()}, "the batch")
        agents, network = len(next(iter(obs.values()))), self.network.eval()
        with torch.inference_mode(), torch_threads(1):
            plans = [network.waypoints(inputs) for inputs, _ in self._batches(obs, agents)]
        return {k: torch.cat([x[k] for x in plans])[:agents].numpy(force=True) for k in plans[0]}

    @property
    def memory_size(self) -> int:
        """The state holds this much for an LSTM or for stacking, before any history of actions."""
        return self.state_size - self.history_size

    @property
    def batch(self) -> int:
        usual = BATCH if self.network.device.type == "cpu" else _GPU_BATCH
        return self.own_batch or min(usual, self.largest_batch)

    def _decide(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        agents, distribution = len(state), self.network.distribution
        if self.network.training:
            self.network.eval()
        with torch.inference_mode(), torch_threads(1):
            batches = [
                self.network(inputs, self._pad(torch.from_numpy(state[rows])))
                for inputs, rows in self._batches(obs, agents)
            ]
            best = torch.cat([distribution.best(each.output) for each in batches])
            output, value, state_after = (torch.cat(each) for each in zip(*batches, strict=True))
            described = distribution.describe(output[:agents])
        return Decision(
            action=distribution.to_action(best[:agents].numpy(force=True)),
            state=state_after[:agents].numpy(force=True),
            distribution={name: each.numpy(force=True) for name, each in described.items()},
            value=value[:agents].numpy(force=True),
            output=output[:agents].numpy(force=True),
        )

    def _batches(
        self, obs: Mapping[str, Array], agents: int
    ) -> Iterator[tuple[dict[str, Tensor], slice]]:
        """Yield the network's inputs in full batches, each with the rows that it stands for."""
        for start in range(0, agents, self.batch):
            rows, inputs = slice(start, start + self.batch), {}
            for key, space in self.network.observation_space.items():
                given = np.asarray(obs[key][rows])
                if space.dtype == np.uint8 and given.dtype.kind == "f":
                    problem = f"needs '{key}' as uint8 from 0 to 255, not floats"
                    raise InputError(f"{self.name} {problem}.")
                values = torch.from_numpy(np.require(given, space.dtype, ["C", "W"]))
                if self.view and values.shape[1:] != space.shape:
                    values = shrink_frames(values, self.view)
                inputs[key] = self._pad(values)
            yield inputs, rows

    def _pad(self, values: Tensor) -> Tensor:
        """Send rows to the network's device, and fill the batch with zeros."""
        values = send(values, self.network.device)
        if missing := self.batch - len(values):
            return torch.cat([values, values.new_zeros(missing, *values.shape[1:])])
        return values

    def _check_shapes(self, shapes: Mapping[str, tuple[int, ...]], source: str) -> None:
        for key, space in self.observation_space.items():
            if key not in shapes:
                if key == HISTORY and self.history_size:
                    continue
                raise InputError(
                    f"{self.name} observes '{key}', but {source} has only {sorted(shapes)}."
                )
            whole = space.shape
            if key == "camera" and self.view is not None:
                whole = (self.view.frame_height, self.view.frame_width, 3)
            if shapes[key] not in (space.shape, whole):
                raise InputError(
                    f"{self.name} observes '{key}' as {whole}, but {source} has {shapes[key]}."
                )


def shrink_frames(frames: Tensor, view: FrameView) -> Tensor:
    """Turn uint8 [n, height, width, 3] into exactly the frames that a camera draws for `view`."""
    down, across = view.block_height, view.block_width
    band = frames[:, view.top : view.top + view.rows * down, : view.columns * across]
    rows = band[:, ::down].float()
    for offset in range(1, down):
        rows += band[:, offset::down]
    # As a product, the sum across blocks is vectorised. It is exact: all terms are small integers.
    sums = rows.reshape(-1, across * 3) @ torch.eye(3).repeat(across, 1)
    count = down * across
    means = sums.add_(count // 2 + 0.5).div_(count).to(torch.uint8)
    return means.reshape(-1, view.rows, view.columns, 3)


def _history_size(observes: spaces.Dict, acts: spaces.Space[Any]) -> int:
    """Return 0 unless an observation of that name holds whole actions, and there are others."""
    if HISTORY not in observes.spaces or len(observes) == 1 or not isinstance(acts, spaces.Box):
        return 0
    shape = observes[HISTORY].shape or ()
    return shape[0] if len(shape) == len(acts.shape) == 1 and shape[0] % acts.shape[0] == 0 else 0
