"""Hairpin's simulator with the moving done by another program.

What that program reports is read into the usual state after each tick, so sensors, rules, rewards
and built-in drivers need not know the difference.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Pixels
from hairpin.config.env import REMOTE
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.contract import CANNOT_REPEAT, EpisodesLostError
from hairpin.errors import InputError
from hairpin.maps.scene import Scene
from hairpin.sim.seeds import Seed
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step

_Link = TypeVar("_Link", bound="Link")


class Link(ABC):
    """The connection to a simulator, which all environments of this process take turns to use."""

    scene_names: list[str]
    """Lists every scene that the simulator offers."""
    users = 0
    active_env: "RemoteSimulator | None" = None
    """The environment whose episodes are under way."""

    @abstractmethod
    def disconnect(self) -> None: ...

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            del _links[next(key for key, link in _links.items() if link is self)]
            self.disconnect()


_links: dict[str, Link] = {}


@contextmanager
def shared_link(address: str, connect: Callable[[], _Link]) -> Iterator[_Link]:
    """Give the link that is open to `address`, or a new one, for an environment to take over."""
    if address not in _links:
        _links[address] = connect()
    link = cast(_Link, _links[address])
    link.users += 1
    try:
        yield link
    except BaseException:
        link.release()
        raise


class RemoteSimulator(Simulator):
    """Episodes are cut short, as by a time limit, when the link was lost or lent to another."""

    capabilities = REMOTE

    def __init__(
        self, link: Link, scene: Scene, settings: SimSettings, worlds: int, seed: int, small: bool
    ) -> None:
        """It takes over one use of `link`. `small` asks for a policy's camera frames."""
        self.link, self._small, self._is_assigned, self._is_closed = link, small, False, False
        self._build(scene, settings, worlds, seed)

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        self.link.active_env, self._is_assigned = self, scenes is not None
        while True:  # the link bounds how often it is lost
            try:
                self._prepare()
                return super().reset(seed, scenes)
            except EpisodesLostError:
                continue

    def step(self, actions: ArrayLike) -> Step:
        self._require_reset()
        if self.link.active_env is self:
            try:
                return super().step(actions)
            except EpisodesLostError:
                if self._is_assigned:  # these count, so whoever assigned them starts them again
                    raise
        last = {key: rows[:, 0].copy() for key, rows in self._obs.items()}
        return replace(self.reset(), truncated=np.ones(self.num_agents, bool), final_obs=last)

    def snapshot(self) -> Pixels:
        raise InputError(f"{CANNOT_REPEAT}, so its worlds cannot be copied or searched.")

    def restore(self, snapshot: Pixels, worlds: ArrayLike | None = None) -> Step:
        raise InputError(f"{CANNOT_REPEAT}, so its worlds cannot be restored.")

    def save_state(self) -> dict[str, Array]:
        return {"seeds": self.task.worlds["rng"].astype(np.int64)}

    def load_state(self, state: dict[str, Array]) -> Step:
        """Episodes that were under way are gone, and new ones begin."""
        return self.reset(np.abs(state["seeds"] // 2).tolist())

    def close(self) -> None:
        super().close()
        if not self._is_closed:
            self._is_closed = True
            self.link.release()

    def _prepare(self) -> None:
        """Do whatever is needed before episodes begin, since another may have used the link."""

    def _move_to(self, scene: Scene) -> None:
        seed = int(self.task.worlds["rng"][0]) // 2 if self._seed is None else self._seed
        self._threads.close()
        self._build(scene, self.settings, self.num_worlds, seed)

    def _build(self, scene: Scene, settings: SimSettings, worlds: int, seed: int) -> None:
        options = {"worlds": worlds, "seed": seed, "threads": 1}
        super().__init__([scene], settings, **options, policy_frames=self._small)
