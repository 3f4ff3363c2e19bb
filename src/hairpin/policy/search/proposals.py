"""From a network's output to the actions that a node may try."""

from typing import NamedTuple

import numpy as np
import torch

from hairpin.arrays import Array, Floats
from hairpin.policy.distributions import ILLEGAL
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.row_random import RowRandom, subkeys
from hairpin.policy.search.tree import Appraisal

_MOST_SURPRISE = 60.0  # keeps the prior of every legal action above 0 in float32


class Proposals(NamedTuple):
    appraisal: Appraisal
    samples: Array
    """[nodes, width, dimensions] in the distribution's own units."""
    actions: Array
    """[nodes, width, ...] the same in the environment's."""


class Proposer:
    """Lists every action of a `Discrete` space, and draws `width` from any other."""

    def __init__(self, policy: NetworkPolicy, width: int, drawn: bool) -> None:
        self.policy, self.width, self.drawn = policy, width, drawn

    def propose(
        self, output: Floats, value: Floats, keys: Array, *, lead: bool, densities: bool
    ) -> Proposals:
        """With `lead`, the first of the draws gives way to the network's deterministic action.

        Without `densities`, the surprise of draws is left at 0.
        """
        count, size = len(output), self.policy.batch
        if self.drawn:
            # In batches of one size, for the same reason as the network's.
            rows = np.arange(-(-count // size) * size).reshape(-1, size) % count
            batches = [self._draw(output[each], keys[each], lead, densities) for each in rows]
            samples, surprise = (np.concatenate(x)[:count] for x in zip(*batches, strict=True))
            prior = np.full((count, self.width), 1 / self.width)
        else:
            samples = np.tile(np.arange(self.width)[:, None], (count, 1, 1))
            logits = output - output.max(axis=1, keepdims=True)
            surprise = np.log(np.exp(logits).sum(axis=1, keepdims=True)) - logits
            surprise = np.minimum(surprise, _MOST_SURPRISE)
            prior = np.exp(-surprise) * (logits > ILLEGAL / 2)
        flat = self.policy.network.distribution.to_action(samples.reshape(count * self.width, -1))
        actions = flat.reshape(count, self.width, *flat.shape[1:])
        return Proposals(Appraisal(value, prior, surprise), samples, actions)

    def _draw(
        self, output: Floats, keys: Array, lead: bool, densities: bool
    ) -> tuple[Array, Floats]:
        network, shape = self.policy.network, (len(output), self.width)
        each_once = torch.from_numpy(output).to(network.device)
        repeated = each_once.repeat_interleave(self.width, 0)
        random = RowRandom(subkeys(keys[:, None], np.arange(self.width)).ravel())
        samples = network.distribution.sample(repeated, random)
        if lead:
            samples[:: self.width] = network.distribution.best(each_once)
        surprise = np.zeros(len(samples), np.float32)
        if densities:
            surprise = -network.distribution.log_prob(repeated, samples).numpy(force=True)
        return samples.numpy(force=True).reshape(*shape, -1), surprise.reshape(shape)
