"""A network of your own. Train with it: hairpin train examples/own_encoder.toml"""

import torch
from gymnasium import spaces
from torch import Tensor, nn


class LidarEncoder(nn.Module):
    """Convolutions along the lidar's rays, side by side with the car's own state."""

    def __init__(self, observation_space: spaces.Dict, channels: int = 8) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Unflatten(1, (1, *observation_space["lidar"].shape)),
            nn.Conv1d(1, channels, kernel_size=5, stride=2),
            nn.ReLU(),
            nn.Conv1d(channels, channels, kernel_size=3, stride=2),
            nn.ReLU(),
            nn.Flatten(),
        )

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        """[batch, features]"""
        # The logarithm makes a metre count for more near a barrier than far from one.
        rays = torch.log(obs["lidar"] + 0.01) / 2 + 1
        return torch.cat([self.convolutions(rays), obs["state"]], dim=1)
