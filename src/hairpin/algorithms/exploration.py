"""Roach's exploration loss: before a failure, lean towards what would likely have avoided it.

Zhang et al., "End-to-End Urban Driving by Imitating a Reinforcement Learning Coach", 2021.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from hairpin.arrays import Array, Bools, Ints
from hairpin.config.algorithms import ExplorationSettings
from hairpin.errors import InputError
from hairpin.policy.distributions import Beta, Distribution

NO_HINT = 0


class Exploration:
    """A hint is the number of an event, from 1 in the order of `settings.priors`."""

    def __init__(self, settings: ExplorationSettings, distribution: Distribution) -> None:
        if not isinstance(distribution, Beta) or distribution.dimensions != 2:
            raise InputError(
                "ppo.exploration needs network.distribution = 'beta', and continuous actions of "
                "steering and throttle."
            )
        self.settings, self.distribution = settings, distribution
        priors = {
            name: prior for name, prior in settings.priors if prior.steering or prior.throttle
        }
        self.events = list(priors)
        rows = [(None, None), *((prior.steering, prior.throttle) for prior in priors.values())]
        self.applies = torch.tensor([[pair is not None for pair in row] for row in rows])
        self.priors = torch.tensor([[pair or (1.0, 1.0) for pair in row] for row in rows])

    def number_events(self, events: Mapping[str, Array], agents: int) -> Ints:
        """Give the number of each agent's event, [agents]. Of several, the first listed wins."""
        numbers = np.full(agents, NO_HINT)
        for hint, name in reversed(list(enumerate(self.events, start=1))):
            if name in events:
                numbers[events[name] != 0] = hint
        return numbers

    def make_hints(self, numbers: Ints, ended: Bools) -> Ints:
        """Give the next event of the same episode if it comes soon enough, [steps, agents]."""
        hints = np.zeros_like(numbers)
        hint, steps_left = np.zeros((2, numbers.shape[1]), int)
        for t in reversed(range(len(numbers))):
            steps_left = np.where(ended[t], 0, steps_left - 1)
            happened = numbers[t] != NO_HINT
            hint[happened], steps_left[happened] = numbers[t, happened], self.settings.steps
            hints[t] = np.where(steps_left > 0, hint, NO_HINT)
        return hints

    def compute_loss(self, output: Tensor, hints: Tensor) -> Tensor:
        """Compute KL(policy, prior), as a mean over samples and controls: 0 without a prior."""
        alpha, beta = self.priors.to(hints.device)[hints].unbind(2)
        prior = torch.distributions.Beta(alpha, beta, validate_args=False)
        policy = self.distribution.on_unit_interval(output)
        applies = self.applies.to(hints.device)[hints]
        return (torch.distributions.kl_divergence(policy, prior) * applies).mean()
