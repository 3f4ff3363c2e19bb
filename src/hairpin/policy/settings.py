from typing import Literal

from pydantic import Field, JsonValue, PositiveInt

from hairpin.settings import Settings


class NetworkSettings(Settings):
    encoder: str | None = None
    """Your own torch module, `module:Name`, made as `Name(observation_space, **encoder_kwargs)`."""
    encoder_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for it."""
    convolutions: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] | None = None
    """Channels, kernel size and stride of each layer for images. By default, to suit the image."""
    image_features: int = Field(128, ge=1, le=65536)
    """Width of the layer that follows the convolutions."""
    sets: tuple[str, ...] = ("agents", "roads")
    """Observations whose rows come in no order. Rows are encoded alike, and the results pooled."""
    set_features: int = Field(32, ge=1, le=65536)
    """Width of that encoding."""
    normalise: bool = True
    """Whether to standardise vector observations by their running mean and deviation."""
    trunk: tuple[PositiveInt, ...] = ()
    """Widths of the layers that actor and critic share."""
    lstm: int = Field(0, ge=0, le=65536)
    """Width of an LSTM after the trunk, or 0 for none."""
    heads: tuple[PositiveInt, ...] = (64, 64)
    """Widths of the layers that actor and critic each have for themselves."""
    activation: Literal["relu", "tanh"] = "tanh"
    """Of the trunk and the heads."""
    distribution: Literal["gaussian", "beta"] = "gaussian"
    """Of continuous actions."""
    initial_std: float = Field(0.6, gt=0, le=100)
    """Of a Gaussian, where 1 is half the action's range."""
