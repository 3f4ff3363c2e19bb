from typing import Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from hairpin.settings import Settings

Activation = Literal["relu", "tanh", "elu", "gelu", "leaky_relu", "silu"]
Convention = Literal["donkey", "hairpin"]
"""Positive steering turns right in the first, and left in the second."""


class NetworkSettings(Settings):
    observes: tuple[str, ...] | None = Field(None, min_length=1)
    """The observations that the network takes. By default, all."""
    action_bounds: tuple[tuple[float, float], ...] | None = None
    """Low and high of each continuous action, where it is to keep to less than it may."""
    encoder: str | None = None
    """Your own torch module, `module:Name`, made as `Name(observation_space, **encoder_kwargs)`."""
    encoder_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for it."""
    convolutions: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] | None = None
    """Channels, kernel size and stride of each layer for images. By default, to suit the image."""
    image_features: int = Field(128, ge=0, le=65536)
    """Width of the layer that follows the convolutions, or 0 for none."""
    sets: tuple[str, ...] = ("agents", "roads")
    """Observations whose rows come in no order. Rows are encoded alike, and the results pooled."""
    set_features: int = Field(32, ge=1, le=65536)
    """Width of that encoding."""
    normalise: bool = True
    """Whether to standardise observations by their running mean and deviation."""
    separate_encoders: bool = False
    """Whether the critic has an encoder of its own. There is then no trunk and no LSTM."""
    trunk: tuple[PositiveInt, ...] = ()
    """Widths of the layers that actor and critic share."""
    lstm: int = Field(0, ge=0, le=65536)
    """Width of an LSTM after the trunk, or 0 for none."""
    heads: tuple[PositiveInt, ...] = (64, 64)
    """Widths of the layers that actor and critic each have for themselves."""
    critic_head: tuple[PositiveInt, ...] | None = None
    """The critic's, where they differ."""
    activation: Activation = "tanh"
    """Of the trunk and the heads."""
    distribution: Literal["gaussian", "beta"] = "gaussian"
    """Of continuous actions."""
    initial_std: float = Field(0.6, gt=0, le=100)
    """Of a Gaussian, where 1 is half the action's range."""

    @model_validator(mode="after")
    def _shares_nothing_if_separate(self) -> Self:
        if self.separate_encoders and (self.trunk or self.lstm or self.encoder):
            raise ValueError(
                "separate_encoders cannot go with a trunk, an LSTM or your own encoder"
            )
        return self
