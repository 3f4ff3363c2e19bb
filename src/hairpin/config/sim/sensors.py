"""The sensors' names and settings."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hairpin.config.base import Settings

# Each name is a module of hairpin.sim.sensors.
SensorName = Literal["camera", "lidar", "vector", "points", "birdview"]


class CameraRandomisation(Settings):
    colours: float = Field(0.0, ge=0, le=1)
    """The share of episodes with random colours. Often the road is just tape on a floor, lighter or
    darker than it."""
    textures: float = Field(0.0, ge=0, le=1)
    """The share of episodes with grit, stains, tiles or planks, on the road and beside it."""
    light: float = Field(0.0, ge=0, le=1)
    """The share of episodes with random exposure, tint and veiling glare."""
    shadows: float = Field(0.0, ge=0, le=1)
    """The share of episodes with dapples or bars of shade, or patches of sunlight."""
    reflections: float = Field(0.0, ge=0, le=1)
    """The share of episodes with lamps overhead, and a glossy floor that reflects them."""
    scenery: float = Field(0.0, ge=0, le=1)
    """The share of episodes with random barriers, walls, fences, trees, cones, people, clutter and
    skyline beside a track. None of it changes contact."""
    markings: float = Field(0.0, ge=0, le=1)
    """The share of episodes with a random centre line, edge lines and kerbs on a track. Some
    tracks have cones alone."""
    blur: float = Field(0.0, ge=0, le=1)
    """The share of episodes with blur, whose deviation is up to a pixel down and nearly two
    across."""
    optics: float = Field(0.0, ge=0, le=1)
    """The share of episodes with vignetting, glare, noise and blocks like those of JPEG."""
    builds: float = Field(0.0, ge=0, le=1)
    """The share of episodes with another build's camera: 0.8 to 1.9 times the zoom, 0.6 to 2
    times the height, another horizon, barrel distortion, and at times the car's nose in view."""
    mounting: float = Field(0.0, ge=0, le=0.5)
    """The largest error of the camera's place, as a share of its height. Its zoom's is half."""
    aim: float = Field(0.0, ge=0, le=0.5)
    """The largest error of its pitch and its yaw, in radians."""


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
    """The frame's height, in pixels."""
    width: int = Field(160, ge=1, le=4096)
    """The frame's width, in pixels."""
    field_of_view: float = Field(1.6, ge=0.1, le=3.0)
    """The angle from one side of the frame to the other, in radians."""
    mount_x: float = Field(0.0, ge=-100, le=100)
    """How many metres the camera is ahead of the car's centre."""
    mount_y: float = Field(0.0, ge=-100, le=100)
    """How many metres the camera is to the left of the car's centre."""
    mount_z: float = Field(2.2, gt=0, le=100)
    """How many metres the camera is above the road."""
    pitch: float = Field(0.2, ge=-1.0, le=math.pi / 2)
    """How far the camera points below the horizontal, in radians."""
    yaw: float = Field(0.0, ge=-2 * math.pi, le=2 * math.pi)
    """How far the camera points to the left, in radians."""
    crop_top: float = Field(0.35, ge=0, lt=1)
    """The share of the frame's height that a policy ignores at the top."""
    crop_bottom: float = Field(0.25, ge=0, lt=1)
    """The share of the frame's height that a policy ignores at the bottom."""
    policy_height: int = Field(24, ge=1)
    """A policy averages whole blocks of pixels, to at least this many rows if it has them."""
    policy_width: int = Field(40, ge=1)
    """A policy averages whole blocks of pixels, to at least this many columns if it has them."""
    draft: bool = False
    """Whether learning draws a quarter of the pixels of each block, where the sizes are all even.
    That is quicker, and coarser than what the policy makes of a whole frame."""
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

    def halve(self) -> tuple[Self, FrameView]:
        """Give a camera with half as many rows and columns that has the same view, if any has."""
        view = self.view
        sizes = view.top, view.rows * view.block_height, view.block_height, view.block_width
        if any(size % 2 for size in (self.height, self.width, *sizes)):
            return self, view
        half = self.model_copy(update={"height": self.height // 2, "width": self.width // 2})
        return half, half.band(*(size // 2 for size in sizes))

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


class VectorSettings(Settings):
    conflicts: bool = False
    """Whether traffic's `vector` also tells who is in the agent's way, or about to cross it."""


class LidarSettings(Settings):
    rays: int = Field(64, ge=1, le=4096)
    """How many rays are spread evenly from right to left. Ray `rays // 2` points ahead."""
    field_of_view: float = Field(1.5 * math.pi, gt=0, le=2 * math.pi)
    """The angle that the rays span, in radians."""
    range: float = Field(80.0, gt=0, le=500)
    """How many metres the rays reach. Readings are shares of it, so 1 means that nothing was
    hit."""


class PointsSettings(Settings):
    agents: int = Field(32, ge=1, le=256)
    """How many other road users are listed, nearest first."""
    roads: int = Field(128, ge=1, le=4096)
    """How many pieces of lane, paint and edge are listed. Each is up to 10 m long, and they are
    taken in squares of 10 m from the nearest."""
    range: float = Field(50.0, gt=0, le=500)
    """How many metres the sensor reaches. Positions are given as shares of it."""


HISTORY_AT = 3
"""The birdview's first channel of history, after those of road, route and markings."""
_Seconds = Annotated[float, Field(ge=0, le=10)]


class BirdviewSettings(Settings):
    size: int = Field(48, ge=16, le=1024)
    """The side of the view, in pixels. Roach has 192."""
    span: float = Field(38.4, ge=1, le=1000)
    """The side of the view, in metres."""
    behind: float = Field(8.0, ge=0)
    """How many metres lie between the car's centre and the bottom of the view."""
    history: tuple[_Seconds, ...] = Field((1.5, 1.0, 0.5, 0.0), min_length=1)
    """The moments shown, in seconds ago. Each has a channel of vehicles, pedestrians and stop
    lines."""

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
