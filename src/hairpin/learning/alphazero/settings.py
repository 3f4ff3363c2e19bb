from pydantic import Field

from hairpin.learning.settings import Schedule
from hairpin.settings import Settings


class AlphaZeroSettings(Settings):
    worlds: int = Field(64, ge=1, le=65536)
    """Environments that are searched and stepped together."""
    rollout_steps: int = Field(16, ge=1, le=10**6)
    """Decisions of each world between updates."""
    replay: int = Field(4096, ge=1, le=10**8)
    """The latest samples, from which minibatches are drawn. Fewer if they would exceed 64 MB."""
    minibatch: int = Field(256, ge=1, le=10**6)
    """Samples a gradient step."""
    reuse: float = Field(4.0, gt=0, le=1000)
    """How many times a sample is learnt from, on average."""
    learning_rate: float = Field(2e-3, gt=0, le=1)
    """Of Adam, at the start."""
    learning_rate_schedule: Schedule = "linear"
    """How it falls to 0 over the run's steps or minutes."""
    return_lambda: float = Field(0.8, ge=0, le=1)
    """How far value targets follow the real rewards before they trust the search's values."""
    value_weight: float = Field(1.0, ge=0, le=100)
    """Of the value's squared error, measured in standard deviations of its targets."""
    target_entropy: float | None = Field(-1.0, ge=-100, le=100)
    """For each dimension of a continuous action, on a scale from -1 to 1. A bonus is tuned to keep
    the policy's entropy above this."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Longer gradients are scaled down to this."""
