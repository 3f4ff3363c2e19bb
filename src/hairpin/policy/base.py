"""The one contract that every driver meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from hairpin.arrays import Array, Bools, Floats
from hairpin.envs.contract import Environment
from hairpin.envs.gym_observer import SINGLE_KEY
from hairpin.errors import InputError

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Decision:
    """A policy's response to a batch of observations. Every array has agents first."""

    action: Array
    state: Floats
    """[agents, state_size] to pass to the next `forward`."""
    distribution: dict[str, Floats] = field(default_factory=dict)
    """Parameters by name, such as `mean` and `std`. Empty for a policy that has none."""
    value: Floats | None = None
    output: Floats | None = None
    """A network's raw parameters, from which search draws other actions."""


class Policy(ABC):
    name: str = "policy"
    state_size = 0
    setup: dict[str, Any] | None = None
    """The resolved config that the policy was trained with, if any."""
    preset = "race"
    """Where it drives when neither a setup nor the maps say."""
    trained_on: frozenset[str] = frozenset()
    """Fingerprints and shapes of the maps that it was trained or chosen on."""
    held_out: frozenset[str] = frozenset()
    """Fingerprints of the maps that its run kept for the test, out of those it was given."""
    _state: Floats | None = None

    @abstractmethod
    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        """Decide without side effects. An episode begins with a `state` of zeros."""

    def bind(self, env: Environment) -> None:
        """Get ready to drive in `env`, or raise InputError naming what does not fit."""
        self._state = None

    def move_to(self, device: "torch.device | str") -> None:  # noqa: B027 (most have no network)
        """Run any network there from now on. Observations and actions stay NumPy arrays."""

    def act(self, obs: Mapping[str, Array] | Array, first: Bools | None = None) -> Array:
        """Actions for a batch of agents, remembering each one's state until it is `first` again."""
        named = obs if isinstance(obs, Mapping) else {SINGLE_KEY: np.asarray(obs)}
        if not named:
            raise InputError("The observation is empty.")
        agents = len(next(iter(named.values())))
        if self._state is None or len(self._state) != agents:
            self._state = np.zeros((agents, self.state_size), np.float32)
        if first is not None:
            self._state[np.asarray(first, bool)] = 0
        decision = self.forward(named, self._state)
        self._state = decision.state
        return decision.action
