"""Learning from a real car's tub beside the simulator, as one more term of each gradient step."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from hairpin.algorithms.base import Tensors
from hairpin.algorithms.demonstrations import Examples, TubDataset
from hairpin.config.schema import Config
from hairpin.errors import InputError
from hairpin.policy.neural import HISTORY, NetworkPolicy
from hairpin.policy.planners import best_controls

_BATCH, _WEIGHT = 32, 3.0
_SHIFT = 3  # pixels
_BETA = 0.1  # the error beyond which the loss is linear, since people steer in jerks


class TubLoss:
    def __init__(self, config: Config, policy: NetworkPolicy) -> None:
        self.network = network = policy.network
        if network.lstm is not None or network.settings.waypoints.count:
            raise InputError("Neither an LSTM nor waypoints can learn from a tub.")
        self.dataset = TubDataset(config, policy)
        policy.trained_on |= self.dataset.trained_on
        # The simulator chooses the checkpoint, so no records need be kept back for that.
        self.examples = Examples.concatenate(self.dataset.collect(0, None))

    def compute(
        self, predict: Callable[[Tensors], Tensor], simulated: Tensors, rng: np.random.Generator
    ) -> Tensor:
        """Give the weighted smooth L1 loss of the controls in a fresh batch of records.

        `simulated` holds the observations of a rollout, which lend the records their history.
        """
        rows, network = (
            torch.from_numpy(rng.integers(len(self.examples), size=_BATCH)),
            self.network,
        )
        batch = self.dataset.augment(self.examples.take(rows, network.device), rng)
        obs = {"camera": _shift(batch.obs["camera"], rng)}
        if HISTORY in simulated:
            # The policy would learn to repeat the human's own, and to tell the tub by mere noise.
            lent = torch.from_numpy(rng.integers(len(simulated[HISTORY]), size=_BATCH))
            obs[HISTORY] = simulated[HISTORY][lent.to(network.device)]
        controls = best_controls(network.distribution, predict(obs))
        return _WEIGHT * smooth_l1_loss(controls, batch.targets, beta=_BETA)


def _shift(frames: Tensor, rng: np.random.Generator) -> Tensor:
    """Move each of `frames` [n, height, width, 3] a little, so that it is not learnt by heart."""
    count, *sizes, _ = frames.shape
    rows, columns = (
        (np.arange(size) + rng.integers(-_SHIFT, _SHIFT + 1, (count, 1))).clip(0, size - 1)
        for size in sizes
    )
    return frames[np.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]
