"""Actions drawn from a network's distribution, by a generator that belongs to the episode."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from hairpin.arrays import Array, Bools, Floats
from hairpin.policy.distributions import Beta, Distribution, Gaussian, Squashed
from hairpin.policy.neural import NetworkPolicy
from hairpin.sim.seeds import derive_seed
from hairpin.sim.step import Observation


class Sampler:
    """Drives one episode in each of the first `len(seeds)` worlds, from its start."""

    def __init__(self, policy: NetworkPolicy, seeds: Sequence[int], worlds: int, slots: int):
        self.policy, self.slots = policy, slots
        self.generators = [np.random.default_rng(derive_seed(seed, "actions")) for seed in seeds]
        self.state: Floats = np.zeros((worlds * slots, policy.state_size), np.float32)

    def act(self, obs: Observation, running: Bools) -> Array:
        """Only `running` agents draw: what the others observe is left from other episodes."""
        decision = self.policy.forward(obs, self.state)
        self.state, actions = decision.state, decision.action.copy()
        distribution = self.policy.network.distribution
        for world, rng in enumerate(self.generators):
            first = world * self.slots
            if len(agents := first + np.flatnonzero(running[first : first + self.slots])):
                own = {name: rows[agents] for name, rows in decision.distribution.items()}
                actions[agents] = distribution.to_action(_draw(distribution, own, rng))
        return actions


def _draw(kind: Distribution, parameters: Mapping[str, Floats], rng: np.random.Generator) -> Array:
    if isinstance(kind, Gaussian):
        return rng.normal(parameters["mean"], parameters["std"])
    if isinstance(kind, Beta):
        return 2 * rng.beta(parameters["alpha"], parameters["beta"]) - 1
    if isinstance(kind, Squashed):
        weights, centres, spreads = (torch.from_numpy(each) for each in parameters.values())
        return kind.draw(weights.log(), centres, spreads, rng).numpy()
    return kind.sample(torch.from_numpy(parameters["probabilities"]).log(), rng).numpy()
