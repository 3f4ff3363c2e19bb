"""A planner of your own as the base. Correct it with: hairpin train examples/own_planner.toml"""

import torch
from gymnasium import spaces
from torch import Tensor, nn

CAR_LENGTH, TOP_SPEED = 4.4, 25.0
# The race's `vector` has the centre line at these distances, as shares of them.
DISTANCES = CAR_LENGTH * torch.tensor([1.0, 2.0, 3.5, 5.0, 7.0, 9.5, 12.5, 16.0, 20.0])
CENTRE_LINE = slice(11, 29)


class CentreLinePlanner(nn.Module):
    """Follows the centre line at one speed, whatever the bend. Yours may well be trained."""

    def __init__(
        self, observation_space: spaces.Dict, count: int, seconds: float, cruise: float
    ) -> None:
        super().__init__()
        self.register_buffer("times", seconds * torch.arange(1, count + 1))
        self.register_buffer("distances", DISTANCES.clone())
        self.cruise = nn.Parameter(torch.tensor(float(cruise)))

    def forward(self, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Features [batch, any], and waypoints [batch, count, 2] as metres ahead and leftwards."""
        vector = obs["vector"]
        speed = TOP_SPEED * vector[:, :1]
        travel = speed * self.times + (self.cruise - speed) * self.times**2 / 4
        line = vector[:, CENTRE_LINE].unflatten(1, (-1, 2)) * self.distances[:, None]
        legs = line.diff(dim=1, prepend=torch.zeros_like(line[:, :1]))
        lengths = legs.norm(dim=2)[:, None] + 1e-3
        covered = ((travel[..., None] - lengths.cumsum(2)) / lengths + 1).clamp(0, 1)
        return vector, covered @ legs
