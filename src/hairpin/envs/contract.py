"""All that learners and evaluation know about an environment."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hairpin.arrays import Array
from hairpin.config.env import Capabilities
from hairpin.errors import HairpinError
from hairpin.maps.scene import Scene
from hairpin.sim.seeds import Seed
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step

SINGLE_KEY = "obs"  # names the observation of an environment that gives one array
MASK_KEY = "action_mask"  # names the observation that says which discrete actions are legal
CANNOT_REPEAT = "A remote simulator does not repeat an episode exactly"


class EpisodesLostError(HairpinError):
    """A remote simulator dropped the assigned episodes. `reset` will start them again."""


class Environment(Protocol):
    """Worlds that step together and restart by themselves, each with as many agents as the next.

    Spaces describe one agent.
    """

    num_worlds: int
    num_agents: int
    observation_space: spaces.Dict
    action_space: spaces.Space[Any]
    scenes: Sequence[Scene]
    capabilities: Capabilities

    @property
    def gaps(self) -> tuple[str, ...]:
        """The guesses that its episodes are judged by, on which no pass may rest."""

    @property
    def simulator(self) -> Simulator | None:
        """The simulator that holds the worlds' state, if the environment `has_maps`."""

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        """With a seed and a scene for each world, start exactly those episodes."""

    def step(self, actions: ArrayLike) -> Step: ...

    def save_state(self) -> dict[str, Array]:
        """Return whatever `load_state` needs to carry on in another process."""

    def load_state(self, state: dict[str, Array]) -> Step: ...

    def close(self) -> None: ...


def simulator_of(env: object) -> Simulator | None:
    """Users may also bind a policy to another library's environment, which has no such property."""
    return getattr(env, "simulator", None)


def random_action(space: spaces.Space[Any], obs: Mapping[str, Array], row: int) -> Any:
    """Draw from the space's own generator an action that any mask in that row of `obs` allows."""
    if MASK_KEY not in obs or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.sample()
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    merits = (obs[MASK_KEY][row] != 0) + space.np_random.random(spaces.flatdim(space))
    choices = [each.argmax() for each in np.split(merits, np.cumsum(counts)[:-1])]
    return space.start + np.reshape(choices, space.shape or ())
