"""The sensors' names and settings."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hairpin.config.base import Settings

# Each name is a module of hairpin.sim.sensors.
SensorName = Literal["camera", "lidar", "vector", "points", "birdview"]


class CameraRandomisation(Settings):
    """All but the last two are the share of episodes in which that aspect is drawn afresh."""

    colours: float = Field(0.0, ge=0, le=1)
    """Of road, paint, ground, barriers, trees and sky. Often the road is just paint on a floor."""
    textures: float = Field(0.0, ge=0, le=1)
    """Grit, stains, tiles or planks, on the road and beside it."""
    light: float = Field(0.0, ge=0, le=1)
    """Exposure, tint and veiling glare."""
    shadows: float = Field(0.0, ge=0, le=1)
    """Dapples or bars of shade, or patches of sunlight."""
    scenery: float = Field(0.0, ge=0, le=1)
    """A track's barriers, fences, trees, cones, clutter and skyline. None of it changes contact."""
    markings: float = Field(0.0, ge=0, le=1)
    """A track's centre line, the width of its edge lines, and its kerbs."""
    blur: float = Field(0.0, ge=0, le=1)
    """With a deviation of up to a pixel down the frame, and nearly two across it."""
    mounting: float = Field(0.0, ge=0, le=0.5)
    """Largest error of the camera's place, as a share of its height. Half as much, of its zoom."""
    aim: float = Field(0.0, ge=0, le=0.5)
    """Largest error of its pitch and its yaw, in radians."""


class FrameView(Settings):
    """The part of a frame that a policy looks at: a band of rows, averaged in blocks."""

    frame_height: int
    frame_width: int
    top: int
    rows: int
    block_height: int
    columns: int
    block_width: int


class CameraSettings(Settings):
    height: int = Field(120, ge=1, le=4096)
    """Pixels."""
    width: int = Field(160, ge=1, le=4096)
    """Pixels."""
    field_of_view: float = Field(1.6, ge=0.1, le=3.0)
    """From side to side, radians."""
    mount_x: float = Field(0.0, ge=-100, le=100)
    """Metres ahead of the car's centre."""
    mount_y: float = Field(0.0, ge=-100, le=100)
    """Metres to its left."""
    mount_z: float = Field(2.2, gt=0, le=100)
    """Metres above the road."""
    pitch: float = Field(0.2, ge=-1.0, le=math.pi / 2)
    """Radians below the horizontal."""
    yaw: float = Field(0.0, ge=-2 * math.pi, le=2 * math.pi)
    """Radians to the left."""
    crop_top: float = Field(0.35, ge=0, lt=1)
    """Share of the frame's height that a policy ignores at the top."""
    crop_bottom: float = Field(0.25, ge=0, lt=1)
    """The same at the bottom."""
    policy_height: int = Field(24, ge=1)
    """A policy averages whole blocks of pixels, to at least this many rows if it has them."""
    policy_width: int = Field(40, ge=1)
    """The same for columns."""
    randomise: CameraRandomisation = CameraRandomisation()

    @model_validator(mode="after")
    def _leaves_something(self) -> Self:
        if self.crop_top + self.crop_bottom >= 1:
            raise ValueError("crop_top and crop_bottom leave nothing of the frame")
        return self

    @property
    def view(self) -> FrameView:
        top = min(round(self.crop_top * self.height), self.height - 1)
        kept = max(self.height - round(self.crop_bottom * self.height) - top, 1)
        # Sums over a block are kept in 16 bits.
        down = min(max(kept // self.policy_height, 1), 16)
        across = min(max(self.width // self.policy_width, 1), 16)
        return self.band(top, kept, down, across)

    def band(self, top: int, height: int, down: int = 1, across: int = 1) -> FrameView:
        return FrameView(
            frame_height=self.height,
            frame_width=self.width,
            top=top,
            rows=height // down,
            block_height=down,
            columns=self.width // across,
            block_width=across,
        )


class LidarSettings(Settings):
    rays: int = Field(64, ge=1, le=4096)
    """Spread evenly from right to left; ray `rays // 2` points ahead."""
    field_of_view: float = Field(1.5 * math.pi, gt=0, le=2 * math.pi)
    """Radians."""
    range: float = Field(80.0, gt=0, le=500)
    """Metres. Readings are distances as a share of it, so 1 means that nothing was hit."""


class PointsSettings(Settings):
    agents: int = Field(32, ge=1, le=256)
    """The nearest other road users, nearest first."""
    roads: int = Field(128, ge=1, le=4096)
    """Pieces of lane, paint and edge up to 10 m long, taken in squares of 10 m from the nearest."""
    range: float = Field(50.0, gt=0, le=500)
    """Metres. Positions are given as shares of it."""


HISTORY_AT = 3
"""The birdview's first channel of history, after those of road, route and markings."""
_Seconds = Annotated[float, Field(ge=0, le=10)]


class BirdviewSettings(Settings):
    size: int = Field(48, ge=16, le=1024)
    """Pixels on each side. Roach has 192."""
    span: float = Field(38.4, ge=1, le=1000)
    """Metres on each side."""
    behind: float = Field(8.0, ge=0)
    """Metres from the car's centre to the bottom."""
    history: tuple[_Seconds, ...] = Field((1.5, 1.0, 0.5, 0.0), min_length=1)
    """Seconds ago. Each has a channel of vehicles, one of pedestrians and one of stop lines."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.behind > self.span:
            raise ValueError("behind exceeds span, which leaves the car outside the view")
        if self.channels >= self.size:
            raise ValueError(f"size should exceed the {self.channels} channels of this history")
        return self

    @property
    def channels(self) -> int:
        return HISTORY_AT + 3 * len(self.history)
