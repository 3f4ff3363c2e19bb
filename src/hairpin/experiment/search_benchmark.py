"""How fast the `alphazero` preset searches."""

import time
from contextlib import closing

from hairpin.experiment.loading import make_training_environment
from hairpin.experiment.setups import load_config
from hairpin.learning.alphazero.play import Player
from hairpin.maps.sets import training_maps
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy


def simulation_rate(env_id: str | None, trees: int, seconds: float) -> float:
    """Simulations a second on one thread, with the real steps between searches counted in.

    Without an `env_id`, on race tracks with the vector sensor.
    """
    config = load_config("alphazero", {"env.id": env_id, "maps.generated": 32})
    scenes = () if env_id else training_maps(config.maps, config.seed)
    with closing(make_training_environment(config, scenes, trees)) as env:
        network = ActorCritic(env.observation_space, env.action_space, config.network)
        player = Player(env, NetworkPolicy(network), config.search, config.alphazero.return_lambda)
        player.play(1, None)
        began, decisions = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < seconds or not decisions:
            decisions += len(player.play(4, None)[0]["returns"])
    return decisions * config.search.simulations / spent
