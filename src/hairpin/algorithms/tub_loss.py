"""Learning from a real car's tub beside the simulator, as one more term of each gradient step."""

from collections.abc import Callable

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hairpin.algorithms.base import Tensors
from hairpin.algorithms.demonstrations import Examples, TubDataset
from hairpin.config.schema import Config
from hairpin.errors import InputError
from hairpin.policy.neural import HISTORY, NetworkPolicy
from hairpin.policy.planners import best_controls

_BATCH, _WEIGHT = 32, 3.0


class TubLoss:
    def __init__(self, config: Config, policy: NetworkPolicy) -> None:
        self.network = network = policy.network
        if network.lstm is not None or network.settings.waypoints.count:
            raise InputError("Neither an LSTM nor waypoints can learn from a tub.")
        self.dataset = TubDataset(config, policy)
        policy.trained_on |= self.dataset.trained_on
        # The simulator chooses the checkpoint, so no records need be kept back for that.
        self.examples = Examples.concatenate(self.dataset.collect(0, None))

    def compute(self, predict: Callable[[Tensors], Tensor], rng: np.random.Generator) -> Tensor:
        """Give the weighted squared error of the controls in a fresh batch of records."""
        rows, network = (
            torch.from_numpy(rng.integers(len(self.examples), size=_BATCH)),
            self.network,
        )
        batch = self.dataset.augment(self.examples.take(rows, network.device), rng)
        obs = dict(batch.obs)
        if isinstance(box := network.observation_space.spaces.get(HISTORY), spaces.Box):
            # From the human's last controls, the policy could learn just to repeat them.
            noise = rng.uniform(box.low, box.high, (_BATCH, *box.shape)).astype(np.float32)
            obs[HISTORY] = torch.from_numpy(noise).to(network.device)
        errors = best_controls(network.distribution, predict(obs)) - batch.targets
        return _WEIGHT * errors.square().sum(1).mean()
