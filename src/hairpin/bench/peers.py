"""The speed of other projects, where they are installed, beside Hairpin's nearest equivalent."""

import importlib.util
import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import gymnasium

from hairpin.bench.simulator import time_sensor
from hairpin.bench.timing import Measurement, Options, measure_rate
from hairpin.bench.training import time_training

logger = logging.getLogger("hairpin")

_ROLLOUT = 64  # This is one minibatch. A step costs the same as in SB3's default rollout of 2,048.


def measure_peers(options: Options) -> Iterator[Measurement]:
    for name, (modules, package, time_peer, rival) in _PEERS.items():
        if not all(map(importlib.util.find_spec, modules.split())):
            logger.info("To compare with %s: pip install %s", name, package)
            continue
        theirs = time_peer(options.seconds)
        if rival == "race training":
            ours = time_training("race", options.seconds)
        else:
            ours = time_sensor("race", rival, options.seconds)
        yield Measurement(name, theirs, "steps/s")
        yield Measurement(f"{rival} / {name}", ours / theirs, "times")


def _time_sb3(seconds: float) -> float:
    """Time its default PPO on hairpin/Race-v0, with as many threads as torch chooses."""
    from stable_baselines3 import PPO

    with closing(gymnasium.make("hairpin/Race-v0")) as env:
        model = PPO("CnnPolicy", env, n_steps=_ROLLOUT, device="cpu")

        def learn() -> int:
            model.learn(_ROLLOUT, reset_num_timesteps=False)
            return _ROLLOUT

        return measure_rate(learn, seconds)


def time_environment(env_id: str, seconds: float) -> float:
    """Time random actions, with the resets that they lead to."""
    with closing(gymnasium.make(env_id)) as env:
        env.reset(seed=0)
        env.action_space.seed(0)

        def step() -> int:
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
            return 1

        return measure_rate(step, seconds)


_CAR_RACING = partial(time_environment, "CarRacing-v3")
_RACETRACK = partial(time_environment, "highway_env:racetrack-v0")
# Each has the modules that it needs, its package, its timer and Hairpin's equivalent.
_PEERS: dict[str, tuple[str, str, Callable[[float], float], str]] = {
    "Stable-Baselines3": ("stable_baselines3", "stable-baselines3", _time_sb3, "race training"),
    "CarRacing-v3": ("Box2D pygame", "'gymnasium[box2d]'", _CAR_RACING, "camera"),
    "highway-env racetrack": ("highway_env", "highway-env", _RACETRACK, "vector"),
}
