"""Episode sampling: which scene and seed each training world gets next, and how it went.

An episode is a scene and a seed. All else that varies, such as the start, the other road users and
the camera's looks, is drawn from that seed by the simulator.
"""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Floats, Ints
from hairpin.config.env import SIMULATOR
from hairpin.config.schema import Config
from hairpin.errors import InputError
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.maps.variants import with_variants
from hairpin.sim.seeds import Seed, derive_seed
from hairpin.sim.simulator import Simulator, has_agents
from hairpin.sim.step import Step

logger = logging.getLogger("hairpin")

_NAMES_SHOWN = 6
_MANY_MAPS = 10  # for each shard, so that one more or less matters little
_REMEMBERED = 100  # agents' episodes in a scene's success rate


class Outcomes(NamedTuple):
    """The episodes that ended in one step, with a row for each agent."""

    scenes: Ints
    """Indices into the sampler's scenes."""
    seeds: Ints
    returns: Floats
    successes: Floats
    """1 or 0, or NaN where the episode has no such verdict."""


class EpisodeSampler:
    """Samples scenes uniformly, or by `weights`. Other ways of sampling override its methods.

    At most `pool_size` scenes are in memory at a time. With more than that, each pool lasts for
    `pool_steps` steps.
    """

    def __init__(self, scenes: Sequence[Scene], seed: int, pool_size: int, pool_steps: int) -> None:
        self.scenes, self.seed = scenes, seed
        self.pool_size, self.pool_steps = pool_size, pool_steps
        self.weights: Floats = np.ones(len(scenes))

    @property
    def changes_pools(self) -> bool:
        return len(self.scenes) > self.pool_size

    def choose_pool(self, turn: int) -> Ints:
        """Give the indices of the scenes to load. Each has its turn before any has a second."""
        count, size = len(self.scenes), self.pool_size
        if not self.changes_pools:
            return np.arange(count)
        epoch, part = divmod(turn, -(-count // size))
        order = np.random.default_rng([self.seed, epoch]).permutation(count)
        return order.take(np.arange(size) + part * size, mode="wrap")

    def choose_episodes(self, pool: Ints, drawn: Ints, seeds: Ints) -> tuple[Ints, Ints]:
        """Give a position in `pool` and a seed for each world that is about to restart.

        `drawn` and `seeds` are uniform draws from each world's own generator. The simulator's
        threads call this in any order, so it must change nothing, and take any randomness from
        `seeds`. Only then does a seeded run repeat.
        """
        weights = self.weights[pool]
        return (_draw(weights, seeds) if np.ptp(weights) else drawn), seeds

    def record(self, outcomes: Outcomes) -> None:
        """Hear how episodes ended, before the next step. Uniform sampling has no use for it."""

    def save_state(self) -> dict[str, Array]:
        """Give what has been learnt from outcomes, for a resumed run."""
        return {}

    def load_state(self, state: dict[str, Array]) -> None:
        """Take up what `save_state` gave. `state` also has the simulator's keys."""


def _draw(weights: Floats, seeds: Ints) -> Ints:
    return np.searchsorted(weights.cumsum()[:-1] / weights.sum(), seeds % 2**32 / 2**32, "right")


class PrioritisedSampler(EpisodeSampler):
    """Gives `share` of the episodes to scenes by how much is still to be learnt there.

    That is the variance of success, p (1 - p) at a recent rate p, so that neither a mastered scene
    nor a hopeless one gets more than the rest's uniform draws (Rutherford et al., 2024).
    """

    def __init__(self, share: float, *arguments: Any) -> None:
        """The other arguments are those of uniform sampling."""
        super().__init__(*arguments)
        self.share, self.success_rates = share, np.full(len(self.scenes), 0.5)

    def choose_episodes(self, pool: Ints, drawn: Ints, seeds: Ints) -> tuple[Ints, Ints]:
        rates, weights = self.success_rates[pool], self.weights[pool]
        variances = weights * (rates * (1 - rates) + 1e-9)
        chances = self.share * variances / variances.sum()
        return _draw(chances + (1 - self.share) * weights / weights.sum(), seeds), seeds

    def record(self, outcomes: Outcomes) -> None:
        is_judged = ~np.isnan(outcomes.successes)
        scenes, rows, counts = np.unique(
            outcomes.scenes[is_judged], return_inverse=True, return_counts=True
        )
        means = np.bincount(rows, outcomes.successes[is_judged]) / counts
        kept = (1 - 1 / _REMEMBERED) ** counts
        self.success_rates[scenes] = kept * self.success_rates[scenes] + (1 - kept) * means

    def save_state(self) -> dict[str, Array]:
        return {"success_rates": self.success_rates.copy()}

    def load_state(self, state: dict[str, Array]) -> None:
        self.success_rates[:] = state["success_rates"]


def make_sampler(
    config: Config,
    maps: Sequence[Scene],
    seed: int,
    shard: int = 0,
    shards: int = 1,
    extra: Sequence[Scene] = (),
) -> EpisodeSampler:
    """Build the sampler that `config.training` describes, for one of a run's `shards` of worlds.

    Shards split the maps between them, unless that would give some maps many more episodes. Each
    has all of the `extra` maps, which get `training.generated_share` of its episodes.
    """
    scenes, training = _drop_empty_scenes(maps, config, warns=shard == 0), config.training
    scenes = with_variants(scenes, training.variants)
    count = len(scenes)
    if shards > 1 and (count % shards == 0 or count >= _MANY_MAPS * shards):
        # In blocks, so that shards get the same maps in other variants, and as many agents.
        first, end = (count * each // shards for each in (shard, shard + 1))
        scenes = LazyScenes(entries_of(scenes)[first:end])
    own, added = len(scenes), entries_of(with_variants(extra, training.variants))
    scenes = LazyScenes([*entries_of(scenes), *added]) if added else scenes
    if layout_steps := config.checkpoint.layout_steps:
        if len(scenes) <= 1:
            logger.warning("There will be no fresh layouts, with no other map to train on.")
        return EpisodeSampler(scenes, seed, 1, max(layout_steps // config.ppo.worlds, 1))
    make = partial(PrioritisedSampler, training.priority) if training.priority else EpisodeSampler
    sampler = make(scenes, seed, training.pool, training.resample_steps)
    odds = training.generated_share / (1 - training.generated_share)
    sampler.weights[own:] = odds * own / max(len(added), 1)
    return sampler


def _drop_empty_scenes(scenes: Sequence[Scene], config: Config, warns: bool) -> Sequence[Scene]:
    """If no scene has an agent to control, all are kept, and the simulator says what is wrong."""
    usable = [(entry, has_agents(entry, config.sim)) for entry in entries_of(scenes)]
    empty = [entry.name for entry, is_usable in usable if not is_usable]
    if len(empty) in (0, len(scenes)):
        return scenes
    if warns:
        names = ", ".join(empty[:_NAMES_SHOWN]) + (", ..." if len(empty) > _NAMES_SHOWN else ".")
        message = "%d of %d training maps have nobody to control, and are left out: %s"
        logger.warning(message, len(empty), len(scenes), names)
    return LazyScenes(entry for entry, is_usable in usable if is_usable)


def read_successes(step: Step, agents: Ints) -> Floats:
    """Give 1 or 0 for agents whose episodes have just ended, or NaN where there is no verdict."""
    if "success" not in step.events:
        return np.full(len(agents), np.nan)
    is_judged = step.measured["success"][agents] != 0 if "success" in step.measured else True
    return np.where(is_judged, step.events["success"][agents], np.nan)


class SampledSimulator:
    """A simulator whose episodes a sampler chooses and hears of.

    Episodes that are running when the pool changes are truncated, as by a time limit, and the
    sampler does not hear of them.
    """

    capabilities = SIMULATOR
    gaps: tuple[str, ...] = ()
    simulator: Simulator
    """Runs the present pool."""

    def __init__(self, sampler: EpisodeSampler, make: Callable[..., Simulator]) -> None:
        """`make(scenes, seed=, slots=)` builds the simulator of each pool."""
        self.sampler, self.scenes, self._make = sampler, sampler.scenes, make
        self._load_pool(0, sampler.choose_pool(0), slots=None)
        self.num_worlds, self.num_agents = self.simulator.num_worlds, self.simulator.num_agents
        self.observation_space = self.simulator.observation_space
        self.action_space = self.simulator.action_space
        self._slots, self._returns = self.num_agents // self.num_worlds, np.zeros(self.num_agents)

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        if scenes is not None:
            raise InputError("In training, the episode sampler chooses the scenes.")
        step = self.simulator.reset(seed)
        self._episodes, self._returns[:] = self.simulator.episodes(), 0
        return step

    def step(self, actions: ArrayLike) -> Step:
        step = self.simulator.step(actions)
        self._returns += step.reward
        if len(ended := np.flatnonzero(step.ended)):
            scenes, seeds = (each[ended // self._slots] for each in self._episodes)
            returns, successes = self._returns[ended], read_successes(step, ended)
            self.sampler.record(Outcomes(self._pool[scenes], seeds, returns, successes))
            self._episodes, self._returns[ended] = self.simulator.episodes(), 0
        self._age += 1
        is_due = self.sampler.changes_pools and self._age >= self.sampler.pool_steps
        return self._change_pool(step) if is_due else step

    def save_state(self) -> dict[str, Array]:
        own = {"pool": np.array([self._turn, self._age]), "pool_scenes": self._pool}
        own["returns"] = self._returns.copy()
        return self.simulator.save_state() | self.sampler.save_state() | own

    def load_state(self, state: dict[str, Array]) -> Step:
        """Older states have only the simulator's keys, or those and `pool`."""
        self.sampler.load_state(state)
        turn, age = map(int, state.get("pool", (0, 0)))
        if turn != self._turn:
            self.simulator.close()
            self._load_pool(
                turn, state.get("pool_scenes", self.sampler.choose_pool(turn)), self._slots
            )
        step = self.simulator.load_state(state)
        self._age, self._episodes = age, self.simulator.episodes()
        self._returns[:] = state.get("returns", 0)
        return step

    def close(self) -> None:
        self.simulator.close()

    def _change_pool(self, step: Step) -> Step:
        running = step.active & ~step.first
        for key, rows in step.obs.items():
            step.final_obs[key][running] = rows[running]
        self.simulator.close()
        self._load_pool(self._turn + 1, self.sampler.choose_pool(self._turn + 1), self._slots)
        if len(self._pool) == 1:
            (scene,) = self.simulator.scenes
            logger.info("A fresh layout, %s: fingerprint %s.", scene.name, scene.fingerprint)
        fresh = self.reset()
        step = dataclasses.replace(step, obs=fresh.obs, first=fresh.first, active=fresh.active)
        return dataclasses.replace(step, truncated=step.truncated | running)

    def _load_pool(self, turn: int, pool: Ints, slots: int | None) -> None:
        sampler, entries = self.sampler, entries_of(self.scenes)
        self._turn, self._age, self._pool = turn, 0, pool
        seed = derive_seed(sampler.seed, f"pool {turn}") if sampler.changes_pools else sampler.seed
        self.simulator = self._make(LazyScenes(entries[x] for x in pool), seed=seed, slots=slots)
        self.simulator.choose_episodes = partial(sampler.choose_episodes, pool)
        self.simulator.observes_terminated = False  # nothing more can be earned from there
