"""All that the training loop knows about a way of learning."""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer

from hairpin.errors import HairpinError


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
