"""Other projects, where they are installed, each beside Hairpin's nearest equivalent."""

import importlib.util
import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import gymnasium

from hairpin.bench.figures import Figure, rate_of
from hairpin.bench.learners import training_rate
from hairpin.bench.sensors import sensor_rate

logger = logging.getLogger("hairpin")

_ROLLOUT = 64  # a minibatch of SB3's. A step costs the same as in its default rollout of 2,048


class _Peer(NamedTuple):
    name: str
    modules: tuple[str, ...]
    package: str
    rate: Callable[[float], float]
    rival: str
    rival_rate: Callable[[float], float]


def measure(seconds: float) -> Iterator[Figure]:
    for peer in _PEERS:
        if not all(map(importlib.util.find_spec, peer.modules)):
            logger.info("To compare with %s: pip install %s", peer.name, peer.package)
            continue
        theirs, ours = peer.rate(seconds), peer.rival_rate(seconds)
        yield Figure(peer.name, theirs, "steps/s")
        yield Figure(f"{peer.rival} / {peer.name}", ours / theirs, "times")


def stable_baselines_rate(seconds: float) -> float:
    """Of its default PPO on hairpin/Race-v0, with as many threads as torch chooses."""
    from stable_baselines3 import PPO

    with closing(gymnasium.make("hairpin/Race-v0")) as env:
        model = PPO("CnnPolicy", env, n_steps=_ROLLOUT, device="cpu")

        def learn() -> int:
            model.learn(_ROLLOUT, reset_num_timesteps=False)
            return _ROLLOUT

        return rate_of(learn, seconds)


def environment_rate(env_id: str, seconds: float) -> float:
    """Of random actions, with the resets that they lead to."""
    with closing(gymnasium.make(env_id)) as env:
        env.reset(seed=0)
        env.action_space.seed(0)

        def step() -> int:
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
            return 1

        return rate_of(step, seconds)


_PEERS = (
    _Peer(
        "Stable-Baselines3",
        ("stable_baselines3",),
        "stable-baselines3",
        stable_baselines_rate,
        "race training",
        partial(training_rate, "race"),
    ),
    _Peer(
        "CarRacing-v3",
        ("Box2D", "pygame"),
        "'gymnasium[box2d]'",
        partial(environment_rate, "CarRacing-v3"),
        "camera",
        partial(sensor_rate, "race", "camera"),
    ),
    _Peer(
        "highway-env racetrack",
        ("highway_env",),
        "highway-env",
        partial(environment_rate, "highway_env:racetrack-v0"),
        "vector",
        partial(sensor_rate, "race", "vector"),
    ),
)
