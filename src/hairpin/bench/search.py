"""How fast the `alphazero` preset searches."""

from collections.abc import Iterator
from contextlib import closing

from hairpin.algorithms.alphazero import Player
from hairpin.bench.figures import Figure, rate_of
from hairpin.config.loading import load_config
from hairpin.loading.environments import make_training_environment
from hairpin.maps.sets import training_maps
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy


def measure(seconds: float) -> Iterator[Figure]:
    for name, env_id in ("Pendulum", "Pendulum-v1"), ("racing", None):
        for trees in 64, 256:
            rate = simulation_rate(env_id, trees, seconds)
            yield Figure(f"{name} search, {trees} trees", rate, "simulations/s on one core")


def simulation_rate(env_id: str | None, trees: int, seconds: float) -> float:
    """Simulations a second on one thread, with the real steps between searches counted in.

    Without an `env_id`, on race tracks with the vector sensor.
    """
    config = load_config("alphazero", {"env.id": env_id, "maps.generated": 32})
    scenes = () if env_id else training_maps(config.maps)
    with closing(make_training_environment(config, scenes, trees)) as env:
        network = ActorCritic(env.observation_space, env.action_space, config.network)
        player = Player(env, NetworkPolicy(network), config.search, config.alphazero.return_lambda)
        decisions = rate_of(lambda: len(player.play(4, None)[0]["returns"]), seconds)
    return decisions * config.search.simulations
