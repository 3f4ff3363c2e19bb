from typing import Literal

from pydantic import Field

from hairpin.config.base import Settings

Overlay = Literal["observed", "route", "log"]
WIDTH, HEIGHT, PANEL_WIDTH = 432, 360, 208  # of a view and the panel beside it, before zooming


class VideoSettings(Settings):
    tiles: int = Field(4, ge=1, le=16)
    """The most episodes shown side by side, failures first."""
    tile_width: int | None = Field(None, ge=320, le=1920)
    """Pixels. By default 1280 for a single episode, and otherwise 640."""
    seconds: float | None = Field(None, gt=0)
    """The most shown of each episode: those that lead up to its first failure, or its first."""
    view: Literal["auto", "chase", "above"] = "auto"
    """By default races are filmed from behind the car, and traffic from above."""
    span: float = Field(70.0, ge=1, le=10_000)
    """Metres from side to side of the view from above."""
    overlays: tuple[Overlay, ...] = ("observed", "route", "log")
    """On the view from above: what the agent observes, its route and goal, the human's log."""
