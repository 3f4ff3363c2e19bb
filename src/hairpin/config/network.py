from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from hairpin.config.base import Settings

Activation = Literal["relu", "tanh", "elu", "gelu", "leaky_relu", "silu"]
Convention = Literal["donkey", "hairpin"]
"""Positive steering turns right in the first, and left in the second."""
_Size = Annotated[int, Field(ge=1, le=65536)]
_Widths = Annotated[tuple[_Size, ...], Field(max_length=64)]


class WaypointSettings(Settings):
    count: int = Field(0, ge=0, le=256)
    """Future places of the car that the network gives. With 0, it gives controls."""
    seconds: float = Field(0.5, ge=0.01, le=60)
    """The time from now to the first waypoint, and from each to the next."""
    aim_seconds: float = Field(0.8, ge=0.01, le=60)
    """The controller goes mostly by the waypoints that are about this far ahead."""
    planner: str | None = None
    """Your own torch module that gives them, `module:Name`, in place of Hairpin's layers."""
    planner_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the planner."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.planner and not self.count:
            raise ValueError("a planner needs count, the number of waypoints that it gives")
        if self.count and not self.seconds / 2 <= self.aim_seconds <= self.count * self.seconds:
            raise ValueError("aim_seconds must lie between half of seconds and the last waypoint")
        return self

    @property
    def times(self) -> tuple[float, ...]:
        return tuple(self.seconds * number for number in range(1, self.count + 1))


class DeltaSettings(Settings):
    """The part of a residual policy that learns."""

    trunk: _Widths = (128, 128)
    """Widths of the layers that the correction and the critic share."""
    ahead: float = Field(3.0, ge=0, le=1000)
    """The most metres by which waypoints are moved forwards or back."""
    aside: float = Field(2.0, ge=0, le=1000)
    """The most metres by which waypoints are moved to either side."""
    controls: float = Field(0.5, gt=0, le=100)
    """For a base without waypoints, the largest change of an action, where 1 is half its range."""
    initial_std: float = Field(0.15, gt=0, le=100)
    """The standard deviation of the noise on the controls, with which it explores."""


class NetworkSettings(Settings):
    observes: tuple[str, ...] | None = Field(None, min_length=1)
    """The observations that the network takes. By default, all."""
    action_bounds: tuple[tuple[float, float], ...] | None = None
    """Low and high of each continuous action, where it is to keep to less than it may."""
    encoder: str | None = None
    """Your own torch module, `module:Name`, made as `Name(observation_space, **encoder_kwargs)`."""
    encoder_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the encoder."""
    convolutions: tuple[tuple[_Size, _Size, _Size], ...] | None = None
    """Channels, kernel size and stride of each layer for images. By default, to suit the image."""
    fit_kernels: bool = False
    """Whether kernels are resized where their strides would stop short of the last rows or columns.
    The presets turn it on. A Stable-Baselines3 network has it off."""
    image_features: int = Field(128, ge=0, le=65536)
    """Width of the layer that follows the convolutions, or 0 for none."""
    sets: tuple[str, ...] = ("agents", "roads")
    """Observations whose rows come in no order. Rows are encoded alike, and the results pooled."""
    set_features: int = Field(32, ge=1, le=65536)
    """Width of the encoding of each row of `sets`."""
    normalise: bool = True
    """Whether to standardise observations by their running mean and deviation."""
    fixed_statistics: tuple[str, ...] = ()
    """Observations that are first standardised and clipped as by an SB3 zip's `VecNormalize`."""
    separate_encoders: bool = False
    """Whether the critic has an encoder of its own. There is then no trunk and no LSTM."""
    trunk: _Widths = ()
    """Widths of the layers that actor and critic share."""
    lstm: int = Field(0, ge=0, le=65536)
    """Width of an LSTM after the trunk, or 0 for none."""
    heads: _Widths = (64, 64)
    """Widths of the layers that actor and critic each have for themselves."""
    critic_head: _Widths | None = None
    """Widths of the critic's own layers, where they differ from `heads`."""
    activation: Activation = "tanh"
    """The activation function of the trunk and the heads."""
    distribution: Literal["gaussian", "beta", "squashed", "mixture"] = "gaussian"
    """How continuous actions are drawn. `squashed` is a normal under tanh; `mixture` is several."""
    squash: bool = False
    """Whether the actor ends in tanh, as that of an SB3 zip from SAC, TQC or TD3 does."""
    components: int = Field(2, ge=1, le=64)
    """The number of normals in a `mixture`."""
    initial_std: float = Field(0.6, gt=0, le=100)
    """The standard deviation of actions at the start, where 1 is half the action's range."""
    waypoints: WaypointSettings = WaypointSettings()
    delta: DeltaSettings | None = None
    """With this, all the above describes a frozen base, which it corrects."""

    @property
    def imported_code(self) -> list[str]:
        return [code for code in (self.encoder, self.waypoints.planner) if code]

    @model_validator(mode="after")
    def _shares_nothing_if_separate(self) -> Self:
        if self.separate_encoders and (self.trunk or self.lstm or self.encoder):
            raise ValueError(
                "separate_encoders cannot go with a trunk, an LSTM or your own encoder"
            )
        return self


DeviceName = Literal["auto", "cpu", "cuda", "mps"]
