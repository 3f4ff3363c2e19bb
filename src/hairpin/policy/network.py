"""The actor-critic network: encoder, shared trunk, optional LSTM, and two heads."""

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from hairpin.arrays import Array
from hairpin.config.network import NetworkSettings
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.envs.contract import MASK_KEY
from hairpin.errors import InputError
from hairpin.plugins import load_plugin
from hairpin.policy.distributions import make_distribution, mask_logits
from hairpin.policy.encoders import Encoder, initialise, make_mlp


class Prediction(NamedTuple):
    output: Tensor  # [n, distribution.size]
    value: Tensor  # [n], in units of reward
    state: Tensor  # [n, state_size]


class Squash(nn.Module):
    """Clips outputs and presses them by tanh into a range, by default from -1 to 1."""

    limit: Tensor
    scale: Tensor
    shift: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("limit", torch.tensor(20.0))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("shift", torch.zeros(size))

    def forward(self, output: Tensor) -> Tensor:
        return self.shift + self.scale * output.clamp(-self.limit, self.limit).tanh()


class ActorCritic(nn.Module):
    value_mean: Tensor
    value_scale: Tensor

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        settings: NetworkSettings,
        encoder: nn.Module | None = None,
        outputs: int | None = None,
    ) -> None:
        """A subclass may bring its own `encoder`, and have the actor give other `outputs`."""
        super().__init__()
        observation_space = _select_observed(observation_space, settings.observes)
        action_space = narrow_space(action_space, settings.action_bounds)
        self.observation_space, self.action_space = observation_space, action_space
        self.settings, self.state_size = settings, 2 * settings.lstm
        if encoder is None and (name := settings.encoder):
            encoder = make_own_module("encoder", name, observation_space, settings.encoder_kwargs)
        self.encoder = Encoder(observation_space, settings) if encoder is None else encoder
        width = _count_features(self.encoder, observation_space) // (1 + settings.separate_encoders)
        self.trunk = make_mlp(width, settings.trunk, settings.activation)
        width = (width, *settings.trunk)[-1]
        self.lstm = nn.LSTMCell(width, settings.lstm) if settings.lstm else None
        width = settings.lstm or width
        self.distribution = make_distribution(
            action_space, settings.distribution, settings.initial_std, settings.components
        )
        mask = observation_space.spaces.get(MASK_KEY)
        is_discrete = not isinstance(action_space, spaces.Box)
        self.masks = is_discrete and mask is not None and mask.shape == (self.distribution.size,)
        acting = settings.heads
        judging = acting if settings.critic_head is None else settings.critic_head
        self.actor = make_mlp(width, acting, settings.activation)
        self.critic = make_mlp(width, judging, settings.activation)
        outputs = outputs or self.distribution.size
        self.actor.append(initialise(nn.Linear((width, *acting)[-1], outputs), 0.01))
        if settings.squash:
            self.actor.append(Squash(outputs))
        self.critic.append(initialise(nn.Linear((width, *judging)[-1], 1), 1.0))
        self.register_buffer("value_mean", torch.zeros(()))
        self.register_buffer("value_scale", torch.ones(()))

    @property
    def device(self) -> torch.device:
        return self.value_mean.device

    def forward(self, obs: Mapping[str, Tensor], state: Tensor) -> Prediction:
        features, state = self.remember(self.features(obs), state)
        output, value = self.heads(features)
        return Prediction(
            mask_logits(output, obs[MASK_KEY]) if self.masks else output, value, state
        )

    def features(self, obs: Mapping[str, Tensor]) -> Tensor:
        features: Tensor = self.trunk(self.encoder(obs))
        return features

    def remember(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step of the LSTM, if there is one, and return its output and next state."""
        if self.lstm is None:
            return features, state
        hidden, cell = self.lstm(features, state.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        halves = features.chunk(2, 1) if self.settings.separate_encoders else (features, features)
        return self.actor(halves[0]), self.value(halves[1])

    def value(self, features: Tensor) -> Tensor:
        value: Tensor = self.critic(features).squeeze(1) * self.value_scale + self.value_mean
        return value

    def waypoints(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Plan as `Policy.waypoints` does. A network that gives controls has none."""
        return {}

    @torch.no_grad()
    def update_statistics(
        self, obs: Mapping[str, Tensor], group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        """Update the running statistics of observations, alike on all ranks."""
        if isinstance(self.encoder, Encoder):
            self.encoder.update_statistics(obs, group)
            return
        for buffer in filter(torch.is_floating_point, self.encoder.buffers()):
            buffer.copy_(group.mean(buffer, len(next(iter(obs.values())))))

    @torch.no_grad()
    def rescale_value(self, mean: Tensor, scale: Tensor) -> None:
        """Change the units that the critic works in, but none of its predictions (PopArt)."""
        last = self.critic[-1]
        assert isinstance(last, nn.Linear)
        last.weight.mul_(self.value_scale / scale)
        last.bias.copy_((last.bias * self.value_scale + self.value_mean - mean) / scale)
        self.value_mean.copy_(mean)
        self.value_scale.copy_(scale)


def as_tensors(obs: Mapping[str, Array]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(value) for key, value in obs.items()}


def narrow_space(
    space: spaces.Space[Any], bounds: Sequence[tuple[float, float]] | None
) -> spaces.Space[Any]:
    """Return the part of an action space that is within `bounds`."""
    if bounds is None:
        return space
    if isinstance(space, spaces.Box) and len(bounds) == space.low.size:
        low, high = np.array(bounds, space.dtype).T.reshape(2, *space.shape)
        low, high = np.maximum(low, space.low), np.minimum(high, space.high)
        if (low <= high).all():
            return spaces.Box(low, high, dtype=low.dtype.type)
    raise InputError(f"network.action_bounds {bounds} do not fit the actions, which are {space}.")


def _select_observed(space: spaces.Dict, keys: Sequence[str] | None) -> spaces.Dict:
    if missing := [key for key in keys or () if key not in space.spaces]:
        raise InputError(f"network.observes names '{missing[0]}', but there is {sorted(space)}.")
    return space if keys is None else spaces.Dict({key: space[key] for key in keys})


def make_own_module(role: str, name: str, space: spaces.Dict, kwargs: dict[str, Any]) -> nn.Module:
    """Make a user's encoder or planner."""
    try:
        module = load_plugin(name)(space, **kwargs)
    except TypeError as error:
        raise InputError(f"Cannot make the {role} {name}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} gave a {type(module).__name__}, not a torch module.")
    return module


@torch.no_grad()
def _count_features(encoder: nn.Module, space: spaces.Dict) -> int:
    blank = {key: np.zeros((2, *(box.shape or ())), box.dtype) for key, box in space.items()}
    features = encoder.eval()(as_tensors(blank))
    if not isinstance(features, Tensor) or features.ndim != 2:
        raise InputError("network.encoder must return one tensor of shape [batch, features].")
    return features.shape[1]


@contextmanager
def weight_limit(settings: NetworkSettings, most: int, refusal: str) -> Iterator[None]:
    """Refuse a network of over `most` weights as it is built, unless it has users' own modules.

    A layer registers its weights while they are still untouched, and so take no memory.
    """
    count, builder = 0, threading.get_ident()

    def tally(module: nn.Module, name: str, weights: Tensor) -> None:
        nonlocal count
        if threading.get_ident() == builder and not settings.imported_code:
            count += weights.numel()
            if count > most:
                raise InputError(refusal)

    try:
        with register_module_parameter_registration_hook(tally):
            yield
    except RuntimeError as error:
        if "alloc" not in str(error).lower():
            raise
        raise InputError(refusal) from error


def weights_sha256(network: nn.Module) -> str:
    return hash_weights(network.state_dict())


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode() + tensor.numpy(force=True).tobytes())
    return digest.hexdigest()
