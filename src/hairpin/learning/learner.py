"""All that the training loop knows about a way of learning."""

from typing import Any, Protocol

from torch import Tensor

from hairpin.errors import HairpinError


class DivergedError(HairpinError):
    """Actions, rewards or losses stopped being finite. No such value has reached the weights."""


class Learner(Protocol):
    steps: int
    """What `--steps` counts."""
    iterations: int
    is_done: bool
    """Whether there is no more to learn, however much of the budget is left."""

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """A second or so of work, `progress` of the way from 0 to 1. Gives the figures to log."""

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """JSON and tensors from which `load_state` continues bit for bit."""

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None: ...
