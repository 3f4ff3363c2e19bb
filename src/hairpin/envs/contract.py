"""All that learners and evaluation know about an environment."""

from collections.abc import Sequence
from typing import Any, Protocol

from gymnasium import spaces
from numpy.typing import ArrayLike

from hairpin.arrays import Array
from hairpin.errors import HairpinError
from hairpin.maps.scene import Scene
from hairpin.sim.seeds import Seed
from hairpin.sim.step import Step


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
    """Empty for an environment that has no maps."""

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        """With a seed and a scene for each world, start exactly those episodes."""

    def step(self, actions: ArrayLike) -> Step: ...

    def save_state(self) -> dict[str, Array]:
        """Whatever `load_state` needs to carry on in another process."""

    def load_state(self, state: dict[str, Array]) -> Step: ...

    def close(self) -> None: ...
