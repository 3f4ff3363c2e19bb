"""The settings of racing."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, create_model, model_validator

from hairpin.config.base import Settings
from hairpin.config.sim.terms import RACE_TERMS

LONGEST_HISTORY = 16
LONGEST_DELAY = 14  # ticks


if TYPE_CHECKING:
    _TermWeights = Settings
else:
    _TermWeights = create_model(
        "TermWeights",
        __base__=Settings,
        **{term.name: (float, Field(term.weight, description=term.meaning)) for term in RACE_TERMS},
    )


class RaceRewards(_TermWeights):
    """Each of RACE_TERMS has its weight here, under its name."""

    target_pace: float = Field(1.0, gt=0)
    """The pace beyond which going faster earns nothing more from the `pace` term."""
    gym_donkeycar: bool = False
    """Whether gym-donkeycar's default reward takes the place of all the terms above."""
    custom: dict[str, float] = Field(default_factory=dict)
    """Weights of your own terms, by `module:function`."""


class CarRandomisation(Settings):
    """How each episode's car differs from `sim.car`. Pace is still measured against that."""

    dynamics: float = Field(0.0, ge=0, le=0.5)
    """Largest share by which grip, engine and steering differ. Half as much of full lock is the
    largest error of the steering's trim."""
    latency: float = Field(0.0, ge=0)
    """Longest delay of the controls, in seconds."""
    throttle: float = Field(0.0, ge=0, le=0.5)
    """Largest share of its power that the battery loses as it sags, over half a minute. Half as
    much of the throttle is the widest dead band, and twice as much the most that it lags."""
    dropped_frames: float = Field(0.0, ge=0, le=0.5)
    """Largest share of the steps in which the last action stays in force."""


class RaceSettings(Settings):
    cars: int = Field(1, ge=1, le=64)
    """How many cars share a track. One that fails leaves, and all restart when the last has
    ended."""
    ticks: int = Field(2000, ge=1, le=10**9)
    """The length of an episode, in ticks."""
    tick_rate: float = Field(20.0, ge=1, le=1000)
    """How many ticks make a second."""
    start: Literal["anywhere", "line"] = "anywhere"
    """Cars start at rest: at a random place, a little askew, or squarely on the start line."""
    start_draws: int = Field(1, ge=1, le=100)
    """Of this many random places, cars start at the one before the slowest corner."""
    end_off_road: bool = True
    """Whether leaving the road ends the episode. It forfeits success either way."""
    end_on_contact: bool = True
    """Whether contact ends the episode. If not, it stops the car and forfeits success."""
    stall_seconds: float = Field(3.0, gt=0)
    """A car has stalled when it takes this long to gain half its own length of new track. This
    is also the time allowed for the start, in judging whether it kept up a pace of 0.25."""
    max_cte: float | None = Field(None, gt=0, le=10**6)
    """Distance from the centre line beyond which an episode ends as off the road. It is in
    gym-donkeycar's unit, an eighth of a metre."""
    steer_limit: float = Field(1.0, gt=0, le=1)
    """Largest steering action either way, where 1 is full lock."""
    throttle_min: float = Field(-1.0, ge=-1, le=1)
    """Lowest throttle action. From 0 up, the car has no brake."""
    throttle_max: float = Field(1.0, gt=0, le=1)
    """Highest throttle action."""
    state: bool = True
    """Whether sensors come with `state`, which includes the car's speed."""
    history: int = Field(0, ge=0, le=LONGEST_HISTORY)
    """Sensors come with this many of the last actions, as `history`."""
    privileged: bool = False
    """Whether sensors come with `privileged`: the state of car and road that a teacher sees."""
    rewards: RaceRewards = RaceRewards()
    randomise: CarRandomisation = CarRandomisation()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.throttle_min >= self.throttle_max:
            raise ValueError("throttle_min must be below throttle_max")
        if self.randomise.latency * self.tick_rate > LONGEST_DELAY:
            longest = LONGEST_DELAY / self.tick_rate
            raise ValueError(f"randomise.latency can be at most {longest:.3g} s at this tick_rate")
        return self

    @property
    def action_space(self) -> spaces.Box:
        low, high = (-self.steer_limit, self.throttle_min), (self.steer_limit, self.throttle_max)
        return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
