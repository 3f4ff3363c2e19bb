"""A frozen copy of a policy, from which PPO is penalised for departing."""

import copy

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.fused.network import fuse
from hairpin.algorithms.rollouts import Rollout
from hairpin.policy.network import ActorCritic


class Reference:
    def __init__(self, network: ActorCritic) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self.fused = fuse(self.network)

    @torch.no_grad()
    def compute_output(self, rollout: Rollout, rows: Tensor) -> Tensor:
        if self.fused is None:
            obs = {key: values.index_select(0, rows) for key, values in rollout.obs.items()}
            output: Tensor = self.network(obs, rollout.initial_state).output
            return output
        arrays = {key: values.numpy() for key, values in rollout.obs.items()}
        return torch.from_numpy(self.fused.run(arrays, np.asarray(rows))[0])

    def compute_divergence(
        self, network: ActorCritic, rollout: Rollout, rows: Tensor, output: Tensor
    ) -> Tensor:
        """Give the mean KL divergence of `network`, whose `output` is for `rows`, from this."""
        other = self.network.distribution, self.compute_output(rollout, rows)
        divergences = network.distribution.divergence(output, *other, rollout.samples[rows])
        return divergences @ rollout.weights[rows] / len(rows)
