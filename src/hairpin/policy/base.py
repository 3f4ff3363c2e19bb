"""The one contract that every driver meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.network import Convention
from hairpin.config.schema import Config
from hairpin.config.sim.sensors import FrameView
from hairpin.envs.contract import SINGLE_KEY, Environment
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
    trajectories: dict[int, Floats] = field(default_factory=dict)
    """What plain planners intend, by agent, as [n, 2] metres ahead and to the left."""


class Policy(ABC):
    """Turns a batch of observations into actions.

    Networks, scripted drivers and search all meet this contract. A subclass needs only `forward`.
    """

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

    # What it can do, which callers ask in place of testing its class.
    drives_anywhere = False
    """It needs no particular task, so its `preset` gives way to the maps and to other policies."""
    only_observes = False
    """It decides from each agent's own observation, so it can be asked about any of them alone."""
    observation_space = spaces.Dict()
    """What it observes, which is empty for a policy that reads the simulator itself."""
    action_space: spaces.Space[Any] | None = None
    can_sample = False
    """It has a distribution for `sample_actions` to draw from."""
    waypoint_times: tuple[float, ...] = ()
    """The seconds ahead of each point that `waypoints` gives."""
    view: FrameView | None = None
    """The small camera frames that it takes in place of whole ones."""
    search_simulations = 0
    needs_log = False
    """It repeats what the logged humans did, and so drives only logged scenes."""
    follows_logged_paths = False
    """In a logged scene, it knows the path that each human took."""
    is_imported = False
    """It comes from another library, and so has no `setup` and may steer the other way."""
    convention: Convention | None = None
    """The way in which an imported policy is taken to steer, once that is settled."""
    discount: float | None = None
    """The discount that an imported policy learnt its values with."""
    lacking: tuple[str, ...] = ()
    """An imported policy learnt behind these wrappers, whose code Hairpin does not have."""
    evaluation_notes: tuple[str, ...] = ()
    """What anybody who reads its results should know."""
    _state: Floats | None = None

    @abstractmethod
    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        """Decide without side effects. An episode begins with a `state` of zeros."""

    def bind(self, env: Environment) -> None:
        """Get ready to drive in `env`, or raise InputError naming what does not fit."""
        self._state = None

    def attend_to(self, agents: Bools) -> None:  # noqa: B027 (most decide for all at once)
        """Hear whose actions will be used from now on. Any action will do for the others."""

    def fork(self) -> "Policy":
        """Return a policy that can be tried on a possible future, without this one remembering."""
        return self

    def move_to(self, device: "torch.device | str") -> None:  # noqa: B027 (most have no network)
        """Run any network there from now on. Observations and actions stay NumPy arrays."""

    def adapt_to(self, config: Config) -> tuple["Policy", Config]:
        """Fit a policy that has no `setup` and a config to each other, and return both."""
        return self, config

    def check_complete(self) -> None:
        """Raise InputError if it would act wrongly for want of its wrappers."""
        if self.lacking:
            raise InputError(
                f"{self.name} learnt behind {', '.join(self.lacking)}, whose code Hairpin lacks. "
                "It can drive only in an environment of your own that applies all its wrappers, "
                "named as --env file.py:Name."
            )

    def for_one_agent(self) -> "Policy":
        """Return the same policy, made as quick as it can be for one observation at a time."""
        return self

    def weights_sha256(self) -> str | None:
        """Hash the weights of the network that it acts by, if it has one."""
        return None

    def sample_actions(self, decision: Decision, agents: Ints, rng: np.random.Generator) -> Array:
        """Draw actions for some `agents` of a decision. Without a distribution, take its own."""
        return np.asarray(decision.action[agents])

    def waypoints(self, obs: Mapping[str, Array]) -> dict[str, Floats]:
        """Plan [agents, len(waypoint_times), 2] metres ahead and to the left.

        They are under `final`, and those that a residual has corrected are under `base`.
        """
        return {}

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
