"""Opening the environment that a config names. Its kind is chosen here, and nowhere else."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from hairpin.config.env import is_address, parse_addresses
from hairpin.config.schema import Config
from hairpin.envs.contract import Environment
from hairpin.envs.gym_batch import GymBatch
from hairpin.envs.sampler import EpisodeSampler, SampledSimulator, make_sampler
from hairpin.errors import InputError
from hairpin.integrations.carla import open_carla
from hairpin.integrations.donkey.client import DonkeySimulator, open_donkey
from hairpin.maps.collection import are_scenarios, by_kind
from hairpin.maps.scene import Scene
from hairpin.maps.sets import Split, extra_maps
from hairpin.sharing import find_withheld
from hairpin.sim.seeds import derive_seed
from hairpin.sim.simulator import Simulator


def make_environment(
    config: Config, scenes: Sequence[Scene], worlds: int, seed: int = 0, *, learning: bool = False
) -> Environment:
    """For `learning`, the camera draws only the small frames that the network takes in."""
    if not config.env.id:
        return _simulator_maker(config, worlds, learning)(scenes, seed=seed)
    return _open_named(config, worlds, seed, learning)


def make_training_environment(
    config: Config, scenes: Sequence[Scene], worlds: int, shard: int = 0, shards: int = 1
) -> Environment:
    """Apply the `training` settings, to one of the `shards` that a run's worlds are split into."""
    config = config.for_training()
    seed = derive_seed(config.seed, f"training {shard} 0" if shard else "training")
    if is_address(config.env.id):
        return _open_named(config, worlds, seed, True, config.checkpoint.layout_steps)
    if are_scenarios(scenes):
        return _open_with_scenarios(config, scenes, worlds, seed, shard, shards)
    sampler = _make_sampler(config, scenes, seed, shard, shards)
    if config.env.id:
        return _open_named(config, worlds, seed, True)
    return SampledSimulator(sampler, _simulator_maker(config, worlds, learning=True))


def _make_sampler(
    config: Config, scenes: Sequence[Scene], seed: int, shard: int, shards: int
) -> EpisodeSampler:
    extra = () if config.env.id else extra_maps(config.training.generated, config.maps.cones)
    return make_sampler(config, scenes, seed, shard, shards, extra)


def _open_with_scenarios(
    config: Config, scenes: Sequence[Scene], worlds: int, seed: int, shard: int, shards: int
) -> Environment:
    """Beside `worlds` of any ordinary maps, scenarios get as many as their share of steps needs."""
    from hairpin.envs.failures import FailureSampler, MixedSimulator  # others train without it

    (maps, scenarios), training = by_kind(scenes), config.training
    own_seed = derive_seed(seed, "scenarios")
    sampler = FailureSampler(scenarios, own_seed, training.pool, training.resample_steps)
    if not maps:
        return sampler.open(_simulator_maker(config, worlds, learning=True))
    if config.algorithm != "ppo":
        raise InputError("Only PPO trains on scenarios and other maps together.")
    make = _simulator_maker(config, worlds, learning=True)
    ordinary = SampledSimulator(_make_sampler(config, maps, seed, shard, shards), make)
    odds = training.scenario_share / (1 - training.scenario_share)
    worlds = math.ceil(odds * ordinary.reset().active.sum())
    return MixedSimulator(ordinary, sampler.open(_simulator_maker(config, worlds, learning=True)))


def remote_split(config: Config, validation_env: Environment) -> Split:
    """Fresh layouts are not known beforehand, only that none of them is validation's."""
    can_vary = isinstance(validation_env, DonkeySimulator) and validation_env.link.can_vary
    varies = can_vary and config.checkpoint.fresh_layout
    return Split(() if varies else validation_env.scenes, validation_env.scenes)


def _open_named(
    config: Config, worlds: int, seed: int, learning: bool, layout_steps: int | None = None
) -> Environment:
    """Open what `env.id` names. A remote simulator has its own number of worlds."""
    if not is_address(config.env.id):
        if missing := find_withheld(config.env.kwargs):
            flags = " and ".join(f"--env.kwargs.{name}" for name in missing)
            raise InputError(f"Checkpoints and records hold no secrets or folders. Give {flags}.")
        return GymBatch(config.env, worlds, seed)
    addresses = parse_addresses(config.env.id or "")
    if addresses[0].kind == "donkey":
        return open_donkey(addresses, config.remote, config.sim, seed, learning, layout_steps)
    if config.checkpoint.fresh_layout:
        raise InputError("CARLA's towns are fixed, so checkpoint.fresh_layout cannot be had.")
    return open_carla(addresses[0], config.remote, config.sim, seed, learning)


def _simulator_maker(config: Config, worlds: int, learning: bool) -> Callable[..., Simulator]:
    # With fewer worlds, waking a thread takes longer than its part of a step.
    fewest = 32 if learning and config.task == "race" else 8
    threads = config.threads and min(config.threads, max(worlds // fewest, 1))
    return partial(
        Simulator, settings=config.sim, worlds=worlds, threads=threads, policy_frames=learning
    )
