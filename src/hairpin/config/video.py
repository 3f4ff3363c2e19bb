from typing import Literal

from pydantic import Field

from hairpin.config.base import Settings

Overlay = Literal["observed", "route", "log"]
WIDTH, HEIGHT, PANEL_WIDTH = 432, 360, 208  # of a view and the panel beside it, before zooming


class VideoSettings(Settings):
    tiles: int = Field(4, ge=1, le=16)
    """A video shows at most this many episodes side by side, failures first."""
    tile_width: int | None = Field(None, ge=320, le=1920)
    """Each tile is this many pixels wide: by default 1280 if it is alone, and otherwise 640."""
    seconds: float | None = Field(None, gt=0)
    """Show at most this much of each episode: the lead-up to its first failure, or its start."""
    view: Literal["auto", "chase", "above"] = "auto"
    """By default races are shown from behind the car, and traffic from above."""
    span: float = Field(70.0, ge=1, le=10_000)
    """The view from above is this many metres wide."""
    overlays: tuple[Overlay, ...] = ("observed", "route", "log")
    """The view from above can show what the agent observes, its route, and the human's log."""
