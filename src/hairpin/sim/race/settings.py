from typing import Literal

from pydantic import Field

from hairpin.settings import Settings


class RaceRewards(Settings):
    """The weight of each reward term."""

    progress: float = 0.0
    """Per metre of track not covered before."""
    pace: float = 2.0
    """Per second at the target pace. Concave, so that the last of the speed is worth the least."""
    target_pace: float = Field(1.0, gt=0)
    """The pace beyond which going faster earns nothing more from the `pace` term."""
    overspeed: float = -4.0
    """Per second, times the pace beyond the target. It tells of a missed braking point at once."""
    dawdling: float = -4.0
    """Per second at a standstill, times the throttle not given. It fades out by a pace of 0.6."""
    failure: float = -6.0
    """Per step with a failure: off the road, contact, stalling or turning back."""
    off_centre: float = -3.0
    """Per second of pace, times the squared share of the way from the centre line to the edge."""
    steering_change: float = 0.0
    """Times the squared change of the steering action."""
    custom: dict[str, float] = Field(default_factory=dict)
    """Weights of your own terms, by `module:function`."""


class RaceSettings(Settings):
    cars: int = Field(1, ge=1, le=64)
    """Cars on each track. One that fails leaves, and all restart when the last has finished."""
    ticks: int = Field(2000, ge=1, le=10**9)
    """Length of an episode."""
    tick_rate: float = Field(20.0, ge=1, le=1000)
    """Ticks a second."""
    start: Literal["anywhere", "line"] = "anywhere"
    """Cars start at rest: at a random place, a little askew, or squarely on the start line."""
    start_draws: int = Field(1, ge=1, le=100)
    """Of this many random places, cars start at the one before the slowest corner."""
    end_off_road: bool = True
    """Whether leaving the road ends the episode. It forfeits success either way."""
    end_on_contact: bool = True
    """Whether contact ends the episode. If not, it stops the car and forfeits success."""
    stall_seconds: float = Field(3.0, gt=0)
    """A car has stalled when it takes this long to gain half its own length of new track."""
    rewards: RaceRewards = RaceRewards()
